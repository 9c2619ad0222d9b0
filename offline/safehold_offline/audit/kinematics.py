"""The attitude against the integrated rate. This needs no model of the body."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter
from scipy.spatial.transform import Rotation

from safehold_offline.audit.craft import ATTITUDE, DEGREES, RATE, Craft
from safehold_offline.audit.findings import Jump
from safehold_offline.audit.record import (
    MOST_PERIODS_UNSEEN,
    Array,
    Flags,
    Record,
    length,
    running,
)
from safehold_offline.audit.windows import Balance, Bounds, windows

_NEIGHBOURS = 7  # intervals whose accelerations stand for an interval's own
_CHUNK = 1 << 18


def in_space(craft: Craft, time_s: Array, quaternions: Array) -> Rotation:
    """From quaternions in the mission's frame, which may turn, with w first."""
    measured = Rotation.from_quat(quaternions[:, [1, 2, 3, 0]])
    if not craft.orbit_rate.any():
        return measured
    return Rotation.from_rotvec(np.outer(time_s - time_s[0], craft.orbit_rate)) * measured


def _products(turns: Array) -> Array:
    """Of the first quaternion, the first two, and so on, by a prefix scan."""
    if len(turns) == 1:
        return turns
    pairs = Rotation.from_quat(turns[:-1:2]) * Rotation.from_quat(turns[1::2])
    found = turns.copy()
    found[1::2] = _products(pairs.as_quat())
    if len(turns) > 2:
        found[2::2] = (
            Rotation.from_quat(found[1:-1:2]) * Rotation.from_quat(turns[2::2])
        ).as_quat()
    return found


@dataclass(frozen=True, eq=False)
class Kinematics:
    craft: Craft
    record: Record

    @cached_property
    def measured(self) -> Rotation:
        return in_space(self.craft, self.record.time_s, self.record.channels["attitude"].values)

    @cached_property
    def integrated(self) -> Rotation:
        """By the trapezoid rule, with the first term for coning."""
        rates, steps = self.record.channels["rates"].values, self.record.steps_s[:, None]
        turns = (rates[:-1] + rates[1:]) / 2 * steps + np.cross(
            rates[:-1], rates[1:]
        ) * steps**2 / 12
        turns = np.vstack((np.zeros(3), turns))
        return Rotation.from_quat(_products(Rotation.from_rotvec(turns).as_quat()))

    @cached_property
    def _offsets(self) -> Array:
        """Between the two attitudes. With perfect sensors, this quaternion would not change."""
        return np.asarray((self.measured * self.integrated.inv()).as_quat())

    @cached_property
    def slips(self) -> Array:
        """For each interval, the measured turn less the integrated one, in the body's axes."""
        offsets = Rotation.from_quat(self._offsets)
        change = (offsets[:-1].inv() * offsets[1:]).as_rotvec()
        return np.asarray(self.integrated[1:].apply(change, inverse=True))

    @cached_property
    def rounding(self) -> Array:
        """Of each attitude, as an angle."""
        channels = self.record.channels
        late = self.record.clock_s * length(channels["rates"].values)
        values, each = channels["attitude"].values, channels["attitude"].rounding
        # What lies along the quaternion changes only its length, as when w is written as 1.00.
        across = np.sum(
            each * np.sqrt(1 - np.maximum(0, np.abs(values) - each).clip(max=1) ** 2), 1
        )
        return np.asarray(2 * np.minimum(length(each), across) + late)

    @cached_property
    def strays(self) -> Array:
        """For each interval, the angle by which the rate's path between the samples may err."""
        record, craft = self.record, self.craft
        rates, steps = record.channels["rates"].values, record.steps_s
        slopes = np.diff(rates, axis=0) / steps[:, None]
        bends = np.append(length(np.diff(slopes, axis=0)), 0)
        each_period = steps < 1.5 * craft.period_s
        # A rate that bends once errs by bend * step² / 8. Slower samples hide some of the bends.
        likely = maximum_filter1d(bends, _NEIGHBOURS) * np.where(each_period, 1 / 4, 1 / 2)
        if commands := record.commands:  # ones that alternate leave no trace in the rate
            changes = np.diff(commands.sent.values, axis=0, prepend=0) @ craft.axes
            sizes = maximum_filter1d(length(changes @ np.linalg.inv(craft.inertia)), 3)
            likely = np.maximum(likely, np.interp(record.time_s[:-1], commands.time_s, sizes) / 8)
        # Where it is free to, the gyroscopic torque turns the rate about as fast as the body.
        speed = np.maximum(length(rates[:-1]), length(rates[1:]))
        free = (craft.top_acceleration + speed**2) / 4
        unseen = steps > MOST_PERIODS_UNSEEN * craft.period_s
        return np.asarray(np.where(unseen, np.maximum(free, likely), likely) * steps**2)

    def balance(self, joined: Flags) -> Balance:
        record, time_s = self.record, self.record.time_s
        first, last = windows(joined)
        misfit = np.empty(len(first))
        for start in range(0, len(first), _CHUNK):
            part = slice(start, start + _CHUNK)
            one, other = self._offsets[first[part]], self._offsets[last[part]]
            chord = np.minimum(length(one - other), length(one + other))
            misfit[part] = 4 * np.arcsin(chord / 2)
        rounding = length(record.channels["rates"].rounding)
        steady = running((rounding[:-1] + rounding[1:]) / 2 * record.steps_s)
        strays = np.where(joined, np.minimum(self.strays, np.pi), 0)
        plain, squared = running(strays), running(strays**2)
        # The errors of many intervals have either sign, and largely cancel.
        strayed = np.minimum(
            plain[last] - plain[first], 2 * np.sqrt(np.abs(squared[last] - squared[first]))
        )
        slack = self.rounding[first] + self.rounding[last] + steady[last] - steady[first] + strayed
        weights = {ATTITUDE: np.full(len(first), 2.0), RATE: time_s[last] - time_s[first]}
        return Balance(time_s, first, last, misfit, slack + 1e-7, weights)

    def jumps(self, balance: Balance, bounds: Bounds) -> tuple[Flags, list[Jump]]:
        """Intervals that slip much more than their neighbours do, unlike under a gyro's bias."""
        single = balance.only(balance.lags == 1)
        allowed, steps = single.allowed(bounds), self.record.steps_s[:, None]
        slips = self.slips[single.first]
        usual = median_filter(self.slips / steps, size=(5, 1), mode="mirror") * steps
        sudden = length(slips - usual[single.first])
        # Noise that is somewhat beyond its bound makes no list of jumps.
        noise = median_filter(length(self.slips), size=21, mode="mirror")[single.first]
        found = (np.minimum(single.misfit, sudden) > allowed) & (sudden > 4 * noise)
        flags = np.zeros(len(steps), bool)
        flags[single.first[found]] = True
        times = self.record.time_s[single.first[found]], self.record.time_s[single.last[found]]
        rows = np.column_stack((*times, single.misfit[found] * DEGREES, allowed[found] * DEGREES))
        return flags, [Jump(*row) for row in rows.tolist()]

    def frozen(self) -> Flags:
        """Intervals in which a reading that was changing stays the same to the last digit."""
        attitude = self.record.channels["attitude"]
        one, other = attitude.values[:-1], attitude.values[1:]
        change = np.minimum(length(one - other), length(one + other))
        lively = change > 10 * length(attitude.rounding[1:])
        latest = np.maximum.accumulate(np.where(change > 0, np.arange(len(change)), 0))
        return np.asarray((change == 0) & lively[latest])
