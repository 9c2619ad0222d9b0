"""A board's smooth functions, built from + - * / so that all boards agree.

functions.py states their errors.
"""

import numpy as np

from safehold_runtime.functions import EXP_LIMIT, LOG_LEAST, TRIG_LIMIT, Floats

_f = np.float32

# Adding and subtracting 1.5 * 2**23 rounds to the nearest whole number.
_ROUNDER = _f(12582912.0)
# Constants split so that their leading parts multiply a small whole number exactly (Cody-Waite).
_LN2 = (_f(0.693359375), _f(-2.12194440e-4))
_PI = (_f(3.140625), _f(9.67502593994140625e-4), _f(1.509957990978376432e-7))
# Taylor coefficients, highest power first.
_EXP_TERMS = tuple(_f(1 / n) for n in (5040, 720, 120, 24, 6, 2, 1, 1))
_SIN_TERMS = tuple(_f(1 / n) for n in (-39916800, 362880, -5040, 120, -6, 1))
_ATANH_TERMS = tuple(_f(2 / n) for n in (9, 7, 5, 3, 1))
# Abramowitz and Stegun, formula 7.1.26.
_ERF_SCALE = _f(0.3275911)
_ERF_TERMS = tuple(map(_f, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)))


def exp(x: Floats) -> Floats:
    inside = np.clip(x, _f(-87.0), _f(EXP_LIMIT))
    twos = _nearest_whole(inside * _f(1.4426950408889634))
    rest = (inside - twos * _LN2[0]) - twos * _LN2[1]
    value = np.ldexp(_polynomial(_EXP_TERMS, rest), twos.astype(np.int32))
    return np.where(x <= _f(EXP_LIMIT), value, _f(np.nan))


def log(x: Floats) -> Floats:
    share, twos = np.frexp(x)
    low = share < _f(0.70710678)
    share, whole = np.where(low, share + share, share), (twos - low).astype(np.float32)
    ratio = np.asarray((share - _f(1)) / (share + _f(1)), np.float32)
    value = whole * _LN2[0] + (whole * _LN2[1] + ratio * _polynomial(_ATANH_TERMS, ratio * ratio))
    return np.where(x >= _f(LOG_LEAST), value, _f(np.nan))


def erf(x: Floats) -> Floats:
    far = np.minimum(np.abs(x), _f(5))
    near = _f(1) / (_f(1) + _ERF_SCALE * far)
    size = _f(1) - (near * _polynomial(_ERF_TERMS, near)) * exp(-(far * far))
    return np.where(x < 0, -size, size)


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


def _nearest_whole(x: Floats) -> Floats:
    return (x + _ROUNDER) - _ROUNDER


def _polynomial(terms: tuple[np.float32, ...], x: Floats) -> Floats:
    total = terms[0] * x + terms[1]
    for term in terms[2:]:
        total = total * x + term
    return total
