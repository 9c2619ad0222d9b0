"""A scenario file: the plant, what goes wrong, and what must come of it."""

from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from safehold_offline.read.fields import Format
from safehold_offline.read.syntax import suggest
from safehold_offline.read.toml import Table
from safehold_runtime.events import EventKind, Finding, Restart
from safehold_runtime.wheel import LABELS

CANNOT_TELL = "cannot tell"
# As the certification report names them. All but "nominal" are the Hard guarantee's.
ASSUMPTIONS = (
    *("noise", "fault", "nominal", "plant", "between"),
    *("actuators", "wheels", "latency", "directions"),
)
RESTARTING = ("reset", "damage the bundle")  # the faults after which a board starts afresh
_CAUSES = [name.lower() for name in (*Finding.__members__, *Restart.__members__)]
_LARGEST = 1e12
_NUDGE_S = 1e-8


def one_of(*choices: str) -> AfterValidator:
    """In any letter case."""
    by_lower_case = {choice.lower(): choice for choice in choices}

    def choose(word: str) -> str:
        if word.lower() not in by_lower_case:
            raise ValueError(f"{word!r} is not known. {suggest(word, list(choices))}")
        return by_lower_case[word.lower()]

    return AfterValidator(choose)


def _as_range(count: Any) -> Any:
    return (count, count) if isinstance(count, int) else count


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _up_to(most: Any) -> Any:
    return (0, most) if isinstance(most, int | float | Decimal) else most


def _three(values: tuple[float, ...]) -> tuple[float, ...]:
    if len(values) != 3:
        raise ValueError("this must be three numbers, such as [0, 0, 1]")
    return values


def not_empty(values: tuple[Any, ...]) -> tuple[Any, ...]:
    if not values:
        raise ValueError("this list is empty")
    return values


def not_zero(values: tuple[float, ...]) -> tuple[float, ...]:
    if max(map(abs, values)) < 1 / _LARGEST:
        raise ValueError("this is zero, so it points nowhere")
    return values


def _dotted(table: Any) -> Any:
    """TOML reads `x.angle = 1` as a table x."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for key, value in table.items():
        inner = value if isinstance(value, dict) else {}
        flat |= {f"{key}.{name}": x for name, x in inner.items()} or {key: value}
    return flat


def _ordered(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] > ends[1]:
        raise ValueError("the range ends before it starts")
    return ends


Number = Annotated[float, Field(ge=-_LARGEST, le=_LARGEST)]
Size = Annotated[float, Field(ge=0, le=_LARGEST)]
Positive = Annotated[float, Field(ge=1 / _LARGEST, le=_LARGEST)]
Share = Annotated[float, Field(ge=0, le=1)]
Shares = Annotated[tuple[Share, Share], AfterValidator(_ordered)]
Numbers = Annotated[tuple[Number, ...], BeforeValidator(as_list), AfterValidator(not_empty)]
Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]
Vector = Annotated[tuple[Number, ...], AfterValidator(_three)]
Axis = Annotated[Vector, AfterValidator(not_zero)]
Seconds = Annotated[tuple[Size, Size], BeforeValidator(_up_to), AfterValidator(_ordered)]
ByName = Annotated[dict[str, Number], BeforeValidator(_dotted)]
Series = Annotated[dict[str, tuple[Number, ...]], BeforeValidator(_dotted)]
Count = Annotated[tuple[int, int], BeforeValidator(_as_range), AfterValidator(_ordered)]


class Timed(Table):
    at_s: Size
    for_s: Positive = _LARGEST
    every_s: Positive | None = None

    @model_validator(mode="after")
    def _pauses(self) -> Self:
        if self.every_s is not None and self.every_s <= self.for_s:
            raise ValueError("a fault that comes back needs a for_s shorter than its every_s")
        return self

    def active(self, time_s: float) -> bool:
        return 0 <= self.age_s(time_s) < self.for_s

    def age_s(self, time_s: float) -> float:
        """Since it last came."""
        # The nudge has a fault of 0.2 s from 0.1 s over at 0.3 s, whichever way those are rounded.
        age_s = time_s - self.at_s + _NUDGE_S
        return age_s % self.every_s if self.every_s and age_s > 0 else age_s


class SensorFault(Timed):
    sends: Annotated[str, one_of("nan", "nothing", "stale", "frozen", "zero")]
    states: Annotated[Names, AfterValidator(not_empty)] | None = None  # None: all of them

    @model_validator(mode="after")
    def _parts(self) -> Self:
        if self.states and self.sends in ("nothing", "stale"):
            raise ValueError(f'only a whole sample can be {self.sends!r}, so remove "states"')
        return self


class TrackerFault(Timed):
    """The attitude reads as if turned further, about this axis of the body."""

    axis: Axis = (1, 1, 1)
    jump_deg: Number = 0
    drift_deg_s: Number = 0

    @model_validator(mode="after")
    def _errs(self) -> Self:
        if not self.model_fields_set & {"jump_deg", "drift_deg_s"}:
            raise ValueError("this needs jump_deg or drift_deg_s")
        return self


class KickFault(Table):
    at_s: Size
    rate_deg_s: Vector  # is added to the body's


class BiasFault(Timed):
    name: str  # a state, or WHEEL.speed or WHEEL.friction
    offset: Number


class LinkFault(Timed):
    does: Annotated[str, one_of("corrupt", "repeat", "lose replies", "delay", "break")]


class BoardFault(Table):
    at_s: Size
    does: Annotated[str, one_of(*RESTARTING, "flip a bit", "overrun", "stall", "die")]


class DisturbanceFault(Timed):
    name: str
    value: Number


class OnWheel(Table):
    wheel: str | None = None  # None: every wheel


class FrictionFault(Timed, OnWheel):
    extra_mNm: Size


class PowerFault(Timed, OnWheel):
    pass


class TorqueFault(Timed):
    loop: str | None = None  # None: about every axis
    mNm: Numbers  # one, or one for each axis


class AnomalyFault(OnWheel):
    label: Annotated[str, one_of(*LABELS[1:])]
    at_s: Size
    grows_for_s: Size = 0


class Faults(Table):
    sensor: tuple[SensorFault, ...] = ()
    disturbance: tuple[DisturbanceFault, ...] = ()
    friction: tuple[FrictionFault, ...] = ()
    anomaly: tuple[AnomalyFault, ...] = ()
    power: tuple[PowerFault, ...] = ()
    torque: tuple[TorqueFault, ...] = ()
    tracker: tuple[TrackerFault, ...] = ()
    kick: tuple[KickFault, ...] = ()
    bias: tuple[BiasFault, ...] = ()
    link: tuple[LinkFault, ...] = ()
    board: tuple[BoardFault, ...] = ()


class Command(Table):
    at_s: Size
    name: str


class Setpoint(Table):
    at_s: Size
    to: dict[str, Number] = Field(min_length=1)
    shift: ByName = Field(default_factory=dict)  # what that adds to the system plant's states


class Latency(Table):
    sensing_s: Size = 0
    command_s: Size = 0


class Update(Table):
    at_s: Size
    chunks: Annotated[int, Field(ge=1, le=100_000)] = 4  # a period
    activate_at_s: Size | None = None


class Script(Table):
    """A value for each of the first periods, in place of chance."""

    noise: Series = Field(default_factory=dict)
    disturbance: Series = Field(default_factory=dict)


class Spacecraft(Table):
    """A list has a value for each axis or wheel, or one for all."""

    inertia_kg_m2: Annotated[tuple[Positive, ...], BeforeValidator(as_list)]
    wheel_inertia_kg_m2: Positive
    motor_limit_mNm: Positive
    wheel_speed_rad_s: Numbers = (150,)
    momentum_torque_mNm: Size = 2
    wheels_differ: bool = False
    wheel_axes: tuple[tuple[Number, ...], ...] | None = None
    friction_scale: Positive = 1


class WheelNoise(Table):
    """Standard deviations."""

    speed_rad_s: Size = 0.05
    friction_mNm: Size = 0.05


class WheelStand(Table):
    """For a mission that only monitors."""

    speed_rad_s: Numbers = (150,)  # at the start: one for each wheel, or one for all
    inertia_kg_m2: Positive = 0.01  # of a rotor, which tells how it coasts
    friction_scale: Positive = 1
    differ: bool = False


class Channel(Table):
    values: Numbers  # one a period, round and round
    slope_per_s: Number = 0
    noise: Size = 0  # a standard deviation


class ExpectedEvent(Table):
    event: Annotated[str, one_of(*(kind.name.lower() for kind in EventKind))]
    cause: Annotated[str, one_of(*_CAUSES)] | None = None
    from_s: Size = 0
    until_s: Size = _LARGEST


class Expect(Table):
    hard_limits: Annotated[str, one_of("hold", "hold while armed", "break")] = "hold"
    fine_limits: Annotated[str, one_of("hold", "break")] | None = None
    unguarded_hard_limits: Annotated[str, one_of("hold", "break")] | None = None
    unguarded_fine_limits: Annotated[str, one_of("hold", "break")] | None = None
    network_share: Shares | None = None
    settled_network_share: Shares | None = None
    longest_slew_s: Positive | None = None
    trips: Count | None = None
    disarms: Count | None = None
    missed_deadlines: Count | None = None
    stays_within: Annotated[str, one_of("fault", "nominal")] | None = None
    leaves: tuple[Annotated[str, one_of(*ASSUMPTIONS)], ...] = ()
    modes: tuple[str, ...] = ()
    final_mode: str | None = None
    ends: Annotated[str, one_of("armed", "disarmed", "either", "never armed")] | None = None
    may_have_no_effect: Names = ()
    verdicts: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    events: tuple[ExpectedEvent, ...] = ()
    # Of a described spacecraft.
    broken: Names = ()
    unguarded_broken: Names = ()
    arrival_deg: Positive = 1
    arrives_in_s: Seconds | None = None
    slower_than_unguarded: Size | None = None
    slew_network_share: Shares | None = None

    @property
    def flies_unguarded(self) -> bool:
        limits = self.unguarded_hard_limits or self.unguarded_fine_limits or self.unguarded_broken
        return bool(limits) or self.slower_than_unguarded is not None

    def allows_no_effect(self, place: str) -> bool:
        """An entry such as `commands[2]` is named alone, or with all of its list."""
        return any(one in self.may_have_no_effect for one in (place, place.partition("[")[0]))


class AnyScenario(Table):
    format: Format
    description: str = ""
    seed: Annotated[int, Field(ge=0)] = 0
    duration_s: Positive
    latency: Latency | None = None  # None: the mission's
    parameters: dict[str, Number] = Field(default_factory=dict)  # for a user's own plant
    faults: Faults = Faults()
    script: Script = Script()
    channels: dict[str, Channel] = Field(default_factory=dict)
    commands: tuple[Command, ...] = ()
    setpoints: tuple[Setpoint, ...] = ()
    update: Update | None = None
    expect: Expect = Expect()


class Scenario(AnyScenario):
    """For a mission that states its own loops."""

    plant: Annotated[str, one_of("system", "spacecraft")] = "system"
    start: ByName = Field(default_factory=dict)
    spacecraft: Spacecraft | None = None
    wheel_noise: WheelNoise = WheelNoise()


class WatchScenario(AnyScenario):
    """For a mission with no loop."""

    plant: Annotated[str, one_of("wheels")] = "wheels"
    wheels: WheelStand = WheelStand()
    wheel_noise: WheelNoise = WheelNoise()
