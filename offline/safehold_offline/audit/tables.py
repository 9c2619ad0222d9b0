"""Exported tables, each with its own times, as one record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from scipy.ndimage import maximum_filter1d

from safehold_offline.audit.columns import LEAST_SAMPLES, Table, Wanted, in_si, in_unit, read_wanted
from safehold_offline.audit.digits import finest_place, is_multiple
from safehold_offline.audit.plant import Plant
from safehold_offline.audit.quaternions import of_table, require_convention
from safehold_offline.audit.record import Array, Channel, Commands, Flags, Indices, Record
from safehold_offline.wheel.telemetry.headings import MOTOR, SPEED
from safehold_offline.wheel.telemetry.options import AS_WRITTEN, Reading
from safehold_runtime.errors import InputError

_RATE = replace(SPEED, name="rate", unit_option="--rate-unit")
_SENT = "torques", "commands"  # the tables that may be left out
_CHANNELS = {"wheel-speeds": "speeds"}


@dataclass(frozen=True)
class Tables:
    """The keys are the options' names: attitude, rates, wheel-speeds, torques, states, commands."""

    paths: Mapping[str, Path]
    reading: Reading = AS_WRITTEN
    rate_unit: str | None = None
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)


def read_tables(plant: Plant, given: Tables) -> Record:
    wanted = {one.table: one for one in _wanted(plant, given)}
    _require_tables(plant, given, list(wanted))
    tables = {
        name: read_wanted(given.paths[name], one, given.columns.get(name, ()), given.reading)
        for name, one in wanted.items()
        if name in given.paths
    }
    if "attitude" in tables:
        tables["attitude"] = of_table(tables["attitude"])
    notes = [note for one in tables.values() for note in one.notes]
    tables, began, slack_s = _from_one_start(tables)
    sent = next((tables.pop(name) for name in _SENT if name in tables), None)
    time_s = _common_times(list(tables.values()), slack_s, notes)
    channels = {
        _CHANNELS.get(name, name): _at(one, time_s, slack_s) for name, one in tables.items()
    }
    if sent and not (sent.time_s[0] <= time_s[-1] and time_s[0] <= sent.time_s[-1]):
        raise InputError(sent.path, "has no time in common with the samples", "Check the clocks.")
    record = Record(
        time_s,
        np.ones(len(time_s) - 1, bool),
        channels,
        Commands(sent.time_s, sent.channel, plant.period_s) if sent else None,
        clock_s=_clock(time_s, plant.period_s, slack_s),
        began=began,
        notes=notes,
    )
    if plant.craft:
        require_convention(plant.craft, record, tables["attitude"])
    return record


def _wanted(plant: Plant, given: Tables) -> list[Wanted]:
    if craft := plant.craft:
        count, reading = len(craft.names), given.reading
        return [
            Wanted("attitude", tuple("wxyz"), (in_unit(None),) * 4),
            Wanted("rates", tuple("xyz"), (in_si(_RATE, given.rate_unit),) * 3),
            Wanted("wheel-speeds", craft.names, (in_si(SPEED, reading.speed_unit),) * count),
            Wanted("torques", craft.names, (in_si(MOTOR, reading.torque_unit, 1e-3),) * count),
        ]
    found = []
    for table in ("states", "commands"):
        pairs = [(loop, name) for loop in plant.loops for name in getattr(loop, table)]
        names = (f"{loop.name}.{name}" if plant.loops[1:] else name for loop, name in pairs)
        units = (in_unit(loop.units.get(name)) for loop, name in pairs)
        found += [Wanted(table, tuple(names), tuple(units))] * bool(pairs)
    return found


def _require_tables(plant: Plant, given: Tables, known: list[str]) -> None:
    needed = [name for name in known if name not in _SENT]
    remedy = f"Give {', '.join(f'--{name}' for name in needed)}"
    remedy += "".join(f", and if you have them --{name}" for name in known if name in _SENT) + "."
    kind = "a spacecraft" if plant.craft else "loops"
    if others := [name for name in given.paths if name not in known]:
        raise InputError(f"--{others[0]}", f"does not fit this mission of {kind}", remedy)
    if absent := [name for name in needed if name not in given.paths]:
        raise InputError(f"--{absent[0]}", "is missing", remedy)
    if unknown := [name for name in given.columns if name not in given.paths]:
        remedy = f"Begin it with one of {', '.join(given.paths)}, and then =."
        raise InputError("--columns", f"{unknown[0]!r} is not a table that was given", remedy)


def _from_one_start(tables: dict[str, Table]) -> tuple[dict[str, Table], str | None, float]:
    """Dates become seconds since the first. Also that date, and what float64 loses of a time."""
    first, *others = tables.values()
    if odd := [one for one in others if one.dated != first.dated]:
        problem = f"has dates where {first.path.name} has numbers, or the reverse"
        raise InputError(odd[0].path, problem, "Export all the tables with the same clock.")
    slack_s = 4 * float(np.spacing(max(np.abs(one.time_s).max() for one in tables.values())))
    if not first.dated:
        return tables, None, slack_s
    start = np.floor(min(one.time_s[0] for one in tables.values()))
    moved = {name: replace(one, time_s=one.time_s - start) for name, one in tables.items()}
    return moved, datetime.fromtimestamp(start, UTC).replace(tzinfo=None).isoformat(" "), slack_s


def _place(table: Table, time_s: Array, slack_s: float) -> tuple[Indices, Array, Flags]:
    """For each time: the row before it, its share of the way to the next, and if those are near."""
    own, steps = table.time_s, np.diff(table.time_s)
    rows = (np.searchsorted(own, time_s + slack_s, "right") - 1).clip(0, len(steps) - 1)
    share = (time_s - own[rows]) / steps[rows]
    share[np.abs(time_s - own[rows]) <= slack_s] = 0
    share[np.abs(time_s - own[rows + 1]) <= slack_s] = 1
    between = (share > 0) & (share < 1) & (steps[rows] < 1.5 * np.median(steps))
    return rows, share, between | (share == 0) | (share == 1)


def _common_times(tables: list[Table], slack_s: float, notes: list[str]) -> Array:
    """Those of the slowest table, at which all the others have a value or nearly so."""
    slowest = max(tables, key=lambda one: round(float(np.median(np.diff(one.time_s))), 5))
    usable = np.ones(len(slowest.time_s), bool)
    for table in tables:
        _, share, near = _place(table, slowest.time_s, slack_s)
        if (usable := usable & near).sum() < LEAST_SAMPLES:
            problem = f"has too few times in common with {slowest.path.name}"
            raise InputError(table.path, problem, "Check the clocks, and the time zones.")
        if (share[usable] % 1 > 0).any():
            notes.append(f"{table.path.name} is interpolated to the times of {slowest.path.name}.")
    if not usable.all():
        notes.append(
            f"Times at which not every table has a value are left out: {(~usable).sum():,}."
        )
    return slowest.time_s[usable]


def _at(table: Table, time_s: Array, slack_s: float) -> Channel:
    rows, share, _ = _place(table, time_s, slack_s)
    if not (share % 1).any():
        return table.channel[rows + share.astype(int)]
    values, rounding, share = table.channel.values, table.channel.rounding, share[:, None]
    steps = np.diff(table.time_s)[:, None]
    bends = np.abs(np.diff(np.diff(values, axis=0) / steps, axis=0))
    # As much as the sharpest bend nearby would, were it here and twice as sharp.
    near = maximum_filter1d(np.vstack((bends, bends[-1:])), 7, axis=0)
    strays = 2 * (near * steps)[rows] * share * (1 - share)
    return Channel(
        values[rows] * (1 - share) + values[rows + 1] * share,
        np.maximum(rounding[rows], rounding[rows + 1]) + strays,
    )


def _clock(time_s: Array, period_s: float, slack_s: float) -> float:
    """How far a sample may be from its stamp. Ones that are whole periods apart are exact."""
    steps = np.diff(time_s)
    if is_multiple(steps, period_s, 2 * slack_s) or np.ptp(steps) <= 2 * slack_s:
        return slack_s
    return slack_s + finest_place(np.round(time_s, 6)) / 2
