"""Boxes with exact ends, and the floats on either side of them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from safehold_offline.model.obligation import Reals
from safehold_runtime.signals import Ranges


@dataclass(frozen=True)
class Box:
    """A closed range for each element of a vector."""

    lower: tuple[Fraction, ...]
    upper: tuple[Fraction, ...]

    @classmethod
    def of(cls, ranges: Iterable[tuple[Fraction, Fraction]]) -> "Box":
        pairs = list(ranges)
        return cls(tuple(low for low, _ in pairs), tuple(high for _, high in pairs))

    @classmethod
    def from_floats(cls, ranges: Ranges) -> "Box":
        return cls.between(ranges.lower, ranges.upper)

    @classmethod
    def between(cls, lower: NDArray[np.floating], upper: NDArray[np.floating]) -> "Box":
        ends = (map(Fraction, end.tolist()) for end in (lower, upper))
        return cls.of(zip(*ends, strict=True))

    @classmethod
    def about_zero(cls, radii: Iterable[Fraction]) -> "Box":
        return cls.of((-radius, radius) for radius in radii)

    def __len__(self) -> int:
        return len(self.lower)

    def __mul__(self, other: "Box") -> "Box":
        """The Cartesian product."""
        return Box(self.lower + other.lower, self.upper + other.upper)

    def __add__(self, other: "Box") -> "Box":
        """Every sum of a point of each."""
        pairs = zip(self.ranges, other.ranges, strict=True)
        return Box.of((a[0] + b[0], a[1] + b[1]) for a, b in pairs)

    @property
    def ranges(self) -> list[tuple[Fraction, Fraction]]:
        return list(zip(self.lower, self.upper, strict=True))

    def contains(self, other: "Box") -> bool:
        pairs = zip(self.ranges, other.ranges, strict=True)
        return all(a[0] <= b[0] and b[1] <= a[1] for a, b in pairs)

    def hull(self, other: "Box") -> "Box":
        pairs = zip(self.ranges, other.ranges, strict=True)
        return Box.of((min(a[0], b[0]), max(a[1], b[1])) for a, b in pairs)

    def outer(self) -> tuple[Reals, Reals]:
        """The least box of floats around this one."""
        return _rounded(self.lower, -math.inf), _rounded(self.upper, math.inf)

    def inner(self) -> tuple[Reals, Reals]:
        """The greatest box of floats inside this one; or, for a range with none, a neighbour."""
        return self._inner

    @cached_property
    def _inner(self) -> tuple[Reals, Reals]:
        lower, upper = _rounded(self.lower, math.inf), _rounded(self.upper, -math.inf)
        return np.minimum(lower, upper), upper

    def as_float32(self) -> Ranges:
        """As `inner`, in float32."""
        lower, upper = self.inner()
        near_lower, near_upper = lower.astype(np.float32), upper.astype(np.float32)
        lower32 = np.where(near_lower < lower, np.nextafter(near_lower, np.inf), near_lower)
        upper32 = np.where(near_upper > upper, np.nextafter(near_upper, -np.inf), near_upper)
        return Ranges(np.minimum(lower32, upper32), upper32)


def as_float(number: Fraction) -> float:
    """Within one float64 of the number, and a float32 only if the number is one.

    So whoever sees a short constant, such as 1, knows that it was not written as 1 + 1e-17.
    """
    nearest = float(number)
    if nearest != number and math.frexp(nearest)[0] * 2**24 % 1 == 0:
        return math.nextafter(nearest, math.inf if number > nearest else -math.inf)
    return nearest


def _rounded(numbers: Iterable[Fraction], towards: float) -> Reals:
    def one(number: Fraction) -> float:
        nearest = float(number)
        wrong_side = nearest < number if towards > 0 else nearest > number
        return math.nextafter(nearest, towards) if wrong_side else nearest

    return np.array([one(number) for number in numbers], dtype=np.float64)
