"""Reads the file that gives a mission's whole plant as a differential equation."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from safehold_offline.model.box import Box
from safehold_offline.model.builder import Builder
from safehold_offline.model.continuous import Absorbers, Continuous, Regime
from safehold_offline.model.mission import MissionLoop
from safehold_offline.read.expression import Scope
from safehold_offline.read.fields import Format, Formula, Range, Size, StrictBound, for_each
from safehold_offline.read.sources import Source
from safehold_offline.read.syntax import suggest
from safehold_offline.read.system import MAX_DISTURBANCES
from safehold_offline.read.toml import Table, read_toml
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Graph, Op


class _Disturbance(Table):
    nominal: Range
    fault: Range

    @model_validator(mode="after")
    def _fault_is_wider(self) -> Self:
        if not Box.of([self.fault]).contains(Box.of([self.nominal])):
            raise ValueError("the fault range does not cover the nominal range")
        return self


class _Bound(Table):
    nominal: StrictBound
    fault: StrictBound


class _Loop(Table):
    absorbed_by: dict[str, str]
    slip: _Bound


class _Wheel(Table):
    speed_noise: Size
    acceleration: _Bound


class _File(Table):
    format: Format
    constants: dict[str, Formula] = Field(default_factory=dict)
    disturbance: dict[str, _Disturbance] = Field(default_factory=dict, max_length=MAX_DISTURBANCES)
    let: dict[str, Formula] = Field(default_factory=dict)
    derivative: dict[str, dict[str, Formula]]
    loop: dict[str, _Loop]
    wheel: dict[str, _Wheel] = Field(default_factory=dict)


def read_continuous(
    source: Source, loops: Sequence[MissionLoop], wheels: Sequence[str], actuators: Sequence[str]
) -> Continuous:
    file, path = read_toml(source, _File), source.path
    if shared := [loop.name for loop in loops if loop.name in wheels]:
        problem = f"{shared[0]!r} names both a loop and a wheel"
        raise InputError(path, problem, "Rename one in the mission.")
    loop_tables = for_each(path, "loop", file.loop, [loop.name for loop in loops])
    wheel_tables = for_each(path, "wheel", file.wheel, wheels)
    absorbers = tuple(
        _absorbers(path, loop, table) for loop, table in zip(loops, loop_tables, strict=True)
    )
    moving = {loop.name: loop.system.states for loop in loops} | dict.fromkeys(wheels, ("speed",))
    held = [
        f"{loop.name}.{list(loop.system.disturbances)[index]}"
        for loop, one in zip(loops, absorbers, strict=True)
        for index in one.held
    ]

    def regime(which: Literal["nominal", "fault"]) -> Regime:
        return Regime(
            Box.of(getattr(one, which) for one in file.disturbance.values()),
            tuple(getattr(one.slip, which) for one in loop_tables),
            tuple(getattr(one.acceleration, which) for one in wheel_tables),
        )

    return Continuous(
        disturbances=tuple(file.disturbance),
        derivative=_derivative(path, file, moving, [*actuators, *held]),
        absorbers=absorbers,
        speed_noise=tuple(one.speed_noise for one in wheel_tables),
        fault=regime("fault"),
        nominal=regime("nominal"),
    )


def _absorbers(path: Path, loop: MissionLoop, table: _Loop) -> Absorbers:
    place, system = f"loop.{loop.name}", loop.system
    if len(system.states) != 2:
        remedy = "Give each loop two states: a position, and then its velocity."
        raise InputError(path, f"that loop has {len(system.states)} states", remedy, place)
    if any(len(limits.limited) != 2 for limits in (loop.hard, loop.fine) if limits):
        remedy = "Give both states limits in the mission: the coupling is bounded within them."
        raise InputError(path, "a state of that loop has no limit", remedy, place)
    # The gap is closed by the intermediate value theorem.
    if any(node.op in (Op.LESS, Op.LESS_EQUAL, Op.WHERE) for node in system.plant.nodes):
        remedy = "Take sign, where and comparisons out of its system file's plant."
        raise InputError(path, "that loop's plant may jump", remedy, place)
    place, names = f"{place}.absorbed_by", list(system.disturbances)
    chosen = for_each(path, place, table.absorbed_by, system.states)
    for name in chosen:
        if name not in names:
            problem = f"that loop has no disturbance {name!r}"
            raise InputError(path, problem, suggest(name, names), place)
    if chosen[0] == chosen[1]:
        raise InputError(path, "names one disturbance twice", "Give each state its own.", place)
    held = tuple(index for index, name in enumerate(names) if name not in chosen)
    return Absorbers(names.index(chosen[0]), names.index(chosen[1]), held)


def _derivative(
    path: Path, file: _File, moving: dict[str, tuple[str, ...]], steady: list[str]
) -> Graph:
    known = [f"{owner}.{name}" for owner, names in moving.items() for name in names] + steady
    builder, (given, disturbances) = Builder.with_parts(len(known), len(file.disturbance))
    scope = Scope(path, builder, exact=True)
    for position, name in enumerate(known):
        if name in scope.names:
            raise InputError(path, f"the mission has two things named {name!r}", "Rename one.")
        scope.names[name] = given[position]
    scope.define_elements(file.disturbance, disturbances, "disturbance")
    for table, entries in (("constants", file.constants), ("let", file.let)):
        for name, text in entries.items():
            scope.define(name, scope.term(text, f"{table}.{name}"), f"{table}.{name}")
    tables = for_each(path, "derivative", file.derivative, list(moving))
    rates = [
        scope.vector(f"derivative.{owner}", table, names)
        for (owner, names), table in zip(moving.items(), tables, strict=True)
    ]
    return builder.finish(builder.join(rates))
