"""A simulated rigid spacecraft. An axis has a reaction wheel, and a magnetic torquer that
manages the wheel's momentum.
"""

import math
from collections.abc import Sequence

from numpy.random import Generator

from safehold_sim.plants.friction import Bearing
from safehold_sim.plants.plant import WheelReading
from safehold_sim.scenario import Faults, Spacecraft

SUBSTEPS = 10
STATE_UNITS = ("deg", "deg/s")
MOTOR_UNIT = "mNm"
_MILLI = 1e-3

_HOLD_S, _SLEW_RAD_S2 = (200, 1800), (0.1, 0.5)
# Holds alternate between the two, since friction can only be judged over a range of speeds.
_SLOW_RAD_S, _FAST_RAD_S = (30, 130), (200, 300)
_REVERSING_SHARE = 1 / 3
_SETTLING_S = 100.0  # far slower than the attitude loop, so that the two do not fight


class _MomentumManager:
    """Takes a wheel through holds and slews, by a torque on the body that the wheel soaks up."""

    def __init__(self, craft: Spacecraft, random: Generator) -> None:
        self._craft, self._random = craft, random
        self._wanted = self._goal = craft.wheel_speed_rad_s
        self._slew_rad_s2 = 0.0
        self._next_slew_s = random.uniform(*_HOLD_S)

    def torque_mNm(self, time_s: float, period_s: float, speed_rad_s: float) -> float:
        if time_s >= self._next_slew_s:
            self._plan_slew(time_s)
        slew = _limited((self._goal - self._wanted) / period_s, self._slew_rad_s2)
        acceleration = slew + (self._wanted - speed_rad_s) / _SETTLING_S
        self._wanted += slew * period_s
        torque_mNm = self._craft.wheel_inertia_kg_m2 * acceleration / _MILLI
        return _limited(torque_mNm, self._craft.momentum_torque_mNm)

    def _plan_slew(self, time_s: float) -> None:
        random = self._random
        band = _SLOW_RAD_S if abs(self._goal) > _SLOW_RAD_S[1] else _FAST_RAD_S
        turn = -1 if random.random() < _REVERSING_SHARE else 1
        self._goal = turn * math.copysign(random.uniform(*band), self._goal)
        self._slew_rad_s2 = random.uniform(*_SLEW_RAD_S2)
        slew_s = abs(self._goal - self._wanted) / self._slew_rad_s2
        self._next_slew_s = time_s + slew_s + random.uniform(*_HOLD_S)


class _Axis:
    def __init__(
        self, craft: Spacecraft, start: Sequence[float], faults: Faults, random: Generator
    ) -> None:
        wear, manoeuvres = random.spawn(2)
        self._craft = craft
        self.angle_rad, self.rate_rad_s = map(math.radians, start)
        self.speed_rad_s = craft.wheel_speed_rad_s  # relative to the body
        self.bearing = Bearing(faults.anomaly, faults.friction, wear)
        self.manager = _MomentumManager(craft, manoeuvres)
        self._motor_mNm = 0.0

    def friction_mNm(self, time_s: float, step_s: float) -> float:
        momentum = self._craft.wheel_inertia_kg_m2 * self.speed_rad_s / _MILLI
        stopping_mNm = self._motor_mNm + momentum / step_s
        return self.bearing.friction_mNm(time_s, self.speed_rad_s, stopping_mNm)

    def move(self, time_s: float, step_s: float, motor_mNm: float, external_mNm: float) -> None:
        """Exact while the torques are constant, and so it conserves momentum."""
        craft = self._craft
        self._motor_mNm = _limited(motor_mNm, craft.motor_limit_mNm)
        on_wheel = (self._motor_mNm - self.friction_mNm(time_s, step_s)) * _MILLI
        turning = (external_mNm * _MILLI - on_wheel) / craft.inertia_kg_m2
        self.angle_rad += step_s * (self.rate_rad_s + step_s * turning / 2)
        self.rate_rad_s += step_s * turning
        self.speed_rad_s += step_s * (on_wheel / craft.wheel_inertia_kg_m2 - turning)


class SpacecraftPlant:
    """One axis for each loop. They are not coupled, so the bench flies only one."""

    def __init__(
        self,
        craft: Spacecraft,
        starts: Sequence[Sequence[float]],
        faults: Faults,
        period_s: float,
        random: Generator,
    ) -> None:
        self._craft, self._period_s, self._random = craft, period_s, random
        self._axes = [_Axis(craft, start, faults, random) for start in starts]
        self._time_s = 0.0

    @property
    def states(self) -> list[float]:
        return [math.degrees(x) for axis in self._axes for x in (axis.angle_rad, axis.rate_rad_s)]

    def read_wheels(self) -> list[WheelReading]:
        craft, noise = self._craft, self._random.normal
        return [
            WheelReading(
                noise(axis.speed_rad_s, craft.speed_noise_rad_s),
                noise(
                    axis.friction_mNm(self._time_s, self._period_s / SUBSTEPS),
                    craft.friction_noise_mNm,
                ),
            )
            for axis in self._axes
        ]

    def advance(self, time_s: float, actuators: Sequence[float]) -> list[list[float]]:
        step_s = self._period_s / SUBSTEPS
        external = [a.manager.torque_mNm(time_s, self._period_s, a.speed_rad_s) for a in self._axes]
        path = []
        for substep in range(SUBSTEPS):
            for axis, motor_mNm, external_mNm in zip(self._axes, actuators, external, strict=True):
                axis.move(time_s + substep * step_s, step_s, motor_mNm, external_mNm)
            path.append(self.states)
        self._time_s = time_s + self._period_s
        for axis in self._axes:
            axis.bearing.age_to(self._time_s)
        return path


def _limited(value: float, limit: float) -> float:
    return max(-limit, min(limit, value))
