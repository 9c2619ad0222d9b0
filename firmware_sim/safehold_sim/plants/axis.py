"""What befalls one axis of a simulated spacecraft, whichever simulator moves it.

An axis has a reaction wheel, and a magnetic torquer that manages the wheel's momentum.
"""

import math
from collections.abc import Sequence

from numpy.random import Generator

from safehold_sim.plants.friction import Bearing
from safehold_sim.scenario import Faults, Spacecraft

SUBSTEPS = 10  # a period
STATE_UNITS = ("deg", "deg/s")
MOTOR_UNIT = "mNm"
MILLI = 1e-3

_HOLD_S, _SLEW_RAD_S2 = (200, 1800), (0.1, 0.5)
# Holds alternate between the two, since friction can only be judged over a range of speeds.
_SLOW_RAD_S, _FAST_RAD_S = (30, 130), (200, 300)
_REVERSING_SHARE = 1 / 3
_SETTLING_S = 100.0  # far slower than the attitude loop, so that the two do not fight


class _MomentumManager:
    """Takes a wheel through holds and slews, by a torque on the body that the wheel soaks up."""

    def __init__(self, craft: Spacecraft, speed_rad_s: float, random: Generator) -> None:
        self._craft, self._random = craft, random
        self._wanted = self._goal = speed_rad_s
        self._slew_rad_s2 = 0.0
        self._next_slew_s = random.uniform(*_HOLD_S)

    def torque_mNm(self, time_s: float, period_s: float, speed_rad_s: float) -> float:
        if time_s >= self._next_slew_s:
            self._plan_slew(time_s)
        slew = _limited((self._goal - self._wanted) / period_s, self._slew_rad_s2)
        acceleration = slew + (self._wanted - speed_rad_s) / _SETTLING_S
        self._wanted += slew * period_s
        torque_mNm = self._craft.wheel_inertia_kg_m2 * acceleration / MILLI
        return _limited(torque_mNm, self._craft.momentum_torque_mNm)

    def _plan_slew(self, time_s: float) -> None:
        random = self._random
        band = _SLOW_RAD_S if abs(self._goal) > _SLOW_RAD_S[1] else _FAST_RAD_S
        turn = -1 if random.random() < _REVERSING_SHARE else 1
        self._goal = turn * math.copysign(random.uniform(*band), self._goal)
        self._slew_rad_s2 = random.uniform(*_SLEW_RAD_S2)
        slew_s = abs(self._goal - self._wanted) / self._slew_rad_s2
        self._next_slew_s = time_s + slew_s + random.uniform(*_HOLD_S)


class Axis:
    def __init__(
        self,
        craft: Spacecraft,
        index: int,
        names: tuple[str, str],  # of its loop and its wheel
        faults: Faults,
        random: Generator,
    ) -> None:
        wear, manoeuvres = random.spawn(2)
        loop, wheel = (None, names[0]), (None, names[1])
        self.inertia_kg_m2 = _for_axis(craft.inertia_kg_m2, index)
        self.first_speed_rad_s = _for_axis(craft.wheel_speed_rad_s, index)
        self.bearing = Bearing(
            [one for one in faults.anomaly if one.wheel in wheel],
            [one for one in faults.friction if one.wheel in wheel],
            wear,
            unlike=craft.wheels_differ,
        )
        self._outages = [one for one in faults.power if one.wheel in wheel]
        self._torques = [one for one in faults.torque if one.loop in loop]
        self._manager = _MomentumManager(craft, self.first_speed_rad_s, manoeuvres)
        self._managing_mNm = 0.0

    def start_period(self, time_s: float, period_s: float, speed_rad_s: float) -> None:
        self.bearing.age_to(time_s)
        self._managing_mNm = self._manager.torque_mNm(time_s, period_s, speed_rad_s)

    def powered(self, time_s: float) -> bool:
        return not (self._outages and any(one.active(time_s) for one in self._outages))

    def outside_mNm(self, time_s: float) -> float:
        torque = self._managing_mNm
        for one in self._torques:
            torque += one.mNm if one.active(time_s) else 0.0
        return torque


def _for_axis(values: Sequence[float], index: int) -> float:
    return values[index % len(values)]


def _limited(value: float, limit: float) -> float:
    return max(-limit, min(limit, value))
