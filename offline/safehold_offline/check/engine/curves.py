"""What the engine needs to know of each smooth function over a range.

Results may be a few units in the last place off, as libm's are. The engine's slack covers that.
"""

import math

from safehold_offline.check.engine.program import ERF, EXP, LOG, RECIPROCAL, SIN, SQRT, SQUARE
from safehold_offline.model.compiled import subroutine

_TANH_PEAK = 0.7699  # above the greatest |tanh''|, which is 4 / 27**0.5
_TANH_AT_PEAK = 3**-0.5
_ERF_PEAK = 0.9679  # above the greatest |erf''|, which is (8 / (pi e))**0.5
_ERF_PEAK_AT = 0.5**0.5
_ERF_FACTOR = -4 / math.pi**0.5


@subroutine
def curve(opcode: int, low: float, high: float) -> tuple[float, ...]:
    """f(low), f(high), the least and greatest f, and the least and greatest curvature f''.

    Where f may be undefined, the greatest f is not finite.
    """
    if opcode == SQUARE:
        left, right = low * low, high * high
        return left, right, 0.0 if low < 0 < high else min(left, right), max(left, right), 2.0, 2.0
    if opcode == EXP:
        left, right = math.exp(low), math.exp(high)
        return left, right, left, right, left, right
    if opcode == RECIPROCAL:
        if not (low > 0 or high < 0):
            return 0.0, 0.0, -math.inf, math.inf, 0.0, 0.0
        left, right = 1 / low, 1 / high
        return left, right, right, left, 2 * right * right * right, 2 * left * left * left
    if opcode == SQRT:
        if not low >= 0:
            return 0.0, 0.0, -math.inf, math.inf, 0.0, 0.0
        left, right = math.sqrt(low), math.sqrt(high)
        return left, right, left, right, -0.25 / (low * left), 0.0
    if opcode == SIN:
        left, right = math.sin(low), math.sin(high)
        least = -1.0 if _may_pass(low, high, -0.25) else min(left, right)
        greatest = 1.0 if _may_pass(low, high, 0.25) else max(left, right)
        return left, right, least, greatest, -greatest, -least
    if opcode == LOG:
        if not low > 0:
            return 0.0, 0.0, -math.inf, math.inf, 0.0, 0.0
        left, right = math.log(low), math.log(high)
        return left, right, left, right, -1 / (low * low), 0.0
    if opcode == ERF:
        left, right = math.erf(low), math.erf(high)
        at_left = _ERF_FACTOR * (low * math.exp(-low * low))
        at_right = _ERF_FACTOR * (high * math.exp(-high * high))
        least = -_ERF_PEAK if low <= _ERF_PEAK_AT <= high else min(at_left, at_right)
        greatest = _ERF_PEAK if low <= -_ERF_PEAK_AT <= high else max(at_left, at_right)
        return left, right, left, right, least - 1e-13, greatest + 1e-13
    left, right = math.tanh(low), math.tanh(high)
    # tanh'' is 2t^3 - 2t at t = tanh(x). Near |t| = 1 that cancels, so its error is absolute.
    at_left, at_right = 2 * left * (left * left - 1), 2 * right * (right * right - 1)
    least = -_TANH_PEAK if left <= _TANH_AT_PEAK <= right else min(at_left, at_right)
    greatest = _TANH_PEAK if left <= -_TANH_AT_PEAK <= right else max(at_left, at_right)
    return left, right, left, right, least - 1e-13, greatest + 1e-13


@subroutine
def _may_pass(low: float, high: float, phase: float) -> bool:
    """Whether the range may hold an angle of `phase` turns, give or take whole turns."""
    if not max(-low, high) < 1e6:
        return True
    turn = 2 * math.pi
    return math.floor(high / turn - phase + 1e-9) >= math.ceil(low / turn - phase - 1e-9)
