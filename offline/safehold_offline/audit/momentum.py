"""The momentum of body and wheels, in space. Only an outside torque can change it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import sqrtm

from safehold_offline.audit.craft import ALIGNMENT, ATTITUDE, INERTIA, OUTSIDE, RATE, SPEED, Craft
from safehold_offline.audit.findings import Span
from safehold_offline.audit.record import Array, Flags, Indices, Record, length
from safehold_offline.audit.windows import Balance, Bounds, stretches, windows

_CHUNK = 1 << 14
_TRIES = 1 << 14  # of where a push begins or ends
_WEIGHED = (OUTSIDE, ATTITUDE, RATE, SPEED, INERTIA, ALIGNMENT)


@dataclass(frozen=True, eq=False)
class Momentum:
    """No rate is integrated or differenced here, so gaps between samples cost nothing."""

    craft: Craft
    record: Record
    frames: Array  # a matrix for each sample, from the body into space
    turned: Array  # how far each of those may be out by rounding, as an angle
    joined: Flags

    @cached_property
    def spins(self) -> Array:
        return np.asarray(self.record.channels["speeds"].values * self.craft.spins)

    @cached_property
    def of_body(self) -> Array:
        return np.asarray(np.einsum("nij,nj->ni", self.frames, self._rates @ self.craft.inertia))

    @cached_property
    def of_wheels(self) -> Array:
        return np.asarray(np.einsum("nij,nj->ni", self.frames, self.spins @ self.craft.axes))

    @cached_property
    def total(self) -> Array:
        return self.of_body + self.of_wheels

    @property
    def _rates(self) -> Array:
        return self.record.channels["rates"].values

    @cached_property
    def _root(self) -> Array:
        return np.asarray(sqrtm(self.craft.inertia).real)

    @cached_property
    def rounding(self) -> Array:
        """Of each sample's total."""
        craft, channels = self.craft, self.record.channels
        body = length(channels["rates"].rounding @ np.abs(craft.inertia))
        wheels = length(channels["speeds"].rounding * craft.spins @ np.abs(craft.axes))
        size = length(self.total)
        late = self.record.clock_s * craft.bounds[OUTSIDE]
        return body + wheels + (self.turned + 1e-6) * size + late + 1e-15

    def balance(self, like: Balance | None = None) -> Balance:
        """In every window, or in those of another balance."""
        return self._between(*((like.first, like.last) if like else windows(self.joined)))

    def push(self, balance: Balance, bounds: Bounds) -> tuple[Span, ...]:
        """The whole time of a torque so little beyond its bound that it shows only in parts.

        As in a CUSUM test, that is the window which most exceeds a torque halfway to the one seen.
        """
        broken = balance.broken(bounds)
        if balance.lags[broken].min() <= 2:
            return ()
        halfway = (bounds[OUTSIDE] + balance.least(OUTSIDE, bounds)) / 2

        def worst(among: Balance) -> tuple[int, int]:
            at = (among.misfit - among.weights[OUTSIDE] * halfway).argmax()
            return int(among.first[at]), int(among.last[at])

        first, last = worst(balance.only(broken))
        starts, ends = stretches(self.joined)
        own = np.searchsorted(starts, first, "right") - 1
        for _ in range(2):
            rows = np.linspace(starts[own], last - 1, _TRIES).astype(np.intp)
            first, _ = worst(self._between(rows, np.full(_TRIES, last)))
            rows = np.linspace(first + 1, ends[own], _TRIES).astype(np.intp)
            _, last = worst(self._between(np.full(_TRIES, first), rows))
        return ((float(self.record.time_s[first]), float(self.record.time_s[last])),)

    def _between(self, first: Indices, last: Indices) -> Balance:
        table = np.empty((2 + len(_WEIGHED), len(first)))
        for start in range(0, len(first), _CHUNK):
            part = slice(start, start + _CHUNK)
            table[:, part] = self._weigh(first[part], last[part])
        misfit, slack, *weights = table
        named = dict(zip(_WEIGHED, weights, strict=True))
        return Balance(self.record.time_s, first, last, misfit, slack, named)

    def _weigh(self, first: Indices, last: Indices) -> list[Array]:
        """The change, and how far each error could move the momentum in its direction."""
        craft, time_s = self.craft, self.record.time_s
        before, after = self.total[first], self.total[last]
        misfit = length(after - before)
        along = np.where(misfit[:, None] > 0, after - before, [1.0, 0, 0])
        along /= length(along)[:, None]
        one, other = (np.einsum("nij,ni->nj", self.frames[x], along) for x in (first, last))
        widest = craft.bounds[INERTIA] * np.linalg.norm(craft.inertia, 2)
        gyro = length(one @ craft.inertia) + length(other @ craft.inertia) + 2 * widest
        tilts = craft.wheel_bounds[ALIGNMENT]
        on_axes = np.abs(one @ craft.axes.T) + np.abs(other @ craft.axes.T) + 2 * tilts
        # An inertia or an axis is equally wrong at both ends, so its effect largely cancels.
        early, late = self._rates[first] @ self._root, self._rates[last] @ self._root
        near, far = one @ self._root, other @ self._root
        apart = length(far) * length(late) + length(near) * length(early)
        changed = length(far) * length(late - early) + length(far - near) * length(early)
        was, now = self.spins[first], self.spins[last]
        turn = length(other - one)[:, None] ** 2
        swung = np.sqrt(np.abs((now - was) ** 2 + now * was * turn))
        return [
            misfit,
            self.rounding[first] + self.rounding[last],
            time_s[last] - time_s[first],
            length(before) + length(after),
            gyro,
            on_axes @ (craft.spins * craft.shares(SPEED)),
            np.minimum(apart, changed),
            swung @ craft.shares(ALIGNMENT),
        ]
