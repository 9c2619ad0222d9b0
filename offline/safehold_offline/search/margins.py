"""Estimates how much room a claim has, by climbing towards its worst case."""

from typing import NamedTuple

import numpy as np

from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.obligation import Obligation, Reals

_STARTS = 1024
_CLIMBERS = 4  # for each goal
_TRIALS = 12
_ROUNDS = 40


class Tightest(NamedTuple):
    """By goal. Room is how far the goal's value is below 0."""

    points: Reals
    least_room: Reals
    most_room: Reals


def estimate_margin(obligation: Obligation) -> float | None:
    """The least room found below a goal's bound, as a share of the most found for that goal.

    Goals come in all units, and this has none.
    """
    found = tightest(obligation)
    return max(0.0, float((found.least_room / found.most_room).min())) if found else None


def tightest(obligation: Obligation, *starts: Reals) -> Tightest | None:
    """None if no sample met the premises."""
    random, lower, upper = np.random.default_rng(0), obligation.lower, obligation.upper
    size, goals = len(lower), len(obligation.goals)
    # A set may be a speck around the origin of its box, so starts come at every scale.
    spread = random.uniform(lower, upper, (_STARTS, size))
    shrunk = spread * 0.5 ** random.uniform(0, 12, (_STARTS, 1))
    points = np.concatenate((spread, np.clip(shrunk, lower, upper), *starts))
    rooms = _rooms(obligation, points)
    if not (feasible := np.isfinite(rooms).all(axis=1)).any():
        return None
    points, rooms = points[feasible], rooms[feasible]
    most, extent = rooms.max(axis=0), np.ptp(points, axis=0)
    climbers = np.argsort(rooms, axis=0)[:_CLIMBERS].ravel()
    own = np.arange(len(climbers)) % goals
    points, least, each = points[climbers], rooms[climbers, own], np.arange(len(own))
    for step in np.geomspace(0.3, 0.003, _ROUNDS):
        shape = _TRIALS, *points.shape
        # Noise is worst at an end of its range, which small steps would be slow to reach.
        jumps = (random.random(shape) < 0.5 / size) * (upper - lower)
        trials = np.clip(points + random.normal(size=shape) * (step * extent + jumps), lower, upper)
        found = _rooms(obligation, trials)[:, each, own]
        best = found.argmin(axis=0)
        better = found[best, each] < least
        points[better], least[better] = trials[best, each][better], found[best, each][better]
    winners = least.reshape(-1, goals).argmin(axis=0) * goals + np.arange(goals)
    return Tightest(points[winners], least[winners], most)


def _rooms(obligation: Obligation, points: Reals) -> Reals:
    """For each goal; infinite where the premises do not hold."""
    values = evaluate_ideal(obligation.graph, points)
    rooms = np.stack([-values[..., list(goal)].min(axis=-1) for goal in obligation.goals], axis=-1)
    holds = (values[..., list(obligation.premises)] <= 0).all(axis=-1, keepdims=True)
    return np.where(holds & np.isfinite(rooms), rooms, np.inf)
