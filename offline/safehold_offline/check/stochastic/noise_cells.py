"""Cuts random inputs into cells, each with its probability and its conditional mean.

Probabilities are right to a factor of 1 + 1e-12, and means to 1e-10 of a cell's width. Whoever
sums over cells covers that, and the sum's own rounding, with `ROUNDING`.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from safehold_offline.model.certificates import Counts
from safehold_offline.model.obligation import Reals
from safehold_offline.model.system import Noise
from safehold_offline.model.verdict import Damaged, TooLarge

ROUNDING = 1e-9  # relative; a sum of MAX_CELLS terms errs by a tenth of it
MAX_CELLS = 1 << 19  # for one box of states
# Past these, a cell of normal noise would not have the accuracy stated above.
MAX_PARTITION, _DEVIATIONS = 1024, range(3, 9)


class Cells(NamedTuple):
    """The last index is the cell, and the one before is the random input."""

    box: NDArray[np.int64]  # the position of the partition that the cell is of
    mass: Reals
    lower: Reals
    upper: Reals
    mean: Reals  # from -1 at the cell's lower end to 1 at its upper


class RandomInputs:
    """The cells of normal noise reach so many deviations. A worst case has one cell and no mean."""

    def __init__(self, noises: Sequence[Noise], deviations: int) -> None:
        if deviations not in _DEVIATIONS:
            raise Damaged("a certificate follows normal noise too far, or not far enough")
        self.noises, self.deviations = noises, deviations
        self.free = np.array([noise.law == "range" for noise in noises], dtype=np.bool_)
        beyond = math.erfc(deviations / math.sqrt(2)) * (1 + ROUNDING)
        # At least the probability that no cell holds the draw.
        self.tail = beyond * sum(not noise.bounded for noise in noises)

    def cell_counts(self, partitions: Counts) -> NDArray[np.int64]:
        """How many cells each partition has. Raises Rejected unless they are usable."""
        most = np.where(self.free, 1, MAX_PARTITION)
        if partitions.shape[1] != len(most) or not ((partitions >= 1) & (partitions <= most)).all():
            raise Damaged("a certificate cuts the noise in a way that is not allowed")
        counts = partitions.prod(axis=1, dtype=np.float64)
        if (counts > MAX_CELLS).any():
            raise TooLarge(f"a certificate cuts the noise into more than {MAX_CELLS:,} cells")
        return np.asarray(counts, np.int64)

    def cells(self, partitions: Counts) -> Cells:
        counts = self.cell_counts(partitions)
        box = np.repeat(np.arange(len(counts)), counts)
        number = np.arange(len(box)) - np.repeat(np.cumsum(counts) - counts, counts)
        mass, (lower, upper, mean) = np.ones(len(box)), np.empty((3, len(self.noises), len(box)))
        for j, noise in enumerate(self.noises):
            reach = self.deviations if noise.law == "normal" else 1
            sizes, which = np.unique(partitions[:, j].astype(np.int64), return_inverse=True)
            table = np.hstack([_standard(noise.law, reach, size) for size in sizes.tolist()])
            number, place = np.divmod(number, sizes[which].repeat(counts))
            place += (np.cumsum(sizes) - sizes)[which].repeat(counts)
            low, high, share, mean[j] = table.take(place, axis=1)
            middle = float(noise.upper + noise.lower) / 2
            radius = float(noise.upper - noise.lower) / 2
            # Random laws are about 0, so for them the padding is a tiny share of any cell.
            pad = 2.0**-49 * (abs(middle) + radius * reach)
            lower[j], upper[j] = middle + radius * low - pad, middle + radius * high + pad
            mass *= share
        return Cells(box, mass, lower, upper, mean)


@cache
def _standard(law: str, reach: int, count: int) -> Reals:
    """Equal cells, for a radius or deviation of 1: their ends, probabilities and means."""
    rows = []
    for low, high in pairwise(reach * Fraction(2 * i - count, count) for i in range(count + 1)):
        mass, moment = _integrals(law, low, high)
        mean = (2 * moment / mass - (low + high)) / (high - low)
        rows.append([float(x) for x in (low, high, mass, mean)])
    return np.array(rows).T


def _integrals(law: str, low: Fraction, high: Fraction) -> tuple[Fraction, Fraction]:
    """Of the density over the cell, and of the density times the value."""
    if low < 0 < high:
        left, right = _integrals(law, low, Fraction(0)), _integrals(law, Fraction(0), high)
        return left[0] + right[0], left[1] + right[1]
    if low < 0:
        mass, moment = _integrals(law, -high, -low)
        return mass, -moment
    squares = (high**2 - low**2) / 2
    if law == "triangular":
        return high - low - squares, squares - (high**3 - low**3) / 3
    if law == "normal":
        # Tails keep their digits far out, where a difference of two erf values would not.
        tails = math.erfc(low / math.sqrt(2)) - math.erfc(high / math.sqrt(2))
        drop = -math.exp(-(low**2) / 2) * math.expm1(-squares) / math.sqrt(2 * math.pi)
        return Fraction(tails / 2), Fraction(drop)
    return (high - low) / 2, squares / 2
