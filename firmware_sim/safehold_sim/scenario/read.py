"""Reads a scenario, and checks each of its runs against the mission that it is to fly."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from safehold_offline.model.mission import Latency
from safehold_offline.read.sources import Source
from safehold_offline.read.toml import parse_toml, suggest, validated
from safehold_runtime.errors import InputError
from safehold_sim.build import Build
from safehold_sim.plants.hardware import MOTOR_UNIT, STATE_UNITS
from safehold_sim.scenario.dispersion import Draw
from safehold_sim.scenario.schema import BiasFault, DisturbanceFault, Scenario, Timed
from safehold_sim.scenario.trial import (
    BASILISK,
    BUILT_IN,
    Aim,
    Scripted,
    Trial,
    chances_of,
    disturbance_names,
    is_own,
    sensor_names,
    state_names,
    step_at,
    wheel_axes,
)

MAX_STEPS = 1_000_000
_SPACECRAFT_FAULTS = ("friction", "anomaly", "power", "torque")
_UNGUARDED = ("unguarded_hard_limits", "unguarded_fine_limits")
_LONGEST_LATENCY = 100  # periods
_UNIT_TOLERANCE = 0.01


def read_trials(
    path: Path,
    build: Build,
    simulator: str = BUILT_IN,
    runs: Iterable[int | None] = (None,),
    seed: int | None = None,
) -> list[Trial]:
    """A run depends on the seed and its own number alone. Outside a campaign, that is 0."""
    content = parse_toml(Source.at(path)) | ({} if seed is None else {"seed": seed})
    seed = content.get("seed", 0)
    if type(seed) is not int or seed < 0:
        raise InputError(path, "this must be a whole number from 0", "Correct it.", "seed")
    return [_trial(path, content, build, simulator, run, seed) for run in runs]


def _trial(
    path: Path, content: dict[str, Any], build: Build, simulator: str, run: int | None, seed: int
) -> Trial:
    draw = Draw(path, chances_of(seed, run)[2])
    try:
        scenario = validated(Source.at(path), draw.settle(content), Scenario)
        reader = _Reader(path, build, scenario)
        reader.check_plant(simulator)
        reader.check_times()
        reader.check_expectations()
        return Trial(
            path,
            run,
            build,
            scenario,
            draw.drawn,
            simulator,
            reader.step_at(scenario.duration_s),
            reader.start(),
            reader.commands(),
            reader.board_faults(),
            reader.disturbances(),
            reader.biases(),
            reader.latency(simulator),
            reader.aims(simulator),
            reader.scripted("noise", state_names(build)),
            reader.scripted("disturbance", disturbance_names(build)),
        )
    except InputError as error:
        if not (run and draw.drawn):
            raise
        problem = f"as drawn for run {run}, {error.problem}"
        raise InputError(path, problem, error.remedy, error.place) from error


@dataclass(frozen=True)
class _Reader:
    path: Path
    build: Build
    scenario: Scenario

    def step_at(self, time_s: float) -> int:
        return step_at(self.build, time_s)

    def position(self, name: str, choices: Sequence[str], place: str) -> int:
        if name not in choices:
            problem = f"the mission has no {name!r}"
            shared = [one for one in choices if one.endswith(f".{name}")]
            remedy = f"Say which: {', '.join(shared)}." if shared else suggest(name, list(choices))
            raise InputError(self.path, problem, remedy, place)
        return choices.index(name)

    def start(self) -> tuple[float, ...]:
        initial = [loop.system.initial for loop in self.build.mission.loops]
        values = [float(low + high) / 2 for box in initial for low, high in box.ranges]
        for name, value in self.scenario.start.items():
            values[self.position(name, state_names(self.build), "start")] = value
        return tuple(values)

    def commands(self) -> dict[int, int]:
        codes: dict[int, int] = {}
        for number, command in enumerate(self.scenario.commands, 1):
            place, step = f"commands[{number}]", self.step_at(command.at_s)
            if step in codes:
                problem = "a period has room for one command only"
                raise InputError(self.path, problem, "Send this one a period later.", place)
            codes[step] = self.position(command.name, self.build.plan.modes.command_names, place)
        return codes

    def disturbances(self) -> tuple[tuple[int, DisturbanceFault], ...]:
        names = disturbance_names(self.build)
        return tuple(
            (self.position(fault.name, names, f"faults.disturbance[{number}]"), fault)
            for number, fault in enumerate(self.scenario.faults.disturbance, 1)
        )

    def biases(self) -> tuple[tuple[int, BiasFault], ...]:
        return tuple(
            (self.position(fault.name, sensor_names(self.build), f"faults.bias[{number}]"), fault)
            for number, fault in enumerate(self.scenario.faults.bias, 1)
        )

    def scripted(self, key: str, names: list[str]) -> Scripted:
        series = getattr(self.scenario.script, key).items()
        return tuple((self.position(name, names, f"script.{key}"), x) for name, x in series)

    def latency(self, simulator: str) -> Latency:
        stated, period_us = self.build.mission.latency, self.build.plan.period_us
        if self.scenario.latency is None:
            return stated
        latency = Latency(*(round(seconds * 1e6) for _, seconds in self.scenario.latency))
        if latency.total_us > _LONGEST_LATENCY * period_us:
            problem = f"this is over {_LONGEST_LATENCY} periods"
            raise InputError(self.path, problem, "Give it in seconds.", "latency")
        parted = latency.total_us % period_us not in (0, stated.total_us)
        if parted and self._is_system(simulator):
            problem = "the system plant can part a period only at the mission's own latency"
            remedy = "Give whole periods, with or without the mission's latency on top."
            raise InputError(self.path, problem, remedy, "latency")
        return latency

    def aims(self, simulator: str) -> dict[int, Aim]:
        names, states = [one.name for one in self.build.plan.setpoint], state_names(self.build)
        aims: dict[int, Aim] = {}
        last, last_step = (0.0,) * len(names), -1
        for number, change in enumerate(self.scenario.setpoints, 1):
            place, step = f"setpoints[{number}]", self.step_at(change.at_s)
            if not names:
                problem = "the mission has no set-point"
                raise InputError(self.path, problem, "Name its values in the mission.", place)
            values, shift = list(last), [0.0] * len(states)
            for name, value in change.to.items():
                values[self.position(name, names, f"{place}.to")] = value
            for name, value in change.shift.items():
                shift[self.position(name, states, f"{place}.shift")] = value
            if step <= last_step:
                problem, remedy = "this is not later than the one before", "Move it."
            elif np.array_equal(np.array(values, np.float32), np.array(last, np.float32)):
                problem, remedy = "this changes nothing", "Give another value."
            elif self._is_system(simulator) and not change.shift:
                problem = "a system file does not say what a set-point does to its states"
                remedy = "Say it under shift."
            elif change.shift and not self._is_system(simulator):
                problem, remedy = "only the system plant takes a shift", "Remove it."
            else:
                last, last_step = tuple(values), step
                aims[step] = Aim(last, tuple(shift))
                continue
            raise InputError(self.path, problem, remedy, place)
        return aims

    def _is_system(self, simulator: str) -> bool:
        return simulator == BUILT_IN and self.scenario.plant == "system"

    def board_faults(self) -> dict[int, str]:
        faults = {self.step_at(one.at_s): one.does for one in self.scenario.faults.board}
        if len(faults) < len(self.scenario.faults.board):
            problem = "a period has room for one of these only"
            raise InputError(self.path, problem, "Move one a period later.", "faults.board")
        return faults

    def check_plant(self, simulator: str) -> None:
        """What a plant would ignore is refused."""
        scenario, faults = self.scenario, dict(self.scenario.faults)
        needs = {f"faults.{kind}": "spacecraft" for kind in _SPACECRAFT_FAULTS if faults[kind]}
        needs |= {"faults.disturbance": "system"} if faults["disturbance"] else {}
        needs |= {"script.disturbance": "system"} if scenario.script.disturbance else {}
        if is_own(simulator):
            for place in needs:
                remedy = "Model the fault in the plant, and set it under [parameters]."
                raise InputError(self.path, "your own plant cannot be given this", remedy, place)
            return
        if scenario.parameters:
            problem = "these are for a plant of your own"
            raise InputError(self.path, problem, "Give --plant FILE.py:NAME.", "parameters")
        for place, plant in (needs | {"spacecraft": scenario.spacecraft and "spacecraft"}).items():
            if plant not in (None, scenario.plant):
                problem = f"the plant {scenario.plant!r} has no use for this"
                way = f'set plant = "{plant}"'
                if plant == "spacecraft" and not self._is_spacecraft():
                    way = "model it in a plant of your own, and give that with --plant"
                raise InputError(self.path, problem, f"Remove it, or {way}.", place)
        if scenario.plant == "spacecraft":
            self._check_spacecraft()
        elif simulator == BASILISK:
            remedy = 'Set plant = "spacecraft", or leave --plant out.'
            raise InputError(self.path, "Basilisk simulates only spacecraft", remedy, "plant")

    def _is_spacecraft(self) -> bool:
        plan = self.build.plan
        axes, wheels = len(plan.loops), len(plan.wheels)
        states = [tuple(state.unit for state in loop.states) for loop in plan.loops]
        motors = [signal.unit for signal in plan.actuators.signals]
        fitting = [STATE_UNITS] * axes, [MOTOR_UNIT] * wheels
        return axes in (1, 3) and wheels > 0 and (states, motors) == fitting

    def _check_spacecraft(self) -> None:
        craft, faults, plan = self.scenario.spacecraft, self.scenario.faults, self.build.plan
        if not self._is_spacecraft():
            problem = (
                "the spacecraft plant needs a mission with one or three axes, each a loop of angle"
                " [deg] and rate [deg/s], and one motor [mNm] for each of its wheels"
            )
            remedy = 'Use plant = "system", or give a plant of your own with --plant.'
            raise InputError(self.path, problem, remedy, "plant")
        if craft is None:
            raise InputError(self.path, "this table is missing", "Add it.", "spacecraft")
        axes, wheels, spins = len(plan.loops), len(plan.wheels), wheel_axes(self.build, craft)
        if len(spins) != wheels or any(
            len(one) != axes or abs(math.hypot(*one) - 1) > _UNIT_TOLERANCE for one in spins
        ):
            problem = f"each of the {wheels} wheels needs an axis: {axes} numbers, of length 1"
            remedy = "Give them here, or in the mission with an [allocation]."
            raise InputError(self.path, problem, remedy, "spacecraft.wheel_axes")
        if self.scenario.setpoints and len(plan.setpoint) not in (0, axes):
            problem = "a spacecraft's set-point is an attitude, with one value for each axis"
            raise InputError(self.path, problem, "Use a plant of your own.", "setpoints")
        counts = {"inertia_kg_m2": (axes, "axes"), "wheel_speed_rad_s": (wheels, "wheels")}
        for key, (count, what) in counts.items():
            if (given := len(getattr(craft, key))) not in (1, count):
                remedy = f"Give one value, or one for each of the mission's {count} {what}."
                raise InputError(self.path, f"has {given} values", remedy, f"spacecraft.{key}")
        for kind in _SPACECRAFT_FAULTS:
            key, owners = ("loop", plan.loops) if kind == "torque" else ("wheel", plan.wheels)
            for number, fault in enumerate(getattr(faults, kind), 1):
                if (name := getattr(fault, key)) is not None:
                    self.position(name, [one.name for one in owners], f"faults.{kind}[{number}]")

    def check_times(self) -> None:
        """A fault that never acts would let a scenario pass for the wrong reason."""
        scenario, steps = self.scenario, self.step_at(self.scenario.duration_s)
        if not 1 <= steps <= MAX_STEPS:
            problem = f"this is {steps:,} periods"
            raise InputError(self.path, problem, f"Fly 1 to {MAX_STEPS:,}.", "duration_s")
        lists = {f"faults.{kind}": faults for kind, faults in scenario.faults}
        lists |= {"commands": scenario.commands, "setpoints": scenario.setpoints}
        if update := scenario.update:
            last_s = update.at_s if update.activate_at_s is None else update.activate_at_s
            if last_s < update.at_s or self.step_at(last_s) >= steps:
                remedy = "Stage it and then activate it, both before the run's end."
                raise InputError(self.path, "these times cannot be kept", remedy, "update")
        entries = {f"{key}[{n}]": x for key in lists for n, x in enumerate(lists[key], 1)}
        places = [*(key for key in lists if lists[key]), *entries]
        for place in scenario.expect.may_have_no_effect:
            if place not in places:
                problem, remedy = f"the scenario has no {place!r}", suggest(place, places)
                raise InputError(self.path, problem, remedy, "expect.may_have_no_effect")
        for place, entry in entries.items():
            step = self.step_at(entry.at_s)
            if step >= steps:
                problem, remedy = "this comes after the run's end", "Make it earlier"
            elif isinstance(entry, Timed) and not entry.active(self.build.time_s(step)):
                problem, remedy = "this is over before a period starts", "Make it longer"
            else:
                continue
            if not scenario.expect.allows_no_effect(place):
                remedy += f", or list {place!r} in expect.may_have_no_effect."
                raise InputError(self.path, problem, remedy, place)
        for key, series in scenario.script:
            for name, values in series.items():
                if len(values) > steps:
                    problem = f"{name} has {len(values):,} values, and the run {steps:,} periods"
                    remedy = "Remove the rest, or make the run longer."
                    raise InputError(self.path, problem, remedy, f"script.{key}")

    def check_expectations(self) -> None:
        expect, plan = self.scenario.expect, self.build.plan
        for mode in expect.modes:
            self.position(mode, plan.modes.mode_names, "expect.modes")
        if expect.final_mode is not None:
            self.position(expect.final_mode, plan.modes.mode_names, "expect.final_mode")
        for wheel in expect.verdicts:
            self.position(wheel, [one.name for one in plan.wheels], "expect.verdicts")
        fine, slews = any(loop.fine for loop in self.build.mission.loops), self.scenario.setpoints
        pointless = {
            "the mission has no fine limits": ("fine_limits", "unguarded_fine_limits") * (not fine),
            "the set-point never changes": ("longest_slew_s",) * (not slews),
            "with no guard, nothing tells when a slew is over": _UNGUARDED * bool(slews),
        }
        for problem, keys in pointless.items():
            for key in (key for key in keys if getattr(expect, key)):
                raise InputError(self.path, problem, "Remove it.", f"expect.{key}")
