"""One closed-loop run against a board, in lockstep, and its log."""

import hashlib
import json
import logging
import math
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TextIO

from safehold_runtime.events import Driver, Event, EventKind, WheelStatus, describe, mode_name
from safehold_runtime.ground import Ground, LinkError
from safehold_runtime.link import Report, Tick
from safehold_runtime.port import Port
from safehold_runtime.refusal import BundleRefused
from safehold_sim.trial import Trial, state_names
from safehold_sim.world import Track, World

LOG_FORMAT = 1
_START_PATIENCE_S = 30.0  # a board's process may be starting on a busy machine
_MOST_EVENTS_SHOWN = 12
_SHOWN = {EventKind.DISARMED, EventKind.GUARD_TRIPPED, EventKind.WHEEL_VERDICT}


@dataclass(eq=False)
class Run:
    track: Track
    ticks: list[Tick] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    cut_short: str | None = None  # why

    def events(self) -> list[tuple[int, Event]]:
        return [(one.step, Event.from_word(word)) for one in self.reports for word in one.events]

    def digest(self) -> str:
        """Of the board's commands, modes and wheel verdicts."""
        digest = hashlib.sha256()
        for one in self.reports:
            layout = f">{len(one.actuators)}fH"
            digest.update(struct.pack(layout, *one.actuators, one.mode) + one.wheels)
        return digest.hexdigest()


def fly(trial: Trial, port: Port, log: TextIO, patience_s: float) -> Run:
    """Flash the board, which resets it, and close the loop. A board's failure ends the run."""
    world = World(trial)
    run = Run(world.track())
    write_line(log, _heading(trial))
    try:
        ground = Ground(port, patience_s)
        ground.hello(max(patience_s, _START_PATIENCE_S))
        ground.upload(trial.build.bundle)
        _close_loop(trial, world, ground, run, log)
    except LinkError as error:
        run.cut_short = str(error)
    except BundleRefused as refusal:
        run.cut_short = f"the board refused the bundle: {refusal}"
    run.track = world.track()
    return run


def _close_loop(trial: Trial, world: World, ground: Ground, run: Run, log: TextIO) -> None:
    plan, shown = trial.build.plan, 0
    widths = len(plan.actuators.signals), len(plan.wheels)
    for step in range(trial.steps):
        tick = world.sense()
        report = ground.tick(tick)
        if report.step != step:
            raise LinkError(f"the board restarted: it is at step {report.step}, not {step}")
        if (len(report.actuators), len(report.wheels)) != widths:
            raise LinkError("the board's report does not fit the mission")
        write_line(log, _row(trial, world.states, tick, report))
        world.advance(report.actuators)
        run.ticks.append(tick)
        run.reports.append(report)
        for event in map(Event.from_word, report.events):
            if event.kind in _SHOWN and (shown := shown + 1) <= _MOST_EVENTS_SHOWN:
                logging.getLogger("safehold").info(
                    "  %s, %g s: %s", trial.name, trial.build.time_s(step), describe(event, plan)
                )


def write_line(log: TextIO, record: dict[str, object]) -> None:
    log.write(json.dumps(record, separators=(",", ":")) + "\n")
    log.flush()


def _heading(trial: Trial) -> dict[str, object]:
    plan = trial.build.plan
    return {
        "format": LOG_FORMAT,
        "scenario": trial.name,
        "simulated_plant": trial.scenario.plant,
        "seed": trial.scenario.seed,
        "bundle_sha256": hashlib.sha256(trial.build.bundle).hexdigest(),
        "states": state_names(trial.build),
        "actuators": [signal.name for signal in plan.actuators.signals],
        "wheels": [wheel.name for wheel in plan.wheels],
    }


def _row(trial: Trial, states: Iterable[float], tick: Tick, report: Report) -> dict[str, object]:
    plan = trial.build.plan
    return {
        "time_s": trial.build.time_s(report.step),
        "true": _numbers(states),
        "sensed": _numbers(tick.states),
        "speeds": _numbers(tick.wheel_speeds),
        "frictions": _numbers(tick.wheel_frictions),
        "command": plan.modes.command_names[tick.command],
        "mode": mode_name(plan, report.mode),
        "armed": bool(report.armed),
        "driver": Driver(report.driver).name.lower(),
        "actuators": _numbers(report.actuators),
        "outer": _numbers(report.outer),
        "inner": _numbers(report.inner),
        "verdicts": [WheelStatus.from_byte(byte).label for byte in report.wheels],
        "events": [describe(Event.from_word(word), plan) for word in report.events],
    }


def _numbers(values: Iterable[float]) -> list[float | str]:
    """JSON has no NaN or infinity, so those are written as text."""
    return [value if math.isfinite(value) else str(value) for value in values]
