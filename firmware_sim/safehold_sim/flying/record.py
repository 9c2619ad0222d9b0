"""What the bench keeps of a run, and what follows from that alone."""

import hashlib
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from safehold_runtime import layout
from safehold_runtime.events import Driver, Event, EventKind, Finding, label_of
from safehold_runtime.link import Report, Tick
from safehold_runtime.refusal import Refusal
from safehold_sim.flying.pace import Timing
from safehold_sim.flying.track import Track
from safehold_sim.scenario.schema import CANNOT_TELL
from safehold_sim.scenario.trial import Trial

Flags = NDArray[np.bool_]  # one a period
SETTLING_PERIODS = 20


@dataclass(frozen=True, slots=True)
class Period:
    tick: Tick
    report: Report | None = None  # None: the tick never reached the board
    late: bool = False  # the plant went on with the command before
    latency_s: float | None = None  # in real time only
    update: str | None = None  # "staging", "staged" or "activated", as each happens


@dataclass(frozen=True)
class Slew:
    from_s: float  # the set-point changed
    until_s: float | None  # the board armed again; None if it never did


@dataclass(eq=False)
class Run:
    """Its properties are worked out once, so they are for a run that is over."""

    trial: Trial
    track: Track
    periods: list[Period] = field(default_factory=list)
    missed_deadlines: int = 0
    cut_short: str | None = None  # why
    refusal: Refusal | None = None  # if the board refused a bundle
    no_board: bool = False  # it did not answer at the start, or would not take the bundle
    unguarded: Track | None = None  # of the same trial, if the scenario expects anything of that

    @cached_property
    def reports(self) -> dict[int, Report]:
        """By period."""
        return {period: one.report for period, one in enumerate(self.periods) if one.report}

    @cached_property
    def events(self) -> list[tuple[int, Event]]:
        return [(n, Event.from_word(w)) for n, one in self.reports.items() for w in one.events]

    def periods_with(self, kind: EventKind) -> list[int]:
        """A change of set-point moves the errors at a stroke, which is no trip of the network's."""
        found = [period for period, event in self.events if event.kind is kind]
        if kind is EventKind.GUARD_TRIPPED:
            return [n for n in found if not self.reports[n].findings & Finding.SETPOINT_CHANGED]
        return found

    def findings_at(self, period: int) -> int:
        """With the alarms that were then raised, which only events tell of."""
        report, kinds = self.periods[period].report, (EventKind.ALARM, EventKind.STARTED)
        told = [event.causes for n, event in self.events if n <= period and event.kind in kinds]
        return (report.findings if report else 0) | (told[-1] if told else 0)

    def count(self, kind: EventKind) -> int:
        return len(self.periods_with(kind))

    @cached_property
    def armed(self) -> Flags:
        return np.array([one.report and one.report.armed for one in self.periods], bool)

    @property
    def never_armed(self) -> bool:
        return bool(self.periods) and self.trial.build.plan.controls and not self.armed.any()

    def driven_by(self, *drivers: Driver) -> Flags:
        return np.array([one.report and one.report.driver in drivers for one in self.periods], bool)

    @cached_property
    def slewing(self) -> Flags:
        """From a change of set-point until the board arms. Nothing is proved of that time."""
        flags, under_way = np.zeros(len(self.periods), bool), False
        for period, armed in enumerate(self.armed if self.trial.slews else ()):
            flags[period] = under_way = (under_way or period in self.trial.slews) and not armed
        return flags

    @cached_property
    def slews(self) -> tuple[Slew, ...]:
        """A change in the middle of a slew is part of it."""
        edges = np.flatnonzero(np.diff(self.slewing, prepend=False, append=False)).tolist()
        time_s = self.trial.build.time_s
        return tuple(
            Slew(time_s(first), time_s(end) if end < len(self.periods) else None)
            for first, end in zip(edges[0::2], edges[1::2], strict=True)
        )

    @cached_property
    def network_shares(self) -> tuple[float | None, float | None]:
        """Of all periods, and of the settled ones, which do not depend on the network."""
        driving, settled, armed_for = self.driven_by(Driver.NETWORK), [], 0
        for period, armed in enumerate(self.armed):
            armed_for = 0 if period in self.trial.slews else armed_for
            # Once begun, the count goes on through any trip or disarming.
            armed_for += bool(armed_for or armed)
            settled.append(armed_for > SETTLING_PERIODS)
        if not self.trial.build.plan.controls:
            return None, None
        whole, part = (float(x.mean()) if len(x) else None for x in (driving, driving[settled]))
        return whole, part

    @cached_property
    def verdicts(self) -> dict[str, list[str]]:
        plan = self.trial.build.plan
        names = layout.verdicts(plan)
        given: dict[str, list[str]] = {name: [] for name in names}
        for _, event in self.events:
            if event.kind is EventKind.WHEEL_VERDICT:
                label = label_of(plan, event.subject, event.value)
                given[names[event.subject]].append(label or CANNOT_TELL)
        return given

    @cached_property
    def timing(self) -> Timing | None:
        if latencies := [one.latency_s for one in self.periods if one.latency_s is not None]:
            return Timing(self.missed_deadlines, *np.percentile(latencies, (50, 99, 100)).tolist())
        return None


def digest(reports: Iterable[Report]) -> str:
    return hashlib.sha256(b"".join(map(digested, reports))).hexdigest()


def digested(report: Report) -> bytes:
    """What a run's digest takes in of each period: commands, mode and wheel verdicts."""
    form = f">{len(report.actuators)}fH"
    return struct.pack(form, *report.actuators, report.mode) + report.wheels
