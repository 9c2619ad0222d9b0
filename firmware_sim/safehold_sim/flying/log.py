"""A run's log: a heading, one JSON object a period, and the result."""

import io
import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

from safehold_offline.model.mission import qualified
from safehold_runtime import layout
from safehold_runtime.events import Driver, Event, Finding, describe, label_of, mode_name
from safehold_runtime.link import Report
from safehold_runtime.plan import Plan
from safehold_sim.flying.record import Period
from safehold_sim.scenario.trial import Trial

LOG_FORMAT = 2
FORMAT_WITHOUT_BARS = 1  # of boards that kept no bars


class _WholeWrites(io.FileIO):
    def write(self, data: Any, /) -> int:
        start, rest = self.tell(), memoryview(data)
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError:
            self.truncate(start)
            raise
        return self.tell() - start


def open_records(path: Path) -> BinaryIO:
    """A new file with no buffer, in which a full disk leaves no part of a write."""
    return _WholeWrites(path, "w")


def write_line(log: BinaryIO, record: dict[str, object]) -> None:
    log.write(json.dumps(record, separators=(",", ":")).encode() + b"\n")


def heading(trial: Trial) -> dict[str, object]:
    plan = trial.build.plan
    commands = qualified([(loop.name, x.name) for loop in plan.loops for x in loop.commands])
    return {
        "format": LOG_FORMAT,
        "scenario": trial.path.stem,
        "simulated_plant": trial.plant_name,
        "seed": trial.scenario.seed,
        "run": trial.run,
        "drawn": trial.drawn,
        "bundle_sha256": trial.build.sha256.hex(),
        "update_sha256": trial.build.following.sha256.hex() if trial.scenario.update else None,
        "states": trial.build.sample_names,
        "setpoint": [] if trial.truth else [signal.name for signal in plan.setpoint],
        "commands": commands or [signal.name for signal in layout.commands(plan)],
        "actuators": [signal.name for signal in plan.actuators.signals],
        "wheels": [wheel.name for wheel in plan.wheels],
        "channels": trial.build.channel_names,
        "monitors": [one.name for one in plan.classifiers],
    }


def row(trial: Trial, period: int, states: Iterable[float], flown: Period) -> dict[str, object]:
    plan, tick = trial.build.plan, flown.tick
    unusual = {
        "board_fault": trial.board_faults.get(period),
        "lost": flown.report is None,
        "late": flown.late,
        "latency_s": flown.latency_s,
        "update": flown.update,
    }
    return {
        "time_s": trial.build.time_s(period),
        "true": _numbers(states),
        "now_us": tick.now_us,
        "taken_us": tick.taken_us,
        "sensed": _numbers(tick.states),
        "speeds": _numbers(tick.wheel_speeds),
        "frictions": _numbers(tick.wheel_frictions),
        "powered": list(tick.wheels_powered),
        "command": plan.modes.command_names[tick.command],
        **{key: value for key, value in unusual.items() if value},
        **(answer(plan, flown.report) if flown.report else {}),
    }


def answer(plan: Plan, report: Report) -> dict[str, object]:
    """The board's part of a row."""
    return {
        "mode": mode_name(plan, report.mode),
        "armed": bool(report.armed),
        "driver": Driver(report.driver).name.lower(),
        "findings": [str(one.name).lower() for one in Finding(report.findings)],
        "actuators": _numbers(report.actuators),
        "proposed": _numbers(report.proposed),
        "outer": _numbers(report.outer),
        "inner": _numbers(report.inner),
        "verdicts": [label_of(plan, *pair) for pair in enumerate(report.wheels)],
        "events": [describe(Event.from_word(word), plan) for word in report.events],
    }


def _numbers(values: Iterable[float]) -> list[float | str]:
    """Nine digits name a float32 exactly. JSON has no NaN or infinity, so those are text."""
    return [float(f"{value:.9g}") if math.isfinite(value) else str(value) for value in values]
