"""Bounds for a system of one or two states, by a table for each number of steps still to go.

Let F_0 be 0 and S_0 be 1 on live states, and let F be 1 and S be 0 on failed ones. If each table
is above the expectation of the one before, then by induction F_n is above the probability of
failing within n steps, and S_n is above that of not failing. With a core, F_0 is instead 1 on live
states outside it, and F is 0 on it: then F_n is above the probability of ever failing.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from safehold_offline.check.engine.lines import in_shares, output_ranges
from safehold_offline.check.stochastic.invariant_rule import check_core
from safehold_offline.check.stochastic.loop import dangers, outside
from safehold_offline.check.stochastic.noise_cells import ROUNDING
from safehold_offline.check.stochastic.outcomes import enclose_blocks, state_at
from safehold_offline.check.stochastic.sweep import PLAIN, WORST, ZERO, Marks, expect, raise_nodes
from safehold_offline.model.box import Box
from safehold_offline.model.builder import Builder, joined
from safehold_offline.model.certificates import SKIPPED, Bounds, Bytes, Side, Table
from safehold_offline.model.obligation import Reals
from safehold_offline.model.system import System
from safehold_offline.model.verdict import TooLarge

MAX_SIDE = 2048  # cells
MAX_STEPS = 5000


@dataclass(frozen=True, eq=False)
class Tabled:
    bounds: Bounds
    by_steps: list[Bounds]  # for each horizon from 1 to the table's steps
    extended: list[Fraction]  # for each likewise, the lower bound if the table had ended there
    failing: NDArray[np.float16]  # for plots: about the last F, by cell


def check_table(
    system: System, table: Table, threads: int = 1, *, with_upper: bool = True
) -> Tabled:
    """The upper bound takes half of the time."""
    _require_usable(system, table)
    if table.core:
        check_core(system, table.core)
    grid = _Grid(system, table, threads)
    by_steps: list[Bounds] = []
    extended: list[Fraction] = []
    starts = grid.places(system.initial)
    before = failing = np.empty(0)
    ones = itertools.repeat(np.ones(np.add(grid.cells, 1)))
    tables = zip(grid.tables("lower"), grid.tables("upper") if with_upper else ones, strict=True)
    for latest, surviving in itertools.islice(tables, table.steps):
        before, failing = failing, latest
        lower = 1 - grid.greatest("lower", failing, starts)
        by_steps.append(Bounds(lower, grid.greatest("upper", surviving, starts)))
        if table.core or len(by_steps) == system.horizon:
            extended.append(lower)
        elif system.horizon is None or len(by_steps) == 1:
            extended.append(Fraction(0))
        else:
            # The linear rule, for the last table but one. Only where it is below 1 can it rise.
            below = _corners(before).min(axis=0) < 1
            rises = _corners(failing - before).max(axis=0)[below & grid.plain("lower")]
            rise = Fraction(rises.max(initial=0.0) * (1 + ROUNDING))
            to_go = system.horizon - len(by_steps) + 1
            extended.append(max(Fraction(0), by_steps[-2].lower - rise * to_go))
    least_upper, worst_start = min(
        (grid.greatest("upper", surviving, grid.places(Box(corner, corner))), corner)
        for corner in itertools.product(*system.initial.ranges)
    )
    shown = np.choose(grid.marks["lower"].mark[1:-1, 1:-1], (0, _corners(failing).max(axis=0), 1))
    bounds = Bounds(extended[-1], by_steps[-1].upper, least_upper, worst_start)
    return Tabled(bounds, by_steps, extended, shown.astype(np.float16))


def _require_usable(system: System, table: Table) -> None:
    size = len(system.states)
    if not (
        len(table.frame.centre) == len(table.blocks) == size <= 2
        and all(1 <= count * table.block_cells <= MAX_SIDE for count in table.blocks)
        and table.block_cells >= 1
        and 1 <= table.steps <= min(MAX_STEPS, system.horizon or MAX_STEPS)
        and len(table.partitions) == math.prod(table.blocks)
        and not (table.partitions == SKIPPED).any(axis=1).all()
    ):
        raise TooLarge("a table does not fit the system, or is past a limit of size")


def _corners(nodes: Reals) -> Reals:
    return np.stack((nodes[:-1, :-1], nodes[1:, :-1], nodes[:-1, 1:], nodes[1:, 1:]))


class Places(NamedTuple):
    """A box of positions."""

    # By dimension: its ends and the nodes between them, and the cell of each.
    ticks: list[tuple[Reals, NDArray[np.int64]]]
    cells: tuple[slice, ...]  # of the marks


class _Grid:
    def __init__(self, system: System, table: Table, threads: int) -> None:
        self.system, self.table, self.threads = system, table, threads
        blocks = (*table.blocks, 1)[:2]
        self.cells = [count * table.block_cells for count in blocks]
        skipped = (table.partitions == SKIPPED).any(axis=1).reshape(blocks)
        self.marks = self._marks(skipped.repeat(table.block_cells, 0).repeat(table.block_cells, 1))
        corners = (np.argwhere(~skipped) * table.block_cells).astype(np.int32)
        partitions = table.partitions[~skipped.ravel()]
        self.outcomes = enclose_blocks(system, table, corners, partitions, threads)

    def plain(self, side: Side) -> NDArray[np.bool_]:
        return np.asarray(self.marks[side].mark[1:-1, 1:-1] == PLAIN)

    def tables(self, side: Side) -> Iterator[Reals]:
        """F for the lower bound and S for the upper, after 1, 2, 3 ... steps."""
        marks, costs = self.marks[side], np.diff(self.outcomes.first) + 1
        nodes = np.full(np.add(self.cells, 1), float(side == "upper" or bool(self.table.core)))
        planes = np.zeros((*self.cells, 3))

        def sweep(part: slice) -> None:
            cells = self.table.block_cells
            expect(self.outcomes, marks, nodes, cells, part.start, part.stop, planes)

        while True:
            in_shares(sweep, costs, costs.sum() / (4 * self.threads), self.threads)
            nodes = np.empty_like(nodes)
            raise_nodes(marks, planes, nodes)
            yield nodes

    def greatest(self, side: Side, nodes: Reals, places: Places) -> Fraction:
        """Over a box of positions. A bilinear table is greatest where the ticks cross."""
        (xs, x), (ys, y) = places.ticks
        u, v = (xs - x)[:, None], ys - y
        if (self.marks[side].mark[places.cells] == WORST).any():
            return Fraction(1)
        a, b, c, d = (nodes[np.ix_(x + i, y + j)] for j in (0, 1) for i in (0, 1))
        values = (a * (1 - u) + b * u) * (1 - v) + (c * (1 - u) + d * u) * v
        return Fraction(min(1.0, values.max() * (1 + ROUNDING)))

    def places(self, states: Box) -> Places:
        ticks, cells = [], []
        for low, high, count in zip(*self._positions(states).outer(), self.cells, strict=True):
            first, last = (int(np.clip(np.floor(end), -1, count)) for end in (low, high))
            along = np.unique([low, high, *range(first + 1, last + 1)]).clip(0, count)
            ticks.append((along, np.minimum(along.astype(np.int64), count - 1)))
            cells.append(slice(first + 1, last + 2))
        return Places(ticks, tuple(cells))

    def _positions(self, states: Box) -> Box:
        middle = Fraction(self.table.block_cells, 2)
        return Box.of([*self.table.frame.covering(states).ranges, (middle, middle)][:2])

    def _marks(self, skipped: NDArray[np.bool_]) -> dict[Side, Marks]:
        builder = Builder(2)
        state = state_at(self.table, builder.input)
        graph = builder.finish(joined(outside(self.table.core, state), dangers(self.system, state)))
        # The ring need only be examined as far as the domain: whatever is further out has failed.
        domain, edges = self._positions(self.system.domain), []
        for (low, high), count in zip(domain.ranges, self.cells, strict=True):
            first, last = min(math.floor(low), 0) - 2, max(math.ceil(high), count) + 2
            ring = first * (1 + ROUNDING), last * (1 + ROUNDING)
            edges.append(np.array([ring[0], *range(count + 1), ring[1]]))
        shape = len(edges[0]) - 1, len(edges[1]) - 1
        failing: Bytes = np.empty(shape, np.uint8)
        surviving: Bytes = np.empty(shape, np.uint8)
        unexamined = np.pad(skipped, 1, constant_values=True)
        for rows in np.array_split(np.arange(shape[0]), 1 + math.prod(shape) // 50_000):
            x, y = (index.ravel() for index in np.meshgrid(rows, range(shape[1]), indexing="ij"))
            lower, upper = (np.column_stack((edges[0][x + i], edges[1][y + i])) for i in (0, 1))
            least, greatest = output_ranges(graph, lower, upper)
            live, failed = (greatest[:, 1:] < 0).all(axis=1), (least[:, 1:] > 0).any(axis=1)
            known = np.where(unexamined[x, y], WORST, PLAIN)
            failing[x, y] = np.where(live, np.where(greatest[:, 0] < 0, ZERO, known), WORST)
            surviving[x, y] = np.where(failed, ZERO, known)
        return {"lower": Marks.of(failing), "upper": Marks.of(surviving)}
