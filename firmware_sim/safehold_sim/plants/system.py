"""The mission's own system files as a plant. They say nothing of what happens between samples."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.mission import Mission
from safehold_sim.plants.noise import Dice
from safehold_sim.plants.plant import WheelState
from safehold_sim.scenario import DisturbanceFault


class SystemPlant:
    """It has no model of a wheel: each stands still, and reports no friction."""

    def __init__(
        self,
        mission: Mission,
        start: Sequence[float],
        faults: Sequence[tuple[int, DisturbanceFault]],  # by position among all disturbances
        random: Generator,
    ) -> None:
        self._mission, self._faults = mission, faults
        systems = [loop.system for loop in mission.loops]
        self._dice = Dice((one for s in systems for one in s.disturbances.values()), random)
        self._limits = mission.actuator_limits.outer()
        self.states = list(start)
        self.wheels = [WheelState(0.0, math.nan) for _ in mission.wheels]

    def advance(self, time_s: float, actuators: Sequence[float]) -> list[list[float]]:
        disturbances = self._dice.roll()
        for position, fault in self._faults:
            if fault.active(time_s):
                disturbances[position] = fault.value
        signals = np.array(actuators).clip(*self._limits)
        speeds = [wheel.speed_rad_s for wheel in self.wheels]
        commands = evaluate_ideal(self._mission.applied, [*signals, *speeds]).tolist()
        sources = iter(self.states), iter(commands), iter(disturbances)
        following: list[float] = []
        for loop in self._mission.loops:
            system = loop.system
            widths = len(system.states), len(system.commands), len(system.disturbances)
            inputs = [next(one) for one, n in zip(sources, widths, strict=True) for _ in range(n)]
            following += evaluate_ideal(system.plant, inputs).tolist()
        self.states = following
        return [following]
