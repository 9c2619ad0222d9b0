"""Replays a board's recording through the flight step."""

import hashlib
from dataclasses import fields
from pathlib import Path

from safehold_runtime import flight, link
from safehold_runtime.errors import InputError
from safehold_runtime.events import Event, EventKind, Finding, Restart
from safehold_runtime.kept import NOTHING_KEPT
from safehold_runtime.recording import Exchange, Start, bundle_after, read_recording
from safehold_sim.build import Build
from safehold_sim.flying.record import digested


class RecordedFlight:
    """A step depends on all those since the board started, so after a gap it waits for a start."""

    def __init__(self, build: Build, path: Path) -> None:
        self.steps = self.skipped = 0
        self.replayed, self.recorded = hashlib.sha256(), hashlib.sha256()
        self.difference: str | None = None  # the first
        plans = {one.sha256: one.plan for one in (build, build.following)}
        self._plan = plans.get(build.sha256)
        self._state: flight.State | None = None
        self._kept, self._kept_is_recorded = NOTHING_KEPT, False
        self._unanswered: list[link.Tick] = []
        for entry in read_recording(path):
            if sha256 := bundle_after(entry):
                self._plan = plans.get(sha256)
            if isinstance(entry, Start):
                self._kept, self._kept_is_recorded = entry.kept, True
            elif isinstance(entry, Exchange):
                self._follow(entry.request.message, entry.reply.message if entry.reply else None)
        if self.steps:
            return
        if self._plan is None:
            raise InputError(path, "was flown with another bundle", "Give the build that flew it.")
        if self.skipped:
            problem = "begins after the board had started, so its periods cannot be run again"
            raise InputError(path, problem, "Record from the start. `audit` can still read it.")
        raise InputError(path, "holds no period that a board answered", "Record a flight.")

    def _follow(self, request: link.Message, reply: link.Message | None) -> None:
        match request, reply:
            case link.Tick() as tick, link.Report() as report:
                self._period(tick, report)
            case link.Tick() as tick, None if tick not in self._unanswered[-1:]:
                self._unanswered.append(tick)
            case link.Lift() | link.Rehearse(carry=0), link.Received():
                self._kept = NOTHING_KEPT

    def _period(self, tick: link.Tick, report: link.Report) -> None:
        unanswered, self._unanswered = self._unanswered, []
        if report.step == 0:
            plan = self._plan
            self._state = flight.start(plan, _cause(report), self._kept) if plan else None
        state = self._state
        if state and state.steps + len(unanswered) == report.step:
            for earlier in unanswered:  # only the replies were lost
                flight.step(state, earlier)
        if state is None or state.steps != report.step:
            self._state, self.skipped = None, self.skipped + 1
            return
        # The board's clock and its upsets are its own, and in no sample.
        state.late = bool(report.findings & Finding.DEADLINE_MISSED)
        if report.findings & Finding.MODE_STATE_BROKEN:
            state.complement = (not state.complement[0], *state.complement[1:])
        again = flight.step(state, tick)
        self._kept, self.steps = state.kept, self.steps + 1
        self.replayed.update(digested(again))
        self.recorded.update(digested(report))
        self.difference = self.difference or self._compare(tick, report, again)

    def _compare(self, tick: link.Tick, recorded: link.Report, again: link.Report) -> str | None:
        # As they go over the link, where numbers are float32 and every NaN is the same.
        sent = link.encode_packet(link.Packet(0, again))
        if sent == link.encode_packet(link.Packet(0, recorded)):
            return None
        ours = (link.decode_packet(sent) or link.Packet(0, again)).message
        pairs = ((x.name, getattr(recorded, x.name), getattr(ours, x.name)) for x in fields(ours))
        name, theirs, own = next(one for one in pairs if repr(one[1]) != repr(one[2]))
        doubt = "" if self._kept_is_recorded else " (if the board started with no bar)"
        place = f"step {recorded.step}, at {tick.now_us / 1e6:g} s,"
        return f"{place} has {name} {theirs}, but the replay gives {own}{doubt}"


def _cause(report: link.Report) -> Restart:
    started = {Event(EventKind.STARTED, cause).word: cause for cause in Restart}
    return next((started[word] for word in report.events if word in started), Restart.POWER_ON)
