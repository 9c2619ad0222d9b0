"""Bounds the mean of exp(slope @ next) by the exponential of a line, on each box of states."""

import math
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np

from safehold_offline.check.engine.lines import Enclosing
from safehold_offline.check.stochastic.effort_table import EffortTable, Tabulation
from safehold_offline.check.stochastic.efforts import cut_plant
from safehold_offline.check.stochastic.loop import advanced, random_inputs
from safehold_offline.check.stochastic.noise_cells import ROUNDING, RandomInputs
from safehold_offline.check.stochastic.table_lines import table_lines
from safehold_offline.model.barrier import Frame
from safehold_offline.model.box import Box
from safehold_offline.model.builder import Value, call, graph_of
from safehold_offline.model.chernoff import Relaxation, Whole
from safehold_offline.model.compiled import inlined, subroutine
from safehold_offline.model.obligation import Reals
from safehold_offline.model.system import System
from safehold_offline.model.verdict import Mismatched, TooLarge

MAX_ENTRIES = 80_000_000  # of all the tables
RANGE, UNIFORM, TRIANGULAR, NORMAL = range(4)
_LAWS = {"range": RANGE, "uniform": UNIFORM, "triangular": TRIANGULAR, "normal": NORMAL}


class Laws(NamedTuple):
    """Of what is drawn in a step, each scaled so that what is followed of it runs from -1 to 1."""

    noises: Whole
    deviations: float
    tilts: Reals  # of the table, after a first of 0


class Motion(NamedTuple):
    """By box. The next state is within `error` of `centre + gains @ e`. NaN where undefined.

    Each e runs from -1 to 1: first across the box, then the efforts' ranges, then the noises'.
    """

    centre: Reals
    gains: Reals
    error: Reals
    efforts: Reals  # by box and effort, and then as `table_lines` has them


class Step:
    """Without tables the controller is part of the step, and sensor noise one of its noises."""

    def __init__(self, system: System, how: Relaxation, threads: int = 1) -> None:
        # At least the probability that some normal noise is past the deviations followed.
        self.tail = RandomInputs(random_inputs(system), how.deviations).tail
        self.how, self.size, self.tables = how, len(system.states), _tables(system, how, threads)
        if self.tables:
            noises, self.graph = list(system.disturbances.values()), cut_plant(system).rest
        else:
            noises = random_inputs(system)
            self.graph = graph_of(partial(advanced, system), self.size, len(noises))
        reaches = [Fraction(how.deviations if noise.law == "normal" else 1) for noise in noises]
        drawn = Box.of((k * x.lower, k * x.upper) for k, x in zip(reaches, noises, strict=True))
        efforts = [x.least for x in self.tables], [x.greatest for x in self.tables]
        self.ends = [np.append(*pair) for pair in zip(efforts, drawn.outer(), strict=True)]
        codes = np.array([_LAWS[noise.law] for noise in noises], np.int64)
        self.laws = Laws(codes, float(how.deviations), np.array([0.0, *how.tilts]))

    def in_frame(self, frame: Frame) -> Enclosing:
        def step(whole: Value) -> Value:
            return call(self.graph, frame.state_at(whole[: self.size]), whole[self.size :])

        return Enclosing(graph_of(step, self.graph.inputs), lined=self.size, sides=2)

    def lines(self, enclosing: Enclosing, lower: Reals, upper: Reals) -> tuple[Reals, Reals, Reals]:
        """The first three of `Motion`, on boxes of the frame that the enclosing is for."""
        low, high = (
            np.vstack((box.T, np.tile(ends[:, None], len(box))))
            for box, ends in zip((lower, upper), self.ends, strict=True)
        )
        above, negated = enclosing.over(low, high).lines.transpose(1, 3, 0, 2)
        middle = (above - negated) / 2
        # The last term also pays for the rounding of sums over this line in `exponent_above`.
        error = (np.abs(above + negated) / 2 + ROUNDING / 1000 * np.abs(middle)).sum(axis=2)
        return middle[..., -1].copy(), middle[..., :-1].copy(), error.copy()

    def motion(self, enclosing: Enclosing, frame: Frame, lower: Reals, upper: Reals) -> Motion:
        centre, gains, error = self.lines(enclosing, lower, upper)
        efforts = np.empty((len(lower), len(self.tables), 2, len(self.how.tilts), self.size + 1))
        for k, table in enumerate(self.tables):
            efforts[:, k] = table_lines(table, frame, lower, upper)
        # Off its table an effort may leave its range, on which even a line with no gain relies.
        error[np.isnan(efforts).any(axis=(1, 2, 3, 4))] = np.nan
        return Motion(centre, gains, error, efforts)


def _tables(system: System, how: Relaxation, threads: int) -> list[EffortTable]:
    if not how.grids:
        return []
    if not system.controller or len(efforts := cut_plant(system).efforts) != len(how.grids):
        raise Mismatched("a Chernoff certificate does not have one grid for each effort")
    if sum(grid.nodes for grid in how.grids) * 2 * len(how.tilts) > MAX_ENTRIES:
        raise TooLarge("a Chernoff certificate's tables have too many entries")
    return [
        Tabulation(system, effort, grid, how.deviations).table(how.tilts, threads)
        for effort, grid in zip(efforts, how.grids, strict=True)
    ]


@subroutine
def exponent_above(motion: Motion, laws: Laws, box: int, slope: Reals, line: Reals) -> None:
    """A line in the box's e that is above log E exp(slope @ next), by lemma 1.

    It has a slope for each axis, and then a constant.
    """
    size, efforts = len(slope), motion.efforts.shape[1]
    line[size] = total = 0.0
    for i in range(size):
        line[i] = gain(motion, box, slope, i)
        line[size] += slope[i] * motion.centre[box, i] + abs(slope[i]) * motion.error[box, i]
    for k, law in enumerate(laws.noises):
        line[size] += log_mean(law, gain(motion, box, slope, size + efforts + k), laws.deviations)
    for k in range(efforts):
        total += abs(gain(motion, box, slope, size + k))
    if not total > 0:  # NaN is in the line already, by way of the error
        return
    # Between tilts the logarithm is convex. Past the last its slope is at most 1, as a side is.
    within, above = min(total, laws.tilts[-1]), 1
    while laws.tilts[above] < within:
        above += 1
    along = (within - laws.tilts[above - 1]) / (laws.tilts[above] - laws.tilts[above - 1])
    line[size] += total - within + ROUNDING
    for k in range(efforts):
        tilt = gain(motion, box, slope, size + k)
        lines, share = motion.efforts[box, k, 0 if tilt > 0 else 1], abs(tilt) / total
        for i in range(size + 1):
            before = lines[above - 2, i] if above > 1 else 0.0
            line[i] += share * ((1 - along) * before + along * lines[above - 1, i])


@inlined
def gain(motion: Motion, box: int, slope: Reals, which: int) -> float:
    """How far one e moves `slope @ next`."""
    total = 0.0
    for i in range(len(slope)):
        total += slope[i] * motion.gains[box, i, which]
    return total


@inlined
def log_mean(law: int, tilt: float, deviations: float) -> float:
    """At least log E exp(tilt * e), but for rounding."""
    if law == RANGE:
        return abs(tilt)
    if law == NORMAL:
        return (tilt / deviations) ** 2 / 2 * (1 + ROUNDING)
    copies = 2 if law == TRIANGULAR else 1  # which is the mean of two uniform draws
    x = abs(tilt) / copies
    return copies * (x * x / 6 if x < 0.25 else x + math.log(-math.expm1(-2 * x) / (2 * x)))
