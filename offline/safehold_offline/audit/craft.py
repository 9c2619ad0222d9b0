"""A described spacecraft in floats, and the names of its assumptions."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from safehold_offline.audit.record import Array
from safehold_offline.model.spacecraft import Spacecraft

INERTIA = "inertia_error"
OUTSIDE = "outside_torque_mNm"
ATTITUDE = "attitude_error_deg"
RATE = "rate_error_deg_s"
TORQUE = "torque_error_mNm"
SPEED = "speed_error_rad_s"
ALIGNMENT = "alignment_error_deg"
BUDGET = "momentum_budget_mNms"
DEGREES = 180 / math.pi
# From SI to the unit in each one's name.
SCALES = {INERTIA: 1.0, OUTSIDE: 1e3, ATTITUDE: DEGREES, RATE: DEGREES}
SCALES |= {TORQUE: 1e3, SPEED: 1.0, ALIGNMENT: DEGREES}


@dataclass(frozen=True, eq=False)
class Craft:
    period_s: float
    inertia: Array
    orbit_rate: Array
    budget: float | None
    bounds: dict[str, float]  # of a wheel's figure, the widest
    directions: dict[str, tuple[float, float]]  # each one's error and rate
    # By wheel.
    names: tuple[str, ...]
    axes: Array
    spins: Array  # inertias
    viscous: Array
    max_torques: Array
    max_speeds: Array
    wheel_bounds: dict[str, Array]

    @classmethod
    def of(cls, craft: Spacecraft) -> Self:
        def each(figure: str) -> Array:
            return np.array([getattr(wheel, figure) for wheel in craft.wheels], float)

        by_wheel = {TORQUE: each("torque_error"), SPEED: each("speed_error")}
        by_wheel[ALIGNMENT] = each("alignment_error")
        bounds = {INERTIA: float(craft.inertia_error), OUTSIDE: float(craft.outside_torque)}
        bounds |= {ATTITUDE: float(craft.attitude_error), RATE: float(craft.rate_error)}
        named = {
            cone.direction: (float(cone.direction_error), float(cone.direction_rate))
            for cone in craft.cones
            if isinstance(cone.direction, str)
        }
        return cls(
            float(craft.period),
            np.array(craft.inertia, float),
            np.array(craft.orbit_rate, float),
            float(craft.momentum_budget) if craft.momentum_budget else None,
            bounds | {name: float(one.max()) for name, one in by_wheel.items()},
            named,
            tuple(wheel.name for wheel in craft.wheels),
            each("axis"),
            each("inertia"),
            each("viscous_friction"),
            each("max_torque"),
            each("max_speed"),
            by_wheel,
        )

    def shares(self, name: str) -> Array:
        """Each wheel's bound, as a share of the widest."""
        widest = self.bounds[name]
        return self.wheel_bounds[name] / widest if widest else np.ones(len(self.names))

    @property
    def top_acceleration(self) -> float:
        """Of the body, from all the motors at once."""
        each = np.linalg.norm(np.linalg.solve(self.inertia, self.axes.T), axis=0) * self.max_torques
        return float(each.sum() / (1 - self.bounds[INERTIA]))
