"""Derives every setting of the monitor from labelled series, so that no wheel size is built in."""

import logging
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from safehold_offline.wheel.series import Examples, Series, UntrainableError, require_every_class
from safehold_runtime.friction import BINS, MAX_SPAN, Settings
from safehold_runtime.wheel import CLASSES, LABELS, MAX_WINDOW_SAMPLES, require_runnable

Array = NDArray[np.float64]

_SEARCH_PER_CLASS = 80
_CHANCE = 0.1  # a gain this small may be luck, and is no reason to throw data away
_FALSE_ALARM_COST = 2.0  # against a missed anomaly of urgency 1
_NO_LIMIT = 1e15
_TINY = 1e-12


def calibrate(
    series: Sequence[Series], period_s: float, window_samples: int | None = None
) -> Settings:
    """The window is by default as long as the typical series."""
    require_every_class([one.label for one in series], "series")
    sample = [
        one
        for label in LABELS
        for one in [one for one in series if one.label == label][:_SEARCH_PER_CLASS]
    ]
    typical = int(np.median([len(one.speed_rad_s) for one in series]))
    window = min(typical, MAX_WINDOW_SAMPLES) if window_samples is None else window_samples
    settings = _runnable(_with_span(_first_guess(sample, period_s, window), 8))
    settings = _with_jump_scales(_search(settings, sample), sample)
    examples = Examples.of(settings, series)
    # Thresholds and limits depend on each other: doubtful windows must not shape the thresholds.
    for _ in range(2):
        settings = _with_decisions(settings, examples.decidable(settings))
    return _runnable(settings)


def _changed(settings: Settings, **values: float) -> Settings:
    return settings._replace(**{name: np.float32(value) for name, value in values.items()})


def _runnable(settings: Settings) -> Settings:
    try:
        require_runnable(settings)
    except ValueError as error:
        raise UntrainableError(f"these series give no usable settings: {error}") from error
    return settings


def _first_guess(series: Sequence[Series], period_s: float, window: int) -> Settings:
    """From one straight line through each series, jumps and all."""
    rows = [row for one in series if (row := _rough_fit(one)) is not None]
    if not rows:
        raise UntrainableError("the wheel's speed does not vary in any series")
    top, friction, viscous, noise = np.median(rows, axis=0)
    if friction == 0:
        raise UntrainableError("friction is zero in most series")
    noise = max(noise, 1e-4 * friction)  # simulated data may have none
    spread = max(abs(viscous), 0.1 * friction / top)
    return _changed(
        Settings._make(np.ones(len(Settings._fields), np.float32)),
        period_s=period_s,
        window_samples=window,
        dead_band_rad_s=0.03 * top,
        # A glitch that gets through moves the expected friction by no more than noise does.
        speed_glitch_rad_s=min(3 * noise / spread, 0.03 * top),
        friction_glitch_mNm=_NO_LIMIT,
        noise_mNm=noise,
        noise_floor_mNm=noise / 2,
        viscous_mNm_s_rad=viscous,
        viscous_spread_mNm_s_rad=spread,
        pulse_samples=max(1, window // 50),
        pulse_mismatch_share=0.05,
        least_speed_range_rad_s=_TINY,
        most_dry_error_mNm=_NO_LIMIT,
        most_viscous_error_mNm_s_rad=_NO_LIMIT,
        a2_mNm=2,
        a3_mNm=3,
        b2_mNm_s_rad=2,
        b3_mNm_s_rad=3,
    )


def _rough_fit(series: Series) -> tuple[float, float, float, float] | None:
    """Top speed, typical friction, slope and noise, in ways that glitches do not sway."""
    present = np.isfinite(series.speed_rad_s) & np.isfinite(series.friction_mNm)
    speed = series.speed_rad_s[present].astype(np.float64)
    if len(speed) < 4 * MAX_SPAN:
        return None
    top = np.quantile(np.abs(speed), 0.99)
    keep = (np.abs(speed) > 0.05 * top) & (np.abs(speed) <= top)
    x, y = np.abs(speed[keep]), (series.friction_mNm[present] * np.sign(speed))[keep]
    if len(x) < 2 * MAX_SPAN or np.ptp(x) == 0:
        return None
    slope = np.mean((x - x.mean()) * y) / np.var(x)
    # Nine tenths of a normal variable lie within 1.645 standard deviations.
    noise = np.quantile(np.abs(np.diff(y - slope * x)), 0.9) / (1.645 * np.sqrt(2))
    return float(top), float(np.median(np.abs(y))), float(slope), float(noise)


def _with_jump_scales(settings: Settings, series: Sequence[Series]) -> Settings:
    """The settings that follow from how large and how frequent jumps are."""
    windows = Examples.of(settings, series).windows
    sizes = np.abs(np.concatenate([window.jumps_mNm for window in windows]))
    noise = float(settings.noise_mNm)
    largest = np.quantile(sizes[sizes > 0], 0.998) if (sizes > 0).any() else noise
    return _changed(
        settings,
        bin_mNm=largest / (BINS - 1),
        friction_glitch_mNm=max(2 * largest, 10 * noise),
        least_jumps=max(1, np.median([window.features.jumps for window in windows]) // 2),
    )


def _usual_wait(settings: Settings) -> float:
    """Samples between jumps. A pulse is told from two steps by being shorter than this."""
    return float(settings.window_samples / (2 * settings.least_jumps))


def _with_span(settings: Settings, span: int) -> Settings:
    # Three standard deviations of a sum of two jumps, each a difference of two means.
    mismatch = 3 * float(settings.noise_mNm) * np.sqrt(4 / span)
    return _changed(settings, span_samples=span, pulse_mismatch_mNm=mismatch)


def _search(settings: Settings, series: Sequence[Series]) -> Settings:
    """Tries each setting that has no formula in turn, and keeps what parts the classes best."""
    logging.getLogger("safehold").info("Tuning the friction estimator on %d series", len(series))

    @cache
    def confusion(candidate: Settings) -> float:
        return _confusion(Examples.of(candidate, series))

    def best(candidates: list[Settings], slack: float = 0.0) -> Settings:
        """The first that is within this share of the best."""
        least = min(map(confusion, candidates))
        return next(one for one in candidates if confusion(one) <= least * (1 + slack))

    # Differences understate noise that was filtered or held, which a higher floor makes up for.
    noise = float(settings.noise_mNm)
    floors = [
        {"noise_mNm": max(times, 1) * noise, "noise_floor_mNm": times * noise}
        for times in (0.5, 1.5, 2.5, 4, 7)
    ]
    bands = float(settings.dead_band_rad_s) * np.array([1, 2, 4, 8])
    for _ in range(2):
        span = int(settings.span_samples)
        tried = [_with_span(_changed(settings, **floor), span) for floor in floors]
        settings = best([_with_jump_scales(one, series) for one in tried], _CHANCE)
        settings = best([_with_span(settings, span) for span in (3, 4, 6, 8, 12, 16, 24, MAX_SPAN)])
        lengths = np.ceil(_usual_wait(settings) * np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1]))
        settings = best([_changed(settings, pulse_samples=length) for length in lengths])
        settings = best([_changed(settings, pulse_mismatch_share=x) for x in (0.02, 0.1, 0.3)])
        settings = best([_changed(settings, dead_band_rad_s=band) for band in bands], _CHANCE)
    return settings


def _confusion(examples: Examples) -> float:
    """The error to expect if one number told each anomaly's neighbouring urgencies apart."""
    sizes = np.arange(BINS) + 0.5
    measures = {"A": examples.column("dry_mNm"), "B": examples.column("viscous_mNm_s_rad")}
    for anomaly, name in (("C", "pulses"), ("D", "steps")):
        histograms = examples.column(name)
        measures[anomaly] = histograms @ sizes / np.maximum(histograms.sum(axis=1), _TINY)
    total = 0.0
    for anomaly, values in measures.items():
        groups = _by_urgency(examples, anomaly, np.nan_to_num(values))
        for low, high in pairwise(groups):
            total += ndtr((low.mean() - high.mean()) / (low.std() + high.std() + _TINY))
    return total


def _by_urgency(examples: Examples, anomaly: str, values: Array) -> list[Array]:
    labels = ["N", *(f"{anomaly}{urgency}" for urgency in range(1, CLASSES))]
    return [values[examples.labels == label].astype(np.float64) for label in labels]


def _with_decisions(settings: Settings, examples: Examples) -> Settings:
    require_every_class(examples.labels.tolist(), "windows with enough samples and varied speed")
    dry, dry_margin = _thresholds(examples, "A", "dry_mNm")
    viscous, viscous_margin = _thresholds(examples, "B", "viscous_mNm_s_rad")
    return _changed(
        settings,
        **{f"a{urgency}_mNm": level for urgency, level in enumerate(dry, 1)},
        **{f"b{urgency}_mNm_s_rad": level for urgency, level in enumerate(viscous, 1)},
        least_samples=max(1, np.median(examples.column("samples")) // 3),
        least_speed_range_rad_s=np.median(examples.column("speed_range_rad_s")) / 5,
        # The estimate's own error must leave room between a healthy wheel and the first alarm.
        most_dry_error_mNm=dry_margin / 2,
        most_viscous_error_mNm_s_rad=viscous_margin / 2,
    )


def _thresholds(examples: Examples, anomaly: str, feature: str) -> tuple[list[float], float]:
    """Where each urgency begins, and how far the first is from a healthy wheel."""
    groups = [_trimmed(one) for one in _by_urgency(examples, anomaly, examples.column(feature))]
    levels: list[float] = []
    for urgency, (low, high) in enumerate(pairwise(groups), 1):
        gap = high.mean() - low.mean()
        if gap <= 0:
            raise UntrainableError(
                f"{feature} is no higher in class {anomaly}{urgency} than in the class below it"
            )
        spreads = low.std() + _TINY * gap, high.std() + _TINY * gap
        share = spreads[0] / sum(spreads)
        if urgency == 1:
            share += np.log(_FALSE_ALARM_COST) * spreads[0] * spreads[1] / gap**2
        levels.append(float(low.mean() + np.clip(share, 0.25, 0.75) * gap))
    return levels, levels[0] - float(groups[0].mean())


def _trimmed(values: Array) -> Array:
    """Without the far outliers that a wrong label or a bad recording leaves."""
    distance = np.abs(values - np.median(values))
    return np.asarray(values[distance <= 6 * np.median(distance)])
