"""Dates and times of day, as seconds since 1970. A stamp with no zone is taken as it stands."""

import re
from dataclasses import replace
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
# ISO 8601's basic format, and its relatives that are fit for the name of a file.
_MONTH_DAY = r"(?:0[1-9]|1[0-2])-?(?:0[1-9]|[12][0-9]|3[01])"
_COMPACT = (
    rf"^(?<year>(?:19|20)[0-9]{{2}})-?(?:(?<day>{_MONTH_DAY})[T_ -]?|(?<ordinal>[0-9]{{3}})T)"
    r"(?<hour>[01][0-9]|2[0-3])[-_.]?(?<minute>[0-5][0-9])"
    r"(?:[-_.]?(?<second>[0-5][0-9]|60)(?:[.,_](?<part>[0-9]+)|(?<run_on>[0-9]{3}|[0-9]{6}))?)?"
    r" ?(?<zone>Z|UTC|[-+][0-9]{2}:?(?:[0-9]{2})?)?$"
)
_ZONED = re.compile(r"(?i)(Z|UTC|GMT|\d ?[-+]\d\d:?\d\d|:\d\d(\.\d+)? ?[-+]\d\d)\W*$")
# With each run of punctuation as one space.
_CLEAR = ("%Y %m %d", "%Y %j", "%Y%m%d", "%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y", "%d %b %y")
_ORDERS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
_DAY_S = 86400.0
_REMEDY = "Write times like 2025-01-31 14:05:09, or as numbers with a unit."


def looks_dated(column: Column) -> bool:
    if _is_compact(column):
        return True
    if column.cells.dtype != pl.String:
        return isinstance(column.cells.dtype, pl.Datetime | pl.Date)
    return any(map(_DATED.search, column.cells.drop_nulls().head(20).to_list()))


def _is_compact(column: Column) -> bool:
    """Digits alone could be a count, but no count is a valid date in row after row."""
    if not (column.cells.dtype == pl.String or column.cells.dtype.is_integer()):
        return False
    head = column.cells.drop_nulls()
    head = head.gather_every(1 + len(head) // 100)
    text = text_of(replace(column, cells=head)).drop_nulls()
    dated = text.str.contains(_COMPACT)
    if dated.any() and not text.filter(dated).str.contains(r"^[0-9.,]+$").any():
        return True
    unit = re.search(r"(?i)(?<![a-z])[mnuµ]?s(ec)?\W*$", column.name)
    return not unit and dated.sum() > 0.9 * len(text)


def _spelled_out(text: pl.Series) -> pl.Series:
    """Compact stamps with the usual punctuation. Other cells stay as they are."""
    parts = text.str.extract_groups(_COMPACT).struct.unnest()
    day = pl.col("day").str.replace("-", "", literal=True)
    full = pl.format(
        "{}-{}T{}:{}:{}.{}{}",
        "year",
        pl.coalesce(day.str.head(2) + "-" + day.str.tail(2), "ordinal"),
        "hour",
        "minute",
        pl.col("second").fill_null("00"),
        pl.coalesce("part", "run_on", pl.lit("0")),
        pl.col("zone").fill_null(""),
    )
    return parts.select(pl.coalesce(full, pl.lit(text))).to_series()


def has_zone(column: Column, row: int) -> bool:
    """Whether this row's stamp says how far it is from UTC."""
    if isinstance(column.cells.dtype, pl.Datetime):
        return column.cells.dtype.time_zone is not None
    return bool(_ZONED.search(str(column.cells[row]))) or "utc" in column.name.casefold()


def stamps(column: Column, order: str | None) -> Array:
    """NaN where a cell is empty. `order` is dmy, mdy, ymd or, to find it from the dates, None."""
    compact = _is_compact(column)
    if column.cells.dtype != pl.String and not compact:
        return (column.cells.dt.epoch("us") / 1e6).to_numpy()
    text = _spelled_out(text_of(column)) if compact else text_of(column)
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
