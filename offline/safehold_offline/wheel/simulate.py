"""Simulated, labelled series of a reaction wheel's speed and friction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from safehold_offline.model.obligation import Reals
from safehold_offline.wheel.series import Series, urgency_of
from safehold_runtime.wheel import LABELS

Range = tuple[float, float]
Levels = tuple[float, float, float, float]  # healthy, then urgency 1 to 3


@dataclass(frozen=True)
class Fleet:
    """The wheels to simulate, and how they are flown. Ranges are drawn from uniformly."""

    period_s: float = 1.0
    duration_s: float = 8000.0
    dry_mNm: Levels = (4.0, 4.48, 5.0, 5.7)
    dry_spread_mNm: float = 0.1
    viscous_mNm_s_rad: Levels = (0.020, 0.0244, 0.029, 0.035)
    viscous_spread_mNm_s_rad: float = 0.0007
    pulse_mNm: Levels = (0.3, 0.6, 0.9, 1.25)
    step_mNm: Levels = (0.25, 0.48, 0.72, 0.9)
    size_spread: float = 0.06  # of pulses and steps between wheels, as a share
    pulse_spread: float = 0.08  # between one wheel's pulses
    pulse_every_s: Range = (200.0, 900.0)
    pulse_lasts_s: Range = (30.0, 90.0)
    step_every_s: Range = (150.0, 450.0)
    quiet_share: float = 0.15  # of wheels whose healthy jumps are rarer, or absent
    speed_rad_s: Range = (30.0, 300.0)
    hold_s: Range = (200.0, 1800.0)
    slew_rad_s2: Range = (0.1, 0.5)
    jitter_share: float = 0.4  # of wheels that a noisy controller drives
    jitter_rad_s: Range = (0.3, 3.0)  # the standard deviation of their true speed
    friction_noise_mNm: Range = (0.04, 0.06)
    speed_noise_rad_s: float = 0.05
    stiction_share: float = 0.25
    stiction_rad_s: float = 3.0
    orbit_s: float = 5700.0
    orbit_swing: float = 0.01  # of viscous friction


@dataclass(frozen=True, eq=False)
class Simulated:
    """A series, and the truth behind it."""

    series: Series
    dry_mNm: Reals
    viscous_mNm_s_rad: float


def simulate_all(
    fleet: Fleet, per_class: int, seed: int, labels: Sequence[str] = LABELS
) -> Iterator[Simulated]:
    return (simulate(fleet, label, seed, n) for n in range(per_class) for label in labels)


def simulate(fleet: Fleet, label: str, seed: int, number: int = 0) -> Simulated:
    random = np.random.default_rng([seed, number, LABELS.index(label)])
    urgency = {anomaly: urgency_of(label, anomaly) for anomaly in "ABCD"}
    time = np.arange(0.0, fleet.duration_s, fleet.period_s)

    activity = max(0.0, random.uniform(-0.5, 1)) if random.random() < fleet.quiet_share else 1.0
    pulse = fleet.pulse_mNm[urgency["C"]] * random.normal(1, fleet.size_spread)
    step = fleet.step_mNm[urgency["D"]] * random.normal(1, fleet.size_spread)
    dry = (
        random.normal(fleet.dry_mNm[urgency["A"]], fleet.dry_spread_mNm)
        + pulse * pulses(fleet, random, time, 1.0 if urgency["C"] else activity)
        + step * steps(fleet, random, time, 1.0 if urgency["D"] else activity)
    )
    viscous = random.normal(fleet.viscous_mNm_s_rad[urgency["B"]], fleet.viscous_spread_mNm_s_rad)

    speed = _manoeuvres(fleet, random, time) + _jitter(fleet, random, len(time))
    sticking = fleet.stiction_share * np.exp(-np.square(speed / fleet.stiction_rad_s))
    warmth = fleet.orbit_swing * np.cos(2 * np.pi * (time / fleet.orbit_s + random.random()))
    friction = np.sign(speed) * dry * (1 + sticking) + speed * viscous * (1 + warmth)
    friction += random.normal(0, random.uniform(*fleet.friction_noise_mNm), len(time))
    speed += random.normal(0, fleet.speed_noise_rad_s, len(time))
    series = Series(speed.astype(np.float32), friction.astype(np.float32), label)
    return Simulated(series, dry, viscous)


def _moments(random: Generator, every_s: Range, end_s: float, share: float) -> Reals:
    """When events happen, if only this share of them does."""
    waits = random.uniform(*every_s, size=int(end_s / every_s[0]) + 2)
    moments: Reals = np.cumsum(waits) - random.random() * waits[0]
    return moments[(moments < end_s) & (random.random(len(moments)) < share)]


def pulses(fleet: Fleet, random: Generator, time: Reals, share: float) -> Reals:
    """In units of the wheel's pulse size."""
    result = np.zeros_like(time)
    for begin in _moments(random, fleet.pulse_every_s, fleet.duration_s, share):
        first, last = np.searchsorted(time, (begin, begin + random.uniform(*fleet.pulse_lasts_s)))
        result[first:last] += random.normal(1, fleet.pulse_spread)
    return result


def steps(fleet: Fleet, random: Generator, time: Reals, share: float) -> Reals:
    """In units of the wheel's step size. The further from zero, the likelier a step back."""
    moments = _moments(random, fleet.step_every_s, fleet.duration_s, share)
    levels = [0.0]
    for size, pull in random.uniform((0.5, -1), (1.5, 1), (len(moments), 2)):
        levels.append(levels[-1] + (size if pull > levels[-1] else -size))
    return np.array(levels)[np.searchsorted(moments, time)]


def _manoeuvres(fleet: Fleet, random: Generator, time: Reals) -> Reals:
    """Holds that drift a little, joined by slews. A third of the slews reverse the wheel."""
    direction = 1 if random.random() < 0.5 else -1
    now, speed = -random.uniform(0, np.mean(fleet.hold_s)), random.uniform(*fleet.speed_rad_s)
    corners = [(now, direction * speed)]
    while now < fleet.duration_s:
        hold = random.uniform(*fleet.hold_s)
        drift = random.uniform(-0.03, 0.03) * fleet.slew_rad_s2[0] * hold
        held = corners[-1][1] + drift
        direction *= -1 if random.random() < 1 / 3 else 1
        target = direction * random.uniform(*fleet.speed_rad_s)
        slew = abs(target - held) / random.uniform(*fleet.slew_rad_s2)
        corners += [(now + hold, held), (now + hold + slew, target)]
        now += hold + slew
    moments, speeds = zip(*corners, strict=True)
    return np.asarray(np.interp(time, moments, speeds))


def _jitter(fleet: Fleet, random: Generator, count: int) -> Reals:
    """A first-order autoregressive process."""
    from scipy.signal import lfilter  # slow to load, and training needs only pulses and steps

    if random.random() >= fleet.jitter_share:
        return np.zeros(count)
    correlation = random.uniform(0, 0.9)
    innovations = random.normal(
        0, random.uniform(*fleet.jitter_rad_s) * np.sqrt(1 - correlation**2), count
    )
    return np.asarray(lfilter([1.0], [1.0, -correlation], innovations))
