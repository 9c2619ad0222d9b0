"""Marks where a run left what a mission's description of its spacecraft assumes.

Torques are inferred from the momentum, so they are judged alike whatever simulates the body.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property

import numpy as np

from safehold_sim.flying.motion import ATTITUDE, RATE, TARGET, Array, Motion
from safehold_sim.flying.record import Flags, Run
from safehold_sim.judging.latency import mean_actuators
from safehold_sim.judging.marks import FLOAT32_ROUNDING, Found, first_of
from safehold_sim.plants.hardware import MILLI
from safehold_sim.rotations import apart_deg, between_deg, product, rotated, turns
from safehold_sim.scenario.truth import Truth

_ROOM = 1.001  # for an integrator's error, where a scenario puts a figure at its bound
_LOST_SHARE = 1e-7  # of the momentum, which an integrator may lose in a period
_ANGLE_ROUNDING_DEG = math.degrees(2 * FLOAT32_ROUNDING)


class DescriptionAudit:
    def __init__(self, run: Run, truth: Truth, motion: Motion) -> None:
        self._run, self._truth, self._motion, self._craft = run, truth, motion, truth.described
        self._period_s, wheels = run.trial.build.time_s(1), truth.described.wheels
        # A user's plant may have any hardware that the description allows.
        self._known = not run.trial.is_own
        self._stated_axes = np.array([wheel.axis for wheel in wheels], float)
        true_axes = np.array([wheel.axis for wheel in truth.craft.wheels])
        self._axes = true_axes if self._known else self._stated_axes
        self._spins = np.array([wheel.inertia for wheel in wheels], float)
        self._skews = np.array([x.alignment_error * (not self._known) for x in wheels], float)

    def noise(self) -> Found:
        """Of fresh and finite samples: the board itself rejects the others."""
        craft, true, speeds = self._craft, self._motion.samples[:-1], self._run.track.speeds[:-1]
        age_us, ticks = self._run.trial.latency.sensing_us, [x.tick for x in self._run.periods]
        blank = (math.nan,) * (true.shape[1] + speeds.shape[1])
        count = len(self._run.trial.build.sample_names)
        fresh = (t if t.states and t.now_us - t.taken_us == age_us else None for t in ticks)
        read = np.array([t.states[:count] + t.wheel_speeds if t else blank for t in fresh])
        angles = apart_deg(read[:, ATTITUDE].T, true[:, ATTITUDE].T) - _ANGLE_ROUNDING_DEG
        rates = _length(read[:, RATE] - true[:, RATE]) - FLOAT32_ROUNDING * _length(read[:, RATE])
        errors = {
            "the attitude": (np.radians(angles), craft.attitude_error),
            "the rate": (rates, craft.rate_error),
        }
        bounds = {cone.direction: cone.direction_error for cone in craft.cones}
        for n, name in enumerate(craft.directions):
            own = slice(TARGET.stop + 3 * n, TARGET.stop + 3 * n + 3)
            angles = between_deg(read[:, own].T, true[:, own].T) - _ANGLE_ROUNDING_DEG
            errors[name] = np.radians(angles), bounds[name]
        for wheel, x, speed in zip(craft.wheels, read.T[true.shape[1] :], speeds.T, strict=True):
            error = np.abs(x - speed) - FLOAT32_ROUNDING * np.abs(x)
            errors[f"{wheel.name}.speed"] = error, wheel.speed_error
        for name, (error, bound) in errors.items():
            detail = f"the error in {name} as measured passed its bound"
            yield from first_of(error > float(bound), detail)

    def torques(self) -> Found:
        bounds = [wheel.torque_error for wheel in self._craft.wheels]
        return self._torques_beyond(self._craft.outside_torque, bounds, True, "")

    def nominal_torques(self, during: Flags) -> Found:
        if fine := self._craft.fine:
            bounds = [fine.torque_error] * len(self._craft.wheels)
            yield from self._torques_beyond(fine.outside_torque, bounds, during, " for Fine")

    def _torques_beyond(
        self, outside: Fraction, by_wheel: Sequence[Fraction], during: Flags | bool, which: str
    ) -> Found:
        detail = f"the outside torque passed its bound{which}"
        detail += "" if self._known else ", or the inertia or a wheel's axis did"
        yield from first_of((self._outside_torques > _ROOM * float(outside)) & during, detail)
        wheels = zip(self._craft.wheels, self._wheel_errors.T, by_wheel, strict=True)
        for wheel, error, bound in wheels:
            detail = f"the torque of {wheel.name} erred by more than torque_error_mNm{which}"
            yield from first_of((error > _ROOM * float(bound)) & during, detail)

    @cached_property
    def _wheel_errors(self) -> Array:
        trial, track, rates = self._run.trial, self._run.track, self._motion.samples[:, RATE]
        momenta = self._spins * (track.speeds + rates @ self._axes.T)
        acting = MILLI * mean_actuators(trial, track.actuators, trial.late_share)
        viscous, most = np.array(
            [(x.viscous_friction, x.max_torque + x.torque_error) for x in self._craft.wheels], float
        ).T
        acting -= viscous * (track.speeds[:-1] + track.speeds[1:]) / 2
        errors = np.abs(np.diff(momenta, axis=0) / self._period_s - acting)
        # A wheel's mean speed may differ from the mean of its two samples.
        errors -= viscous * most / self._spins * self._period_s / 4
        unsure = np.outer(_length(np.diff(rates, axis=0)), self._spins * self._skews)
        errors -= (unsure + _LOST_SHARE * (np.abs(momenta[1:]) + np.abs(acting))) / self._period_s
        return np.asarray(errors)

    @cached_property
    def _outside_torques(self) -> Array:
        """They alone change the momentum in space."""
        craft, samples, speeds = self._craft, self._motion.samples, self._run.track.speeds
        inertia = self._truth.craft.inertia_kg_m2 if self._known else np.array(craft.inertia, float)
        rates, stored = samples[:, RATE], self._spins * speeds
        times_s = self._period_s * np.arange(len(rates), dtype=np.float64)
        frame = turns([float(x) for x in craft.orbit_rate], times_s)
        attitude = samples[:, ATTITUDE] / _length(samples[:, ATTITUDE])[:, None]
        in_space = product(frame, attitude.T)
        momenta = np.transpose(rotated(in_space, (rates @ inertia + stored @ self._axes).T))
        # Each part of the momentum that is not known can change with its cause, and turn.
        attitudes = np.array(in_space)
        turned = np.radians(apart_deg(attitudes[:, :-1], attitudes[:, 1:]))
        heavier = float(craft.inertia_error) * np.linalg.eigvalsh(inertia)[-1] * (not self._known)
        unsure = heavier * (_length(np.diff(rates, axis=0)) + turned * _length(rates[1:]))
        unsure += (
            np.abs(np.diff(stored, axis=0)) + turned[:, None] * np.abs(stored[1:])
        ) @ self._skews
        unsure += _LOST_SHARE * (_length(rates[1:] @ inertia) + np.abs(stored[1:]).sum(axis=1))
        return np.asarray((_length(np.diff(momenta, axis=0)) - unsure) / self._period_s)

    def hardware(self) -> Found:
        if not self._known:
            return
        back = np.linalg.inv(np.linalg.cholesky(np.array(self._craft.inertia, float)))
        stretches = np.linalg.eigvalsh(back @ self._truth.craft.inertia_kg_m2 @ back.T)
        if (most := np.abs(stretches - 1).max()) > float(self._craft.inertia_error) + 1e-9:
            yield 0, f"the inertia errs by {most:.3g}, which is more than inertia_error"
        tilts = between_deg(self._axes.T, self._stated_axes.T)
        for wheel, tilt in zip(self._craft.wheels, tilts, strict=True):
            if tilt > math.degrees(wheel.alignment_error) + 1e-6:
                yield 0, f"{wheel.name} is {tilt:.3g}° off its axis, more than alignment_error_deg"

    def saturation(self) -> Found:
        if self._known:
            limits = [wheel.motor_limit_mNm for wheel in self._truth.craft.wheels]
            wrong = (np.abs(self._run.track.actuators) > limits).any(axis=1)
            yield from first_of(wrong, "a motor could not give the torque commanded")

    def directions(self) -> Found:
        bounds = {cone.direction: cone.direction_rate for cone in self._craft.cones}
        for name, course in self._truth.courses.items():
            rate = float(np.linalg.norm(np.cross(course.rate, course.first)))
            if rate > float(bounds[name]) * (1 + 1e-9):
                moves = f"{name} moves at {math.degrees(rate):.3g}°/s"
                yield 0, f"{moves}, faster than direction_rate_deg_s"


def _length(rows: Array) -> Array:
    return np.asarray(np.linalg.norm(rows, axis=1))
