"""Bounds `E U(k steps later)` over boxes of states, where U is exp(L) clipped to at most 1.

The engine bounds the change in L by a line, over each box and noise cell. Its error is then a
share of U, however small U is, and the change varies far less across a box than L does.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from safehold_offline.check.engine.lines import Enclosing, in_shares, output_ranges
from safehold_offline.check.engine.statement import level
from safehold_offline.check.stochastic.drift_rules import RULES, floor_of
from safehold_offline.check.stochastic.loop import advanced, dangers, outside, random_inputs
from safehold_offline.check.stochastic.noise_cells import ROUNDING, RandomInputs
from safehold_offline.model.builder import Builder, Value, graph_of, joined
from safehold_offline.model.certificates import Counts, Drift
from safehold_offline.model.obligation import Flags, Reals
from safehold_offline.model.system import System

MAX_DRIFT_STATES = 8  # a box's corners are gone through one by one
_CELLS_A_CALL = 10_000


class Expected(NamedTuple):
    """By box: U is from `least` to `greatest`, and `E U(later) <= ratio * U + rest`."""

    least: Reals
    greatest: Reals
    ratio: Reals
    rest: Reals
    exempt: Flags  # the box has no live state outside the core
    saturated: Flags  # U is 1 throughout, and there is no floor

    def excess(self, a: float | Reals) -> Reals:
        """At least `E U(later) - a U`, wherever U is below 1 or is clipped in the graph."""
        rate = self.ratio * (1 + ROUNDING) - a * (1 - ROUNDING)
        by_ratio = np.maximum(rate * self.least, rate * self.greatest) + self.rest * (1 + ROUNDING)
        return np.asarray(np.minimum(by_ratio, 1 - a * self.least + ROUNDING))


class Expectation:
    """With a floor, L is clipped from there to 0. Without one, L above 0 is left to the caller."""

    def __init__(self, system: System, drift: Drift) -> None:
        logarithm, core, floor = drift.logarithm, drift.core, floor_of(drift)
        size, noises = len(system.states), random_inputs(system)
        self.random, self.floor = RandomInputs(noises * drift.k, drift.deviations), floor
        self.failure_counts = RULES[drift.rule].side == "lower"

        def log_u(state: Value) -> Value:
            value = level(logarithm, state)
            return value if floor is None else state.builder.clip(value, floor, 0, exact=True)

        def at_start(z: Value) -> Value:
            state = logarithm.frame.state_at(z)
            return joined(log_u(state), outside(core, state), dangers(system, state))

        builder, (z, *draws) = Builder.with_parts(size, *[len(noises)] * drift.k)
        run = [logarithm.frame.state_at(z)]
        for drawn in draws:
            run.append(advanced(system, run[-1], drawn))
        later, met = log_u(run[-1]), [dangers(system, state) for state in run[1:]]
        outputs = builder.join([later - log_u(run[0]), later, outside(core, run[-1]), *met])
        self.now, self.later = graph_of(at_start, size), Enclosing(builder.finish(outputs), lined=1)

    def over(self, lower: Reals, upper: Reals, partitions: Counts, threads: int = 1) -> Expected:
        counts = self.random.cell_counts(partitions)
        least, greatest = output_ranges(self.now, lower, upper)
        exempt = (least[:, 2:] > 0).any(axis=1) | (greatest[:, 1] < 0)
        saturated = (least[:, 0] >= 0) & (self.floor is None)
        ratio, rest = np.zeros(len(lower)), np.ones(len(lower))
        needed = np.flatnonzero(~exempt & ~saturated)

        def bound(part: slice) -> None:
            some = needed[part]
            ratio[some], rest[some] = self._sum_cells(lower[some], upper[some], partitions[some])

        in_shares(bound, counts[needed], _CELLS_A_CALL, threads)
        # Below -600, products would lose their digits to underflow.
        low = np.where(least[:, 0] > -600, np.exp(least[:, 0].clip(-600, 0)) * (1 - ROUNDING), 0.0)
        high = np.exp(greatest[:, 0].clip(-600, 0)) * (1 + ROUNDING)
        return Expected(low, high, ratio, rest, exempt, saturated)

    @np.errstate(all="ignore")
    def _sum_cells(self, lower: Reals, upper: Reals, partitions: Counts) -> tuple[Reals, Reals]:
        """By box, the ratio and the rest. On each cell U is 0, at most 1, or below exp(line)."""
        cells, size = self.random.cells(partitions), lower.shape[1]
        least, greatest, ((line,),) = self.later.over(
            np.vstack((lower.T.take(cells.box, axis=1), cells.lower)),
            np.vstack((upper.T.take(cells.box, axis=1), cells.upper)),
        )
        later, outside_core, danger = 1, 2, slice(3, None)
        may_fail, has_failed = ~(greatest[danger] < 0).all(axis=0), (least[danger] > 0).any(axis=0)
        worst = np.isinf(greatest[later]) | (may_fail & self.failure_counts)
        zero = ~worst & (has_failed | (greatest[outside_core] < 0))
        mostly_clipped = (least[later] + greatest[later] > 0) & (line[-1] > 0)
        by_line = ~(zero | worst | mostly_clipped) & (np.abs(line).sum(axis=0) < 600)
        line = np.where(by_line, line, 0.0)
        middle = cells.mass * by_line * np.exp(line[-1])
        for noise, slope, mean in zip(self.random.noises, line[size:-1], cells.mean, strict=True):
            middle *= _mean_growth(noise.law, slope, mean) * np.exp(ROUNDING * (1 + np.abs(slope)))
        starts = np.searchsorted(cells.box, np.arange(len(lower)))
        rest = np.add.reduceat(cells.mass * ~(by_line | zero), starts) + self.random.tail
        return _greatest_sum(middle, np.exp(line[:size]), starts), rest


def _mean_growth(law: str, slope: Reals, mean: Reals) -> Reals:
    """At least the mean of exp(slope * e), as e runs from -1 to 1 across a cell."""
    if law == "range":
        return np.exp(np.abs(slope))
    if law == "uniform":
        return np.where(np.abs(slope) > 1e-6, np.sinh(slope) / slope, np.cosh(slope))
    return np.cosh(slope) + mean * np.sinh(slope)  # by the chord


def _greatest_sum(values: Reals, growths: Reals, starts: NDArray[np.int64]) -> Reals:
    """By box. A sum of exponentials of lines is convex, and so is greatest at a corner."""
    if not len(growths):
        return np.add.reduceat(values, starts)
    faces = values / growths[0], values * growths[0]
    return np.asarray(np.maximum(*(_greatest_sum(face, growths[1:], starts) for face in faces)))
