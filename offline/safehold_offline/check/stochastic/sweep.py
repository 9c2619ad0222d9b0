"""One step of the stepwise rule: from a bilinear table, another that is above its expectation.

A table stands for a function from 0 to 1. That function is 0 on the cells marked ZERO, and at most
the table on those marked PLAIN. Of the WORST cells nothing more is known.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from safehold_offline.check.stochastic.noise_cells import ROUNDING
from safehold_offline.check.stochastic.outcomes import (
    ERROR,
    GREATEST_SLOPE,
    HIGH,
    LEAST_SLOPE,
    LOW,
    MEAN,
    SLOPE,
    Outcomes,
)
from safehold_offline.model.certificates import Bytes
from safehold_offline.model.compiled import inlined, kernel
from safehold_offline.model.obligation import Reals

ZERO, PLAIN, WORST = range(3)
_ONE_WORST = 1 << 32
# A table is exactly 0 only where nothing at all can happen, so nothing may underflow to 0.
_LEAST = 1e-30


class Marks(NamedTuple):
    """The cells' marks. Around the grid is a ring of cells that reach out forever."""

    mark: Bytes
    # For the cells before each corner: how many are PLAIN, plus _ONE_WORST for each WORST.
    census: NDArray[np.int64]

    @classmethod
    def of(cls, mark: Bytes) -> "Marks":
        weights = np.array([0, 1, _ONE_WORST])[mark]
        return cls(mark, np.pad(weights.cumsum(axis=0).cumsum(axis=1), ((1, 0), (1, 0))))


@kernel
def expect(
    outcomes: Outcomes,
    marks: Marks,
    nodes: Reals,
    block_cells: int,
    first_block: int,
    end_block: int,
    planes: Reals,
) -> None:
    """For each PLAIN cell of these blocks, a plane: its middle, and its rises from there."""
    half = 1 / block_cells
    for block in range(first_block, end_block):
        for i in range(block_cells):
            for j in range(block_cells):
                x, y = outcomes.corner[block, 0] + i, outcomes.corner[block, 1] + j
                if marks.mark[x + 1, y + 1] == PLAIN:
                    e, f = (2 * i + 1) * half - 1, (2 * j + 1) * half - 1
                    _expect_cell(outcomes, marks, nodes, block, e, f, half, planes[x, y])


@kernel
def raise_nodes(marks: Marks, planes: Reals, nodes: Reals) -> None:
    """The least table that is above every plane. Clipping a node to 1 would cut below them."""
    for x in range(nodes.shape[0]):
        for y in range(nodes.shape[1]):
            height = 0.0
            for i in range(x - 1, x + 1):
                for j in range(y - 1, y + 1):
                    if marks.mark[i + 1, j + 1] == PLAIN:
                        e, f = 2 * (x - i) - 1, 2 * (y - j) - 1
                        rise = e * planes[i, j, 1] + f * planes[i, j, 2]
                        height = max(height, planes[i, j, 0] + rise)
            nodes[x, y] = height


@inlined
def _expect_cell(
    outcomes: Outcomes,
    marks: Marks,
    nodes: Reals,
    block: int,
    e: float,
    f: float,
    half: float,
    plane: Reals,
) -> None:
    """The cell is `half` either way from (e, f), where its block runs from -1 to 1."""
    motion, census = outcomes.motion, marks.census
    cells_x, cells_y = nodes.shape[0] - 1, nodes.shape[1] - 1
    middle = size = outcomes.unknown[block]
    rise_x = rise_y = 0.0
    possible = middle > 0
    for k in range(outcomes.first[block], outcomes.first[block + 1]):
        left, right = _reach(motion, k, 0, e, f, half, cells_x)
        near, far = _reach(motion, k, 1, e, f, half, cells_y)
        x0, x1, y0, y1 = int(left + 1), int(right + 2), int(near + 1), int(far + 2)
        met = census[x1, y1] - census[x0, y1] + census[x0, y0] - census[x1, y0]
        if met == 0:
            continue
        mass = outcomes.mass[k]
        if met >= _ONE_WORST:
            middle, size, possible = middle + mass, size + mass, True
            continue
        if not (left >= 0 and near >= 0 and right < cells_x and far < cells_y):
            top = 0.0
            for x in range(max(x0 - 1, 0), min(x1, cells_x + 1)):
                for y in range(max(y0 - 1, 0), min(y1, cells_y + 1)):
                    top = max(top, nodes[x, y])
            middle, size = middle + mass * min(top, 1.0), size + mass * top
            possible |= top > 0
            continue
        top, lift, by_x, by_y = _plane_above(nodes, left, right, near, far)
        possible |= top > 0
        mean_x = motion[k, 0, MEAN] - left + motion[k, 0, SLOPE] * e + motion[k, 0, SLOPE + 1] * f
        mean_y = motion[k, 1, MEAN] - near + motion[k, 1, SLOPE] * e + motion[k, 1, SLOPE + 1] * f
        height = lift + by_x * mean_x + by_y * mean_y
        height += abs(by_x) * motion[k, 0, ERROR] + abs(by_y) * motion[k, 1, ERROR]
        if height < min(top, 1.0):
            middle += mass * height
            rise_x += mass * (by_x * motion[k, 0, SLOPE] + by_y * motion[k, 1, SLOPE])
            rise_y += mass * (by_x * motion[k, 0, SLOPE + 1] + by_y * motion[k, 1, SLOPE + 1])
            size += mass * (top + abs(by_x) + abs(by_y))
        else:
            middle, size = middle + mass * min(top, 1.0), size + mass * top
    middle += ROUNDING * size + (_LEAST if possible else 0.0)
    rise_x, rise_y = rise_x * half, rise_y * half
    if not middle + abs(rise_x) + abs(rise_y) < 1.5:
        middle, rise_x, rise_y = 1.0, 0.0, 0.0
    plane[0], plane[1], plane[2] = middle, rise_x, rise_y


@inlined
def _plane_above(
    nodes: Reals, left: float, right: float, near: float, far: float
) -> tuple[float, float, float, float]:
    """Over a box: the table's top, and a plane's height at (left, near) and its two slopes."""
    x0, x1, y0, y1 = int(left), int(right), int(near), int(far)
    u0, u1, v0, v1 = left - x0, right - x1, near - y0, far - y1
    a = _between(_on_grid_line(nodes, x0, y0, v0), _on_grid_line(nodes, x0 + 1, y0, v0), u0)
    b = _between(_on_grid_line(nodes, x1, y0, v0), _on_grid_line(nodes, x1 + 1, y0, v0), u1)
    c = _between(_on_grid_line(nodes, x0, y1, v1), _on_grid_line(nodes, x0 + 1, y1, v1), u0)
    d = _between(_on_grid_line(nodes, x1, y1, v1), _on_grid_line(nodes, x1 + 1, y1, v1), u1)
    # Any slopes will do. The plane is lifted above the table at every grid line.
    width, depth = right - left, far - near
    by_x, by_y = (b - a + d - c) / (2 * width), (c - a + d - b) / (2 * depth)
    top = max(max(a, b), max(c, d))
    lift = max(max(a, b - by_x * width), max(c, d - by_x * width) - by_y * depth)
    for y in range(y0 + 1, y1 + 1):
        first = _between(_node(nodes, x0, y), _node(nodes, x0 + 1, y), u0)
        last = _between(_node(nodes, x1, y), _node(nodes, x1 + 1, y), u1)
        top = max(top, max(first, last))
        lift = max(lift, max(first, last - by_x * width) - by_y * (y - near))
    for x in range(x0 + 1, x1 + 1):
        first, last = _on_grid_line(nodes, x, y0, v0), _on_grid_line(nodes, x, y1, v1)
        top, height = max(top, max(first, last)), max(first, last - by_y * depth)
        for y in range(y0 + 1, y1 + 1):
            top = max(top, _node(nodes, x, y))
            height = max(height, _node(nodes, x, y) - by_y * (y - near))
        lift = max(lift, height - by_x * (x - left))
    return top, lift, by_x, by_y


@inlined
def _node(nodes: Reals, x: int, y: int) -> float:
    height: float = nodes[np.uint64(x), np.uint64(y)]  # unsigned, which spares a test for sign
    return height


@inlined
def _on_grid_line(nodes: Reals, x: int, y: int, share: float) -> float:
    return _between(_node(nodes, x, y), _node(nodes, x, y + 1), share)


@inlined
def _between(one: float, other: float, share: float) -> float:
    return one * (1 - share) + other * share


@inlined
def _reach(
    motion: Reals, k: int, d: int, e: float, f: float, half: float, cells: int
) -> tuple[float, float]:
    """Where the successors may be. All of the ring is taken to lie within half a cell."""
    low, high = motion[k, d, LOW], motion[k, d, HIGH]
    for j, at in ((0, e), (1, f)):
        least, greatest = motion[k, d, LEAST_SLOPE + j], motion[k, d, GREATEST_SLOPE + j]
        reach = max(abs(least), abs(greatest)) * half
        low += min(least * at, greatest * at) - reach
        high += max(least * at, greatest * at) + reach
    return min(max(low, -0.5), cells + 0.5), min(max(high, -0.5), cells + 0.5)
