"""Where each block of a table's grid can be a step later, and with what probability.

Positions are in cells from the grid's origin, and always in two dimensions: a system of one state
has a second that stays in the middle of its only block.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from safehold_offline.check.engine.lines import Enclosing, in_shares
from safehold_offline.check.stochastic.loop import advanced, random_inputs
from safehold_offline.check.stochastic.noise_cells import RandomInputs
from safehold_offline.model.builder import Builder, Value
from safehold_offline.model.certificates import Counts, Table
from safehold_offline.model.obligation import Flags, Indices, Reals
from safehold_offline.model.system import System
from safehold_offline.model.verdict import Damaged, TooLarge

MAX_OUTCOMES = 4_000_000
_MAX_BINS = 7  # a bin's size is kept in three bits
_CELLS_A_CALL = 20_000
# Up to this far away, means over MAX_CELLS cells are right to within the padding.
_FAR, _PADDING = 1e5, 1e-5

# An outcome's columns, for each dimension. With e running from -1 to 1 across the block, the mean
# successor is within ERROR of MEAN + SLOPE @ e. Every successor is from LOW to HIGH, plus S @ e for
# some S from LEAST_SLOPE to GREATEST_SLOPE.
MEAN, ERROR, SLOPE, LOW, LEAST_SLOPE, HIGH, GREATEST_SLOPE = 0, 1, 2, 4, 5, 7, 8


class Outcomes(NamedTuple):
    corner: Indices  # by block: its first cell
    first: NDArray[np.int64]  # block b has the outcomes `first[b]` to `first[b + 1]`
    mass: Reals
    motion: Reals  # by outcome, dimension and column
    unknown: Reals  # by block: the probability that no outcome accounts for


def state_at(table: Table, position: Value) -> Value:
    return table.frame.state_at(position[: len(table.blocks)])


def enclose_blocks(
    system: System, table: Table, corners: Indices, partitions: Counts, threads: int
) -> Outcomes:
    if len(table.bins) > _MAX_BINS or not (np.diff([0, *table.bins]) > 0).all():
        raise Damaged(f"a table's bins are not up to {_MAX_BINS} rising widths")
    random = RandomInputs(random_inputs(system), table.deviations)
    builder, (position, drawn) = Builder.with_parts(2, len(random.noises))
    after = advanced(system, state_at(table, position), drawn) - table.frame.centre
    middle = builder.constant([table.block_cells / 2], exact=True)
    inverse = np.array(table.frame.inverse(), np.float64)
    after = builder.join([builder.dense(after, inverse, exact=True), middle])
    successor = Enclosing(builder.finish(after[:2]), lined=2, sides=2)
    unknown, sizes = np.full(len(corners), random.tail), []

    def enclose(part: slice) -> tuple[NDArray[np.int64], Reals, Reals]:
        cells = random.cells(partitions[part])
        block = part.start + cells.box
        low = corners.T.take(block, axis=1)
        box = np.vstack((low, cells.lower)), np.vstack((low + table.block_cells, cells.upper))
        motion = _motion(successor.over(*box).lines, random.free, cells.mean)
        known = (np.abs(motion) < _FAR).all(axis=(0, 1))
        np.add.at(unknown, block[~known], cells.mass[~known])
        pooled = _pooled(table.bins, block[known], cells.mass[known], motion.compress(known, 2))
        sizes.append(len(pooled[0]))
        if sum(sizes) > MAX_OUTCOMES:
            raise TooLarge(f"a table has more than {MAX_OUTCOMES:,} outcomes")
        return pooled

    parts = in_shares(enclose, random.cell_counts(partitions), _CELLS_A_CALL, threads)
    block, mass, motion = map(np.concatenate, zip(*parts, strict=True))
    first = np.searchsorted(block, np.arange(len(corners) + 1))
    return Outcomes(corners, first, mass, np.ascontiguousarray(motion), unknown)


@np.errstate(all="ignore")
def _motion(lines: Reals, free: Flags, means: Reals) -> Reals:
    """By column, dimension and noise cell: MEAN, ERROR, both of SLOPE, LOW and HIGH."""
    above, negated = lines.transpose(1, 2, 0, 3)  # each by input, dimension and cell
    middle, by_noise = (above[-1] - negated[-1]) / 2, above[2:-1]
    error = (above[-1] + negated[-1]) / 2 + _PADDING + np.abs(above + negated)[:-1].sum(axis=0)
    error += np.abs(by_noise[free]).sum(axis=0)
    mean = middle + (by_noise * means[:, None])[~free].sum(axis=0)
    reach = np.abs(by_noise[~free]).sum(axis=0) + error
    return np.array((mean, error, *above[:2], middle - reach, middle + reach))


def _pooled(
    bins: tuple[float, ...], block: NDArray[np.int64], mass: Reals, motion: Reals
) -> tuple[NDArray[np.int64], Reals, Reals]:
    """One line above a table serves a group of noise cells, so their means can be pooled.

    Any grouping within a block is sound.
    """
    scale = np.searchsorted(bins, motion[-1] - motion[-2], side="right")
    x, y = ((motion[MEAN] + _FAR).astype(np.int64) >> scale) << 3 | scale
    key = (block - block[:1]) << 42 | x << 21 | y
    order = np.argsort(key, kind="stable")
    mass, motion = mass[order], motion.take(order, axis=2)
    starts = np.flatnonzero(np.diff(key[order], prepend=-1))
    total = np.add.reduceat(mass, starts)
    means = np.add.reduceat(motion[:LOW] * mass, starts, axis=2) / total
    means[ERROR] += 4 * _PADDING
    least = np.minimum.reduceat(motion[[-2, SLOPE, SLOPE + 1]], starts, axis=2)
    greatest = np.maximum.reduceat(motion[[-1, SLOPE, SLOPE + 1]], starts, axis=2)
    return block[order][starts], total, np.concatenate((means, least, greatest)).T
