"""The mission's own system files as a plant. They say nothing of what happens between samples."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from safehold_offline.model.ideal import evaluate_ideal
from safehold_sim.plants.noise import Dice
from safehold_sim.plants.plant import WheelState
from safehold_sim.scenario.trial import Trial


class SystemPlant:
    """It has no model of a wheel: each stands still, and reports no friction."""

    def __init__(self, trial: Trial, random: Generator) -> None:
        self._mission = mission = trial.build.mission
        self._faults, self._aims = trial.disturbances, iter(trial.aims.values())
        noises = (one for loop in mission.loops for one in loop.system.disturbances.values())
        self._dice = Dice(noises, random, trial.scripted_disturbances)
        self._limits = mission.actuator_limits.outer()
        self.states = list(trial.start)
        self.disturbances: list[float] = []  # those of the last period, loop after loop
        self.wheels = [WheelState(0.0, math.nan) for _ in mission.wheels]
        self._late = trial.late_share > 0  # a command acts from the mission's latency on
        self._commands = self._applied(mission.actuators.default.tolist())

    def aim(self, setpoint: Sequence[float]) -> None:
        self.states = np.add(self.states, next(self._aims).shift).tolist()

    def advance(self, time_s: float, actuators: Sequence[float]) -> list[list[float]]:
        disturbances = self.disturbances = self._dice.roll()
        for position, fault in self._faults:
            if fault.active(time_s):
                disturbances[position] = fault.value
        before, self._commands = self._commands, self._applied(actuators)
        sources = iter(self.states), iter(before), iter(self._commands), iter(disturbances)
        following: list[float] = []
        for loop in self._mission.loops:
            system, delayed = loop.system, loop.delayed_plant if self._late else None
            count = len(system.commands)
            widths = len(system.states), count if delayed else 0, count, len(system.disturbances)
            inputs = [next(one) for one, n in zip(sources, widths, strict=True) for _ in range(n)]
            following += evaluate_ideal(delayed or system.plant, inputs).tolist()
        self.states = following
        return [following]

    def _applied(self, actuators: Sequence[float]) -> list[float]:
        signals = np.array(actuators).clip(*self._limits)
        speeds = [wheel.speed_rad_s for wheel in self.wheels]
        return list(evaluate_ideal(self._mission.applied, [*signals, *speeds]).tolist())
