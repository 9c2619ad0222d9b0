"""Bounds `E U(k steps later)` over boxes of states, where U is exp(L) clipped to at most 1.

The engine bounds the change in L by a line, over each box and noise cell. Its error is then a
share of U, however small U is, and the change varies far less across a box than L does.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from safehold_offline.check.engine.bounds import LANES, Space, forward, make_space
from safehold_offline.check.engine.lines import (
    forget_ranges,
    in_shares,
    line_above,
    lowered,
    output_ranges,
)
from safehold_offline.check.engine.program import Program
from safehold_offline.check.engine.statement import level
from safehold_offline.check.stochastic.loop import advanced, dangers, outside, random_inputs
from safehold_offline.check.stochastic.noise_cells import (
    ROUNDING,
    Cells,
    cell_counts,
    cut,
    load_cell,
)
from safehold_offline.model.barrier import Barrier
from safehold_offline.model.builder import Builder, Value, graph_of, joined
from safehold_offline.model.certificates import Bytes, Invariant, Side
from safehold_offline.model.compiled import kernel
from safehold_offline.model.obligation import Indices, Reals
from safehold_offline.model.system import System

MAX_DRIFT_STATES = 8  # a box's corners are gone through one by one
_CELLS_A_CALL = 10_000


class Expected(NamedTuple):
    """By box: U is from `least` to `greatest`, and `E U(later) <= ratio * U + rest`."""

    least: Reals
    greatest: Reals
    ratio: Reals
    rest: Reals
    exempt: NDArray[np.bool_]  # the box has no live state outside the core
    saturated: NDArray[np.bool_]  # U is 1 throughout, and there is no floor

    def excess(self, a: float | Reals) -> Reals:
        """At least `E U(later) - a U`, wherever U is below 1 or is clipped in the graph."""
        rate = self.ratio * (1 + ROUNDING) - a * (1 - ROUNDING)
        by_ratio = np.maximum(rate * self.least, rate * self.greatest) + self.rest * (1 + ROUNDING)
        return np.asarray(np.minimum(by_ratio, 1 - a * self.least + ROUNDING))


class Expectation:
    """With a floor, L is clipped from there to 0. Without one, L above 0 is left to the caller."""

    def __init__(
        self,
        system: System,
        logarithm: Barrier,
        side: Side,
        k: int,
        floor: float | None,
        core: Invariant | None,
    ) -> None:
        self.side, self.size, noises = side, len(system.states), random_inputs(system)
        self.cells, self.floor = cut(noises * k), floor

        def log_u(state: Value) -> Value:
            value = level(logarithm, state)
            return value if floor is None else state.builder.clip(value, floor, 0, exact=True)

        def at_start(z: Value) -> Value:
            state = logarithm.frame.state_at(z)
            return joined(log_u(state), outside(core, state), dangers(system, state))

        builder, (z, *draws) = Builder.with_parts(self.size, *[len(noises)] * k)
        run = [logarithm.frame.state_at(z)]
        for drawn in draws:
            run.append(advanced(system, run[-1], drawn))
        later, met = log_u(run[-1]), [dangers(system, state) for state in run[1:]]
        outputs = builder.join([later - log_u(run[0]), later, outside(core, run[-1]), *met])
        self.program, self.outputs = lowered(builder.finish(outputs))
        self.now = graph_of(at_start, self.size)

    def over(self, lower: Reals, upper: Reals, rungs: Bytes, threads: int = 1) -> Expected:
        counts = cell_counts(self.cells, rungs)
        least, greatest = output_ranges(self.now, lower, upper)
        exempt = (least[:, 2:] > 0).any(axis=1) | (greatest[:, 1] < 0)
        saturated = (least[:, 0] >= 0) & (self.floor is None)
        ratio, rest = np.zeros(len(lower)), np.ones(len(lower))
        needed = np.flatnonzero(~exempt & ~saturated)

        def bound(part: slice) -> None:
            boxes = needed[part]
            box = np.repeat(np.arange(len(boxes)), counts[boxes])
            number = np.arange(len(box)) - np.searchsorted(box, box)
            at_corners, flat = np.zeros((len(boxes), 2**self.size)), np.zeros(len(boxes))
            inputs = self.program.inputs
            work = np.empty(LANES), np.empty((inputs, LANES)), np.empty((inputs + 1, LANES))
            space = make_space(self.program)
            cases = lower[boxes], upper[boxes], rungs[boxes], box, number, self.side == "lower"
            sums = np.empty(2**self.size), at_corners, flat
            _sum_cells(self.program, space, self.outputs, self.cells, *cases, *work, *sums)
            # A sum of exponentials of lines is convex, and so is greatest at a corner.
            ratio[boxes], rest[boxes] = at_corners.max(axis=1), flat + self.cells.tail

        in_shares(bound, counts[needed], _CELLS_A_CALL, threads)
        # Below -600, products would lose their digits to underflow.
        low = np.where(least[:, 0] > -600, np.exp(least[:, 0].clip(-600, 0)) * (1 - ROUNDING), 0.0)
        high = np.exp(greatest[:, 0].clip(-600, 0)) * (1 + ROUNDING)
        return Expected(low, high, ratio, rest, exempt, saturated)


@kernel
def _sum_cells(
    program: Program,
    space: Space,
    outputs: Indices,
    cells: Cells,
    lower: Reals,
    upper: Reals,
    rungs: Bytes,
    box: NDArray[np.int64],
    number: NDArray[np.int64],
    failure_counts: bool,
    mass: Reals,
    means: Reals,
    line: Reals,
    corners: Reals,
    at_corners: Reals,
    flat: Reals,
) -> None:
    inputs, size = program.inputs, lower.shape[1]
    change, later, outside_core = outputs[0], outputs[1], outputs[2]
    for start in range(0, len(box), LANES):
        forget_ranges(program, space)
        for lane in range(LANES):
            row = min(start + lane, len(box) - 1)
            mass[lane] = load_cell(cells, rungs[box[row]], number[row], space, size, lane, means)
            for d in range(size):
                space.lower[d, lane], space.upper[d, lane] = lower[box[row], d], upper[box[row], d]
        forward(program, space, False)
        line_above(program, space, change, 1.0, line)
        for lane in range(min(LANES, len(box) - start)):
            may_fail = has_failed = False
            for danger in outputs[3:]:
                may_fail |= not space.upper[danger, lane] < 0
                has_failed |= space.lower[danger, lane] > 0
            reach = abs(line[inputs, lane])
            for j in range(inputs):
                reach += abs(line[j, lane])
            worst = space.defined[lane] < len(program.kind) or (failure_counts and may_fail)
            if not worst and (has_failed or space.upper[outside_core, lane] < 0):
                continue
            mostly_clipped = space.lower[later, lane] + space.upper[later, lane] > 0
            if worst or not reach < 600 or (mostly_clipped and line[inputs, lane] > 0):
                flat[box[start + lane]] += mass[lane]
                continue
            corners[0] = mass[lane] * math.exp(line[inputs, lane])
            for j in range(inputs - size):
                corners[0] *= _mean_growth(cells, j, line[size + j, lane], means[j, lane])
            for d in range(size):
                growth = math.exp(line[d, lane])
                for corner in range(1 << d):
                    corners[corner + (1 << d)] = corners[corner] * growth
                    corners[corner] /= growth
            for corner in range(len(corners)):
                at_corners[box[start + lane], corner] += corners[corner]


@kernel
def _mean_growth(cells: Cells, j: int, slope: float, mean: float) -> float:
    """At least the mean of exp(slope * e), as e runs from -1 to 1 across a cell."""
    padding = math.exp(ROUNDING * (1 + abs(slope)))
    if cells.free[j]:
        return math.exp(abs(slope)) * padding
    if cells.even[j] and abs(slope) > 1e-6:
        return math.sinh(slope) / slope * padding
    return (math.cosh(slope) + mean * math.sinh(slope)) * padding  # by the chord
