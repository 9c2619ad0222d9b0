"""What the bench keeps of a run."""

import hashlib
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field

from safehold_runtime.events import Driver, Event, EventKind, Finding, WheelStatus
from safehold_runtime.link import Report, Tick
from safehold_runtime.plan import Plan
from safehold_runtime.refusal import Refusal
from safehold_sim.flying.pace import Timing
from safehold_sim.flying.track import Track
from safehold_sim.scenario.schema import CANNOT_TELL


@dataclass(frozen=True, slots=True)
class Period:
    tick: Tick
    report: Report | None = None  # None: the tick never reached the board
    late: bool = False  # the plant went on with the command before
    latency_s: float | None = None  # in real time only
    update: str | None = None  # "staging", "staged" or "activated", as each happens

    @property
    def armed(self) -> bool:
        return self.report is not None and bool(self.report.armed)

    @property
    def network_drives(self) -> bool:
        return self.report is not None and self.report.driver == Driver.NETWORK


@dataclass(eq=False)
class Run:
    track: Track
    periods: list[Period] = field(default_factory=list)
    missed_deadlines: int = 0
    cut_short: str | None = None  # why
    refusal: Refusal | None = None  # if the board refused a bundle
    no_board: bool = False  # it did not answer at the start, or would not take the bundle

    def reports(self) -> list[tuple[int, Report]]:
        return [(step, one.report) for step, one in enumerate(self.periods) if one.report]

    def events(self) -> list[tuple[int, Event]]:
        return [(step, Event.from_word(w)) for step, one in self.reports() for w in one.events]

    def steps_of(self, kind: EventKind) -> list[int]:
        """A change of set-point moves the errors at a stroke, which is no trip of the network's."""
        steps = [step for step, event in self.events() if event.kind is kind]
        if kind is EventKind.GUARD_TRIPPED:
            aimed = {n for n, one in self.reports() if one.findings & Finding.SETPOINT_CHANGED}
            return [step for step in steps if step not in aimed]
        return steps

    def count(self, kind: EventKind) -> int:
        return len(self.steps_of(kind))

    @property
    def never_armed(self) -> bool:
        return bool(self.periods) and not any(one.armed for one in self.periods)

    def verdicts(self, plan: Plan) -> dict[str, list[str]]:
        given: dict[str, list[str]] = {wheel.name: [] for wheel in plan.wheels}
        for _, event in self.events():
            if event.kind is EventKind.WHEEL_VERDICT:
                label = WheelStatus.from_byte(event.value).label
                given[plan.wheels[event.subject].name].append(label or CANNOT_TELL)
        return given

    def timing(self) -> Timing | None:
        latencies = [one.latency_s for one in self.periods if one.latency_s is not None]
        return Timing.of(latencies, self.missed_deadlines) if latencies else None


def digest(reports: Iterable[Report]) -> str:
    return hashlib.sha256(b"".join(map(digested, reports))).hexdigest()


def digested(report: Report) -> bytes:
    """What a run's digest takes in of each period: commands, mode and wheel verdicts."""
    layout = f">{len(report.actuators)}fH"
    return struct.pack(layout, *report.actuators, report.mode) + report.wheels
