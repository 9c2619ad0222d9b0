"""Simulated sensors: the mission's noise on the plant's true values, and a scenario's faults."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from safehold_runtime.link import Tick
from safehold_sim.plants.noise import Dice
from safehold_sim.plants.plant import WheelState
from safehold_sim.scenario.trial import Trial


class Sensors:
    def __init__(self, trial: Trial, random: Generator) -> None:
        loops, noise = trial.build.mission.loops, trial.scenario.wheel_noise
        self._trial, self._random = trial, random
        noises = (one for loop in loops for one in loop.system.sensor_noise)
        self._dice = Dice(noises, random, trial.scripted_noise)
        self._setpoint = (0.0,) * len(trial.build.plan.setpoint)
        wheels = len(trial.build.plan.wheels)
        self._wheel_noise = np.repeat((noise.speed_rad_s, noise.friction_mNm), wheels)
        self._last_good: Tick | None = None

    def read(self, period: int, states: Sequence[float], wheels: Sequence[WheelState]) -> Tick:
        """Call it once a period. Noise is drawn even if a fault hides it, to keep runs alike."""
        trial, time_s = self._trial, self._trial.build.time_s(period)
        values = np.array(
            [*states, *(w.speed_rad_s for w in wheels), *(w.friction_mNm for w in wheels)]
        )
        first, second = len(states), len(states) + len(wheels)
        values[:first] += self._dice.roll()
        values[first:] += self._wheel_noise * self._random.standard_normal(2 * len(wheels))
        for position, bias in trial.biases:
            values[position] += bias.offset if bias.active(time_s) else 0.0
        with np.errstate(over="ignore"):
            sent = tuple(values.astype(np.float32).tolist())
        if aim := trial.aims.get(period):
            self._setpoint = tuple(np.array(aim.setpoint, np.float32).tolist())
        taken_us, command = period * trial.build.plan.period_us, trial.commands.get(period, 0)
        now_us, setpoint = taken_us + trial.latency.sensing_us, self._setpoint
        powered = bytes(wheel.powered for wheel in wheels)
        measured = sent[:first] + setpoint, sent[first:second], sent[second:]
        tick = Tick(now_us, command, taken_us, *measured, powered)
        sends = {fault.sends for fault in trial.scenario.faults.sensor if fault.active(time_s)}
        if not sends or self._last_good is None:
            self._last_good = tick
        if "nothing" in sends:
            return Tick(now_us, command)
        if "nan" in sends:
            return replace(tick, states=(math.nan,) * first + setpoint)
        if "stale" in sends:
            return replace(self._last_good, now_us=now_us, command=command)
        if "frozen" in sends:
            return replace(tick, states=self._last_good.states[:first] + setpoint)
        return tick
