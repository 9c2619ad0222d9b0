"""The whole plant in continuous time: all of a mission's loops and wheels, moving together."""

from dataclasses import dataclass
from fractions import Fraction

from safehold_offline.model.box import Box
from safehold_runtime.graph import Graph


@dataclass(frozen=True)
class Regime:
    """What is assumed of the disturbances, and two bounds that are proved from it."""

    disturbances: Box
    slips: tuple[Fraction, ...]  # a loop: its position's derivative, less its velocity
    accelerations: tuple[Fraction, ...]  # a wheel: its speed's derivative


@dataclass(frozen=True)
class Absorbers:
    """Which of a loop's own disturbances take up all that its system file leaves out.

    Its other disturbances are held: constant through a period, and the same in both models.
    """

    position: int
    velocity: int
    held: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Continuous:
    """Each loop has two states: a position, and then its velocity."""

    disturbances: tuple[str, ...]  # each may change at any instant
    # Exact: the loops' states, the wheels' speeds, the actuators' signals, the loops' held
    # disturbances, then `disturbances` -> the derivatives of the states and of the speeds.
    derivative: Graph
    absorbers: tuple[Absorbers, ...]  # one a loop
    speed_noise: tuple[Fraction, ...]  # one a wheel
    fault: Regime
    nominal: Regime
