"""Friction that was not recorded: from motor torque and inertia, or from a coast-down."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from safehold_offline.model.obligation import Flags, Reals
from safehold_offline.wheel.telemetry.channels import Channel
from safehold_runtime.monitoring import derived_friction
from safehold_runtime.wheel import friction_factors

_MILLI = 1000.0
_NEAR = 1.5  # periods; samples further apart have a gap between them
_LEAP = 4.0  # times the usual friction
_EVEN = 1e-4  # of a period: times that stray less are taken to be only rounded
_NOISE_BEFORE = 6  # noise in speed roughens a one-sided difference so much more than a centred one
_CLEARLY = 1.3
_COAST_BLOCKS = (120, 60, 30, 20)
_COAST_SCATTER = 0.25  # between neighbouring blocks, as a share of the mean deceleration
_COAST_MARGIN = 0.03  # of the fall
_COAST_END = 0.1  # of the first speed

_Float = TypeVar("_Float", np.float32, np.float64)


def usual_step(time_s: Reals) -> float:
    """The sampling period, whatever the gaps and the jitter."""
    steps = np.diff(time_s)
    if not len(steps):
        return 1.0
    # The lower quartile is still one period when half of the samples are lost.
    low = np.quantile(steps, 0.25, method="lower")
    usual = np.median(steps[steps < 1.9 * low])
    return float(f"{steps[np.abs(steps - usual) <= 0.6 * usual].mean():.7g}")


def values_at(channel: Channel, time_s: Reals) -> Reals:
    """Between two neighbouring samples, on the line through them; in a gap, NaN."""
    if np.array_equal(channel.time_s, time_s):
        return channel.values
    times = channel.time_s
    after = np.searchsorted(times, time_s).clip(max=len(times) - 1)
    near = times[after] - times[(after - 1).clip(min=0)] <= _NEAR * usual_step(times)
    values = np.interp(time_s, times, channel.values, left=np.nan, right=np.nan)
    return np.where(near | (times[after] == time_s), values, np.nan)


@dataclass(frozen=True)
class Drive:
    """What a motor was given: currents in A with their torque constant, or torques in mNm."""

    time_s: Reals
    speed_rad_s: Reals
    readings: Reals
    mNm_per_reading: float
    inertia_kg_m2: float


def from_motor(drive: Drive, timing: str | None, period_s: float | None) -> tuple[Reals, str]:
    """Motor torque less inertia times acceleration, and when each torque was taken to act.

    Where `period_s` is several samples, each friction is the mean over that long before it.
    """
    steps, step_s = np.diff(drive.time_s), usual_step(drive.time_s)
    slopes = np.diff(np.where(_glitches(drive.speed_rad_s, 0.9), np.nan, drive.speed_rad_s)) / steps
    slopes[steps > _NEAR * step_s] = np.nan
    after, before = np.append(slopes, np.nan), np.insert(slopes, 0, np.nan)
    choices = {"around": (after + before) / 2, "after": after, "before": before}
    motor_mNm = drive.mNm_per_reading * drive.readings
    frictions = {x: motor_mNm - _MILLI * drive.inertia_kg_m2 * choices[x] for x in choices}
    timing, every = timing or _likeliest(frictions), max(1, round((period_s or step_s) / step_s))
    if timing == "before":
        return _as_on_board(drive, step_s, every), timing
    return _totals(frictions[timing], every) / every, timing


def _likeliest(frictions: dict[str, Reals]) -> str:
    """The wrong timing leaves a spike at each change of torque. A board's stands until one does."""
    # A leap in speed that no motor torque explains has a spike whichever way it is aligned.
    rest = np.fmin(np.abs(frictions["after"][:-1]), np.abs(frictions["before"][1:]))
    usual = np.nanquantile(rest, 0.9) if np.isfinite(rest).any() else np.inf
    leaps = rest > _LEAP * usual
    sound = ~(np.append(leaps, False) | np.insert(leaps, 0, False))
    changes = {name: np.diff(np.where(sound, one, np.nan)) for name, one in frictions.items()}
    rough = {name: np.square(one[np.isfinite(one)]).sum() for name, one in changes.items()}
    if rough["before"] <= _CLEARLY * min(rough["after"], _NOISE_BEFORE * rough["around"]):
        return "before"
    return min(("around", "after"), key=rough.__getitem__)


def _as_on_board(drive: Drive, step_s: float, every: int) -> Reals:
    """With the board's bits, where the samples are as even as a board's."""
    time_s, speed = drive.time_s, drive.speed_rad_s.astype(np.float32)
    friction = np.full(len(time_s), np.nan)
    if len(time_s) > every:
        gain, inertia = friction_factors(every, step_s, drive.inertia_kg_m2, drive.mNm_per_reading)
        stretches = (time_s[every:] - time_s[:-every]) / (every * step_s)
        inertias = np.where(np.abs(stretches - 1) < _EVEN, inertia, inertia / stretches)
        totals = _totals(drive.readings.astype(np.float32), every)[every:]
        friction[every:] = derived_friction(gain, inertias, totals, speed[every:], speed[:-every])
    gaps = np.diff(time_s, prepend=time_s[:1]) > _NEAR * step_s
    friction[_totals(gaps.astype(float), every) > 0] = np.nan
    return friction


def _totals(values: NDArray[_Float], count: int) -> NDArray[_Float]:
    """Of each value and those before it, added oldest first as a board does."""
    totals = np.full_like(values, np.nan)
    if (length := len(values) - count + 1) > 0:
        totals[count - 1 :] = sum(values[n : n + length] for n in range(count))
    return totals


def _glitches(speed: Reals, quantile: float) -> Flags:
    """Lone samples far off their neighbours' median, as measured by this quantile of the steps."""
    steps = np.abs(np.diff(speed))
    if not np.isfinite(steps).any():
        return np.zeros(len(speed), bool)
    off = np.abs(speed - median_filter(speed, 5, mode="nearest"))
    return np.asarray(off > 8 * np.nanquantile(steps, quantile))


def from_coast_down(speed: Channel, inertia: float) -> tuple[Reals, Reals, Reals] | None:
    """Time, speed and friction along the deepest unbroken fall in speed, if it is a steady one."""
    sound = ~_glitches(speed.values, 0.5)  # not judged by a spin-up, which is far steeper
    if (fall := _deepest_fall(Channel(speed.time_s[sound], speed.values[sound]))) is None:
        return None
    # Noise in speed is far greater in its slope, so blocks grow until each shows a fall.
    for count in _COAST_BLOCKS:
        coast = _blocks(fall, count)
        slowing = -np.diff(np.abs(coast.values)) / np.diff(coast.time_s)
        if len(slowing) < _COAST_BLOCKS[-1] - 1:
            break
        if slowing.min() > 0 and np.abs(np.diff(slowing)).mean() < _COAST_SCATTER * slowing.mean():
            time_s, middle = ((one[1:] + one[:-1]) / 2 for one in (coast.time_s, coast.values))
            return time_s, middle, _MILLI * inertia * slowing * np.sign(middle)
    return None


def _deepest_fall(speed: Channel) -> Channel | None:
    whole = _blocks(speed, 8 * _COAST_BLOCKS[0])
    size = np.abs(whole.values)
    # A coast ends where the speed rises by more than noise explains, reverses, or is not recorded.
    noise = np.median(np.abs(np.diff(size, 2))) if len(size) > 2 else 0.0
    ends = np.diff(size) > 8 * noise + 0.002 * size.max()
    ends |= np.diff(np.sign(whole.values)) != 0
    ends |= np.diff(whole.time_s) > 20 * usual_step(whole.time_s)
    runs = np.split(np.arange(len(size)), np.flatnonzero(ends) + 1)
    run = max(runs, key=lambda run: (size[run].max() - size[run[-1]]) * np.sqrt(len(run)))
    top, bottom = size[run].max(), size[run[-1]]
    # The motor may still act at either end, and stiction near standstill.
    margin = _COAST_MARGIN * (top - bottom) + 3 * noise
    run = run[np.flatnonzero(size[run] >= top - margin)[-1] + 1 :]
    run = run[np.cumsum(size[run] < max(bottom + margin, _COAST_END * top)) == 0]
    if len(run) < 2:
        return None
    inside = (speed.time_s >= whole.time_s[run[0]]) & (speed.time_s <= whole.time_s[run[-1]])
    return Channel(speed.time_s[inside], speed.values[inside])


def _blocks(channel: Channel, count: int) -> Channel:
    """Medians of about this many blocks of samples, which drop-outs do not sway."""
    size = max(1, len(channel.values) // count)
    whole = len(channel.values) // size * size
    values = median_filter(channel.values, 3, mode="nearest")
    time_s, values = (
        np.median(one[:whole].reshape(-1, size), axis=1) for one in (channel.time_s, values)
    )
    return Channel(time_s, values)
