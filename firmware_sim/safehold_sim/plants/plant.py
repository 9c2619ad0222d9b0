"""What the bench asks of a plant."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class WheelReading:
    speed_rad_s: float
    friction_mNm: float


class Plant(Protocol):
    @property
    def states(self) -> Sequence[float]:
        """The true state of every loop, end to end, in the mission's units."""

    def read_wheels(self) -> Sequence[WheelReading]:
        """What each wheel's own sensors say now, noise included."""

    def advance(self, time_s: float, actuators: Sequence[float]) -> Sequence[Sequence[float]]:
        """Fly the period that starts at `time_s`. Returns the states passed through."""
