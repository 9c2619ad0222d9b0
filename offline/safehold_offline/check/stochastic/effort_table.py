"""Tabulates an effort's moment generating function, over the noise of the sensors.

The controller is bounded once, on a grid of sensed states, and each noise is then a convolution.
A *side* is the effort or its negative, scaled to run from -1 to 1. An array of values at nodes
stands for its multilinear interpolant. The lemmas are those of `docs/chernoff.md`.
"""

import itertools
import math
from dataclasses import replace
from threading import Lock
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from safehold_offline.check.engine.lines import Enclosing, in_shares
from safehold_offline.check.engine.statement import sensed
from safehold_offline.check.stochastic.noise_cells import ROUNDING
from safehold_offline.model.builder import Value, call, graph_of, joined
from safehold_offline.model.chernoff import MAX_SIDE, Grid, Whole
from safehold_offline.model.compiled import kernel
from safehold_offline.model.obligation import Reals
from safehold_offline.model.system import Noise, System
from safehold_offline.model.verdict import NotShown, TooLarge
from safehold_runtime.graph import Graph

MAX_SENSED = 6_000_000  # nodes of a grid, once it is widened by the noise
MAX_WORK = 1e12  # cells times the controller's size, and nodes times tilts times weights
_CELLS_A_CALL = 8192
_MISPLACED = 1e-10  # at least the probability that rounding gives to the wrong nodes, for a noise


class EffortTable(NamedTuple):
    grid: Grid
    least: float  # the effort that a side's -1 and 1 stand for
    greatest: float
    logarithms: NDArray[np.float32]  # above log E exp(tilt * side): by node, then side and tilt


class Taps(NamedTuple):
    """The law of one noise, rounded at random to whole steps of a grid."""

    steps: Whole  # by tap and axis
    weights: Reals

    @property
    def reach(self) -> Whole:
        return np.asarray(np.abs(self.steps).max(axis=0))


class Tabulation:
    """`effort` is of the commands."""

    def __init__(self, system: System, effort: Graph, grid: Grid, deviations: int) -> None:
        noises, size, controller = system.sensor_noise, len(system.states), system.controller
        if controller is None:
            raise NotShown("a table of efforts needs a controller")
        self.grid, self.taps = (
            grid,
            [
                taps_of(noise, steps, deviations)
                for noise, steps in zip(noises, grid.matrix.T, strict=True)
                if noise.law != "range" and noise.lower < noise.upper
            ],
        )
        reach = sum((taps.reach for taps in self.taps), np.zeros(size, np.int64))
        self.sensed = replace(grid, first=grid.first - reach, counts=grid.counts + 2 * reach)
        # A worst case is chosen once the noise is seen, so it is taken before the mean is.
        ranged = [axis for axis, noise in enumerate(noises) if noise.law == "range"]
        ends = [(float(noises[axis].lower), float(noises[axis].upper)) for axis in ranged]
        self.ranges = np.nextafter(np.reshape(ends, (-1, 2)), [-np.inf, np.inf]).T

        def both_ways(position: Value, chosen: Value) -> Value:
            builder = position.builder
            places = [ranged.index(axis) + 1 if axis in ranged else 0 for axis in range(size)]
            noise = builder.gather([builder.constant(0, exact=True), chosen], places)
            seen = sensed(builder.dense(position, grid.inverse, exact=True), noise)
            value = call(effort, call(controller, seen))
            return joined(value, -value)

        self.enclosing = Enclosing(graph_of(both_ways, size, len(ranged)), lined=2)

    def work(self, tilts: int) -> float:
        program, taps = self.enclosing.program, sum(len(one.weights) for one in self.taps)
        return float(self.sensed.nodes) * (5 * len(program.operand) + tilts * taps)

    @np.errstate(all="ignore")
    def table(self, tilts: tuple[float, ...], threads: int = 1) -> EffortTable:
        if self.sensed.nodes > MAX_SENSED or self.work(len(tilts)) > MAX_WORK:
            raise TooLarge("a Chernoff certificate's grid of sensed states is too fine")
        majorants, extremes = self._majorants(threads)
        # As float32s the ends are a step apart or more, and so the scaling barely rounds.
        # The range of an effort that is always 0 is widened past its majorants' padding.
        ends = (extremes + 1e-9).astype(np.float32)
        high, low = np.nextafter(ends, np.float32(np.inf)).tolist()
        sides = majorants[0] - (high - low) / 2, majorants[1] + (high - low) / 2
        logarithms = np.empty((self.grid.nodes, 2 * len(tilts)), np.float32)

        def fill(columns: slice) -> None:
            for column in range(columns.start, columns.stop):
                side, k = divmod(column, len(tilts))
                bound = self._log_means(tilts[k] * 2 / (high + low) * sides[side])
                logarithms[:, column] = np.nextafter(bound.astype(np.float32), np.inf).ravel()

        in_shares(fill, np.ones(2 * len(tilts), np.int64), 1, min(threads, 2))  # for memory's sake
        if not np.isfinite(logarithms).all():
            raise NotShown("the controller is bounded too loosely on the grid of sensed states")
        return EffortTable(self.grid, -low, high, logarithms)

    def lines(self, corners: Whole) -> tuple[Reals, Reals, Reals]:
        """For the cells that start at these positions, lines above the effort and its negative.

        They are slopes by side, axis and cell, and constants by side and cell. Then come the
        greatest values, likewise.
        """
        lower, upper = (
            np.vstack((corners.T + k, np.tile(ends[:, None], len(corners))))
            for k, ends in enumerate(self.ranges)
        )
        _, greatest, lines = self.enclosing.over(lower, upper)
        slopes, rest = lines[:, 0, : corners.shape[1]], lines[:, 0, corners.shape[1] :]
        pad = ROUNDING / 1000 * np.abs(lines[:, 0]).sum(axis=1)
        return slopes, rest[:, -1] + np.abs(rest[:, :-1]).sum(axis=1) + pad, greatest

    def _majorants(self, threads: int) -> tuple[Reals, Reals]:
        """By lemma 2, arrays above the effort and its negative. Then the greatest of each."""
        counts = self.sensed.counts
        majorants, cells = np.full((2, self.sensed.nodes), -np.inf), math.prod(counts.tolist())
        strides, lock = strides_of(counts + 1), Lock()

        def bound(part: slice) -> Reals:
            indices = np.column_stack(np.unravel_index(np.r_[part], counts.tolist()))
            slopes, constants, greatest = self.lines(self.sensed.first + indices)
            if not np.isfinite(constants).all():
                raise NotShown("the controller may be undefined on the grid of sensed states")
            starts = indices @ strides
            with lock:
                for corner in corners_of(len(counts)):
                    nodes, values = (
                        starts + corner @ strides,
                        constants + (2.0 * corner - 1) @ slopes,
                    )
                    majorants[:, nodes] = np.maximum(majorants[:, nodes], values)
            return np.asarray(greatest.max(axis=1))

        greatest = in_shares(bound, np.ones(cells, np.int64), _CELLS_A_CALL, threads)
        return majorants.reshape(2, *(counts + 1).tolist()), np.max(greatest, axis=0)

    @np.errstate(all="ignore")
    def _log_means(self, exponents: Reals) -> Reals:
        """An array on the states' grid that is above log E exp of one on the sensed grid."""
        # With the pivot last, the innermost loop is the long one.
        order = np.argsort(np.arange(exponents.ndim) == self.grid.pivot, kind="stable")
        values = np.exp(np.ascontiguousarray(exponents.transpose(order)).clip(min=-200))
        for taps in self.taps:
            values = averaged(values, Taps(taps.steps[:, order], taps.weights))
        return logarithm_above(values.transpose(np.argsort(order))) + 10 * ROUNDING


def corners_of(size: int) -> Whole:
    """Rows of 0 and 1."""
    return np.array(list(itertools.product((0, 1), repeat=size)), np.int64)


def strides_of(shape: Whole) -> Whole:
    return np.append(np.cumprod(shape[:0:-1])[::-1], 1).astype(np.int64)


def taps_of(noise: Noise, steps: Reals, deviations: int) -> Taps:
    """For a noise that moves a position by `steps` times itself. Normal noise loses its tails."""
    limit = deviations if noise.law == "normal" else 1
    steps = steps * float(noise.upper)
    axes = np.flatnonzero(steps)
    if not np.abs(steps).max() * limit < MAX_SIDE / 2:
        raise TooLarge("a Chernoff certificate's grid is too fine for the sensor noise")
    # Between these marks, a node's share is a polynomial of degree 2 at most, and the density is
    # linear or very smooth. So Gauss's rule is exact, or errs by less than rounding does.
    marks = [np.arange(1, limit * abs(steps[axis])) / abs(steps[axis]) for axis in axes]
    ends = np.unique(np.concatenate((np.linspace(0, limit, 8 * limit + 1), *marks)))
    points, weights = np.polynomial.legendre.leggauss(8)
    draws = (ends[:-1, None] + np.diff(ends)[:, None] * (points + 1) / 2).ravel()
    density = {
        "uniform": 0.5,
        "triangular": 1 - draws,
        "normal": np.exp(-(draws**2) / 2) / math.sqrt(2 * math.pi),
    }[noise.law]
    masses = np.tile((np.diff(ends)[:, None] * weights / 2).ravel() * density, 2)
    positions = np.append(draws, -draws)[:, None] * steps
    corners = np.zeros((2 ** len(axes), 1, len(steps)))
    corners[:, 0, axes] = corners_of(len(axes))
    nodes = np.floor(positions) + corners
    shares = (1 - np.abs(nodes - positions)).prod(axis=2) * masses
    unique, which = np.unique(nodes[shares > 0].astype(np.int64), axis=0, return_inverse=True)
    return Taps(unique, np.bincount(which.ravel(), shares[shares > 0]).astype(np.float64))


def averaged(values: Reals, taps: Taps) -> Reals:
    """By lemma 3, a smaller array that is above the mean of a positive one over a noise."""
    reach, values = taps.reach, values.copy()
    for axis in np.flatnonzero(reach):
        line = np.moveaxis(values, axis, 0)
        line[1:-1] += np.maximum(line[1:-1] - (line[:-2] + line[2:]) / 2, 0)
    shape, strides = np.array(values.shape) - 2 * reach, strides_of(np.array(values.shape))
    rows = np.indices(shape[:-1].tolist()).reshape(len(shape) - 1, -1 if len(shape) > 1 else 1)
    means = np.full((rows.shape[1], shape[-1]), _MISPLACED * values.max())
    offsets = (taps.steps + reach) @ strides
    _add_taps(values.ravel(), strides[:-1] @ rows, offsets, taps.weights, means)
    return means.reshape(shape.tolist())


def logarithm_above(values: Reals) -> Reals:
    """By lemma 4, an array that is above the logarithm of a positive one, between nodes too."""
    logarithms = np.log(values)
    for axis in range(values.ndim):
        line = np.moveaxis(logarithms, axis, 0)
        gaps = np.diff(line, axis=0) ** 2 / 8
        line += np.concatenate((gaps[:1], np.maximum(gaps[:-1], gaps[1:]), gaps[-1:]))
    return logarithms


@kernel
def _add_taps(values: Reals, starts: Whole, offsets: Whole, weights: Reals, means: Reals) -> None:
    for row in range(len(starts)):
        total = means[row]
        for tap in range(len(offsets)):
            some, weight = values[starts[row] + offsets[tap] :], weights[tap]
            for k in range(len(total)):
                total[k] += weight * some[k]
