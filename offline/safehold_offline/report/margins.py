"""Estimates how much room a proved claim has, by climbing towards its worst case."""

import numpy as np

from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.obligation import Obligation, Reals

_STARTS = 1024
_CLIMBERS = 4  # for each goal
_TRIALS = 12
_ROUNDS = 40


def estimate_margin(obligation: Obligation) -> float | None:
    """The least room found below a goal's bound, as a share of the most found for that goal.

    Goals come in all units, and this has none. None if no sample met the premises.
    """
    random, lower, upper = np.random.default_rng(0), obligation.lower, obligation.upper
    size, goals = len(lower), len(obligation.goals)
    # A set may be a speck around the origin of its box, so starts come at every scale.
    spread = random.uniform(lower, upper, (_STARTS, size))
    shrunk = spread * 0.5 ** random.uniform(0, 12, (_STARTS, 1))
    points = np.concatenate((spread, np.clip(shrunk, lower, upper)))
    rooms = _rooms(obligation, points)
    if not (feasible := np.isfinite(rooms).all(axis=1)).any():
        return None
    points, rooms = points[feasible], rooms[feasible]
    most, extent = rooms.max(axis=0), np.ptp(points, axis=0)
    tightest = np.argsort(rooms, axis=0)[:_CLIMBERS].ravel()
    own = np.arange(len(tightest)) % goals
    points, least, each = points[tightest], rooms[tightest, own], np.arange(len(own))
    for step in np.geomspace(0.3, 0.003, _ROUNDS):
        shape = _TRIALS, *points.shape
        # Noise is worst at an end of its range, which small steps would be slow to reach.
        jumps = (random.random(shape) < 0.5 / size) * (upper - lower)
        trials = np.clip(points + random.normal(size=shape) * (step * extent + jumps), lower, upper)
        found = _rooms(obligation, trials)[:, each, own]
        best = found.argmin(axis=0)
        better = found[best, each] < least
        points[better], least[better] = trials[best, each][better], found[best, each][better]
    return max(0.0, float((least / most[own]).min()))


def _rooms(obligation: Obligation, points: Reals) -> Reals:
    """For each goal; infinite where the premises do not hold."""
    values = evaluate_ideal(obligation.graph, points)
    rooms = np.stack([-values[..., list(goal)].min(axis=-1) for goal in obligation.goals], axis=-1)
    holds = (values[..., list(obligation.premises)] <= 0).all(axis=-1, keepdims=True)
    return np.where(holds & np.isfinite(rooms), rooms, np.inf)
