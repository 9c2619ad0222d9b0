"""The sampling that the barrier searches share. A push runs from -1 to 1 across its range."""

import itertools
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from safehold_offline.model.barrier import Frame
from safehold_offline.model.box import Box
from safehold_offline.model.obligation import Reals

DEVIATIONS = 6  # how far searches follow normal noise
_MAX_CORNERS = 256


def to_states(frame: Frame, z: Reals) -> Reals:
    return np.asarray(z @ frame.axes.T + frame.centre)


def to_z(frame: Frame, states: Reals) -> Reals:
    return np.asarray((states - frame.centre) @ np.linalg.inv(frame.axes).T)


def extreme_pushes(count: int, box: Box, rng: Generator) -> Reals:
    return rng.choice((-1.0, 1.0), (count, len(box)))


def extremes(count: int, box: Box, rng: Generator) -> Reals:
    """Random corners."""
    return spread_over(box, extreme_pushes(count, box, rng))


def some_of(rows: Reals, count: int, rng: Generator) -> Reals:
    """With replacement, if there are any."""
    return rows[rng.integers(len(rows), size=count)] if len(rows) else rows


def spread_over(box: Box, pushes: Reals) -> Reals:
    lower, upper = box.inner()
    return np.asarray(np.clip(lower + (upper - lower) * (pushes + 1) / 2, lower, upper))


def sample(box: Box, count: int, rng: Generator) -> Reals:
    """The corners, or many of them, and then points of the faces and the inside."""
    if 2 ** len(box) <= _MAX_CORNERS:
        corners = np.array(list(itertools.product((-1.0, 1.0), repeat=len(box))))
    else:
        corners = extreme_pushes(_MAX_CORNERS, box, rng)
    return spread_over(box, np.concatenate((corners, rng.uniform(-1.5, 1.5, (count, len(box))))))


def directions(count: int, size: int, rng: Generator) -> Reals:
    vectors = rng.normal(size=(count, size))
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def climb(
    height: Callable[[Reals], Reals],
    points: Reals,
    mutate: Callable[[Reals, float], Reals],
    keep: int,
    rounds: int = 20,
) -> tuple[Reals, Reals]:
    """Improve the highest points by ever smaller random changes. Returns them and their heights."""
    heights = height(points)
    best = np.argsort(-heights)[:keep]
    points, heights = points[best], heights[best]
    for size in np.geomspace(0.3, 0.01, rounds):
        trials = mutate(np.tile(points, (8, 1)), size)
        trial_heights = height(trials).reshape(8, -1)
        winners = trial_heights.argmax(axis=0) * len(points) + np.arange(len(points))
        better = trial_heights.max(axis=0) > heights
        points = np.where(better[:, None], trials[winners], points)
        heights = np.maximum(heights, trial_heights.max(axis=0))
    return points, heights
