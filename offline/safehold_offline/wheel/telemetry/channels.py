"""A wheel's channels, from one export or from several that each hold some of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from safehold_offline.wheel.telemetry import headings, tags
from safehold_offline.wheel.telemetry.amounts import amounts_of, mark_of, times_of
from safehold_offline.wheel.telemetry.cells import Array, first_unit, numbers
from safehold_offline.wheel.telemetry.clock import Times, in_order, mended
from safehold_offline.wheel.telemetry.headings import CURRENT, FRICTION, MOTOR, SPEED, Role
from safehold_offline.wheel.telemetry.options import Reading
from safehold_offline.wheel.telemetry.sheets import Sheet, read_columns, sheets_of
from safehold_offline.wheel.telemetry.table import Column
from safehold_offline.wheel.telemetry.units import Kind, factor
from safehold_runtime.errors import InputError

_MOTIONS = Kind.SPEED, Kind.ACCELERATION
_FIND_TORQUE = (
    "Choose one with --friction, --motor-torque or --motor-current, join the file that has it "
    "(SPEED.csv+FRICTION.csv), or give --coast-down and --inertia."
)


class NoTorqueError(InputError):
    """The file is in order, but has no torque that shows friction: no option could find one."""


@dataclass(frozen=True, eq=False)
class Channel:
    """Finite values, at strictly increasing times."""

    time_s: Array
    values: Array  # rad/s, mNm or A


@dataclass(frozen=True, eq=False)
class Channels:
    speed: Channel
    torque: Channel | None  # None in a coast-down
    source: Role  # what `torque` is: FRICTION, MOTOR, or the motor's CURRENT in A
    clock: str  # "date": since 1970; "seconds": since any moment; "unstated": in the file's unit
    steady: bool  # each row is a steady state, and its number stands in for a time
    notes: tuple[str, ...]


def paths_of(name: str, folder: Path = Path()) -> list[Path]:
    """`speed.csv+friction.csv` names two files, unless it names one."""
    parts = [folder / part.strip() for part in name.split("+")]
    try:
        joined = len(parts) > 1 and not (folder / name).exists() and parts[0].is_file()
    except OSError:  # together, the names may be longer than any one file's can be
        joined = True
    return parts if joined else [folder / name]


def read_channels(paths: Sequence[Path], reading: Reading, needs_clock: bool = True) -> Channels:
    """Without `needs_clock`, times need no unit, and a single file needs no times."""
    needs_clock = needs_clock or len(paths) > 1
    tables = [read_columns(path, reading) for path in paths]
    sheets = [sheet for table in tables for sheet in sheets_of(table, reading, needs_clock)]
    # A column's number counts the time column too.
    listed = tables[0] if len(sheets) == 1 else [one for sheet in sheets for one in sheet.values]
    chosen = _choose(sheets, listed, reading)
    steady = sheets[0].time is None or (reading.steady_state and len(sheets) == 1)
    notes = [note for table in tables for note in table[0].notes]
    found: dict[Role, Channel] = {}
    clocks: list[Times] = []
    for sheet in sheets:
        if own := {role: one for role, one in chosen.items() if one in sheet.values}:
            others = [one for one in sheet.values + sheet.tags if one not in own.values()]
            time = None if steady else sheet.time
            if reading.wheel:
                rows = tags.rows_of(reading.wheel, others, sheet.values[0])
                own = {role: one.keep(rows) for role, one in own.items()}
                others, time = [one.keep(rows) for one in others], time and time.keep(rows)
            channels, times = _read_sheet(time, own, others, reading, needs_clock)
            found |= channels
            clocks.append(times)
            notes += times.notes
    if len({one.clock for one in clocks}) > 1:
        raise InputError(paths[-1], "has dates where the other file has numbers, or the reverse")
    if len({one.added_s for one in clocks}) > 1:
        problem = "the clock wraps or is put back more often in one channel than in the other"
        remedy = "Export the same stretch of time for both, in UTC."
        raise InputError(headings.files_of(listed), problem, remedy)
    source = next((role for role in chosen if role is not SPEED), FRICTION)
    once = tuple(dict.fromkeys(notes))
    return Channels(found[SPEED], found.get(source), source, clocks[0].clock, steady, once)


def _choose(sheets: list[Sheet], listed: list[Column], reading: Reading) -> dict[Role, Column]:
    """The speed's column, and that of whatever shows the torque."""
    values = [column for sheet in sheets for column in sheet.values]

    def find(role: Role, named: str | None) -> Column | None:
        return headings.find(listed if named else values, role, named) or _only(sheets, role)

    torque: dict[Role, Column] = {}
    if not reading.coast_down:
        _require_possible_torque(sheets, reading)
        options = {MOTOR: reading.motor_torque, CURRENT: reading.motor_current}
        motor = (CURRENT, MOTOR) if reading.torque_constant else (MOTOR, CURRENT)
        roles = [role for role in motor if options[role]] or [FRICTION, *motor]
        for role in roles:
            if column := find(role, options.get(role, reading.friction)):
                torque = {_true_role(column, role, reading): column}
                break
        else:
            raise headings.absent(values, "has no friction column", _FIND_TORQUE)
    if (speed := find(SPEED, reading.speed)) is None:
        raise headings.absent(listed, "has no speed column", "Choose one with --speed.")
    if speed in torque.values() or any(one not in values for one in (speed, *torque.values())):
        raise headings.absent(listed, "one column is chosen twice", "Check the column options.")
    return {SPEED: speed, **torque}


def _true_role(column: Column, role: Role, reading: Reading) -> Role:
    """A column that was taken for a torque may be a current, whatever --torque-unit says."""
    if role is not CURRENT and not (headings.is_current(column) or _current_unit(reading, role)):
        return role
    constant = "the motor's torque constant, as in --torque-constant '25 mNm/A'"
    if role is FRICTION:
        remedy = f"Choose it with --motor-current instead, and give {constant}."
        raise column.error("it is a current, and not a friction torque", remedy)
    if not reading.torque_constant:
        raise column.error("it is a current, and not a torque", f"Give {constant}.")
    return CURRENT


def _current_unit(reading: Reading, role: Role) -> str | None:
    if reading.torque_unit and factor(reading.torque_unit, Kind.CURRENT):
        return reading.torque_unit
    return None if role is FRICTION else reading.current_unit


def _read_sheet(
    time: Column | None,
    own: dict[Role, Column],
    others: list[Column],
    reading: Reading,
    needs_clock: bool,
) -> tuple[dict[Role, Channel], Times]:
    """The channels in these columns. The times come with all that there is to note."""
    mark = mark_of([one for one in (time, *own.values()) if one], reading)
    units = {SPEED: reading.speed_unit, CURRENT: _current_unit(reading, CURRENT)}
    values = {
        role: amounts_of(column, role, units.get(role, reading.torque_unit), mark)
        for role, column in own.items()
    }
    lead, *rest = values.values()
    if time is None:
        tags.require_one_wheel(others, lead, rest, timed=False)
        if not len(rows := np.flatnonzero(np.isfinite([lead, *rest]).all(axis=0))):
            raise headings.absent([*own.values()], "has no row with both values", "Check it.")
        places = rows.astype(np.float64) + 1
        channels = {role: Channel(places, one[rows]) for role, one in values.items()}
        return channels, Times(places, "unstated")
    times = mended(time, *times_of(time, reading, mark, needs_clock), lead)
    tags.require_one_wheel(others, times.seconds, [lead, *rest])
    channels, notes = {}, times.notes
    for role, column in own.items():
        time_s, ordered, dropped = in_order(time, times, column, values[role])
        if role in (SPEED, FRICTION):  # a motor may well be driven to and fro
            tags.require_one_series(column, ordered, anywhere=role is SPEED)
        channels[role], notes = Channel(time_s, ordered), notes + dropped
    return channels, replace(times, notes=notes)


def _only(sheets: list[Sheet], role: Role) -> Column | None:
    """With no telling heading: the value column of a file named for the role, or of its unit."""
    for sheet in sheets:
        named = headings.rank(sheet.values[0].path.stem, role) is not None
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


def _require_possible_torque(sheets: list[Sheet], reading: Reading) -> None:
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
        mark = mark_of([one for one in (sheet.time, *sheet.values) if one], reading)
        times = times_of(sheet.time, reading, mark, needs_clock=False)[0] if sheet.time else 0.0
        count += sum(np.isfinite(times + numbers(one, mark).values).sum() for one in sheet.values)
    held = " or ".join(dict.fromkeys(nouns.values()))
    raise NoTorqueError(
        headings.files_of(values),
        f"each column is {held} ({count:,} values in {', '.join(nouns)}), and none is a torque",
        "Export friction or motor torque as well.",
    )
