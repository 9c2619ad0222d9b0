"""Reads what missions of every kind have: their timing and mode logic, beside their own tables."""

from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

from safehold_offline.model.mission import Latency, Mission
from safehold_offline.model.modes import FlightModes
from safehold_offline.read.expression import require_name
from safehold_offline.read.mission_file import MissionHead
from safehold_offline.read.modes import default_modes, read_flight_modes
from safehold_offline.read.sources import Source
from safehold_offline.read.system import SystemFile
from safehold_runtime.errors import InputError

if TYPE_CHECKING:
    from safehold_offline.read.monitors import MonitorFiles
    from safehold_offline.read.policy import PolicyFile

MAX_PERIOD_S = 3600


@dataclass(frozen=True)
class MissionFiles:
    """A mission, and what else of its files a search needs."""

    mission: Mission
    modes: FlightModes
    modes_path: Path
    networks: tuple[Source, ...]  # one a loop, unless there is a policy
    wheel_models: tuple[Source | None, ...]  # one a wheel
    policy: "PolicyFile | None"
    plants: tuple[tuple[SystemFile, str | None], ...]  # by loop, with its `period_constant`
    monitors: "tuple[MonitorFiles, ...]" = ()


def read_timing(path: Path, file: MissionHead) -> tuple[int, int, Latency]:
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
    oldest = latency.sensing_us + period // 2
    if file.max_age_s is not None:
        oldest = microseconds("max_age_s", file.max_age_s)
        if not 0 <= oldest - latency.sensing_us < period:
            problem = "must be from the sensing latency to less than a period beyond it"
            raise InputError(path, problem, "Change it, or leave it out.", "max_age_s")
    return period, oldest, latency


def read_mode_logic(
    source: Source, file: MissionHead, wheels: list[str], *, controls: bool = True
) -> tuple[FlightModes, Path]:
    for name, table in file.monitor.items():
        require_name(source.path, name, f"monitor.{name}")
        for label in table.classes:
            require_name(source.path, label, f"monitor.{name}.classes")
        if name in wheels or len(set(table.classes)) < len(table.classes):
            problem = "is a wheel's name too" if name in wheels else "has a class twice"
            raise InputError(source.path, problem, "Rename one.", f"monitor.{name}")
    monitors = {name: tuple(table.classes) for name, table in file.monitor.items()}
    default = default_modes(controls=controls)
    own = default if file.modes is None else source.beside(file.modes)
    modes = read_flight_modes(own, wheels, monitors, controls=controls)
    return modes, source.path if own is default else own.path


def monitored(files: MissionFiles, source: Source, file: MissionHead) -> MissionFiles:
    """With the channels, the user's own classifiers, and what the policy needs of a board."""
    if files.policy and files.mission.policy:
        files = replace(files, mission=files.policy.flown_by(files.mission))
    if not (file.monitor or file.channels):
        return files
    from safehold_offline.read.monitors import with_monitors

    mission, monitors = with_monitors(files.mission, source, file)
    return replace(files, mission=mission, monitors=monitors)
