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

from safehold_offline.check.engine.bounds import Space
from safehold_offline.model.certificates import LADDER, Bytes
from safehold_offline.model.compiled import kernel
from safehold_offline.model.obligation import Indices, Reals
from safehold_offline.model.system import Noise
from safehold_offline.model.verdict import Damaged, TooLarge

ROUNDING = 1e-9  # relative; a sum of MAX_CELLS terms errs by a tenth of it
MAX_CELLS = 1 << 19  # for one box of states
DEVIATIONS = 6  # the cells of normal noise reach this far
_TAIL = 2e-9  # above the probability of being further out


class Cells(NamedTuple):
    """By input and cell. Rung r has the cells `first[r]` to `first[r + 1]`."""

    first: Indices
    lower: Reals
    upper: Reals
    mass: Reals
    mean: Reals  # from -1 at the cell's lower end to 1 at its upper
    free: NDArray[np.bool_]  # by input: a worst case, which has one cell and no mean
    even: NDArray[np.bool_]  # by input: uniform
    tail: float  # at least the probability that no cell holds the draw


def cut(noises: Sequence[Noise]) -> Cells:
    first = np.cumsum([0, *LADDER], dtype=np.int32)
    lower, upper, mass, mean = np.zeros((4, len(noises), first[-1]))
    for j, noise in enumerate(noises):
        low, high, mass[j], mean[j] = _standard(noise.law)
        middle, radius = float(noise.lower + noise.upper) / 2, float(noise.upper - noise.lower) / 2
        # Random laws are about 0, so for them the padding is a tiny share of the narrowest cell.
        pad = 2.0**-49 * (abs(middle) + radius * high.max())
        lower[j], upper[j] = middle + radius * low - pad, middle + radius * high + pad
    free = np.array([noise.law == "range" for noise in noises], dtype=np.bool_)
    even = np.array([noise.law == "uniform" for noise in noises], dtype=np.bool_)
    tail = _TAIL * sum(not noise.bounded for noise in noises)
    return Cells(first, lower, upper, mass, mean, free, even, tail)


def cell_counts(cells: Cells, rungs: Bytes) -> NDArray[np.int64]:
    """How many cells each row of rungs makes. Raises Rejected unless they are usable."""
    fits = rungs.shape[1] == len(cells.free) and (rungs < len(LADDER)).all()
    if not fits or rungs[:, cells.free].any():
        raise Damaged("a certificate cuts the noise in a way that is not allowed")
    counts = np.array(LADDER, np.float64)[rungs].prod(axis=1)
    if (counts > MAX_CELLS).any():
        raise TooLarge(f"a certificate cuts the noise into more than {MAX_CELLS:,} cells")
    return np.asarray(counts, np.int64)


@kernel
def load_cell(
    cells: Cells, rungs: Bytes, number: int, space: Space, states: int, lane: int, means: Reals
) -> float:
    """Put a cell's ranges after the states', and its means in `means`. Returns its probability."""
    mass = 1.0
    for j in range(len(rungs)):
        first = cells.first[rungs[j]]
        count = cells.first[rungs[j] + 1] - first
        cell = first + number % count
        number //= count
        space.lower[states + j, lane] = cells.lower[j, cell]
        space.upper[states + j, lane] = cells.upper[j, cell]
        means[j, lane] = cells.mean[j, cell]
        mass *= cells.mass[j, cell]
    return mass


@cache
def _standard(law: str) -> Reals:
    """Every rung's cells, for a radius or deviation of 1: ends, probability and mean."""
    rows = []
    for count in LADDER:
        reach = DEVIATIONS if law == "normal" else 1
        edges = [reach * Fraction(2 * i - count, count) for i in range(count + 1)]
        for low, high in pairwise(edges):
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
