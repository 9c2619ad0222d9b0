"""Finds a barrier for the k-step invariant rule, on a pool of short runs.

The set need not avoid danger, nor hold every state that runs reach. All that counts is that no run
has k live states in it and then one that is not.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.random import Generator

from safehold_offline.barrier.ellipsoid import Ellipsoid
from safehold_offline.barrier.sampling import directions, sample, to_states, to_z
from safehold_offline.barrier.synthesis import Certified, prove_barrier
from safehold_offline.barrier.task import Means, Task
from safehold_offline.jobs import Deadline
from safehold_offline.model.barrier import Frame
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.mission import Shape
from safehold_offline.model.obligation import Flags, Reals
from safehold_offline.model.verdict import Candidate, Unknown

_log = logging.getLogger("safehold")

_POOL = 8192  # for each state
_KEPT = 512
_FITS = 8
_ROUNDS = 60
_MAX_LEAVES = 2_000_000


@dataclass(frozen=True, eq=False)
class _Runs:
    """By step and run. From the initial set, all k states must be in the set; else the last."""

    states: Reals
    danger: Reals
    from_start: Flags

    def __getitem__(self, which: np.typing.NDArray[np.intp]) -> "_Runs":
        return _Runs(self.states[:, which], self.danger[:, which], self.from_start[which])

    def __add__(self, other: "_Runs") -> "_Runs":
        pairs = (self.states, other.states), (self.danger, other.danger)
        states, danger = (np.concatenate(pair, axis=1) for pair in pairs)
        return _Runs(states, danger, np.concatenate((self.from_start, other.from_start)))

    def violations(self, beyond_level: Reals) -> Reals:
        outside = np.maximum(beyond_level, self.danger)
        early = outside[:-1].max(axis=0)
        return np.asarray(np.where(self.from_start, early, np.minimum(-early, outside[-1])))


def synthesize_k_step(
    task: Task, k: int, start: Frame, shape: Shape, means: Means
) -> Candidate[Certified] | Unknown:
    """`task.obligations` are the k-step rule's."""
    search = _Search(task, k, means.rng)
    ellipsoid = search.fit_ellipsoid(start, means.deadline)
    _log.info("  the best ellipsoid for k = %d has a margin of %.2g", k, ellipsoid.margin)
    verdict: Candidate[Certified] | Unknown = Unknown(f"no ellipsoid meets the {k}-step rule")
    if shape in ("auto", "quadratic") and ellipsoid.margin > 0:
        verdict = prove_barrier(task, ellipsoid.barrier(), "quadratic", means, _MAX_LEAVES)
    if shape == "quadratic" or isinstance(verdict, Candidate):
        return verdict
    return search.train(ellipsoid, shape, means)


class _Search:
    def __init__(self, task: Task, k: int, rng: Generator) -> None:
        self.task, self.k, self.rng, self.size = task, k, rng, len(task.states)
        self.depth = max(-np.nanmin(evaluate_ideal(task.danger, task.inside).max(axis=-1)), 1e-30)
        self.known = self._runs(task.inside.repeat(4, axis=0), from_start=True)

    def fit_ellipsoid(self, frame: Frame, deadline: Deadline) -> Ellipsoid:
        size, lower = self.size, np.tril_indices(self.size)

        def beyond(frame: Frame, states: Reals) -> Reals:
            return np.asarray(np.linalg.norm(to_z(frame, states), axis=-1) - 1)

        def moved(x: Reals) -> Frame:
            change = np.zeros((size, size))
            change[lower] = x[size:]
            np.fill_diagonal(change, np.exp(change.diagonal()))
            return Frame(frame.axes @ change, to_states(frame, x[:size] / 3))

        best = Ellipsoid(frame, -self._attack(frame, lambda s: beyond(frame, s)))
        for reach in np.geomspace(0.8, 0.1, _FITS):
            result = scipy.optimize.differential_evolution(
                lambda x: self.known.violations(beyond(moved(x), self.known.states)).max(),
                [(-reach, reach)] * (size + len(lower[0])),
                maxiter=25,
                popsize=6,
                x0=np.zeros(size + len(lower[0])),
                seed=self.rng,
                polish=False,
                callback=lambda *_, **__: deadline.passed,
            )
            frame = moved(result.x)
            margin = -self._attack(frame, lambda s: beyond(frame, s))  # noqa: B023
            best = max(best, Ellipsoid(frame, margin), key=lambda one: one.margin)
            if deadline.passed or margin > -0.8 * result.fun > 0:
                break
        return best

    def train(self, start: Ellipsoid, shape: Shape, means: Means) -> Candidate[Certified] | Unknown:
        import torch  # takes seconds to load

        from safehold_offline.barrier.network import Adam, Layout, Network, seed_torch, tensor

        seed_torch(self.rng)
        layout = Layout((16 * self.size,), shape != "relu", 2e-3)
        name, frame = layout.describe(self.size), start.frame
        _log.info("  training a %s barrier for k = %d", name, self.k)
        network, margin = Network(self.size, layout), float(np.clip(start.margin, 0.004, 0.02))
        network.start_as_ball(self.rng)
        optimiser = Adam(network, layout.learning_rate)
        failure = Unknown(f"training found no barrier for k = {self.k} that its samples accept")
        for _ in range(_ROUNDS):
            if means.deadline.passed:
                break
            if self._attack(frame, lambda s: network.values(to_z(frame, s)) - 1) < -margin / 8:
                verdict = prove_barrier(self.task, network.export(frame), name, means, _MAX_LEAVES)
                if isinstance(verdict, Candidate):
                    return verdict
                failure = Unknown(f"for the last barrier tried, {verdict.reason}")
                self.known += self._runs(verdict.states.repeat(8, 0), verdict.name == "initial")
            z, danger = tensor(to_z(frame, self.known.states)), tensor(self.known.danger)
            from_start = torch.as_tensor(self.known.from_start)
            for _ in range(25):
                beyond = network(z) - 1
                outside = torch.maximum(beyond, danger)
                early = outside[:-1].amax(dim=0)
                # Each run is mended in whichever way is nearer: kept in, or never let in.
                step = torch.minimum(-early, outside[-1])
                violation = torch.where(from_start, beyond[:-1].amax(dim=0), step)
                optimiser.descend((violation + margin).relu().sum())
        return failure

    def _attack(self, frame: Frame, beyond_level: Callable[[Reals], Reals]) -> float:
        """Learn the worst runs for this set, and return the worst one's violation."""
        count, rng = _POOL * self.size // 2, self.rng
        z = directions(count, self.size, rng) * rng.uniform(0.3, 1.2, (count, 1))
        states = np.concatenate((to_states(frame, z), sample(self.task.domain, count, rng)))
        runs = self._runs(states, from_start=False)
        for spread in (0.03, 0.01, 0.003, 0):
            worst = runs[np.argsort(-runs.violations(beyond_level(runs.states)))[: _KEPT // 4]]
            z = to_z(frame, worst.states[0]).repeat(16, axis=0)
            runs = worst + self._runs(to_states(frame, rng.normal(z, spread)), from_start=False)
        runs = self.known + worst + self._runs(self.task.inside, from_start=True)
        violations = runs.violations(beyond_level(runs.states))
        order = np.argsort(-violations)
        starting = runs.from_start[order]
        self.known = runs[np.concatenate((order[starting][:_KEPT], order[~starting][: 2 * _KEPT]))]
        return float(violations.max())

    def _runs(self, states: Reals, from_start: bool) -> _Runs:
        steps = [states]
        for _ in range(self.k):
            pushes = self.task.random_pushes(len(states), self.rng)
            steps.append(self.task.advance(steps[-1], pushes))
        run = np.nan_to_num(np.array(steps), nan=1e30).clip(-1e30, 1e30)
        danger = np.nan_to_num(evaluate_ideal(self.task.danger, run).max(axis=-1), nan=1.0)
        # Danger comes in the user's units, and the level's margin in radii.
        return _Runs(run, (danger / self.depth).clip(-1, 1), np.full(len(states), from_start))
