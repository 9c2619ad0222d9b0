"""The built-in spacecraft: a rigid body with a wheel on one principal axis, or on all three.

Its angles are four times the modified Rodrigues parameters.
"""

import math
from collections.abc import Sequence

from safehold_sim.plants.axis import MILLI, SUBSTEPS, Axis
from safehold_sim.plants.plant import WheelState
from safehold_sim.scenario import Spacecraft

Vector = list[float]


class SpacecraftPlant:
    def __init__(
        self, craft: Spacecraft, axes: Sequence[Axis], start: Sequence[float], period_s: float
    ) -> None:
        self._craft, self._axes, self._period_s = craft, axes, period_s
        self._step_s = period_s / SUBSTEPS
        self._time_s = 0.0
        self._angles = [math.radians(x) for x in start[0::2]]
        self._rates = [math.radians(x) for x in start[1::2]]
        self._speeds = [axis.first_speed_rad_s for axis in axes]  # relative to the body
        self._motors_mNm = [0.0] * len(axes)

    @property
    def states(self) -> Vector:
        pairs = zip(self._angles, self._rates, strict=True)
        return [math.degrees(x) for pair in pairs for x in pair]

    @property
    def wheels(self) -> list[WheelState]:
        return [
            WheelState(self._speeds[n], self._friction_mNm(n), axis.powered(self._time_s))
            for n, axis in enumerate(self._axes)
        ]

    def advance(self, time_s: float, actuators: Sequence[float]) -> list[Vector]:
        limit, path = self._craft.motor_limit_mNm, []
        wanted = [max(-limit, min(limit, motor)) for motor in actuators]
        for axis, speed in zip(self._axes, self._speeds, strict=True):
            axis.start_period(time_s, self._period_s, speed)
        for substep in range(SUBSTEPS):
            self._time_s = time_s + substep * self._step_s
            self._motors_mNm = [
                motor if axis.powered(self._time_s) else 0.0
                for axis, motor in zip(self._axes, wanted, strict=True)
            ]
            self._move()
            path.append(self.states)
        self._time_s = round(time_s + self._period_s, 9)
        return path

    def _friction_mNm(self, n: int) -> float:
        speed = self._speeds[n]
        momentum = self._craft.wheel_inertia_kg_m2 * speed / MILLI
        stopping_mNm = self._motors_mNm[n] + momentum / self._step_s
        return self._axes[n].bearing.friction_mNm(self._time_s, speed, stopping_mNm)

    def _move(self) -> None:
        """The midpoint rule. For one axis it conserves momentum exactly."""
        h, wheel_inertia, each = (
            self._step_s,
            self._craft.wheel_inertia_kg_m2,
            range(len(self._axes)),
        )
        inertias, rates, speeds = [a.inertia_kg_m2 for a in self._axes], self._rates, self._speeds
        on_wheel = [(self._motors_mNm[n] - self._friction_mNm(n)) * MILLI for n in each]
        outside = [axis.outside_mNm(self._time_s) * MILLI for axis in self._axes]
        momentum = [
            (inertias[n] + wheel_inertia) * rates[n] + wheel_inertia * speeds[n] for n in each
        ]

        def turning(gyroscopic: Vector) -> Vector:
            return [(outside[n] - on_wheel[n] - gyroscopic[n]) / inertias[n] for n in each]

        gyroscopic = _cross(rates, momentum)
        middle = _plus(rates, turning(gyroscopic), h / 2)
        momentum = [momentum[n] + h / 2 * (outside[n] - gyroscopic[n]) for n in each]
        turns = turning(_cross(middle, momentum))
        halfway = _plus(self._angles, _angle_rates(self._angles, rates), h / 2)
        self._angles = _plus(self._angles, _angle_rates(halfway, middle), h)
        self._rates = _plus(rates, turns, h)
        self._speeds = [speeds[n] + h * (on_wheel[n] / wheel_inertia - turns[n]) for n in each]
        # Past half a turn, the same attitude has a shorter description.
        if (size := sum(x * x for x in self._angles) / 16) > 1:
            self._angles = [-x / size for x in self._angles]


def _plus(a: Vector, b: Vector, times: float) -> Vector:
    return [x + times * y for x, y in zip(a, b, strict=True)]


def _cross(a: Vector, b: Vector) -> Vector:
    if len(a) == 1:
        return [0.0]
    return [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]


def _angle_rates(angles: Vector, rates: Vector) -> Vector:
    size = along = 0.0
    for angle, rate in zip(angles, rates, strict=True):
        size, along = size + angle * angle / 16, along + angle * rate / 8
    rows = zip(angles, rates, _cross(angles, rates), strict=True)
    return [(1 - size) * rate + across / 2 + along * angle for angle, rate, across in rows]
