"""The kinds of value that system and mission files share."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import PlainValidator

from safehold_offline.read.syntax import suggest
from safehold_runtime.errors import InputError

T = TypeVar("T")


def exact_number(number: Decimal) -> Fraction:
    """Raises ValueError for a number outside the limits."""
    if not number.is_finite():
        raise ValueError(f"{number} is not a finite number")
    if number and not (-30 <= number.adjusted() < 30 and len(number.as_tuple().digits) <= 400):
        raise ValueError("a number must be 0 or of a size from 1e-30 up to 1e30")
    return Fraction(number) if number else Fraction(0)


def _number(given: object) -> Fraction:
    if isinstance(given, bool) or not isinstance(given, int | Decimal):
        raise ValueError("this must be a number, with no quotes")
    return exact_number(Decimal(given))


def _size(given: object) -> Fraction:
    if (number := _number(given)) < 0:
        raise ValueError("this must not be negative")
    return number


def _positive(given: object) -> Fraction:
    if (number := _number(given)) <= 0:
        raise ValueError("this bound is strict, so it must be above 0; for none, write 1e-6")
    return number


def _above_zero(given: object) -> Fraction:
    if (number := _number(given)) <= 0:
        raise ValueError("this must be above 0")
    return number


def _probability(given: object) -> Fraction:
    if not 0 < (number := _number(given)) <= 1:
        raise ValueError("this must be above 0 and at most 1, such as 0.99")
    return number


def _range(given: object) -> tuple[Fraction, Fraction]:
    if not (isinstance(given, list) and len(given) == 2):
        raise ValueError("this must be a range, such as [-1.5, 1.5]")
    low, high = map(_number, given)
    if low > high:
        raise ValueError(f"the range is empty, as {given[0]} is above {given[1]}")
    return low, high


def _formula(given: object) -> str:
    if isinstance(given, str):
        return given
    _number(given)
    return str(given)


def _unit(given: object) -> str:
    if not isinstance(given, str) or "\0" in given:
        raise ValueError('this must be text with no zero byte, such as "Nm"')
    return given


def _format(given: object) -> int:
    if given != 1 or isinstance(given, bool):
        raise ValueError(f"this safehold reads format 1, not {given}")
    return 1


Exact = Annotated[Fraction, PlainValidator(_number)]
Size = Annotated[Fraction, PlainValidator(_size)]
Positive = Annotated[Fraction, PlainValidator(_above_zero)]
StrictBound = Annotated[Fraction, PlainValidator(_positive)]
Probability = Annotated[Fraction, PlainValidator(_probability)]
Range = Annotated[tuple[Fraction, Fraction], PlainValidator(_range)]
Formula = Annotated[str, PlainValidator(_formula)]  # an expression, or a bare number
Unit = Annotated[str, PlainValidator(_unit)]
Format = Annotated[int, PlainValidator(_format)]


def for_each(
    path: Path, place: str, table: Mapping[str, T], names: Sequence[str], default: T | None = None
) -> list[T]:
    """A table's value for each name. Other keys are errors, as are missing ones with no default."""
    require_known(path, place, table, names)
    values = []
    for name in names:
        if (value := table.get(name, default)) is None:
            raise InputError(path, "this is missing", "Add it.", f"{place}.{name}")
        values.append(value)
    return values


def require_known(path: Path, place: str, table: Mapping[str, T], names: Sequence[str]) -> None:
    for key in table:
        if key not in names:
            remedy = suggest(key, list(names))
            raise InputError(path, f"{key!r} is not known here", remedy, f"{place}.{key}")
