"""What befalls a simulated spacecraft's hardware, whichever simulator moves it.

It has reaction wheels, and a magnetic torquer on each axis that manages their momentum.
"""

import math
from collections.abc import Sequence
from itertools import cycle
from operator import mul

from numpy.random import Generator

from safehold_sim.plants.friction import Bearing, healthy_mNm
from safehold_sim.scenario.craft import Craft, TrueWheel
from safehold_sim.scenario.schema import Faults, TorqueFault

SUBSTEPS = 10  # a period
MILLI = 1e-3

Vector = list[float]

_HOLD_S, _SLEW_RAD_S2 = (200, 1800), (0.1, 0.5)
# Holds alternate between the two, since friction can only be judged over a range of speeds.
_SLOW_RAD_S, _FAST_RAD_S = (30, 130), (200, 300)
_REVERSING_SHARE = 1 / 3
_SETTLING_S = 100.0  # far slower than the attitude loop, so that the two do not fight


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
        self, built: TrueWheel, faults: Faults, random: Generator, scale: float, unlike: bool
    ) -> None:
        wear, manoeuvres = random.spawn(2)
        self.built, own = built, (None, built.name)
        self.bearing = Bearing(
            [one for one in faults.anomaly if one.wheel in own],
            [one for one in faults.friction if one.wheel in own],
            wear,
            unlike=unlike,
            scale=scale,
            lasting_mNm=built.friction_mNm,
            lasting_mNm_s_rad=built.viscous_mNm_s_rad,
        )
        self.schedule = _Schedule(built.first_speed_rad_s, manoeuvres)
        self._outages = [one for one in faults.power if one.wheel in own]

    def powered(self, time_s: float) -> bool:
        return not (self._outages and any(one.active(time_s) for one in self._outages))


class Hardware:
    """For the first share `late` of each period, the motors go on with the command before."""

    def __init__(
        self,
        craft: Craft,
        faults: Faults,
        random: Generator,
        late: float = 0.0,
        first_command: Sequence[float] | None = None,
    ) -> None:
        self.craft, self.kicks = craft, faults.kick
        wear = craft.friction_scale, craft.wheels_differ
        self.wheels = [Wheel(built, faults, random, *wear) for built in craft.wheels]
        self._axes = [wheel.axis for wheel in craft.wheels]
        self._columns = list(zip(*self._axes, strict=True))
        self._pushes = [(one, _about_each(one, craft.axis_names)) for one in faults.torque]
        self._steady_mNm = list(craft.outside_torque_mNm)
        self._compensated = craft.friction_scale * craft.compensated
        self._late, self._commands = late, self._given(first_command or [0.0] * len(self.wheels))

    def on_body(self, by_wheel: Sequence[float]) -> Vector:
        return [sum(map(mul, column, by_wheel)) for column in self._columns]

    def on_wheels(self, by_axis: Sequence[float]) -> Vector:
        x, y, z = by_axis
        return [a * x + b * y + c * z for a, b, c in self._axes]

    def start_period(
        self, time_s: float, period_s: float, speeds: Sequence[float], actuators: Sequence[float]
    ) -> list[Vector]:
        """Returns the motors' mean commands in each substep of the period."""
        for wheel in self.wheels if self.craft.friction_scale else ():
            wheel.bearing.age_to(time_s)
        if self.craft.momentum_torque_mNm:
            self._manage_momentum(time_s, period_s, speeds)
        before, after = self._commands, self._given(actuators)
        self._commands = after
        shares = (min(1.0, self._late * SUBSTEPS - n) for n in range(SUBSTEPS))
        return [
            [new + share * (old - new) for old, new in zip(before, after, strict=True)]
            if share > 0
            else after
            for share in shares
        ]

    def motors_mNm(self, time_s: float, commands: Vector, speeds: Sequence[float]) -> Vector:
        """What they truly give."""
        if scale := self._compensated:
            commands = [x + scale * healthy_mNm(y) for x, y in zip(commands, speeds, strict=True)]
        return [
            command + wheel.built.torque_error_mNm if wheel.powered(time_s) else 0.0
            for wheel, command in zip(self.wheels, commands, strict=True)
        ]

    def outside_mNm(self, time_s: float) -> Vector:
        if not self._pushes:
            return self._steady_mNm
        pushes = [torque for fault, torque in self._pushes if fault.active(time_s)]
        return list(map(sum, zip(self._steady_mNm, *pushes, strict=True)))

    def _given(self, actuators: Sequence[float]) -> Vector:
        pairs = zip(actuators, self.craft.wheels, strict=True)
        return [_limited(motor, wheel.motor_limit_mNm) for motor, wheel in pairs]

    def _manage_momentum(self, time_s: float, period_s: float, speeds: Sequence[float]) -> None:
        """By a torque on the body, which the wheels soak up."""
        craft, plans = self.craft, [one.schedule.advance(time_s, period_s) for one in self.wheels]
        # Such a torque cannot steer more wheels than the body has axes, unless they go together.
        if len(plans) > len(craft.axis_names):
            plans = plans[:1] * len(plans)
        torques = [
            wheel.inertia_kg_m2 * (slew + (wanted - speed) / _SETTLING_S) / MILLI
            for wheel, (wanted, slew), speed in zip(craft.wheels, plans, speeds, strict=True)
        ]
        pairs = zip(craft.outside_torque_mNm, self.on_body(torques), strict=True)
        self._steady_mNm = [own + _limited(x, craft.momentum_torque_mNm) for own, x in pairs]


def _about_each(fault: TorqueFault, axes: Sequence[str]) -> Vector:
    sizes = zip(cycle(fault.mNm), axes)
    return [*(size * (fault.loop in (None, axis)) for size, axis in sizes), 0.0, 0.0][:3]


def _limited(value: float, limit: float) -> float:
    return max(-limit, min(limit, value))
