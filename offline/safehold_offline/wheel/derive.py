"""Friction that was not recorded: from motor torque and inertia, or from a coast-down."""

import numpy as np
from scipy.ndimage import median_filter

from safehold_offline.model.obligation import Flags, Reals
from safehold_offline.wheel.telemetry.channels import Channel

_MILLI = 1000.0
_NEAR = 1.5  # periods; samples further apart have a gap between them
_LEAP = 4.0  # times the usual friction
_COAST_BLOCKS = (120, 60, 30, 20)
_COAST_SCATTER = 0.25  # between neighbouring blocks, as a share of the mean deceleration
_COAST_MARGIN = 0.03  # of the fall
_COAST_END = 0.1  # of the first speed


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


def from_motor(time_s: Reals, speed: Reals, motor_mNm: Reals, inertia: float) -> tuple[Reals, str]:
    """Motor torque less inertia times acceleration, and how the two were aligned.

    A torque may be the one that acts until the next sample, since the last one, or at that moment.
    The wrong choice leaves a spike at each change of torque, so the smoothest result is taken.
    """
    steps = np.diff(time_s)
    slopes = np.diff(np.where(_glitches(speed, 0.9), np.nan, speed)) / steps
    slopes[steps > _NEAR * usual_step(time_s)] = np.nan
    after, before = np.append(slopes, np.nan), np.insert(slopes, 0, np.nan)
    choices = {"around": (after + before) / 2, "after": after, "before": before}
    frictions = {name: motor_mNm - _MILLI * inertia * one for name, one in choices.items()}
    # A leap in speed that no motor torque explains has a spike whichever way it is aligned.
    rest = np.fmin(np.abs(frictions["after"][:-1]), np.abs(frictions["before"][1:]))
    usual = np.nanquantile(rest, 0.9) if np.isfinite(rest).any() else np.inf
    leaps = rest > _LEAP * usual
    sound = ~(np.append(leaps, False) | np.insert(leaps, 0, False))

    def roughness(name: str) -> float:
        changes = np.diff(np.where(sound, frictions[name], np.nan))
        return float(np.square(changes[np.isfinite(changes)]).sum())

    best = min(frictions, key=roughness)
    return frictions[best], best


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
