"""Decides, for many envelopes at once, whether all their histograms keep a class."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from safehold_offline.check.engine.splits import check_forest
from safehold_offline.check.network.envelopes import envelope_obligation
from safehold_offline.jobs import Deadline
from safehold_offline.model.obligation import Flags, Indices, Reals
from safehold_offline.search.branch import prove_on_boxes
from safehold_runtime.functions import Floats
from safehold_runtime.graph import Graph, evaluate

UNKNOWN, PROVED, REFUTED = range(3)
# Histograms of one total differ in it by their bins' rounding, and so does a counterexample.
_TOTAL_SLACK = 2.0**-20


@dataclass(frozen=True, eq=False)
class Envelopes:
    """One a row: each bin's range, and that of the bins' total."""

    lower: Floats
    upper: Floats
    totals: Reals  # the least and the greatest

    @classmethod
    def around(cls, histograms: Floats) -> Self:
        """`histograms` is indexed by envelope, sample and bin."""
        totals = histograms.sum(axis=2, dtype=float)
        ends = totals.min(axis=1) - _TOTAL_SLACK, totals.max(axis=1) + _TOTAL_SLACK
        limited = np.column_stack(ends).clip(0, histograms.shape[2])
        return cls(histograms.min(axis=1), histograms.max(axis=1), limited)

    def take(self, which: Indices | slice) -> "Envelopes":
        return Envelopes(self.lower[which], self.upper[which], self.totals[which])


@dataclass(frozen=True, eq=False)
class Decisions:
    verdicts: NDArray[np.int8]  # by envelope: UNKNOWN, PROVED or REFUTED
    counterexamples: Floats  # by envelope; NaN unless refuted


def decide_envelopes(
    network: Graph,
    winner: int,
    envelopes: Envelopes,
    deadline: Deadline,
    *,
    with_total: bool = True,
    detection: bool = False,
) -> Decisions:
    """PROVED only once the checker has accepted it, and REFUTED only as a board computes it."""
    count, bins = envelopes.lower.shape
    decisions = Decisions(np.zeros(count, np.int8), np.full((count, bins), np.nan, np.float32))
    if not count:
        return decisions

    def refute(which: Indices, points: Reals) -> Flags:
        histograms, inside = _nearby(points[:, :bins], envelopes.take(which), with_total)
        broken = inside & _loses(evaluate(network, histograms), winner, detection)
        decisions.verdicts[which[broken]] = REFUTED
        decisions.counterexamples[which[broken]] = histograms[broken]
        return broken

    obligation = envelope_obligation(network, winner, with_total=with_total, detection=detection)
    totals = envelopes.totals[:, : 2 * with_total]
    lower: Reals = np.hstack((envelopes.lower.astype(float), totals))
    upper: Reals = np.hstack((envelopes.upper.astype(float), totals))
    # A user's classifier takes inputs of any size.
    ends = (
        np.minimum(obligation.lower, lower.min(axis=0)),
        np.maximum(obligation.upper, upper.max(axis=0)),
    )
    obligation = replace(obligation, lower=ends[0], upper=ends[1])
    outcome = prove_on_boxes(obligation, lower, upper, refute, deadline)
    if outcome.proof:
        check_forest(obligation, lower[outcome.proved], upper[outcome.proved], outcome.proof)
        decisions.verdicts[outcome.proved] = PROVED
    return decisions


def _loses(scores: Floats, winner: int, detection: bool) -> Flags:
    if detection and winner:
        return np.asarray(scores[:, 0] >= scores.max(axis=1))
    return np.asarray(np.delete(scores, winner, axis=1).max(axis=1) >= scores[:, winner])


def _nearby(points: Reals, envelopes: Envelopes, with_total: bool) -> tuple[Floats, Flags]:
    """A float32 histogram near each point, and whether it is in its envelope."""
    lower, upper = envelopes.lower, envelopes.upper
    least, most = envelopes.totals.T[:, :, None]
    points = np.clip(points, lower, upper)
    if with_total:
        total = points.sum(axis=1, keepdims=True)
        change = np.clip(total, least + _TOTAL_SLACK / 2, most - _TOTAL_SLACK / 2) - total
        room = np.where(change > 0, upper - points, points - lower)
        points += change * room / (room.sum(axis=1, keepdims=True) + 1e-300)
    histograms = np.clip(points, lower, upper).astype(np.float32)
    total = histograms.sum(axis=1, keepdims=True, dtype=float)
    return histograms, ((least <= total) & (total <= most)).ravel() | (not with_total)
