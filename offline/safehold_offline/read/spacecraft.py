"""Reads the description of a spacecraft, and refuses one that no spacecraft could have."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import combinations
from pathlib import Path

import numpy as np

from safehold_offline.model.rational import DEGREE, exact, is_definite, unit
from safehold_offline.model.spacecraft import (
    MILLI,
    Cone,
    FineHold,
    ReactionWheel,
    Spacecraft,
    Vector,
)
from safehold_offline.read.expression import require_name
from safehold_offline.read.spacecraft_file import MAX_CONES, ConeTable, FineTable, SpacecraftFile
from safehold_runtime.errors import InputError
from safehold_runtime.signals import MAX_SIGNALS

_TAKEN = ("attitude", "rate", "target", "error", "last")  # by observations
_IDENTITY = exact(np.eye(3, dtype=int).tolist())
_FLAT = Fraction(1, 100)  # by which rounded moments of a flat body may miss the triangle inequality
_LEAST_SPAN = Fraction(1, 10**4)  # of the wheels' axes, squared, in any direction
_FASTEST_DEG_S = 360
_OUTSIDE, _VISCOUS = "outside_torque_mNm", "viscous_friction_mNm_s_rad"
_MOST_HELD = 10_000  # periods
_Mistakes = Iterator[tuple[str, str, str]]  # each a problem, its remedy and its place


def read_spacecraft(path: Path, file: SpacecraftFile, kinds: Iterable[str] = ()) -> Spacecraft:
    """`kinds` has "keep_in" first if the file does, since named directions come in its order."""
    table, limits = file.spacecraft, file.limits
    sides = {"keep_out": (1, limits.keep_out), "keep_in": (-1, limits.keep_in)}
    cones = [
        _cone(path, f"limits.{kind}.{name}", name, sides[kind][0], one)
        for kind in dict.fromkeys((*kinds, *sides))
        if kind in sides
        for name, one in sides[kind][1].items()
    ]
    every = (file.policy.period_s or file.period_s) / file.period_s
    if every.denominator != 1 or every > _MOST_HELD:
        remedy = f"Give 1 to {_MOST_HELD:,} times the mission's period_s."
        raise InputError(path, "is not a whole number of periods", remedy, "policy.period_s")
    budget = table.momentum_budget_mNms
    craft = Spacecraft(
        period=file.period_s,
        latency=file.latency.sensing_s + file.latency.command_s,
        inertia=table.inertia_kg_m2,
        inertia_error=table.inertia_error,
        outside_torque=table.outside_torque_mNm * MILLI,
        momentum_budget=budget and budget * MILLI,
        attitude_error=table.attitude_error_deg * DEGREE[1],
        rate_error=table.rate_error_deg_s * DEGREE[1],
        orbit_rate=tuple(x * DEGREE[0] for x in table.orbit_rate_deg_s),
        wheels=tuple(_wheel(path, file, name) for name in file.wheel),
        rate_limit=limits.rate_deg_s * DEGREE[0],
        cones=tuple(_with_widest_direction(cone, cones) for cone in cones),
        policy_every=int(every),
        hold=limits.hold_deg and limits.hold_deg * DEGREE[0],
        fine=_fine(limits.fine) if limits.fine else None,
    )
    for mistake in _in_hold(file) if craft.hold else _in_slew(file, craft):
        raise InputError(path, *mistake)
    for check in (_in_inertia, _in_wheels, _in_limits, _in_cones):
        for mistake in check(craft):
            raise InputError(path, *mistake)
    return craft


def _unit(vector: Vector) -> Vector:
    return tuple(unit(exact(vector)))


def _wheel(path: Path, file: SpacecraftFile, name: str) -> ReactionWheel:
    require_name(path, name, f"wheel.{name}")
    own = file.wheel[name]

    def figure(key: str) -> Fraction:
        given = getattr(own if key in own.model_fields_set else file.spacecraft.wheels, key)
        if given is None:
            remedy = f"Add it there for all wheels, or to wheel.{name}."
            raise InputError(path, "this is missing", remedy, f"spacecraft.wheels.{key}")
        return Fraction(given)

    return ReactionWheel(
        name,
        _unit(own.axis),
        figure("inertia_kg_m2"),
        figure("max_torque_mNm") * MILLI,
        figure("max_speed_rad_s"),
        figure("torque_error_mNm") * MILLI,
        figure("speed_error_rad_s"),
        figure("alignment_error_deg") * DEGREE[1],
        figure("viscous_friction_mNm_s_rad") * MILLI,
    )


def _fine(table: FineTable) -> FineHold:
    limits = table.hold_deg * DEGREE[0], table.rate_deg_s * DEGREE[0]
    return FineHold(*limits, table.outside_torque_mNm * MILLI, table.torque_error_mNm * MILLI)


def _cone(path: Path, place: str, name: str, side: int, table: ConeTable) -> Cone:
    require_name(path, name, place)
    direction, error, rate = table.direction, table.direction_error_deg, table.direction_rate_deg_s
    if isinstance(direction, str):
        require_name(path, direction, f"{place}.direction")
        if error is None or rate is None:
            key = "direction_error_deg" if error is None else "direction_rate_deg_s"
            remedy = "A direction that comes with each sample needs bounds on its error and motion."
            raise InputError(path, "this is missing", remedy, f"{place}.{key}")
    elif rate:
        remedy = 'Remove it, or give the direction a name, such as "sun".'
        raise InputError(
            path, "a fixed direction does not move", remedy, f"{place}.direction_rate_deg_s"
        )
    clearance = table.angle_deg if side > 0 else 180 - table.angle_deg
    if not 0 <= clearance < 180:
        problem = "leaves no room: no attitude is allowed" if clearance > 0 else "is over 180"
        remedy = "Give the cone's half-angle, above 0 and below 180."
        raise InputError(path, problem, remedy, f"{place}.angle_deg")
    return Cone(
        name,
        _unit(table.axis),
        direction if isinstance(direction, str) else _unit(direction),
        side,
        clearance * DEGREE[1],
        table.angle_deg,
        (error or 0) * DEGREE[1],
        (rate or 0) * DEGREE[1],
    )


def _with_widest_direction(cone: Cone, cones: list[Cone]) -> Cone:
    """Cones that name one direction share one measurement of it."""
    named = isinstance(cone.direction, str)
    alike = [x for x in cones if x is cone or (named and x.direction == cone.direction)]
    error, rate = max(x.direction_error for x in alike), max(x.direction_rate for x in alike)
    return replace(cone, direction_error=error, direction_rate=rate)


def _in_hold(file: SpacecraftFile) -> _Mistakes:
    limits, policy = file.limits, file.policy
    if limits.keep_out or limits.keep_in:
        remedy = "Keep the cones for slews, or hold_deg for fine pointing at one target."
        yield "cannot be used beside cones", remedy, "limits.hold_deg"
    if policy.period_s not in (None, file.period_s):
        yield "must be the mission's period_s in a hold", "Remove it.", "policy.period_s"
    if "recovery" in (file.require or ()):
        yield "has recovery, which is not proved for a hold", "Remove it.", "require"
    if (fine := limits.fine) is None:
        if "fine" in (file.require or ()):
            yield "this is missing", "Add it, or take fine out of require.", "limits.fine"
        return
    if not policy.each_axis:
        problem = "needs policy.each_axis, as a policy for the whole body gets Hard alone"
        yield problem, "Remove it.", "limits.fine"
    for key, wider in (("hold_deg", limits), ("rate_deg_s", limits), (_OUTSIDE, file.spacecraft)):
        if getattr(fine, key) > getattr(wider, key):
            problem = f"is above the {float(getattr(wider, key)):g} of the Hard guarantee"
            yield problem, "Give at most that.", f"limits.fine.{key}"


def _in_slew(file: SpacecraftFile, craft: Spacecraft) -> _Mistakes:
    for given, place in (
        (file.limits.fine, "limits.fine"),
        (file.policy.each_axis, "policy.each_axis"),
        ("fine" in (file.require or ()), "require"),
    ):
        if given:
            yield "asks for what only a hold has", "Remove that, or give limits.hold_deg.", place
    for wheel in craft.wheels:
        if most := wheel.viscous_friction * wheel.max_speed / MILLI:
            own = _VISCOUS in file.wheel[wheel.name].model_fields_set
            yield (
                "is compensated only in a hold",
                f"Remove it, and add {float(most):g} to torque_error_mNm.",
                f"wheel.{wheel.name}.{_VISCOUS}" if own else f"spacecraft.wheels.{_VISCOUS}",
            )


def _in_inertia(craft: Spacecraft) -> _Mistakes:
    inertia, place = exact(craft.inertia), "spacecraft.inertia_kg_m2"
    for row, column in np.argwhere(inertia != inertia.T)[:1].tolist():
        entry = f"row {row + 1}, column {column + 1}"
        yield (
            "is no inertia, as it is not symmetric",
            f"Make {entry} equal its mirror image.",
            place,
        )
    moments = ", ".join(f"{x:.4g}" for x in np.linalg.eigvalsh(inertia.astype(float)))
    remedy = f"Its principal moments are {moments}. Check its entries, and their signs and units."
    if not is_definite(inertia):
        yield "is no inertia, as a principal moment is not above 0", remedy, place
    if not is_definite(inertia.trace() / 2 * (1 + _FLAT) * _IDENTITY - inertia):
        yield "is no inertia, as one principal moment exceeds the other two together", remedy, place
    if craft.inertia_error >= 1:
        yield "must be below 1", "Give it as a share: 0.1 for 10%.", "spacecraft.inertia_error"


def _in_wheels(craft: Spacecraft) -> _Mistakes:
    if len(craft.wheels) < 3:
        yield "fewer than three wheels cannot span the body's axes", "Add the others.", "wheel"
    gram = craft.axes @ craft.axes.T
    if not is_definite(gram - _LEAST_SPAN * _IDENTITY):
        missed = np.linalg.eigh(gram.astype(float))[1][:, 0]
        about = ", ".join(f"{round(x, 2) + 0:g}" for x in missed * np.sign(max(missed, key=abs)))
        problem = f"the wheels' axes do not span: they give no torque about [{about}]"
        yield problem, "Check each axis. Three of them must not lie in one plane.", "wheel"
    if not is_definite(craft.body_inertia - craft.inertia_error * exact(craft.inertia)):
        problem = "the wheels have more inertia than the whole spacecraft may have"
        yield problem, "Check the units of both.", "spacecraft.wheels.inertia_kg_m2"


def _in_limits(craft: Spacecraft) -> _Mistakes:
    if craft.rate_limit > _FASTEST_DEG_S * DEGREE[0]:
        yield f"is over {_FASTEST_DEG_S}", "Give it in degrees a second.", "limits.rate_deg_s"
    if math.hypot(*craft.orbit_rate) >= craft.rate_limit:
        problem = "the frame turns faster than limits.rate_deg_s allows the body to"
        yield problem, "Give it in degrees a second.", "spacecraft.orbit_rate_deg_s"
    if len(craft.cones) > MAX_CONES or len(craft.states) > MAX_SIGNALS:
        yield (
            "there are too many cones",
            f"Give at most {MAX_CONES}, and 7 named directions.",
            "limits",
        )


def _in_cones(craft: Spacecraft) -> _Mistakes:
    names = [cone.name for cone in craft.cones]
    for cone in craft.cones:
        if cone.name in _TAKEN or names.count(cone.name) > 1:
            yield f"{cone.name!r} means two things", "Rename the cone.", place_of(cone)
        if cone.direction in _TAKEN:
            yield f"{cone.direction!r} means two things", "Rename the direction.", place_of(cone)
    # Each keeps its axis within some angle of the opposite of what it avoids.
    for one, other in combinations(craft.cones, 2):
        if one.direction == other.direction:
            apart = 0.0 if one.side == other.side else math.pi
        elif isinstance(one.direction, str) or isinstance(other.direction, str):
            continue
        else:
            apart = _angle(one.direction, tuple(x * one.side * other.side for x in other.direction))
        if abs(_angle(one.axis, other.axis) - apart) >= math.tau - one.clearance - other.clearance:
            problem = f"leaves no room: no attitude keeps both this cone and {place_of(one)}"
            yield problem, "Check their axes, directions and angles.", place_of(other)


def _angle(one: Vector, other: Vector) -> float:
    return math.acos(min(1, max(-1, float(exact(one) @ exact(other)))))


def place_of(cone: Cone) -> str:
    return f"limits.{'keep_out' if cone.side > 0 else 'keep_in'}.{cone.name}"
