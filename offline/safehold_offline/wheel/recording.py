"""Exported telemetry as the monitor needs it: speed and friction together, evenly sampled."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from safehold_offline.model.obligation import Flags, Reals
from safehold_offline.wheel.derive import Drive, from_coast_down, from_motor, usual_step, values_at
from safehold_offline.wheel.series import Series
from safehold_offline.wheel.signs import require_signed_motor, signed_friction
from safehold_offline.wheel.telemetry.channels import Channel, Channels, read_channels
from safehold_offline.wheel.telemetry.headings import CURRENT, FRICTION
from safehold_offline.wheel.telemetry.labels import Labelled
from safehold_offline.wheel.telemetry.options import AS_WRITTEN, Reading
from safehold_offline.wheel.telemetry.units import Kind, quantity
from safehold_runtime.console import printable
from safehold_runtime.errors import InputError
from safehold_runtime.friction import GLITCH_RUN
from safehold_runtime.functions import Floats

MAX_SERIES_SAMPLES = 1 << 26
MAX_WINDOWS = 100_000
_MOST_PERIODS = 1 << 32
_STALE_SAMPLES = 30


@dataclass(frozen=True, eq=False)
class Recording:
    """Finite samples at increasing times. There may be none."""

    name: str
    time_s: Reals
    speed_rad_s: Floats
    friction_mNm: Floats
    period_s: float
    clock: str = "seconds"  # as in `Channels`
    notes: tuple[str, ...] = ()  # what was done to the samples
    steady: bool = False  # as in `Channels`
    origin_s: float | None = None  # where windows are counted from, if not the first sample

    def stamp(self, time_s: float) -> str | float:
        """A time as the file gave it: a date, or a number."""
        if self.clock != "date":
            return round(float(time_s), 6)
        moment = datetime.fromtimestamp(round(time_s, 3), UTC).replace(tzinfo=None)
        return moment.isoformat(" ", "milliseconds" if moment.microsecond else "seconds")

    def windows(self, period_s: float, length: int) -> Iterator[tuple[float, Floats, Floats]]:
        """The start, speeds and frictions of each window that has a sample, with NaN for none."""
        slots, rows = self._slots(period_s)
        edges = np.flatnonzero(np.diff(slots // length)) + 1
        if len(edges) > MAX_WINDOWS or len(edges) * length > _MOST_PERIODS:
            problem = f"spreads over too many windows: {len(edges) + 1:,} of {length:,} periods"
            raise InputError(self.name, problem, "Check the unit of its times, or split it.")
        for own, its_rows in zip(np.split(slots, edges), np.split(rows, edges), strict=True):
            if len(own):
                first = own[0] // length * length
                yield self._origin_s + first * period_s, *self._spread(own - first, its_rows)

    def series(self, period_s: float, label: str) -> Series:
        """All of it. Gaps longer than all the samples together are cut to that length."""
        slots, rows = self._slots(period_s)
        slots = np.cumsum(np.diff(slots, prepend=0).clip(max=len(slots)))
        if len(slots) and slots[-1] >= MAX_SERIES_SAMPLES:
            problem = f"spans more than {MAX_SERIES_SAMPLES:,} periods of {period_s:g} s"
            raise InputError(self.name, problem, "Split it, or use a longer period.")
        return Series(*self._spread(slots, rows), label)

    @property
    def _origin_s(self) -> float:
        return float(self.time_s[:1].sum()) if self.origin_s is None else self.origin_s

    def _slots(self, period_s: float) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The periods that have a sample, and the row of each one's nearest."""
        places = ((self.time_s - self._origin_s) / period_s).clip(max=2.0**62)
        slots = np.rint(places).astype(np.int64)
        if (slots[1:] > slots[:-1]).all():
            return slots, np.arange(len(slots))
        order = np.lexsort((np.abs(places - slots), slots))
        rows = order[np.diff(slots, prepend=-1) > 0]
        return slots[rows], rows

    def _spread(self, slots: NDArray[np.int64], rows: NDArray[np.int64]) -> tuple[Floats, Floats]:
        both = np.full((2, slots[-1] + 1 if len(slots) else 0), np.nan, np.float32)
        both[0, slots], both[1, slots] = self.speed_rad_s[rows], self.friction_mNm[rows]
        return both[0], both[1]


@dataclass(frozen=True)
class _Motor:
    """What the options say of the wheel."""

    inertia_kg_m2: float | None
    torque_constant_mNm_A: float | None
    timing: str | None
    period_s: float | None  # of the monitor


def read_recording(
    paths: Sequence[Path],
    reading: Reading = AS_WRITTEN,
    needs_clock: bool = True,
    name: str = "",
    monitor_period_s: float | None = None,
) -> Recording:
    """One wheel's telemetry, from one file or from a file for each channel."""
    name = name or "+".join(map(str, paths))
    motor = _motor(reading, monitor_period_s)
    timed = reading.coast_down or (motor.inertia_kg_m2 is not None and not reading.steady_state)
    channels = read_channels(paths, reading, needs_clock or timed)
    _require_derivable(name, channels, motor, reading)
    speeds, torques, notes = channels.speed, channels.torque, list(channels.notes)
    if reading.filled_down and not channels.steady:
        speeds, torques = _changes(speeds), torques and _changes(torques)
    if reading.torque_constant and channels.source is not CURRENT:
        notes.append("--torque-constant is not used, since the torque is not from a current")
    with np.errstate(all="ignore"):
        if (outlying := _out_of_range(speeds.values)).any():
            speeds = Channel(speeds.time_s[~outlying], speeds.values[~outlying])
        time_s, speed, friction, done = _samples(
            name, replace(channels, speed=speeds, torque=torques), motor, reading.steady_state
        )
        notes = [*done, *notes]
        if outlying.any():
            notes.append(f"{outlying.sum():,} speeds far beyond the wheel's range count as missing")
        speed32, friction32 = speed.astype(np.float32), friction.astype(np.float32)
    keep = np.isfinite(speed32) & np.isfinite(friction32)
    if len(paths) > 1 and not keep.any():
        raise InputError(name, "speed and torque have no times in common", "Check the time zones.")
    period_s = usual_step(time_s)
    # A board counts its first sample too, though it can derive no friction from that alone.
    derived = len(time_s) and channels.torque and channels.source is not FRICTION
    origin_s = float(time_s[0]) if derived else None
    if not keep.all():
        time_s, speed32, friction32 = time_s[keep], speed32[keep], friction32[keep]
    steady = channels.steady or reading.steady_state
    return Recording(
        name, time_s, speed32, friction32, period_s, channels.clock, tuple(notes), steady, origin_s
    )


def _motor(reading: Reading, period_s: float | None) -> _Motor:
    columns = reading.friction, reading.motor_torque, reading.motor_current
    if reading.coast_down and (any(columns) or reading.steady_state):
        raise InputError("--coast-down", "uses no torque column", "Drop one of the options.")
    if reading.motor_current and (reading.friction or reading.motor_torque):
        problem = "takes the place of --friction and --motor-torque"
        raise InputError("--motor-current", problem, "Drop one of the options.")
    inertia, constant = reading.inertia, reading.torque_constant
    return _Motor(
        quantity(inertia, Kind.INERTIA, "--inertia") if inertia else None,
        quantity(constant, Kind.TORQUE_CONSTANT, "--torque-constant") if constant else None,
        reading.torque_timing,
        period_s,
    )


def _require_derivable(name: str, channels: Channels, motor: _Motor, reading: Reading) -> None:
    if reading.steady_state or (channels.torque and channels.source is FRICTION):
        return
    if channels.steady:
        raise InputError(
            name,
            f"has no time column, and {channels.source.name} shows friction only at a steady speed",
            "If each row is at one, give --steady-state. Otherwise choose a column with --time.",
        )
    if motor.inertia_kg_m2 is None:
        source = channels.source.name if channels.torque else "a coast-down"
        raise InputError(
            name,
            f"has no friction column, and to derive friction from {source} takes the inertia",
            "Give it, as in --inertia '0.004 kg m^2', or choose a column with --friction.",
        )


def _samples(
    name: str, channels: Channels, motor: _Motor, steady_state: bool
) -> tuple[Reals, Reals, Reals, list[str]]:
    speeds, torques, inertia = channels.speed, channels.torque, motor.inertia_kg_m2 or 0.0
    if torques is None:
        if (coast := from_coast_down(speeds, inertia)) is None:
            return np.zeros(0), np.zeros(0), np.zeros(0), ["the speed has no long, steady fall"]
        time_s, speed, friction = coast
        fall = f"{abs(speed[0]):.3g} to {abs(speed[-1]):.3g} rad/s in {np.ptp(time_s):.3g} s"
        return time_s, speed, friction, [f"friction is from the coast-down, {fall}"]
    time_s, speed, recorded = torques.time_s, values_at(speeds, torques.time_s), torques.values
    notes = []
    if (stale := _stale(speed, recorded)).any():
        speed = np.where(stale, np.nan, speed)
        notes.append(f"{stale.sum():,} stale repeats of one sample count as missing")
    source = channels.source
    constant = (motor.torque_constant_mNm_A or 1.0) if source is CURRENT else 1.0
    if source is CURRENT:
        notes.append(f"motor torque is the current times {constant:.4g} mNm/A")
    if source is FRICTION or steady_state:
        if source is not FRICTION:
            notes.append("friction is the motor torque that holds each speed")
        speed, friction, signs = signed_friction(name, speed, constant * recorded)
        return time_s, speed, friction, notes + signs
    require_signed_motor(name, source.name, time_s, speed, constant * recorded, inertia)
    drive = Drive(time_s, speed, recorded, constant, inertia)
    friction, side = from_motor(drive, motor.timing, motor.period_s)
    notes.append(f"friction is motor torque less inertia times the acceleration {side} it")
    return time_s, speed, friction, notes


def _changes(channel: Channel) -> Channel:
    fresh = np.diff(channel.values, prepend=np.nan) != 0
    return Channel(channel.time_s[fresh], channel.values[fresh])


def _out_of_range(speed: Reals) -> Flags:
    """Bursts that leap out of the usual range and back, as fill values do.

    They would sway the settings that are guessed from a file, and a long one would cost a verdict.
    """
    size, outlying = np.abs(speed), np.zeros(len(speed), bool)
    usual = np.quantile(size[:: 1 + len(size) // 100_000], 0.95)
    bursts = np.flatnonzero(np.diff(size > 1.5 * usual, prepend=False, append=False)).reshape(-1, 2)
    for start, end in bursts[bursts[:, 1] - bursts[:, 0] > GLITCH_RUN]:
        leaps = [abs(speed[at] - speed[at - 1]) for at in (start, end) if 0 < at < len(speed)]
        outlying[start:end] = min(leaps, default=0) > size[start:end].max() / 2
    return outlying


def _stale(speed: Reals, torque: Reals) -> Flags:
    """Where a turning wheel's two channels stand still for far longer than is usual for them."""
    same = (np.diff(speed, prepend=np.nan) == 0) & (np.diff(torque, prepend=np.nan) == 0)
    same &= speed != 0
    if np.count_nonzero(same) < _STALE_SAMPLES:
        return np.zeros(len(same), bool)
    lengths = np.diff(np.flatnonzero(~same), append=len(same))
    longest = max(_STALE_SAMPLES, 10 * np.quantile(lengths, 0.9))
    return np.asarray(same & np.repeat(lengths > longest, lengths))


def read_series(
    files: Sequence[Labelled], reading: Reading = AS_WRITTEN, period_s: float | None = None
) -> tuple[list[Series], float]:
    """The series in order, and their period: by default, that of the typical file."""
    logging.getLogger("safehold").info("Reading %d series", len(files))
    recordings = [read_recording(one.paths, reading, monitor_period_s=period_s) for one in files]
    _log_notes(recordings)
    if period_s is None:
        period_s = float(
            f"{np.quantile([r.period_s for r in recordings], 0.5, method='lower'):.6g}"
        )
    # Each recording is let go as its series is made, so that memory holds the samples only once.
    recordings.reverse()
    return [recordings.pop().series(period_s, one.label) for one in files], period_s


def _log_notes(recordings: Sequence[Recording]) -> None:
    """Each kind of note once, since a fleet's files are much alike."""
    kinds: dict[str, list[tuple[str, str]]] = {}
    for recording in recordings:
        for note in recording.notes:
            kinds.setdefault(re.sub(r"\d[\d,.]*", "", note), []).append((recording.name, note))
    for (name, note), *others in kinds.values():
        more = f" (and the like in {len(others):,} more)" if others else ""
        logging.getLogger("safehold").info("%s: %s%s", printable(name), note, more)
