"""The hardware that is truly flown, whether a scenario states it or the mission describes it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from safehold_sim.rotations import unit
from safehold_sim.scenario.schema import Spacecraft

Array = NDArray[np.float64]


@dataclass(frozen=True)
class TrueWheel:
    name: str
    axis: tuple[float, ...]  # of length 1
    inertia_kg_m2: float
    motor_limit_mNm: float
    first_speed_rad_s: float
    torque_error_mNm: float = 0.0  # of its motor
    friction_mNm: float = 0.0  # dry, beside what `friction_scale` gives
    viscous_mNm_s_rad: float = 0.0  # likewise


@dataclass(frozen=True, eq=False)
class Craft:
    inertia_kg_m2: Array  # 3 by 3, with the wheels locked
    wheels: tuple[TrueWheel, ...]
    axis_names: Sequence[str] = ("x", "y", "z")  # with one, the body turns about its first alone
    outside_torque_mNm: tuple[float, ...] = (0.0, 0.0, 0.0)  # in the body's axes
    momentum_torque_mNm: float = 0.0
    friction_scale: float = 0.0
    wheels_differ: bool = False
    compensated: bool = False  # each wheel's driver makes up for a healthy bearing's friction

    @property
    def body_inertia_kg_m2(self) -> Array:
        """Without the wheels' spin."""
        return self.inertia_kg_m2 - _spin_inertia(self.wheels)


def stated_craft(
    table: Spacecraft, loops: Sequence[str], wheels: Sequence[str], axes: Sequence[Sequence[float]]
) -> Craft:
    """The table's inertias are principal ones, and leave the wheels' spin out."""
    speeds = np.resize(table.wheel_speed_rad_s, len(wheels)).tolist()
    built = tuple(
        TrueWheel(
            name, unit((*axis, 0, 0)[:3]), table.wheel_inertia_kg_m2, table.motor_limit_mNm, x
        )
        for name, axis, x in zip(wheels, axes, speeds, strict=True)
    )
    return Craft(
        np.diag(np.resize(table.inertia_kg_m2, 3)) + _spin_inertia(built),
        built,
        loops,
        momentum_torque_mNm=table.momentum_torque_mNm,
        friction_scale=table.friction_scale,
        wheels_differ=table.wheels_differ,
    )


def _spin_inertia(wheels: Sequence[TrueWheel]) -> Array:
    return np.asarray(np.sum([x.inertia_kg_m2 * np.outer(x.axis, x.axis) for x in wheels], axis=0))
