"""What a barrier search is asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from safehold_offline.barrier.sampling import extreme_pushes, sample, spread_over
from safehold_offline.check.engine.statement import Period, beyond
from safehold_offline.jobs import Deadline
from safehold_offline.model.barrier import Barrier
from safehold_offline.model.box import Box
from safehold_offline.model.builder import Value, call, graph_of, joined
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.obligation import Flags, Obligation, Reals
from safehold_runtime.graph import Graph


@dataclass(frozen=True, eq=False)
class Means:
    """What a search may use: its time, its random numbers and its threads."""

    deadline: Deadline
    rng: Generator
    threads: int = 1

    def share(self, share: float) -> "Means":
        return replace(self, deadline=self.deadline.share(share))


@dataclass(frozen=True, eq=False)
class Task:
    """Find a set that holds `inside`, holds no dangerous state, and is never left."""

    states: tuple[str, ...]
    period: Period
    domain: Box
    danger: Graph  # state -> values, all below 0 where the set may be
    inside: Reals  # rows of states
    obligations: Callable[[Barrier], list[Obligation]]  # what the checker will ask of a barrier

    def advance(self, states: Reals, pushes: Reals) -> Reals:
        """The next states. A push runs from -1 to 1 across the range of what is drawn."""
        drawn = spread_over(self.period.drawn, pushes)
        return evaluate_ideal(self.period.graph, np.concatenate((states, drawn), axis=-1))

    def dangerous(self, states: Reals) -> Flags:
        return np.asarray(~(evaluate_ideal(self.danger, states) < 0).all(axis=-1))

    def random_pushes(self, count: int, rng: Generator) -> Reals:
        return extreme_pushes(count, self.period.drawn, rng)

    def rollout(self, states: Reals, steps: int, rng: Generator) -> Reals:
        """States by step and run, under extreme pushes that each run holds for its own time."""
        pushes = self.random_pushes(len(states), rng)
        restlessness = 0.5 ** rng.uniform(1, 6, (len(states), 1))
        visited = [states]
        for _ in range(steps):
            pushes = np.where(rng.random(pushes.shape) < restlessness, -pushes, pushes)
            visited.append(self.advance(visited[-1], pushes))
        return np.array(visited)


def avoiding_undefined(task: Task) -> Task:
    """If the step is undefined somewhere in the domain, such states count as dangerous too."""
    states = sample(task.domain, 4096, np.random.default_rng(0))
    calm = np.zeros(len(task.period.drawn))
    if np.isfinite(task.advance(states, np.tile(calm, (len(states), 1)))).all():
        return task

    def danger(state: Value) -> Value:
        drawn = state.builder.constant(spread_over(task.period.drawn, calm), exact=True)
        # NaN, which is not below 0, where the step is undefined.
        return joined(call(task.danger, state), call(task.period.graph, state, drawn) * 0.0 - 1e30)

    return replace(task, danger=graph_of(danger, len(task.domain)))


def danger_graph(domain: Box, more: Callable[[Value], list[Value]]) -> Graph:
    return graph_of(lambda state: joined(beyond(domain, state), *more(state)), len(domain))
