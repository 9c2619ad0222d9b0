"""The board's surroundings: the plant, seen through noisy sensors that may fail."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from safehold_offline.model.mission import Mission
from safehold_runtime.graph import evaluate
from safehold_runtime.link import Tick
from safehold_runtime.plan import Plan
from safehold_sim.plants.noise import Dice
from safehold_sim.trial import Trial

Array = NDArray[np.float64]


class World:
    """Two worlds of one trial draw the same noise and faults, whoever drives them."""

    def __init__(self, trial: Trial) -> None:
        for_plant, for_sensors = np.random.default_rng(trial.scenario.seed).spawn(2)
        loops = trial.build.mission.loops
        self._trial = trial
        self._plant = trial.make_plant(for_plant)
        self._noise = Dice((one for loop in loops for one in loop.system.sensor_noise), for_sensors)
        self._steps = 0
        self._states, self._lowest, self._highest = np.empty((3, trial.steps, len(trial.start)))

    @property
    def states(self) -> Sequence[float]:
        return self._plant.states

    def sense(self) -> Tick:
        trial = self._trial
        now_us, command = (
            self._steps * trial.build.plan.period_us,
            trial.commands.get(self._steps, 0),
        )
        sensed = [x + noise for x, noise in zip(self.states, self._noise.roll(), strict=True)]
        wheels = self._plant.read_wheels()
        time_s = trial.build.time_s(self._steps)
        failures = {fault.sends for fault in trial.scenario.faults.sensor if fault.active(time_s)}
        if "nothing" in failures:
            return Tick(now_us, command)
        return Tick(
            now_us,
            command,
            taken_us=now_us,
            states=(math.nan,) * len(sensed) if "nan" in failures else _as_sent(sensed),
            wheel_speeds=_as_sent(wheel.speed_rad_s for wheel in wheels),
            wheel_frictions=_as_sent(wheel.friction_mNm for wheel in wheels),
            wheels_powered=b"\1" * len(wheels),
        )

    def advance(self, actuators: Sequence[float]) -> None:
        step, before = self._steps, self.states
        path = np.array([before, *self._plant.advance(self._trial.build.time_s(step), actuators)])
        self._states[step] = before
        self._lowest[step], self._highest[step] = path.min(axis=0), path.max(axis=0)
        self._steps += 1

    def track(self) -> "Track":
        return Track(*(rows[: self._steps] for rows in (self._states, self._lowest, self._highest)))


def _as_sent(values: Iterable[float]) -> tuple[float, ...]:
    with np.errstate(over="ignore"):
        return tuple(np.fromiter(values, np.float64).astype(np.float32).tolist())


@dataclass(frozen=True, eq=False)
class Track:
    """The true states, one row a period: at its start, and their extremes until its end."""

    states: Array
    lowest: Array
    highest: Array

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
