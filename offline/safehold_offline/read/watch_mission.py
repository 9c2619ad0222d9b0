"""Reads a mission with no loop, which only monitors."""

from typing import Any, Literal

from pydantic import Field

from safehold_offline.model.box import Box
from safehold_offline.model.builder import graph_of
from safehold_offline.model.mission import Group, Mission
from safehold_offline.read.expression import require_name
from safehold_offline.read.mission_file import MissionHead, WatchedWheelTable
from safehold_offline.read.mission_head import MissionFiles, monitored, read_mode_logic, read_timing
from safehold_offline.read.mission_wheels import flown_wheel
from safehold_offline.read.sources import Source
from safehold_offline.read.toml import validated
from safehold_runtime.bundle import MAX_WHEELS
from safehold_runtime.errors import InputError
from safehold_runtime.plan import NO_ACTUATORS


class _File(MissionHead):
    require: list[Literal["regions", "properties"]] | None = None
    wheel: dict[str, WatchedWheelTable] = Field(default_factory=dict, max_length=MAX_WHEELS)


def read_watch_mission(source: Source, content: dict[str, Any]) -> MissionFiles:
    file, path = validated(source, content, _File), source.path
    if not (file.monitor or any(table.model for table in file.wheel.values())):
        remedy = "Add a [loop], a [spacecraft], a [wheel] with a model, or a [monitor]."
        raise InputError(path, "has nothing to control or to monitor", remedy)
    if file.latency.command_s:
        raise InputError(path, "this mission sends no commands", "Remove it.", "latency.command_s")
    for name in file.wheel:
        require_name(path, name, f"wheel.{name}")
    period_us, max_age_us, latency = read_timing(path, file)
    modes, modes_path = read_mode_logic(source, file, list(file.wheel), controls=False)
    required: list[Group] = ["regions", "properties"]
    mission = Mission(
        name=file.name,
        counter=file.version,
        period_us=period_us,
        max_age_us=max_age_us,
        loops=(),
        wheels=tuple(flown_wheel(source, file, *pair) for pair in file.wheel.items()),
        actuators=NO_ACTUATORS,
        actuator_limits=Box.of(()),
        applied=graph_of(lambda x: x, 1),
        modes=modes.logic,
        mode_counters=modes.counters,
        required=frozenset(required if file.require is None else file.require),
        latency=latency,
    )
    models = tuple(source.beside(x.model) if x.model else None for x in file.wheel.values())
    return monitored(MissionFiles(mission, modes, modes_path, (), models, None, ()), source, file)
