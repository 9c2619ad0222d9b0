"""What the engine needs to know of each smooth function over a range.

Results may be a few units in the last place off, as libm's are. The engine's slack covers that.
"""

import math

from safehold_offline.check.engine.program import EXP, RECIPROCAL, SIN, SQRT, SQUARE
from safehold_offline.model.compiled import kernel

_TANH_BEND = 0.7699  # above the greatest |tanh''|, which is 4 / 27**0.5
_TANH_AT_BEND = 3**-0.5


@kernel
def curve(kind: int, low: float, high: float) -> tuple[float, float, float, float, float, float]:
    """f(low), f(high), the least and greatest f, and the least and greatest f''.

    Where f may be undefined, the greatest f is not finite.
    """
    if kind == SQUARE:
        left, right = low * low, high * high
        return left, right, 0.0 if low < 0 < high else min(left, right), max(left, right), 2.0, 2.0
    if kind == EXP:
        left, right = math.exp(low), math.exp(high)
        return left, right, left, right, left, right
    if kind == RECIPROCAL:
        if not (low > 0 or high < 0):
            return 0.0, 0.0, -math.inf, math.inf, 0.0, 0.0
        left, right = 1 / low, 1 / high
        return left, right, right, left, 2 * right * right * right, 2 * left * left * left
    if kind == SQRT:
        if not low >= 0:
            return 0.0, 0.0, -math.inf, math.inf, 0.0, 0.0
        left, right = math.sqrt(low), math.sqrt(high)
        return left, right, left, right, -0.25 / (low * left), 0.0
    if kind == SIN:
        left, right = math.sin(low), math.sin(high)
        least = -1.0 if _may_pass(low, high, -0.25) else min(left, right)
        greatest = 1.0 if _may_pass(low, high, 0.25) else max(left, right)
        return left, right, least, greatest, -greatest, -least
    left, right = math.tanh(low), math.tanh(high)
    # tanh'' is 2t^3 - 2t at t = tanh(x). Near |t| = 1 that cancels, so its error is absolute.
    bend_left, bend_right = 2 * left * (left * left - 1), 2 * right * (right * right - 1)
    least = -_TANH_BEND if left <= _TANH_AT_BEND <= right else min(bend_left, bend_right)
    greatest = _TANH_BEND if left <= -_TANH_AT_BEND <= right else max(bend_left, bend_right)
    return left, right, left, right, least - 1e-13, greatest + 1e-13


@kernel
def _may_pass(low: float, high: float, phase: float) -> bool:
    """Whether the range may hold an angle of `phase` turns, give or take whole turns."""
    if not max(-low, high) < 1e6:
        return True
    turn = 2 * math.pi
    return math.floor(high / turn - phase + 1e-9) >= math.ceil(low / turn - phase - 1e-9)
