"""The tables and keys of a mission that describes a spacecraft. See docs/spacecraft.md."""

from fractions import Fraction
from typing import Annotated, Literal

from pydantic import Field, PlainValidator, StrictBool, TypeAdapter, ValidationError

from safehold_offline.read.fields import Exact, Formula, Positive, Size
from safehold_offline.read.mission_file import MissionHead, Monitored, PolicyTable
from safehold_offline.read.toml import Table

MAX_SPACECRAFT_WHEELS = 8
MAX_CONES = 8
_NUMBERS = TypeAdapter(list[Exact])


def _vector(given: object) -> tuple[Fraction, ...]:
    try:
        x, y, z = _NUMBERS.validate_python(given)
    except (ValidationError, ValueError) as error:
        raise ValueError("this must be three numbers, such as [0, 0, 1]") from error
    return x, y, z


def _axis(given: object) -> tuple[Fraction, ...]:
    if not any(vector := _vector(given)):
        raise ValueError("this is zero, so it points nowhere")
    return vector


def _direction(given: object) -> tuple[Fraction, ...] | str:
    return given if isinstance(given, str) else _axis(given)


def _matrix(given: object) -> tuple[tuple[Fraction, ...], ...]:
    try:
        if isinstance(given, list) and len(given) == 3 and isinstance(given[0], list):
            return tuple(map(_vector, given))
        moments = _vector(given)
    except ValueError as error:
        raise ValueError("this must be three rows of three numbers, or the diagonal") from error
    return tuple(tuple(x * (row == n) for n, x in enumerate(moments)) for row in range(3))


Vector = Annotated[tuple[Fraction, ...], PlainValidator(_vector)]
Axis = Annotated[tuple[Fraction, ...], PlainValidator(_axis)]


class WheelFigures(Monitored):
    """Each wheel's own table fills in, or overrides, those of all wheels."""

    max_torque_mNm: Positive | None = None
    max_speed_rad_s: Positive | None = None
    torque_error_mNm: Size | None = None
    speed_error_rad_s: Size | None = None
    alignment_error_deg: Size = Fraction(0)
    viscous_friction_mNm_s_rad: Size = Fraction(0)


class OwnWheelTable(WheelFigures):
    axis: Axis


class SpacecraftTable(Table):
    inertia_kg_m2: Annotated[tuple[tuple[Fraction, ...], ...], PlainValidator(_matrix)]
    inertia_error: Size
    outside_torque_mNm: Size
    momentum_budget_mNms: Positive | None = None
    attitude_error_deg: Size
    rate_error_deg_s: Size
    orbit_rate_deg_s: Vector = (Fraction(0),) * 3
    wheels: WheelFigures = WheelFigures()


class ConeTable(Table):
    axis: Axis
    direction: Annotated[tuple[Fraction, ...] | str, PlainValidator(_direction)]
    angle_deg: Size
    direction_error_deg: Size | None = None
    direction_rate_deg_s: Size | None = None


class FineTable(Table):
    hold_deg: Positive
    rate_deg_s: Positive
    outside_torque_mNm: Size
    torque_error_mNm: Size


class SpacecraftLimits(Table):
    rate_deg_s: Positive
    hold_deg: Positive | None = None
    fine: FineTable | None = None
    keep_out: dict[str, ConeTable] = Field(default_factory=dict, max_length=MAX_CONES)
    keep_in: dict[str, ConeTable] = Field(default_factory=dict, max_length=MAX_CONES)


class SpacecraftPolicy(PolicyTable):
    torque_mNm: list[Formula] = Field(min_length=3, max_length=3)
    period_s: Positive | None = None
    each_axis: StrictBool = False


class SpacecraftFile(MissionHead):
    require: list[Literal["fine", "regions", "properties", "recovery"]] | None = None
    spacecraft: SpacecraftTable
    wheel: dict[str, OwnWheelTable] = Field(max_length=MAX_SPACECRAFT_WHEELS)
    limits: SpacecraftLimits
    policy: SpacecraftPolicy
