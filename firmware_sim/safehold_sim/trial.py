"""One run of a scenario, checked against the mission that it is to fly."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from safehold_offline.read.sources import Source
from safehold_offline.read.toml import parse_toml, suggest, validated
from safehold_runtime.errors import InputError
from safehold_sim.build import Build
from safehold_sim.dispersion import Draw
from safehold_sim.plants.axis import MOTOR_UNIT, STATE_UNITS, Axis
from safehold_sim.plants.own import OwnPlant
from safehold_sim.plants.plant import Plant, Setup
from safehold_sim.plants.spacecraft import SpacecraftPlant
from safehold_sim.plants.system import SystemPlant
from safehold_sim.scenario import BiasFault, DisturbanceFault, Scenario, Spacecraft, Timed

BUILT_IN, BASILISK = "built-in", "basilisk"  # any other simulator is a user's FILE.py:NAME
MAX_STEPS = 1_000_000
_SPACECRAFT_FAULTS = ("friction", "anomaly", "power", "torque")


@dataclass(frozen=True, eq=False)
class Trial:
    path: Path
    run: int | None  # its number in a campaign
    build: Build
    scenario: Scenario
    drawn: dict[str, object]
    simulator: str
    steps: int
    start: tuple[float, ...]
    commands: dict[int, int]  # step -> code
    board_faults: dict[int, str]  # step -> what it does
    disturbances: tuple[tuple[int, DisturbanceFault], ...]  # by position among all disturbances
    biases: tuple[tuple[int, BiasFault], ...]  # by position among `sensor_names`

    @property
    def name(self) -> str:
        return self.path.stem if self.run is None else f"{self.path.stem}-{self.run:04d}"

    @property
    def craft(self) -> Spacecraft | None:
        """None unless one of our spacecraft is flown."""
        return self.scenario.spacecraft if self.simulator in (BUILT_IN, BASILISK) else None

    @property
    def plant_name(self) -> str:
        return self.scenario.plant if self.simulator == BUILT_IN else self.simulator

    def chances(self) -> list[Generator]:
        """For the plant, and for the sensors."""
        return _chances(self.scenario.seed, self.run)[:2]

    def make_plant(self, random: Generator) -> Plant:
        plan, period_s = self.build.plan, self.build.time_s(1)
        if self.simulator not in (BUILT_IN, BASILISK):
            setup = Setup(self.start, period_s, dict(self.scenario.parameters), random)
            return OwnPlant(self.simulator, setup, len(plan.wheels))
        if (craft := self.craft) is None:
            return SystemPlant(self.build.mission, self.start, self.disturbances, random)
        axes = [
            Axis(craft, index, (loop.name, wheel.name), self.scenario.faults, random)
            for index, (loop, wheel) in enumerate(zip(plan.loops, plan.wheels, strict=True))
        ]
        if self.simulator == BUILT_IN:
            return SpacecraftPlant(craft, axes, self.start, period_s)
        from safehold_sim.plants.basilisk import BasiliskPlant  # an extra, and slow to load

        return BasiliskPlant(craft, axes, self.start, period_s)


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


def _chances(seed: int, run: int | None) -> list[Generator]:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(run or 0,))).spawn(3)


def _trial(
    path: Path, content: dict[str, Any], build: Build, simulator: str, run: int | None, seed: int
) -> Trial:
    draw = Draw(path, _chances(seed, run)[2])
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
        )
    except InputError as error:
        if not (run and draw.drawn):
            raise
        problem = f"as drawn for run {run}, {error.problem}"
        raise InputError(path, problem, error.remedy, error.place) from error


def qualified(names: Sequence[tuple[str, str]]) -> list[str]:
    """Each (loop, name) as `name`, or as `loop.name` if loops share the name."""
    bare = [name for _, name in names]
    return [name if bare.count(name) == 1 else f"{loop}.{name}" for loop, name in names]


def state_names(build: Build) -> list[str]:
    return qualified([(loop.name, s.name) for loop in build.plan.loops for s in loop.states])


def sensor_names(build: Build) -> list[str]:
    wheels = [f"{one.name}.{what}" for what in ("speed", "friction") for one in build.plan.wheels]
    return state_names(build) + wheels


@dataclass(frozen=True)
class _Reader:
    path: Path
    build: Build
    scenario: Scenario

    def step_at(self, time_s: float) -> int:
        """The first period that starts at or after this time."""
        return math.ceil(round(time_s * 1e6 / self.build.plan.period_us, 6))

    def position(self, name: str, choices: Sequence[str], place: str) -> int:
        if name not in choices:
            problem = f"the mission has no {name!r}"
            raise InputError(self.path, problem, suggest(name, list(choices)), place)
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
        loops = self.build.mission.loops
        names = qualified([(one.name, name) for one in loops for name in one.system.disturbances])
        return tuple(
            (self.position(fault.name, names, f"faults.disturbance[{number}]"), fault)
            for number, fault in enumerate(self.scenario.faults.disturbance, 1)
        )

    def biases(self) -> tuple[tuple[int, BiasFault], ...]:
        return tuple(
            (self.position(fault.name, sensor_names(self.build), f"faults.bias[{number}]"), fault)
            for number, fault in enumerate(self.scenario.faults.bias, 1)
        )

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
        if simulator not in (BUILT_IN, BASILISK):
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
                raise InputError(self.path, problem, f'Remove it, or set plant = "{plant}".', place)
        if scenario.plant == "spacecraft":
            self._check_spacecraft()
        elif simulator == BASILISK:
            remedy = 'Set plant = "spacecraft", or leave --plant out.'
            raise InputError(self.path, "Basilisk simulates only spacecraft", remedy, "plant")

    def _check_spacecraft(self) -> None:
        craft, faults, plan = self.scenario.spacecraft, self.scenario.faults, self.build.plan
        if craft is None:
            raise InputError(self.path, "this table is missing", "Add it.", "spacecraft")
        axes = len(plan.loops)
        states = [tuple(state.unit for state in loop.states) for loop in plan.loops]
        motors = [signal.unit for signal in plan.actuators.signals]
        fitting = [STATE_UNITS] * axes, [MOTOR_UNIT] * axes, axes
        if axes not in (1, 3) or (states, motors, len(plan.wheels)) != fitting:
            problem = (
                "the spacecraft plant needs a mission with one or three axes, each a loop of angle"
                " [deg] and rate [deg/s], one wheel and one motor [mNm]"
            )
            raise InputError(self.path, problem, 'Use plant = "system".', "plant")
        for key in ("inertia_kg_m2", "wheel_speed_rad_s"):
            if (given := len(getattr(craft, key))) not in (1, axes):
                remedy = f"Give one value, or one for each of the mission's {axes} axes."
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
        for place, entries in (lists | {"commands": scenario.commands}).items():
            for number, entry in enumerate(entries, 1):
                step = self.step_at(entry.at_s)
                if step >= steps:
                    problem, remedy = "this comes after the run's end", "Make it earlier."
                elif isinstance(entry, Timed) and not entry.active(self.build.time_s(step)):
                    problem, remedy = "this is over before a period starts", "Make it longer."
                else:
                    continue
                raise InputError(self.path, problem, remedy, f"{place}[{number}]")

    def check_expectations(self) -> None:
        expect, plan = self.scenario.expect, self.build.plan
        for mode in expect.modes:
            self.position(mode, plan.modes.mode_names, "expect.modes")
        if expect.final_mode is not None:
            self.position(expect.final_mode, plan.modes.mode_names, "expect.final_mode")
        for wheel in expect.verdicts:
            self.position(wheel, [one.name for one in plan.wheels], "expect.verdicts")
        if expect.fine_limits and not any(loop.fine for loop in self.build.mission.loops):
            problem = "the mission has no fine limits"
            raise InputError(self.path, problem, "Remove it.", "expect.fine_limits")
