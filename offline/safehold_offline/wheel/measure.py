"""A recording's dry and viscous friction, with settings taken from the recording itself."""

import math
from functools import partial

import numpy as np

from safehold_offline.wheel.analysis import LEAPT, Analysis, Answer, Stretch, shortest, stretches
from safehold_offline.wheel.guess import LEAST_SAMPLES, changed, unlabelled_settings
from safehold_offline.wheel.recording import Recording
from safehold_offline.wheel.series import Series, UntrainableError
from safehold_runtime.errors import InputError
from safehold_runtime.friction import Features, Settings
from safehold_runtime.functions import Floats
from safehold_runtime.wheel import MAX_WINDOW_SAMPLES

_TREND_SAMPLES, _TREND_WINDOWS = 8000, 200  # by default, at least and at most
_GUESS_PIECES, _GUESS_SAMPLES = 4, 1 << 18
_LEAST_RANGE = 0.15  # of the greatest speed
_MOST_ERROR = 0.1  # of the mean friction
_STEADY = "speed varied too little to tell dry from viscous friction"


def measure(
    recording: Recording, window_s: float | None = None, dead_band_rad_s: float | None = None
) -> Analysis:
    """The answer is for all of the recording; `window_s` only divides its trend."""
    name, notes, count = recording.name, recording.notes, len(recording.time_s)
    if count <= LEAST_SAMPLES:
        reason = f"too much data is missing: only {count} samples have a speed and a friction"
        return Analysis(name, Answer(notes[0] if notes and not count else reason))
    periods = int(min(np.ptp(recording.time_s) / recording.period_s, 2.0**40)) + 2
    length = math.ceil(periods / np.clip(count // _TREND_SAMPLES, 1, _TREND_WINDOWS))
    if window_s is not None:
        length = round(min(window_s / recording.period_s, periods))
        if not 2 * LEAST_SAMPLES <= length <= MAX_WINDOW_SAMPLES:
            problem = f"--window must be {2 * LEAST_SAMPLES} to {MAX_WINDOW_SAMPLES:,} samples"
            raise InputError(name, problem, f"This file has one every {recording.period_s:g} s.")
    fixed = {} if dead_band_rad_s is None else {"dead_band_rad_s": dead_band_rad_s}
    try:
        settings = unlabelled_settings(
            _pieces(recording), recording.period_s, min(length, MAX_WINDOW_SAMPLES), fixed
        )
    except UntrainableError as error:
        return Analysis(name, Answer(str(error)), notes=notes)
    judge = partial(_answer, settings)
    windows = tuple(stretches(recording, settings, judge))
    # Long parts see more of the speed's range than the trend's windows do.
    part_length = math.ceil(periods / math.ceil(periods / MAX_WINDOW_SAMPLES))
    parts = list(stretches(recording, changed(settings, window_samples=part_length), judge))
    shown = max(windows, key=_evidence)
    return Analysis(name, _pooled(parts), windows, shown, settings, notes)


def _evidence(window: Stretch) -> tuple[bool, int]:
    return window.answer.dry_mNm is not None, window.features.samples


def _pieces(recording: Recording) -> list[Series]:
    """Enough of the samples, from all over the recording, to show the wheel's scales."""
    count = len(recording.time_s)
    parts = [slice(None)]
    if count > _GUESS_PIECES * _GUESS_SAMPLES:
        starts = np.linspace(0, count - _GUESS_SAMPLES, _GUESS_PIECES).astype(int)
        parts = [slice(start, start + _GUESS_SAMPLES) for start in starts]
    return [Series(recording.speed_rad_s[one], recording.friction_mNm[one], "N") for one in parts]


def _answer(settings: Settings, features: Features, speed_rad_s: Floats) -> Answer:
    if features.leaps:
        return Answer(LEAPT)
    if features.samples < LEAST_SAMPLES:
        return Answer(f"too much data is missing: {features.samples} usable samples")
    speed = np.abs(speed_rad_s)
    speed = speed[speed > settings.dead_band_rad_s]
    # Medians of blocks, so that a noisy tachometer does not pass for a varied speed.
    size = int(np.clip(len(speed) // 32, 1, 63))
    slow = np.median(speed[: len(speed) // size * size].reshape(-1, size), axis=1)
    if not len(slow) or np.ptp(slow) < _LEAST_RANGE * slow.max():
        return Answer(_STEADY)
    dry, viscous = shortest(features.dry_mNm), shortest(features.viscous_mNm_s_rad)
    friction = dry + viscous * float(slow.mean())
    if not math.isfinite(friction + float(features.noise_mNm)):
        return Answer("the values are too large to compute with")
    if not features.dry_error_mNm <= _MOST_ERROR * abs(friction):
        return Answer(f"{_STEADY}, with noise of {features.noise_mNm:.2g} mNm")
    if friction <= 0 or dry < -_MOST_ERROR * friction:
        return Answer(f"the torque does not behave like friction: the fit's dry part is {dry:.3g}")
    fit = f"fitted to {features.samples:,} samples from {slow.min():.3g} to {slow.max():.3g} rad/s"
    return Answer(fit, dry, viscous)


def _pooled(parts: list[Stretch]) -> Answer:
    known = [
        (one.answer.dry_mNm, one.answer.viscous_mNm_s_per_rad, one.features.samples)
        for one in parts
        if one.answer.dry_mNm is not None
    ]
    if len(known) < 2:
        return max(parts, key=_evidence).answer
    table = np.array(known)
    dry, viscous = np.average(table[:, :2], axis=0, weights=table[:, 2]).astype(np.float32)
    return Answer(f"fitted to {table[:, 2].sum():,.0f} samples", shortest(dry), shortest(viscous))
