"""Fits the ellipsoid that meets a task with the widest margin.

It starts from the Lyapunov function of the linearised loop. Each round attacks the ellipsoid, adds
the worst cases found to those that it knows, and lets SLSQP move it a limited way (an exchange
method with a trust region).
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy  # which loads each of its parts only when that is used
from numpy.random import Generator

from safehold_offline.barrier.sampling import climb, directions, some_of, to_states, to_z
from safehold_offline.barrier.task import Task
from safehold_offline.jobs import Deadline
from safehold_offline.model.barrier import Barrier, Frame
from safehold_offline.model.builder import Builder
from safehold_offline.model.obligation import Reals
from safehold_runtime.graph import Op

_ROUNDS = 60
_KEPT_CASES = 160
_FAR = 3.0  # in radii: what is further out than this does not matter
_DIFFERENCE = 1e-6
_WORTH_ENLARGING = 1.3
_ENLARGINGS = 8


@dataclass(frozen=True, eq=False)
class Ellipsoid:
    """The states with |z| <= 1."""

    frame: Frame
    margin: float  # by sampling, in radii; negative if it fails the task

    def barrier(self) -> Barrier:
        inverse = np.linalg.inv(self.frame.axes)
        builder = Builder(len(inverse))
        z = builder.dense(builder.input, inverse, -inverse @ self.frame.centre, exact=False)
        squares = builder.apply(Op.MUL, z, z, exact=False)
        total = builder.dense(squares, np.ones(len(inverse)), exact=False)
        return Barrier(builder.finish(total), self.frame)


def fit_ellipsoid(
    task: Task, deadline: Deadline, rng: Generator, enough: float = 1.0, start: Frame | None = None
) -> Ellipsoid:
    """Stops early once the margin is enough. From a given start, it looks only briefly."""
    fit = _Fit(task, rng)
    with np.errstate(all="ignore"):
        frame = start or _lyapunov_frame(task, rng)
        best, reach, stalled = Ellipsoid(frame, fit.attack(frame)), 0.3, 0
        for _ in range(_ROUNDS // 6 if start else _ROUNDS):
            patience = 2 if start else 3 if best.margin > 0 else 8
            if deadline.passed or best.margin > enough or stalled >= patience:
                break
            frame, hoped = fit.improve(best.frame, reach)
            margin = fit.attack(frame)
            stalled = 0 if hoped - best.margin > 0.03 * abs(best.margin) + 1e-5 else stalled + 1
            if margin > best.margin:
                best, reach = Ellipsoid(frame, margin), min(0.3, reach * 1.5)
            else:
                # The new cases may show that the best one was not as good as it seemed.
                best, reach = Ellipsoid(best.frame, fit.margin(best.frame)), max(0.01, reach * 0.7)
    return best


def enlarged(task: Task, small: Ellipsoid) -> Ellipsoid | None:
    """The same shape, as much larger as seems to meet the task, if that is much larger."""
    fit, axes, centre = _Fit(task, np.random.default_rng(0)), small.frame.axes, small.frame.centre
    best, scale, too_large = None, _WORTH_ENLARGING, math.inf
    with np.errstate(all="ignore"):
        for _ in range(_ENLARGINGS if small.margin > 0 else 0):
            frame = Frame(scale * axes, centre)
            if (margin := fit.attack(frame)) > min(small.margin, 0.04) / 2:
                best, held = Ellipsoid(frame, margin), scale
            elif best is None:
                break
            else:
                too_large = scale
            scale = min(2 * held, math.sqrt(held * too_large))
    return best


def _radius(frame: Frame, states: Reals) -> Reals:
    radius = np.linalg.norm(to_z(frame, states), axis=-1)
    return np.asarray(np.nan_to_num(radius, nan=1e3, posinf=1e3))


def _lyapunov_frame(task: Task, rng: Generator) -> Frame:
    lower, upper = task.domain.inner()
    size, scale = len(lower), (upper - lower) / 2
    runs = task.rollout(some_of(task.inside, 64, rng), 200, rng)
    runs = runs[:, ~task.dangerous(runs).any(axis=0)]
    cloud = np.concatenate((task.inside, runs.reshape(-1, size)))
    centre = runs[100:].mean(axis=(0, 1)) if runs.size else cloud.mean(axis=0)
    offsets = rng.normal(size=(256, size)) * 0.02
    calm = np.zeros((len(offsets), len(task.period.drawn)))
    after = np.nan_to_num((task.advance(centre + offsets * scale, calm) - centre) / scale)
    with_ones = np.column_stack((offsets, np.ones(len(offsets))))
    slopes = np.linalg.lstsq(with_ones, after.clip(-1e6, 1e6))[0][:-1]
    growth = np.abs(np.linalg.eigvals(slopes)).max()
    form = scipy.linalg.solve_discrete_lyapunov(slopes / max(1.0, growth / 0.999), np.eye(size))
    values, vectors = np.linalg.eigh(form)
    shape = vectors / values.clip(values.max() * 1e-8) @ vectors.T
    axes = scale[:, None] * np.linalg.cholesky(shape)
    needed = _radius(Frame(axes, centre), cloud).max()
    return Frame(axes * max(1.05 * needed, 1e-3 / np.sqrt(shape.max())), centre)


class _Fit:
    def __init__(self, task: Task, rng: Generator) -> None:
        self.task, self.rng, self.size = task, rng, len(task.states)
        self.cases = np.empty((0, self.size + len(task.period.drawn)))  # z, then the pushes
        self.dangers = np.empty((0, self.size))  # states

    def attack(self, frame: Frame) -> float:
        """Learn the worst cases for this ellipsoid, and return its margin."""
        size, rng, count = self.size, self.rng, 1024 * self.size
        z = directions(count, size, rng) * np.minimum(1, rng.uniform(0, 4, (count, 1)))
        cases = np.column_stack((z, self.task.random_pushes(count, rng)))
        worst, _ = climb(lambda x: self._radii_after([frame], x)[0], cases, self._mutate_case, 48)
        self.cases = np.concatenate((self.cases, worst))
        rays = directions(64 * size, size, rng)
        rays, heights = climb(lambda x: -self._clearance(frame, x), rays, self._mutate_ray, 16, 10)
        nearest = to_states(frame, rays * -heights[:, None])[heights > -_FAR]
        self.dangers = np.concatenate((self.dangers, nearest))
        return self.margin(frame)

    def margin(self, frame: Frame) -> float:
        return float(self._margins([frame], self.task.inside).min())

    def improve(self, frame: Frame, reach: float) -> tuple[Frame, float]:
        """The best ellipsoid nearby for the known cases, and its margin on those."""
        size, lower = self.size, np.tril_indices(self.size)
        self.cases = _distinct_worst(self.cases, self._radii_after([frame], self.cases)[0])
        self.dangers = _distinct_worst(self.dangers, -_radius(frame, self.dangers), frame)
        inside = _distinct_worst(self.task.inside, _radius(frame, self.task.inside), frame)

        def moved(x: Reals) -> Frame:
            change = np.eye(size)
            change[lower] += x[size:-1]
            return Frame(frame.axes @ change, to_states(frame, x[:size]))

        def slack(x: Reals) -> Reals:
            return np.asarray(self._margins([moved(x)], inside)[0] - x[-1])

        def slopes(x: Reals) -> Reals:
            """By differences, all in one evaluation of the plant."""
            nudged = x + _DIFFERENCE * np.eye(len(x))[:-1]
            margins = self._margins([moved(one) for one in (x, *nudged)], inside)
            return np.vstack(
                ((margins[1:] - margins[0]) / _DIFFERENCE, -np.ones(margins.shape[1]))
            ).T

        count = size + len(lower[0])
        start = np.append(np.zeros(count), self.margin(frame))
        gradient = np.append(np.zeros(count), -10.0)
        result = scipy.optimize.minimize(
            lambda x: (gradient @ x, gradient),
            start,
            jac=True,
            method="SLSQP",
            bounds=[(-reach, reach)] * count + [(None, None)],
            constraints={"type": "ineq", "fun": slack, "jac": slopes},
            options={"maxiter": 12, "ftol": 1e-6},
        )
        better = moved(np.clip(np.nan_to_num(result.x), -reach, reach))
        return better, self.margin(better)

    def _margins(self, frames: list[Frame], inside: Reals) -> Reals:
        """By frame and constraint."""
        holds = [1 - _radius(frame, inside) for frame in frames]
        avoids = [_radius(frame, self.dangers) - 1 for frame in frames]
        return np.hstack((1 - self._radii_after(frames, self.cases), holds, avoids))

    def _radii_after(self, frames: list[Frame], cases: Reals) -> Reals:
        z, pushes = np.hsplit(cases, [self.size])
        states = np.array([to_states(frame, z) for frame in frames])
        after = self.task.advance(states, np.broadcast_to(pushes, (len(frames), *pushes.shape)))
        radii = np.array([_radius(*pair) for pair in zip(frames, after, strict=True)])
        # From a dangerous state, the clearance says which way to go, and NaN would say nothing.
        if (undefined := np.asarray(~np.isfinite(after).all(axis=-1))).any():
            undefined[undefined] = self.task.dangerous(states[undefined])
        return np.where(undefined, 0.0, radii)

    def _clearance(self, frame: Frame, rays: Reals) -> Reals:
        """How far along each ray the first dangerous state is."""
        near, span = np.zeros(len(rays)), _FAR
        for marks in (48, 16, 16, 16):
            span /= marks
            along = near[:, None] + span * np.arange(1, marks + 1)
            hits = self.task.dangerous(to_states(frame, along[..., None] * rays[:, None]))
            near = near + span * np.where(hits.any(axis=1), hits.argmax(axis=1), marks)
        return np.minimum(near, _FAR)

    def _mutate_ray(self, rays: Reals, size: float) -> Reals:
        rays = rays + size * self.rng.normal(size=rays.shape)
        return np.asarray(rays / np.linalg.norm(rays, axis=1, keepdims=True))

    def _mutate_case(self, cases: Reals, size: float) -> Reals:
        z, pushes = np.hsplit(cases, [self.size])
        z = z * (1 + size) + size * self.rng.normal(size=z.shape)
        z /= np.maximum(1, np.linalg.norm(z, axis=1, keepdims=True))
        redrawn = self.rng.random(pushes.shape) < size
        fresh = self.rng.uniform(-3, 3, pushes.shape).clip(-1, 1)
        return np.column_stack((z, np.where(redrawn, fresh, pushes)))


def _distinct_worst(rows: Reals, badness: Reals, frame: Frame | None = None) -> Reals:
    """The worst rows, with at most one from each small cell so that they stay spread out."""
    rows = rows[np.argsort(-badness)]
    cells = np.round((to_z(frame, rows) if frame else rows) * 12)
    return rows[np.sort(np.unique(cells, axis=0, return_index=True)[1])[:_KEPT_CASES]]
