"""Replays a log's samples through the flight step, and compares the answers with the board's."""

import hashlib
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from safehold_offline.read.bench_log import LOG_REMEDY, log_records
from safehold_runtime import flight
from safehold_runtime.circuit import Circuit
from safehold_runtime.errors import InputError
from safehold_runtime.events import Event, EventKind, Restart, describe
from safehold_runtime.kept import NOTHING_KEPT
from safehold_runtime.link import Tick
from safehold_runtime.plan import Bars, Plan
from safehold_runtime.recording import is_recording
from safehold_sim.build import Build, read_build
from safehold_sim.flying.log import FORMAT_WITHOUT_BARS, LOG_FORMAT, answer
from safehold_sim.flying.record import digested
from safehold_sim.replay_recording import RecordedFlight
from safehold_sim.scenario.schema import RESTARTING


class _Row(BaseModel):
    now_us: Annotated[int, Field(ge=0)]
    taken_us: Annotated[int, Field(ge=0)]
    sensed: list[float]
    speeds: list[float]
    frictions: list[float]
    powered: list[Literal[0, 1]]
    command: str
    board_fault: str | None = None
    lost: bool = False
    update: str | None = None
    findings: list[str] = []
    events: list[str] = []


@dataclass(frozen=True)
class Replay:
    steps: int
    digest: str
    logged_digest: str | None  # None if the log ends early, as when the bench was killed
    difference: str | None  # the first
    skipped: int = 0  # periods of a recording that lacks their start, or that another bundle flew


def replay_log(folder: Path, log: Path, trust: Path, update: Path | None = None) -> Replay:
    """Of a log or a recording. Raises `BundleRefused` or `Rejected` as `fly_scenarios` does."""
    build = read_build(folder, trust, update)
    if is_recording(log):
        flown = RecordedFlight(build, log)
        digests = flown.replayed.hexdigest(), flown.recorded.hexdigest()
        return Replay(flown.steps, *digests, flown.difference, flown.skipped)
    plan, following, kept = build.plan, build.following.plan, NOTHING_KEPT
    sha256 = hashlib.sha256()
    steps, answered, logged, difference = 0, False, None, None
    with closing(log_records(log)) as records:
        heading = next(records, (0, {}))[1]
        _require_heading(log, heading, build)
        if forgets := heading["format"] == FORMAT_WITHOUT_BARS:
            plan, following = _without_bars(plan), _without_bars(following)
        state = flight.start(plan)
        for line, record in records:
            if isinstance(result := record.get("result"), dict):
                logged = str(result.get("digest"))
                continue
            row, steps = _row(log, line, record, plan), steps + 1
            if row.board_fault in RESTARTING:
                state = flight.start(plan, kept=kept)
            if row.update == "activated":
                state = flight.start(following, kept=kept)
            elif row.board_fault == "flip a bit":
                state.complement = (not state.complement[0], *state.complement[1:])
            if not row.lost:
                # Two things are the board's own, and in no sample: its clock, and why it started.
                if state.steps == 0:
                    state.cause = _restart_cause(row, plan)
                state.late = "deadline_missed" in row.findings
                tick = _tick(row, plan)
                if forgets and "mode_state_broken" in row.findings:
                    tick = replace(tick, command=0)
                report, answered = flight.step(state, tick), True
                kept = state.kept = NOTHING_KEPT if forgets else state.kept
                sha256.update(digested(report))
                difference = difference or _difference(line, record, answer(plan, report))
    replayed = sha256.hexdigest()
    if not answered:
        raise InputError(log, "holds no period that a board answered", "Fly the scenario again.")
    if logged not in (None, replayed):
        difference = difference or "the digest is not the one in the log's result"
    return Replay(steps, replayed, logged, difference)


def _without_bars(plan: Plan) -> Plan:
    return replace(plan, bars=Bars(Circuit(len(plan.modes.circuit.latches)), ()))


def _require_heading(log: Path, heading: dict[str, Any], build: Build) -> None:
    formats = FORMAT_WITHOUT_BARS, LOG_FORMAT
    if heading.get("format") not in formats or "bundle_sha256" not in heading:
        raise InputError(log, f"is not a log of format {formats[0]} or {formats[1]}", LOG_REMEDY)
    if heading["bundle_sha256"] != build.sha256.hex():
        raise InputError(log, "was flown with another bundle", "Give the build that flew it.")
    if heading.get("update_sha256") not in (None, build.following.sha256.hex()):
        raise InputError(log, "was flown with another update", "Give that one with --update.")


def _row(log: Path, line: int, record: dict[str, Any], plan: Plan) -> _Row:
    try:
        row = _Row.model_validate(record)
    except ValidationError as error:
        problem = f"{error.errors()[0]['loc'][0]!r} is missing or wrong"
        raise InputError(log, problem, LOG_REMEDY, f"line {line}") from error
    if row.command not in plan.modes.command_names:
        problem = f"the mission has no command {row.command!r}"
        raise InputError(log, problem, LOG_REMEDY, f"line {line}")
    return row


def _restart_cause(row: _Row, plan: Plan) -> Restart:
    told = (one for one in Restart if describe(Event(EventKind.STARTED, one), plan) in row.events)
    return next(told, Restart.POWER_ON)


def _tick(row: _Row, plan: Plan) -> Tick:
    with np.errstate(over="ignore"):
        sensed, speeds, frictions = (
            tuple(np.array(x, np.float32).tolist()) for x in (row.sensed, row.speeds, row.frictions)
        )
    command = plan.modes.command_names.index(row.command)
    return Tick(row.now_us, command, row.taken_us, sensed, speeds, frictions, bytes(row.powered))


def _difference(line: int, logged: dict[str, Any], replayed: dict[str, object]) -> str | None:
    for key, value in replayed.items():
        if logged.get(key) != value:
            return f"line {line} has {key} {logged.get(key)}, but the replay gives {value}"
    return None
