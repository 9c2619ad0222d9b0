"""One run of a scenario in its mission's terms: times become periods, and names positions."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.random import Generator

from safehold_offline.model.mission import Latency
from safehold_offline.read.syntax import suggest
from safehold_runtime.errors import InputError
from safehold_sim.build import Build
from safehold_sim.scenario.described import DescribedScenario
from safehold_sim.scenario.schema import (
    BiasFault,
    DisturbanceFault,
    Scenario,
    Spacecraft,
    WatchScenario,
)
from safehold_sim.scenario.truth import Truth, truth_of

BUILT_IN, BASILISK = "built-in", "basilisk"
_LONGEST_LATENCY = 100  # periods

_Value = TypeVar("_Value")
_Named = TypeVar("_Named", BiasFault, DisturbanceFault)


class Aim(NamedTuple):
    setpoint: tuple[float, ...]
    shift: tuple[float, ...]  # of the system plant's states


@dataclass(eq=False)
class Trial:
    """Raises `InputError` for a name that the mission lacks, or for times that clash."""

    path: Path
    run: int | None  # its number in a campaign
    build: Build
    scenario: Scenario | DescribedScenario | WatchScenario
    drawn: dict[str, object]
    simulator: str

    def __post_init__(self) -> None:
        build, scenario, script = self.build, self.scenario, self.scenario.script
        states, disturbances = build.state_names, build.disturbance_names
        self.name = self.path.stem + ("" if self.run is None else f"-{self.run:04d}")
        self.is_own = self.simulator not in (BUILT_IN, BASILISK)  # a user's FILE.py:NAME
        self.plant_name = scenario.plant if self.simulator == BUILT_IN else self.simulator
        self.periods = self.period_at(scenario.duration_s)
        initial = (ends for loop in build.mission.loops for ends in loop.system.initial.ranges)
        middle = [float(low + high) / 2 for low, high in initial]
        self.craft: Spacecraft | None = None  # as a scenario for loops states it
        self.truth: Truth | None = None  # of a spacecraft that the mission describes
        self.start = tuple(middle)
        if isinstance(scenario, Scenario):
            self.craft = None if self.is_own else scenario.spacecraft
            self.start = self._changed(middle, scenario.start, states, "start")
        elif isinstance(scenario, DescribedScenario) and (described := build.mission.spacecraft):
            random = chances(scenario.seed, self.run).truth
            self.truth = truth_of(self.path, described, scenario, random, self.period_at)
        self.commands = self._commands()
        self.board_faults = {self.period_at(one.at_s): one.does for one in scenario.faults.board}
        if len(self.board_faults) < len(scenario.faults.board):
            problem = "a period has room for one of these only"
            raise InputError(self.path, problem, "Move one a period later.", "faults.board")
        self.disturbances = self._placed(scenario.faults.disturbance, disturbances, "disturbance")
        self.biases = self._placed(scenario.faults.bias, build.sensor_names, "bias")
        self.spoilt = [
            (self._struck(one.states, f"faults.sensor[{n}].states"), one)
            for n, one in enumerate(scenario.faults.sensor, 1)
        ]
        self.latency = self._latency()  # the plant's, which may not be the mission's
        self.late_periods, late_us = divmod(self.latency.total_us, build.plan.period_us)
        self.late_share = late_us / build.plan.period_us  # of one more period
        self.aims = self._aims()
        self.slews = set(self.truth.slews if self.truth else self.aims)  # that are not proved
        self.channels = self._positions(scenario.channels, build.channel_names, "channels")
        self.scripted_noise = self._positions(script.noise, states, "script.noise")
        self.scripted_disturbances = self._positions(
            script.disturbance, disturbances, "script.disturbance"
        )

    def period_at(self, time_s: float) -> int:
        """The first that starts at or after this time."""
        return math.ceil(round(time_s * 1e6 / self.build.plan.period_us, 6))

    def wheel_axes(self, craft: Spacecraft) -> Sequence[Sequence[float]]:
        mission = self.build.mission
        return craft.wheel_axes or mission.wheel_axes or np.eye(len(mission.loops)).tolist()

    def position(self, name: str, choices: Sequence[str], place: str) -> int:
        if name not in choices:
            shared = [one for one in choices if one.endswith(f".{name}")]
            remedy = f"Say which: {', '.join(shared)}." if shared else suggest(name, list(choices))
            raise InputError(self.path, f"the mission has no {name!r}", remedy, place)
        return choices.index(name)

    def _positions(
        self, named: Mapping[str, _Value], names: Sequence[str], place: str
    ) -> dict[int, _Value]:
        return {self.position(name, names, place): value for name, value in named.items()}

    def _changed(
        self, values: Iterable[float], named: Mapping[str, float], names: Sequence[str], place: str
    ) -> tuple[float, ...]:
        return tuple((dict(enumerate(values)) | self._positions(named, names, place)).values())

    def _placed(
        self, faults: Sequence[_Named], names: Sequence[str], kind: str
    ) -> list[tuple[int, _Named]]:
        numbered = enumerate(faults, 1)
        return [(self.position(x.name, names, f"faults.{kind}[{n}]"), x) for n, x in numbered]

    def _struck(self, named: Sequence[str] | None, place: str) -> list[int]:
        """Among the sensors' values. A name such as `rate` stands for all that start with it."""
        names, states = self.build.sensor_names, len(self.build.sample_names)
        if named is None:
            whole = range(len(names) if self.truth or not states else states)
            return [n for n in whole if not (self.truth and names[n].startswith("target."))]
        groups = [name.partition(".")[0] for name in names]
        for name in named:
            self.position(name, list(dict.fromkeys(groups + names)), place)
        return [n for n, name in enumerate(names) if name in named or groups[n] in named]

    def _commands(self) -> dict[int, int]:
        """Their codes, by period."""
        codes: dict[int, int] = {}
        for number, command in enumerate(self.scenario.commands, 1):
            place, period = f"commands[{number}]", self.period_at(command.at_s)
            if period in codes:
                problem = "a period has room for one command only"
                raise InputError(self.path, problem, "Send this one a period later.", place)
            codes[period] = self.position(command.name, self.build.plan.modes.command_names, place)
        return codes

    def _latency(self) -> Latency:
        stated, period_us = self.build.mission.latency, self.build.plan.period_us
        if self.scenario.latency is None:
            return stated
        latency = Latency(*(round(seconds * 1e6) for _, seconds in self.scenario.latency))
        if latency.total_us > _LONGEST_LATENCY * period_us:
            problem = f"this is over {_LONGEST_LATENCY} periods"
            raise InputError(self.path, problem, "Give it in seconds.", "latency")
        if latency.total_us % period_us not in (0, stated.total_us) and self.plant_name == "system":
            problem = "the system plant can part a period only at the mission's own latency"
            remedy = "Give whole periods, with or without the mission's latency on top."
            raise InputError(self.path, problem, remedy, "latency")
        return latency

    def _aims(self) -> dict[int, Aim]:
        """By period, in order."""
        names, states = [one.name for one in self.build.plan.setpoint], self.build.state_names
        aims: dict[int, Aim] = {}
        last, is_system = (0.0,) * len(names), self.plant_name == "system"
        for number, change in enumerate(self.scenario.setpoints, 1):
            place, period = f"setpoints[{number}]", self.period_at(change.at_s)
            if self.truth or not names:
                remedy = "Use [[targets]]." if self.truth else "Name its values in the mission."
                raise InputError(self.path, "the mission has no set-point", remedy, place)
            values = self._changed(last, change.to, names, f"{place}.to")
            shift = self._changed([0.0] * len(states), change.shift, states, f"{place}.shift")
            if period <= next(reversed(aims), -1):
                problem, remedy = "this is not later than the one before", "Move it."
            elif np.array_equal(np.array(values, np.float32), np.array(last, np.float32)):
                problem, remedy = "this changes nothing", "Give another value."
            elif is_system and not change.shift:
                problem = "a system file does not say what a set-point does to its states"
                remedy = "Say it under shift."
            elif change.shift and not is_system:
                problem, remedy = "only the system plant takes a shift", "Remove it."
            else:
                last, aims[period] = values, Aim(values, shift)
                continue
            raise InputError(self.path, problem, remedy, place)
        return aims


class Chances(NamedTuple):
    plant: Generator
    sensors: Generator
    dispersion: Generator
    truth: Generator


def chances(seed: int, run: int | None) -> Chances:
    root = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(run or 0,)))
    return Chances(*root.spawn(len(Chances._fields)))
