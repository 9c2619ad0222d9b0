"""Reads what missions of every kind have: their timing and mode logic, beside their own tables."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

from safehold_offline.model.mission import Latency, Mission
from safehold_offline.model.modes import FlightModes
from safehold_offline.read.mission_file import MissionHead
from safehold_offline.read.modes import default_flight_modes, read_flight_modes
from safehold_offline.read.sources import Source
from safehold_offline.read.system import SystemFile
from safehold_runtime.errors import InputError

if TYPE_CHECKING:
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
    source: Source, file: MissionHead, wheels: list[str]
) -> tuple[FlightModes, Path]:
    if file.modes is None:
        return default_flight_modes(wheels), source.path
    return read_flight_modes(own := source.beside(file.modes), wheels), own.path
