"""Reads a mission's claim that a loop arrives, or recovers, within a time."""

import math
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

from safehold_offline.model.box import Box
from safehold_offline.model.mission import Arrival, MissionLoop
from safehold_offline.model.system import Noise
from safehold_offline.read.expression import require_name
from safehold_offline.read.fields import require_known
from safehold_offline.read.mission_file import ArrivalTable
from safehold_offline.read.system import SystemFile
from safehold_runtime.errors import InputError


def read_arrival(
    path: Path,
    name: str,
    table: ArrivalTable,
    file: SystemFile,
    loop: MissionLoop,
    period: Fraction,
) -> Arrival:
    place, system = f"loop.{loop.name}.arrival.{name}", loop.system
    require_name(path, name, place)
    require_known(path, f"{place}.start", table.start, file.states)
    require_known(path, f"{place}.disturbance", table.disturbance, list(system.disturbances))
    if (table.goal is None) != table.arms:
        remedy = "Give a condition on the states as `goal`, or write `arms = true`."
        raise InputError(path, "needs exactly one of goal and arms", remedy, place)
    if table.within_s < period:
        problem = f"is less than a period, {float(period):g} s"
        raise InputError(path, problem, "Allow more time.", f"{place}.within_s")
    start = dict(zip(system.states, system.initial.ranges, strict=True)) | table.start
    for (state, ends), domain in zip(start.items(), system.domain.ranges, strict=True):
        if not Box.of([domain]).contains(Box.of([ends])):
            remedy = "Narrow it, or widen the system file's [state]."
            raise InputError(path, "reaches outside the domain", remedy, f"{place}.start.{state}")
    usual = loop.fault.ranges
    if table.controller == "network":
        usual = [(noise.lower, noise.upper) for noise in system.disturbances.values()]
    ranges = dict(zip(system.disturbances, usual, strict=True)) | table.disturbance
    steps = math.floor(table.within_s / period)
    changed = replace(
        system,
        initial=Box.of(start.values()),
        disturbances={key: Noise("range", *ends) for key, ends in ranges.items()},
        probability=Fraction(1),
        horizon=math.ceil((table.within_s + table.stays_s) / period) if table.stays_s else steps,
    )
    goal = file.condition(path, f"{place}.goal", table.goal) if table.goal is not None else None
    return Arrival(
        name, table.controller, changed, goal, table.goal or "the loop's arm test passes", steps
    )
