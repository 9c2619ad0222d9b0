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
RULE = "exponential-lower"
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

    def require_valid(self, size: int) -> None:
        """Raises Rejected unless its numbers are within the limits that the checker relies on."""
        grids, tilts, terms = self.relaxation.grids, self.relaxation.tilts, len(self.offsets)
        vectors = [x for one in grids for x in (one.shear, one.widths, one.first, one.counts)]
        if self.slopes.shape != (terms, size) or any(
            x.shape != (size,) for x in (self.frame.centre, *vectors)
        ):
            raise Mismatched("a Chernoff certificate is for another number of states")
        counts = size, terms, len(tilts), len(grids)
        if (np.array(counts) > (MAX_STATES, MAX_TERMS, MAX_TILTS, MAX_EFFORTS)).any():
            raise TooLarge("a Chernoff certificate has too many states, terms, tilts or grids")
        Frame.decode(self.frame.encode(), size)
        # Each comparison is false of NaN.
        if not (terms and 0.5 <= self.a <= 2 and 0 <= self.b <= 1):
            raise Damaged("a Chernoff certificate has no terms, or constants out of range")
        if not (np.isfinite(self.slopes).all() and np.isfinite(self.offsets).all()):
            raise Damaged("a Chernoff certificate's terms are not finite")
        rising = all(x + 1e-6 < y for x, y in zip((0, *tilts), (*tilts, 64), strict=True))
        if not (rising and bool(grids) == bool(tilts) and all(map(_is_valid, grids))):
            raise Damaged("a Chernoff certificate's tables are out of range")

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
        if len(data) < _HEADER.size or _HEADER.unpack_from(data)[:2] != (_MAGIC, FORMAT):
            raise Damaged(f"a certificate is not a Chernoff certificate of format {FORMAT}")
        states, terms, tilts, grids, deviations, a, b = _HEADER.unpack_from(data)[2:]
        if states != size:
            raise Mismatched("a Chernoff certificate is for another number of states")
        ends = np.cumsum([terms * size, terms, size * size, size, tilts, grids * (4 * size + 1)])
        if len(data) != _HEADER.size + 8 * int(ends[-1]):
            raise Damaged("a Chernoff certificate does not have the length that it states")
        numbers = np.frombuffer(data, "<f8", offset=_HEADER.size).astype(np.float64)
        slopes, offsets, axes, centre, knots, rest = np.split(numbers, ends[:-1])
        rows = rest.reshape(grids, 4 * size + 1)
        how = Relaxation(deviations, tuple(map(_grid, rows)), tuple(knots.tolist()))
        frame = Frame(axes.reshape(size, size), centre)
        certificate = cls(slopes.reshape(terms, size), offsets, a, b, frame, how)
        certificate.require_valid(size)
        return certificate


def _grid(row: Reals) -> Grid:
    reals, whole = np.split(row, [len(row) // 2])
    if not ((np.abs(whole) < 2**20) & (whole == np.floor(whole))).all():
        raise Damaged("a Chernoff certificate's tables are out of range")
    (shear, widths), (first, counts) = np.split(reals, 2), np.split(whole[:-1].astype(np.int64), 2)
    return Grid(int(whole[-1]), shear, widths, first, counts)


def _is_valid(grid: Grid) -> bool:
    return bool(
        0 <= grid.pivot < len(grid.shear)
        and grid.shear[grid.pivot] == 1
        and ((np.abs(grid.shear) < 1e20) & (grid.widths > 1e-20) & (grid.widths < 1e20)).all()
        and ((grid.first > -(2**20)) & (grid.first < 2**20)).all()
        and ((grid.counts >= 1) & (grid.counts <= MAX_SIDE)).all()
    )
