"""What the bench asks of a plant. Users' own plants import these names from here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from numpy.random import Generator

from safehold_sim.scenario.craft import Craft


@dataclass(frozen=True)
class WheelState:
    speed_rad_s: float
    friction_mNm: float  # has the sign of the speed; NaN if it is not known
    powered: bool = True


@dataclass(frozen=True)
class Setup:
    """What a user's plant is made from, for each run."""

    start: tuple[float, ...]  # the first `states`
    period_s: float
    parameters: Mapping[str, float]  # the scenario's [parameters], as drawn for this run
    random: Generator  # the only source of chance, if runs are to repeat
    # The bench holds commands back for whole periods. This is the rest of the latency.
    latency_s: float = 0.0
    default_command: tuple[float, ...] = ()  # what acts until the first command does
    # If the mission describes a spacecraft: its hardware as the scenario has it, and the rate in
    # rad/s of the frame that attitudes are in. `start` is then the attitude and the body's rate.
    spacecraft: Craft | None = None
    frame_rate: tuple[float, ...] = (0.0, 0.0, 0.0)


class Plant(Protocol):
    """All values are true ones: the bench adds the sensors' noise and faults."""

    @property
    def states(self) -> Sequence[float]:
        """The state of every loop, end to end, in the mission's units."""

    @property
    def wheels(self) -> Sequence[WheelState]:
        """One for each of the mission's wheels."""

    def aim(self, setpoint: Sequence[float]) -> None:
        """`states` become errors from this, a tuple in the mission's order that starts as zeros."""

    def advance(self, time_s: float, actuators: Sequence[float]) -> Sequence[Sequence[float]]:
        """Fly the period that starts at `time_s`. Returns `states` at even times through it."""


class PlantError(Exception):
    """A plant cannot go on, which fails its run."""
