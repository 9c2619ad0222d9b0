"""A scenario for a mission that describes its spacecraft. It states only what differs from that."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from safehold_offline.read.toml import Table
from safehold_sim.scenario.schema import (
    AnyScenario,
    Axis,
    Number,
    Numbers,
    Positive,
    Size,
    Vector,
    as_list,
    not_empty,
    not_zero,
    one_of,
)

NONE, WITHIN, AT_BOUNDS, BIASED = "none", "within", "at bounds", "biased"
_RANDOM = "random"


class Attitude(Table):
    """Written as a quaternion, as "random", or as a table of an axis and an angle."""

    quaternion: tuple[Number, ...] | None = None
    random: bool = False
    axis: Axis | None = None
    angle_deg: Number | None = None

    @model_validator(mode="before")
    @classmethod
    def _short_forms(cls, given: Any) -> Any:
        if isinstance(given, str) and given.lower() == _RANDOM:
            return {"random": True}
        if isinstance(given, list) and len(given) == 4:
            return {"quaternion": given}
        if not (isinstance(given, dict) and set(given) == {"axis", "angle_deg"}):
            forms = '[w, x, y, z], { axis = [0, 1, 0], angle_deg = 90 } or "random"'
            raise ValueError(f"this must be {forms}")
        return given

    @model_validator(mode="after")
    def _turns(self) -> Self:
        if self.quaternion:
            not_zero(self.quaternion)
        return self


def _chosen_by_chance(given: Any) -> Any:
    if isinstance(given, str) and given.lower() != _RANDOM:
        raise ValueError('this must be three numbers, or "random"')
    return None if isinstance(given, str) else given


def _rows(given: Any) -> Any:
    if isinstance(given, list) and len(given) == 3 and not any(isinstance(x, list) for x in given):
        return [[x if row == n else 0 for n, x in enumerate(given)] for row in range(3)]
    if not isinstance(given, list) or len(given) != 3:
        raise ValueError("this must be three rows of three numbers, or the diagonal")
    return given


def _size_or_vector(values: tuple[float, ...]) -> tuple[float, ...]:
    if len(values) not in (1, 3):
        raise ValueError("this must be three numbers, or one for a size in a random direction")
    return values


Sizes = Annotated[tuple[Size, ...], BeforeValidator(as_list), AfterValidator(not_empty)]
Positives = Annotated[tuple[Positive, ...], BeforeValidator(as_list), AfterValidator(not_empty)]
SizeOrVector = Annotated[Numbers, AfterValidator(_size_or_vector)]


class Start(Table):
    attitude: Attitude | None = None  # None: one that is clear of the cones
    rate_deg_s: SizeOrVector = (0, 0, 0)  # against the reference frame
    wheel_speed_rad_s: Numbers = (0,)


class TrueSpacecraft(Table):
    """A list has a value for each wheel, or one for all. None leaves a figure to `errors`."""

    errors: Annotated[str, one_of(NONE, WITHIN, AT_BOUNDS)] = NONE
    inertia_kg_m2: Annotated[tuple[Vector, ...], BeforeValidator(_rows)] | None = None
    inertia_scale: Positive | None = None
    outside_torque_mNm: SizeOrVector | None = None
    wheel_axes: Annotated[tuple[Axis, ...], AfterValidator(not_empty)] | None = None
    alignment_error_deg: Sizes | None = None
    torque_error_mNm: Numbers | None = None
    friction_mNm: Sizes | None = None
    motor_limit_mNm: Positives | None = None
    momentum_torque_mNm: Size = 0
    friction_scale: Size = 0
    wheels_differ: bool = False


class SensorNoise(Table):
    """None stands for the mission's bound."""

    errors: Annotated[str, one_of(NONE, WITHIN, AT_BOUNDS, BIASED)] = WITHIN
    attitude_error_deg: Size | None = None
    rate_error_deg_s: Size | None = None
    speed_error_rad_s: Size | None = None
    direction_error_deg: Size | None = None
    friction_mNm: Size = 0  # a standard deviation
    either_sign: bool = False  # of each quaternion, by chance


class Direction(Table):
    toward: Annotated[Axis | None, BeforeValidator(_chosen_by_chance)]  # None: "random"
    rate_deg_s: SizeOrVector = (0, 0, 0)  # at which it turns, about this vector


class Target(Table):
    at_s: Size
    attitude: Attitude | None = None
    turn: Attitude | None = None  # from the last target, about the body's axes

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.attitude is None) == (self.turn is None):
            raise ValueError("this needs either an attitude or a turn")
        return self


class DescribedScenario(AnyScenario):
    plant: Annotated[str, one_of("spacecraft")] = "spacecraft"
    start: Start = Start()
    spacecraft: TrueSpacecraft = TrueSpacecraft()
    noise: SensorNoise = SensorNoise()
    directions: dict[str, Direction] = Field(default_factory=dict)
    targets: tuple[Target, ...] = ()
