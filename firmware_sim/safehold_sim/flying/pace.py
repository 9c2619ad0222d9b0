"""Keeps a run to the wall clock, and measures how the board keeps up."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


class Pace:
    """Period `step` starts `step` periods after this is made, whatever the board does."""

    def __init__(self, period_s: float, deadline_s: float) -> None:
        self._period_s, self._deadline_s = period_s, deadline_s
        self._start = time.monotonic()

    def wait_for(self, step: int) -> bool:
        """False if that period is already over."""
        time.sleep(max(0.0, -self._since(step)))
        return self._since(step) < self._period_s

    def late(self, step: int) -> bool:
        return self._since(step) > self._deadline_s

    def _since(self, step: int) -> float:
        return time.monotonic() - self._start - step * self._period_s


@dataclass(frozen=True)
class Timing:
    """Latency runs from sending a sample to having the board's answer."""

    missed_deadlines: int
    median_latency_s: float
    p99_latency_s: float
    worst_latency_s: float

    @classmethod
    def of(cls, latencies_s: Sequence[float], missed: int) -> "Timing":
        return cls(missed, *np.percentile(latencies_s, (50, 99, 100)).tolist())

    def text(self) -> str:
        return (
            f"latency {1e3 * self.median_latency_s:.1f} ms (at worst "
            f"{1e3 * self.worst_latency_s:.1f}), {self.missed_deadlines} missed deadlines"
        )
