"""What a barrier search is asked for, and the sampling that all its methods share."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from safehold_offline.check.statement import Step, beyond
from safehold_offline.model.barrier import Barrier
from safehold_offline.model.box import Box
from safehold_offline.model.builder import Builder, Value
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.obligation import Obligation, Reals
from safehold_runtime.graph import Graph

_MAX_CORNERS = 256


@dataclass(frozen=True, eq=False)
class Task:
    """Find a set that holds `inside`, holds no dangerous state, and is never left."""

    states: tuple[str, ...]
    step: Step
    domain: Box
    danger: Graph  # state -> values, all below 0 where the set may be
    inside: Reals  # rows of states
    obligations: Callable[[Barrier], list[Obligation]]  # what the checker will ask of a barrier

    def advance(self, states: Reals, pushes: Reals) -> Reals:
        """The next states. A push runs from -1 to 1 across the range of what is drawn."""
        drawn = spread_over(self.step.drawn, pushes)
        return evaluate_ideal(self.step.graph, np.concatenate((states, drawn), axis=-1))

    def dangerous(self, states: Reals) -> np.typing.NDArray[np.bool_]:
        return np.asarray(~(evaluate_ideal(self.danger, states) < 0).all(axis=-1))

    def random_pushes(self, count: int, rng: Generator) -> Reals:
        return rng.choice((-1.0, 1.0), (count, len(self.step.drawn)))

    def rollout(self, states: Reals, steps: int, rng: Generator) -> Reals:
        """States by step and run, under extreme pushes that each run holds for its own time."""
        pushes = self.random_pushes(len(states), rng)
        restlessness = 0.5 ** rng.uniform(1, 6, (len(states), 1))
        visited = [states]
        for _ in range(steps):
            pushes = np.where(rng.random(pushes.shape) < restlessness, -pushes, pushes)
            visited.append(self.advance(visited[-1], pushes))
        return np.array(visited)


def danger_graph(domain: Box, more: Callable[[Value], list[Value]]) -> Graph:
    builder = Builder(len(domain))
    return builder.finish(builder.join([beyond(domain, builder.input), *more(builder.input)]))


def spread_over(box: Box, pushes: Reals) -> Reals:
    lower, upper = box.inner()
    return np.asarray(np.clip(lower + (upper - lower) * (pushes + 1) / 2, lower, upper))


def sample(box: Box, count: int, rng: Generator) -> Reals:
    """The corners, or many of them, and then points of the faces and the inside."""
    if 2 ** len(box) <= _MAX_CORNERS:
        corners = np.array(list(itertools.product((-1.0, 1.0), repeat=len(box))))
    else:
        corners = rng.choice((-1.0, 1.0), (_MAX_CORNERS, len(box)))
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
