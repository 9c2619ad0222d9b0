"""A file's columns, as groups that share their times: one, or one for each name in long form."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from safehold_offline.wheel.telemetry import headings
from safehold_offline.wheel.telemetry.headings import ROLES, TIME, heading
from safehold_offline.wheel.telemetry.options import Reading
from safehold_offline.wheel.telemetry.table import Column, read_table
from safehold_offline.wheel.telemetry.units import Kind, factor, is_usual

_NOT_A_ROW = r"^(# |%|#(group|datatype|default)$)"  # a comment, or InfluxDB's annotation
_SERIES_NAMES = ("series",), ("field",)  # Grafana's, and InfluxDB's
_COMPACT_TIME = r"^([01][0-9]|2[0-3])[0-5][0-9][0-5][0-9](\.[0-9]+)?$"


@dataclass(frozen=True, eq=False)
class Sheet:
    time: Column | None  # None in a table of steady states
    values: list[Column]
    tags: list[Column]  # the other columns of a table in long form


def read_columns(path: Path, reading: Reading) -> list[Column]:
    return _tidy(read_table(path, lambda name: _is_wanted(name, reading), sheet=reading.sheet))


def _is_wanted(name: str, reading: Reading) -> bool:
    chosen = (
        reading.time, reading.speed, reading.friction, reading.motor_torque, reading.motor_current
    )  # fmt: skip
    return any(
        headings.is_named(name, one)
        if one and not one.isdecimal()
        else headings.rank(name, role) is not None and not name[0].isdigit()
        for role, one in zip(ROLES, chosen, strict=True)
    )


def _tidy(table: list[Column]) -> list[Column]:
    """A row of units joins the headings. Headers of appended exports, and comments, go."""
    if not table or not len(table[0].cells):
        raise headings.absent(table, "has no rows of data", "Export a longer stretch of time.")
    if any(one.cells.dtype != pl.String for one in table):
        return table
    drop = table[0].cells.str.contains(_NOT_A_ROW).fill_null(False)
    # A column with no heading has its number for a name.
    if named := [one for one in table if not one.name.isdecimal()]:
        first = named[0]
        again = first.cells.is_in([first.name, f"# {first.name}"]).fill_null(False)
        for one in named[1:] if again.any() else ():
            remedy = "Keep exports with other columns or units in files of their own."
            differs = again & (one.cells.str.strip_chars() != one.name) & (one.cells != "")
            one.refuse(differs, "is not this column's first heading", remedy)
        drop |= again
    units = [(one.cells[0] or "").strip(" []()") for one in table]
    numbers = [unit for unit in units if unit[:1].isdigit() and not is_usual(unit)]
    if any(map(is_usual, units)) and not numbers:
        drop[0] = True
        table = [_with_unit(one, unit) for one, unit in zip(table, units, strict=True)]
    return [one.keep(~drop) for one in table] if drop.any() else table


def _with_unit(column: Column, unit: str) -> Column:
    """If its heading has another unit, neither counts: the column is refused when it is read."""
    own = heading(column.name).unit
    if unit and own:
        sizes = [(factor(own, kind), factor(unit, kind)) for kind in Kind]
        differs = any(one and other and not math.isclose(one, other) for one, other in sizes)
        unclear = not any(other for _, other in sizes) and (
            not unit.isascii() or headings.STRANGE.search(unit)
        )
        unit = f"{own} or {unit}" if differs or unclear else ""
    return replace(column, name=f"{column.name} [{unit}]") if unit else column


def sheets_of(table: list[Column], reading: Reading, needs_time: bool) -> list[Sheet]:
    if (time := headings.find(table, TIME, reading.time)) is None:
        if needs_time:
            remedy = "Choose one with --time. Only `friction` reads a table with no time."
            raise headings.absent(table, "has no time column", remedy)
        if any(headings.has_unit_of(one, Kind.TIME) for one in table) and not reading.steady_state:
            raise headings.absent(table, "has no time column", "Choose one with --time.")
        return [Sheet(None, table, [])]
    values = [one for one in table if one is not time]
    if not values:
        raise headings.absent(table, "has no column but time", "Export speed and friction too.")
    by_name = {heading(one.name).name: one for one in values}
    if (date := by_name.get(("date",))) and time.cells.dtype == pl.String:
        time = _with_date(time, date)
    series = next((by_name[name] for name in _SERIES_NAMES if name in by_name), None)
    value = by_name.get(("value",))
    if not (series and value and series.cells.dtype == pl.String):
        return [Sheet(time, values, [])]
    # The long form has one row for each value.
    cells = series.cells.str.strip_chars()
    names = cells.drop_nulls().unique(maintain_order=True).head(256)
    masks = {name: (cells == name).fill_null(False) for name in names}
    tags = [one for one in values if one not in (series, value)]
    return [
        Sheet(time.keep(rows), [replace(value.keep(rows), name=name)], [t.keep(rows) for t in tags])
        for name, rows in masks.items()
    ] or [Sheet(time, values, [])]


def _with_date(time: Column, date: Column) -> Column:
    if not is_time_of_day(time) and (
        heading(time.name).unit or not time.cells.str.contains(_COMPACT_TIME).all()
    ):
        return time
    days = date.cells.cast(pl.String).str.strip_suffix(" 00:00:00")
    return replace(time, cells=days + " " + time.cells)


def is_time_of_day(column: Column) -> bool:
    return bool(column.cells.head(20).str.contains(r"^\s*[0-9]{1,2}:").any())
