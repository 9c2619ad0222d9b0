"""What is true in one run of a described spacecraft: its hardware, its start, and its sky."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from safehold_offline.model.spacecraft import MILLI, Cone, Spacecraft
from safehold_offline.read.syntax import suggest
from safehold_runtime.errors import InputError
from safehold_sim.rotations import (
    UNTURNED,
    Components,
    Parts,
    angles_of,
    apart_deg,
    conjugate,
    cross,
    product,
    rotated,
    turn,
    turns,
    unit,
)
from safehold_sim.scenario.craft import Array, Craft, TrueWheel
from safehold_sim.scenario.described import (
    AT_BOUNDS,
    WITHIN,
    Attitude,
    DescribedScenario,
    SensorNoise,
    TrueSpacecraft,
)
from safehold_sim.scenario.limits import Directions, Limits, clearance_deg, room_deg

Floats = tuple[float, ...]

_CLEAR_DEG = 5.0  # of every cone, for an attitude or a direction that the bench chooses
_BATCHES, _CANDIDATES = 400, 256
_FASTEST_DEG_S = 3600


class Course(NamedTuple):
    """Of a named direction."""

    first: Floats
    rate: Floats  # in rad/s, about this vector

    def at(self, time_s: float) -> Parts:
        return rotated(turn(self.rate, time_s), self.first) if any(self.rate) else self.first

    def through(self, times_s: Array) -> Parts:
        return rotated(turns(self.rate, times_s), self.first)


@dataclass(frozen=True, eq=False)
class Truth:
    described: Spacecraft  # the mission's
    craft: Craft
    start: Floats  # the attitude, and the rate in space in rad/s
    courses: dict[str, Course]  # in a sample's order
    targets: dict[int, Floats]  # by period, in order; the first is period 0's
    noise: SensorNoise

    @property
    def limits(self) -> Limits:
        return Limits(self.described)

    @cached_property
    def frame_rate(self) -> Floats:
        return tuple(map(float, self.described.orbit_rate))

    @property
    def slews(self) -> list[int]:
        """The periods at which a hold gets a new target, or starts beyond its limit."""
        if not (hold := self.described.hold):
            return []
        away = angles_of(product(conjugate(self.targets[0]), self.start[:4]))
        changes = pairwise(self.targets.items())
        moved = [period for (_, old), (period, new) in changes if apart_deg(old, new)]
        return [0, *moved] if max(map(abs, away)) >= hold else moved


def truth_of(
    path: Path,
    described: Spacecraft,
    scenario: DescribedScenario,
    random: Generator,
    period_at: Callable[[float], int],
) -> Truth:
    # Apart, so that stating one figure leaves the others as they were drawn.
    for_craft, for_start, for_rate, for_targets = random.spawn(4)
    craft = _Builder(path, described, scenario.spacecraft, for_craft).craft(scenario)
    attitude, courses = _first_sky(path, described, scenario, for_start)
    rate = np.radians(_vector(scenario.start.rate_deg_s, for_rate))
    if math.hypot(*scenario.start.rate_deg_s) > _FASTEST_DEG_S:
        problem = f"is over {_FASTEST_DEG_S}, which is more than the bench can follow"
        raise InputError(path, problem, "Give it in degrees a second.", "start.rate_deg_s")
    rate += rotated(conjugate(attitude), tuple(map(float, described.orbit_rate)))
    targets, latest = {0: attitude}, -1
    for number, target in enumerate(scenario.targets, 1):
        if (period := period_at(target.at_s)) <= latest:
            problem = "this is not later than the one before"
            raise InputError(path, problem, "Move it.", f"targets[{number}]")
        named = {name: course.at(target.at_s) for name, course in courses.items()}
        aimed = _attitude(target.turn or target.attitude, described.cones, named, for_targets)
        if target.turn and not target.turn.random:
            aimed = unit(product(targets[max(latest, 0)], aimed))
        targets[period], latest = aimed, period
    return Truth(described, craft, (*attitude, *rate.tolist()), courses, targets, scenario.noise)


def _first_sky(
    path: Path, described: Spacecraft, scenario: DescribedScenario, random: Generator
) -> tuple[Floats, dict[str, Course]]:
    """What the scenario leaves open is chosen so that the run starts clear of every cone."""
    given = scenario.directions
    for name in given:
        if name not in described.directions:
            remedy = suggest(name, list(described.directions))
            remedy = remedy if described.directions else "Its cones' directions are all fixed."
            raise InputError(path, f"the mission has no {name!r}", remedy, "directions")
    named = {name: unit(one.toward) for name, one in given.items() if one.toward}
    # A direction that the scenario states must not turn the default attitude, which it is set for.
    fixed = named if scenario.start.attitude else {}
    known = [x for x in described.cones if x.direction in fixed or not isinstance(x.direction, str)]
    attitude, courses = _attitude(scenario.start.attitude, known, named, random), {}
    for name in described.directions:
        cones, own = [one for one in described.cones if one.direction == name], given.get(name)
        first = named.get(name) or _direction(name, cones, attitude, random if own else None)
        rate = np.array(_vector(own.rate_deg_s, random) if own else (0, 0, 0))
        if own and len(own.rate_deg_s) == 1:  # across itself, so that it moves at just that rate
            rate = own.rate_deg_s[0] * np.array(unit(cross(first, _any_way(random))))
        courses[name] = Course(first, tuple(np.radians(rate).tolist()))
    return attitude, courses


def _attitude(
    given: Attitude | None, cones: Sequence[Cone], named: Directions, random: Generator
) -> Floats:
    if given and not given.random:
        angle = math.radians(given.angle_deg or 0)
        return turn(unit(given.axis), angle) if given.axis else unit(given.quaternion or UNTURNED)

    def spare(attitudes: Array) -> list[Array]:
        return [_spare_deg(cone, attitudes, named) for cone in cones]

    return _first_clear(UNTURNED, spare, random if given else None)


def _direction(
    name: str, cones: Sequence[Cone], attitude: Floats, random: Generator | None
) -> Floats:
    def spare(directions: Array) -> list[Array]:
        return [_spare_deg(cone, attitude, {name: directions}) for cone in cones]

    return _first_clear((1.0, 0.0, 0.0), spare, random)


def _spare_deg(cone: Cone, attitude: Components, named: Directions) -> Array:
    return clearance_deg(cone, attitude, named) - min(_CLEAR_DEG, room_deg(cone) / 2)


def _first_clear(
    usual: Floats, spare: Callable[[Array], list[Array]], random: Generator | None
) -> Floats:
    """Or else the clearest. With no chance, it is `usual` if that will do, and always the same."""
    source, best, most = random or np.random.default_rng(0), usual, -math.inf
    for _ in range(_BATCHES):
        candidates = source.standard_normal((len(usual), _CANDIDATES))
        if random is None:
            candidates[:, 0] = usual
        candidates /= np.linalg.norm(candidates, axis=0)
        least = np.min([np.zeros(_CANDIDATES), *spare(candidates)], axis=0)
        if least.max() > most:
            best, most = unit(candidates[:, least.argmax()]), least.max()
        if most >= 0:
            break
    return best


def _any_way(random: Generator) -> Floats:
    return unit(random.standard_normal(3))


def _vector(given: Floats, random: Generator) -> Floats:
    return given if len(given) == 3 else tuple(given[0] * x for x in _any_way(random))


class _Builder:
    def __init__(
        self, path: Path, described: Spacecraft, table: TrueSpacecraft, random: Generator
    ) -> None:
        self._path, self._described, self._table, self._random = path, described, table, random

    def craft(self, scenario: DescribedScenario) -> Craft:
        table, wheels = self._table, self._described.wheels
        inertia = self._inertia()
        (outside,) = self._errors([self._described.outside_torque / MILLI])
        way = _any_way(self._random)
        stated = table.outside_torque_mNm or (outside,)
        # A wheel's friction takes up its whole allowance for errors of torque.
        errors = self._errors([x.torque_error / MILLI * (not table.friction_mNm) for x in wheels])
        limits = [float(wheel.max_torque / MILLI) for wheel in wheels]
        columns = (
            [wheel.name for wheel in wheels],
            self._axes(),
            [float(wheel.inertia) for wheel in wheels],
            self._by_wheel(table.motor_limit_mNm or limits, "spacecraft.motor_limit_mNm"),
            self._by_wheel(scenario.start.wheel_speed_rad_s, "start.wheel_speed_rad_s"),
            self._by_wheel(table.torque_error_mNm or errors, "spacecraft.torque_error_mNm"),
            self._by_wheel(table.friction_mNm or (0,), "spacecraft.friction_mNm"),
            # With `friction_scale`, each bearing has a viscous friction of its own.
            [float(x.viscous_friction / MILLI) * (not table.friction_scale) for x in wheels],
        )
        craft = Craft(
            inertia,
            tuple(map(TrueWheel, *columns)),
            outside_torque_mNm=stated if len(stated) == 3 else tuple(stated[0] * x for x in way),
            momentum_torque_mNm=table.momentum_torque_mNm,
            friction_scale=table.friction_scale,
            wheels_differ=table.wheels_differ,
            compensated=not any(wheel.viscous_friction for wheel in wheels),
        )
        key = "inertia_kg_m2" if table.inertia_kg_m2 else "inertia_scale"
        if not np.allclose(inertia, inertia.T, rtol=0, atol=1e-9 * np.abs(inertia).max()):
            problem, remedy = "it is not symmetric", "Make each entry equal its mirror image."
        elif np.linalg.eigvalsh(craft.body_inertia_kg_m2)[0] <= 0:
            problem = "a principal moment is no more than the wheels' own"
            remedy = "Check its entries, and their signs and units."
        else:
            return craft
        raise InputError(self._path, f"gives no inertia, as {problem}", remedy, f"spacecraft.{key}")

    def _errors(self, bounds: Sequence[Fraction]) -> list[float]:
        """Of either sign. They are drawn even if they are not used."""
        drawn = self._random.uniform(-1, 1, len(bounds))
        shares = {WITHIN: drawn, AT_BOUNDS: np.sign(drawn)}.get(self._table.errors, 0 * drawn)
        return [share * float(x) for share, x in zip(shares.tolist(), bounds, strict=True)]

    def _inertia(self) -> Array:
        """An error stretches the matrix along three random directions."""
        table, nominal = self._table, np.array(self._described.inertia, float)
        stretches = 1 + np.array(self._errors([self._described.inertia_error] * 3))
        directions = np.linalg.qr(self._random.standard_normal((3, 3)))[0]
        if table.inertia_kg_m2 or table.inertia_scale or (stretches == 1).all():
            return np.asarray(np.multiply(table.inertia_kg_m2 or nominal, table.inertia_scale or 1))
        root = np.linalg.cholesky(nominal) @ directions
        return np.asarray(root * stretches @ root.T)

    def _axes(self) -> list[Floats]:
        table, wheels = self._table, self._described.wheels
        drawn = np.degrees(self._errors([wheel.alignment_error for wheel in wheels])).tolist()
        tilts = table.alignment_error_deg or ((0,) if table.wheel_axes else drawn)
        axes = table.wheel_axes or [tuple(map(float, wheel.axis)) for wheel in wheels]
        if len(axes) != len(wheels):
            remedy = f"Give one for each of the mission's {len(wheels)} wheels."
            raise InputError(self._path, f"has {len(axes)} axes", remedy, "spacecraft.wheel_axes")
        tilts_deg = self._by_wheel(tilts, "spacecraft.alignment_error_deg")
        return [
            unit(rotated(turn(unit(cross(x, _any_way(self._random))), math.radians(tilt)), x))
            for x, tilt in zip(axes, tilts_deg, strict=True)
        ]

    def _by_wheel(self, values: Sequence[float], place: str) -> list[float]:
        if len(values) not in (1, count := len(self._described.wheels)):
            remedy = f"Give one value, or one for each of the mission's {count} wheels."
            raise InputError(self._path, f"has {len(values)} values", remedy, place)
        return [float(values[n % len(values)]) for n in range(count)]
