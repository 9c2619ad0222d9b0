"""Exact arithmetic on small vectors and matrices, and rational bounds on what is irrational.

The bounds also take floats, unrounded, so that a search can try the checker's formulas quickly.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

Exact = NDArray[Any]  # of Fractions

_BITS = 64
PI = Fraction(314159265358979323846, 10**20), Fraction(314159265358979323847, 10**20)
DEGREE = PI[0] / 180, PI[1] / 180
UNIT_ERROR = Fraction(1, 2**38)  # how far `unit` can be from the true unit vector


def exact(values: Iterable[Any]) -> Exact:
    return np.asarray(np.array(list(values), object) * Fraction(1))


def root_up(x: Fraction) -> Fraction:
    if isinstance(x, float):
        return math.sqrt(x)
    if not x:
        return Fraction(0)
    scale = Fraction(2) ** (_BITS - (x.numerator.bit_length() - x.denominator.bit_length()) // 2)
    return (math.isqrt(math.ceil(x * scale * scale)) + 1) / scale


def root_down(x: Fraction) -> Fraction:
    return x / root_up(x) if x else x


def cos_down(x: Fraction) -> Fraction:
    """For 0 <= x <= pi. Past its first terms the series alternates and shrinks."""
    if isinstance(x, float):
        return math.cos(x)
    x = Fraction(math.ceil(x * 2**_BITS), 2**_BITS)
    return sum(((-x * x) ** n / math.factorial(2 * n) for n in range(16)), Fraction(0))


def length(vector: Exact) -> Fraction:
    """An upper bound."""
    return root_up(sum(vector * vector, Fraction(0)))


def unit(vector: Exact) -> Exact:
    size = length(vector)
    return exact(Fraction(round(x / size * 2**40), 2**40) for x in vector)


def spread(matrix: Exact, radii: Iterable[Fraction]) -> Fraction:
    """The greatest length of `matrix @ x` for x within these radii of 0. A corner has it."""
    first, *others = (matrix * exact(radii)).T
    corners = (sum(map(np.multiply, signs, others), first) for signs in _signs(len(others)))
    return max(map(length, corners)) if len(matrix) else Fraction(0)


def _signs(count: int) -> Iterable[tuple[int, ...]]:
    return product((1, -1), repeat=count)


def cross(a: Exact, b: Exact) -> Exact:
    return np.array([a[n - 2] * b[n - 1] - a[n - 1] * b[n - 2] for n in range(3)], object)


def adjugate(matrix: Exact) -> Exact:
    """Of a symmetric 3 by 3 matrix."""
    return np.array([cross(matrix[n - 2], matrix[n - 1]) for n in range(3)])


def inverse(matrix: Exact) -> Exact:
    """Likewise."""
    cofactors = adjugate(matrix)
    return np.asarray(cofactors / (matrix[0] @ cofactors[0]))


def is_definite(matrix: Exact) -> bool:
    """Likewise, by Sylvester's criterion."""
    cofactors = adjugate(matrix)
    return bool(min(matrix[0, 0], cofactors[2, 2], matrix[0] @ cofactors[0]) > 0)


def eigenvalue_bounds(matrix: Exact) -> tuple[Fraction, Fraction]:
    """Below the least and above the greatest, of a positive definite one."""
    identity = exact(np.eye(3, dtype=int).tolist())
    below, above = Fraction(0), Fraction(2 ** math.ceil(math.log2(2 * matrix.trace())))
    for step in [above / 2**n for n in range(1, 48)]:
        below += step * is_definite(matrix - (below + step) * identity)
        above -= step * is_definite((above - step) * identity - matrix)
    return below, above
