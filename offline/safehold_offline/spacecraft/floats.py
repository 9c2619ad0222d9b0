"""The checker's exact types with floats in them, for a search to read its formulas quickly."""

from collections.abc import Iterable
from dataclasses import fields, is_dataclass, replace
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np

from safehold_offline.check.spacecraft.design import Inequality

T = TypeVar("T")

ROOM = 1.001  # by which each number clears its bound, so that a float32 of it does too
TINY = 1e-12


def in_floats(value: T, times: float = 1.0) -> T:
    return _converted(value, times)  # type: ignore[no-any-return]


def _converted(value: Any, times: float) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return replace(
            value, **{x.name: _converted(getattr(value, x.name), times) for x in fields(value)}
        )
    if isinstance(value, np.ndarray):
        return value.astype(float) * times
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(_converted(one, times) for one in value)
    return float(value) * times if isinstance(value, Fraction) else value


def filled(kind: type[T], value: float, **others: Any) -> T:
    """With this value in every other field."""
    return kind(**{one.name: value for one in fields(kind)} | others)  # type: ignore[arg-type]


def least_values(inequalities: Iterable[Inequality]) -> dict[str, float]:
    """By name, a number that is above each left side."""
    return {name: ROOM * float(less) + TINY for name, less, _ in inequalities}


def first_failure(inequalities: Iterable[Inequality]) -> Inequality | None:
    return next((one for one in inequalities if not one.less < one.more), None)
