"""Where each block of a table's grid can be a step later, and with what probability.

Positions are in cells from the grid's origin, and always in two dimensions: a system of one state
has a second that stays in the middle of its only block.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from safehold_offline.check.engine.bounds import LANES, Space, forward, make_space
from safehold_offline.check.engine.lines import forget_ranges, in_shares, line_above, lowered
from safehold_offline.check.engine.program import KINK, Program
from safehold_offline.check.stochastic.loop import advanced, random_inputs
from safehold_offline.check.stochastic.noise_cells import Cells, cell_counts, cut, load_cell
from safehold_offline.model.builder import Builder, Value
from safehold_offline.model.certificates import Bytes, Table
from safehold_offline.model.compiled import kernel
from safehold_offline.model.obligation import Indices, Reals
from safehold_offline.model.system import System
from safehold_offline.model.verdict import TooLarge

MAX_OUTCOMES = 4_000_000
_CELLS_A_CALL = 20_000
# Up to this far away, means over MAX_CELLS cells are right to within the padding.
_FAR, _PADDING = 1e5, 1e-5

# An outcome's columns, for each dimension. With e running from -1 to 1 across the block, the mean
# successor is within ERROR of MEAN + SLOPE @ e. Every successor is from LOW to HIGH, plus S @ e for
# some S from LEAST_SLOPE to GREATEST_SLOPE.
MEAN, ERROR, SLOPE, LOW, LEAST_SLOPE, HIGH, GREATEST_SLOPE, COLUMNS = 0, 1, 2, 4, 5, 7, 8, 10


class Outcomes(NamedTuple):
    corner: Indices  # by block: its first cell
    first: NDArray[np.int64]  # block b has the outcomes `first[b]` to `first[b + 1]`
    mass: Reals
    motion: Reals  # by outcome, dimension and column
    unknown: Reals  # by block: the probability that no outcome accounts for


def state_at(table: Table, position: Value) -> Value:
    return table.frame.state_at(position[: len(table.blocks)])


def enclose_blocks(
    system: System, table: Table, corners: Indices, rungs: Bytes, threads: int
) -> Outcomes:
    noises = random_inputs(system)
    builder, (position, drawn) = Builder.with_parts(2, len(noises))
    after = advanced(system, state_at(table, position), drawn) - table.frame.centre
    middle = builder.constant([table.block_cells / 2], exact=True)
    inverse = np.array(table.frame.inverse(), np.float64)
    after = builder.join([builder.dense(after, inverse, exact=True), middle])
    program, outputs = lowered(builder.finish(after[:2]))
    cells = cut(noises)
    counts, parts = cell_counts(cells, rungs), {}
    unknown = np.full(len(corners), cells.tail)

    def enclose(part: slice) -> None:
        block = np.repeat(np.arange(part.start, part.stop), counts[part])
        number = np.arange(len(block)) - np.searchsorted(block, block)
        mass, motion = np.empty(len(block)), np.empty((len(block), 2, COLUMNS))
        work = np.empty((len(noises), LANES)), np.empty((2, program.inputs + 1, LANES))
        cases = corners, table.block_cells, rungs, block, number
        _enclose(program, make_space(program), outputs, cells, *cases, *work, mass, motion)
        known = (np.abs(motion) < _FAR).all(axis=(1, 2))
        np.add.at(unknown, block[~known], mass[~known])
        parts[part.start] = _merged(block[known], mass[known], motion[known])
        if sum(len(one[0]) for one in list(parts.values())) > MAX_OUTCOMES:
            raise TooLarge(f"a table has more than {MAX_OUTCOMES:,} outcomes")

    in_shares(enclose, counts, _CELLS_A_CALL, threads)
    ordered = [parts.pop(start) for start in sorted(parts)]
    block, mass, motion = map(np.concatenate, zip(*ordered, strict=True))
    first = np.searchsorted(block, np.arange(len(corners) + 1))
    return Outcomes(corners, first, mass, motion, unknown)


def _merged(
    block: NDArray[np.int64], mass: Reals, motion: Reals
) -> tuple[NDArray[np.int64], Reals, Reals]:
    """One line above a table serves a group of noise cells, so their means can be pooled."""
    if not len(block):
        return block, mass, motion
    # Any grouping is sound. This one keeps a group about as wide as its members.
    scale = np.frexp((motion[..., HIGH] - motion[..., LOW]).clip(1, 100) * 0.6)[1].astype(np.int64)
    bins = np.ldexp(motion[..., MEAN] + _FAR, -scale).astype(np.int64) << 3 | scale
    key = (block - block[0]) << 42 | bins[:, 0] << 21 | bins[:, 1]
    order = np.argsort(key, kind="stable")
    mass, motion = mass[order], motion[order]
    starts = np.flatnonzero(np.diff(key[order], prepend=-1))
    total = np.add.reduceat(mass, starts)
    means = np.add.reduceat(motion[..., :LOW] * mass[:, None, None], starts) / total[:, None, None]
    means[..., ERROR] += 4 * _PADDING
    least = np.minimum.reduceat(motion[..., LOW:HIGH], starts)
    greatest = np.maximum.reduceat(motion[..., HIGH:], starts)
    return block[order][starts], total, np.concatenate((means, least, greatest), axis=2)


@kernel
def _enclose(
    program: Program,
    space: Space,
    outputs: Indices,
    cells: Cells,
    corners: Indices,
    block_cells: int,
    rungs: Bytes,
    block: NDArray[np.int64],
    number: NDArray[np.int64],
    means: Reals,
    lines: Reals,
    mass: Reals,
    motion: Reals,
) -> None:
    inputs, steps = program.inputs, len(program.kind)
    for start in range(0, len(block), LANES):
        forget_ranges(program, space)
        for lane in range(LANES):
            row = min(start + lane, len(block) - 1)
            mass[row] = load_cell(cells, rungs[block[row]], number[row], space, 2, lane, means)
            for d in range(2):
                space.lower[d, lane] = corners[block[row], d]
                space.upper[d, lane] = corners[block[row], d] + block_cells
        forward(program, space, False)
        # With every step between parallel lines, the two lines of an output are parallel too.
        for i in range(steps):
            if program.kind[i] == KINK:
                for lane in range(LANES):
                    chord = space.slope_above[i, lane]
                    space.slope_below[i, lane] = min(max(chord, program.bias[i]), 1.0)
        for d in range(2):
            line_above(program, space, outputs[d], 1.0, lines[0])
            line_above(program, space, outputs[d], -1.0, lines[1])
            for lane in range(min(LANES, len(block) - start)):
                out = motion[start + lane, d]
                middle = (lines[0, inputs, lane] - lines[1, inputs, lane]) / 2
                error = (lines[0, inputs, lane] + lines[1, inputs, lane]) / 2 + _PADDING
                for j in range(inputs):
                    error += abs(lines[0, j, lane] + lines[1, j, lane])
                mean, spread = middle, 0.0
                for j in range(inputs - 2):
                    slope = lines[0, 2 + j, lane]
                    if cells.free[j]:
                        error += abs(slope)
                    else:
                        mean += slope * means[j, lane]
                        spread += abs(slope)
                out[MEAN] = mean if space.defined[lane] == steps else np.nan
                out[ERROR] = error
                out[LOW], out[HIGH] = middle - spread - error, middle + spread + error
                for j in range(2):
                    out[SLOPE + j] = lines[0, j, lane]
                    out[LEAST_SLOPE + j] = out[GREATEST_SLOPE + j] = lines[0, j, lane]
