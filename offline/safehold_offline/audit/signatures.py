"""Tells apart faults that break the same law, by the shape of what they leave."""

import numpy as np

from safehold_offline.audit.craft import INERTIA, RATE, SPEED
from safehold_offline.audit.findings import Assumption, Span
from safehold_offline.audit.kinematics import Kinematics
from safehold_offline.audit.momentum import Momentum
from safehold_offline.audit.record import Array, length, running
from safehold_offline.audit.windows import Balance, Bounds

_LEAST_SAMPLES = 8


def gyro_is_sound(kinematics: Kinematics, onset: Span) -> bool:
    """For an attitude that begins to slip from the integrated rate within `onset`.

    A bias that sets in makes the momentum seem to step. A drifting star tracker does not.
    """
    record, craft = kinematics.record, kinematics.craft
    start, end = np.searchsorted(record.time_s, onset)
    reach = 4 * _LEAST_SAMPLES + int(min(end - start, 500))
    rows = np.arange(max(0, start - reach), min(len(record.steps_s), start + reach))
    if start < _LEAST_SAMPLES or len(rows) < 3 * _LEAST_SAMPLES or not record.joined[rows].all():
        return False
    time_s, slipped = record.time_s[rows], running(kinematics.slips[rows])[:-1]
    inner = range(_LEAST_SAMPLES, len(rows) - _LEAST_SAMPLES, 1 + len(rows) // 200)
    ramps = {n: _fit(time_s, np.maximum(0, time_s - time_s[n]), slipped) for n in inner}
    at = min(ramps, key=lambda n: ramps[n][1])
    bias, spread = -ramps[at][0], ramps[at][1]
    if spread > 0.1 * _fit(time_s, np.zeros(len(rows)), slipped)[1]:
        return False  # it did not begin here
    rates, speeds = (record.channels[name].values[rows] for name in ("rates", "speeds"))
    total = rates @ craft.inertia + speeds * craft.spins @ craft.axes
    frames = kinematics.integrated[rows[at]].inv() * kinematics.integrated[rows]
    near = np.abs(np.arange(len(rows)) - at) <= 2 * _LEAST_SAMPLES
    near &= np.abs(np.arange(len(rows)) - at) > 1
    step, spread = _fit(time_s[near], (time_s > time_s[at])[near] * 1.0, frames.apply(total)[near])
    expected = craft.inertia @ bias
    # A step between two lines of n points each has a deviation of about 4 / sqrt(2 n) of theirs.
    unsure = 3 * 4 * np.sqrt(spread / (3 * near.sum()) / near.sum())
    return bool(length(expected) > 2 * unsure and length(step) < length(expected) / 3)


def _fit(time_s: Array, shape: Array, values: Array) -> tuple[Array, float]:
    """How much of this shape the values have beside a line, and the sum of the squares left."""
    design = np.column_stack((shape, np.ones(len(shape)), time_s - time_s[0]))
    found = np.linalg.lstsq(design, values)[0]
    return found[0], float(np.sum((design @ found - values) ** 2))


def misreading_sensor(
    momentum: Momentum, balance: Balance, bounds: Bounds, tachometers: Assumption | None
) -> str | None:
    """The sensor, if any, to blame for steps in the momentum from one sample to the next."""
    single = balance.only(balance.lags == 1)
    rows = single.first[single.broken(bounds)]
    rows = rows[(rows > 0) & (rows < len(momentum.total) - 2)]
    if not len(rows):
        return None
    changes = np.diff(momentum.total, axis=0)
    step = changes[rows]
    squares = np.sum(step * step, axis=1)
    # What a torque adds stays. What a wrong reading adds goes again.
    undone = np.median(np.sum(step * (changes[rows - 1] + changes[rows + 1]), axis=1) / squares)
    of_wheels = np.sum(step * np.diff(momentum.of_wheels, axis=0)[rows], axis=1) / squares
    body = np.diff(momentum.of_body, axis=0)
    if undone < -0.5:
        # Commands that alternate, on a wrong inertia, also come and go: but in both at once.
        jerks = (one[rows] - (one[rows - 1] + one[rows + 1]) / 2 for one in (body, changes - body))
        by_body, by_wheels = (np.median(np.sum(step * one, axis=1) / squares) for one in jerks)
        if min(by_body, by_wheels) < -0.5 - bounds[INERTIA]:
            return None
        return SPEED if by_wheels > by_body else RATE
    # No outside torque can spin a wheel up before the controller has seen it.
    quick = momentum.record.usual_step_s < 1.5 * momentum.craft.period_s
    isolated = len(rows) == 1 or np.diff(rows).min() > 2
    untested = tachometers is None or tachometers.seen is None
    return SPEED if quick and isolated and untested and np.median(of_wheels) > 0.8 else None
