"""Reads a mission file, with the system, network, mode and wheel files that it names."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np

from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.mission import Group, Latency, Mission, MissionLoop, Tachometer
from safehold_offline.model.modes import FlightModes
from safehold_offline.read.actuators import (
    Matrix,
    Stage,
    StageReader,
)
from safehold_offline.read.continuous import read_continuous
from safehold_offline.read.expression import require_name
from safehold_offline.read.mission_file import MissionFile
from safehold_offline.read.mission_loop import delayed_plant, read_loop
from safehold_offline.read.modes import default_flight_modes, read_flight_modes
from safehold_offline.read.policy import PolicyFile, read_policy
from safehold_offline.read.sources import Source
from safehold_offline.read.system import SystemFile
from safehold_offline.read.toml import read_toml
from safehold_offline.read.wheel_model import read_wheel_model
from safehold_runtime.errors import InputError
from safehold_runtime.functions import Floats
from safehold_runtime.graph import Graph
from safehold_runtime.plan import Signal, Wheel

MAX_PERIOD_S = 3600
_SOUND_TACHOMETER = Fraction(1, 100)  # of the speed limit, unless the mission says


@dataclass(frozen=True)
class MissionFiles:
    """A mission, and what else of its files a search needs."""

    mission: Mission
    modes: FlightModes
    modes_path: Path
    networks: tuple[Source, ...]  # one a loop, unless there is a policy
    wheel_models: tuple[Source, ...]  # one a wheel
    policy: PolicyFile | None
    # By loop: its delayed plant for a share of the period, if that can be worked out.
    delays: tuple[Callable[[Fraction], Graph | None], ...]


def read_mission(source: Source) -> Mission:
    return read_mission_files(source).mission


def read_mission_files(source: Source) -> MissionFiles:
    file, path = read_toml(source, MissionFile), source.path
    _require_names(path, file)
    period_us, max_age_us, latency = _timing(path, file)
    policy = read_policy(source, file.policy) if file.policy else None
    systems = [SystemFile(source.beside(loop.system)) for loop in file.loop.values()]
    tables = list(zip(file.loop.items(), systems, strict=True))
    loops = tuple(read_loop(path, name, table, system, file) for (name, table), system in tables)
    models = tuple(source.beside(wheel.model) for wheel in file.wheel.values())
    wheels = tuple(_wheel(path, file, *pair) for pair in zip(file.wheel, models, strict=True))
    modes = (
        default_flight_modes(list(file.wheel))
        if file.modes is None
        else read_flight_modes(source.beside(file.modes), list(file.wheel))
    )
    stage, axes = _actuator_stage(path, file, loops)
    actuators = stage.actuators(path, file.default_command)
    loops = _staged(file, loops, stage, actuators.default)
    oldest_s = Fraction(max_age_us + latency.command_us + period_us, 10**6)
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
        mode_counters=modes.counters,
        required=_required(path, file),
        continuous=continuous,
        tachometer=_tachometer(path, file, stage, oldest_s),
        latency=latency,
        setpoint=tuple(map(Signal, file.setpoint)),
        policy=policy.graph(loops, list(file.wheel), file.setpoint) if policy else None,
        wheel_axes=tuple(tuple(map(float, axis)) for axis in axes) if axes else None,
    )
    networks = tuple(system.network for system in systems if system.network)
    delays = tuple(partial(delayed_plant, one, table.period_constant) for (_, table), one in tables)
    return MissionFiles(
        mission,
        modes,
        source.beside(file.modes).path if file.modes else path,
        networks,
        models,
        policy,
        delays,
    )


def _require_names(path: Path, file: MissionFile) -> None:
    for table, names in (("loop", file.loop), ("wheel", file.wheel), ("actuator", file.actuator)):
        for name in names:
            require_name(path, name, f"{table}.{name}")
    for name in file.setpoint:
        require_name(path, name, "setpoint")
    if len(set(file.setpoint)) < len(file.setpoint):
        raise InputError(path, "has a name twice", "Rename one.", "setpoint")


def _wheel(path: Path, file: MissionFile, name: str, source: Source) -> Wheel:
    table, model = file.wheel[name], read_wheel_model(source)
    if not math.isclose(model.period_s, file.period_s, rel_tol=0.01):
        problem = f"the model is for a sample every {model.period_s:g} s, not each period"
        remedy = "Train it at the mission's period, with train --period."
        raise InputError(path, problem, remedy, f"wheel.{name}.model")
    return Wheel(name, float(np.float32(table.speed_limit_rad_s)), table.debounce, model)


def _staged(
    file: MissionFile, loops: tuple[MissionLoop, ...], stage: Stage, default: Floats
) -> tuple[MissionLoop, ...]:
    """The loops, with what the actuator stage means for them."""
    at_rest = evaluate_ideal(stage.applied, [*default, *[0] * len(file.wheel)])
    applied = iter(np.nan_to_num(at_rest).tolist())
    return tuple(
        replace(
            loop,
            rounding=loop.rounding if file.actuator or file.allocation else Fraction(0),
            default=tuple(next(applied) for _ in loop.commands),
        )
        for loop in loops
    )


def _tachometer(
    path: Path, file: MissionFile, stage: Stage, oldest_s: Fraction
) -> Tachometer | None:
    """`oldest_s` is the age of a measured speed when its command ceases to act."""
    bounds = []
    for name, wheel in file.wheel.items():
        noise, acceleration = wheel.speed_noise_rad_s, wheel.acceleration_rad_s2
        if noise is None and acceleration is None:
            # Hard then has to hold even if the tachometer is dead, and reads 0.
            limit = Fraction(float(np.float32(wheel.speed_limit_rad_s)))
            bounds.append((_SOUND_TACHOMETER * limit, limit))
        elif file.continuous:
            problem = "bounds the tachometer, which is for the continuous file to do"
            remedy = "Remove speed_noise_rad_s and acceleration_rad_s2."
            raise InputError(path, problem, remedy, f"wheel.{name}")
        elif noise is None or acceleration is None:
            key = "speed_noise_rad_s" if noise is None else "acceleration_rad_s2"
            remedy = "A measured speed is both noisy and old, so give both bounds."
            raise InputError(path, "this is missing", remedy, f"wheel.{name}.{key}")
        else:
            bounds.append((noise + acceleration * oldest_s,) * 2)
    if file.continuous or not stage.depends_on_speed:
        return None
    return Tachometer(*zip(*bounds, strict=True))


def _timing(path: Path, file: MissionFile) -> tuple[int, int, Latency]:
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


def _required(path: Path, file: MissionFile) -> frozenset[Group]:
    without = [name for name, loop in file.loop.items() if loop.fine is None]
    if without and (len(without) < len(file.loop) or "fine" in (file.require or ())):
        remedy = "The Fine guarantee needs fine limits in every loop."
        raise InputError(path, "this is missing", remedy, f"loop.{without[0]}.fine")
    stated = set(get_args(Group)) - ({"fine"} if without else set())
    return frozenset(stated if file.require is None else file.require)


def _actuator_stage(
    path: Path, file: MissionFile, loops: tuple[MissionLoop, ...]
) -> tuple[Stage, Matrix | None]:
    reader = StageReader(path, loops, list(file.wheel))
    applied = {f"loop.{name}.applied": one.applied for name, one in file.loop.items()}
    axes = {f"wheel.{name}.axis": one.axis for name, one in file.wheel.items()}

    def refuse_any(given: Mapping[str, object], problem: str) -> None:
        if places := [place for place, value in given.items() if value]:
            raise InputError(path, problem, "Remove it, or mend the actuator stage.", places[0])

    if not file.actuator:
        refuse_any(applied, "needs [actuator] tables")
    if not file.allocation:
        refuse_any(axes, "needs an [allocation]")
    if file.allocation:
        refuse_any({"actuator": file.actuator}, "cannot be used beside an [allocation]")
        matrix = reader.axes(file.allocation, list(axes.values()))
        return reader.allocated(file.allocation, matrix), matrix
    if file.actuator:
        return reader.written(file.actuator, list(applied.values())), None
    return reader.direct(), None
