"""Trains a Chernoff certificate: looks for the states that it fails at, and fits it to them."""

import math

import numpy as np
from numpy.random import Generator

from safehold_offline.barrier.sampling import directions, some_of
from safehold_offline.barrier.stochastic.chernoff_fit import Fit, Sampler, Samples
from safehold_offline.barrier.stochastic.simulation import Simulator
from safehold_offline.check.stochastic.chernoff_step import Step
from safehold_offline.check.stochastic.effort_table import corners_of
from safehold_offline.model.obligation import Flags, Reals

_FRESH, _POOL, _WORKING = 4000, 40_000, 5000  # states
_CLIMBERS = 400


class Trainer:
    def __init__(
        self,
        simulator: Simulator,
        step: Step,
        ends: tuple[Reals, Reals],
        visited: Reals,
        terms: int,
        rng: Generator,
    ) -> None:
        self.simulator, self.step, self.rng, self.visited = simulator, step, rng, visited
        self.sampler, self.ends = Sampler(step), ends
        system, self.size = simulator.system, visited.shape[1]
        lower, upper = system.initial.outer()
        corners = np.where(corners_of(self.size), upper, lower)
        floor = np.diag((1e-3 * np.subtract(*system.domain.outer())) ** 2)
        axes = np.linalg.cholesky(np.atleast_2d(np.cov(visited.T)) + floor).astype(np.float64)
        self.fit = Fit(axes, visited.mean(axis=0), corners, system.horizon or 1, np.zeros(0))
        self.failed = self._first_failed(directions(_FRESH, self.size, rng))
        self.fit.parameters = np.append(
            self._first_terms(terms), [-math.log(self.fit.horizon) - 1, -2, 0]
        )
        self.pool = self.sampler.at(self._fresh())
        self.worst, self.least_failed = math.inf, -math.inf

    def use(self, step: Step, ends: tuple[Reals, Reals]) -> None:
        """Go on with another relaxation."""
        self.step, self.sampler, self.ends = step, Sampler(step), ends
        self.pool = self.sampler.at(self.pool.states[self._in_grid(self.pool.states)])
        self.failed = self._first_failed(self._towards(self.failed))

    def learn_from(self, states: Reals) -> None:
        has_failed = self._has_failed(states)
        self.pool = self.pool.joined(self.sampler.at(states[~has_failed]))
        self.failed = np.vstack((self.failed, states[has_failed]))

    def round(self, greed: float, steps: int = 6) -> None:
        fit, laws = self.fit, self.step.laws
        self._find_failed()
        self.pool = self.pool.joined(self.sampler.at(self._fresh()))
        violations = fit.violations(laws, self.pool)
        climbed, heights = self._climb(violations)
        self.pool, violations = self.pool.joined(climbed), np.append(violations, heights)
        self.worst = float(violations.max())
        self.least_failed = float(fit.log_u(self.failed)[0].min())
        order = np.argsort(-violations)
        self.pool = self.pool.some(order[:_POOL])
        # The worst, and others from everywhere, so that a step cannot go far where none is watched.
        count = len(self.pool.states)
        chosen = np.union1d(
            np.arange(min(count, _WORKING // 2)), self.rng.integers(count, size=_WORKING // 2)
        )
        fit.improve(laws, self.pool.some(chosen), self.failed, greed, steps)

    def constants_for(self, states: Reals, a: float, b: float) -> tuple[float, float]:
        """Values of a and b that leave these states a part of the margin, and are not the same."""
        fit = self.fit
        later = np.exp(fit.log_means(self.step.laws, self.sampler.at(states)) + fit.margin / 4)
        now = np.exp(fit.log_u(states)[0])
        short = np.nan_to_num(later - a * now - b, nan=1, posinf=1).clip(0, 1) + 0.002 * b
        # Raising a costs about U0 + bT/2 times what raising b does, and gains U times as much.
        by_a = now > math.exp(fit.parameters[-2]) + b * fit.horizon / 2
        more_a = np.max(short / now, where=by_a, initial=0)
        return a + float(more_a), b + float(np.max(short, where=~by_a, initial=0))

    def rim(self, count: int, level: float = 0.0) -> Reals:
        """States at which log U is at this level, or that are at the edge of the grid."""
        ways = directions(count, self.size, self.rng) @ self.fit.axes.T
        return self._at_levels(np.tile(self.fit.centre, (count, 1)), ways, np.full(count, level))

    def _first_terms(self, terms: int) -> Reals:
        """Planes all around the visited states, and others that face the nearest failed ones."""
        inverse = np.linalg.inv(self.fit.axes).T
        visited, failed = ((x - self.fit.centre) @ inverse for x in (self.visited, self.failed))
        normals, distances = directions(terms, self.size, self.rng), np.linalg.norm(failed, axis=1)
        reach = 1.3 * np.quantile(visited @ normals.T, 0.999, axis=0) + 0.5
        for k in range(min(terms // 2, 2 * self.size)):
            nearest = distances.argmin()
            if np.isinf(distances[nearest]):
                break
            normals[k] = failed[nearest] / distances[nearest]
            reach[k] = min(distances[nearest], 1.3 * np.quantile(visited @ normals[k], 0.999) + 0.5)
            distances[failed @ normals[k] > 0.8 * distances[nearest]] = np.inf
        return np.column_stack((7 * normals / reach[:, None], np.full(terms, -8.0)))

    def _fresh(self) -> Reals:
        """States at all levels of U that matter, on rays from the visited ones."""
        origins = some_of(self.visited, _FRESH, self.rng)
        origins = self.fit.centre + (origins - self.fit.centre) * self.rng.random((_FRESH, 1))
        ways = directions(_FRESH, self.size, self.rng) @ self.fit.axes.T
        lowest = math.log(self.fit.constants()[1]) - 1
        levels = 0.2 + (lowest - 0.2) * self.rng.random(_FRESH) ** 2
        states = self._at_levels(origins, ways, levels)
        return states[self._in_grid(states)]

    def _at_levels(self, origins: Reals, ways: Reals, levels: Reals) -> Reals:
        """By Newton's method from the grid's edge, which cannot overshoot a convex function."""
        far, slopes = self._to_edge(origins, ways) * (1 - 1e-9), self.fit.terms()[0]
        for _ in range(5):
            values, shares = self.fit.log_u(origins + far[:, None] * ways)
            rates = ((shares @ slopes) * ways).sum(axis=1)
            far = (far - (values - levels).clip(min=0) / rates.clip(min=1e-9)).clip(min=0)
        return origins + far[:, None] * ways

    def _to_edge(self, origins: Reals, ways: Reals) -> Reals:
        low, high = self.ends
        return np.asarray(((np.where(ways > 0, high, low) - origins) / ways).min(axis=1))

    def _climb(self, violations: Reals) -> tuple[Samples, Reals]:
        """From the worst states, and from others, by ever smaller random changes."""
        order = np.argsort(-violations)
        ranks = np.unique((len(order) * self.rng.random(_CLIMBERS) ** 3).astype(np.int64))
        points, heights = self.pool.states[order[ranks]], violations[order[ranks]]
        for size in np.geomspace(0.6, 0.05, 8):
            trials = points + size * self.rng.normal(size=(3, *points.shape)) @ self.fit.axes.T
            trials = trials.clip(*self.ends)
            samples = self.sampler.at(trials.reshape(-1, self.size))
            found = self.fit.violations(self.step.laws, samples).reshape(3, -1)
            better = found.max(axis=0) > heights
            points = np.where(
                better[:, None], trials[found.argmax(axis=0), range(len(points))], points
            )
            heights = np.maximum(heights, found.max(axis=0))
        return self.sampler.at(points), heights

    def _find_failed(self) -> None:
        """Keep the failed states where U is least, and some others."""
        order = np.argsort(self.fit.log_u(self.failed)[0])
        ranks = (len(order) * self.rng.random(100) ** 3).astype(np.int64)
        fresh = self._first_failed(directions(200, self.size, self.rng))
        found = [self.failed, np.vstack((self.failed[order[ranks]], fresh))]
        for _ in range(4):
            found.append(self._slid(found[-1]))
        failed = np.vstack(found)
        order = np.argsort(self.fit.log_u(failed)[0])
        self.failed = failed[np.append(order[:1000], self.rng.permutation(order[1000:])[:2000])]

    def _slid(self, failed: Reals) -> Reals:
        """A step of Newton's method towards a lower U, along the edge of the failed states."""
        fit, size = self.fit, self.size
        slopes, (values, shares) = fit.terms()[0] @ fit.axes, fit.log_u(failed)
        normals = self._danger(failed + 1e-6 * fit.axes.T[:, None]) - self._danger(failed)
        normals = np.nan_to_num(normals.T / np.linalg.norm(normals, axis=0)[:, None])
        along = np.eye(size) - normals[:, :, None] * normals[:, None]
        gradients = shares @ slopes
        curvatures = (slopes.T * shares[:, None]) @ slopes - gradients[..., None] * gradients[
            :, None
        ]
        curvatures = along @ curvatures @ along + 0.02 * np.eye(size)
        changes = np.linalg.solve(curvatures, along @ gradients[..., None])[..., 0] @ fit.axes.T
        trials = failed - np.array([1, 0.3, 0.1, 0.03, 0.01])[:, None, None] * changes
        best = fit.log_u(trials.reshape(-1, size))[0].reshape(-1, len(failed)).argmin(axis=0)
        moved = self._first_failed(self._towards(trials[best, range(len(failed))]))
        return np.where((fit.log_u(moved)[0] < values)[:, None], moved, failed)

    def _danger(self, states: Reals) -> Reals:
        """Above 0 where a state has failed, or is out of reach of the tables."""
        low, high = self.ends
        beyond = (np.maximum(low - states, states - high) / (high - low)).max(axis=-1)
        return np.asarray(np.maximum(beyond, self.simulator.danger(states)))

    def _towards(self, states: Reals) -> Reals:
        ways = np.linalg.solve(self.fit.axes, (states - self.fit.centre).T).T
        return np.asarray(ways / np.linalg.norm(ways, axis=1, keepdims=True))

    def _first_failed(self, ways: Reals) -> Reals:
        """On each ray from the centre. The edge of the grid counts as failed."""
        centre, ways = self.fit.centre, ways @ self.fit.axes.T
        near, far = np.zeros(len(ways)), self._to_edge(centre, ways)
        for pieces in (16, 6, 6, 6):
            marks = np.linspace(near, far, pieces + 1)
            has_failed = self._has_failed(centre + marks[1:, :, None] * ways)
            has_failed[-1] = True
            first, rays = has_failed.argmax(axis=0), np.arange(len(ways))
            near, far = marks[first, rays], marks[first + 1, rays]
        return centre + far[:, None] * ways

    def _in_grid(self, states: Reals) -> Flags:
        low, high = self.ends
        return np.asarray(((low < states) & (states < high)).all(axis=-1))

    def _has_failed(self, states: Reals) -> Flags:
        return self._danger(states) >= 0
