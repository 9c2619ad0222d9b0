"""Reads a mission's wheels, and the bounds on their tachometers."""

import math
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from safehold_offline.model.mission import Mission, Tachometer
from safehold_offline.read.mission_file import (
    MissionFile,
    MissionHead,
    Monitored,
    WatchedWheelTable,
)
from safehold_offline.read.sources import Source
from safehold_offline.read.wheel_model import read_wheel_model
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Op
from safehold_runtime.plan import MAX_EVERY, Reading, Wheel
from safehold_runtime.wheel import friction_factors

_SOUND_TACHOMETER = Fraction(1, 100)  # of the speed limit, unless the mission says


def with_wheels(mission: Mission, source: Source, file: MissionFile) -> Mission:
    wheels = tuple(flown_wheel(source, file, *pair) for pair in file.wheel.items())
    return replace(mission, wheels=wheels, tachometer=_tachometer(source.path, file, mission))


def flown_wheel(source: Source, file: MissionHead, name: str, table: WatchedWheelTable) -> Wheel:
    if table.inertia_kg_m2 and table.reading == "friction":
        remedy = 'Write reading = "torque" or "current", or leave it out.'
        raise InputError(
            source.path, "is only used to derive friction", remedy, f"wheel.{name}.inertia_kg_m2"
        )
    if not (limit := float(np.float32(table.speed_limit_rad_s))):
        raise InputError(
            source.path, "must be above 0", "Correct it.", f"wheel.{name}.speed_limit_rad_s"
        )
    return with_monitor(Wheel(name, limit, table.debounce, None), source, file, table)


def with_monitor(wheel: Wheel, source: Source, file: MissionHead, table: Monitored) -> Wheel:
    def refuse(key: str, problem: str, remedy: str) -> InputError:
        return InputError(source.path, problem, remedy, f"wheel.{wheel.name}.{key}")

    if table.model:
        model = read_wheel_model(source.beside(table.model))
        every = round(model.period_s / file.period_s)
        if every > MAX_EVERY or not math.isclose(
            model.period_s, every * file.period_s, rel_tol=0.01
        ):
            problem = f"the model is for a sample every {model.period_s:g} s"
            remedy = "Train it at the mission's period or a multiple of it, with train --period."
            raise refuse("model", problem, remedy)
        wheel = replace(wheel, model=model, every=every)
    reading = Reading[table.reading.upper()]
    if (reading is Reading.CURRENT) != bool(table.torque_constant_mNm_A):
        problem = (
            "is only used with a current" if table.torque_constant_mNm_A else "this is missing"
        )
        raise refuse("torque_constant_mNm_A", problem, 'Give it with reading = "current".')
    if reading is Reading.FRICTION:
        return wheel
    if table.inertia_kg_m2 is None:
        raise refuse("inertia_kg_m2", "this is missing", "Give the rotor's, about its axis.")
    given = file.period_s, table.inertia_kg_m2, table.torque_constant_mNm_A or 1
    gain, inertia = friction_factors(wheel.every, *map(float, given))
    if not math.isfinite(gain + inertia):
        raise refuse("inertia_kg_m2", "is too large", "Give it in kg m^2.")
    return replace(wheel, reading=reading, gain=gain, inertia=inertia)


def _tachometer(path: Path, file: MissionFile, mission: Mission) -> Tachometer | None:
    # The age of a measured speed when its command ceases to act.
    oldest_s = Fraction(mission.max_age_us + mission.latency.command_us + mission.period_us, 10**6)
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
    if file.continuous or not _depends_on_speed(mission):
        return None
    return Tachometer(*zip(*bounds, strict=True))


def _depends_on_speed(mission: Mission) -> bool:
    """Whether a wheel's speed can change what the plants make of the signals."""
    read = [np.arange(mission.applied.inputs) >= len(mission.actuators.signals)]
    for node in mission.applied.nodes[1:]:
        operands = [read[operand] for operand in node.operands]
        if node.op is Op.GATHER:
            read.append(np.concatenate(operands)[node.data])
        elif node.op is Op.DENSE:
            read.append((node.data[:, :-1] != 0) @ operands[0])
        else:
            read.append(np.any([np.zeros(node.width, np.bool_), *operands], axis=0))
    return bool(read[-1].any())
