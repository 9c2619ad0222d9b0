"""Feeds each period's sample to the wheels' monitors and to users' classifiers."""

import math
from collections.abc import Sequence
from typing import TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from safehold_runtime.classifier import Classifier, feature_vector
from safehold_runtime.events import OWN_CLASS, WheelStatus
from safehold_runtime.functions import Floats
from safehold_runtime.link import Tick
from safehold_runtime.plan import Plan, Reading, Wheel
from safehold_runtime.wheel import Monitor, WheelVerdict

_NAN, _ZERO = np.float32(math.nan), np.float32(0)
_Values = TypeVar("_Values", np.float32, Floats)


def derived_friction(
    gain: float, inertia: ArrayLike, total: _Values, speed: _Values, last_speed: _Values
) -> _Values:
    """Motor torque less inertia times acceleration, from the readings since the last sample."""
    inertial = np.asarray(inertia, np.float32) * (speed - last_speed)
    return cast(_Values, np.float32(gain) * total - inertial)


class _WheelFeed:
    def __init__(self, wheel: Wheel) -> None:
        self.wheel, self.monitor = wheel, Monitor(wheel.model) if wheel.model else None
        self.phase = 0  # periods since its monitor's last sample
        self.total, self.last_speed, self.friction = _ZERO, _NAN, _NAN

    def feed(self, speed: np.float32, reading: np.float32, on_time: bool) -> WheelVerdict | None:
        due, self.phase = self.phase == 0, (self.phase + 1) % self.wheel.every
        if self.wheel.reading is Reading.FRICTION:
            self.friction = reading
        else:
            # After a missed period, the change in speed is over an unknown time.
            self.total = self.total + (reading if on_time else _NAN)
            if due:
                factors = self.wheel.gain, self.wheel.inertia
                self.friction = derived_friction(*factors, self.total, speed, self.last_speed)
                self.total, self.last_speed = _ZERO, speed
        if due and self.monitor:
            return self.monitor.feed(float(speed), float(self.friction))
        return None


class _WindowFeed:
    def __init__(self, classifier: Classifier) -> None:
        self.classifier, self.elapsed = classifier, 0
        self.samples = np.zeros((classifier.window, len(classifier.sources)), np.float32)

    def feed(self, values: Floats, on_time: bool) -> int | None:
        one = self.classifier
        row, late = divmod(self.elapsed, one.every)
        if self.elapsed and not on_time:
            self.samples[0, 0] = _NAN  # the window's samples are not evenly spaced
        self.elapsed = (self.elapsed + 1) % (one.window * one.every)
        if late:
            return None
        self.samples[row] = values[list(one.sources)]
        return _own_status(one, self.samples.ravel()) if row == one.window - 1 else None


class Monitoring:
    def __init__(self, plan: Plan, states: int, statuses: Sequence[int]) -> None:
        self._plan, self._states = plan, states
        self._wheels = [_WheelFeed(wheel) for wheel in plan.wheels]
        self._windows = [_WindowFeed(x) if x.wheel is None else None for x in plan.classifiers]
        # The latest of each wheel, and then of each classifier.
        self.statuses = list(statuses[: len(plan.wheels) + len(plan.classifiers)])

    def feed(self, sample: Tick | None, on_time: bool) -> list[bool]:
        """For each status, whether a window ended. `sample` is None without a fresh one."""
        wheels = len(self._wheels)
        given = np.full((2, wheels), _NAN)
        if sample:
            given[:] = sample.wheel_speeds, sample.wheel_frictions or given[1]
        verdicts = [x.feed(given[0, n], given[1, n], on_time) for n, x in enumerate(self._wheels)]
        new = [None if one is None else _status(one) for one in verdicts]
        if self._windows:
            states = sample.states if sample else [_NAN] * self._states
            values = np.array([*states, *given[0], *(x.friction for x in self._wheels)], np.float32)
        for one, window in zip(self._plan.classifiers, self._windows, strict=True):
            if window:
                new.append(window.feed(values, on_time))
            elif one.wheel is not None:
                new.append(_judged(one, verdicts[one.wheel]))
        self.statuses = [old if x is None else x for old, x in zip(self.statuses, new, strict=True)]
        return [one is not None for one in new]


def _status(verdict: WheelVerdict) -> int:
    known = verdict.label is not None
    return WheelStatus(verdict.anomaly, verdict.urgency, verdict.certified, known).byte


def _own_status(classifier: Classifier, inputs: Floats) -> int:
    if (verdict := classifier.verdict(inputs)) is None:
        return 0
    winner, certified = verdict
    return OWN_CLASS | winner | WheelStatus(certified=certified, known=True).byte


def _judged(classifier: Classifier, verdict: WheelVerdict | None) -> int | None:
    """Where the wheel's own monitor cannot tell, the features mean nothing."""
    if verdict is None or verdict.label is None:
        return None if verdict is None else 0
    return _own_status(classifier, feature_vector(verdict.features)[list(classifier.sources)])
