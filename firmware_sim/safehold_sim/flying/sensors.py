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
from safehold_sim.scenario.schema import Scenario, WatchScenario
from safehold_sim.scenario.trial import Trial


class Sensors:
    def __init__(self, trial: Trial, random: Generator) -> None:
        self._trial, scenario = trial, trial.scenario
        self._errors: LoopErrors | SpacecraftErrors
        if isinstance(scenario, Scenario | WatchScenario):
            self._errors = LoopErrors(trial, scenario.wheel_noise, random)
        elif trial.truth:
            self._errors = SpacecraftErrors(trial.truth, scenario.faults.tracker, random)
        self._setpoint = (0.0,) * len(trial.build.plan.setpoint) * (not trial.truth)
        self._random = random.spawn(1)[0] if trial.channels else random
        self._last_speeds: list[float] | None = None
        self._last_good: Tick | None = None
        self._held: Array | None = None  # each value, as it was before a fault struck it

    def read(
        self,
        period: int,
        states: Sequence[float],
        wheels: Sequence[WheelState],
        channels: Sequence[float] = (),
    ) -> Tick:
        """Call it once a period. Noise is drawn even if a fault hides it, to keep runs alike."""
        trial, time_s = self._trial, self._trial.build.time_s(period)
        of_wheels = [one.speed_rad_s for one in wheels]
        of_wheels += self._torques_mNm(wheels) * trial.build.reads_friction
        values = self._errors.measure(time_s, states, of_wheels)
        if trial.build.plan.channels:
            values = np.append(values, self._channels(period, channels))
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

    def _torques_mNm(self, wheels: Sequence[WheelState]) -> list[float]:
        """Each wheel's friction, or else the mean torque of its motor in the last period."""
        speeds = [one.speed_rad_s for one in wheels]
        before, self._last_speeds = self._last_speeds or speeds, speeds
        return [
            true.friction_mNm
            + (one.inertia and one.inertia * one.every * (true.speed_rad_s - last))
            for one, true, last in zip(self._trial.build.plan.wheels, wheels, before, strict=True)
        ]

    def _channels(self, period: int, of_plant: Sequence[float]) -> list[float]:
        """One that neither the scenario nor the plant gives is not a number."""
        build = self._trial.build
        values = list(of_plant) or [math.nan] * len(build.plan.channels)
        for position, one in self._trial.channels.items():
            mean = one.values[period % len(one.values)] + one.slope_per_s * build.time_s(period)
            values[position] = self._random.normal(mean, one.noise)
        return values

    def _tick(self, period: int, values: Array, wheels: Sequence[WheelState]) -> Tick:
        trial, first = self._trial, len(self._trial.build.sample_names)
        second, third = first + len(wheels), len(values) - len(trial.build.plan.channels)
        with np.errstate(over="ignore"):
            if third > second:
                values = values.copy()
                values[second:third] /= trial.build.mNm_per_reading
            sent = tuple(values.astype(np.float32).tolist())
        taken_us, command = period * trial.build.plan.period_us, trial.commands.get(period, 0)
        measured = (
            sent[:first] + self._setpoint + sent[third:],
            sent[first:second],
            sent[second:third],
        )
        powered = bytes(wheel.powered for wheel in wheels)
        return Tick(taken_us + trial.latency.sensing_us, command, taken_us, *measured, powered)
