"""One table's columns, in the mission's order and units, by the reader that `friction` uses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

import numpy as np
import polars as pl

from safehold_offline.audit.digits import rounding_of
from safehold_offline.audit.record import Array, Channel
from safehold_offline.wheel.telemetry import headings
from safehold_offline.wheel.telemetry.amounts import amounts_of, mark_of, times_of
from safehold_offline.wheel.telemetry.cells import numbers, text_of
from safehold_offline.wheel.telemetry.clock import in_order, mended
from safehold_offline.wheel.telemetry.headings import TIME, Role, heading
from safehold_offline.wheel.telemetry.options import Reading
from safehold_offline.wheel.telemetry.sheets import read_columns, sheets_of
from safehold_offline.wheel.telemetry.stamps import looks_dated
from safehold_offline.wheel.telemetry.table import Column
from safehold_offline.wheel.telemetry.units import ratio
from safehold_runtime.errors import InputError

LEAST_SAMPLES = 3
_LARGEST = 1e15  # far beyond any reading, and small enough to square
_ALIASES = {axis: {f"q{axis}", f"w{axis}", f"q{n}"} for n, axis in enumerate("wxyz")}
_ANGLES = "deg", "degrees", "°", "rad", "radians", "mrad", "arcsec", "arcmin"

# For a column and the file's decimal mark: its values in the unit that the audit wants.
Convert = Callable[[Column, str], Array]


@dataclass(frozen=True)
class Wanted:
    table: str  # as its option names it
    names: tuple[str, ...]
    units: tuple[Convert, ...]


@dataclass(frozen=True, eq=False)
class Table:
    """Its whole rows, at strictly increasing times."""

    path: Path
    headings: tuple[str, ...]
    time_s: Array
    channel: Channel
    dated: bool
    notes: tuple[str, ...]


def in_si(role: Role, given: str | None, scale: float = 1.0) -> Convert:
    return lambda column, mark: scale * amounts_of(column, role, given, mark)


def in_unit(wanted: str | None) -> Convert:
    """A column that states no unit is in the mission's. With none there, it stays as written."""

    def convert(column: Column, mark: str) -> Array:
        found, title = numbers(column, mark), heading(column.name)
        if not wanted:
            return found.values

        def size(unit: str) -> float:
            if (known := ratio(unit.lower() if unit.lower() in _ANGLES else unit, wanted)) is None:
                problem = f"{unit!r} cannot be turned into the mission's {wanted!r}"
                raise column.error(problem, "Check the order of the columns, and their units.")
            return known

        stated = title.unit or next((one for one in title.words[-1:] if one in _ANGLES), None)
        usual = size(stated) if stated else 1.0
        if found.units is None:
            return found.values * usual
        sizes = {unit: size(unit) for unit in found.units.drop_nulls().unique()}
        each = found.units.replace_strict(sizes, default=usual, return_dtype=pl.Float64)
        return np.asarray(found.values * each.to_numpy())

    return convert


def read_wanted(path: Path, wanted: Wanted, chosen: Sequence[str], reading: Reading) -> Table:
    """`chosen` names the columns, if the user did. One that begins with - changes its sign."""
    table = read_columns(path, reading)
    if headings.find(table, TIME, reading.time) is None:
        reading = replace(reading, time="1")
    sheets = sheets_of(table, reading, needs_time=True)
    clocks = {one: sheet.time for sheet in sheets for one in sheet.values if sheet.time}
    listed = table if len(sheets) == 1 else list(clocks)
    columns = _choose(list(clocks), listed, wanted, [one.removeprefix("-") for one in chosen])
    signs = [-1 if one.startswith("-") else 1 for one in chosen] or [1] * len(columns)
    times = dict.fromkeys(clocks[one] for one in columns)
    mark = mark_of([*times, *columns], reading)
    notes, read, mends = list(table[0].notes), [], {}
    for column, convert, sign in zip(columns, wanted.units, signs, strict=True):
        time, values = clocks[column], sign * convert(column, mark)
        wild = pl.Series(np.isfinite(values) & (np.abs(values) > _LARGEST))
        column.refuse(wild, "is too large to be a reading", "Leave a missing value's cell empty.")
        if time not in mends:
            mends[time] = mended(time, *times_of(time, reading, mark, needs_clock=True), values)
        time_s, kept, dropped = in_order(time, mends[time], column, values)
        read.append((time_s, kept, *_as_written(column, mark, mends[time].seconds, values, time_s)))
        notes += [*mends[time].notes, *dropped]
    time_s = reduce(_shared, (one[0] for one in read))
    if len(time_s) < LEAST_SAMPLES:
        problem = f"has fewer than {LEAST_SAMPLES} times at which every column has a value"
        raise InputError(path, problem, "Export a longer stretch, with whole rows.")
    if lacking := max(len(one[0]) for one in read) - len(time_s):
        notes.append(f"rows that lack a value count as missing: {lacking:,}")
    picked = [np.array(one[1:])[:, np.searchsorted(one[0], time_s)] for one in read]
    values, written, sizes = np.stack(picked, axis=2)
    return Table(
        path,
        tuple(one.name for one in columns),
        time_s,
        Channel(values, rounding_of(written) * sizes),
        any(one.clock == "date" for one in mends.values()),
        tuple(f"{path.name}: {note}." for note in dict.fromkeys(notes)),
    )


def _shared(one: Array, other: Array) -> Array:
    return one if np.array_equal(one, other) else np.intersect1d(one, other, assume_unique=True)


def _as_written(
    column: Column, mark: str, seconds: Array, values: Array, time_s: Array
) -> tuple[Array, Array]:
    """At these times, each number as the file has it, and the size of its unit."""
    present = np.flatnonzero(np.isfinite(seconds) & np.isfinite(values))
    order = present[np.argsort(seconds[present], kind="stable")]
    rows = order[np.searchsorted(seconds[order], time_s)]
    written = numbers(column, mark).values[rows]
    sizes = np.abs(values[rows]) / np.where(written == 0, np.inf, np.abs(written))
    return written, np.where(written == 0, sizes.max(), sizes)


def _choose(
    values: list[Column], listed: list[Column], wanted: Wanted, chosen: Sequence[str]
) -> list[Column]:
    count, names = len(wanted.names), ", ".join(wanted.names)
    remedy = f"Name {count} columns for {names}, as in --columns {wanted.table}=A,B,…"
    if chosen:
        found = [_named(listed, one, remedy) for one in chosen]
        if len(chosen) != count or len(set(found) & set(values)) != count:
            raise headings.absent(values, f"needs {count} different columns of values", remedy)
        return found
    if len(values) > count:
        values = [one for one in values if _holds_readings(one)] or values
    # Headings that name every value count for more than their order does.
    by_name = [[one for one in values if _names(one, name)] for name in wanted.names]
    if all(len(fits) == 1 for fits in by_name) and len({fits[0] for fits in by_name}) == count:
        return [fits[0] for fits in by_name]
    if len(values) != count:
        problem = f"has {len(values)} columns of values, and --{wanted.table} needs {count}"
        raise headings.absent(values, problem, remedy)
    return values


def _named(listed: list[Column], name: str, remedy: str) -> Column:
    fits = [one for one in listed if one.name == name]
    fits = fits or [one for one in listed if headings.is_named(one.name, name)]
    if not fits and name.isdecimal() and len(name) < 6:
        fits = listed[int(name) - 1 : int(name)]
    if len(fits) != 1:
        raise headings.absent(listed, f"has {len(fits) or 'no'} columns named {name!r}", remedy)
    return fits[0]


def _names(column: Column, name: str) -> bool:
    """As "wheel a speed" does a, and as qx, wx and q1 do x."""
    words, own = heading(column.name).name, heading(name).words
    if _ALIASES.get(name.casefold(), set()) & set(words):
        return True
    return any(words[at : at + len(own)] == own for at in range(len(words)))


def _holds_readings(column: Column) -> bool:
    """Unlike a second clock, a tag, a remark, or what a separator at the end of a line leaves."""
    if headings.rank(column.name, TIME) is not None or looks_dated(column):
        return False
    cells = column.cells.drop_nulls()
    text = text_of(replace(column, cells=cells.gather_every(1 + len(cells) // 200))).drop_nulls()
    return 2 * int(text.str.contains(r"^[-+]?[.,]?[0-9]").sum()) > len(text)
