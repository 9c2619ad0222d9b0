"""A column's values in safehold's own unit, from wherever the file or an option states theirs."""

import numpy as np
import polars as pl

from safehold_offline.wheel.telemetry.cells import (
    Array,
    decimal_mark,
    first_unit,
    numbers,
    plain_numbers,
)
from safehold_offline.wheel.telemetry.headings import TIME, Role, heading
from safehold_offline.wheel.telemetry.options import Reading
from safehold_offline.wheel.telemetry.sheets import is_time_of_day
from safehold_offline.wheel.telemetry.stamps import looks_dated, stamps
from safehold_offline.wheel.telemetry.table import Column
from safehold_offline.wheel.telemetry.units import factor, is_usual
from safehold_runtime.errors import InputError

_LONGEST_S = 1e12


def mark_of(columns: list[Column], reading: Reading) -> str:
    if reading.decimal_mark:
        return reading.decimal_mark
    commas = any(
        one.cells.dtype == pl.String
        and one.cells.str.contains(",", literal=True).any()
        and not looks_dated(one)
        for one in columns
    )
    remedy = "Say which mark is the decimal one: --decimal-mark comma or --decimal-mark point."
    return decimal_mark([one for one in columns if not looks_dated(one)], remedy) if commas else "."


def times_of(column: Column, reading: Reading, mark: str, needs_clock: bool) -> tuple[Array, str]:
    if isinstance(column.cells.dtype, pl.Duration):
        return (column.cells.dt.total_microseconds() / 1e6).to_numpy(), "seconds"
    if looks_dated(column) and not (reading.time_unit and plain_numbers(column) is not None):
        clock = "seconds" if column.cells.dtype == pl.String and is_time_of_day(column) else "date"
        return stamps(column, reading.date_order), clock
    if not (needs_clock or reading.time_unit or heading(column.name).unit or first_unit(column)):
        found = numbers(column, mark)
        if found.units is None:
            return found.values, "unstated"
    times = amounts_of(column, TIME, reading.time_unit, mark)
    column.refuse(pl.Series(np.abs(times) > _LONGEST_S), "is too late a time", "Check its unit.")
    return times, "seconds"


def amounts_of(column: Column, role: Role, given: str | None, mark: str) -> Array:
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
