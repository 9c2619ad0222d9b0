"""Quaternions (w, x, y, z) and vectors, as their components: each a number, or an array of them.

One period's few numbers are far quicker in plain Python than in numpy, and a run's are not.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Components = Sequence[Any] | NDArray[np.float64]
Parts = tuple[Any, ...]
UNTURNED = (1.0, 0.0, 0.0, 0.0)


def product(a: Components, b: Components) -> Parts:
    (s, i, j, k), (w, x, y, z) = a, b
    return (
        s * w - i * x - j * y - k * z,
        s * x + i * w + j * z - k * y,
        s * y + j * w + k * x - i * z,
        s * z + k * w + i * y - j * x,
    )


def conjugate(q: Components) -> Parts:
    return q[0], -q[1], -q[2], -q[3]


def cross(a: Components, b: Components) -> Parts:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def rotated(q: Components, vector: Components) -> Parts:
    return product(product(q, (0.0, *vector)), conjugate(q))[1:]


def unit(vector: Components) -> tuple[float, ...]:
    size = math.hypot(*vector) or math.nan
    return tuple(float(x) / size for x in vector)


def turn(axis: Components, times: float = 1.0) -> tuple[float, ...]:
    """By so many radians as `times` the length of `axis`."""
    if not (size := math.hypot(*axis)):
        return UNTURNED
    half = size * times / 2
    share = math.sin(half) / size
    return math.cos(half), share * axis[0], share * axis[1], share * axis[2]


def turns(axis: Components, times: NDArray[np.float64]) -> Parts:
    """`turn`, for many times."""
    halves = math.hypot(*axis) * times / 2
    return np.cos(halves), *(x * times / 2 * np.sinc(halves / np.pi) for x in axis)


def from_angles(angles: Components) -> tuple[float, ...]:
    """Angles are four times the modified Rodrigues parameters, in radians."""
    square = sum(x * x for x in angles) / 16
    return (1 - square) / (1 + square), *(x / 2 / (1 + square) for x in angles)


def angles_of(q: Components) -> tuple[float, ...]:
    """The shorter way round."""
    scale = 4 / (q[0] + math.copysign(1, q[0]))
    return scale * q[1], scale * q[2], scale * q[3]


def between_deg(a: Components, b: Components) -> NDArray[np.float64]:
    """Two directions, of any length."""
    across = np.sqrt(sum(x * x for x in cross(a, b)))
    return np.asarray(np.degrees(np.arctan2(across, a[0] * b[0] + a[1] * b[1] + a[2] * b[2])))


def apart_deg(a: Components, b: Components) -> NDArray[np.float64]:
    """Two attitudes, of any length and either sign."""
    w, x, y, z = product(conjugate(a), b)
    return np.asarray(np.degrees(2 * np.arctan2(np.sqrt(x * x + y * y + z * z), np.abs(w))))
