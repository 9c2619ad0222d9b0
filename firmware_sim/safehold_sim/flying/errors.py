"""What sound sensors make of true values: a mission's noise, on loops or on a spacecraft."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from safehold_sim.flying.motion import ATTITUDE, RATE, TARGET, Array
from safehold_sim.plants.noise import Dice
from safehold_sim.rotations import cross, product, rotated, turn, unit
from safehold_sim.scenario.described import BIASED, NONE, WITHIN
from safehold_sim.scenario.schema import TrackerFault, WheelNoise
from safehold_sim.scenario.trial import Trial
from safehold_sim.scenario.truth import Truth


class LoopErrors:
    def __init__(self, trial: Trial, noise: WheelNoise, random: Generator) -> None:
        noises = (one for loop in trial.build.mission.loops for one in loop.system.sensor_noise)
        self._random, self._dice = random, Dice(noises, random, trial.scripted_noise)
        wheels = len(trial.build.plan.wheels)
        self._wheel_noise = np.repeat((noise.speed_rad_s, noise.friction_mNm), wheels)

    def measure(self, time_s: float, states: Sequence[float], wheels: Sequence[float]) -> Array:
        """`wheels` has each speed, and then each friction."""
        values = np.array([*states, *wheels])
        values[: len(states)] += self._dice.roll()
        values[len(states) :] += self._wheel_noise * self._random.standard_normal(len(wheels))
        return values


class SpacecraftErrors:
    """Each bound is on an error's length. That of an attitude or a direction is an angle."""

    def __init__(self, truth: Truth, faults: Sequence[TrackerFault], random: Generator) -> None:
        craft, noise = truth.described, truth.noise
        self._noise, self._faults, self._random = noise, faults, random
        directions = {cone.direction: cone.direction_error for cone in craft.cones}
        angles = [
            (noise.attitude_error_deg, craft.attitude_error),
            (noise.rate_error_deg_s, craft.rate_error),
            *((noise.direction_error_deg, directions[name]) for name in craft.directions),
        ]
        speed, used = noise.speed_error_rad_s, noise.errors != NONE
        self._radii = (
            np.array([float(x) if y is None else math.radians(y) for y, x in angles]) * used
        )
        self._speeds = (
            np.array([float(x.speed_error) if speed is None else speed for x in craft.wheels])
            * used
        )
        self._bias = self._draw() if noise.errors == BIASED else None

    def _draw(self) -> tuple[list[list[float]], Array]:
        vectors = self._random.standard_normal((len(self._radii), 3))
        sizes = self._radii / np.sqrt((vectors * vectors).sum(axis=1))
        shares = self._random.uniform(-1, 1, len(self._speeds))
        if self._noise.errors == WITHIN:  # evenly, through each ball
            sizes *= np.cbrt(self._random.random(len(sizes)))
        else:
            shares = np.sign(shares)
        return (vectors * sizes[:, None]).tolist(), shares * self._speeds

    def measure(self, time_s: float, states: Sequence[float], wheels: Sequence[float]) -> Array:
        (tracker, gyro, *others), tachometers = self._bias or self._draw()
        attitude = product(states[ATTITUDE], turn(tracker))
        for fault in self._faults:
            if fault.active(time_s):
                angle = math.radians(fault.jump_deg + fault.drift_deg_s * fault.age_s(time_s))
                attitude = product(attitude, turn(unit(fault.axis), angle))
        values = [*attitude, *map(sum, zip(states[RATE], gyro, strict=True)), *states[TARGET]]
        for error in others:
            true = states[len(values) : len(values) + 3]
            values += (
                rotated(turn(unit(cross(true, error)), math.hypot(*error)), true)
                if any(error)
                else true
            )
        measured, count = np.array([*values, *wheels]), len(tachometers)
        measured[len(values) : len(values) + count] += tachometers
        if frictions := len(wheels) - count:
            measured[-frictions:] += self._random.normal(0, self._noise.friction_mNm, frictions)
        for part in (ATTITUDE, TARGET) if self._noise.either_sign else ():
            measured[part] *= -1 if self._random.random() < 0.5 else 1
        return measured
