"""A column's cells as numbers, in whichever way its spreadsheet spells them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from safehold_offline.wheel.telemetry.table import Column

Array = NDArray[np.float64]

_ABSENT = r"(?i)^(|-+|—|n/?a|[-+]?nan|null|none|nil|undefined|no data|[-+]?inf(inity)?|#.*)$"
_CELL = (
    r"^(?<number>[-+]?[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?(?:[eE][-+]?[0-9]+)?)"
    r" *(?<unit>[\pL°].*)?$"
)
# Either mark may part thousands, so only some numbers show which of them is the decimal one.
_THOUSANDS = r"^[-+]?[1-9][0-9]{{0,2}}(?:[{marks}][0-9]{{3}})+"
_AFTER = r"(?:[^0-9.,]|$)"


@dataclass(frozen=True, eq=False)
class Numbers:
    values: Array  # NaN where there is none
    units: pl.Series | None  # as written after each number; None if no cell has one


def text_of(column: Column) -> pl.Series:
    """Trimmed, and null where the cell says that it has no value."""
    if column.cells.dtype.is_nested() or column.cells.dtype == pl.Binary:
        raise column.error("holds neither numbers nor text", "Choose another column.")
    text = column.cells.cast(pl.String).str.replace_many(
        ["\u2212", "\u00a0", "\u202f"], ["-", " ", " "]
    )
    text = text.str.strip_chars(' \t"')
    return text.set(text.str.contains(_ABSENT).fill_null(True), None)


def first_unit(column: Column) -> str | None:
    """The unit in the column's first cell with a value, if it has one."""
    if column.cells.dtype != pl.String:
        return None
    head = Column(column.path, column.name, column.cells.drop_nulls().head(50), column.lines)
    if plain_numbers(head) is not None:
        return None
    text = text_of(head).drop_nulls()
    return text.str.extract(_CELL, 2)[0] if len(text) else None


def plain_numbers(column: Column) -> Array | None:
    """The usual case, quickly: None unless each cell is empty or a number as programs write it."""
    if not (column.cells.dtype.is_numeric() or column.cells.dtype in (pl.String, pl.Null)):
        return None
    values = column.cells.cast(pl.Float64, strict=False)
    return values.to_numpy() if values.null_count() == column.cells.null_count() else None


def decimal_mark(columns: Sequence[Column], remedy: str) -> str:
    """The mark that one file's numbers use. Raises if they could be read in two ways."""
    texts = [(one, text_of(one)) for one in columns if one.cells.dtype == pl.String]
    for mark in ",.":
        grouped = _THOUSANDS.format(marks=mark)
        for _, text in texts:
            last = text.str.contains(rf"^[-+]?[0-9.,' ]*[{mark}][0-9]+{_AFTER}")
            if (last & ~text.str.contains(grouped + _AFTER)).any():
                return mark
    for column, text in texts:
        column.refuse(
            text.str.contains(r"^[-+]?[0-9]+,[0-9]"),
            "is ambiguous: the comma may mark decimals or thousands",
            remedy,
        )
    return "."


def numbers(column: Column, mark: str) -> Numbers:
    may_be_plain = mark == "." or column.cells.dtype != pl.String
    if may_be_plain and (plain := plain_numbers(column)) is not None:
        return Numbers(plain, None)
    text = text_of(column)
    digits, units = text.str.extract_groups(_CELL).struct.unnest()
    others = ("," if mark == "." else ".") + "' "
    grouped = digits.str.contains(_THOUSANDS.format(marks=others) + f"(?:[{mark}]|$)")
    stray = digits.str.contains(f"[{others}]") & ~grouped
    digits = digits.str.replace_all(f"[{others}]", "").str.replace(mark, ".", literal=True)
    values = digits.cast(pl.Float64, strict=False)
    column.refuse(
        text.is_not_null() & (values.is_null() | stray),
        f"is not a number with {mark!r} as its decimal mark",
        "Correct the cell, or leave it empty.",
    )
    return Numbers(values.to_numpy(), units if units.is_not_null().any() else None)
