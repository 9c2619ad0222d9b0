"""Finds the delay with which the recorded commands best explain the motion."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d

from safehold_offline.audit.findings import Assumption, Span
from safehold_offline.audit.record import Array, Flags, Indices, Record, length
from safehold_offline.audit.windows import merged, spans_of
from safehold_runtime.verdict import Word

LATENCY = "latency_s"
MOST_PERIODS = 4
_STEPS = 20  # to a period
_MOST_ROWS, _LEAST_ROWS = 4000, 5
# Any real actuator smears a command a little. Both are shares of a period.
_ALIKE, _UNLIKE = 0.1, 0.2
HINTED, _CERTAIN = 2.0, 6.0  # deviations, by which another latency fits better

# For chosen intervals and a latency: what the commands do in each, a column for each output.
Effect = Callable[[Indices, float], Array]


@dataclass(frozen=True)
class Delay:
    latency_s: float
    deviation_s: float
    explained: float  # the share of the misfit at the stated latency that this one removes
    sigmas: float  # by which it fits better than the stated one
    span: Span  # of the intervals that show it


def candidates(period_s: float) -> Array:
    return np.arange(MOST_PERIODS * _STEPS + 1) / _STEPS * period_s


def fit_delay(
    record: Record, usable: Flags, moved: Array, effect: Effect, stated_s: float, period_s: float
) -> Delay | None:
    """`moved` is what the commands have to explain, by interval.

    Only changes from one interval to the next count, so a lasting disturbance does not. The
    commands' gain is fitted too, so a wrong inertia does not either.
    """
    rows = np.flatnonzero(usable[:-1] & usable[1:])
    if len(rows) < _LEAST_ROWS:
        return None

    def change(latency_s: float) -> Array:
        return effect(rows + 1, latency_s) - effect(rows, latency_s)

    telling = length(change(stated_s + period_s) - change(stated_s))
    telling = maximum_filter1d(telling, 2 * MOST_PERIODS + 1)  # the effect may come that late
    order = np.argsort(-telling)[:_MOST_ROWS]
    # Where the commands hardly change, there is only noise to be had.
    rows = np.sort(rows[order[telling[order] > telling[order[_LEAST_ROWS - 1]] / 5]])
    if len(rows) < _LEAST_ROWS:
        return None
    seen = (moved[rows + 1] - moved[rows]).ravel()

    def cost(latency_s: float) -> float:
        due = change(latency_s).ravel()
        gain = np.clip(due @ seen / max(float(due @ due), 1e-300), 0.7, 1.4)
        return float(np.sum((seen - gain * due) ** 2))

    latencies = candidates(period_s)
    costs = np.array([cost(one) for one in latencies])
    best = float(latencies[costs.argmin()])
    # Differences of noise are not independent, which about doubles the deviation.
    variance = max(4 * costs.min() / max(1, len(seen) - 2), 1e-100)
    others = np.abs(latencies - best) > 0.99 * _UNLIKE * period_s
    rise = max(costs[others].min() - costs.min(), 1e-100)
    deviation_s = _UNLIKE * period_s * float(np.sqrt(variance / rise))
    span = float(record.time_s[rows[0]]), float(record.time_s[rows[-1] + 2])
    gained = max(0.0, cost(stated_s) - float(costs.min()))
    explained = gained / max(gained + float(costs.min()), 1e-100)
    return Delay(best, deviation_s, explained, float(np.sqrt(gained / variance)), span)


def is_other(delay: Delay, stated_s: float, period_s: float, sigmas: float = _CERTAIN) -> bool:
    return abs(delay.latency_s - stated_s) > 0.99 * _UNLIKE * period_s and delay.sigmas > sigmas


def delay_that_mends(
    rows: Indices, excess: Callable[[Indices, float], Array], stated_s: float, period_s: float
) -> float | None:
    """One that explains nearly all these broken intervals, as if commands were late a while."""
    if len(rows) < 2:
        return None
    rows = rows[:: -(-len(rows) // _MOST_ROWS)]
    latencies = candidates(period_s)
    left = np.array([excess(rows, one) for one in latencies])
    mends = (left <= 1).mean(axis=1) >= 0.9
    costs = np.where(mends, np.mean(left**2, axis=1), np.inf)
    best = float(latencies[costs.argmin()])
    return best if mends.any() and abs(best - stated_s) > _ALIKE * period_s else None


def judge_latency(
    record: Record, stated_s: float, period_s: float, delay: Delay | None, why_not: str
) -> Assumption:
    """For a latency that the motion does not refute."""
    if (ticks := record.ticks) and (old := ticks.age_s > stated_s + _ALIKE * period_s).any():
        detail = "Samples were older than the whole latency when they reached the board."
        times = merged(spans_of(ticks.time_s, old), 5 * period_s)
        return Assumption(LATENCY, stated_s, ticks.age_s.max().item(), Word.FAILED, detail, times)
    if delay is None:
        return Assumption(LATENCY, stated_s, None, Word.UNKNOWN, why_not)
    off_s = abs(delay.latency_s - stated_s)
    if off_s <= 1.01 * _ALIKE * period_s and 3 * delay.deviation_s <= _UNLIKE * period_s:
        return Assumption(LATENCY, stated_s, delay.latency_s, Word.PASSED)
    if 2 * delay.deviation_s > period_s:
        return Assumption(LATENCY, stated_s, None, Word.UNKNOWN, "The commands vary too little.")
    detail = f"It fits best as {delay.latency_s:g} s, but noise or disturbances could mimic that."
    return Assumption(LATENCY, stated_s, None, Word.UNKNOWN, detail)


def wrong_latency(stated_s: float, found_s: float, times: tuple[Span, ...]) -> Assumption:
    detail = f"Commands act about {found_s:g} s after their sample."
    return Assumption(LATENCY, stated_s, found_s, Word.FAILED, detail, times)
