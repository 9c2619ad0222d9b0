"""The board's surroundings: the plant, seen through noisy sensors that may fail."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from safehold_runtime.link import Tick
from safehold_sim.flying.motion import TARGET, MotionRecorder, loop_states
from safehold_sim.flying.sensors import Sensors
from safehold_sim.flying.track import Array, Track
from safehold_sim.plants.own import OwnPlant
from safehold_sim.plants.registry import make_plant
from safehold_sim.plants.spacecraft import AttitudePlant
from safehold_sim.plants.system import SystemPlant
from safehold_sim.scenario.trial import Trial, chances


class World:
    """Two worlds of one trial draw the same noise and faults, whoever drives them."""

    def __init__(self, trial: Trial) -> None:
        for_plant, for_sensors, *_ = chances(trial.scenario.seed, trial.run)
        self._trial = trial
        self._plant = make_plant(trial, for_plant)
        self._sensors = Sensors(trial, for_sensors)
        self._period = 0
        default: Sequence[float] = trial.build.plan.actuators.default.tolist()
        self._on_their_way = deque([default] * trial.late_periods)
        self._track = Track.empty(trial, trial.periods)
        truth, period_s = trial.truth, trial.build.time_s(1)
        self._recorder = MotionRecorder(truth, trial.periods, period_s) if truth else None
        self._start_period()

    def sense(self) -> Tick:
        channels = self._plant.channels if isinstance(self._plant, OwnPlant) else ()
        return self._sensors.read(self._period, self.states, self.wheels, channels)

    def advance(self, sent: Sequence[float]) -> None:
        period, track = self._period, self._track
        self._on_their_way.append(sent)
        actuators = self._on_their_way.popleft()
        time_s = self._trial.build.time_s(period)
        path = [self._own_states, *self._plant.advance(time_s, actuators)]
        track.actuators[period] = actuators
        if self._recorder:
            plant = self._plant
            passed = plant.passed_speeds if isinstance(plant, AttitudePlant) else []
            ends = ([one.speed_rad_s for one in wheels] for wheels in (self.wheels, plant.wheels))
            self._recorder.add(path, [*ends, *passed])
        if self._trial.start:
            self._follow_loops(np.array([self._of_loops(states) for states in path]))
        self._period += 1
        self._start_period()

    def _of_loops(self, states: Sequence[float]) -> Sequence[float]:
        if (truth := self._trial.truth) is None:
            return states
        return loop_states(states, self.states[TARGET], truth.frame_rate)

    def _follow_loops(self, path: Array) -> None:
        """From the loops' states through this period, at even times and with both its ends."""
        period, track = self._period, self._track
        track.lowest[period], track.highest[period] = path.min(axis=0), path.max(axis=0)
        with np.errstate(all="ignore"):
            off_line = _off_line(len(path)) @ path
            track.strays[period] = np.abs(off_line).max(axis=0)
            track.means[period] = (path[0] + path[-1]) / 2 + off_line.sum(axis=0) / (len(path) - 1)
        track.ends[period] = path[-1]
        if isinstance(self._plant, SystemPlant):
            track.disturbances[period] = self._plant.disturbances

    def track(self, periods: int) -> Track:
        """Of so many first periods."""
        unflown = self._trial.periods - periods
        *arrays, _ = vars(self._track).values()
        track = Track(*(rows[: len(rows) - unflown] for rows in arrays))
        return replace(track, motion=self._recorder.motion(periods) if self._recorder else None)

    def _start_period(self) -> None:
        if aim := self._trial.aims.get(self._period):
            self._plant.aim(aim.setpoint)
        self._own_states, self.wheels = self._plant.states, self._plant.wheels
        self.states = self._own_states  # as perfect sensors would give them
        if self._recorder:
            self.states = self._recorder.sample(self._period, self._own_states)
        if self._trial.start:
            self._track.samples[self._period] = self._of_loops(self._own_states)
        self._track.speeds[self._period] = [wheel.speed_rad_s for wheel in self.wheels]


@cache
def _off_line(points: int) -> Array:
    """Takes a path to its distance from the straight line between its ends."""
    matrix, along = np.eye(points), np.linspace(0, 1, points)
    matrix[:, 0] -= 1 - along
    matrix[:, -1] -= along
    return matrix
