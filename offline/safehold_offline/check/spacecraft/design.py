"""The numbers that a search chooses for a guard. Each is a float32, and units are SI."""

import json
from dataclasses import dataclass, fields, is_dataclass
from fractions import Fraction
from typing import Any, NamedTuple, TypeVar, get_args, get_type_hints

import numpy as np

from safehold_offline.model.verdict import Damaged

D = TypeVar("D")
_SMALLEST, _LARGEST = 1e-15, 1e9


class Inequality(NamedTuple):
    """An obligation: `less` is strictly below `more`."""

    name: str
    less: Fraction | int
    more: Fraction | int


@dataclass(frozen=True)
class WatchDesign:
    """Attitudes are compared as quaternions, whose distance is half the angle between them."""

    slow: Fraction  # the watch is on at measured rates up to this
    tolerance: Fraction  # of the attitude against the last one that was new
    growth: Fraction  # of that, in each period
    pull: Fraction  # the share by which the gyro's attitude moves to the measured one
    drift: Fraction  # between those two, at most
    leak: Fraction  # the share of the impulse that is forgotten in a period
    impulse: Fraction  # at most, while the measured rate stays the same


@dataclass(frozen=True)
class ConeDesign:
    """Each of the first three is 1 more than the cosine of an angle from what the cone avoids."""

    hard: Fraction  # no tested arc comes nearer
    soft: Fraction  # nor one of the policy's own, which gives hysteresis
    slide: Fraction  # substitutes aim for this
    pull: Fraction  # as for the attitude, of a direction that comes with each sample
    drift: Fraction


@dataclass(frozen=True)
class SlewDesign:
    budget: Fraction  # of momentum, unless the mission states one
    momentum_alarm: Fraction  # and so much more for each rad/s:
    momentum_slope: Fraction
    # What a command may ask for.
    top_rate: Fraction
    acceleration: Fraction
    own_acceleration: Fraction  # of the guard's own commands
    # The fallback.
    braking: Fraction  # the change of rate in a period
    kp: Fraction
    kd: Fraction
    # The braking arc's Gibbs vector is w (arc_slope |w| + arc_base).
    arc_slope: Fraction
    arc_base: Fraction
    oldest: Fraction  # periods for which a latch serves, if a cone moves
    cones: tuple[ConeDesign, ...]
    # The tube: the errors of attitude and rate and the feedback at samples, the attitude's at any
    # time, and the periods over which the proof sums their responses.
    sampled_error: Fraction
    lag: Fraction
    feedback: Fraction
    error: Fraction
    horizon: Fraction
    error_alarm: Fraction
    lag_alarm: Fraction
    arming_rate: Fraction
    # The wheels' momentum that turns no body.
    null_torque: Fraction
    null_knee: Fraction  # below this, the torque is in proportion
    null_arming: Fraction
    null_most: Fraction
    # Recovery.
    damping: Fraction
    damping_knee: Fraction
    gate: Fraction  # the measured rate below which it also steers out of the cones
    exit_rate: Fraction
    recovery_rate: Fraction
    recovery_null: Fraction
    watch: WatchDesign


def encode(design: Any) -> bytes:
    return json.dumps(design, default=lambda x: vars(x) if is_dataclass(x) else float(x)).encode()


def decode(kind: type[D], data: bytes) -> D:
    try:
        return _decoded(kind, json.loads(data))  # type: ignore[no-any-return]
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise Damaged(f"its design cannot be read ({error})") from error


def _decoded(kind: Any, given: Any) -> Any:
    if is_dataclass(kind) and isinstance(kind, type):
        hints = get_type_hints(kind)
        return kind(*(_decoded(hints[one.name], given[one.name]) for one in fields(kind)))
    if kind is not Fraction:
        return tuple(_decoded(get_args(kind)[0], one) for one in given)
    if not _SMALLEST <= given <= _LARGEST:
        raise ValueError(f"{given} is not from {_SMALLEST:g} to {_LARGEST:g}")
    return Fraction(float(np.float32(given)))
