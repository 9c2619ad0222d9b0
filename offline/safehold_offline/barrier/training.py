"""Trains a ReLU barrier, on samples of its own level set and on counterexamples."""

import numpy as np
import torch
from numpy.random import Generator

from safehold_offline.barrier.ellipsoid import Ellipsoid
from safehold_offline.barrier.network import Adam, Layout, Network, seed_torch, tensor
from safehold_offline.barrier.sampling import directions, sample, some_of, to_states, to_z
from safehold_offline.barrier.task import Task
from safehold_offline.model.barrier import Barrier, Frame
from safehold_offline.model.obligation import Reals

_BAND = 0.03  # states this near to level 1 have to move down
_STEPS_A_ROUND = 12
_ON_LEVEL = 1024  # samples, for each state
_BATCH = 512
_MAX_REMEMBERED = 1024


class Trainer:
    def __init__(self, task: Task, start: Ellipsoid, layout: Layout, rng: Generator) -> None:
        seed_torch(rng)
        self.task, self.rng, self.size = task, rng, len(task.states)
        self.caution = 0.15  # the share of the margin that samples have to show
        self.margin = float(np.clip(start.margin, 0.002, 0.03)) if start.margin > 0 else 0.02
        # Without a wider gap to what is held and excluded, a network goes flat about level 1.
        self.gap = self.margin if start.margin > 0 else 0.1
        self.network = Network(self.size, layout)
        self.network.start_as_ball(rng)
        self.optimiser = Adam(self.network, layout.learning_rate)
        runs = task.rollout(self._some(task.inside), 100, rng)
        reached = runs.reshape(-1, self.size)
        reached = reached[~task.dangerous(reached)]
        # An ellipsoid that failed can be anywhere, and would make poor coordinates.
        from_scratch = len(layout.hidden) > 1 and start.margin <= 0
        self.frame = _frame_around(reached, task) if from_scratch else start.frame
        self.inside = to_z(self.frame, task.inside)
        self.reached = to_z(self.frame, reached)
        self.outside = self._dangers()
        self.remembered = np.empty((0, self.size))
        self.on_level = directions(_ON_LEVEL * self.size, self.size, rng)
        if len(layout.hidden) > 1 and not layout.with_quadratic:
            self._warm_up()

    def barrier(self) -> Barrier:
        return self.network.export(self.frame)

    def learn_from(self, states: Reals, *, must_hold_them: bool) -> None:
        """Take up the states at which a proof failed."""
        states = states[self.rng.permutation(len(states))[:128]]
        z = to_z(self.frame, states)
        if must_hold_them:
            self.inside = np.concatenate((self.inside, z))
        else:
            self.outside = np.concatenate((self.outside, z[self.task.dangerous(states)]))
            self.remembered = np.concatenate((self.remembered, z))[-_MAX_REMEMBERED:]

    def round(self) -> bool:
        """Attack the barrier, and train on what is found. True if nothing was."""
        self._move_onto_level()
        anywhere = to_z(self.frame, sample(self.task.domain, _BATCH, self.rng))
        near = self._some(self.on_level, _BATCH) + self.rng.normal(size=(_BATCH, self.size)) * 0.1
        z = np.concatenate((self.on_level, self.remembered, anywhere, near))
        z = z[self.network.values(z) <= 1 + 2 * _BAND]
        bad = self.task.dangerous(to_states(self.frame, z))
        self.outside = np.concatenate((self.outside, z[bad][:64]))
        z = z[~bad]
        after = self._worst_successors(z)
        now, then = self.network.values(z), self.network.values(after)
        outside, inside = self.network.values(self.outside), self.network.values(self.inside)
        rise = (then - np.maximum(now, 1))[now <= 1 + _BAND].max(initial=-1)
        if max(rise, 1 - outside.min(), inside.max() - 1) < -self.caution * self.margin:
            self.caution = min(0.9, self.caution * 1.3)  # if the proof then fails, ask for more
            return True
        hard = np.argsort(np.maximum(now, 1 - _BAND) - then)[: 2 * _BATCH]
        self._train(
            z[hard],
            after[hard],
            np.concatenate((self.inside[np.argsort(-inside)[:64]], self._some(self.reached))),
            np.concatenate((self.outside[np.argsort(outside)[:128]], self._some(self.outside))),
        )
        return False

    def slow_down(self) -> None:
        self.margin, self.gap = 0.85 * self.margin, 0.85 * self.gap
        self.optimiser.rate *= 0.7

    def _train(self, z: Reals, after: Reals, inside: Reals, outside: Reals) -> None:
        parts = z, after, inside, outside
        batch, sizes = tensor(np.concatenate(parts)), [len(part) for part in parts]
        for _ in range(_STEPS_A_ROUND):
            now, then, held, excluded = torch.split(self.network(batch), sizes)
            rises = (then - now.clamp(min=1 - _BAND) + self.margin).relu()
            loss = (
                (rises * (now.detach() <= 1 + 2 * _BAND)).sum()
                + (held - 1 + self.gap).relu().sum()
                + (1 + self.gap - excluded).relu().sum()
            )
            self.optimiser.descend(loss)

    def _warm_up(self) -> None:
        """Fit the distance from the states that runs reach, as a share of the way to danger."""
        z = to_z(self.frame, sample(self.task.domain, 2048, self.rng))
        z = np.concatenate((z, self.rng.normal(size=z.shape) * 0.7))
        runs = self.task.rollout(to_states(self.frame, z), 40, self.rng)
        doomed = np.concatenate((z[self.task.dangerous(runs).any(axis=0)], self.outside[:1024]))
        safe = np.concatenate((self.inside, self._some(self.reached, 2048)))
        points = tensor(np.concatenate((z, doomed[-1024:], self._some(safe, 512))))
        to_safe, to_doom = (torch.cdist(points, tensor(x)).amin(1) for x in (safe, doomed))
        target = 2 * to_safe / (to_safe + to_doom + 1e-9) + 0.2 * to_safe
        for _ in range(600):
            pick = torch.randint(len(points), (_BATCH,))
            self.optimiser.descend((self.network(points[pick]) - target[pick]).abs().sum())

    def _dangers(self) -> Reals:
        """States just past the edge of what is allowed, and further out."""
        rays = directions(512 * self.size, self.size, self.rng)
        far = to_z(self.frame, sample(self.task.domain, 512 * self.size, self.rng)) * 1.001
        far = np.concatenate((far, rays * self.rng.uniform(0.5, 3, (len(rays), 1))))
        far = far[self.task.dangerous(to_states(self.frame, far))]
        near, edge = self._some(self.inside, len(far)), far
        for _ in range(12):
            middle = (near + edge) / 2
            bad = self.task.dangerous(to_states(self.frame, middle))[:, None]
            near, edge = np.where(bad, near, middle), np.where(bad, middle, edge)
        both = np.concatenate((edge, far))
        return both[self.rng.permutation(len(both))]

    def _move_onto_level(self) -> None:
        """Shake the level set's samples, renew some, and bring them back by Newton's method."""
        count = _ON_LEVEL * self.size
        fresh = np.concatenate((self._some(self.reached, count // 16), self._some(self.outside)))
        z = np.concatenate((self._some(self.on_level, count), fresh))
        points = tensor(z + self.rng.normal(size=z.shape) * 0.05)
        for _ in range(4):
            points.requires_grad_()
            excess = self.network(points) - 1
            (slope,) = torch.autograd.grad(excess.sum(), points)
            move = excess[:, None] * slope / (slope.square().sum(1, keepdim=True) + 1e-12)
            points = (points - move / move.norm(dim=1, keepdim=True).clamp(min=1)).detach()
        z = points.double().numpy()
        arrived = z[np.abs(self.network.values(z) - 1) < _BAND]
        # One from each small cell, or the samples would drift into clumps.
        cell = 0.5 * count ** (-1 / max(self.size - 1, 1))
        arrived = arrived[np.unique(np.round(arrived / cell), axis=0, return_index=True)[1]]
        if len(arrived):
            self.on_level = self._some(arrived, count)

    def _worst_successors(self, z: Reals) -> Reals:
        """Try each push both ways in turn, keeping whichever raises the barrier."""
        states = to_states(self.frame, z)
        pushes = self.task.random_pushes(len(z), self.rng)

        def after(pushes: Reals) -> tuple[Reals, Reals]:
            moved = np.nan_to_num(to_z(self.frame, self.task.advance(states, pushes)), nan=10.0)
            return moved.clip(-1e3, 1e3), self.network.values(moved.clip(-1e3, 1e3))

        worst, height = after(pushes)
        lower, upper = self.task.period.drawn.inner()
        for push in np.tile(np.flatnonzero(lower < upper), 2):
            pushes[:, push] *= -1
            moved, value = after(pushes)
            higher = value > height
            worst[higher], height[higher] = moved[higher], value[higher]
            pushes[~higher, push] *= -1
        return worst

    def _some(self, rows: Reals, count: int = 128) -> Reals:
        return some_of(rows, count, self.rng)


def _frame_around(states: Reals, task: Task) -> Frame:
    lower, upper = task.domain.inner()
    low, high = states.min(axis=0, initial=np.inf), states.max(axis=0, initial=-np.inf)
    low, high = (low, high) if len(states) else (lower, upper)
    return Frame(np.diag(np.maximum(high - low, (upper - lower) / 50) / 2), (low + high) / 2)
