"""A law of motion, tested between pairs of samples that are near and far apart.

A sensor's error counts only at a window's ends, and a bias or a torque all through it. So short
windows show the first, and long ones the second.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from safehold_offline.audit.findings import Assumption, Span, Trace
from safehold_offline.audit.record import Array, Flags, Indices, running
from safehold_runtime.verdict import Word

Bounds = Mapping[str, float]  # by assumption

# If all else in a window is worth half a bound, a steady value of twice the bound cannot hide.
_RESOLUTION = 0.5
NEARLY = 1.1  # what seems further beyond its bound than this does not pass, even if unrefuted
_FEW_SAMPLES = 30_000
_POINTS = 600  # of a trace
_TINY = 1e-300


def windows(joined: Flags) -> tuple[Indices, Indices]:
    """The first and last sample of each. None spans an interval that is not joined."""
    count = len(joined)
    growth, overlap = (2**0.5, 8) if count < _FEW_SAMPLES else (2, 2)
    lags = np.unique(np.round(growth ** np.arange(np.log(count + 1) / np.log(growth))).astype(int))
    firsts = [np.arange(0, count - lag + 1, max(1, lag // overlap)) for lag in lags]
    starts, ends = stretches(joined)
    whole = ends - starts > 2
    first = np.concatenate([*firsts, starts[whole]])
    last = np.concatenate([*(x + lag for x, lag in zip(firsts, lags, strict=True)), ends[whole]])
    breaks = running(np.where(joined, 0.0, 1.0))
    unbroken = breaks[first] == breaks[last]
    return first[unbroken], last[unbroken]


def stretches(flags: Flags) -> tuple[Indices, Indices]:
    """Where each run of true flags starts, and where it has ended."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return edges[0::2], edges[1::2]


def merged(spans: Iterable[Span], within_s: float = 0.0) -> tuple[Span, ...]:
    found: list[Span] = []
    for start, end in sorted(spans):
        if found and start <= found[-1][1] + within_s:
            found[-1] = found[-1][0], max(end, found[-1][1])
        else:
            found.append((start, end))
    return tuple(found)


def spans_of(time_s: Array, flags: Flags) -> tuple[Span, ...]:
    """From the first to the last time of each run."""
    starts, ends = stretches(flags)
    return tuple(zip(time_s[starts].tolist(), time_s[ends - 1].tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class Balance:
    """While the assumptions hold, `misfit <= slack + sum(weights * bounds)` in every window."""

    time_s: Array
    first: Indices
    last: Indices
    misfit: Array
    slack: Array  # for rounding, and for what happens between samples
    weights: dict[str, Array]

    @property
    def lags(self) -> Indices:
        return self.last - self.first

    def only(self, chosen: Flags) -> "Balance":
        weights = {name: one[chosen] for name, one in self.weights.items()}
        parts = self.first[chosen], self.last[chosen], self.misfit[chosen], self.slack[chosen]
        return Balance(self.time_s, *parts, weights)

    def allowed(self, bounds: Bounds, but: str | None = None) -> Array:
        total = self.slack.copy()
        for name, weight in self.weights.items():
            if name != but:
                total += weight * bounds[name]
        return total

    def broken(self, bounds: Bounds) -> Flags:
        return self.misfit > self.allowed(bounds)

    def least(self, name: str, bounds: Bounds) -> float:
        """The least bound on this that explains every window, given the others'. It may be huge."""
        left = self.misfit - self.allowed(bounds, but=name)
        with np.errstate(over="ignore"):
            return float(np.max(left / np.maximum(self.weights[name], _TINY), initial=0))

    def stretch(self, name: str, bounds: Bounds) -> float:
        """By what factor its bound would have to grow."""
        return self.least(name, bounds) / max(bounds[name], 1e-12)

    def sharpest(self, name: str, bounds: Bounds) -> tuple[float, float]:
        """Where the other errors can hide least of it: how much, and what it is if they are 0."""
        weights = np.maximum(self.weights[name], _TINY)
        with np.errstate(over="ignore"):
            hidden = self.allowed(bounds, but=name) / weights
            best = hidden.argmin()
            return float(hidden[best]), float(self.misfit[best] / weights[best])

    def times(self, broken: Flags) -> tuple[Span, ...]:
        """By the shortest windows that show it, since long ones reach into healthy times."""
        first, last = self.first[broken], self.last[broken]
        found: list[Span] = []
        while len(first):
            shortest = int((last - first).min())
            short = last - first <= 3 * shortest
            covered = _cover(*_innermost(first[short], last[short]), len(self.time_s))
            starts, ends = stretches(covered)
            spans = zip(self.time_s[starts].tolist(), self.time_s[ends].tolist(), strict=True)
            step_s = np.median((self.time_s[last] - self.time_s[first]) / (last - first))
            found += merged(spans, float(step_s) * max(5, 4 * shortest))
            inside = running(covered.astype(float))
            apart = ~short & (inside[first] == inside[last])
            first, last = first[apart], last[apart]
        return merged(found)

    def trace(self, title: str, bounds: Bounds) -> Trace:
        edges = np.linspace(self.time_s[0], self.time_s[-1], min(_POINTS, len(self.time_s)))
        share = self.misfit / np.maximum(self.allowed(bounds), 1e-30)
        most = np.full(len(edges), np.nan)
        np.fmax.at(most, np.searchsorted(edges, self.time_s)[self.last], share)
        return Trace(title, edges, most)


def _innermost(first: Indices, last: Indices) -> tuple[Indices, Indices]:
    """The windows that hold no other."""
    order = np.lexsort((last, -first))
    first, last = first[order], last[order]
    keep = np.append(True, last[1:] < np.minimum.accumulate(last)[:-1])
    return first[keep], last[keep]


def _cover(first: Indices, last: Indices, samples: int) -> Flags:
    """For each interval, whether one of these windows holds it."""
    opened = np.bincount(first, minlength=samples) - np.bincount(last, minlength=samples)
    return np.asarray(np.cumsum(opened)[:-1] > 0)


def unrefuted(
    name: str, balances: Sequence[Balance], bounds: Bounds, assumed: float, scale: float = 1.0
) -> Assumption:
    """It passes only if the record would have shown it broken. `scale` gives its own unit."""
    balances = [one for one in balances if len(one.first)]
    if not balances:
        return Assumption(name, assumed * scale, None, Word.UNKNOWN, "The record cannot show it.")
    seen = min(assumed, max(one.least(name, bounds) for one in balances))
    resolution, apparent = min(one.sharpest(name, bounds) for one in balances)
    if resolution > _RESOLUTION * assumed:
        hidden = (assumed + 2 * resolution) * scale
        amount = f"up to {hidden:.3g}" if resolution < 1e9 else "any value"
        detail = f"In this record, the other errors could hide {amount}."
    elif apparent > NEARLY * assumed:
        detail = f"It seems to be {apparent * scale:.3g}, but the other errors could explain that."
    else:
        return Assumption(name, assumed * scale, seen * scale, Word.PASSED)
    return Assumption(name, assumed * scale, seen * scale, Word.UNKNOWN, detail)
