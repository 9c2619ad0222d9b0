"""Reads a mission that describes a spacecraft, with the network, mode and wheel files it names."""

from dataclasses import replace
from typing import Any

import numpy as np

from safehold_offline.model.box import Box
from safehold_offline.model.builder import Builder
from safehold_offline.model.mission import Group, Mission
from safehold_offline.model.spacecraft import MILLI, Spacecraft
from safehold_offline.read.mission_head import MissionFiles, monitored, read_mode_logic, read_timing
from safehold_offline.read.policy import read_policy
from safehold_offline.read.sources import Source
from safehold_offline.read.spacecraft import read_spacecraft
from safehold_offline.read.spacecraft_file import SpacecraftFile, WheelFigures
from safehold_offline.read.spacecraft_policy import policy_graph
from safehold_offline.read.toml import validated
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Graph
from safehold_runtime.plan import Actuators, Wheel
from safehold_runtime.signals import MAX_SIGNALS, Signal

_REQUIRED: tuple[Group, ...] = ("fine", "regions", "properties")


def read_spacecraft_mission(source: Source, content: dict[str, Any]) -> MissionFiles:
    file, path = validated(source, content, SpacecraftFile), source.path
    period_us, max_age_us, latency = read_timing(path, file)
    craft = read_spacecraft(path, file, content["limits"])
    if len(file.policy.action) > MAX_SIGNALS - 3:
        raise InputError(path, "has too many values", f"Give {MAX_SIGNALS - 3}.", "policy.action")
    policy = read_policy(source, file.policy, file.channels)
    modes, modes_path = read_mode_logic(source, file, list(file.wheel))
    tables = [_monitor_table(file, own) for own in file.wheel.values()]
    models = tuple(source.beside(table.model) if table.model else None for table in tables)
    signals = tuple(Signal(f"motor_{wheel.name}", "mNm") for wheel in craft.wheels)
    mission = Mission(
        name=file.name,
        counter=file.version,
        period_us=period_us,
        max_age_us=max_age_us,
        loops=(),
        wheels=tuple(_flown(source, file, craft, *pair) for pair in enumerate(tables)),
        actuators=Actuators(signals, None, np.zeros(len(signals), np.float32)),
        actuator_limits=Box.about_zero(wheel.max_torque / MILLI for wheel in craft.wheels),
        applied=_reaction(craft),
        modes=modes.logic,
        mode_counters=modes.counters,
        required=frozenset(_REQUIRED if file.require is None else file.require),
        latency=latency,
        wheel_axes=tuple(tuple(map(float, wheel.axis)) for wheel in craft.wheels),
        spacecraft=craft,
    )
    if craft.hold:
        from safehold_offline.read.hold_loops import as_hold

        mission = as_hold(mission, craft, source, policy, file.policy)
    else:
        mission = replace(mission, policy=policy_graph(policy, craft, file.policy.torque_mNm))
    return monitored(MissionFiles(mission, modes, modes_path, (), models, policy, ()), source, file)


def _monitor_table(file: SpacecraftFile, own: WheelFigures) -> WheelFigures:
    """A torque constant for all wheels is only for those that read a current."""
    shared, changes = file.spacecraft.wheels, {x: getattr(own, x) for x in own.model_fields_set}
    if changes.get("reading", "current") != "current":
        changes.setdefault("torque_constant_mNm_A", None)
    return shared.model_copy(update=changes)


def _flown(
    source: Source, file: SpacecraftFile, craft: Spacecraft, index: int, table: WheelFigures
) -> Wheel:
    """A slew guard keeps each wheel below its limit, so only a reading beyond that is a breach.

    A hold does not. It disarms sooner, as a wheel that saturates would fail unseen.
    """
    wheel = craft.wheels[index]
    most = craft.cutoff_speeds[index] if craft.hold else wheel.max_speed + wheel.speed_error
    limit = np.nextafter(np.float32(float(most)), np.float32(np.inf))
    flown = Wheel(wheel.name, float(limit), 1, None)
    if not (table.model or table.torque_constant_mNm_A or table.reading != "friction"):
        return flown
    from safehold_offline.read.mission_wheels import with_monitor

    return with_monitor(flown, source, file, table)


def _reaction(craft: Spacecraft) -> Graph:
    """The torque on the body, from the motors' torques and the wheels' speeds."""
    builder, (motors, _) = Builder.with_parts(len(craft.wheels), len(craft.wheels))
    return builder.finish(builder.dense(motors, -craft.axes.astype(float), exact=True))
