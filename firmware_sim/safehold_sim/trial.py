"""A scenario, checked against the mission that it is to fly."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from numpy.random import Generator

from safehold_offline.read.sources import Source
from safehold_offline.read.toml import read_toml, suggest
from safehold_runtime.errors import InputError
from safehold_sim.build import Build
from safehold_sim.plants import spacecraft
from safehold_sim.plants.plant import Plant
from safehold_sim.plants.system import SystemPlant
from safehold_sim.scenario import DisturbanceFault, Scenario, Timed

MAX_STEPS = 1_000_000


@dataclass(frozen=True, eq=False)
class Trial:
    name: str
    build: Build
    scenario: Scenario
    steps: int
    start: tuple[float, ...]
    commands: dict[int, int]  # step -> code
    disturbances: tuple[tuple[int, DisturbanceFault], ...]

    def make_plant(self, random: Generator) -> Plant:
        craft, faults = self.scenario.spacecraft, self.scenario.faults
        if craft is None:
            return SystemPlant(self.build.mission, self.start, self.disturbances, random)
        return spacecraft.SpacecraftPlant(craft, [self.start], faults, self.build.time_s(1), random)


def read_trial(path: Path, build: Build) -> Trial:
    scenario = read_toml(Source.at(path), Scenario)
    reader = _Reader(path, build, scenario)
    reader.check_plant()
    reader.check_times()
    reader.check_expectations()
    return Trial(
        path.stem,
        build,
        scenario,
        reader.step_at(scenario.duration_s),
        reader.start(),
        reader.commands(),
        reader.disturbances(),
    )


def qualified(names: Sequence[tuple[str, str]]) -> list[str]:
    """Each (loop, name) as `name`, or as `loop.name` if loops share the name."""
    bare = [name for _, name in names]
    return [name if bare.count(name) == 1 else f"{loop}.{name}" for loop, name in names]


def state_names(build: Build) -> list[str]:
    return qualified([(loop.name, s.name) for loop in build.plan.loops for s in loop.states])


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

    def check_plant(self) -> None:
        scenario, plan = self.scenario, self.build.plan
        parts = {
            "faults.disturbance": (scenario.faults.disturbance, "system"),
            "faults.friction": (scenario.faults.friction, "spacecraft"),
            "faults.anomaly": (scenario.faults.anomaly, "spacecraft"),
            "spacecraft": (scenario.spacecraft, "spacecraft"),
        }
        for place, (given, plant) in parts.items():
            if given and plant != scenario.plant:
                problem = f"the plant {scenario.plant!r} has no use for this"
                raise InputError(self.path, problem, f'Remove it, or set plant = "{plant}".', place)
        if scenario.plant != "spacecraft":
            return
        if scenario.spacecraft is None:
            raise InputError(self.path, "this table is missing", "Add it.", "spacecraft")
        states = [tuple(state.unit for state in loop.states) for loop in plan.loops]
        motors = [signal.unit for signal in plan.actuators.signals]
        if (states, motors, len(plan.wheels)) != (
            [spacecraft.STATE_UNITS],
            [spacecraft.MOTOR_UNIT],
            1,
        ):
            problem = (
                "the spacecraft plant needs a mission with one loop of angle [deg] and rate"
                " [deg/s], one wheel and one motor [mNm]"
            )
            raise InputError(self.path, problem, 'Use plant = "system".', "plant")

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
