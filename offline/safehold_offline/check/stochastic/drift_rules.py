"""The eight rules that bound a probability by the drift of one function, U.

U runs from 0 to 1. A run is frozen when it first fails, and there U is 1 for a lower bound and 0
for an upper bound. Every rule has one condition, `E U(k steps later) <= a U + b` on live states,
and differs in the constants that it allows and in what follows. `docs/barrier.md` has the proofs.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from safehold_offline.model.certificates import MAX_K, Drift, Side
from safehold_offline.model.verdict import Damaged, NotShown

_HUGE = Fraction(2**2000)
_EXACT_BITS = 4096


@dataclass(frozen=True)
class Constants:
    a: Fraction
    b: Fraction
    k: int = 1
    floor: Fraction = Fraction(0)  # U is at least this on live states


@dataclass(frozen=True)
class Rule:
    side: Side
    requirement: str
    allows: Callable[[Fraction, Fraction], bool]  # a and b
    # The bound, from the constants, U at the start (or more), and the horizon (None: forever).
    follows: Callable[[Constants, Fraction, int | None], Fraction]
    takes_k: bool = False
    takes_core: bool = False

    def bound(self, constants: Constants, start: Fraction, horizon: int | None) -> Fraction:
        """Raises Rejected unless the rule allows these constants."""
        if not self.allows(constants.a, constants.b):
            raise NotShown(f"the rule needs {self.requirement}")
        if not 1 <= constants.k <= (MAX_K if self.takes_k else 1):
            raise Damaged(f"the rule cannot take {constants.k} steps at a time")
        return min(max(self.follows(constants, start, horizon), Fraction(0)), Fraction(1))


def _infinite_lower(_: Constants, start: Fraction, horizon: int | None) -> Fraction:
    return 1 - start


def _finite_lower(given: Constants, start: Fraction, horizon: int | None) -> Fraction:
    return Fraction(0) if horizon is None else 1 - _unrolled(given.a, given.b, start, horizon)


def _discounted_upper(given: Constants, start: Fraction, horizon: int | None) -> Fraction:
    """U is 1 - V, and a is 1 over the discount for k steps."""
    forever = max(1 - (1 - start) * given.a, Fraction(0))
    if horizon is None:
        return forever
    late = _unrolled(1 / given.a, Fraction(0), Fraction(1), horizon // given.k)
    return forever / (1 - late) if late < 1 else Fraction(1)


def _linear_upper(given: Constants, start: Fraction, horizon: int | None) -> Fraction:
    """U is R / M, so the floor is 1 / M, and b is -c / M."""
    if horizon is None or given.floor <= 0:
        return Fraction(horizon is not None)
    by_lifetime = (start + given.b) / (given.floor - given.b * (horizon - 1))
    return min(by_lifetime, _unrolled(1 + given.b, Fraction(0), start / given.floor, horizon))


def _exponential_upper(given: Constants, start: Fraction, horizon: int | None) -> Fraction:
    """U is R over the width of its whole range, which is a width that always holds."""
    if horizon is None:
        return Fraction(0)
    lead = -given.b * horizon - start
    return exp_range(max(-2 * lead**2 / horizon, Fraction(-700)))[1] if lead > 0 else Fraction(1)


_STEADY = "a = 1 and b = 0", lambda a, b: (a, b) == (1, 0), _infinite_lower
_DISCOUNTED = "a > 1 and a + b = 1", lambda a, b: a > 1 and a + b == 1, _discounted_upper
_FALLING = "a = 1 and -1 <= b < 0", lambda a, b: a == 1 and -1 <= b < 0

RULES = {
    "infinite-lower": Rule("lower", *_STEADY, takes_core=True),
    "k-step-lower": Rule("lower", *_STEADY, takes_core=True, takes_k=True),
    "linear-lower": Rule(
        "lower", "a = 1 and b >= 0", lambda a, b: a == 1 and b >= 0, _finite_lower
    ),
    "exponential-lower": Rule(
        "lower", "0 <= b <= 1 and a + b >= 1", lambda a, b: 0 <= b <= 1 <= a + b, _finite_lower
    ),
    "discounted-upper": Rule("upper", *_DISCOUNTED),
    "k-step-upper": Rule("upper", *_DISCOUNTED, takes_k=True),
    "linear-upper": Rule("upper", *_FALLING, _linear_upper),
    "exponential-upper": Rule("upper", *_FALLING, _exponential_upper),
}


def floor_of(drift: Drift) -> float | None:
    """Only if a + b is below 1 does the condition ask anything of states where U is 1."""
    return drift.floor if Fraction(drift.a) + Fraction(drift.b) < 1 else None


def exp_range(x: Fraction | float) -> tuple[Fraction, Fraction]:
    """Numbers on either side of exp(x), for x from -700 to 700."""
    near = Fraction(math.exp(x))
    return near * (1 - Fraction(1, 2**40)), near * (1 + Fraction(1, 2**40))


def _unrolled(a: Fraction, b: Fraction, x: Fraction, times: int) -> Fraction:
    """At least the result of `x = a x + b` so many times over, or far above 1. None is negative."""
    while times:
        if times & 1:
            x = _raised(a * x + b)
        a, b, times = _raised(a * a), _raised(a * b + b), times >> 1
    return x


def _raised(x: Fraction) -> Fraction:
    """Exact while the number is short."""
    if x.denominator.bit_length() > _EXACT_BITS:
        x = Fraction(math.ceil(x * 2**1000), 2**1000)
    return min(x, _HUGE)
