"""Dates and times of day, as seconds since 1970. A stamp with no zone is taken as it stands."""

import re
from datetime import UTC, datetime

import polars as pl

from safehold_offline.wheel.telemetry.cells import Array, text_of
from safehold_offline.wheel.telemetry.table import Column

_STAMP = (
    r"(?i)^(?:(?<day>.*?[0-9])(?:T|[ _,/-]+))??(?<hour>[01]?[0-9]|2[0-3]):(?<minute>[0-5][0-9])"
    r"(?::(?<second>(?:[0-5][0-9]|60)(?:[.,][0-9]+)?))? *(?<half>[AP]M)?"
    r" *(?:Z|UTC|GMT)? *(?:(?<ahead>[-+][0-9]{2}):?(?<ahead_minutes>[0-9]{2})?)?$"
)
_DATED = re.compile(r"\d:\d|\d([-/])\d+\1\d|\d\.\d\d?\.\d")
# With each run of punctuation as one space.
_CLEAR = ("%Y %m %d", "%Y %j", "%Y%m%d", "%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y", "%d %b %y")
_ORDERS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
_DAY_S = 86400.0
_REMEDY = "Write times like 2025-01-31 14:05:09, or as numbers with a unit."


def looks_dated(column: Column) -> bool:
    if column.cells.dtype != pl.String:
        return isinstance(column.cells.dtype, pl.Datetime | pl.Date)
    return any(map(_DATED.search, column.cells.drop_nulls().head(20).to_list()))


def stamps(column: Column, order: str | None) -> Array:
    """NaN where a cell is empty. `order` is dmy, mdy, ymd or, to find it from the dates, None."""
    if column.cells.dtype != pl.String:
        return (column.cells.dt.epoch("us") / 1e6).to_numpy()
    text = text_of(column)
    parts = text.str.extract_groups(_STAMP).struct.unnest()
    column.refuse(
        text.is_not_null() & parts["hour"].is_null(), "is not a date with a time of day", _REMEDY
    )
    hour, half = pl.col("hour").cast(pl.Float64), pl.col("half").str.to_uppercase()
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "PM"))
    ahead_minutes = pl.col("ahead_minutes").cast(pl.Float64).fill_null(0)
    ahead = 60 * pl.col("ahead").cast(pl.Float64).abs() + ahead_minutes
    ahead = pl.when(pl.col("ahead").str.starts_with("-")).then(-ahead).otherwise(ahead)
    second = pl.col("second").str.replace(",", ".", literal=True).cast(pl.Float64).fill_null(0)
    minutes = 60 * hour + pl.col("minute").cast(pl.Float64) - ahead.fill_null(0)
    seconds = parts.select(60 * minutes + second).to_series()
    days = parts["day"]
    if days.is_null().all():
        problem = "has no date, and is over 12 hours from the time before it"
        column.refuse(seconds.forward_fill().diff().abs() > _DAY_S / 2, problem, _REMEDY)
        return seconds.to_numpy()
    column.refuse(text.is_not_null() & days.is_null(), "has no date", _REMEDY)
    midnights = _midnights(column, days, order)
    return (seconds + days.replace_strict(midnights, return_dtype=pl.Float64)).to_numpy()


def _midnights(column: Column, days: pl.Series, order: str | None) -> dict[str, float]:
    written = days.drop_nulls().unique(maintain_order=True).to_list()
    # A year of two digits comes first only when the user says so.
    readings = [
        {day: found for day in written if (found := _midnight(day, _ORDERS[one])) is not None}
        for one in ([order] if order else ["dmy", "mdy"])
    ]
    best = max(readings, key=len)
    problem = f"is not a date in the order {order}" if order else "is not a date like the others"
    column.refuse(days.is_not_null() & ~days.is_in(list(best)), problem, _REMEDY)
    if len(readings[0]) == len(readings[-1]):
        column.refuse(
            days.is_in([day for day in written if readings[0][day] != readings[-1][day]]),
            "is an ambiguous date: the day or the month may come first",
            "Say which, with --date-order dmy or --date-order mdy.",
        )
    return best


def _midnight(day: str, formats: tuple[str, ...]) -> float | None:
    words = re.sub(r"[\W_]+", " ", day).strip()
    for one in (*_CLEAR, *formats):
        try:
            return datetime.strptime(words, one).replace(tzinfo=UTC).timestamp()
        except ValueError:
            continue
    return None
