"""Checks a drift certificate: its boxes cover the domain, and each meets the rule's condition."""

import itertools
from fractions import Fraction

import numpy as np

from safehold_offline.check.engine.halving import leaves
from safehold_offline.check.engine.lines import output_ranges
from safehold_offline.check.engine.statement import level
from safehold_offline.check.stochastic.drift_rules import RULES, Constants, exp_range, floor_of
from safehold_offline.check.stochastic.expectation import MAX_DRIFT_STATES, Expectation
from safehold_offline.check.stochastic.invariant_rule import check_core
from safehold_offline.check.stochastic.loop import dangers
from safehold_offline.model.box import Box
from safehold_offline.model.builder import graph_of, joined
from safehold_offline.model.certificates import Bounds, Drift
from safehold_offline.model.obligation import Reals
from safehold_offline.model.system import System
from safehold_offline.model.verdict import Damaged, Mismatched, NotShown
from safehold_offline.model.words import point_in_words


def check_drift(system: System, drift: Drift, threads: int = 1) -> Bounds:
    if drift.rule not in RULES or len(system.states) > MAX_DRIFT_STATES:
        raise Mismatched(f"there is no rule {drift.rule!r} for a system of this size")
    if not (-50 <= drift.floor <= 0 and abs(drift.a) + abs(drift.b) < 1e6):
        raise Damaged("a certificate's constants are out of range")
    bounds = drift_bounds(system, drift, system.horizon)
    if drift.core:
        if not RULES[drift.rule].takes_core:
            raise Damaged(f"the {drift.rule} rule takes no core")
        check_core(system, drift.core)
    lower, upper = leaves(drift.logarithm.frame.covering(system.domain), drift.cuts)
    if len(lower) != len(drift.partitions):
        raise Damaged("a certificate does not say how to cut the noise for each of its boxes")
    expected = Expectation(system, drift).over(lower, upper, drift.partitions, threads)
    # Where U is 1, the condition only says that the mean of U is at most a + b.
    holds = expected.exempt | expected.saturated | (expected.excess(drift.a) <= drift.b)
    if not holds.all():
        frame, box = drift.logarithm.frame, holds.argmin()
        state = frame.axes @ (lower[box] + upper[box]) / 2 + frame.centre
        where = point_in_words(system.states, state)
        raise NotShown(f"the {drift.rule} rule's condition is not shown to hold near {where}")
    return bounds


def drift_bounds(system: System, drift: Drift, horizon: int | None) -> Bounds:
    """What follows if the condition holds."""
    rule, floor = RULES[drift.rule], floor_of(drift)
    least = Fraction(0) if floor is None else exp_range(floor)[0]
    constants = Constants(Fraction(drift.a), Fraction(drift.b), drift.k, least)
    size = len(system.states)
    graph = graph_of(
        lambda state: joined(level(drift.logarithm, state), dangers(system, state)), size
    )

    def bound(greatest: Reals) -> Fraction:
        may_have_failed = rule.side == "lower" and not (greatest[:, 1:] < 0).all()
        highest = np.clip(greatest[:, 0].max(), -60 if floor is None else floor, 0)
        start = Fraction(1) if may_have_failed else min(exp_range(highest)[1], Fraction(1))
        return rule.bound(constants, start, horizon)

    everywhere = bound(output_ranges(graph, *leaves(system.initial, drift.start_cuts))[1])
    if rule.side == "lower":
        return Bounds(lower=everywhere)
    corners = list(itertools.product(*system.initial.ranges))
    ends = np.array([Box(corner, corner).outer() for corner in corners])
    greatest = output_ranges(graph, ends[:, 0], ends[:, 1])[1]
    worst = int(greatest[:, 0].argmin())
    return Bounds(Fraction(0), everywhere, bound(greatest[worst : worst + 1]), corners[worst])
