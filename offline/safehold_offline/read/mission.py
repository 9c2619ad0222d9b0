"""Reads a mission file, with the system, network, mode and wheel files that it names."""

from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import get_args

from safehold_offline.model.mission import Group, Mission, MissionLoop
from safehold_offline.read.expression import require_name
from safehold_offline.read.mission_file import MissionFile, MissionHead
from safehold_offline.read.mission_head import MissionFiles, monitored, read_mode_logic, read_timing
from safehold_offline.read.mission_loop import read_loop
from safehold_offline.read.sources import Source
from safehold_offline.read.stage import Stage, direct_stage, require_one_stage
from safehold_offline.read.system import SystemFile
from safehold_offline.read.toml import parse_toml, validated
from safehold_runtime.errors import InputError
from safehold_runtime.plan import Actuators
from safehold_runtime.signals import Signal

_OF_LOOPS = MissionFile.model_fields.keys() - {*MissionHead.model_fields, "wheel", "require"}


def read_mission(source: Source) -> Mission:
    return read_mission_files(source).mission


def read_mission_files(source: Source) -> MissionFiles:
    """The reader of a feature is imported, and so trusted, only if the mission uses it."""
    if "spacecraft" in (content := parse_toml(source)):
        from safehold_offline.read.spacecraft_mission import read_spacecraft_mission

        return read_spacecraft_mission(source, content)
    if not content.keys() & _OF_LOOPS:
        from safehold_offline.read.watch_mission import read_watch_mission

        return read_watch_mission(source, content)
    file, path = validated(source, content, MissionFile), source.path
    _require_names(path, file)
    period_us, max_age_us, latency = read_timing(path, file)
    if file.continuous and latency.total_us not in (0, period_us):
        problem = "must add up to 0 or a whole period in a mission with a continuous file"
        raise InputError(path, problem, "Hold commands back until a period has passed.", "latency")
    policy, wheels = None, list(file.wheel)
    if file.policy:
        from safehold_offline.read.policy import read_policy

        policy = read_policy(source, file.policy, file.channels)
    systems = [SystemFile(source.beside(loop.system)) for loop in file.loop.values()]
    tables = list(zip(file.loop.items(), systems, strict=True))
    loops = tuple(read_loop(path, name, table, system, file) for (name, table), system in tables)
    modes, modes_path = read_mode_logic(source, file, wheels)
    stage, actuators, loops = _staged(path, file, loops)
    mission = Mission(
        name=file.name,
        counter=file.version,
        period_us=period_us,
        max_age_us=max_age_us,
        loops=loops,
        wheels=(),
        actuators=actuators,
        actuator_limits=stage.limits,
        applied=stage.applied,
        modes=modes.logic,
        mode_counters=modes.counters,
        required=_required(path, file),
        latency=latency,
        setpoint=tuple(map(Signal, file.setpoint)),
        policy=policy.graph(loops, wheels, file.setpoint) if policy else None,
        wheel_axes=stage.axes,
    )
    if file.wheel:
        from safehold_offline.read.mission_wheels import with_wheels

        mission = with_wheels(mission, source, file)
    if file.continuous is not None:
        from safehold_offline.read.continuous import read_continuous

        signals = [signal.name for signal in actuators.signals]
        whole = read_continuous(source.beside(file.continuous), loops, wheels, signals)
        mission = replace(mission, continuous=whole)
    networks = tuple(system.network for system in systems if system.network)
    models = tuple(source.beside(x.model) if x.model else None for x in file.wheel.values())
    plants = tuple((system, table.period_constant) for (_, table), system in tables)
    files = MissionFiles(mission, modes, modes_path, networks, models, policy, plants)
    return monitored(files, source, file)


def _staged(
    path: Path, file: MissionFile, loops: tuple[MissionLoop, ...]
) -> tuple[Stage, Actuators, tuple[MissionLoop, ...]]:
    """The actuator stage, and the loops with what it means for them."""
    require_one_stage(path, file, loops)
    if file.actuator or file.allocation:
        from safehold_offline.read.actuators import StageReader, applied_at_rest

        stage = StageReader(path, file, loops).stage()
        actuators = stage.actuators(path, file.default_command)
        applied = iter(applied_at_rest(stage, actuators.default))
    else:
        stage = direct_stage(file, loops)
        actuators = stage.actuators(path, file.default_command)
        applied = iter(actuators.default.tolist())
        loops = tuple(replace(loop, rounding=Fraction(0)) for loop in loops)
    loops = tuple(replace(x, default=tuple(next(applied) for _ in x.commands)) for x in loops)
    return stage, actuators, loops


def _require_names(path: Path, file: MissionFile) -> None:
    for table, names in (("loop", file.loop), ("wheel", file.wheel), ("actuator", file.actuator)):
        for name in names:
            require_name(path, name, f"{table}.{name}")
    for name in file.setpoint:
        require_name(path, name, "setpoint")
    if len(set(file.setpoint)) < len(file.setpoint):
        raise InputError(path, "has a name twice", "Rename one.", "setpoint")


def _required(path: Path, file: MissionFile) -> frozenset[Group]:
    without = [name for name, loop in file.loop.items() if loop.fine is None]
    if without and (len(without) < len(file.loop) or "fine" in (file.require or ())):
        remedy = "The Fine guarantee needs fine limits in every loop."
        raise InputError(path, "this is missing", remedy, f"loop.{without[0]}.fine")
    stated = set(get_args(Group)) - ({"fine"} if without else set())
    return frozenset(stated if file.require is None else file.require)
