"""The flight plan: all that differs between missions. A bundle is a plan, encoded and signed."""

from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING

import numpy as np

from safehold_runtime.circuit import Circuit
from safehold_runtime.functions import Floats
from safehold_runtime.graph import Graph
from safehold_runtime.signals import Ranges, Signal

if TYPE_CHECKING:
    from safehold_runtime.classifier import Classifier
    from safehold_runtime.shield import Shield
    from safehold_runtime.wheel import WheelModel

MAX_BARS = 32
MAX_EVERY = 1 << 19  # periods between two samples of a monitor


@dataclass(frozen=True, eq=False)
class Controller:
    graph: Graph  # y -> the loop's commands; a network under a policy reads its action instead
    limits: Ranges  # the board clips the graph's finite outputs to these


@dataclass(frozen=True)
class Levels:
    """Barrier values at the measurement y. Each is a float32."""

    arm: float  # outer: at or below this, the board may arm
    breach: float  # outer: above this, the state has left the outer set
    entry: float  # inner: at or below this, the network may take over
    quiet: float  # inner: at or below this, the network may go on driving


@dataclass(frozen=True, eq=False)
class Guard:
    box: Ranges  # for y outside it every test fails, and there is a breach
    outer: Graph  # y -> one value
    inner: Graph  # likewise, but see `Plan.tests_command`
    levels: Levels
    successor: Graph  # the last y, the last commands, y -> values that pass if all are <= 0


@dataclass(frozen=True, eq=False)
class Loop:
    name: str
    states: tuple[Signal, ...]
    commands: tuple[Signal, ...]
    sensor_range: Ranges  # a sample outside it is rejected
    network: Controller
    fallback: Controller
    guard: Guard


class Reading(IntEnum):
    """What a Tick's `wheel_frictions` holds. The last two are means since the sample before."""

    FRICTION = 0  # mNm
    TORQUE = 1  # of the motor, mNm
    CURRENT = 2  # A


@dataclass(frozen=True, eq=False)
class Wheel:
    name: str
    speed_limit_rad_s: float
    debounce: int  # this many samples in a row beyond the limit are a breach
    model: "WheelModel | None"  # None: it is not monitored
    every: int = 1  # periods from one of its monitor's samples to the next
    reading: Reading = Reading.FRICTION
    # Float32s that turn the sum of those periods' readings, and the change in speed, into mNm.
    gain: float = 0.0
    inertia: float = 0.0


@dataclass(frozen=True, eq=False)
class Actuators:
    signals: tuple[Signal, ...]
    # All loops' commands, then each wheel's speed clipped to its limit -> signals. None: no loops.
    graph: Graph | None
    default: Floats  # sent when no controller drives

    @property
    def stage(self) -> Graph:
        if self.graph is None:
            raise ValueError("with no loops, the shield gives the actuators' signals")
        return self.graph


NO_ACTUATORS = Actuators((), None, np.zeros(0, np.float32))


@dataclass(frozen=True)
class ModeLogic:
    """The circuit's inputs are `signal_widths(...)`. The board reads latches after a step."""

    circuit: Circuit
    armed: int  # latch: the Hard guarantee holds
    network: int  # latch: the network drives
    fallback: int  # latch: the fallback drives, unless the network does
    mode: tuple[int, ...]  # latches that number the mode, least significant first
    mode_names: tuple[str, ...]
    command_names: tuple[str, ...]  # ground commands by code, starting with "none"
    property_names: tuple[str, ...]  # one for each of `circuit.bad`


@dataclass(frozen=True)
class Bars:
    """Where a bar holds, the network cannot drive again until one of its commands comes."""

    circuit: Circuit  # the mode circuit's latches -> whether each bar holds
    lifts: tuple[tuple[int, ...], ...]  # for each, the codes of its commands, in rising order


@dataclass(frozen=True, eq=False)
class Plan:
    name: str
    counter: int  # the version counter, against rollback
    period_us: int
    max_age_us: int  # an older sample is stale
    loops: tuple[Loop, ...]
    wheels: tuple[Wheel, ...]
    actuators: Actuators
    modes: ModeLogic
    invariant: Circuit  # the mode circuit's latches -> one output, true in every reachable state
    fine: bool  # the Fine guarantee is proved
    claims: tuple[str, ...]  # the claims that are proved
    evidence_sha256: bytes
    # A loop's y is its measured states. If commands take effect late, its last commands follow.
    delayed: bool = False
    tests_command: bool = False  # inner barriers read y, and then the network's clipped commands
    setpoint: tuple[Signal, ...] = ()  # in a sample, after the states, which are errors from it
    # All loops' measured states, all their last commands, the wheels' clipped speeds, the set-point
    # and its own last action -> its action. What is not known of the last period is 0.
    # With no loops it reads the sample's states, the wheels' speeds and its last action.
    # Its `memory` comes before the action, in and out, and it reads its `senses` last.
    policy: Graph | None = None
    bars: Bars | None = None  # None: the bundle does not state them, and the board guesses
    shield: "Shield | None" = None
    # What it carried, all loops' measured states, all their last commands, and 1 if those are known
    # -> what it carries, and then a value that is above 0 if a sensor is stuck.
    watch: Graph | None = None
    channels: tuple[Signal, ...] = ()  # last in a sample. No guarantee rests on them
    classifiers: "tuple[Classifier, ...]" = ()
    memory: int = 0  # values that the policy carries beside its action
    senses: tuple[int, ...] = ()  # the positions of the channels that the policy reads

    @property
    def controls(self) -> bool:
        """If not, it only monitors: it has no actuator, and never arms."""
        return bool(self.loops or self.shield)
