"""The tables and keys of a mission file. docs/mission.md says what they mean."""

from fractions import Fraction
from typing import Literal

from pydantic import Field, StrictInt

from safehold_offline.model.mission import Group, Shape
from safehold_offline.read.fields import (
    Exact,
    Format,
    Formula,
    Positive,
    Probability,
    Range,
    Size,
    Unit,
)
from safehold_offline.read.system import MAX_HORIZON, NoiseTable
from safehold_offline.read.toml import Table
from safehold_runtime.bundle import MAX_LOOPS, MAX_MEMORY, MAX_WHEELS
from safehold_runtime.signals import MAX_CLASSES, MAX_SIGNALS

MAX_OBSERVATIONS = 256


class ActuatorTable(Table):
    command: Formula
    limits: Range
    unit: Unit = ""


class AllocationTable(Table):
    commands: list[str]
    limits: Range
    feed_forward: Exact = Fraction(0)
    unit: Unit = ""


class ChanceTable(Table):
    controller: Literal["network", "fallback"] = "network"
    sensor_noise: dict[str, NoiseTable] = Field(default_factory=dict)
    disturbance: dict[str, NoiseTable] = Field(default_factory=dict)
    unsafe: str
    at_least: Probability
    horizon: int | None = Field(default=None, ge=1, le=MAX_HORIZON, strict=True)


class ArrivalTable(Table):
    controller: Literal["network", "fallback"]
    start: dict[str, Range] = Field(default_factory=dict)
    disturbance: dict[str, Range] = Field(default_factory=dict)
    goal: str | None = None
    arms: bool = Field(False, strict=True)
    within_s: Size
    stays_s: Size = Fraction(0)


class Normalisation(Table):
    mean: list[Exact]
    variance: list[Size]
    epsilon: Size = Fraction(1, 10**8)
    clip: Size | None = None


class PolicyTable(Table):
    network: str
    output: StrictInt | str | None = None
    observation: dict[str, Formula] = Field(min_length=1, max_length=MAX_OBSERVATIONS)
    normalise: Normalisation | None = None
    action: list[str] = Field(min_length=1, max_length=MAX_SIGNALS)
    clip: Range | None = None
    recorded: str | None = None
    history: int = Field(default=1, ge=1, le=MAX_MEMORY, strict=True)
    history_start: Literal["zeros", "first"] = "zeros"
    layout: Literal["samples first", "channels first"] | None = None
    state: dict[str, StrictInt | str] = Field(default_factory=dict)
    choices: list[list[Exact]] = Field(default_factory=list, max_length=MAX_OBSERVATIONS)


class NetworkTable(Table):
    command: dict[str, Formula] = Field(default_factory=dict)
    limits: dict[str, Range]


class FallbackTable(Table):
    command: dict[str, Formula]
    limits: dict[str, Range]


class LimitsTable(Table):
    limits: dict[str, Range] = Field(min_length=1)
    between_samples: dict[str, Formula] = Field(default_factory=dict)
    barrier: Shape = "auto"


class LoopTable(Table):
    system: str
    period_constant: str | None = None
    units: dict[str, Unit] = Field(default_factory=dict)
    sensor_range: dict[str, Range] = Field(default_factory=dict)
    network: NetworkTable
    fallback: FallbackTable
    fault: dict[str, Range] = Field(default_factory=dict)
    hard: LimitsTable
    fine: LimitsTable | None = None
    applied: dict[str, Formula] = Field(default_factory=dict)
    probability: dict[str, ChanceTable] = Field(default_factory=dict)
    arrival: dict[str, ArrivalTable] = Field(default_factory=dict)


class Monitored(Table):
    """What any wheel's table may say of its monitor."""

    model: str | None = None
    reading: Literal["friction", "torque", "current"] = "friction"
    inertia_kg_m2: Positive | None = None
    torque_constant_mNm_A: Positive | None = None


class WatchedWheelTable(Monitored):
    speed_limit_rad_s: Size = Fraction(10**29)
    debounce: int = Field(3, ge=1, le=1000, strict=True)


class WheelTable(WatchedWheelTable):
    speed_limit_rad_s: Size
    speed_noise_rad_s: Size | None = None
    acceleration_rad_s2: Size | None = None
    axis: list[Exact] = Field(default_factory=list)


class MonitorTable(Table):
    network: str
    classes: list[str] = Field(min_length=2, max_length=MAX_CLASSES)
    examples: str
    wheel: str | None = None
    features: list[str] = Field(default_factory=list)
    channels: list[str] = Field(default_factory=list)
    window: int | None = Field(default=None, ge=1, strict=True)
    period_s: Positive | None = None
    layout: Literal["samples first", "channels first"] | None = None


class LatencyTable(Table):
    sensing_s: Size = Fraction(0)
    command_s: Size = Fraction(0)


class MissionHead(Table):
    format: Format
    name: str = Field(min_length=1, max_length=60, pattern=r"^[^\x00-\x1f]*$")
    version: int = Field(ge=0, lt=2**32, strict=True)
    period_s: Size
    max_age_s: Size | None = None
    modes: str | None = None
    latency: LatencyTable = LatencyTable()
    channels: list[str] = Field(default_factory=list, max_length=MAX_SIGNALS)
    monitor: dict[str, MonitorTable] = Field(default_factory=dict)


class MissionFile(MissionHead):
    continuous: str | None = None
    require: list[Group] | None = None
    loop: dict[str, LoopTable] = Field(min_length=1, max_length=MAX_LOOPS)
    wheel: dict[str, WheelTable] = Field(default_factory=dict, max_length=MAX_WHEELS)
    actuator: dict[str, ActuatorTable] = Field(default_factory=dict, max_length=MAX_SIGNALS)
    allocation: AllocationTable | None = None
    setpoint: list[str] = Field(default_factory=list, max_length=MAX_SIGNALS)
    policy: PolicyTable | None = None
    default_command: dict[str, Exact] = Field(default_factory=dict)
