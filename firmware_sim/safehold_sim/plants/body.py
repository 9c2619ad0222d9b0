"""A rigid body with balanced wheels, and the built-in simulator of one."""

import math
from collections.abc import Sequence
from operator import mul
from typing import Protocol

import numpy as np

from safehold_sim.plants.hardware import MILLI, Hardware, Vector
from safehold_sim.rotations import unit


class Body(Protocol):
    """What a simulator moves. It is made from the hardware, a `start` and its substep's length."""

    @property
    def motion(self) -> Vector:
        """The attitude in space, the rate in rad/s, and each wheel's speed against the body."""

    def friction_mNm(self, wheel: int, time_s: float) -> float: ...

    def move(self, time_s: float, motors_mNm: Sequence[float]) -> None:
        """Through one substep."""

    def kick(self, rate: Sequence[float]) -> None:
        """Adds this to its rate. The wheels keep their speeds."""


class RigidBody:
    """Torques are held through a substep, so each wheel's momentum is linear in time.

    The classical Runge-Kutta rule then has only the attitude and the body's rate to follow.
    """

    def __init__(self, hardware: Hardware, start: Sequence[float], substep_s: float) -> None:
        craft = hardware.craft
        self._hardware, self._substep_s = hardware, substep_s
        self._inertia = craft.body_inertia_kg_m2.ravel().tolist()
        self._inverse = np.linalg.inv(craft.body_inertia_kg_m2).ravel().tolist()
        self._inertias = [wheel.inertia_kg_m2 for wheel in craft.wheels]
        self._motors_mNm: Sequence[float] = [0.0] * len(craft.wheels)
        self._settle([*start, *(wheel.first_speed_rad_s for wheel in craft.wheels)])

    def kick(self, rate: Sequence[float]) -> None:
        self._settle([*self.motion[:4], *_plus(self.motion[4:7], rate, 1.0), *self.motion[7:]])

    def _settle(self, motion: Vector) -> None:
        self.motion = motion
        in_space = _plus(motion[7:], self._hardware.on_wheels(motion[4:7]), 1.0)
        self._spins = list(map(mul, self._inertias, in_space))  # the wheels' momenta

    def friction_mNm(self, wheel: int, time_s: float) -> float:
        speed = self.motion[7 + wheel]
        stopping_mNm = self._inertias[wheel] * speed / MILLI / self._substep_s
        bearing = self._hardware.wheels[wheel].bearing
        return bearing.friction_mNm(time_s, speed, self._motors_mNm[wheel] + stopping_mNm)

    def move(self, time_s: float, motors_mNm: Sequence[float]) -> None:
        step_s, hardware, self._motors_mNm = self._substep_s, self._hardware, motors_mNm
        net = [(x - self.friction_mNm(n, time_s)) * MILLI for n, x in enumerate(motors_mNm)]
        stored, reaction = hardware.on_body(self._spins), hardware.on_body(net)
        outside = hardware.outside_mNm(time_s)
        torque = [x * MILLI - y for x, y in zip(outside, reaction, strict=True)]
        midway, after = _plus(stored, reaction, step_s / 2), _plus(stored, reaction, step_s)
        state = self.motion[:7]
        first = self._slope(state, stored, torque)
        second = self._slope(_plus(state, first, step_s / 2), midway, torque)
        third = self._slope(_plus(state, second, step_s / 2), midway, torque)
        fourth = self._slope(_plus(state, third, step_s), after, torque)
        slopes = zip(state, first, second, third, fourth, strict=True)
        state = [x + step_s / 6 * (a + 2 * (b + c) + d) for x, a, b, c, d in slopes]
        self._spins = _plus(self._spins, net, step_s)
        wheels = zip(self._spins, self._inertias, hardware.on_wheels(state[4:]), strict=True)
        # A simulation that has diverged must read as NaN, and not as some attitude.
        attitude = unit(state[:4]) if math.isfinite(sum(state)) else [math.nan] * 4
        self.motion = [*attitude, *state[4:], *(spin / own - body for spin, own, body in wheels)]

    def _slope(self, state: Vector, stored: Vector, torque: Vector) -> Vector:
        """Euler's equation, written out since it runs forty times a period."""
        (w, x, y, z, p, q, r), inertia, inverse = state, self._inertia, self._inverse
        hx = inertia[0] * p + inertia[1] * q + inertia[2] * r + stored[0]
        hy = inertia[3] * p + inertia[4] * q + inertia[5] * r + stored[1]
        hz = inertia[6] * p + inertia[7] * q + inertia[8] * r + stored[2]
        tx = torque[0] - q * hz + r * hy
        ty = torque[1] - r * hx + p * hz
        tz = torque[2] - p * hy + q * hx
        return [
            (-x * p - y * q - z * r) / 2,
            (w * p + y * r - z * q) / 2,
            (w * q + z * p - x * r) / 2,
            (w * r + x * q - y * p) / 2,
            inverse[0] * tx + inverse[1] * ty + inverse[2] * tz,
            inverse[3] * tx + inverse[4] * ty + inverse[5] * tz,
            inverse[6] * tx + inverse[7] * ty + inverse[8] * tz,
        ]


def _plus(a: Sequence[float], b: Sequence[float], times: float) -> Vector:
    return [x + times * y for x, y in zip(a, b)]  # noqa: B905, as checking doubles the cost
