"""A wheel's channels, from one export or from several that each hold some of them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from safehold_offline.wheel.telemetry import headings
from safehold_offline.wheel.telemetry.cells import Array, decimal_mark, first_unit, numbers
from safehold_offline.wheel.telemetry.headings import (
    FRICTION,
    MOTOR,
    ROLES,
    SPEED,
    TIME,
    Role,
    heading,
)
from safehold_offline.wheel.telemetry.options import Reading
from safehold_offline.wheel.telemetry.stamps import looks_dated, stamps
from safehold_offline.wheel.telemetry.table import Column, read_table
from safehold_offline.wheel.telemetry.units import Kind, factor, is_usual
from safehold_runtime.errors import InputError

_MOST_CLASHES = 0.05  # the share of times that may have two different values
_LONGEST_S = 1e12
_WHICH_WHEEL = re.compile(r"(reaction )?(wheel|rw)( (id|name|no|number|index))?")
_MOTIONS = Kind.SPEED, Kind.ACCELERATION
_FIND_TORQUE = (
    "Choose one with --friction or --motor-torque, join the file that has it "
    "(SPEED.csv+FRICTION.csv), or give --coast-down and --inertia."
)


class NoTorqueError(InputError):
    """Each column's cells state its unit, and none is a torque: no option could find one."""


@dataclass(frozen=True, eq=False)
class Channel:
    """Finite values, at strictly increasing times."""

    time_s: Array
    values: Array  # rad/s or mNm


@dataclass(frozen=True, eq=False)
class Channels:
    speed: Channel
    torque: Channel | None  # None in a coast-down
    torque_is_motor: bool  # or else it is friction
    clock: str  # "date": since 1970; "seconds": since any moment; "unstated": in the file's unit


@dataclass(frozen=True, eq=False)
class _Sheet:
    time: Column
    values: list[Column]


def paths_of(name: str, folder: Path = Path()) -> list[Path]:
    """`speed.csv+friction.csv` names two files, unless it names one."""
    parts = [folder / part.strip() for part in name.split("+")]
    try:
        joined = len(parts) > 1 and not (folder / name).exists() and parts[0].is_file()
    except OSError:  # together, the names may be longer than any one file's can be
        joined = True
    return parts if joined else [folder / name]


def read_channels(paths: Sequence[Path], reading: Reading, needs_clock: bool = True) -> Channels:
    """Without `needs_clock`, numeric times with no unit are passed on as they are."""
    tables = [_tidy(read_table(path, lambda name: _is_wanted(name, reading))) for path in paths]
    sheets = [sheet for table in tables for sheet in _sheets(table, reading)]
    values = [column for sheet in sheets for column in sheet.values]
    # A column's number counts the time column too.
    listed = tables[0] if len(sheets) == 1 else values

    def find(role: Role, chosen: str | None) -> Column | None:
        return headings.find(listed if chosen else values, role, chosen) or _only(sheets, role)

    role, torque = FRICTION, None
    if not reading.coast_down:
        _require_possible_torque(sheets, reading)
        if not reading.motor_torque:
            torque = find(FRICTION, reading.friction)
        if torque is None:
            role, torque = MOTOR, find(MOTOR, reading.motor_torque)
        if torque is None:
            raise headings.absent(values, "has no friction column", _FIND_TORQUE)
    if (speed := find(SPEED, reading.speed)) is None:
        raise headings.absent(listed, "has no speed column", "Choose one with --speed.")
    chosen = [(speed, SPEED, reading.speed_unit)]
    chosen += [(torque, role, reading.torque_unit)] if torque else []
    if speed is torque or any(column not in values for column, _, _ in chosen):
        raise headings.absent(listed, "one column is chosen twice", "Check the column options.")

    found: dict[Role, Channel] = {}
    clocks = set()
    for sheet in sheets:
        if own := [one for one in chosen if one[0] in sheet.values]:
            mark = reading.decimal_mark or _mark([sheet.time, *(one[0] for one in own)])
            times, clock = _times(sheet.time, reading, mark, needs_clock or len(paths) > 1)
            clocks.add(clock)
            for column, its_role, unit in own:
                found[its_role] = _channel(column, times, _amounts(column, its_role, unit, mark))
    if len(clocks) > 1:
        raise InputError(paths[-1], "has dates where the other file has numbers, or the reverse")
    return Channels(found[SPEED], found.get(role), role is MOTOR, clocks.pop())


def _is_wanted(name: str, reading: Reading) -> bool:
    chosen = (reading.time, reading.speed, reading.friction, reading.motor_torque)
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
    first = table[0].cells
    again = (first == table[0].name) | (first == f"# {table[0].name}")
    for one in table[1:] if again.any() else ():
        remedy = "Keep exports with other columns or units in files of their own."
        differs = again & (one.cells.str.strip_chars() != one.name) & (one.cells != "")
        one.refuse(differs, "is not this column's first heading", remedy)
    drop = (again | first.str.starts_with("# ") | first.str.starts_with("%")).fill_null(False)
    units = [(one.cells[0] or "").strip(" []()") for one in table]
    if any(map(is_usual, units)) and not any(unit[:1].isdigit() for unit in units):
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


def _sheets(table: list[Column], reading: Reading) -> list[_Sheet]:
    if (time := headings.find(table, TIME, reading.time)) is None:
        raise headings.absent(table, "has no time column", "Choose one with --time.")
    values = [one for one in table if one is not time]
    if not values:
        raise headings.absent(table, "has no column but time", "Export speed and friction too.")
    by_name = {heading(one.name).name: one for one in values}
    for name, column in by_name.items():
        if _WHICH_WHEEL.fullmatch(" ".join(name)) and not (
            headings.has_unit_of(column, Kind.SPEED) or column.name == reading.speed
        ):
            _require_one_wheel(column)
    date = by_name.get(("date",))
    if date and time.cells.dtype == pl.String and _is_time_of_day(time):
        time = replace(time, cells=date.cells.cast(pl.String) + " " + time.cells)
    series, value = by_name.get(("series",)), by_name.get(("value",))
    if not (series and value and series.cells.dtype == pl.String):
        return [_Sheet(time, values)]
    # Grafana's long form has one row for each value.
    cells = series.cells.str.strip_chars()
    names = cells.drop_nulls().unique(maintain_order=True).head(256)
    masks = {name: (cells == name).fill_null(False) for name in names}
    return [
        _Sheet(time.keep(rows), [replace(value.keep(rows), name=name)])
        for name, rows in masks.items()
    ] or [_Sheet(time, values)]


def _require_one_wheel(column: Column) -> None:
    """A value that few rows have is a stray cell or a measurement, and not a wheel's name."""
    kind = column.cells.dtype
    if not (kind.is_numeric() or kind in (pl.String, pl.Categorical, pl.Enum)):
        return
    cells = column.cells.cast(pl.String).str.strip_chars().str.to_lowercase()
    names = cells.filter(cells != "")
    usual = names.unique_counts() > max(10, len(names) / 20)
    if len(wheels := names.unique(maintain_order=True).filter(usual)) > 1:
        remedy = "Export each wheel to a file of its own."
        column.refuse(cells == wheels[1], "names a second wheel", remedy)


def _is_time_of_day(column: Column) -> bool:
    return bool(column.cells.head(20).str.contains(r"^\s*[0-9]{1,2}:").any())


def _only(sheets: list[_Sheet], role: Role) -> Column | None:
    """With no telling heading: the value column of a file named for the role, or of its unit."""
    for sheet in sheets:
        named = headings.rank(sheet.time.path.stem, role) is not None
        if len(sheets) > 1 and named and _is_anonymous(sheet.values[0]):
            return headings.find(sheet.values, role, None) or _one_of(sheet.values, role)
    if role is not SPEED:
        return None  # a torque's unit does not say whose torque it is
    fits = [one for sheet in sheets for one in sheet.values if headings.has_unit_of(one, role.kind)]
    return _one_of(fits, role) if fits else None


def _is_anonymous(column: Column) -> bool:
    return all(headings.rank(column.name, role) is None for role in (SPEED, FRICTION))


def _one_of(columns: list[Column], role: Role) -> Column:
    if len(columns) > 1:
        problem = f"has several {role.name} columns"
        raise headings.absent(columns, problem, f"Choose one with {role.option}.")
    return columns[0]


def _require_possible_torque(sheets: list[_Sheet], reading: Reading) -> None:
    """Raises NoTorqueError, but only for files that are otherwise in order."""
    values = [column for sheet in sheets for column in sheet.values]
    nouns: dict[str, str] = {}
    for column in values:
        unit = first_unit(column) or ""
        if not (kind := next((one for one in _MOTIONS if factor(unit, one)), None)):
            return
        nouns[unit] = kind.noun
    count = 0
    for sheet in sheets:
        mark = reading.decimal_mark or _mark([sheet.time, *sheet.values])
        times, _ = _times(sheet.time, reading, mark, needs_clock=False)
        count += sum(np.isfinite(times + numbers(one, mark).values).sum() for one in sheet.values)
    held = " or ".join(dict.fromkeys(nouns.values()))
    raise NoTorqueError(
        headings.files_of(values),
        f"each column is {held} ({count:,} values in {', '.join(nouns)}), and none is a torque",
        "Export friction or motor torque as well.",
    )


def _mark(columns: list[Column]) -> str:
    commas = any(
        one.cells.dtype == pl.String
        and one.cells.str.contains(",", literal=True).any()
        and not looks_dated(one)
        for one in columns
    )
    remedy = "Say which mark is the decimal one: --decimal-mark comma or --decimal-mark point."
    return decimal_mark([one for one in columns if not looks_dated(one)], remedy) if commas else "."


def _times(column: Column, reading: Reading, mark: str, needs_clock: bool) -> tuple[Array, str]:
    if isinstance(column.cells.dtype, pl.Duration):
        return (column.cells.dt.total_microseconds() / 1e6).to_numpy(), "seconds"
    if looks_dated(column):
        clock = "seconds" if column.cells.dtype == pl.String and _is_time_of_day(column) else "date"
        return stamps(column, reading.date_order), clock
    if not (needs_clock or reading.time_unit or heading(column.name).unit or first_unit(column)):
        found = numbers(column, mark)
        if found.units is None:
            return found.values, "unstated"
    times = _amounts(column, TIME, reading.time_unit, mark)
    column.refuse(pl.Series(np.abs(times) > _LONGEST_S), "is too late a time", "Check its unit.")
    return times, "seconds"


def _amounts(column: Column, role: Role, given: str | None, mark: str) -> Array:
    """In safehold's own unit. An option states a unit where the file does not."""
    kind, found = role.kind, numbers(column, mark)
    wrong = f"is not the unit of {kind.noun}"
    remedy = f"Put a unit such as {kind.examples} in the heading, or give {role.unit_option}."
    size = factor(given, kind) if given else None
    if given and size is None:
        raise InputError(role.unit_option, f"{given!r} {wrong}", f"Use {kind.examples}.")
    unit = heading(column.name).unit
    stated = factor(unit, kind) if unit else None
    # A heading's brackets may hold something else, such as the wheel's name.
    if unit and stated is None and (is_usual(unit) or not (size or found.units is not None)):
        raise column.error(f"{unit!r} {wrong}", remedy)
    if stated and size and stated != size:
        raise column.error(f"it is in {unit}, but {role.unit_option} says {given}", "Drop one.")
    size = stated or size
    with np.errstate(over="ignore"):
        if found.units is None:
            if size is None and np.isfinite(found.values).any():
                raise column.error("its unit is not stated", remedy)
            return found.values * (size or 1.0)
        # Grafana scales each cell by itself, so one column may have both mNm and Nm.
        written = found.units.drop_nulls().unique(maintain_order=True).head(16)
        known = {one: value for one in written if (value := factor(one, kind))}
        sizes = found.units.replace_strict(known, default=None, return_dtype=pl.Float64)
        problem = f"is not {kind.noun}"
        column.refuse(found.units.is_not_null() & sizes.is_null(), problem, "Check the column.")
        if size is None:
            bare = np.isfinite(found.values) & (found.values != 0)
            column.refuse(sizes.is_null() & pl.Series(bare), "has no unit", remedy)
        return np.asarray(found.values * sizes.fill_null(size or 1.0).to_numpy())


def _channel(column: Column, times: Array, values: Array) -> Channel:
    present = np.isfinite(times) & np.isfinite(values)
    if not present.any():
        raise column.error("it has no value with a time", "Check the export.")
    if not present.all():
        times, values = times[present], values[present]
    if (times[1:] > times[:-1]).all():
        return Channel(times, values)
    order = np.argsort(times, kind="stable")
    times, values = times[order], values[order]
    again = np.concatenate(([False], times[1:] == times[:-1]))
    clashes = np.flatnonzero(again & (values != np.roll(values, 1)))
    if len(clashes) > max(1, _MOST_CLASHES * len(times)):
        raise column.error(
            f"{len(clashes):,} rows give a second, different value for one time",
            "Export one wheel to a column, with times that are precise enough, in UTC.",
            int(np.flatnonzero(present)[order[clashes[0]]]),
        )
    # Neither of two different values for one time is believed.
    keep = ~again & ~np.isin(times, times[clashes])
    if not keep.any():
        raise column.error("its only time has two different values", "Check the export.")
    return Channel(times[keep], values[keep])
