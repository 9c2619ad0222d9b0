"""Simulated sensors: the mission's noise on the plant's true values, and a scenario's faults."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from safehold_runtime.link import Tick
from safehold_sim.flying.errors import LoopErrors, SpacecraftErrors
from safehold_sim.flying.motion import Array
from safehold_sim.plants.plant import WheelState
from safehold_sim.scenario.schema import Scenario
from safehold_sim.scenario.trial import Trial


class Sensors:
    def __init__(self, trial: Trial, random: Generator) -> None:
        self._trial, scenario = trial, trial.scenario
        self._errors: LoopErrors | SpacecraftErrors
        if isinstance(scenario, Scenario):
            self._errors = LoopErrors(trial, scenario.wheel_noise, random)
        elif trial.truth:
            self._errors = SpacecraftErrors(trial.truth, scenario.faults.tracker, random)
        self._setpoint = (0.0,) * len(trial.build.plan.setpoint) * (not trial.truth)
        self._last_good: Tick | None = None
        self._held: Array | None = None  # each value, as it was before a fault struck it

    def read(self, period: int, states: Sequence[float], wheels: Sequence[WheelState]) -> Tick:
        """Call it once a period. Noise is drawn even if a fault hides it, to keep runs alike."""
        trial, time_s = self._trial, self._trial.build.time_s(period)
        of_wheels = [one.speed_rad_s for one in wheels]
        of_wheels += [one.friction_mNm for one in wheels] * trial.build.reads_friction
        values = self._errors.measure(time_s, states, of_wheels)
        for position, bias in trial.biases:
            values[position] += bias.offset if bias.active(time_s) else 0.0
        if aim := trial.aims.get(period):
            self._setpoint = tuple(np.array(aim.setpoint, np.float32).tolist())
        active = [(struck, fault) for struck, fault in trial.spoilt if fault.active(time_s)]
        held, self._held = values if self._held is None else self._held, values.copy()
        spoilt = values.copy()
        for sends, value in (("frozen", None), ("zero", 0.0), ("nan", math.nan)):
            for struck in (struck for struck, fault in active if fault.sends == sends):
                spoilt[struck] = held[struck] if value is None else value
        for struck, _ in active:
            self._held[struck] = held[struck]
        tick = self._tick(period, spoilt, wheels)
        whole = {fault.sends for _, fault in active if not fault.states}
        if not whole or self._last_good is None:
            self._last_good = self._tick(period, values, wheels) if whole else tick
        if "nothing" in whole:
            return Tick(tick.now_us, tick.command)
        if "stale" in whole and "nan" not in whole:
            return replace(self._last_good, now_us=tick.now_us, command=tick.command)
        return tick

    def _tick(self, period: int, values: Array, wheels: Sequence[WheelState]) -> Tick:
        trial, first = self._trial, len(self._trial.build.sample_names)
        with np.errstate(over="ignore"):
            sent, second = tuple(values.astype(np.float32).tolist()), first + len(wheels)
        taken_us, command = period * trial.build.plan.period_us, trial.commands.get(period, 0)
        measured = sent[:first] + self._setpoint, sent[first:second], sent[second:]
        powered = bytes(wheel.powered for wheel in wheels)
        return Tick(taken_us + trial.latency.sensing_us, command, taken_us, *measured, powered)
