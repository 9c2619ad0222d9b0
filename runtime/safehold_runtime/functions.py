"""The float32 functions that a board needs, built from + - * / so that all boards agree.

Proofs allow each function the error stated here. `benchmarks/function_errors.py` measures the
real error at every float32.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
_f = np.float32

ABSOLUTE_ERROR = 2.0**-20  # of tanh, sigmoid, sin and cos
EXP_RELATIVE_ERROR = 2.0**-20
EXP_ABSOLUTE_ERROR = 2.0**-124  # results below the normal range are not resolved
EXP_LIMIT = 88.0  # exp is undefined above this
TRIG_LIMIT = 4096.0  # sin and cos are undefined beyond this

# Adding and subtracting 1.5 * 2**23 rounds to the nearest whole number.
_ROUNDER = _f(12582912.0)
# Constants split so that their leading parts multiply a small whole number exactly (Cody-Waite).
_LN2 = (_f(0.693359375), _f(-2.12194440e-4))
_PI = (_f(3.140625), _f(9.67502593994140625e-4), _f(1.509957990978376432e-7))
# Taylor coefficients, highest power first.
_EXP_TERMS = tuple(_f(1 / n) for n in (5040, 720, 120, 24, 6, 2, 1, 1))
_SIN_TERMS = tuple(_f(1 / n) for n in (-39916800, 362880, -5040, 120, -6, 1))


def exp(x: Floats) -> Floats:
    inside = np.clip(x, _f(-87.0), _f(EXP_LIMIT))
    twos = _nearest_whole(inside * _f(1.4426950408889634))
    rest = (inside - twos * _LN2[0]) - twos * _LN2[1]
    value = np.ldexp(_polynomial(_EXP_TERMS, rest), twos.astype(np.int32))
    return np.where(x <= _f(EXP_LIMIT), value, _f(np.nan))


def sigmoid(x: Floats) -> Floats:
    small = exp(-np.abs(x))
    share: Floats = np.where(x < 0, small, _f(1)) / (_f(1) + small)
    return share


def tanh(x: Floats) -> Floats:
    small = exp(_f(-2) * np.minimum(np.abs(x), _f(16)))
    size = (_f(1) - small) / (_f(1) + small)
    return np.where(x < 0, -size, size)


def sin(x: Floats) -> Floats:
    half_turns = _nearest_whole(x * _f(1 / np.pi))
    return _sine_past(x, half_turns, half_turns)


def cos(x: Floats) -> Floats:
    half_turns = _nearest_whole(x * _f(1 / np.pi) + _f(0.5))
    return _sine_past(x, half_turns - _f(0.5), half_turns)


def _sine_past(x: Floats, multiple: Floats, sign_flips: Floats) -> Floats:
    rest = ((x - multiple * _PI[0]) - multiple * _PI[1]) - multiple * _PI[2]
    value = rest * _polynomial(_SIN_TERMS, rest * rest)
    value = np.where(sign_flips.astype(np.int32) & 1, -value, value)
    return np.where(np.abs(x) <= _f(TRIG_LIMIT), value, _f(np.nan))


def clip(values: Floats, lower: Floats, upper: Floats) -> Floats:
    """Spelled as comparisons, which pins down the sign of a zero."""
    raised = np.where(values < lower, lower, values)
    return np.where(raised > upper, upper, raised)


def _nearest_whole(x: Floats) -> Floats:
    return (x + _ROUNDER) - _ROUNDER


def _polynomial(terms: tuple[np.float32, ...], x: Floats) -> Floats:
    total = terms[0] * x + terms[1]
    for term in terms[2:]:
        total = total * x + term
    return total


def is_ieee() -> bool:
    """Whether this thread keeps subnormal numbers and rounds to nearest. Libraries change it."""
    # Subnormal in and out; then three quarters of the last place, above and below zero.
    left = np.array([0x00000002, 0x3F800000, 0xBF800000], np.uint32).view(np.float32)
    right = np.array([0x00000001, 0x33C00000, 0xB3C00000], np.uint32).view(np.float32)
    with np.errstate(all="ignore"):
        return bool((left + right).view(np.uint32).tolist() == [3, 0x3F800001, 0xBF800001])
