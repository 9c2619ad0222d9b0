"""The board's surroundings: the plant, seen through noisy sensors that may fail."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from safehold_offline.model.mission import Mission
from safehold_runtime.graph import evaluate
from safehold_runtime.link import Tick
from safehold_runtime.plan import Plan
from safehold_sim.sensors import Sensors
from safehold_sim.trial import Trial

Array = NDArray[np.float64]


class World:
    """Two worlds of one trial draw the same noise and faults, whoever drives them."""

    def __init__(self, trial: Trial) -> None:
        for_plant, for_sensors = trial.chances()
        self._trial = trial
        self._plant = trial.make_plant(for_plant)
        self._sensors = Sensors(trial, for_sensors)
        self._steps = 0
        default: Sequence[float] = trial.build.plan.actuators.default.tolist()
        self._on_their_way = deque([default] * trial.delay[0])
        self._track = Track.empty(trial, trial.steps)
        self._start_period()

    def sense(self) -> Tick:
        return self._sensors.read(self._steps, self.states, self.wheels)

    def advance(self, sent: Sequence[float]) -> None:
        step, track = self._steps, self._track
        self._on_their_way.append(sent)
        actuators = self._on_their_way.popleft()
        path = np.array(
            [self.states, *self._plant.advance(self._trial.build.time_s(step), actuators)]
        )
        track.lowest[step], track.highest[step] = path.min(axis=0), path.max(axis=0)
        with np.errstate(all="ignore"):
            off_line = _off_line(len(path)) @ path
            track.strays[step] = np.abs(off_line).max(axis=0)
            track.means[step] = (path[0] + path[-1]) / 2 + off_line.sum(axis=0) / (len(path) - 1)
        track.actuators[step], track.ends[step] = actuators, path[-1]
        self._steps += 1
        self._start_period()

    def track(self) -> "Track":
        unflown = self._trial.steps - self._steps
        return Track(**{k: rows[: len(rows) - unflown] for k, rows in vars(self._track).items()})

    def _start_period(self) -> None:
        if aim := self._trial.aims.get(self._steps):
            self._plant.aim(aim.setpoint)
        self.states, self.wheels = self._plant.states, self._plant.wheels
        self._track.samples[self._steps] = self.states
        self._track.speeds[self._steps] = [wheel.speed_rad_s for wheel in self.wheels]


@cache
def _off_line(points: int) -> Array:
    """Takes a path to its distance from the straight line between its ends."""
    matrix, along = np.eye(points), np.linspace(0, 1, points)
    matrix[:, 0] -= 1 - along
    matrix[:, -1] -= along
    return matrix


@dataclass(frozen=True, eq=False)
class Track:
    """What truly happened, one row a period."""

    samples: Array  # the states at its start; a last row has those at the run's end
    speeds: Array  # likewise, of the wheels
    actuators: Array  # those that took effect in it
    lowest: Array
    highest: Array
    means: Array
    strays: Array  # the furthest from the straight line between two samples
    ends: Array  # the next sample's states, unless the set-point then changes

    @classmethod
    def empty(cls, trial: Trial, steps: int) -> "Track":
        plan, states = trial.build.plan, len(trial.start)
        return cls(
            np.zeros((steps + 1, states)),
            np.zeros((steps + 1, len(plan.wheels))),
            np.zeros((steps, len(plan.actuators.signals))),
            *np.zeros((5, steps, states)),
        )

    @property
    def states(self) -> Array:
        return self.samples[:-1]

    def outside(self, limits: tuple[Array, Array]) -> NDArray[np.bool_]:
        """For each period and state: not strictly within the limits. NaN is outside."""
        return ~((limits[0] < self.lowest) & (self.highest < limits[1]))


def limits_of(mission: Mission, kind: Literal["hard", "fine"]) -> tuple[Array, Array]:
    """The lower and upper limit of every state; infinite where there is none."""
    parts = []
    for loop in mission.loops:
        ends = np.tile([[-np.inf], [np.inf]], len(loop.states))
        if limits := loop.hard if kind == "hard" else loop.fine:
            ends[:, list(limits.limited)] = limits.box.inner()
        parts.append(ends)
    lower, upper = np.hstack(parts)
    return lower, upper


def fly_unguarded(trial: Trial) -> Track:
    """The bundle's network in sole charge, with the same plant, faults and seed."""
    world, network = World(trial), _NetworkAlone(trial.build.plan)
    for _ in range(trial.steps):
        world.advance(network.answer(world.sense()))
    return world.track()


class _NetworkAlone:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._action: list[float] = []
        self._forget()

    def answer(self, tick: Tick) -> list[float]:
        plan = self._plan
        if tick.states:
            limits = np.array([wheel.speed_limit_rad_s for wheel in plan.wheels])
            speeds = np.clip(tick.wheel_speeds, -limits, limits).tolist()
            self._propose(tick.states, speeds)
            driven = evaluate(plan.actuators.graph, [*chain(*self._commands), *speeds])
            if np.isfinite(driven).all():
                return list(driven.tolist())
        self._forget()
        return list(plan.actuators.default.tolist())

    def _propose(self, values: Sequence[float], speeds: list[float]) -> None:
        plan, rest = self._plan, iter(values)
        states = [[next(rest) for _ in loop.states] for loop in plan.loops]
        if plan.policy:
            seen = [*chain(*states, *self._commands), *speeds, *rest, *self._action]
            self._action = evaluate(plan.policy, seen).tolist()
        for n, loop in enumerate(plan.loops):
            own = states[n] + (self._commands[n] if plan.delayed else [])
            raw = evaluate(loop.network.graph, self._action if plan.policy else own)
            limits = loop.network.limits
            self._commands[n] = raw.clip(limits.lower, limits.upper).tolist()

    def _forget(self) -> None:
        self._commands = [[0.0] * len(loop.commands) for loop in self._plan.loops]
        self._action = [0.0] * (self._plan.policy.outputs if self._plan.policy else 0)
