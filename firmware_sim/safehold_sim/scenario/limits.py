"""A described spacecraft's limits, in the units that its mission states them in."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from safehold_offline.model.spacecraft import MILLI, Cone, Spacecraft
from safehold_sim.rotations import Components, Parts, between_deg, rotated

Array = NDArray[np.float64]
Directions = Mapping[str, Components]  # those that have names


def direction_of(cone: Cone, named: Directions) -> Components:
    given = cone.direction
    return named[given] if isinstance(given, str) else tuple(map(float, given))


def boresight(cone: Cone, attitude: Components) -> Parts:
    return rotated(attitude, tuple(map(float, cone.axis)))


def clearance_deg(cone: Cone, attitude: Components, named: Directions) -> Array:
    """Below 0 where the cone is broken."""
    angle = between_deg(boresight(cone, attitude), direction_of(cone, named))
    return np.asarray(cone.side * (angle - float(cone.angle_deg)))


def room_deg(cone: Cone) -> float:
    """The greatest clearance that there is."""
    return 180 - math.degrees(cone.clearance)


@dataclass(frozen=True, eq=False)
class Limits:
    """In turn: the rate, each cone, each wheel's speed, and each motor's torque."""

    craft: Spacecraft

    @property
    def names(self) -> list[str]:
        wheels = [f"{x.name}.{what}" for what in ("speed", "torque") for x in self.craft.wheels]
        return ["rate", *(cone.name for cone in self.craft.cones), *wheels]

    @property
    def rate_deg_s(self) -> float:
        return math.degrees(self.craft.rate_limit)

    @property
    def speeds_rad_s(self) -> Array:
        return np.array([float(wheel.max_speed) for wheel in self.craft.wheels])

    @property
    def torques_mNm(self) -> Array:
        return np.array([float(wheel.max_torque / MILLI) for wheel in self.craft.wheels])
