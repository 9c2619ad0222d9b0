"""What the board needs of a flight, and the Python core. `native` has the C one."""

from collections.abc import Callable
from typing import Protocol

from safehold_runtime import bars, flight, link
from safehold_runtime.events import Restart
from safehold_runtime.functions import is_ieee
from safehold_runtime.kept import Kept
from safehold_runtime.plan import Plan

Keep = Callable[[Kept], bool]
Stepped = tuple[bytes, tuple[int, ...]]  # a Report's packet, and its events


class Core(Protocol):
    """One flight of one bundle. The names mean what they do in `flight.State`."""

    @property
    def steps(self) -> int: ...

    @property
    def armed(self) -> bool: ...

    @property
    def kept(self) -> Kept: ...

    @property
    def modes(self) -> bars.Modes: ...

    def step(self, request: link.Packet, encoded: bytes, keep: Keep, late: bool) -> Stepped | None:
        """Of a Tick. None if the core's state or the arithmetic has changed: start another."""

    def drop_postponed(self) -> None: ...

    def flip_latch(self) -> None:
        """The first, as an upset would. The bench injects faults with it."""


class PythonCore:
    def __init__(self, plan: Plan, cause: Restart, kept: Kept) -> None:
        self.state = flight.start(plan, cause, kept)

    @property
    def steps(self) -> int:
        return self.state.steps

    @property
    def armed(self) -> bool:
        return self.state.armed

    @property
    def kept(self) -> Kept:
        return self.state.kept

    @property
    def modes(self) -> bars.Modes:
        return self.state.modes

    def step(self, request: link.Packet, encoded: bytes, keep: Keep, late: bool) -> Stepped | None:
        if not (is_ieee() and isinstance(request.message, link.Tick)):
            return None
        self.state.late = late
        report = flight.step(self.state, request.message, keep)
        return link.encode_packet(link.Packet(request.sequence, report)), report.events

    def drop_postponed(self) -> None:
        self.state.postponed = 0

    def flip_latch(self) -> None:
        first, *others = self.state.latches
        self.state.latches = (not first, *others)
