"""Reads a mission file, with the system, network, mode and wheel files that it names."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
from pydantic import Field

from safehold_offline.model.box import Box
from safehold_offline.model.builder import Builder, widened
from safehold_offline.model.mission import Group, Latency, Limits, Mission, MissionLoop, Shape
from safehold_offline.model.modes import FlightModes
from safehold_offline.model.system import System, support
from safehold_offline.read.actuators import (
    ActuatorTable,
    AllocationTable,
    Matrix,
    Stage,
    StageReader,
)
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
from safehold_offline.read.policy import PolicyFile, PolicyTable, read_policy
from safehold_offline.read.sources import Source
from safehold_offline.read.system import SystemFile
from safehold_offline.read.toml import Table, read_toml
from safehold_offline.read.wheel_model import read_wheel_model
from safehold_runtime.bundle import MAX_LOOPS, MAX_SIGNALS, MAX_WHEELS
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Graph
from safehold_runtime.plan import Controller, Signal, Wheel

MAX_PERIOD_S = 3600
_ANY_FLOAT32 = Fraction(float(np.finfo(np.float32).max))


class _Network(Table):
    command: dict[str, Formula] = Field(default_factory=dict)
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
    period_constant: str | None = None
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
    axis: list[Exact] = Field(default_factory=list)


class _Latency(Table):
    sensing_s: Size = Fraction(0)
    command_s: Size = Fraction(0)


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
    actuator: dict[str, ActuatorTable] = Field(default_factory=dict, max_length=MAX_SIGNALS)
    allocation: AllocationTable | None = None
    latency: _Latency = _Latency()
    setpoint: list[str] = Field(default_factory=list, max_length=MAX_SIGNALS)
    policy: PolicyTable | None = None
    default_command: dict[str, Exact] = Field(default_factory=dict)


@dataclass(frozen=True)
class MissionFiles:
    """A mission, and what else of its files a search needs."""

    mission: Mission
    modes: FlightModes
    networks: tuple[Source, ...]  # one a loop, unless there is a policy
    wheel_models: tuple[Source, ...]  # one a wheel
    policy: PolicyFile | None
    # By loop: its delayed plant for a share of the period, if that can be worked out.
    delays: tuple[Callable[[Fraction], Graph | None], ...]


def read_mission(source: Source) -> Mission:
    return read_mission_files(source).mission


def read_mission_files(source: Source) -> MissionFiles:
    file, path = read_toml(source, _File), source.path
    for table, names in (("loop", file.loop), ("wheel", file.wheel), ("actuator", file.actuator)):
        for name in names:
            require_name(path, name, f"{table}.{name}")
    for name in file.setpoint:
        require_name(path, name, "setpoint")
    if len(set(file.setpoint)) < len(file.setpoint):
        raise InputError(path, "has a name twice", "Rename one.", "setpoint")
    period_us, max_age_us, latency = _timing(path, file)
    policy = read_policy(source, file.policy) if file.policy else None
    systems = [SystemFile(source.beside(loop.system)) for loop in file.loop.values()]
    tables = list(zip(file.loop.items(), systems, strict=True))
    loops = tuple(_loop(path, name, table, system, file) for (name, table), system in tables)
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
    stage, axes = _actuator_stage(path, file, loops)
    actuators = stage.actuators(path, file.default_command)
    continuous = None
    if file.continuous is not None:
        signals = [signal.name for signal in actuators.signals]
        continuous = read_continuous(
            source.beside(file.continuous), loops, list(file.wheel), signals
        )
    mission = Mission(
        name=file.name,
        counter=file.version,
        period_us=period_us,
        max_age_us=max_age_us,
        loops=loops,
        wheels=wheels,
        actuators=actuators,
        actuator_limits=stage.limits,
        applied=stage.applied,
        modes=modes.logic,
        required=_required(path, file),
        continuous=continuous,
        latency=latency,
        setpoint=tuple(map(Signal, file.setpoint)),
        policy=policy.graph(loops, list(file.wheel), file.setpoint) if policy else None,
        wheel_axes=tuple(tuple(map(float, axis)) for axis in axes) if axes else None,
    )
    networks = tuple(system.network for system in systems if system.network)
    delays = tuple(
        partial(_delayed_plant, one, table.period_constant) for (_, table), one in tables
    )
    return MissionFiles(mission, modes, networks, models, policy, delays)


def _timing(path: Path, file: _File) -> tuple[int, int, Latency]:
    """The period, a sample's greatest age, and the latency."""

    def microseconds(place: str, seconds: Fraction) -> int:
        if (seconds * 10**6).denominator != 1 or seconds > MAX_PERIOD_S:
            remedy = f"Give a whole number of microseconds, up to {MAX_PERIOD_S} s."
            raise InputError(path, "is not a time that a board can keep", remedy, place)
        return int(seconds * 10**6)

    period = microseconds("period_s", file.period_s)
    if not period:
        raise InputError(path, "must be above 0", "Give the time between samples.", "period_s")
    latency = Latency(*(microseconds(f"latency.{key}", x) for key, x in file.latency))
    if latency.total_us > period:
        raise InputError(path, "adds up to more than a period", "Use a longer period.", "latency")
    if file.continuous and latency.total_us not in (0, period):
        problem = "must add up to 0 or a whole period in a mission with a continuous file"
        raise InputError(path, problem, "Hold commands back until a period has passed.", "latency")
    oldest = latency.sensing_us + period // 2
    if file.max_age_s is not None:
        oldest = microseconds("max_age_s", file.max_age_s)
        if not 0 <= oldest - latency.sensing_us < period:
            problem = "must be from the sensing latency to less than a period beyond it"
            raise InputError(path, problem, "Change it, or leave it out.", "max_age_s")
    return period, oldest, latency


def _delayed_plant(file: SystemFile, period_constant: str | None, late: Fraction) -> Graph | None:
    can_part = late in (0, 1) or file.is_ode or period_constant
    return file.delayed_plant(late, period_constant) if can_part else None


def _required(path: Path, file: _File) -> frozenset[Group]:
    without = [name for name, loop in file.loop.items() if loop.fine is None]
    if without and (len(without) < len(file.loop) or "fine" in (file.require or ())):
        remedy = "The Fine guarantee needs fine limits in every loop."
        raise InputError(path, "this is missing", remedy, f"loop.{without[0]}.fine")
    stated = set(get_args(Group)) - ({"fine"} if without else set())
    return frozenset(stated if file.require is None else file.require)


def _loop(path: Path, name: str, table: _Loop, file: SystemFile, mission: _File) -> MissionLoop:
    place, system = f"loop.{name}", file.system(under_policy=bool(mission.policy))
    if not system.commands:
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

    late, plant = (mission.latency.sensing_s + mission.latency.command_s) / mission.period_s, None
    file.require_period(mission.period_s, table.period_constant, f"{place}.period_constant")
    if late and not (plant := _delayed_plant(file, table.period_constant, late)):
        remedy = "To part the period at the latency, name the constant that is the step's length."
        raise InputError(path, "this is missing", remedy, f"{place}.period_constant")
    pending = [f"last_{command}" for command in commands] if late else []
    builder, (state, last) = Builder.with_parts(len(states), len(pending))
    scope = file.scope(state, exact=False)
    scope.path = path
    scope.define_elements(pending, last, "latency")
    law = scope.vector(f"{place}.fallback.command", table.fallback.command, commands)
    network, fallback = _network(path, place, table, system, mission), builder.finish(law)
    if late and not mission.policy:
        network = widened(network, len(pending))
    return MissionLoop(
        name=name,
        system=system,
        states=signals[: len(states)],
        commands=signals[len(states) :],
        sensor_range=Box.of(sensed).as_float32(),
        network=controller("network", network, table.network.limits),
        fallback=controller("fallback", fallback, table.fallback.limits),
        fault=_fault(path, f"{place}.fault", table.fault, system),
        hard=_limits(path, f"{place}.hard", table.hard, file),
        fine=_limits(path, f"{place}.fine", table.fine, file) if table.fine else None,
        chances=tuple(
            read_chance(path, f"{place}.probability", key, one, file, system)
            for key, one in table.probability.items()
        ),
        delayed_plant=plant,
    )


def _network(path: Path, place: str, table: _Loop, system: System, mission: _File) -> Graph:
    """The loop's own network, or what makes its commands of the policy's action."""
    key, law = f"{place}.network.command", table.network.command
    if system.controller:
        if law:
            raise InputError(path, "needs a [policy]", "Scale the outputs in the system file.", key)
        return system.controller
    if table.fine or any(one.controller == "network" for one in table.probability.values()):
        problem = "has fine limits or a probability for the network, but a policy gets Hard alone"
        raise InputError(path, problem, "Remove them.", place)
    action = mission.policy.action if mission.policy else []
    scope = Scope(path, Builder(len(action)), exact=False)
    scope.define_elements(action, scope.builder.input, "policy.action")
    return scope.builder.finish(scope.vector(key, law, system.commands))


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
    scope = file.scope(Builder(len(file.states)).input, exact=True)
    scope.path = path
    between = scope.builder.finish(scope.vector(place, strays, names))
    if any(0 in node.operands for node in between.nodes):
        raise InputError(path, "depends on the state", "Use only numbers and constants.", place)
    return Limits(
        limited=tuple(map(file.states.index, names)),
        box=Box.of(table.limits[name] for name in names),
        between_samples=between,
        barrier=table.barrier,
    )


def _actuator_stage(
    path: Path, file: _File, loops: tuple[MissionLoop, ...]
) -> tuple[Stage, Matrix | None]:
    reader = StageReader(path, loops, list(file.wheel))
    applied = {f"loop.{name}.applied": one.applied for name, one in file.loop.items()}
    axes = {f"wheel.{name}.axis": one.axis for name, one in file.wheel.items()}
    unused: dict[str, Mapping[str, object]] = {
        "needs [actuator] tables": {} if file.actuator else applied,
        "needs an [allocation]": {} if file.allocation else axes,
        "cannot be used beside an [allocation]": {"actuator": file.allocation and file.actuator},
    }
    for problem, given in unused.items():
        for place in filter(given.__getitem__, given):
            raise InputError(path, problem, "Remove it, or mend the actuator stage.", place)
    if file.allocation:
        matrix = reader.axes(file.allocation, list(axes.values()))
        return reader.allocated(file.allocation, matrix), matrix
    if file.actuator:
        return reader.written(file.actuator, list(applied.values())), None
    return reader.direct(), None
