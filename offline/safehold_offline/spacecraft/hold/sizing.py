"""Sizes a hold's three loops together: limits, gains, disturbances and an ellipsoid for each.

Each loop's limits set the others' disturbances, so one program holds them all, and SLSQP solves it:
first for any point at which all closes, and then for the most room for the policy. The fallback is
kept from saturating inside its ellipsoid, which costs no size (Hu, Lin and Chen, 2002).
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_discrete_lyapunov
from scipy.optimize import minimize

from safehold_offline.check.spacecraft.hold_plant import slip
from safehold_offline.jobs import Deadline
from safehold_offline.model.hold import drift, strays
from safehold_offline.model.obligation import Reals

INITIAL = 0.04  # the initial set, as a share of the limits
ROOM = 1.002  # by which a number clears what the checker will ask of it
_SPARE = 0.008  # of a period's natural motion: the margin that makes a proof quick
_BANDWIDTHS = (0.2, 0.05)  # to start from, in rad a period
_ITERATIONS = 80
_DIFFERENCE = 1e-6
_BUDGET_WEIGHT = 4.0
# Fine's inner set is not known yet, and is taken to fill this share of its limits.
_INNER_SHARE, _INNER_WEIGHT = 0.6, 100.0
# One axis's variables: logarithms, then gains, then the ellipsoid's lower triangle. The last two
# are in units of the limits.
_ANGLE, _RATE, _COMMAND, _PUSH, _SPLIT, _GAINS = range(6)


@dataclass(frozen=True, eq=False)
class Problem:
    """In floats. Angles are in degrees, and commands are accelerations."""

    craft: Any
    coupling: Any
    noise: tuple[float, float]
    widest: float  # angle
    fastest: float  # the length of the rates
    budgets: tuple[float, float]  # the least and the most
    unseen_momentum: float  # the true one can be so far above the budget
    loads: Reals  # by wheel and axis: the share of a motor's spare torque, for each deg/s^2
    fine: Reals | None = None  # Fine's angles, rates and commands, each by axis

    @property
    def size(self) -> int:
        """Of a loop's state."""
        return 3 if self.craft.latency else 2


class Sized(NamedTuple):
    """By axis."""

    angle: Reals
    rate: Reals
    command: Reals
    push: Reals
    gains: Reals  # by axis, and then by state
    ellipsoids: Reals
    free_command: Reals  # the greatest that passes the guard, at rest on the target
    budget: float


class Unsized(NamedTuple):
    shortfall: str  # the name of a constraint that the best point fails


def size_loops(problem: Problem, deadline: Deadline, *, best: bool) -> Sized | Unsized:
    program, tried = _Program(problem, deadline), list[tuple[float, Reals]]()
    with np.errstate(all="ignore"):
        for bandwidth in _BANDWIDTHS:
            tried.append(program.most_slack(program.start(bandwidth)))
            if tried[-1][0] > 0:
                return program.sized(program.roomiest(tried[-1][1]) if best else tried[-1][1])
        return Unsized(program.shortfall(max(tried, key=lambda one: one[0])[1]))


class _Loops:
    """At rows of variables. Arrays are by row and axis, and states are in units of the limits."""

    def __init__(self, problem: Problem, x: Reals) -> None:
        self.problem, size = problem, problem.size
        own, self.budget = x[:, :-1].reshape(len(x), 3, -1), np.exp(x[:, -1])
        self.angle, self.rate, self.command, self.push, self.split = np.exp(
            own[..., :_GAINS].T
        ).swapaxes(1, 2)
        self.gains, self.axes = own[..., _GAINS : _GAINS + size], np.zeros((len(x), 3, size, size))
        self.axes[(..., *np.tril_indices(size))] = own[..., _GAINS + size :]
        self.units = np.stack((self.angle, self.rate, self.command)[:size], axis=-1)

        period, late = problem.craft.period, problem.craft.latency
        free = np.array([[1, period, late * (period - late / 2)], [0, 1, late], [0, 0, 0]])
        driven = np.array([(period - late) ** 2 / 2, period - late, 1])
        self.free = free[:size, :size] * self.units[..., None, :] / self.units[..., None]
        self.driven = driven[:size] * self.command[..., None] / self.units
        self.noise = np.array([*problem.noise, 0])[:size] / self.units
        self.pushed = (
            np.array([period**2 / 2, period, 0])[:size] * self.push[..., None] / self.units
        )

    @cached_property
    def slip(self) -> Reals:
        return ROOM * _by_row(slip, self.angle, self.rate)

    @cached_property
    def drifted(self) -> Reals:
        most = drift(self.problem.craft, self.push, self.slip) / self.angle
        return np.asarray(most[..., None] * np.eye(self.problem.size)[0])

    @cached_property
    def inverse(self) -> Reals:
        return np.asarray(np.linalg.inv(self.axes), float)

    def corners(self, *edges: Reals) -> Reals:
        """Of a zonotope, up to sign, in the coordinates in which the ellipsoid is a ball."""
        return np.asarray(_signs(len(edges)) @ np.stack(edges, -2) @ self.inverse.swapaxes(-1, -2))

    def radius(self, *edges: Reals) -> Reals:
        return np.asarray(np.linalg.norm(self.corners(*edges), axis=-1).max(axis=-1))

    def sides(self, box: Reals, matrix: Reals | None = None) -> list[Reals]:
        """Of a box of angles and rates, after a linear map."""
        columns = np.eye(self.problem.size) if matrix is None else matrix
        return [columns[..., n] * box[..., n, None] for n in range(2)]

    @cached_property
    def quiet(self) -> Reals:
        """The radius within which the guard needs a predicted state to be."""
        return 1 - self.radius(self.pushed, self.drifted, *self.sides(self.noise, self.free))

    @cached_property
    def free_command(self) -> Reals:
        return np.asarray(self.quiet / self.radius(self.driven))

    def invariance(self) -> Reals:
        """By the S-procedure: |M z + g| < 1 on the ball if M M' / (1 - s) + g g' / s < I."""
        closed = self.free - self.driven[..., None] * self.gains[..., None, :]
        turned = self.inverse @ closed @ self.axes
        misled = self.driven * (np.abs(self.gains) * self.noise).sum(axis=-1)[..., None]
        g, split = self.corners(self.pushed, self.drifted, misled), self.split[..., None, None]
        kept = (turned @ turned.swapaxes(-1, -2) / (1 - split))[..., None, :, :]
        form = kept + g[..., None] * g[..., None, :] / split[..., None]
        motion = self.problem.craft.period * np.sqrt(self.command / self.angle)[..., None, None]
        values = np.linalg.eigvalsh(np.nan_to_num(form, nan=1e9, posinf=1e9, neginf=-1e9))
        return np.asarray((1 - values) / motion - 2 * _SPARE)

    def constraints(self) -> dict[str, Reals]:
        """Each holds above 0."""
        problem, norm = self.problem, np.linalg.norm
        extents = norm(self.axes, axis=-1)
        between = np.stack(strays(problem.craft, self.command, self.push, self.slip), axis=-1)
        momentum = ROOM * self.budget + problem.unseen_momentum
        needed = _by_row(problem.coupling.push, momentum, self.rate, self.command)
        start = self.noise + INITIAL
        # The arm test has to pass whatever command is on its way.
        pending = [np.zeros_like(start) + np.eye(3)[2]] if problem.size == 3 else []
        arming = self.radius(*self.sides(start), *pending) + self.radius(*self.sides(self.noise))
        return {
            "invariance": self.invariance(),
            "saturation": 1 - norm(self.gains[..., None, :] @ self.axes, axis=-1),
            "limits": 0.99 - extents[..., :2] - between / self.units[..., :2],
            "pending": 1 - extents[..., 2:] / 3.5,
            "arming": 0.93 - arming,
            "admission": 0.9 * self.quiet - self.radius(*self.sides(start, self.free)),
            "push": np.log(self.push / needed / ROOM),
            "torque": -np.log(self.command @ problem.loads.T),
            "angle": np.log(problem.widest / self.angle),
            "rate": np.log(problem.fastest / ROOM / norm(self.rate, axis=-1)),
        }

    def room(self) -> Reals:
        """For the policy: how large an angle, a rate and a command can each be alone."""
        reach = self.quiet[..., None] * self.units / np.linalg.norm(self.inverse, axis=-2)
        command = self.command / np.hypot(1, 1 / self.free_command)
        sizes = np.stack((reach[..., 0], reach[..., 0], reach[..., 1], command)).clip(1e-12)
        total = np.log(sizes).sum(axis=(0, 2)) + _BUDGET_WEIGHT * np.log(self.budget)
        return np.asarray(total - _INNER_WEIGHT * self._overreach())

    def _overreach(self) -> Reals | float:
        """For Fine, the ellipsoid has to hold all that a fault can do from the inner set."""
        if (fine := self.problem.fine) is None:
            return 0.0
        inner = _INNER_SHARE * fine.T[:, : self.problem.size] / self.units + 2 * self.noise
        commanded = self.driven * (fine[2] / self.command)[..., None]
        reach = self.radius(*self.sides(inner, self.free), commanded, self.pushed, self.drifted)
        return np.asarray((np.maximum(reach - 1, 0) ** 2).sum(axis=1))


@cache
def _signs(count: int) -> Reals:
    return np.array([(1, *signs) for signs in product((1, -1), repeat=count - 1)], float)


def _by_row(function: Callable[..., Any], *arguments: Reals) -> Reals:
    """The checker's formulas take one row, and most rows differ only in what they do not read."""
    rows = np.column_stack(arguments)
    _, first, which = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    return np.array([function(*(one[at] for one in arguments)) for at in first], float)[which]


class _Program:
    def __init__(self, problem: Problem, deadline: Deadline) -> None:
        self.problem, self.deadline = problem, deadline

    def start(self, bandwidth: float) -> Reals:
        """A damped loop on the predicted state, with the ellipsoid of its Lyapunov equation."""
        problem, period = self.problem, self.problem.craft.period
        size, late = problem.size, problem.craft.latency
        strongest = 0.9 / problem.loads.max(axis=0) / 2
        frequency, rows = bandwidth / period, []
        for most in strongest:
            angle = min(0.9 * problem.widest, problem.fastest / frequency / 2)
            frequency = min(frequency, math.sqrt(most / angle))
            kp, kd = 1.0, 1.4
            lag, step = frequency * late, frequency * period
            gains = np.array([kp, kd + kp * lag, kd * lag + kp * lag**2 / 2])[:size]
            free = np.array([[1, step, lag * (step - lag / 2)], [0, 1, lag], [0, 0, 0]])
            driven = np.array([(step - lag) ** 2 / 2, step - lag, 1])
            closed = free[:size, :size] - np.outer(driven[:size], gains)
            shape = solve_discrete_lyapunov(closed, np.diag([0.3 * step, step, 2][:size]))
            axes = np.linalg.cholesky(shape) * 0.9 / math.sqrt(shape.diagonal()[:2].max())
            limits = angle * frequency ** np.arange(3)
            logs = np.log([*limits, limits[2] / 4, step / 2])
            rows += [*logs, *gains, *axes[np.tril_indices(size)]]
        return np.array([*rows, math.log(problem.budgets[0])])

    def most_slack(self, x: Reals) -> tuple[float, Reals]:
        """It stops as soon as there is any."""

        def values(rows: Reals) -> Reals:
            slack = self._slack(_Loops(self.problem, rows[:, :-1]))
            return np.column_stack((rows[:, -1], slack - rows[:, -1:]))

        def least(point: Reals) -> float:
            return float(self._slack(_Loops(self.problem, point[None, : len(x)])).min())

        bounds = [*self._bounds(x), (None, 0.05)]
        path = self._climb(values, np.append(x, least(x)), bounds, lambda at: least(at) > 0)
        found = max(path, key=least)[:-1]
        return least(found), found

    def roomiest(self, x: Reals) -> Reals:
        def values(rows: Reals) -> Reals:
            loops = _Loops(self.problem, rows)
            return np.column_stack((loops.room() / 10, self._slack(loops) - 1e-3))

        path = np.array(self._climb(values, x, self._bounds(x), lambda _: False))
        loops = _Loops(self.problem, path)
        closes = self._slack(loops).min(axis=1) > 0
        return np.asarray(path[np.where(closes, loops.room(), -np.inf).argmax()])

    def shortfall(self, x: Reals) -> str:
        """Many constraints tie for the least slack, so this prefers those that name a figure."""
        slack = {
            k: v.min(initial=1) for k, v in _Loops(self.problem, x[None]).constraints().items()
        }
        tied = (x for x in ("torque", "angle", "rate") if slack[x] < min(slack.values()) * 0.8)
        return next(tied, "invariance")

    def sized(self, x: Reals) -> Sized:
        loops = _Loops(self.problem, x[None])
        units, command = loops.units[0], loops.command[0]
        return Sized(
            *(loops.angle[0], loops.rate[0], command, loops.push[0]),
            gains=loops.gains[0] * command[:, None] / units,
            ellipsoids=loops.axes[0] * units[..., None],
            free_command=loops.free_command[0] * command,
            budget=float(loops.budget[0]),
        )

    def _slack(self, loops: _Loops) -> Reals:
        parts = [one.reshape(len(one), -1) for one in loops.constraints().values()]
        return np.nan_to_num(np.hstack(parts), nan=-1e3, posinf=1e3, neginf=-1e3)

    def _bounds(self, x: Reals) -> list[tuple[float | None, float | None]]:
        size, bounds = self.problem.size, list[tuple[float | None, float | None]]()
        for own in x[:-1].reshape(3, -1):
            bounds += [(one - 7, one + 7) for one in own[:_SPLIT]]
            bounds += [(-9, -0.1), (0.02, 30), (0.02, 30), (-1, 3)][: 1 + size]
            for row, column in zip(*np.tril_indices(size), strict=True):
                most = 1 if row < 2 else 3.5
                bounds.append((0.05 if row == column else -most, most))
        return [*bounds, (math.log(self.problem.budgets[0]), math.log(self.problem.budgets[1]))]

    def _climb(
        self,
        values: Callable[[Reals], Reals],
        start: Reals,
        bounds: list[tuple[float | None, float | None]],
        enough: Callable[[Reals], bool],
    ) -> list[Reals]:
        """Raises the first column of `values` and keeps the others above 0. Returns its path."""
        path = [start]

        @cache
        def at(point: bytes) -> Reals:
            return np.asarray(values(np.frombuffer(point)[None])[0])

        @cache
        def slopes(point: bytes) -> Reals:
            nudged = np.frombuffer(point) + _DIFFERENCE * np.eye(len(start))
            return np.asarray((values(nudged) - at(point)).T / _DIFFERENCE)

        def note(point: Reals) -> None:
            path.append(point.copy())
            if self.deadline.passed or enough(point):
                raise StopIteration

        with suppress(StopIteration, np.linalg.LinAlgError):
            result = minimize(
                lambda x: -at(x.tobytes())[0],
                start,
                jac=lambda x: -slopes(x.tobytes())[0],
                method="SLSQP",
                bounds=bounds,
                constraints={
                    "type": "ineq",
                    "fun": lambda x: at(x.tobytes())[1:],
                    "jac": lambda x: slopes(x.tobytes())[1:],
                },
                callback=note,
                options={"maxiter": _ITERATIONS, "ftol": 1e-4},
            )
            path.append(result.x)
        return path
