"""Wheels that someone else drives, for a mission that only monitors them."""

from collections.abc import Sequence

from numpy.random import Generator

from safehold_sim.plants.hardware import MILLI, Wheel
from safehold_sim.plants.plant import WheelState
from safehold_sim.scenario.craft import TrueWheel
from safehold_sim.scenario.schema import Faults, WheelStand

_SPIN_UP_RAD_S2 = 1.0  # once power is back


class WheelsPlant:
    """Each follows holds and slews of its own exactly, and coasts while it has no power."""

    states = ()

    def __init__(
        self,
        names: Sequence[str],
        stand: WheelStand,
        faults: Faults,
        period_s: float,
        random: Generator,
    ) -> None:
        self._period_s, self._inertia = period_s, stand.inertia_kg_m2
        self._speeds = [stand.speed_rad_s[n % len(stand.speed_rad_s)] for n in range(len(names))]
        pairs = zip(names, self._speeds, strict=True)
        built = [TrueWheel(name, (1, 0, 0), self._inertia, 0, speed) for name, speed in pairs]
        self._wheels = [Wheel(x, faults, random, stand.friction_scale, stand.differ) for x in built]
        self.wheels = self._states(0.0)

    def aim(self, setpoint: Sequence[float]) -> None:
        """There is no set-point."""

    def advance(self, time_s: float, actuators: Sequence[float]) -> list[Sequence[float]]:
        period_s = self._period_s
        for n, (wheel, state) in enumerate(zip(self._wheels, self.wheels, strict=True)):
            wanted, slew = wheel.schedule.advance(time_s, period_s)
            behind, most = wanted - state.speed_rad_s, _SPIN_UP_RAD_S2 * period_s
            driven = slew * period_s + max(-most, min(most, behind))
            coasting = -state.friction_mNm * MILLI / self._inertia * period_s
            self._speeds[n] += driven if state.powered else coasting
        self.wheels = self._states(round(time_s + period_s, 9))
        return [self.states]

    def _states(self, time_s: float) -> list[WheelState]:
        states = []
        for wheel, speed in zip(self._wheels, self._speeds, strict=True):
            wheel.bearing.age_to(time_s)
            stopping_mNm = self._inertia * speed / MILLI / self._period_s
            friction = wheel.bearing.friction_mNm(time_s, speed, stopping_mNm)
            if not wheel.powered(time_s):
                friction = min(friction, stopping_mNm, key=abs)
            states.append(WheelState(speed, friction, wheel.powered(time_s)))
        return states
