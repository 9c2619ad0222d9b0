"""The board's surroundings: the plant, seen through noisy sensors that may fail."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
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
        self.states, self.wheels = self._plant.states, self._plant.wheels
        self._track = Track.empty(trial, trial.steps)
        self._keep_sample()

    def sense(self) -> Tick:
        return self._sensors.read(self._steps, self.states, self.wheels)

    def advance(self, actuators: Sequence[float]) -> None:
        step, track = self._steps, self._track
        path = np.array(
            [self.states, *self._plant.advance(self._trial.build.time_s(step), actuators)]
        )
        track.lowest[step], track.highest[step] = path.min(axis=0), path.max(axis=0)
        with np.errstate(all="ignore"):
            off_line = _off_line(len(path)) @ path
            track.strays[step] = np.abs(off_line).max(axis=0)
            track.means[step] = (path[0] + path[-1]) / 2 + off_line.sum(axis=0) / (len(path) - 1)
        track.actuators[step] = actuators
        self.states, self.wheels = self._plant.states, self._plant.wheels
        self._steps += 1
        self._keep_sample()

    def track(self) -> "Track":
        unflown = self._trial.steps - self._steps
        return Track(**{k: rows[: len(rows) - unflown] for k, rows in vars(self._track).items()})

    def _keep_sample(self) -> None:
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
    actuators: Array  # as the plant got them
    lowest: Array
    highest: Array
    means: Array
    strays: Array  # the furthest from the straight line between two samples

    @classmethod
    def empty(cls, trial: Trial, steps: int) -> "Track":
        plan, states = trial.build.plan, len(trial.start)
        return cls(
            np.zeros((steps + 1, states)),
            np.zeros((steps + 1, len(plan.wheels))),
            np.zeros((steps, len(plan.actuators.signals))),
            *np.zeros((4, steps, states)),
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
    world = World(trial)
    for _ in range(trial.steps):
        world.advance(_network_alone(trial.build.plan, world.sense()))
    return world.track()


def _network_alone(plan: Plan, tick: Tick) -> list[float]:
    signals = plan.actuators.default
    if tick.states:
        sensed, inputs = iter(tick.states), []
        for loop in plan.loops:
            raw = evaluate(loop.network.graph, [next(sensed) for _ in loop.states])
            inputs += raw.clip(loop.network.limits.lower, loop.network.limits.upper).tolist()
        for wheel, speed in zip(plan.wheels, tick.wheel_speeds, strict=True):
            inputs.append(np.clip(speed, -wheel.speed_limit_rad_s, wheel.speed_limit_rad_s))
        driven = evaluate(plan.actuators.graph, inputs)
        signals = driven if np.isfinite(driven).all() else signals
    return [float(signal) for signal in signals]
