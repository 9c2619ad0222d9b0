"""How long the bench waits for a board, and how the board keeps up with the wall clock."""

import time
from dataclasses import dataclass

from safehold_runtime.port import DEFAULT_PATIENCE_S

START_PATIENCE_S = 30.0  # a board's process may be starting on a busy machine


@dataclass(frozen=True)
class Clock:
    patience_s: float = DEFAULT_PATIENCE_S
    deadline_s: float | None = None  # None: lockstep, in which the plant waits for the board

    @property
    def start_patience_s(self) -> float:
        """Starting up, or checking a bundle, takes a board far longer than a period's work."""
        return max(self.patience_s, START_PATIENCE_S)


class Pace:
    """Period N starts N periods after this is made, whatever the board does."""

    def __init__(self, period_s: float, deadline_s: float) -> None:
        self._period_s, self._deadline_s = period_s, deadline_s
        self._start = time.monotonic()

    def wait_for(self, period: int) -> bool:
        """False if that period is already over."""
        time.sleep(max(0.0, -self._since(period)))
        return self._since(period) < self._period_s

    def late(self, period: int) -> bool:
        return self._since(period) > self._deadline_s

    def _since(self, period: int) -> float:
        return time.monotonic() - self._start - period * self._period_s


@dataclass(frozen=True)
class Timing:
    """Latency runs from sending a sample to having the board's answer."""

    missed_deadlines: int
    median_latency_s: float
    p99_latency_s: float
    worst_latency_s: float

    def text(self) -> str:
        return (
            f"latency {1e3 * self.median_latency_s:.1f} ms (at worst "
            f"{1e3 * self.worst_latency_s:.1f}), {self.missed_deadlines} missed deadlines"
        )
