"""How a described spacecraft truly moved, and how near it came to each limit between samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from safehold_sim.rotations import angles_of, apart_deg, conjugate, product, rotated
from safehold_sim.scenario.limits import Limits, clearance_deg, room_deg
from safehold_sim.scenario.truth import Truth

Array = NDArray[np.float64]
Rows = Sequence[Sequence[float]]
ATTITUDE, RATE, TARGET = slice(0, 4), slice(4, 7), slice(7, 11)  # of a sample; directions follow
_PERIODS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Motion:
    """One row a period. But for `samples`, each is the worst in it."""

    samples: Array  # as perfect sensors would give them; a last row is of the run's end
    rate_deg_s: Array
    clearances_deg: Array  # by cone
    speeds_rad_s: Array  # by wheel, with no sign

    @property
    def errors_deg(self) -> Array:
        """From the target, at each sample."""
        return apart_deg(self.samples[:, TARGET].T, self.samples[:, ATTITUDE].T)

    def margins(self, limits: Limits) -> Array:
        """By period, for each limit but the torques: 1 as far from it as can be, and 0 at it."""
        rooms = np.array([room_deg(cone) for cone in limits.craft.cones])
        rate = 1 - self.rate_deg_s[:, None] / limits.rate_deg_s
        speeds = 1 - self.speeds_rad_s / limits.speeds_rad_s
        if limits.craft.hold:  # which assumes them, and does not prove them
            speeds = np.ones_like(speeds)
        return np.hstack((rate, self.clearances_deg / rooms, speeds))

    def outside(self, limits: Limits, actuators: Array) -> NDArray[np.bool_]:
        """By period and limit. A motor may be asked for all that it has, and NaN is outside."""
        return ~np.hstack((self.margins(limits) > 0, np.abs(actuators) <= limits.torques_mNm))


def loop_states(
    states: Sequence[float], target: Sequence[float], frame_rate: Sequence[float]
) -> list[float]:
    """Of a hold: each axis's angle and rate, from an attitude of length 1 and a rate."""
    attitude, rate = states[ATTITUDE], states[RATE]
    frame = rotated(conjugate(attitude), frame_rate) if any(frame_rate) else frame_rate
    axes = zip(angles_of(product(conjugate(target), attitude)), rate, frame, strict=True)
    return [math.degrees(x) for angle, own, carried in axes for x in (angle, own - carried)]


class MotionRecorder:
    """Works through many periods at once, which costs little more than one."""

    def __init__(self, truth: Truth, periods: int, period_s: float) -> None:
        self._truth, self._period_s, craft = truth, period_s, truth.described
        widths = (), (len(craft.cones),), (len(craft.wheels),)
        worst = (np.zeros((periods, *width)) for width in widths)
        self._motion = Motion(np.zeros((periods + 1, len(craft.states))), *worst)
        self._target, self._done = truth.targets[0], 0
        self._paths: list[Rows] = []
        self._speeds: list[Rows] = []

    def sample(self, period: int, states: Sequence[float]) -> list[float]:
        """The plant's states, with the target and the directions at the start of this period."""
        self._target = self._truth.targets.get(period, self._target)
        sky = (x for one in self._truth.courses.values() for x in one.at(period * self._period_s))
        self._motion.samples[period] = whole = [*states, *self._target, *sky]
        return whole

    def add(self, path: Rows, speeds: Rows) -> None:
        """Of the next period, with both its ends. The path is at even times."""
        self._paths.append(path)
        self._speeds.append(speeds)
        if len(self._paths) == _PERIODS_AT_ONCE:
            self._work_through()

    def motion(self, periods: int) -> Motion:
        """Of so many first periods."""
        self._work_through()
        samples, *worst = vars(self._motion).values()
        return Motion(samples[: periods + 1], *(rows[:periods] for rows in worst))

    def _work_through(self) -> None:
        if not self._paths:
            return
        motion, own = self._motion, slice(self._done, self._done + len(self._paths))
        (states, firsts), (speeds, starts) = _joined(self._paths), _joined(self._speeds)
        edges = [*firsts, len(states)]
        # Periods share their ends, so each one's first row is at the time of the row before.
        steps = np.repeat(1 / (np.diff(edges) - 1), np.diff(edges))
        steps[firsts] = 0
        times_s = (self._done + steps.cumsum()) * self._period_s
        named = {name: one.through(times_s) for name, one in self._truth.courses.items()}
        with np.errstate(all="ignore"):
            rates = np.degrees(np.linalg.norm(states[:, RATE], axis=1))
            motion.rate_deg_s[own] = np.maximum.reduceat(rates, firsts)
            motion.speeds_rad_s[own] = np.maximum.reduceat(np.abs(speeds), starts)
            for n, cone in enumerate(self._truth.described.cones):
                clearances = clearance_deg(cone, states[:, ATTITUDE].T, named)
                motion.clearances_deg[own, n] = np.minimum.reduceat(clearances, firsts)
        self._done, self._paths, self._speeds = own.stop, [], []


def _joined(parts: Sequence[Rows]) -> tuple[Array, NDArray[np.intp]]:
    """All rows, and where each part starts among them."""
    return np.array([row for part in parts for row in part]), np.cumsum([0, *map(len, parts[:-1])])
