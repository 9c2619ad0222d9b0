"""Monte Carlo runs of a system. They guide the search and the plots, and prove nothing."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy
from numpy.random import Generator

from safehold_offline.barrier.sampling import sample
from safehold_offline.check.stochastic.loop import advanced, dangers, random_inputs
from safehold_offline.model.builder import graph_of
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.obligation import Flags, Reals
from safehold_offline.model.system import System

FOREVER_STEPS = 1000  # how long runs are followed when the horizon is longer
_ROWS_A_CALL = 4096  # which keeps a network's layers in the cache


class Simulator:
    def __init__(self, system: System) -> None:
        self.system, self.noises, size = system, random_inputs(system), len(system.states)
        self._step = graph_of(partial(advanced, system), size, len(self.noises))
        self._dangers = graph_of(partial(dangers, system), size)
        self.free = np.array([noise.law == "range" for noise in self.noises], dtype=np.bool_)
        self.steps = min(system.horizon or FOREVER_STEPS, FOREVER_STEPS)

    def advance(self, states: Reals, quantiles: Reals) -> Reals:
        """The next states, with each random input at a quantile of its law, from 0 to 1."""
        drawn = np.empty(quantiles.shape)
        for j, noise in enumerate(self.noises):
            standard = 2 * quantiles[..., j] - 1
            if noise.law == "triangular":
                standard = np.sign(standard) * (1 - np.sqrt(1 - np.abs(standard)))
            elif noise.law == "normal":
                standard = scipy.special.ndtri(quantiles[..., j].clip(1e-12, 1 - 1e-12))
            middle, radius = float(noise.upper + noise.lower), float(noise.upper - noise.lower)
            drawn[..., j] = (middle + radius * standard) / 2
        states = np.broadcast_to(states, (*drawn.shape[:-1], states.shape[-1]))
        rows = np.concatenate((states, drawn), axis=-1).reshape(-1, self._step.inputs)
        parts = np.array_split(rows, count + 1) if (count := len(rows) // _ROWS_A_CALL) else [rows]
        after = np.concatenate([evaluate_ideal(self._step, part) for part in parts])
        return after.reshape(states.shape)

    def danger(self, states: Reals) -> Reals:
        """Above 0 where a state has failed."""
        return np.asarray(np.nan_to_num(evaluate_ideal(self._dangers, states).max(axis=-1), nan=1))

    def starts(self, count: int, rng: Generator) -> Reals:
        """The initial set's corners first."""
        return sample(self.system.initial, count, rng)[:count]

    def runs(self, starts: Reals, steps: int, rng: Generator) -> Iterator[tuple[Reals, Flags]]:
        """Each run's state, frozen once it fails, and whether it is alive, from step 0 on.

        A run holds each worst-case input at a random end of its range.
        """
        states, alive = starts.copy(), self.danger(starts) <= 0
        ends = rng.integers(2, size=(len(starts), self.free.sum()))
        for _ in range(steps):
            yield states.copy(), alive.copy()
            quantiles = rng.random((len(states), len(self.noises)))
            quantiles[:, self.free] = ends
            states[alive] = self.advance(states[alive], quantiles[alive])
            alive[alive] = self.danger(states[alive]) <= 0
        yield states, alive

    def safe_shares(self, starts: Reals, count: int, rng: Generator, steps: int = 0) -> Reals:
        """By step and start, the share of `count` runs that have not failed."""
        runs = self.runs(starts.repeat(count, axis=0), steps or self.steps, rng)
        return np.array([alive.reshape(-1, count).mean(axis=1) for _, alive in runs])
