"""Derives every setting of the monitor from labelled series, so that no wheel size is built in."""

import logging
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise

import numpy as np
from scipy.special import ndtr

from safehold_offline.model.cores import cores
from safehold_offline.model.obligation import Reals
from safehold_offline.wheel.guess import (
    changed,
    first_guess,
    runnable,
    with_jump_scales,
    with_slow_noise,
    with_span,
)
from safehold_offline.wheel.series import (
    HISTOGRAM_OF,
    Examples,
    Series,
    UntrainableError,
    mean_size,
    require_every_class,
)
from safehold_runtime.friction import MAX_SPAN, Settings
from safehold_runtime.wheel import CLASSES, LABELS

_SEARCH_SAMPLES = 500_000  # of each class
_SEARCH_WINDOWS = 16, 200  # the same, at least and at most
_SPANS = (2, 3, 4, 6, 8, 12, 16, 24, MAX_SPAN)
_CHANCE = 0.1  # a gain this small may be luck, and is no reason to throw data away
_SLIGHT = 0.02
_FALSE_ALARM_COST = 3.0  # against a missed anomaly of urgency 1
_TINY = 1e-12
_THRESHOLD = re.compile("[ab][123]_")


def calibrate(
    series: Sequence[Series], period_s: float, window_samples: int, fixed: Mapping[str, float]
) -> Settings:
    """Each series is at most one window. `fixed` holds the settings that the user has stated."""
    require_every_class([one.label for one in series], "series")
    count = int(np.clip(_SEARCH_SAMPLES // window_samples, *_SEARCH_WINDOWS))
    sample = []
    for label in LABELS:
        own = [one for one in series if one.label == label]
        sample += own[:: -(-len(own) // count)]
    # Stated thresholds wait until the end: among stand-ins they might not be in order.
    estimating = {name: value for name, value in fixed.items() if not _THRESHOLD.match(name)}
    settings = changed(first_guess(sample, period_s, window_samples), **estimating)
    settings = _coordinate_search(runnable(settings), sample, estimating)
    examples = Examples.of(settings, series)
    # Thresholds and limits depend on each other: doubtful windows must not shape the thresholds.
    for _ in range(2):
        settings = _with_decisions(settings, examples.decidable(settings))
    return runnable(changed(settings, **fixed))


def _coordinate_search(
    settings: Settings, series: Sequence[Series], fixed: Mapping[str, float]
) -> Settings:
    """Tries each setting that has no formula in turn, and keeps what separates the classes best."""
    logging.getLogger("safehold").info("Tuning the friction estimator on %d windows", len(series))

    @cache
    def error(candidate: Settings) -> float:
        return _expected_error(Examples.of(candidate, series))

    def best(candidates: list[Settings], slack: float = 0.0) -> Settings:
        """The first that is within this share of the best."""
        candidates = list(dict.fromkeys(changed(one, **fixed) for one in candidates))
        with ThreadPoolExecutor(cores()) as threads:
            least = min(threads.map(error, candidates))
        return next(one for one in candidates if error(one) <= least * (1 + slack))

    def rescaled(candidate: Settings) -> Settings:
        return changed(with_jump_scales(changed(candidate, **fixed), series[::2]), **fixed)

    # A higher floor is for noise that was filtered or held, but frequent jumps can pass for that.
    floors = [with_slow_noise(with_span(settings, span), series[::4]) for span in _SPANS]
    spans = [with_span(settings, span) for span in _SPANS]
    settings = rescaled(settings)
    bands = float(settings.dead_band_rad_s) * np.array([1, 2, 4, 8])
    for _ in range(2):
        # A pulse is told from two steps by being shorter than the usual time between jumps.
        between = float(settings.window_samples / (2 * settings.least_jumps))
        lengths = np.ceil(between * np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1]))
        settings = best([changed(settings, pulse_samples=length) for length in lengths])
        each = [best([_detecting_as(one, settings) for one in way]) for way in (spans, floors)]
        settings = rescaled(best(each, _CHANCE))
        settings = best([changed(settings, least_cut_score=x) for x in (11, 8, 6, 15)])
        settings = best([changed(settings, least_jump_score=x) for x in (25, 18, 35)], _SLIGHT)
        settings = best(
            [changed(settings, pulse_mismatch_share=x) for x in (0.1, 0.02, 0.3)], _SLIGHT
        )
        settings = best([changed(settings, dead_band_rad_s=band) for band in bands], _CHANCE)
    return settings


def _detecting_as(other: Settings, settings: Settings) -> Settings:
    names = "span_samples", "noise_mNm", "noise_floor_mNm", "pulse_mismatch_mNm"
    return changed(settings, **{name: getattr(other, name) for name in names})


def _expected_error(examples: Examples) -> float:
    """If a threshold told each anomaly's neighbouring urgencies apart, and each were Gaussian."""
    measures = {"A": examples.column("dry_mNm"), "B": examples.column("viscous_mNm_s_rad")}
    measures |= {one: mean_size(examples.column(name)) for one, name in HISTOGRAM_OF.items()}
    total = 0.0
    for anomaly, values in measures.items():
        groups = _by_urgency(examples, anomaly, np.nan_to_num(values))
        for low, high in pairwise(groups):
            total += ndtr((low.mean() - high.mean()) / (low.std() + high.std() + _TINY))
    return total


def _by_urgency(examples: Examples, anomaly: str, values: Reals) -> list[Reals]:
    labels = ["N", *(f"{anomaly}{urgency}" for urgency in range(1, CLASSES))]
    return [values[examples.labels == label].astype(np.float64) for label in labels]


def _with_decisions(settings: Settings, examples: Examples) -> Settings:
    examples.require_every_class()
    dry, dry_margin = _thresholds(examples, "A", "dry_mNm")
    viscous, viscous_margin = _thresholds(examples, "B", "viscous_mNm_s_rad")
    return changed(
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
    values = examples.column(feature).astype(np.float64)
    groups = [_without_outliers(one) for one in _by_urgency(examples, anomaly, values)]
    # A wheel with the other of anomalies A and B is one more healthy example, if it looks like one.
    other = np.char.startswith(examples.labels, "B" if anomaly == "A" else "A")
    if abs(np.median(values[other]) - groups[0].mean()) < groups[0].std() / 2:
        groups[0] = _without_outliers(np.concatenate((groups[0], values[other])))
    levels: list[float] = []
    for urgency, (low, high) in enumerate(pairwise(groups), 1):
        gap = high.mean() - low.mean()
        if gap <= 0:
            raise UntrainableError(
                f"{feature} is no higher in class {anomaly}{urgency} than in the class below it"
            )
        spreads = low.std() + _TINY * gap, high.std() + _TINY * gap
        # Halfway to equal spreads, since a few examples show a spread poorly.
        share = (spreads[0] / sum(spreads) + 0.5) / 2
        if urgency == 1:
            share += np.log(_FALSE_ALARM_COST) * spreads[0] * spreads[1] / gap**2
        levels.append(float(low.mean() + np.clip(share, 0.25, 0.75) * gap))
    return levels, levels[0] - float(groups[0].mean())


def _without_outliers(values: Reals) -> Reals:
    """A wrong label or a bad recording leaves outliers, many median absolute deviations away."""
    distance = np.abs(values - np.median(values))
    return np.asarray(values[distance <= 6 * np.median(distance)])
