"""The clock that time limits go by. It stands still while a kernel is being compiled."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import RLock

_LONGEST_STOP_S = 600  # so that a compiler that hangs is still killed


class Clock:
    def __init__(self) -> None:
        self.watchers: list[Callable[[bool], None]] = []  # each is told when it stops or starts
        self._lock, self._holders = RLock(), set[object]()
        self._lost_s = self._since = 0.0

    def now(self) -> float:
        moment, behind_s = self._reading()
        return moment - behind_s

    def behind_s(self) -> float:
        """How far it is behind the monotonic clock, which all processes of a machine share."""
        return self._reading()[1]

    def follow(self, behind_s: float) -> None:
        """Take over another process's time."""
        self._lost_s = behind_s

    def hold(self, holder: object, holds: bool) -> None:
        """It runs only while nobody holds it."""
        with self._lock:
            was_stopped = bool(self._holders)
            self._since, self._lost_s = self._reading()
            self._holders = self._holders | {holder} if holds else self._holders - {holder}
            if was_stopped != bool(self._holders):
                for tell in self.watchers:
                    tell(not was_stopped)

    @contextmanager
    def stopped(self) -> Iterator[None]:
        self.hold(holder := object(), True)
        try:
            yield
        finally:
            self.hold(holder, False)

    def _reading(self) -> tuple[float, float]:
        with self._lock:
            moment = time.monotonic()
            stopped_s = min(moment - self._since, _LONGEST_STOP_S) if self._holders else 0
            return moment, self._lost_s + stopped_s


clock = Clock()
