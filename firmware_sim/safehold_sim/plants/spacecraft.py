"""The built-in spacecraft: a rigid body with balanced wheels, which turns about one axis or three.

Its angles are four times the modified Rodrigues parameters.
"""

import math
from collections.abc import Sequence

from safehold_sim.plants.hardware import MILLI, SUBSTEPS, Hardware, Vector
from safehold_sim.plants.plant import WheelState


class SpacecraftPlant:
    def __init__(self, hardware: Hardware, start: Sequence[float], period_s: float) -> None:
        self._hardware, self._wheels, self._period_s = hardware, hardware.wheels, period_s
        self._wheel_inertia = hardware.craft.wheel_inertia_kg_m2
        self._substep_s = period_s / SUBSTEPS
        self._time_s = 0.0
        self._angles = [math.radians(x) for x in start[0::2]]
        self._rates = [math.radians(x) for x in start[1::2]]
        self._speeds = [wheel.first_speed_rad_s for wheel in self._wheels]  # relative to the body
        self._motors_mNm = [0.0] * len(self._wheels)

    @property
    def states(self) -> Vector:
        pairs = zip(self._angles, self._rates, strict=True)
        return [math.degrees(x) for pair in pairs for x in pair]

    @property
    def wheels(self) -> list[WheelState]:
        return [
            WheelState(self._speeds[n], self._friction_mNm(n), wheel.powered(self._time_s))
            for n, wheel in enumerate(self._wheels)
        ]

    def aim(self, setpoint: Sequence[float]) -> None:
        errors = self._hardware.errors_from(setpoint, self.states[0::2])
        self._angles = [math.radians(x) for x in errors]

    def advance(self, time_s: float, actuators: Sequence[float]) -> list[Vector]:
        substeps = self._hardware.start_period(time_s, self._period_s, self._speeds, actuators)
        path = []
        for substep, motors in enumerate(substeps):
            self._time_s = time_s + substep * self._substep_s
            self._motors_mNm = [
                motor if wheel.powered(self._time_s) else 0.0
                for wheel, motor in zip(self._wheels, motors, strict=True)
            ]
            self._move()
            path.append(self.states)
        self._time_s = round(time_s + self._period_s, 9)
        return path

    def _friction_mNm(self, n: int) -> float:
        speed = self._speeds[n]
        stopping_mNm = self._motors_mNm[n] + self._wheel_inertia * speed / MILLI / self._substep_s
        return self._wheels[n].bearing.friction_mNm(self._time_s, speed, stopping_mNm)

    def _move(self) -> None:
        """The midpoint rule. For one axis it conserves momentum exactly."""
        h, hardware, rates = self._substep_s, self._hardware, self._rates
        inertias, each = hardware.inertias_kg_m2, range(len(rates))
        on_wheel = [(x - self._friction_mNm(n)) * MILLI for n, x in enumerate(self._motors_mNm)]
        outside = [torque * MILLI for torque in hardware.outside_mNm(self._time_s)]
        reaction = hardware.on_body(on_wheel)
        spins = _plus(self._speeds, hardware.on_wheels(rates), 1.0)  # in space
        stored = hardware.on_body(spins)
        momentum = [inertias[n] * rates[n] + self._wheel_inertia * stored[n] for n in each]

        def turning(gyroscopic: Vector) -> Vector:
            return [(outside[n] - reaction[n] - gyroscopic[n]) / inertias[n] for n in each]

        gyroscopic = _cross(rates, momentum)
        middle = _plus(rates, turning(gyroscopic), h / 2)
        momentum = [momentum[n] + h / 2 * (outside[n] - gyroscopic[n]) for n in each]
        turns = turning(_cross(middle, momentum))
        halfway = _plus(self._angles, _angle_rates(self._angles, rates), h / 2)
        self._angles = _plus(self._angles, _angle_rates(halfway, middle), h)
        self._rates = _plus(rates, turns, h)
        spins = _plus(spins, on_wheel, h / self._wheel_inertia)
        self._speeds = _plus(spins, hardware.on_wheels(self._rates), -1.0)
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
