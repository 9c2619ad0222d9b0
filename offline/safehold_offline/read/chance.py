"""Reads a probability claim of a mission file."""

from dataclasses import replace
from pathlib import Path

from safehold_offline.model.mission import Chance
from safehold_offline.model.system import System
from safehold_offline.read.expression import require_name
from safehold_offline.read.fields import require_known
from safehold_offline.read.mission_file import ChanceTable
from safehold_offline.read.system import SystemFile


def read_chance(
    path: Path, within: str, name: str, table: ChanceTable, file: SystemFile, system: System
) -> Chance:
    place = f"{within}.{name}"
    require_name(path, name, place)
    require_known(path, f"{place}.sensor_noise", table.sensor_noise, file.states)
    require_known(path, f"{place}.disturbance", table.disturbance, list(system.disturbances))
    sensors = dict(zip(system.states, system.sensor_noise, strict=True))
    sensors |= {state: law.noise() for state, law in table.sensor_noise.items()}
    disturbances = {name: law.noise() for name, law in table.disturbance.items()}
    changed = replace(
        system,
        sensor_noise=tuple(sensors.values()),
        disturbances={**system.disturbances, **disturbances},
        unsafe=file.condition(path, f"{place}.unsafe", table.unsafe),
        unsafe_text=table.unsafe,
        probability=table.at_least,
        horizon=table.horizon,
    )
    return Chance(name, table.controller, changed)
