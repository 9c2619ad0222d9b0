"""What truly happened in a run, and the limits that it is held to."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.mission import Mission, MissionLoop
from safehold_sim.flying.motion import Motion
from safehold_sim.scenario.trial import Trial

Array = NDArray[np.float64]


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
    disturbances: Array  # of every loop; no columns unless the system plant drew them
    motion: Motion | None = None  # of a described spacecraft; the states above are its loops'

    @classmethod
    def empty(cls, trial: Trial, periods: int) -> "Track":
        plan, states = trial.build.plan, len(trial.start)
        drawn = len(trial.build.disturbance_names) if trial.plant_name == "system" else 0
        lowest, highest, means, strays, ends = np.zeros((5, periods, states))
        return cls(
            np.zeros((periods + 1, states)),
            np.zeros((periods + 1, len(plan.wheels))),
            np.zeros((periods, len(plan.actuators.signals))),
            *(lowest, highest, means, strays, ends),
            np.zeros((periods, drawn)),
        )

    @property
    def states(self) -> Array:
        return self.samples[:-1]

    def outside(self, limits: tuple[Array, Array]) -> NDArray[np.bool_]:
        """For each period and state: not strictly within the limits. NaN is outside."""
        return ~((limits[0] < self.lowest) & (self.highest < limits[1]))


def loop_columns(mission: Mission) -> Iterator[tuple[MissionLoop, slice]]:
    """Each loop, and where its states are among all."""
    end = 0
    for loop in mission.loops:
        yield loop, slice(end, end := end + len(loop.states))


def unsafe_in(mission: Mission, states: Array) -> NDArray[np.bool_]:
    """For each row and loop: the state is inside its system file's unsafe set."""
    found = np.zeros((len(states), len(mission.loops)), np.bool_)
    for index, (loop, own) in enumerate(loop_columns(mission)):
        if loop.system.unsafe:
            found[:, index] = evaluate_ideal(loop.system.unsafe, states[:, own])[:, 0] > 0
    return found


def limits_of(mission: Mission, kind: Literal["hard", "fine"]) -> tuple[Array, Array]:
    """The lower and upper limit of every state; infinite where there is none."""
    parts = [np.zeros((2, 0))]
    for loop in mission.loops:
        ends = np.tile([[-np.inf], [np.inf]], len(loop.states))
        if limits := loop.hard if kind == "hard" else loop.fine:
            ends[:, list(limits.limited)] = limits.box.inner()
        parts.append(ends)
    lower, upper = np.hstack(parts)
    return lower, upper
