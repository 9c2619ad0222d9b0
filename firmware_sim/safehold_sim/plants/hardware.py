"""What befalls a simulated spacecraft's hardware, whichever simulator moves it.

It has reaction wheels, and a magnetic torquer on each axis that manages their momentum.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import mul

from numpy.random import Generator

from safehold_sim.plants.friction import Bearing
from safehold_sim.plants.plant import PlantError
from safehold_sim.scenario.schema import Faults, Spacecraft

SUBSTEPS = 10  # a period
MILLI = 1e-3

Vector = list[float]

_HOLD_S, _SLEW_RAD_S2 = (200, 1800), (0.1, 0.5)
# Holds alternate between the two, since friction can only be judged over a range of speeds.
_SLOW_RAD_S, _FAST_RAD_S = (30, 130), (200, 300)
_REVERSING_SHARE = 1 / 3
_SETTLING_S = 100.0  # far slower than the attitude loop, so that the two do not fight


@dataclass(frozen=True)
class Layout:
    loops: Sequence[str]  # one for each axis of the body
    wheels: Sequence[str]
    axes: Sequence[Sequence[float]]  # of each wheel


class _Schedule:
    """Holds and slews, as the speed wanted of a wheel."""

    def __init__(self, speed_rad_s: float, random: Generator) -> None:
        self._random = random
        self._wanted = self._goal = speed_rad_s
        self._slew_rad_s2 = 0.0
        self._next_slew_s = random.uniform(*_HOLD_S)

    def advance(self, time_s: float, period_s: float) -> tuple[float, float]:
        """The speed and the acceleration wanted in this period."""
        if time_s >= self._next_slew_s:
            self._plan_slew(time_s)
        wanted = self._wanted
        slew = _limited((self._goal - wanted) / period_s, self._slew_rad_s2)
        self._wanted += slew * period_s
        return wanted, slew

    def _plan_slew(self, time_s: float) -> None:
        random = self._random
        band = _SLOW_RAD_S if abs(self._goal) > _SLOW_RAD_S[1] else _FAST_RAD_S
        turn = -1 if random.random() < _REVERSING_SHARE else 1
        self._goal = turn * math.copysign(random.uniform(*band), self._goal)
        self._slew_rad_s2 = random.uniform(*_SLEW_RAD_S2)
        slew_s = abs(self._goal - self._wanted) / self._slew_rad_s2
        self._next_slew_s = time_s + slew_s + random.uniform(*_HOLD_S)


class Wheel:
    def __init__(
        self, craft: Spacecraft, layout: Layout, index: int, faults: Faults, random: Generator
    ) -> None:
        wear, manoeuvres = random.spawn(2)
        own, axis = (None, layout.wheels[index]), layout.axes[index]
        self.axis = [x / math.hypot(*axis) for x in axis]
        self.first_speed_rad_s = _one_for(craft.wheel_speed_rad_s, index)
        self.bearing = Bearing(
            [one for one in faults.anomaly if one.wheel in own],
            [one for one in faults.friction if one.wheel in own],
            wear,
            unlike=craft.wheels_differ,
            scale=craft.friction_scale,
        )
        self.schedule = _Schedule(self.first_speed_rad_s, manoeuvres)
        self._outages = [one for one in faults.power if one.wheel in own]

    def powered(self, time_s: float) -> bool:
        return not (self._outages and any(one.active(time_s) for one in self._outages))


class Hardware:
    """For the first share `late` of each period, the motors go on with the command before."""

    def __init__(
        self,
        craft: Spacecraft,
        layout: Layout,
        faults: Faults,
        random: Generator,
        late: float = 0.0,
        first_command: Sequence[float] | None = None,
    ) -> None:
        self.craft = craft
        self.inertias_kg_m2 = [_one_for(craft.inertia_kg_m2, n) for n in range(len(layout.loops))]
        self.wheels = [Wheel(craft, layout, n, faults, random) for n in range(len(layout.wheels))]
        self._columns = list(zip(*(wheel.axis for wheel in self.wheels), strict=True))
        self._torques = [[x for x in faults.torque if x.loop in (None, n)] for n in layout.loops]
        self._managing_mNm = [0.0] * len(layout.loops)
        self._late, self._motors_mNm = late, self._given(first_command or [0.0] * len(self.wheels))
        self._setpoint: Sequence[float] = [0.0] * len(layout.loops)

    def on_body(self, by_wheel: Sequence[float]) -> Vector:
        return [sum(map(mul, column, by_wheel)) for column in self._columns]

    def on_wheels(self, by_axis: Sequence[float]) -> Vector:
        return [sum(map(mul, wheel.axis, by_axis)) for wheel in self.wheels]

    def start_period(
        self, time_s: float, period_s: float, speeds: Sequence[float], actuators: Sequence[float]
    ) -> list[Vector]:
        """Returns the motors' mean torques in each substep of the period."""
        for wheel in self.wheels:
            wheel.bearing.age_to(time_s)
        self._manage_momentum(time_s, period_s, speeds)
        before, after = self._motors_mNm, self._given(actuators)
        self._motors_mNm = after
        shares = (min(1.0, self._late * SUBSTEPS - n) for n in range(SUBSTEPS))
        return [
            [new + share * (old - new) for old, new in zip(before, after, strict=True)]
            if share > 0
            else after
            for share in shares
        ]

    def outside_mNm(self, time_s: float) -> Vector:
        if not any(self._torques):
            return self._managing_mNm
        return [
            managing + sum(one.mNm for one in torques if one.active(time_s))
            for managing, torques in zip(self._managing_mNm, self._torques, strict=True)
        ]

    def errors_from(self, setpoint: Sequence[float], errors_deg: Sequence[float]) -> Vector:
        """The same attitude, as seen from this set-point and no longer from the last."""
        from scipy.spatial.transform import Rotation  # slow to load

        if not math.isfinite(sum(x * x for x in errors_deg)):
            raise PlantError("the simulation has diverged, so it cannot take a new set-point")
        old, new, error = (
            Rotation.from_mrp([math.radians(x) / 4 for x in (*angles, 0, 0)[:3]])
            for angles in (self._setpoint, setpoint, errors_deg)
        )
        self._setpoint = setpoint
        return [math.degrees(4 * x) for x in (new.inv() * old * error).as_mrp()[: len(setpoint)]]

    def _given(self, actuators: Sequence[float]) -> Vector:
        return [_limited(motor, self.craft.motor_limit_mNm) for motor in actuators]

    def _manage_momentum(self, time_s: float, period_s: float, speeds: Sequence[float]) -> None:
        """By a torque on the body, which the wheels soak up."""
        craft, plans = self.craft, [one.schedule.advance(time_s, period_s) for one in self.wheels]
        # Such a torque cannot steer more wheels than the body has axes, unless they go together.
        if len(plans) > len(self._columns):
            plans = plans[:1] * len(plans)
        torques = [
            craft.wheel_inertia_kg_m2 * (slew + (wanted - speed) / _SETTLING_S) / MILLI
            for (wanted, slew), speed in zip(plans, speeds, strict=True)
        ]
        self._managing_mNm = [_limited(x, craft.momentum_torque_mNm) for x in self.on_body(torques)]


def _one_for(values: Sequence[float], index: int) -> float:
    return values[index % len(values)]


def _limited(value: float, limit: float) -> float:
    return max(-limit, min(limit, value))
