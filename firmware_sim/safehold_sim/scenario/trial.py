"""One run of a scenario, checked against the mission that it is to fly."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator

from safehold_offline.model.mission import Latency, qualified
from safehold_sim.build import Build
from safehold_sim.plants.hardware import Hardware, Layout
from safehold_sim.plants.own import OwnPlant
from safehold_sim.plants.plant import Plant, Setup
from safehold_sim.plants.spacecraft import SpacecraftPlant
from safehold_sim.plants.system import SystemPlant
from safehold_sim.scenario.schema import BiasFault, DisturbanceFault, Scenario, Spacecraft

BUILT_IN, BASILISK = "built-in", "basilisk"

Scripted = tuple[tuple[int, tuple[float, ...]], ...]  # by position: a value for each first period


@dataclass(frozen=True)
class Aim:
    setpoint: tuple[float, ...]
    shift: tuple[float, ...]  # of the system plant's states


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
    latency: Latency  # the plant's, which may not be the mission's
    aims: dict[int, Aim]  # by step, in order
    scripted_noise: Scripted
    scripted_disturbances: Scripted

    @property
    def delay(self) -> tuple[int, float]:
        """The latency as whole periods, and a share of one more."""
        whole, rest = divmod(self.latency.total_us, self.build.plan.period_us)
        return whole, rest / self.build.plan.period_us

    @property
    def name(self) -> str:
        return self.path.stem if self.run is None else f"{self.path.stem}-{self.run:04d}"

    @property
    def craft(self) -> Spacecraft | None:
        """None unless one of our spacecraft is flown."""
        return None if is_own(self.simulator) else self.scenario.spacecraft

    @property
    def plant_name(self) -> str:
        return self.scenario.plant if self.simulator == BUILT_IN else self.simulator

    def step_at(self, time_s: float) -> int:
        return step_at(self.build, time_s)

    def chances(self) -> list[Generator]:
        """For the plant, and for the sensors."""
        return chances_of(self.scenario.seed, self.run)[:2]

    def make_plant(self, random: Generator) -> Plant:
        plan, period_s, late = self.build.plan, self.build.time_s(1), self.delay[1]
        default = plan.actuators.default.tolist()
        if is_own(self.simulator):
            parameters = dict(self.scenario.parameters)
            setup = Setup(self.start, period_s, parameters, random, late * period_s, tuple(default))
            return OwnPlant(self.simulator, setup, len(plan.wheels))
        if (craft := self.craft) is None:
            return SystemPlant(
                self.build.mission,
                self.start,
                self.disturbances,
                random,
                script=self.scripted_disturbances,
                shifts=[aim.shift for aim in self.aims.values()],
                late=late > 0,
            )
        loops, wheels = [one.name for one in plan.loops], [one.name for one in plan.wheels]
        layout = Layout(loops, wheels, wheel_axes(self.build, craft))
        hardware = Hardware(craft, layout, self.scenario.faults, random, late, default)
        if self.simulator == BUILT_IN:
            return SpacecraftPlant(hardware, self.start, period_s)
        from safehold_sim.plants.basilisk import BasiliskPlant  # an extra, and slow to load

        return BasiliskPlant(hardware, self.start, period_s)


def step_at(build: Build, time_s: float) -> int:
    """The first period that starts at or after this time."""
    return math.ceil(round(time_s * 1e6 / build.plan.period_us, 6))


def is_own(simulator: str) -> bool:
    """Whether it is a user's FILE.py:NAME."""
    return simulator not in (BUILT_IN, BASILISK)


def chances_of(seed: int, run: int | None) -> list[Generator]:
    """For the plant, for the sensors, and for the scenario's dispersed values."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(run or 0,))).spawn(3)


def state_names(build: Build) -> list[str]:
    return qualified([(loop.name, s.name) for loop in build.plan.loops for s in loop.states])


def disturbance_names(build: Build) -> list[str]:
    loops = build.mission.loops
    return qualified([(one.name, name) for one in loops for name in one.system.disturbances])


def wheel_axes(build: Build, craft: Spacecraft) -> Sequence[Sequence[float]]:
    return craft.wheel_axes or build.mission.wheel_axes or np.eye(len(build.plan.loops)).tolist()


def sensor_names(build: Build) -> list[str]:
    wheels = [f"{one.name}.{what}" for what in ("speed", "friction") for one in build.plan.wheels]
    return state_names(build) + wheels
