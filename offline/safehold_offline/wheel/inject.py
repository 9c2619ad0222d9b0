"""Learns a wheel's baseline from mostly healthy windows, and injects anomalies A to D into them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress, pairwise

import numpy as np
from numpy.random import Generator

from safehold_offline.model.obligation import Flags, Reals
from safehold_offline.wheel.batch import Window, estimate
from safehold_offline.wheel.guess import unlabelled_settings
from safehold_offline.wheel.series import (
    HISTOGRAM_OF,
    LEAST_EXAMPLES,
    Examples,
    Series,
    UntrainableError,
    mean_size,
    urgency_of,
)
from safehold_offline.wheel.simulate import Fleet, pulses, steps
from safehold_runtime.friction import Settings
from safehold_runtime.wheel import LABELS

# Urgency 1 of A or B adds this many healthy standard deviations, or this share if that is more.
_DEVIATIONS, _LEAST_SHARE = 6.0, 0.1
_RISES = (0.0, 1.0, 2.0, 3.0)  # by urgency, in units of that
_GROWTHS = (1.0, 2.0, 3.0, 4.0)  # of pulses and steps, by urgency, in units of the healthy size
_LEAST_JUMP = 4.0  # times the noise
_LEAST_EVENTS = 8.0  # of an injected anomaly, in a window
_UNUSUAL = 4.0  # robust standard deviations
_NORMAL_MAD = 0.6745  # the median absolute deviation of a standard normal variable


@dataclass(frozen=True, eq=False)
class Baseline:
    settings: Settings
    dry_mNm: float
    viscous_mNm_s_rad: float
    dry_rise_mNm: float  # at urgency 1
    viscous_rise_mNm_s_rad: float
    pulse_mNm: float
    step_mNm: float
    pulses: float  # in a window
    steps: float
    pulse_lasts: tuple[float, float]  # samples

    def levels(self) -> dict[str, list[float]]:
        """The healthy value of what each anomaly changes, and then that of each urgency."""
        viscous, rise = self.viscous_mNm_s_rad, self.viscous_rise_mNm_s_rad
        return {
            "A_dry_mNm": [self.dry_mNm + times * self.dry_rise_mNm for times in _RISES],
            "B_viscous_mNm_s_per_rad": [viscous + times * rise for times in _RISES],
            "C_pulse_mNm": [times * self.pulse_mNm for times in _GROWTHS],
            "D_step_mNm": [times * self.step_mNm for times in _GROWTHS],
        }


def learn_baseline(
    windows: Sequence[Series], period_s: float, length: int, fixed: Mapping[str, float]
) -> tuple[Baseline, list[Series]]:
    """With it, the windows that it describes: those with varied speed and nothing unusual."""
    settings = unlabelled_settings(windows, period_s, length, fixed)
    found = Examples.of(settings, windows)
    dry, viscous = found.column("dry_mNm"), found.column("viscous_mNm_s_rad")
    usable = found.column("dry_error_mNm") < 0.03 * np.abs(dry)
    usable &= found.column("speed_range_rad_s") > 3 * settings.dead_band_rad_s
    usable &= found.column("samples") > np.median(found.column("samples")) / 3
    _require_enough(usable, "have enough samples and varied speed")
    histograms = [found.column(name) for name in HISTOGRAM_OF.values()]
    sizes = [mean_size(one, float(settings.bin_mNm)) for one in histograms]
    least_jump = _LEAST_JUMP * float(settings.noise_mNm)
    usual = usable & ~_is_unusual(dry, usable) & ~_is_unusual(viscous, usable)
    for size in sizes:
        usual &= size < 1.6 * max(np.median(size[usable]), least_jump)
    _require_enough(usual, "look alike")

    divisors = np.maximum(found.column("jumps"), settings.least_jumps)[usual]
    pulse_count, step_count = ((one[usual].sum(axis=1) * divisors).mean() for one in histograms)
    pulse_mNm, step_mNm = (max(float(np.median(one[usual])), least_jump) for one in sizes)
    typical_speed = float(np.nanmedian(np.abs(np.concatenate([w.speed_rad_s for w in windows]))))
    dry, viscous = dry[usual].astype(np.float64), viscous[usual].astype(np.float64)
    friction = abs(dry.mean()) + abs(viscous.mean()) * typical_speed
    turning_speed = max(typical_speed, float(settings.dead_band_rad_s))
    baseline = Baseline(
        settings,
        dry_mNm=float(dry.mean()),
        viscous_mNm_s_rad=float(viscous.mean()),
        dry_rise_mNm=_rise(dry, 0.1 * friction),
        viscous_rise_mNm_s_rad=_rise(viscous, 0.1 * friction / turning_speed),
        pulse_mNm=pulse_mNm,
        step_mNm=step_mNm,
        pulses=float(pulse_count),
        steps=float(step_count),
        pulse_lasts=_pulse_lengths(settings, list(compress(found.windows, usual))),
    )
    return baseline, list(compress(windows, usual))


def _require_enough(kept: Flags, what: str) -> None:
    if kept.sum() < LEAST_EXAMPLES:
        raise UntrainableError(
            f"too few examples: {kept.sum()} of the {len(kept)} windows for training {what}, "
            f"and it takes {LEAST_EXAMPLES}"
        )


def _is_unusual(values: Reals, usable: Flags) -> Flags:
    middle = np.median(values[usable])
    spread = np.median(np.abs(values[usable] - middle)) / _NORMAL_MAD
    return np.asarray(np.abs(values - middle) > max(_UNUSUAL * spread, 0.05 * abs(middle)))


def _rise(values: Reals, least_level: float) -> float:
    # A few windows understate the spread of those to come.
    spread = values.std(ddof=1) * (1 + 3 / len(values))
    return float(max(_DEVIATIONS * spread, _LEAST_SHARE * max(abs(values.mean()), least_level)))


def _pulse_lengths(settings: Settings, windows: Sequence[Window]) -> tuple[float, float]:
    """From each rise that the next jump undoes. With none, a share of the window."""
    lengths: list[float] = []
    for window in windows:
        times, sizes = (one[window.jumps_mNm != 0] for one in (window.cuts, window.jumps_mNm))
        undone = np.abs(sizes[1:] + sizes[:-1]) < 0.2 * sizes[:-1]
        lengths += np.diff(times)[undone & (np.diff(times) <= settings.pulse_samples)].tolist()
    if len(lengths) < len(windows):
        most = float(settings.pulse_samples)
        return max(3.0, 0.2 * most), max(6.0, 0.6 * most)
    shortest, longest = np.quantile(lengths, (0.05, 0.9))
    return float(shortest), float(longest)


def inject_all(
    baseline: Baseline, windows: Sequence[Series], per_class: int, seed: int, beside: bool = False
) -> Iterator[Series]:
    """This many examples of each anomaly, made from each window in turn."""
    random = np.random.default_rng(seed)
    for row in np.resize(random.permutation(len(windows)), per_class).tolist():
        for label in LABELS[1:]:
            yield inject(baseline, windows[row], label, random, beside)


def inject(
    baseline: Baseline, healthy: Series, label: str, random: Generator, beside: bool = False
) -> Series:
    """The recorded speed and noise stay. Simulated jumps replace the wheel's own, or go beside."""
    speed = healthy.speed_rad_s.astype(np.float64)
    anomaly, urgency = label[0], urgency_of(label)
    if anomaly == "A":
        added = _RISES[urgency] * baseline.dry_rise_mNm * np.sign(speed)
    elif anomaly == "B":
        added = _RISES[urgency] * baseline.viscous_rise_mNm_s_rad * speed
    else:
        level = np.zeros(len(speed)) if beside else -_own_jumps(baseline.settings, healthy)
        for kind in "CD":
            if kind == anomaly or not beside:
                level += _jumps(baseline, kind, urgency_of(label, kind), len(speed), random)
        added = level * np.sign(speed)
    return Series(healthy.speed_rad_s, (healthy.friction_mNm + added).astype(np.float32), label)


@lru_cache(maxsize=1)  # each anomaly is injected into one window in turn
def _own_jumps(settings: Settings, series: Series) -> Reals:
    """How far each segment's dry friction is from the window's."""
    (window,) = estimate(settings, series.speed_rad_s, series.friction_mNm)
    speed, features = series.speed_rad_s.astype(np.float64), window.features
    rest = series.friction_mNm * np.sign(speed) - features.viscous_mNm_s_rad * np.abs(speed)
    rest[~(np.abs(speed) > settings.dead_band_rad_s)] = np.nan
    levels = np.zeros(len(rest))
    for start, end in pairwise((0, *window.cuts, len(rest))):
        segment = rest[start:end]
        if len(seen := segment[np.isfinite(segment)]):
            levels[start:end] = np.median(seen) - features.dry_mNm
    return levels


def _jumps(baseline: Baseline, kind: str, urgency: int, length: int, random: Generator) -> Reals:
    """The simulator's pulses or steps, with time counted in samples."""
    count = baseline.pulses if kind == "C" else baseline.steps
    count = max(count, _LEAST_EVENTS if urgency else 0.01) * random.uniform(0.8, 1.25)
    wait = float(baseline.settings.window_samples) / count
    fleet = Fleet(
        duration_s=length,
        pulse_every_s=(0.4 * wait, 1.6 * wait),
        pulse_lasts_s=baseline.pulse_lasts,
        step_every_s=(0.5 * wait, 1.5 * wait),
    )
    shape, size = (pulses, baseline.pulse_mNm) if kind == "C" else (steps, baseline.step_mNm)
    size *= _GROWTHS[urgency] * random.normal(1, fleet.size_spread)
    return size * shape(fleet, random, np.arange(length, dtype=np.float64), 1.0)
