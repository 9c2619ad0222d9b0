"""The clock that time limits go by. It stands still while a kernel is being compiled."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import RLock


class Clock:
    def __init__(self) -> None:
        self.watchers: list[Callable[[bool], None]] = []  # each is told when it stops or starts
        self._lock, self._holders = RLock(), set[object]()
        self._lost_s = self._stopped_at = 0.0

    def now(self) -> float:
        with self._lock:
            return (self._stopped_at if self._holders else time.monotonic()) - self._lost_s

    def behind_s(self) -> float:
        """How far it is behind the monotonic clock, which all processes of a machine share."""
        with self._lock:
            return self._reading()[0]

    def follow(self, behind_s: float) -> None:
        """Take over another process's time."""
        self._lost_s = behind_s

    def hold(self, holder: object, holds: bool) -> None:
        """It runs only while nobody holds it."""
        with self._lock:
            was_stopped, self._lost_s, self._stopped_at = bool(self._holders), *self._reading()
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
        moment = time.monotonic()
        return self._lost_s + (moment - self._stopped_at if self._holders else 0), moment


clock = Clock()
