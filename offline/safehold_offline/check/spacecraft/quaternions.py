"""Rotations in a sparse graph. A quaternion is (w, x, y, z)."""

from fractions import Fraction

import numpy as np

from safehold_offline.model.rational import cross
from safehold_offline.model.scalars import ScalarBuilder, Scalars

# Lemma "turn" holds while quaternions are within this of length 1, and turns are at most 1 rad.
LENGTH_SLACK = Fraction(1, 100)


def product(a: Scalars, b: Scalars) -> Scalars:
    return np.array(
        [a[0] * b[0] - a[1:] @ b[1:], *(a[0] * b[1:] + b[0] * a[1:] + cross(a[1:], b[1:]))]
    )


def conjugate(q: Scalars) -> Scalars:
    return np.array([q[0], *-q[1:]])


def increment(builder: ScalarBuilder, half_turn: Scalars) -> Scalars:
    """exp(2 half_turn) - 1, by its series. See `truncation`."""
    half = builder.lets(half_turn)
    square = builder.let(half @ half)
    return builder.lets([square * Fraction(-1, 2), *(half * (1 - square * Fraction(1, 6)))])


def truncation(angle: Fraction) -> Fraction:
    """How far `turned` is from the true quaternion, for a turn of up to this, and at most 1."""
    return angle**4 / 300


def turned(q: Scalars, by: Scalars) -> Scalars:
    """By an `increment`. No turn at all leaves every bit as it was."""
    return np.asarray(product(q, by) + q)


def in_body(builder: ScalarBuilder, q: Scalars, vector: Scalars) -> Scalars:
    """q* vector q. If q's length is off 1 by a slight d, that is off by at most 4.1 d |vector|."""
    twice = builder.lets(
        cross(q[1:], vector + vector if isinstance(vector[0], Fraction) else vector * 2)
    )
    return np.asarray(cross(q[1:], twice) - q[0] * twice + vector)
