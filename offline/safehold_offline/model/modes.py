"""A mission's mode logic, with the user's names for it."""

from dataclasses import dataclass

from safehold_offline.model.circuits import Design
from safehold_runtime.plan import ModeLogic


@dataclass(frozen=True)
class FlightModes:
    logic: ModeLogic  # what flies
    design: Design  # the same circuit, with the names of its signals
    controls: bool = True  # if not, it is for a mission that only monitors

    @property
    def counters(self) -> tuple[range, ...]:
        """The latches of each."""
        return tuple(one.bits for one in self.design.legend.state if isinstance(one.values, range))
