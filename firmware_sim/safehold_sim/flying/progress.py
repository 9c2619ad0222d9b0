"""Tells of a run as it goes."""

import logging
import math
import time

from safehold_runtime import layout
from safehold_runtime.events import Event, EventKind, describe, label_of, mode_name
from safehold_runtime.link import Report
from safehold_sim.scenario.trial import Trial

_log = logging.getLogger("safehold")
EVERY_S = 3.0
_MOST_EVENTS = 12
_SHOWN = {EventKind.DISARMED, EventKind.GUARD_TRIPPED, EventKind.WHEEL_VERDICT}


class Progress:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._events, self._due = trial, 0, time.monotonic() + EVERY_S
        periods = f"{trial.periods:,} period{'s' if trial.periods > 1 else ''}"
        _log.info("Flying %s: %s", trial.name, periods)

    def show(self, period: int, report: Report) -> None:
        for event in map(Event.from_word, report.events):
            self._events += event.kind in _SHOWN
            if event.kind in _SHOWN and self._events <= _MOST_EVENTS:
                self._say(period, describe(event, self._trial.build.plan))
            elif event.kind in _SHOWN and self._events == _MOST_EVENTS + 1:
                self._say(period, "from here on, events are only in the log")
        if time.monotonic() >= self._due or period == self._trial.periods - 1:
            self._due = time.monotonic() + EVERY_S
            self._say(period, self._status(report))

    def _status(self, report: Report) -> str:
        plan = self._trial.build.plan
        verdicts = [
            f"{name} {label_of(plan, n, report.wheels[n]) or '?'}"
            for n, name in enumerate(layout.verdicts(plan))
            if n >= len(plan.wheels) or plan.wheels[n].model
        ]
        return ", ".join(
            [f"mode {mode_name(plan, report.mode)}", *self._margins(report), *verdicts]
        )

    def _margins(self, report: Report) -> list[str]:
        """A margin is how far the nearest loop's barrier is below the guard's level."""
        if not (levels := [loop.guard.levels for loop in self._trial.build.plan.loops]):
            return [f"{x:,.0f} s left in the momentum budget" for x in report.outer if x >= 0]
        trip = min(one.quiet - x for one, x in zip(levels, report.inner, strict=True))
        breach = min(one.breach - x for one, x in zip(levels, report.outer, strict=True))
        return [
            f"margin {margin:.2f} to a {what}"
            for margin, what in ((trip, "trip"), (breach, "breach"))
            if not math.isnan(margin)
        ]

    def _say(self, period: int, text: str) -> None:
        _log.info("  %s, %g s: %s", self._trial.name, self._trial.build.time_s(period), text)
