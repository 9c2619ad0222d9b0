"""Assumptions that a record shows at a glance, with no model of the motion."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from safehold_offline.audit.craft import DEGREES, Craft
from safehold_offline.audit.findings import Assumption
from safehold_offline.audit.record import Array, Flags, Record, length
from safehold_offline.audit.windows import Balance, merged, spans_of, unrefuted, windows
from safehold_runtime.verdict import Word

_BOARD_ONLY = "Only a board's own records show this."


def within(
    name: str, assumed: float, seen: float, time_s: Array, beyond: Flags, detail: str = ""
) -> Assumption:
    if not beyond.any():
        return Assumption(name, assumed, seen, Word.PASSED, direct=True)
    times = merged(spans_of(time_s, beyond), 5 * float(np.median(np.diff(time_s))))
    return Assumption(name, assumed, seen, Word.FAILED, detail, times, direct=True)


def of_board(record: Record, wheels: Sequence[str]) -> Iterator[Assumption]:
    """Both count periods."""
    if (ticks := record.ticks) is None:
        names = ["missed_samples", "unpowered_periods"][: 1 + bool(wheels)]
        yield from (Assumption(name, 0, None, Word.UNKNOWN, _BOARD_ONLY) for name in names)
        return
    detail = "The board had no fresh, finite sample."
    yield within("missed_samples", 0, int(ticks.missed.sum()), ticks.time_s, ticks.missed, detail)
    if wheels:
        off, detail = np.asarray(ticks.unpowered.any(axis=1)), _naming(wheels, ticks.unpowered)
        yield within("unpowered_periods", 0, int(off.sum()), ticks.time_s, off, detail)


def wheel_speeds(
    name: str, wheels: Sequence[str], limits: Array, time_s: Array, least: Array
) -> Assumption:
    """`least` has the slowest that each reading allows. The figures are the nearest wheel's."""
    tops = np.fmax.reduce(least, axis=0, initial=0)
    worst, beyond = int((tops - limits).argmax()), least > limits
    figures = float(limits[worst]), float(tops[worst])
    return within(name, *figures, time_s, np.asarray(beyond.any(axis=1)), _naming(wheels, beyond))


def may_overspeed(craft: Craft, record: Record) -> bool:
    """Where samples are further apart than a period."""
    speeds, steps = np.abs(record.channels["speeds"].values), record.steps_s[:, None]
    peaks = (speeds[:-1] + speeds[1:] + steps * craft.max_torques / craft.spins) / 2
    return bool(((peaks > craft.max_speeds) & (steps > 1.5 * craft.period_s)).any())


def _naming(wheels: Sequence[str], flags: Flags) -> str:
    return " ".join(
        f"Wheel {name}." for name, one in zip(wheels, flags.T, strict=True) if one.any()
    )


def directions(craft: Craft, record: Record) -> Iterator[Assumption]:
    """A named direction may move only by its rate, and twice its error."""
    for name, stated in craft.directions.items():
        keys = f"{name}.direction_error_deg", f"{name}.direction_rate_deg_s"
        bounds = dict(zip(keys, stated, strict=True))
        if (channel := record.channels.get(f"direction {name}")) is None:
            for key in keys:
                yield Assumption(key, bounds[key] * DEGREES, None, Word.UNKNOWN, _BOARD_ONLY)
            continue
        units = channel.values / np.maximum(length(channel.values), 1e-30)[:, None]
        first, last = windows(record.joined)
        angles = 2 * np.arcsin(np.minimum(1, length(units[last] - units[first]) / 2))
        lasting_s = record.time_s[last] - record.time_s[first]
        weights = dict(zip(keys, (np.full(len(first), 2.0), lasting_s), strict=True))
        balance = Balance(record.time_s, first, last, angles, np.full(len(first), 1e-6), weights)
        blamed = None
        if (broken := balance.broken(bounds)).any():
            blamed = min(keys, key=lambda key: balance.stretch(key, bounds))
            seen, times = balance.least(blamed, bounds), balance.times(broken)
            yield Assumption(
                blamed, bounds[blamed] * DEGREES, seen * DEGREES, Word.FAILED, "", times
            )
            bounds[blamed] = 2 * seen
        for key in (key for key in keys if key != blamed):
            yield replace(unrefuted(key, [balance], bounds, bounds[key], DEGREES), direct=True)
