"""The attitude that is furthest from breaking any cone."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

from safehold_offline.model.obligation import Reals
from safehold_offline.model.spacecraft import Spacecraft

_SAMPLES, _CLIMBS = 4000, 3


class Room(NamedTuple):
    angle: float  # to the nearest cone; below 0 if no attitude was found that keeps them all
    sample: Reals  # a Tick's states, at rest there, with named directions wherever suits best


def find_room(craft: Spacecraft) -> Room:
    def sample(x: Reals) -> Reals:
        attitude = Rotation.from_rotvec(x[:3]).as_quat()[[3, 0, 1, 2]]
        named = (one / np.linalg.norm(one) for one in x[3:].reshape(-1, 3))
        return np.hstack((attitude, np.zeros(3), attitude, *named))

    def nearest(rows: Reals) -> Reals:
        turns, angles = Rotation.from_rotvec(rows[:, :3]), [np.full(len(rows), math.pi)]
        for cone in craft.cones:
            if isinstance(cone.direction, str):
                at = 3 + 3 * craft.directions.index(cone.direction)
                direction = rows[:, at : at + 3]
            else:
                direction = np.array([cone.direction], float)
            axis, avoided = turns.apply(np.array(cone.axis, float)), cone.side * direction
            sine = np.linalg.norm(np.cross(axis, avoided), axis=1)
            angles.append(np.arctan2(sine, (axis * avoided).sum(axis=1)) - float(cone.clearance))
        return np.asarray(np.min(angles, axis=0))

    starts = 1.5 * np.random.default_rng(0).normal(size=(_SAMPLES, 3 + 3 * len(craft.directions)))
    climbs = [
        minimize(lambda x: -nearest(x[None])[0], start, method="Nelder-Mead")
        for start in starts[np.argsort(-nearest(starts))[:_CLIMBS]]
    ]
    best = min(climbs, key=lambda one: one.fun)
    return Room(-float(best.fun), sample(best.x))
