"""Simulates many runs of a claim about a bounded time. It guides searches, and proves nothing."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np
from numpy.random import Generator

from safehold_offline.check.engine.statement import beyond, sensed
from safehold_offline.model.box import Box
from safehold_offline.model.builder import Value, call, graph_of
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.obligation import Reals
from safehold_offline.model.ode import Integrated, stepped
from safehold_offline.model.system import System

SPELLS = 24  # a run's noise is constant through each of so many parts of the horizon
_DEVIATIONS = 6
_LEAST_SUBSTEPS = 4


class Runs:
    """A run is a start and *pushes*: by spell and noise, from -1 to 1 across the noise's range."""

    def __init__(self, system: System) -> None:
        size, plant = len(system.states), system.plant
        self.system, self.horizon = system, system.horizon or 0
        self.plant, self.instants = plant, 1  # a period
        if isinstance(plant, Integrated) and system.exact:
            self.instants = max(plant.substeps, _LEAST_SUBSTEPS)

            def part(x: Value, held: Value) -> Value:
                h = plant.period / self.instants
                return stepped(lambda at: call(plant.derivative, at, held), x, "rk4", h)

            self.plant = graph_of(part, size, plant.inputs - size)
        law = system.controller
        self.controller = law and graph_of(lambda x, n: call(law, sensed(x, n)), size, size)
        self._beyond = graph_of(lambda x: beyond(system.domain, x), size)
        times = (0 if x.allowance else 1 if x.bounded else _DEVIATIONS for x in system.noises)
        pairs = zip(system.noises, map(Fraction, times), strict=True)
        self.chosen = Box.of((x.lower * by, x.upper * by) for x, by in pairs)

    def random(self, start: Reals, count: int, rng: Generator) -> tuple[Reals, Reals]:
        """Starts in this box, many at its corners, and extreme pushes that last."""
        places = rng.uniform(-0.25, 1.25, (count, start.shape[1])).clip(0, 1)
        places[::2] = places[::2].round()
        turns = rng.random((count, SPELLS, len(self.chosen))) < rng.random((count, 1, 1)) ** 3
        turns[:, 0] = rng.random(turns[:, 0].shape) < 0.5
        starts = (start[0] + (start[1] - start[0]) * places).clip(*start)
        return starts, 1.0 - 2 * (turns.cumsum(axis=1) % 2)

    def drawn(self, pushes: Reals, step: int | Reals) -> Reals:
        lower, upper = self.chosen.inner()
        push = pushes[..., np.asarray(step * SPELLS // (self.horizon + 1), np.int64), :]
        return np.asarray(np.clip(lower + (upper - lower) * (push + 1) / 2, lower, upper))

    def states(self, starts: Reals, pushes: Reals) -> Iterator[Reals]:
        """The starts, and then those at each of a period's `instants`."""
        states, size = starts, starts.shape[1]
        yield states
        for step in range(self.horizon):
            held = self.drawn(pushes, step)
            noise, held = held[:, :size], held[:, size:]
            if self.controller:
                held = np.hstack(
                    (evaluate_ideal(self.controller, np.hstack((states, noise))), held)
                )
            for _ in range(self.instants):
                states = evaluate_ideal(self.plant, np.hstack((states, held)))
                yield states

    def margins(self, starts: Reals, pushes: Reals) -> Iterator[Reals]:
        """So far, by kind and run: how far outside the domain, unsafe and astray. Above 0 fails."""
        system, goal = self.system, self.system.goal
        worst, nearest = np.full((3, len(starts)), -np.inf), np.full(len(starts), np.inf)
        for number, states in enumerate(self.states(starts, pushes)):
            now, (step, between) = np.full_like(worst, -np.inf), divmod(number, self.instants)
            now[0] = evaluate_ideal(self._beyond, states).max(axis=1)
            if system.unsafe:
                now[1] = evaluate_ideal(system.unsafe, states)[:, 0]
            now[:, nearest < 0] = -np.inf
            if goal and not between and goal.first <= step <= goal.last:
                noise = self.drawn(pushes, step)[:, : states.shape[1]]
                away = -evaluate_ideal(goal.margin, np.hstack((states, noise)))[:, 0]
                if goal.once:
                    away = nearest = np.fmin(nearest, away)
                now[2] = away if step == goal.last or not goal.once else -np.inf
            worst = np.fmax(worst, now)
            yield worst
