"""Rows in the order of time, where the clock wrapped, was put back or began again.

A time that runs back may only mean that rows are unsorted, so the values decide. They go on
smoothly past a wrap. After a restart, they disagree with those that had the same times before.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from safehold_offline.wheel.telemetry.cells import Array
from safehold_offline.wheel.telemetry.stamps import has_zone
from safehold_offline.wheel.telemetry.table import Column
from safehold_runtime.errors import InputError

Rows = NDArray[np.intp]

_HOUR_S, _DAY_S = 3600.0, 86400.0
_CYCLES = {f"2^{bits}": 2.0**bits for bits in range(8, 49)}
_TICKS_S = {"s": 1.0, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
_CHANGE_HOURS = 23, 0, 1, 2, 3  # that clocks are put back to, around the world
_MOST_CLASHES = 0.05  # the share of times that may have two different values
_MOST_BACK = 0.2  # the share of steps; with more, the rows are in no order of time at all
_STRETCH = 8  # of samples; fewer that disagree are an accident
_SUMMER = "If daylight saving ended there, export in UTC. Otherwise split the file at that line."
_SPLIT = "If the clock restarted or another wheel follows, split the file at that line."


@dataclass(frozen=True, eq=False)
class Times:
    seconds: Array  # of each row, or NaN
    clock: str  # as in `Channels`
    added_s: float = 0.0  # to the latest time, in mending the clock
    notes: tuple[str, ...] = ()


def mended(column: Column, seconds: Array, clock: str, values: Array) -> Times:
    """With wraps and the end of daylight saving undone. `values` are those of any one channel."""
    if (seconds[1:] >= seconds[:-1]).all():
        return Times(seconds, clock)
    rows = _oldest_first(seconds, np.flatnonzero(np.isfinite(seconds)))
    seconds, notes = seconds.copy(), []
    if len(wild := rows[_far_ahead(seconds[rows])]):
        seconds[wild], rows = np.nan, np.setdiff1d(rows, wild, assume_unique=True)
        where = f"line {column.lines[int(wild[0])]}"
        notes.append(f"times far from all others count as missing: {len(wild):,}, from {where}")
    times, added = seconds[rows], 0.0
    if (np.diff(times) < 0).any():
        found = _summer_ends(column, rows, times) if clock == "date" else _wraps(times, clock)
        if found and _goes_on(times, _filled(values[rows]), found[0]):
            ends, size, what = found
            seconds[rows] += size * np.searchsorted(ends, np.arange(len(rows)))
            added = size * len(ends)
            where = f"line {column.lines[int(rows[ends[0] + 1])]}"
            where += f" and {len(ends) - 1:,} more" * (len(ends) > 1)
            notes.append(f"{what} at {where}, and later times are counted on from there")
    return Times(seconds, clock, added, tuple(notes))


def _oldest_first(seconds: Array, rows: Rows) -> Rows:
    return rows[::-1] if np.sign(np.diff(seconds[rows])).sum() < 0 else rows


def _usual_step(times: Array) -> float:
    steps = np.diff(times)
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.0


def _far_ahead(times: Array) -> NDArray[np.bool_]:
    """Lone times far past the end, as when a torn line's digits run into those of the next."""
    if len(times) < 4 * _STRETCH:
        return np.zeros(len(times), bool)
    confirmed = np.minimum(times[1:], times[:-1])
    far = times > confirmed.max() + 2 * np.ptp(confirmed)
    far[-1] = False
    return np.asarray(far)


def _filled(values: Array) -> Array:
    present = np.isfinite(values)
    return values[np.maximum.accumulate(np.where(present, np.arange(len(values)), 0))]


def _wraps(times: Array, clock: str) -> tuple[Rows, float, str] | None:
    """The rows before each wrap, and the cycle that makes a usual step of most of them."""
    cycles = {name: size for name, size in _CYCLES.items() if clock == "unstated"} or {
        f"{name} {unit}": size * tick
        for unit, tick in _TICKS_S.items()
        for name, size in _CYCLES.items()
    }
    cycles |= {"a day": _DAY_S, "a week": 7 * _DAY_S}
    steps, usual, low, high = np.diff(times), _usual_step(times), times.min(), times.max()
    fits: list[tuple[float, int, Rows, float, str]] = []
    for name, size in cycles.items():
        # A counter with a sign runs from minus half its cycle.
        top = size / 2 if low < 0 else size
        if top - size <= low and high < top and _STRETCH * usual < size < -2 * steps.min():
            ends = np.flatnonzero(steps < -size / 2)
            if (miss := abs(np.median(steps[ends]) + size - usual)) <= 2.5 * usual:
                fits.append((miss, len(fits), ends, size, f"the clock wraps after {name}"))
    return min(fits)[2:] if fits else None


def _summer_ends(column: Column, rows: Rows, times: Array) -> tuple[Rows, float, str] | None:
    """The rows after which local time goes back by an hour, at night and once in a year."""
    usual, steps = _usual_step(times), np.diff(times)
    ends = np.flatnonzero((steps < 0) & (np.abs(steps + _HOUR_S - usual) <= 2.5 * usual))
    hour, past = np.divmod(times[ends + 1] % _DAY_S, _HOUR_S)
    ends = ends[np.isin(hour, _CHANGE_HOURS) & (past <= 3.5 * usual)]
    if not len(ends) or (np.diff(times[ends]) < 300 * _DAY_S).any():
        return None
    # Among rows in no order, some will be an hour apart by chance.
    if np.count_nonzero(steps < 0) > len(ends) + len(steps) / 50:
        return None
    if has_zone(column, int(rows[ends[0]])):
        return None
    return ends, _HOUR_S, "daylight saving puts the clock back an hour"


def _goes_on(times: Array, values: Array, ends: Rows) -> bool:
    """Whether the rows after most of these are new samples that continue those before."""
    first = ends[0] + 1
    later = slice(first, first + _STRETCH)
    pairs = times + 1j * values
    if np.isin(pairs[later], pairs[:first]).all():  # a second export, which overlaps the first
        return False
    steps = np.nan_to_num(np.abs(np.diff(values)))
    around = (ends[:, None] + np.r_[-_STRETCH:0, 2 : _STRETCH + 2]).clip(0, len(steps) - 1)
    nearby = np.where(around == ends[:, None], 0, steps[around]).max(axis=1)
    usual = np.maximum(nearby, np.quantile(steps, 0.9))
    leaps = np.maximum(steps[ends], steps[(ends + 1).clip(max=len(steps) - 1)]) > 4 * usual
    return bool(leaps.mean() < 0.5)


def in_order(
    time: Column, times: Times, column: Column, values: Array
) -> tuple[Array, Array, tuple[str, ...]]:
    """A channel's finite values at strictly increasing times, and a note on any dropped."""
    present = np.isfinite(times.seconds) & np.isfinite(values)
    if not present.any():
        raise column.error("it has no value with a time", "Check the export.")
    if present.all() and (times.seconds[1:] > times.seconds[:-1]).all():
        return times.seconds, values, ()
    rows = _oldest_first(times.seconds, np.flatnonzero(present))
    seconds, values = times.seconds[rows], values[rows]
    order = np.argsort(seconds, kind="stable")
    local = times.clock == "date" and not has_zone(time, int(rows[0]))
    if (restart := _restart(seconds, values, order)) is not None:
        before, after = (int(rows[at]) for at in (restart - 1, restart))
        problem = (
            f"time runs back from {time.cells[before]} to {time.cells[after]}, "
            f"and {column.name[:40]!r} then has other values for the same times"
        )
        raise time.error(problem, _SUMMER if local else _SPLIT, after)
    seconds, values, rows = seconds[order], values[order], rows[order]
    again = np.concatenate(([False], seconds[1:] == seconds[:-1]))
    clashes = np.flatnonzero(again & (values != np.roll(values, 1)))
    if not len(clashes):
        return seconds[~again], values[~again], ()
    dense = _first_dense(clashes, 2 * _STRETCH, 6 * _STRETCH)
    if dense is not None or len(clashes) > max(1, _MOST_CLASHES * len(seconds)):
        raise _clash(column, len(clashes), int(rows[dense or clashes[0]]), local)
    # Neither of two different values for one time is believed.
    keep = ~again & ~np.isin(seconds, seconds[clashes])
    if not keep.any():
        raise column.error("its only time has two different values", "Check the export.")
    note = (
        f"times with two different values of {column.name[:40]!r} count as missing: "
        f"{len(np.unique(seconds[clashes])):,}, from line {column.lines[int(rows[clashes[0]])]}"
    )
    return seconds[keep], values[keep], (note,)


def _clash(column: Column, count: int, row: int, local: bool) -> InputError:
    remedy = "Export one wheel to a column, with times that are precise enough"
    remedy += ", in UTC: the end of daylight saving repeats an hour." if local else "."
    return column.error(f"{count:,} rows give a second, different value for one time", remedy, row)


def _first_dense(places: Rows, count: int, within: int) -> int | None:
    """The first of `count` places that lie within this distance, if any do."""
    dense = np.flatnonzero(places[count - 1 :] - places[: max(0, len(places) - count + 1)] < within)
    return int(places[dense[0]]) if len(dense) else None


def _restart(seconds: Array, values: Array, order: Rows) -> int | None:
    """The row that begins a run of times, if sorting would blend its values with another run's."""
    back = np.diff(seconds, prepend=seconds[0]) < 0
    if not 0 < back.mean() < _MOST_BACK:
        return None
    run, steps = np.cumsum(back), np.abs(np.diff(values))
    # How much a value differs from its neighbours in the file.
    spread = np.maximum(np.append(steps, 0), np.insert(steps, 0, 0)) + np.median(steps)
    one, other = order[:-1], order[1:]
    # A run meets another where a time of the other's falls between two of its own samples.
    following = np.append(seconds[1:], np.inf)[one]
    meet = (run[one] != run[other]) & (seconds[other] <= following)
    meet &= following - seconds[one] < 1.5 * _usual_step(seconds)
    one, other = one[meet], other[meet]
    apart = np.abs(values[one] - values[other]) > 1.5 * (spread[one] + spread[other])
    if (first := _first_dense(np.flatnonzero(apart), _STRETCH // 2, _STRETCH)) is None:
        return None
    return int(np.searchsorted(run, max(run[one[first]], run[other[first]])))
