"""Reads a mission's wheels, and the bounds on their tachometers."""

import math
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from safehold_offline.model.mission import Mission, Tachometer
from safehold_offline.read.mission_file import MissionFile, MissionHead
from safehold_offline.read.sources import Source
from safehold_offline.read.wheel_model import read_wheel_model
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Op
from safehold_runtime.plan import Wheel
from safehold_runtime.wheel import WheelModel

_SOUND_TACHOMETER = Fraction(1, 100)  # of the speed limit, unless the mission says


def with_wheels(mission: Mission, source: Source, file: MissionFile) -> Mission:
    models = ((name, source.beside(table.model)) for name, table in file.wheel.items())
    wheels = tuple(_wheel(source.path, file, *pair) for pair in models)
    return replace(mission, wheels=wheels, tachometer=_tachometer(source.path, file, mission))


def _wheel(path: Path, file: MissionFile, name: str, source: Source) -> Wheel:
    table, model = file.wheel[name], read_model(path, file, name, source)
    return Wheel(name, float(np.float32(table.speed_limit_rad_s)), table.debounce, model)


def read_model(path: Path, file: MissionHead, name: str, source: Source) -> WheelModel:
    model = read_wheel_model(source)
    if not math.isclose(model.period_s, file.period_s, rel_tol=0.01):
        problem = f"the model is for a sample every {model.period_s:g} s, not each period"
        remedy = "Train it at the mission's period, with train --period."
        raise InputError(path, problem, remedy, f"wheel.{name}.model")
    return model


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
