"""Reads what a mission says of its plant, and nothing of its policy or limits."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from safehold_offline.audit.craft import Craft
from safehold_offline.check.spacecraft.design import SlewDesign, decode
from safehold_offline.model.box import Box
from safehold_offline.model.evidence import ABOUT, Evidence
from safehold_offline.model.mission import Mission
from safehold_offline.model.spacecraft import Spacecraft
from safehold_offline.model.system import NO_NOISE
from safehold_offline.model.verdict import Rejected
from safehold_offline.read.evidence import read_evidence, subjects
from safehold_offline.read.fields import Range, for_each, require_known
from safehold_offline.read.hold_design import stored_design
from safehold_offline.read.latency import delayed_plant
from safehold_offline.read.mission import read_mission
from safehold_offline.read.mission_file import LimitsTable, MissionHead
from safehold_offline.read.mission_head import read_timing
from safehold_offline.read.sources import Source
from safehold_offline.read.spacecraft import read_spacecraft
from safehold_offline.read.spacecraft_file import SpacecraftFile
from safehold_offline.read.system import SystemFile
from safehold_offline.read.toml import Table, parse_toml, validated
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Graph

# The reader of a spacecraft wants these tables. Nothing here depends on what they say.
_ANY_POLICY = {"network": "", "observation": {"x": "0"}, "action": ["x"], "torque_mNm": ["x"] * 3}
_ANY_RATE = {"rate_deg_s": 360}


class _LoopTable(Table):
    model_config = ConfigDict(extra="ignore")
    system: str
    period_constant: str | None = None
    units: dict[str, str] = Field(default_factory=dict)
    fault: dict[str, Range] = Field(default_factory=dict)
    hard: LimitsTable | None = None


class _LoopsFile(MissionHead):
    model_config = ConfigDict(extra="ignore")
    loop: dict[str, _LoopTable]
    setpoint: list[str] = Field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Loop:
    name: str
    states: tuple[str, ...]
    commands: tuple[str, ...]
    disturbances: tuple[str, ...]
    units: dict[str, str]
    plant: Graph  # the state, the commands, the disturbances -> the next state
    delayed_plant: Graph | None  # see `MissionLoop.delayed_plant`
    domain: Box  # in which the plant is said to hold
    noise: Box
    fault: Box


@dataclass(frozen=True, eq=False)
class Plant:
    name: str
    period_s: float
    latency_s: float
    source: Source
    craft: Craft | None = None
    loops: tuple[Loop, ...] = ()
    setpoints: int = 0
    staged: bool = False  # it has wheels, or actuators that are not its loops' commands

    @cached_property
    def whole_mission(self) -> Mission:
        """A board's records need this too, to turn its actuators' signals into commands."""
        return read_mission(self.source)


def read_plant(path: Path) -> Plant:
    """From a mission file, or from the one in a build's evidence."""
    try:
        evidence = _evidence(path) if path.is_dir() else None
        source = subjects(evidence, 1)[0] if evidence else Source.at(path)
        content = parse_toml(source)
        if "spacecraft" in content:
            return _spacecraft(source, content, evidence)
    except Rejected as error:
        raise InputError(path, str(error), "Certify it again, or give its mission.") from error
    if not content.get("loop"):
        problem = "has no [spacecraft] table and no loop, so it assumes nothing of any motion"
        raise InputError(path, problem, "For its wheels' telemetry, use `friction` or `classify`.")
    file = validated(source, content, _LoopsFile)
    period_us, _, latency = read_timing(source.path, file)
    loops = tuple(_loop(source, file, name, "continuous" in content) for name in file.loop)
    staged = any(key in content for key in ("actuator", "allocation", "wheel"))
    timing = period_us / 1e6, latency.total_us / 1e6
    return Plant(file.name, *timing, source, None, loops, len(file.setpoint), staged)


def _evidence(folder: Path) -> Evidence:
    if not (folder / "evidence" / ABOUT).is_file():
        remedy = "Give a mission file, or the folder that `safehold certify` wrote."
        raise InputError(folder, "is a folder with no evidence", remedy)
    return read_evidence(folder / "evidence")


def _spacecraft(source: Source, content: dict[str, Any], evidence: Evidence | None) -> Plant:
    limits = content.get("limits", {})
    if isinstance(limits, dict):
        slews = "keep_out" in limits or "keep_in" in limits
        limits = _ANY_RATE | ({} if slews else {"hold_deg": 1}) | limits
        limits.pop("fine", None)
    content = content | {"limits": limits, "policy": _ANY_POLICY, "require": []}
    file = validated(source, content, SpacecraftFile)
    period_us, _, latency = read_timing(source.path, file)
    craft = read_spacecraft(source.path, file, limits)
    if evidence and not craft.momentum_budget:
        craft = _with_chosen_budget(craft, source, evidence)
    return Plant(file.name, period_us / 1e6, latency.total_us / 1e6, source, Craft.of(craft))


def _with_chosen_budget(craft: Spacecraft, source: Source, evidence: Evidence) -> Spacecraft:
    slew = evidence.proofs.get("slew-design.json")
    design = decode(SlewDesign, slew) if slew else stored_design(source, craft)
    return replace(craft, momentum_budget=design.budget) if design else craft


def _loop(source: Source, mission: _LoopsFile, name: str, continuous: bool) -> Loop:
    table, place = mission.loop[name], f"loop.{name}"
    file = SystemFile(source.beside(table.system))
    file.require_period(mission.period_s, table.period_constant, f"{place}.period_constant")
    sensed = {key: law.noise() for key, law in file.table.sensor_noise.items()}
    noise = for_each(file.path, "sensor_noise", sensed, file.states, NO_NOISE)
    laws = {key: law.noise() for key, law in file.table.disturbance.items()}
    if not all(one.bounded for one in (*noise, *laws.values())):
        remedy = "Give the noise a bound: uniform, triangular or range."
        raise InputError(file.path, "has normal noise, which no record can refute", remedy)
    require_known(source.path, f"{place}.fault", table.fault, list(laws))
    fault = {key: (law.lower, law.upper) for key, law in laws.items()} | table.fault
    # A system file is proved to cover a continuous one only within the hard limits.
    limits = table.hard.limits if continuous and table.hard else {}
    late = (mission.latency.sensing_s + mission.latency.command_s) / mission.period_s
    return Loop(
        name,
        tuple(file.states),
        tuple(file.table.controller.outputs if file.table.controller else ()),
        tuple(laws),
        table.units,
        file.plant(),
        delayed_plant(file, table.period_constant, late) if 0 < late < 1 else None,
        Box.of(limits.get(key, ends) for key, ends in file.table.state.items()),
        Box.of((one.lower, one.upper) for one in noise),
        Box.of(fault.values()),
    )
