"""Reads a table of efforts over boxes of states, as a line above each of its columns."""

import numpy as np
from numpy.typing import NDArray

from safehold_offline.check.stochastic.effort_table import EffortTable, strides_of
from safehold_offline.check.stochastic.noise_cells import ROUNDING
from safehold_offline.model.barrier import Frame
from safehold_offline.model.chernoff import Whole
from safehold_offline.model.compiled import kernel, subroutine
from safehold_offline.model.obligation import Reals

MAX_POINTS = 2048  # of a table, for one box
_RIM = 1e-6  # of a cell: rounding may leave the grid of sensed states a little short of the noise
_SLIP = 1e-13  # a position's rounding, relative to the size of its terms


def table_lines(table: EffortTable, frame: Frame, lower: Reals, upper: Reals) -> Reals:
    """By box, side and tilt: a slope for each e, from -1 to 1 across the box, and a constant.

    NaN for a box that may reach past the table, or that holds too much of it.
    """
    grid, size, matrix = table.grid, lower.shape[1], table.grid.matrix
    radii, to_position = (upper - lower) / 2, matrix @ frame.axes
    middles = ((lower + upper) / 2 @ frame.axes.T + frame.centre) @ matrix.T - grid.first
    sizes = np.maximum(-lower, upper) @ np.abs(frame.axes).T + np.abs(frame.centre)
    slips = _SLIP * (sizes @ np.abs(matrix).T + np.abs(grid.first) + grid.counts)
    reach = radii @ np.abs(to_position).T + slips
    low, high = middles - reach, middles + reach
    points = (np.ceil(high) - np.floor(low) + 1).prod(axis=1)
    usable = ((low > _RIM) & (high < grid.counts - _RIM)).all(axis=1) & (points <= MAX_POINTS)
    columns = table.logarithms.shape[1]
    found = np.full((len(lower), size + 1, columns), np.nan)
    spare = np.empty(size), np.empty((2, columns))
    strides = strides_of(grid.counts + 1)
    _lines(table.logarithms, strides, np.flatnonzero(usable), low, high, *spare, found)
    slopes = found[:, :size]
    constants = found[:, size] + ((2 * slips)[:, None] @ np.abs(slopes))[:, 0] + ROUNDING
    lines = np.concatenate(
        (radii[..., None] * (to_position.T @ slopes), constants[:, None]), axis=1
    )
    return lines.transpose(0, 2, 1).reshape(len(lower), 2, columns // 2, size + 1)


@kernel
def _lines(
    table: NDArray[np.float32],
    strides: Whole,
    boxes: Whole,
    low: Reals,
    high: Reals,
    point: Reals,
    values: Reals,
    found: Reals,
) -> None:
    """Lines in the position, less that of the box's middle.

    The table's nodes cut a box into pieces. On each, the table less a line is multilinear, and so
    greatest at a corner. Any slopes are sound.
    """
    size, columns = len(strides), table.shape[1]
    for box in boxes:
        line, points = found[box], 1
        for i in range(size):
            for end in range(2):
                for k in range(size):
                    point[k] = (low[box, k] + high[box, k]) / 2
                point[i] = high[box, i] if end else low[box, i]
                interpolate(table, strides, point, values[end])
            for c in range(columns):
                line[i, c] = (values[1, c] - values[0, c]) / (high[box, i] - low[box, i] + 1e-6)
            points *= int(high[box, i]) - int(low[box, i]) + 2
        for c in range(columns):
            line[size, c] = -np.inf
        for number in range(points):
            for i in range(size):
                number, place = divmod(number, int(high[box, i]) - int(low[box, i]) + 2)
                point[i] = min(max(int(low[box, i]) + place, low[box, i]), high[box, i])
            interpolate(table, strides, point, values[0])
            for i in range(size):
                away = point[i] - (low[box, i] + high[box, i]) / 2
                for c in range(columns):
                    values[0, c] -= line[i, c] * away
            for c in range(columns):
                line[size, c] = max(line[size, c], values[0, c])


@subroutine
def interpolate(table: NDArray[np.float32], strides: Whole, point: Reals, values: Reals) -> None:
    """Each column at a position, which is from 0 up to, but short of, the last node."""
    for c in range(len(values)):
        values[c] = 0.0
    for corner in range(1 << len(point)):
        weight, node = 1.0, 0
        for i in range(len(point)):
            before, step = int(point[i]), (corner >> i) & 1
            weight *= point[i] - before if step else before + 1 - point[i]
            node += (before + step) * strides[i]
        if weight > 0:
            for c in range(len(values)):
                values[c] += weight * table[node, c]
