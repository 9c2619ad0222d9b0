"""What was sensed and commanded, from whichever kind of file. A spacecraft's units are SI."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]

# Over more periods than this, a controller can do things that leave no trace in the samples.
MOST_PERIODS_UNSEEN = 16


@dataclass(frozen=True, eq=False)
class Channel:
    """A row for each sample."""

    values: Array
    rounding: Array  # how far each may be from what the sensor read at that instant

    def __getitem__(self, index: Flags | Indices | slice | tuple[slice, slice]) -> "Channel":
        return Channel(self.values[index], self.rounding[index])

    @classmethod
    def of_float32(cls, values: Array) -> "Channel":
        return cls(values, np.abs(values) * 2.0**-22)


@dataclass(frozen=True, eq=False)
class Commands:
    """Each is timed by the sample that it answers, and held until the next."""

    time_s: Array
    sent: Channel
    period_s: float

    @cached_property
    def _edges(self) -> Array:
        return np.append(self.time_s, self.time_s[-1] + self.period_s)

    @cached_property
    def _totals(self) -> tuple[Array, Array, Array]:
        held = np.diff(self._edges)[:, None]
        missing = held * (held > 1.5 * self.period_s)
        sent = self.sent
        # By column, or else each interpolation would copy one.
        values, rounding, gaps = (
            np.asfortranarray(running(one))
            for one in (sent.values * held, sent.rounding * held, missing)
        )
        return values, rounding, gaps

    def _between(self, totals: Array, start: Array, end: Array) -> Array:
        edges = self._edges
        return np.column_stack(
            [np.interp(end, edges, one) - np.interp(start, edges, one) for one in totals.T]
        )

    def impulse(self, start: Array, end: Array, latency_s: float) -> Array:
        """The integral of the commands that act in each interval."""
        return self._between(self._totals[0], start - latency_s, end - latency_s)

    def rounding(self, start: Array, end: Array, latency_s: float) -> Array:
        return self._between(self._totals[1], start - latency_s, end - latency_s)

    def known(self, start: Array, end: Array, least_s: float, most_s: float) -> Flags:
        """Whether every command that may act in each interval, at such latencies, is recorded."""
        start, end, hair = start - most_s, end - least_s, self.period_s * 1e-3
        inside = (start >= self._edges[0] - hair) & (end <= self._edges[-1] + hair)
        return np.asarray(inside & (self._between(self._totals[2], start, end)[:, 0] <= hair))


@dataclass(frozen=True, eq=False)
class Ticks:
    """What a board's own records tell beside the samples, with a row for every period."""

    time_s: Array
    missed: Flags  # it had no fresh, finite sample
    unpowered: Flags  # a column for each wheel
    age_s: Array  # of the sample, when it reached the board
    speeds: Array  # NaN where there are none


@dataclass(frozen=True, eq=False)
class Record:
    time_s: Array  # strictly increasing
    joined: Flags  # for each interval: the plant's model holds from one sample to the next
    channels: dict[str, Channel]
    commands: Commands | None = None
    ticks: Ticks | None = None
    clock_s: float = 0.0  # how far a sample may be from its time stamp
    began: str | None = None  # the date and time at 0 s
    simulated: bool = False
    notes: list[str] = field(default_factory=list)

    @cached_property
    def steps_s(self) -> Array:
        return np.diff(self.time_s)

    @cached_property
    def usual_step_s(self) -> float:
        return float(np.median(self.steps_s))


def running(values: Array) -> Array:
    """Sums that begin with 0, so that `sums[last] - sums[first]` is a window's."""
    return np.concatenate((np.zeros((1, *values.shape[1:])), np.cumsum(values, axis=0)))


def length(vectors: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("...i,...i", vectors, vectors)))
