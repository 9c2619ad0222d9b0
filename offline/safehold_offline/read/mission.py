"""Reads a mission file, with the system, network, mode and wheel files that it names."""

import math
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import get_args

import numpy as np
from pydantic import Field

from safehold_offline.model.box import Box
from safehold_offline.model.builder import Builder
from safehold_offline.model.mission import Group, Limits, Mission, MissionLoop, Shape
from safehold_offline.model.modes import FlightModes
from safehold_offline.model.system import System, support
from safehold_offline.read.chance import ChanceTable, read_chance
from safehold_offline.read.continuous import read_continuous
from safehold_offline.read.expression import Scope, require_name
from safehold_offline.read.fields import (
    Exact,
    Format,
    Formula,
    Range,
    Size,
    for_each,
    require_known,
)
from safehold_offline.read.modes import default_flight_modes, read_flight_modes
from safehold_offline.read.sources import Source
from safehold_offline.read.system import SystemFile
from safehold_offline.read.toml import Table, read_toml
from safehold_offline.read.wheel_model import read_wheel_model
from safehold_runtime.bundle import MAX_LOOPS, MAX_SIGNALS, MAX_WHEELS
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Graph
from safehold_runtime.plan import Actuators, Controller, Signal, Wheel

MAX_PERIOD_S = 3600
_ANY_FLOAT32 = Fraction(float(np.finfo(np.float32).max))


class _Network(Table):
    limits: dict[str, Range]


class _Fallback(Table):
    command: dict[str, Formula]
    limits: dict[str, Range]


class _Limits(Table):
    limits: dict[str, Range] = Field(min_length=1)
    between_samples: dict[str, Formula] = Field(default_factory=dict)
    barrier: Shape = "auto"


class _Loop(Table):
    system: str
    units: dict[str, str] = Field(default_factory=dict)
    sensor_range: dict[str, Range] = Field(default_factory=dict)
    network: _Network
    fallback: _Fallback
    fault: dict[str, Range] = Field(default_factory=dict)
    hard: _Limits
    fine: _Limits | None = None
    applied: dict[str, Formula] = Field(default_factory=dict)
    probability: dict[str, ChanceTable] = Field(default_factory=dict)


class _Wheel(Table):
    model: str
    speed_limit_rad_s: Size
    debounce: int = Field(3, ge=1, le=1000, strict=True)


class _Actuator(Table):
    command: Formula
    limits: Range
    unit: str = ""


class _File(Table):
    format: Format
    name: str = Field(min_length=1, max_length=60, pattern=r"^[^\x00-\x1f]*$")
    version: int = Field(ge=0, lt=2**32, strict=True)
    period_s: Size
    max_age_s: Size | None = None
    modes: str | None = None
    continuous: str | None = None
    require: list[Group] | None = None
    loop: dict[str, _Loop] = Field(min_length=1, max_length=MAX_LOOPS)
    wheel: dict[str, _Wheel] = Field(default_factory=dict, max_length=MAX_WHEELS)
    actuator: dict[str, _Actuator] = Field(default_factory=dict, max_length=MAX_SIGNALS)
    default_command: dict[str, Exact] = Field(default_factory=dict)


@dataclass(frozen=True)
class MissionFiles:
    """A mission, and what else of its files a search needs."""

    mission: Mission
    modes: FlightModes
    networks: tuple[Source, ...]  # one a loop
    wheel_models: tuple[Source, ...]  # one a wheel


def read_mission(source: Source) -> Mission:
    return read_mission_files(source).mission


def read_mission_files(source: Source) -> MissionFiles:
    file, path = read_toml(source, _File), source.path
    for table, names in (("loop", file.loop), ("wheel", file.wheel), ("actuator", file.actuator)):
        for name in names:
            require_name(path, name, f"{table}.{name}")
    period_us = file.period_s * 10**6
    if period_us.denominator != 1 or not 0 < file.period_s <= MAX_PERIOD_S:
        remedy = f"Give a whole number of microseconds, up to {MAX_PERIOD_S} s."
        raise InputError(path, "is not a period that a board can keep", remedy, "period_s")
    max_age_s = file.period_s / 2 if file.max_age_s is None else file.max_age_s
    if max_age_s >= file.period_s:
        raise InputError(path, "must be less than the period", "Lower it.", "max_age_s")
    systems = [SystemFile(source.beside(loop.system)) for loop in file.loop.values()]
    loops = tuple(
        _loop(path, name, table, system)
        for (name, table), system in zip(file.loop.items(), systems, strict=True)
    )
    models = tuple(source.beside(wheel.model) for wheel in file.wheel.values())
    wheels = tuple(
        Wheel(name, float(np.float32(one.speed_limit_rad_s)), one.debounce, read_wheel_model(model))
        for (name, one), model in zip(file.wheel.items(), models, strict=True)
    )
    for wheel in wheels:
        if not math.isclose(wheel.model.period_s, file.period_s, rel_tol=0.01):
            problem = f"the model is for a sample every {wheel.model.period_s:g} s, not each period"
            remedy = "Train it at the mission's period, with train --period."
            raise InputError(path, problem, remedy, f"wheel.{wheel.name}.model")
    modes = (
        default_flight_modes(list(file.wheel))
        if file.modes is None
        else read_flight_modes(source.beside(file.modes), list(file.wheel))
    )
    actuators, limits, applied = _actuator_stage(path, file, loops)
    continuous = None
    if file.continuous is not None:
        signals = [signal.name for signal in actuators.signals]
        continuous = read_continuous(
            source.beside(file.continuous), loops, list(file.wheel), signals
        )
    mission = Mission(
        name=file.name,
        counter=file.version,
        period_us=int(period_us),
        max_age_us=int(max_age_s * 10**6),
        loops=loops,
        wheels=wheels,
        actuators=actuators,
        actuator_limits=limits,
        applied=applied,
        modes=modes.logic,
        required=_required(path, file),
        continuous=continuous,
    )
    networks = tuple(system.network for system in systems if system.network)
    return MissionFiles(mission, modes, networks, models)


def _required(path: Path, file: _File) -> frozenset[Group]:
    without = [name for name, loop in file.loop.items() if loop.fine is None]
    if without and (len(without) < len(file.loop) or "fine" in (file.require or ())):
        remedy = "The Fine guarantee needs fine limits in every loop."
        raise InputError(path, "this is missing", remedy, f"loop.{without[0]}.fine")
    stated = set(get_args(Group)) - ({"fine"} if without else set())
    return frozenset(stated if file.require is None else file.require)


def _loop(path: Path, name: str, table: _Loop, file: SystemFile) -> MissionLoop:
    place, system = f"loop.{name}", file.system()
    if system.controller is None:
        raise InputError(path, "that file has no [controller]", "Add one.", f"{place}.system")
    if not all(noise.bounded for noise in system.noises):
        raise InputError(
            path,
            "that file has normal noise, which no guarantee of certain safety can cover",
            "Give the noise a bound: uniform, triangular or range.",
            f"{place}.system",
        )
    states, commands = system.states, system.commands
    units = for_each(path, f"{place}.units", table.units, states + commands, "")
    signals = tuple(map(Signal, states + commands, units))
    unlimited = (-_ANY_FLOAT32, _ANY_FLOAT32)
    sensed = for_each(path, f"{place}.sensor_range", table.sensor_range, states, unlimited)

    def controller(key: str, graph: Graph, limits: dict[str, Range]) -> Controller:
        ranges = for_each(path, f"{place}.{key}.limits", limits, commands)
        return Controller(graph, Box.of(ranges).as_float32())

    law = table.fallback.command
    fallback = _over_states(path, f"{place}.fallback.command", law, commands, file, exact=False)
    return MissionLoop(
        name=name,
        system=system,
        states=signals[: len(states)],
        commands=signals[len(states) :],
        sensor_range=Box.of(sensed).as_float32(),
        network=controller("network", system.controller, table.network.limits),
        fallback=controller("fallback", fallback, table.fallback.limits),
        fault=_fault(path, f"{place}.fault", table.fault, system),
        hard=_limits(path, f"{place}.hard", table.hard, file),
        fine=_limits(path, f"{place}.fine", table.fine, file) if table.fine else None,
        chances=tuple(
            read_chance(path, f"{place}.probability", key, one, file, system)
            for key, one in table.probability.items()
        ),
    )


def _fault(path: Path, place: str, table: dict[str, Range], system: System) -> Box:
    require_known(path, place, table, list(system.disturbances))
    nominal = dict(
        zip(system.disturbances, support(system.disturbances.values()).ranges, strict=True)
    )
    for name, wider in table.items():
        if not Box.of([wider]).contains(Box.of([nominal[name]])):
            low, high = map(float, nominal[name])
            problem = f"does not cover the nominal range, {low:g} to {high:g}"
            raise InputError(path, problem, "Widen it.", f"{place}.{name}")
    return Box.of((nominal | table).values())


def _limits(path: Path, place: str, table: _Limits, file: SystemFile) -> Limits:
    require_known(path, f"{place}.limits", table.limits, file.states)
    names = tuple(name for name in file.states if name in table.limits)
    strays = dict.fromkeys(names, "0") | table.between_samples
    place = f"{place}.between_samples"
    between = _over_states(path, place, strays, names, file, exact=True)
    if any(0 in node.operands for node in between.nodes):
        raise InputError(path, "depends on the state", "Use only numbers and constants.", place)
    return Limits(
        limited=tuple(map(file.states.index, names)),
        box=Box.of(table.limits[name] for name in names),
        between_samples=between,
        barrier=table.barrier,
    )


def _over_states(
    path: Path,
    place: str,
    table: dict[str, str],
    names: tuple[str, ...],
    file: SystemFile,
    *,
    exact: bool,
) -> Graph:
    """One output a name, from expressions in the system's constants and states."""
    scope = file.scope(Builder(len(file.states)).input, exact=exact)
    scope.path = path
    return scope.builder.finish(scope.vector(place, table, names))


def _actuator_stage(
    path: Path, file: _File, loops: tuple[MissionLoop, ...]
) -> tuple[Actuators, Box, Graph]:
    """What the board sends, its limits, and what the plants make of it."""
    owned = [(loop.name, command) for loop in loops for command in loop.commands]
    if len(owned) > MAX_SIGNALS:
        raise InputError(path, f"has more than {MAX_SIGNALS} commands", "Split the mission.")
    counts = Counter(command.name for _, command in owned)
    commands = [c.name if counts[c.name] == 1 else f"{loop}.{c.name}" for loop, c in owned]

    def scope_over(names: list[str], *, exact: bool) -> Scope:
        builder = Builder(len(names) + len(file.wheel))
        scope = Scope(path, builder, exact=exact)
        speeds = [f"{wheel}.speed" for wheel in file.wheel]
        scope.names |= {name: builder.input[n] for n, name in enumerate(names + speeds)}
        return scope

    sending = scope_over(commands, exact=False)
    if file.actuator:
        sending.names |= {
            f"{o}.{c.name}": sending.builder.input[n] for n, (o, c) in enumerate(owned)
        }
        signals = [Signal(name, one.unit) for name, one in file.actuator.items()]
        limits = Box.of(one.limits for one in file.actuator.values())
        sent = [
            sending.number(a.command, f"actuator.{n}.command") for n, a in file.actuator.items()
        ]
        receiving = scope_over(list(file.actuator), exact=True)
        received = [
            receiving.vector(f"loop.{one.name}.applied", table.applied, one.system.commands)
            for one, table in zip(loops, file.loop.values(), strict=True)
        ]
    else:
        for name, table in file.loop.items():
            if table.applied:
                remedy = "Add the [actuator] tables, or remove this."
                raise InputError(path, "there is no actuator stage", remedy, f"loop.{name}.applied")
        signals = [Signal(name, c.unit) for name, (_, c) in zip(commands, owned, strict=True)]
        limits = Box.of(pair for loop in loops for pair in loop.command_range.ranges)
        receiving = scope_over(commands, exact=True)
        sent, received = ([s.builder.input[: len(commands)]] for s in (sending, receiving))
    names = [signal.name for signal in signals]
    default = for_each(path, "default_command", file.default_command, names, Fraction(0))
    for name, value, (low, high) in zip(names, default, limits.ranges, strict=True):
        if not low <= value <= high:
            problem = f"{float(value):g} is outside that command's limits"
            raise InputError(path, problem, "Give a value within them.", f"default_command.{name}")
    bounds = limits.as_float32()
    safe_default = np.clip(np.array(default, np.float32), bounds.lower, bounds.upper)
    graph, applied = (
        scope.builder.finish(scope.builder.join(values))
        for scope, values in ((sending, sent), (receiving, received))
    )
    return Actuators(tuple(signals), graph, safe_default), limits, applied
