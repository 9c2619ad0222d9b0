"""Finds a polytope of histograms that look like one class's and all provably get that class.

Bounds from the training histograms say "this looks familiar". Cuts then remove each place inside
those bounds where a rival class comes too close.
"""

import heapq
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import highspy
import numpy as np
import scipy

from safehold_offline.check.claims.regions import (
    Region,
    check_region,
    region_parts,
)
from safehold_offline.check.network.regions import region_obligation
from safehold_offline.jobs import Deadline
from safehold_offline.model.builder import Builder
from safehold_offline.model.obligation import Reals, SplitProof
from safehold_offline.model.proof_file import encode_proof
from safehold_offline.model.verdict import Candidate, Proved, Refuted, Rejected, Unknown
from safehold_offline.networks.exact import violates
from safehold_offline.read.mission_head import MissionFiles
from safehold_offline.read.wheel_model import read_training_histograms
from safehold_offline.search.branch import prove_by_branching
from safehold_offline.search.prover import Found, Prover
from safehold_offline.search.relaxation import quiet_highs
from safehold_runtime.functions import Floats
from safehold_runtime.graph import Graph, Op, evaluate

_MOST_RIVAL_RELUS = 14
_WINDOWS = (3, 4)
# A bin that is empty in every training histogram may still get a stray count.
_STRAY_SHARE = 0.02
_LEAST_PADDING = 2.0
_LEFT_OUT_COVERAGE = 0.995
_MARGIN_IN_ROUNDINGS = 4
_ROOM_FOR_ROUNDING = 1e-5


@dataclass(frozen=True)
class _Margin:
    """The winner's lead over one rival: `weights @ relu(hidden @ (h, 1)) + bias`."""

    hidden: Reals
    weights: Reals
    bias: float
    needed: float  # a lead that rounding cannot overturn


def provers(claims: Sequence[Region], files: MissionFiles) -> Iterator["RegionProver"]:
    """Wheels that share a model file share its regions."""
    models = {wheel: one for wheel, one in enumerate(files.wheel_models) if one}
    histograms = {one.name: read_training_histograms(one) for one in models.values()}
    shared: dict[tuple[str, int, int], list[Region]] = {}
    for claim in claims:
        subject = models[claim.wheel].name, claim.network, claim.winner
        shared.setdefault(subject, []).append(claim)
    for (model, network, winner), group in shared.items():
        yield RegionProver(group, files.mission, histograms[model][network][winner])


@dataclass(frozen=True, eq=False)
class RegionProver(Prover[Region]):
    histograms: Floats

    def content(self) -> tuple[Graph, int, Floats]:
        return self.claims[0].classifier(self.mission), self.claims[0].winner, self.histograms

    def search(self, deadline: Deadline, seed: int) -> Found | Unknown:
        if isinstance(found := _candidate(*self.content(), deadline), Unknown):
            return found
        region, proof = found.proof
        return Found(region_parts(region) | {"proof": encode_proof(proof)})


def find_region(
    network: Graph, winner: int, histograms: Floats, deadline: Deadline
) -> Proved[tuple[Graph, SplitProof]] | Unknown:
    """A region for the class `winner`, and its proof."""
    found = _candidate(network, winner, histograms, deadline)
    return found if isinstance(found, Unknown) else checked_region(network, winner, *found.proof)


def checked_region(
    network: Graph, winner: int, region: Graph, proof: SplitProof
) -> Proved[tuple[Graph, SplitProof]] | Unknown:
    try:
        return check_region(network, winner, region, proof)
    except Rejected as error:
        return Unknown(f"the checker rejected the proof: {error}")


def _candidate(
    network: Graph, winner: int, histograms: Floats, deadline: Deadline
) -> Candidate[tuple[Graph, SplitProof]] | Unknown:
    if [node.op for node in network.nodes[1:]] != [Op.DENSE, Op.RELU, Op.DENSE] or any(
        node.operands != (index,) for index, node in enumerate(network.nodes[1:])
    ):
        return Unknown("regions need a network with one hidden layer of ReLUs")
    agreed = histograms[evaluate(network, histograms).argmax(axis=1) == winner]
    if len(agreed) < 2:
        return Unknown("the network gives this class to fewer than two training histograms")
    sides = familiar_sides(agreed)
    known = np.column_stack((agreed, np.ones(len(agreed))))
    for margin in _margins(network, winner):
        if (margin.weights < 0).sum() > _MOST_RIVAL_RELUS:
            return Unknown(f"more than {_MOST_RIVAL_RELUS} ReLUs favour one rival class")
        for cut in _cuts(margin, sides, known, deadline):
            sides = np.vstack((sides, cut))
    region = polytope(sides)
    result = _search(network, region, winner, agreed.mean(axis=0, dtype=float), deadline)
    if isinstance(result, Refuted):
        return Unknown("the cuts left a counterexample in the region")
    return Candidate((region, result.proof)) if isinstance(result, Candidate) else result


def polytope(sides: Reals) -> Graph:
    """The region in which `r @ (h, 1) <= 0` for each row r."""
    builder = Builder(sides.shape[1] - 1)
    return builder.finish(builder.dense(builder.input, sides[:, :-1], sides[:, -1], exact=False))


def decide_region(
    network: Graph, region: Graph, winner: int, inside: Reals, deadline: Deadline
) -> Proved[tuple[Graph, SplitProof]] | Refuted[Reals] | Unknown:
    """`inside` is a point away from the edge."""
    found = _search(network, region, winner, inside, deadline)
    if isinstance(found, Candidate):
        return checked_region(network, winner, region, found.proof)
    return found


def _search(
    network: Graph, region: Graph, winner: int, inside: Reals, deadline: Deadline
) -> Candidate[SplitProof] | Refuted[Reals] | Unknown:
    obligation = region_obligation("the region", network, region, winner)

    def violation(point: Reals) -> Reals | None:
        # A linear program's answer lies on the region's edge, and may miss it by rounding.
        nearby = (point + np.outer((0, 1e-3, 0.03), inside - point)).astype(np.float32)
        return next((one for one in nearby.astype(float) if violates(obligation, one)), None)

    return prove_by_branching(obligation, deadline, violation)


def familiar_sides(histograms: Floats) -> Reals:
    """Rows r with `r @ (h, 1) <= 0`: bounds on the published measures, the sum and the surprise.

    Each bound lies beyond the training histograms, far enough that nearly every one of them would
    still be inside had it been left out.
    """
    bins = histograms.shape[1]
    measures = np.vstack((_published_measures(bins), np.ones(bins), _surprise(histograms)))
    directions = np.vstack((measures, -measures))
    values = histograms.astype(float) @ directions.T
    # Stray counts are most of the surprise's spread already, so it gets little more room for them.
    stray = _STRAY_SHARE * np.append(np.abs(measures[:-1]).max(axis=1), 1)
    unit = values.std(axis=0) + np.tile(stray, 2)
    runner_up, greatest = np.sort(values, axis=0)[-2:]
    beyond_the_rest = ((values - runner_up) / unit).max(axis=1)
    padding = max(_LEAST_PADDING, np.quantile(beyond_the_rest, _LEFT_OUT_COVERAGE))
    limits = greatest + padding * unit
    binding = limits < np.maximum(directions, 0).sum(axis=1)
    return np.column_stack((directions[binding], -limits[binding]))


def _surprise(histograms: Floats) -> Reals:
    """For each bin, how much less likely a count there is than a typical one, as a logarithm.

    Bounds on single bins let through a little in every rare bin at once. A bound on this does not.
    """
    mean = histograms.mean(axis=0, dtype=float)
    shares = mean / (mean.sum() or 1)
    surprise = -np.log(shares + _STRAY_SHARE / len(shares))
    return np.asarray(surprise - shares @ surprise)


def published_sides(histograms: Floats) -> Reals:
    """The published study's constraints alone: the range that the histograms give each measure."""
    measures = _published_measures(histograms.shape[1])
    directions = np.vstack((measures, -measures))
    limits = (histograms.astype(float) @ directions.T).max(axis=0) + _ROOM_FOR_ROUNDING
    return np.column_stack((directions, -limits))


def _published_measures(bins: int) -> Reals:
    """Each bin, the sum weighted by position, and the means over windows."""
    index = np.arange(bins)
    windows = [
        ((start <= index) & (index < start + width)) / width
        for width in _WINDOWS
        for start in range(bins - width + 1)
    ]
    return np.vstack((np.eye(bins), index, *windows))


def _margins(network: Graph, winner: int) -> list[_Margin]:
    hidden, scores = (network.nodes[index].data.astype(float) for index in (1, 3))
    # The checker bounds rounding by the greatest that each term can be anywhere in the box.
    sizes = np.abs(scores) @ np.append(np.abs(hidden).sum(axis=1), 1)
    rounding = (hidden.shape[1] + scores.shape[1]) * 2.0**-24 * (sizes + sizes[winner])
    leads = scores[winner] - scores
    return [
        _Margin(hidden, lead[:-1], lead[-1], _MARGIN_IN_ROUNDINGS * rounding[rival] + 1e-4)
        for rival, lead in enumerate(leads)
        if rival != winner
    ]


def _cuts(margin: _Margin, sides: Reals, known: Reals, deadline: Deadline) -> Iterator[Reals]:
    """Sides to add so that the lead is enough everywhere, the worst place first.

    The lead is the least, over all patterns of on and off for the ReLUs that favour the rival, of
    a convex function. So one linear program finds a pattern's worst place, and one cut mends it.
    """
    weights, bias = margin.hidden[:, :-1], margin.hidden[:, -1]
    units, bins = weights.shape
    # The columns are the bins and then the ReLUs' outputs.
    highs = quiet_highs()
    columns = np.arange(bins + units, dtype=np.int32)
    highs.addVars(len(columns), np.zeros(len(columns)), np.where(columns < bins, 1, np.inf))
    for side in sides:
        highs.addRow(-np.inf, -side[-1], bins, columns[:bins], side[:-1])
    for row, constant in zip(np.hstack((weights, -np.eye(units))), bias, strict=True):
        highs.addRow(-np.inf, -constant, len(columns), columns, row)
    choices = [(0, 1) if weight < 0 else (0,) for weight in margin.weights]
    # Cuts only raise a pattern's least lead, so a stale figure is a lower bound.
    patterns = [(-np.inf, pattern) for pattern in itertools.product(*choices)]
    while patterns and not deadline.passed:
        _, pattern = heapq.heappop(patterns)
        line = (margin.weights * pattern) @ margin.hidden
        costs = np.append(line[:-1], np.maximum(margin.weights, 0))
        highs.changeColsCost(len(columns), columns, costs)
        highs.run()
        lead = highs.getInfo().objective_function_value + line[-1] + margin.bias
        if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal or lead > margin.needed / 2:
            continue
        if patterns and lead > patterns[0][0]:
            heapq.heappush(patterns, (lead, pattern))
        else:
            cut = _cut(margin, np.array(pattern, float), known)
            highs.addRow(-np.inf, -cut[-1], bins, columns[:bins], cut[:-1])
            yield cut


def _cut(margin: _Margin, on: Reals, known: Reals) -> Reals:
    """A side that demands the needed lead of a linear bound on it, for one pattern.

    Any line below a ReLU that favours the winner gives such a bound. The lines are chosen to keep
    the training histograms as far inside as can be.
    """
    terms = margin.weights * (known @ margin.hidden.T)
    helps_winner = margin.weights > 0

    def loss(slopes: Reals) -> tuple[float, Reals]:
        shortfall = margin.needed - terms @ slopes - margin.bias
        # The log of a sum of softplus terms, which keeps a gradient when all are far inside.
        each = np.log(np.logaddexp(0, np.maximum(shortfall, -500)))
        total = scipy.special.logsumexp(each)
        return total, -np.exp(scipy.special.log_expit(shortfall) - total) @ terms

    bounds = scipy.optimize.Bounds(np.where(helps_winner, 0, on), np.where(helps_winner, 1, on))
    start = np.where(helps_winner, (terms > 0).mean(axis=0), on)
    slopes = scipy.optimize.minimize(loss, start, jac=True, bounds=bounds, method="L-BFGS-B").x
    side: Reals = -(margin.weights * slopes) @ margin.hidden
    side[-1] += margin.needed - margin.bias
    return side
