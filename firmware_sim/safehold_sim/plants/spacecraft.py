"""The spacecraft plant: one body, in either simulator, and the two ways that missions see it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from safehold_sim.plants.body import Body, RigidBody
from safehold_sim.plants.hardware import SUBSTEPS, Hardware, Vector
from safehold_sim.plants.plant import PlantError, WheelState
from safehold_sim.rotations import UNTURNED, angles_of, conjugate, from_angles, product, turn

Simulator = Callable[[Hardware, Sequence[float], float], Body]


class _Spacecraft(ABC):
    def __init__(
        self, hardware: Hardware, start: Sequence[float], period_s: float, simulator: Simulator
    ) -> None:
        self._hardware, self._period_s, self._time_s = hardware, period_s, 0.0
        self._body = simulator(hardware, start, period_s / SUBSTEPS)
        self._kicks = sorted(hardware.kicks, key=lambda kick: -kick.at_s)
        self.passed_speeds: list[Vector] = []  # the wheels', beside what `advance` last returned

    @abstractmethod
    def _seen(self, motion: Vector) -> Vector: ...

    @property
    def states(self) -> Vector:
        return self._seen(self._body.motion)

    @property
    def wheels(self) -> list[WheelState]:
        speeds, now_s = self._body.motion[7:], self._time_s
        return [
            WheelState(speeds[n], self._body.friction_mNm(n, now_s), wheel.powered(now_s))
            for n, wheel in enumerate(self._hardware.wheels)
        ]

    def advance(self, time_s: float, actuators: Sequence[float]) -> list[Vector]:
        body, hardware, motion = self._body, self._hardware, self._body.motion
        while self._kicks and self._kicks[-1].at_s <= time_s + self._period_s * 1e-6:
            body.kick([math.radians(x) for x in self._kicks.pop().rate_deg_s])
        substeps = hardware.start_period(time_s, self._period_s, motion[7:], actuators)
        path, self.passed_speeds, self._time_s = [], [], time_s
        for done, commands in enumerate(substeps, 1):
            body.move(self._time_s, hardware.motors_mNm(self._time_s, commands, motion[7:]))
            motion, self._time_s = body.motion, time_s + done * self._period_s / SUBSTEPS
            path.append(self._seen(motion))
            self.passed_speeds.append(motion[7:])
        self._time_s = round(self._time_s, 9)
        return path


class AxesPlant(_Spacecraft):
    """For a loop on each of one or three axes. Its states are an angle [deg] and a rate [deg/s].

    The angles are four times the modified Rodrigues parameters of the error from the set-point.
    """

    def __init__(
        self,
        hardware: Hardware,
        start: Sequence[float],
        period_s: float,
        simulator: Simulator = RigidBody,
    ) -> None:
        first = [*from_angles(_in_radians(start[0::2])), *_in_radians(start[1::2])]
        super().__init__(hardware, first, period_s, simulator)
        self._count, self._back = len(start), UNTURNED[:]

    def aim(self, setpoint: Sequence[float]) -> None:
        if not math.isfinite(sum(self.states)):
            raise PlantError("the simulation has diverged, so it cannot take a new set-point")
        self._back = conjugate(from_angles(_in_radians(setpoint)))

    def _seen(self, motion: Vector) -> Vector:
        x, y, z = angles_of(product(self._back, motion[:4]))
        return list(map(math.degrees, (x, motion[4], y, motion[5], z, motion[6])[: self._count]))


class AttitudePlant(_Spacecraft):
    """Its states are the attitude in a frame that turns at `frame_rate`, and the rate in space."""

    def __init__(
        self,
        hardware: Hardware,
        start: Sequence[float],
        period_s: float,
        simulator: Simulator = RigidBody,
        frame_rate: Sequence[float] = (0, 0, 0),
    ) -> None:
        super().__init__(hardware, start, period_s, simulator)
        self._frame_rate = frame_rate

    def aim(self, setpoint: Sequence[float]) -> None:
        """The target is no concern of the body's."""

    def _seen(self, motion: Vector) -> Vector:
        return [*product(turn(self._frame_rate, -self._time_s), motion[:4]), *motion[4:7]]


def _in_radians(degrees: Sequence[float]) -> Vector:
    """About three axes. One that the mission does not have stays at rest."""
    return [math.radians(x) for x in (*degrees, 0, 0)[:3]]
