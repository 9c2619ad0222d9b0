"""A Chernoff certificate: a drift certificate that is a sum of exponentials of lines."""

import math
import struct
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from safehold_offline.model.barrier import Frame
from safehold_offline.model.obligation import Reals
from safehold_offline.model.verdict import Damaged, Mismatched, TooLarge

FORMAT = 1
MAX_STATES = 8  # corners are gone through one by one
MAX_TERMS = 512
MAX_TILTS = 32
MAX_EFFORTS = 8
MAX_SIDE = 4096  # cells along one axis of a grid

Whole = NDArray[np.int64]

_MAGIC = b"SHCHERN\0"
# Magic, format, states, terms, tilts, grids, deviations, a, b.
_HEADER = struct.Struct("<8s6H2d")


@dataclass(frozen=True, eq=False)
class Grid:
    """A sheared grid of sensed states, so that one axis can be fine where a controller is steep.

    A state y is at `y / widths - first`, but that `shear @ y` stands for its pivot element.
    """

    pivot: int
    shear: Reals  # 1 at the pivot
    widths: Reals
    first: Whole
    counts: Whole  # of cells

    @property
    def matrix(self) -> Reals:
        """From a state to its position plus `first`."""
        rows = np.eye(len(self.widths))
        rows[self.pivot] = self.shear
        return rows / self.widths[:, None]

    @property
    def inverse(self) -> Reals:
        """Each element is the float64 nearest to that of the exact inverse."""
        rows = np.eye(len(self.widths))
        rows[self.pivot] = 2 * rows[self.pivot] - self.shear
        return rows * self.widths

    @property
    def nodes(self) -> int:
        return math.prod((self.counts + 1).tolist())


@dataclass(frozen=True, eq=False)
class Relaxation:
    """How the checker is to bound a step. No choice here can make a false certificate pass."""

    deviations: int  # how far normal noise is followed
    # Where to tabulate each effort's moment generating function. With no grids there are no tables,
    # and sensor noise is treated as disturbances are.
    grids: tuple[Grid, ...] = ()
    tilts: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class Chernoff:
    """`U(x) = sum(exp(slopes @ x + offsets))`, with `E U(next) <= a U + b` wherever U < 1."""

    slopes: Reals  # by term and state
    offsets: Reals
    a: float
    b: float
    frame: Frame  # in which the states are cut into boxes, each at most 1 wide
    relaxation: Relaxation

    def encode(self) -> bytes:
        how, frame = self.relaxation, self.frame
        counts = *self.slopes.shape[::-1], len(how.tilts), len(how.grids), how.deviations
        parts = [self.slopes, self.offsets, frame.axes, frame.centre, np.array(how.tilts)]
        for grid in how.grids:
            parts += [np.r_[grid.shear, grid.widths, grid.first, grid.counts, grid.pivot]]
        body = b"".join(part.astype("<f8").tobytes() for part in parts)
        return _HEADER.pack(_MAGIC, FORMAT, *counts, self.a, self.b) + body

    @classmethod
    def decode(cls, data: bytes, size: int) -> "Chernoff":
        """Raises Rejected unless its numbers are within the limits that the checker relies on."""
        if len(data) < _HEADER.size or _HEADER.unpack_from(data)[:2] != (_MAGIC, FORMAT):
            raise Damaged(f"a certificate is not a Chernoff certificate of format {FORMAT}")
        states, terms, tilts, grids, deviations, a, b = _HEADER.unpack_from(data)[2:]
        if states != size:
            raise Mismatched("a Chernoff certificate is for another number of states")
        if size > MAX_STATES or terms > MAX_TERMS or tilts > MAX_TILTS or grids > MAX_EFFORTS:
            raise TooLarge("a Chernoff certificate has too many states, terms, tilts or grids")
        ends = np.cumsum([terms * size, terms, size * size, size, tilts, grids * (4 * size + 1)])
        if len(data) != _HEADER.size + 8 * int(ends[-1]):
            raise Damaged("a Chernoff certificate does not have the length that it states")
        numbers = np.frombuffer(data, "<f8", offset=_HEADER.size).astype(np.float64)
        # Each comparison is false of NaN.
        if not (terms and 0.5 <= a <= 2 and 0 <= b <= 1 and (np.abs(numbers) < 1e50).all()):
            raise Damaged("a Chernoff certificate has no terms, or numbers out of range")
        slopes, offsets, axes, centre, knots, rest = np.split(numbers, ends[:-1])
        if not ((np.diff([0, *knots, 64]) > 1e-6).all() and bool(grids) == bool(tilts)):
            raise Damaged("a Chernoff certificate's tilts are out of order or out of range")
        rows = rest.reshape(grids, 4 * size + 1)
        how = Relaxation(deviations, tuple(map(_grid, rows)), tuple(knots.tolist()))
        frame = Frame.decode(Frame(axes.reshape(size, size), centre).encode(), size)
        return cls(slopes.reshape(terms, size), offsets, a, b, frame, how)


def _grid(row: Reals) -> Grid:
    (shear, widths, first, counts), pivot = np.split(row[:-1], 4), row[-1]
    if not (
        pivot in range(len(shear))
        and shear[int(pivot)] == 1
        and ((np.abs(shear) < 1e20) & (widths > 1e-20) & (widths < 1e20)).all()
        and ((first % 1 == 0) & (np.abs(first) < 2**20)).all()
        and ((counts % 1 == 0) & (counts >= 1) & (counts <= MAX_SIDE)).all()
    ):
        raise Damaged("a Chernoff certificate's grid is out of range")
    return Grid(int(pivot), shear, widths, first.astype(np.int64), counts.astype(np.int64))
