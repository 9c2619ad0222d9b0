"""A mission, as its file describes it: all that `certify` is given and does not have to find."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Literal, Self

from safehold_offline.model.box import Box
from safehold_offline.model.system import System
from safehold_runtime.graph import Graph
from safehold_runtime.plan import Actuators, Controller, ModeLogic, Wheel
from safehold_runtime.signals import Ranges, Signal

if TYPE_CHECKING:
    from safehold_offline.model.barrier import Frame
    from safehold_offline.model.continuous import Continuous
    from safehold_offline.model.hold import HoldDesign
    from safehold_offline.model.spacecraft import Spacecraft
    from safehold_runtime.classifier import Classifier

Shape = Literal["auto", "quadratic", "relu", "mixed"]
# Hard is always required. These are the groups of claims that a mission may also require.
Group = Literal["fine", "regions", "properties", "probability", "recovery", "arrival"]
# The share of a command's greatest size by which an actuator stage may miss it.
ROUNDING = Fraction(1, 2**16)


@dataclass(frozen=True, eq=False)
class Limits:
    limited: tuple[int, ...]  # which states have a limit
    box: Box  # their limits, which the state stays strictly within
    between_samples: Graph  # exact, and constant: how far each can stray between samples
    barrier: Shape  # of the barrier to look for
    suggested: "Frame | None" = None  # an ellipsoid for the search to try first


@dataclass(frozen=True, eq=False)
class Chance:
    """A claim of probability, for as long as one controller drives."""

    name: str
    controller: Literal["network", "fallback"]
    system: System  # the loop's, with the claim's noise, unsafe set, probability and horizon


@dataclass(frozen=True, eq=False)
class Arrival(Chance):
    """A claim of certainty: the goal holds within `steps`, or from then to a later horizon."""

    goal: Graph | None  # as `System.unsafe`. None: the arm test
    text: str
    steps: int


@dataclass(frozen=True)
class Allowances:
    """By command: bounds that a search chooses, one claim proves, and the others rely on."""

    # How far a wrong wheel speed can move the command that the plant gets.
    nominal_error: tuple[Fraction, ...]
    fault_error: tuple[Fraction, ...]
    pending: Box | None = None  # with latency, what can be on its way in the initial set; None: all

    @classmethod
    def none(cls, commands: int) -> Self:
        return cls((Fraction(0),) * commands, (Fraction(0),) * commands)


@dataclass(frozen=True)
class Tachometer:
    """By wheel: how far its true speed can be from the measured one, while a command acts."""

    nominal_rad_s: tuple[Fraction, ...]
    fault_rad_s: tuple[Fraction, ...]


@dataclass(frozen=True, eq=False)
class MissionLoop:
    name: str
    system: System  # its disturbances are the nominal ones
    states: tuple[Signal, ...]
    commands: tuple[Signal, ...]
    sensor_range: Ranges
    network: Controller
    fallback: Controller
    fault: Box  # a range for each of the system's disturbances
    hard: Limits
    fine: Limits | None
    allowances: Allowances
    rounding: Fraction = ROUNDING  # 0 if the commands are sent as they are
    default: tuple[float, ...] = ()  # what the plant makes of the default command, wheels at rest
    chances: tuple[Chance, ...] = ()
    arrivals: tuple[Arrival, ...] = ()
    # With latency: the state, the last commands, the commands, the disturbances -> the next state.
    # The controllers then read the last commands too; see `check.loop`.
    delayed_plant: Graph | None = None

    @property
    def command_range(self) -> Box:
        """Every command that either controller can give."""
        return Box.from_floats(self.network.limits).hull(Box.from_floats(self.fallback.limits))

    @property
    def pending_range(self) -> Box:
        """Those, and the default command, which is on its way at power-on."""
        return self.command_range.hull(Box.of((x, x) for x in map(Fraction, self.default)))


@dataclass(frozen=True)
class Latency:
    sensing_us: int = 0  # from the instant that a sample is of, until the board has it
    command_us: int = 0  # from then, until the command takes effect

    @property
    def total_us(self) -> int:
        return self.sensing_us + self.command_us

    @property
    def total_s(self) -> Fraction:
        return Fraction(self.total_us, 10**6)


@dataclass(frozen=True, eq=False)
class Mission:
    name: str
    counter: int
    period_us: int
    max_age_us: int
    loops: tuple[MissionLoop, ...]
    wheels: tuple[Wheel, ...]
    actuators: Actuators
    actuator_limits: Box
    # Exact: the actuators' signals, then each wheel's speed -> all loops' commands, as their
    # plants receive them.
    applied: Graph
    modes: ModeLogic
    required: frozenset[Group]
    continuous: "Continuous | None" = None  # None: each system file is taken to be the plant
    # None if no command depends on a wheel's speed, or if the continuous file covers that.
    tachometer: Tachometer | None = None
    latency: Latency = Latency()
    setpoint: tuple[Signal, ...] = ()
    policy: Graph | None = None  # see `Plan.policy`
    wheel_axes: tuple[tuple[float, ...], ...] | None = None  # by wheel and command, if allocated
    mode_counters: tuple[range, ...] = ()  # see `FlightModes.counters`
    spacecraft: "Spacecraft | None" = None  # unless it holds, the slew guard is designed for it
    hold: "HoldDesign | None" = None  # the loops of a hold are derived from this
    channels: tuple[Signal, ...] = ()  # see `Plan.channels`
    classifiers: "tuple[Classifier, ...]" = ()
    memory: int = 0  # see `Plan.memory`
    senses: tuple[int, ...] = ()

    @property
    def controls(self) -> bool:
        """If not, it only monitors."""
        return bool(self.loops or self.spacecraft)

    @property
    def period_s(self) -> Fraction:
        return Fraction(self.period_us, 10**6)

    @property
    def holds(self) -> bool:
        return bool(self.spacecraft and self.spacecraft.hold)

    @property
    def has_allowances(self) -> bool:
        return bool(self.controls and (self.tachometer or self.latency.total_us))


def qualified(names: Sequence[tuple[str, str]]) -> list[str]:
    """Each (loop, name) as `name`, or as `loop.name` if loops share the name."""
    bare = [name for _, name in names]
    return [name if bare.count(name) == 1 else f"{loop}.{name}" for loop, name in names]
