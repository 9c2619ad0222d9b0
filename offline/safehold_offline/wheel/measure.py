"""A recording's dry and viscous friction, with settings taken from the recording itself."""

import math
from functools import partial

import numpy as np

from safehold_offline.model.obligation import Reals
from safehold_offline.wheel.analysis import (
    LEAPT,
    Analysis,
    Answer,
    Stretch,
    shortest,
    stretches,
    turning_speeds,
    why_no_friction,
)
from safehold_offline.wheel.guess import LEAST_SAMPLES, changed, unlabelled_settings
from safehold_offline.wheel.recording import Recording
from safehold_offline.wheel.series import Series, UntrainableError
from safehold_offline.wheel.steady import LEAST_POINTS, Fit, fit_line, turning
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
    if recording.steady:
        return _measure_steady(recording, dead_band_rad_s)
    name, notes, count = recording.name, recording.notes, len(recording.time_s)
    if count <= LEAST_SAMPLES:
        reason = f"too much data is missing: only {count} samples have a speed and a friction"
        if notes and not count:
            return Analysis(name, Answer(notes[0]), notes=notes[1:])
        return Analysis(name, Answer(reason), notes=notes)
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
    fit = Fit(
        shortest(features.dry_mNm),
        shortest(features.viscous_mNm_s_rad),
        float(features.dry_error_mNm),
        float(features.noise_mNm),
        features.samples,
    )
    return _judged(fit, turning_speeds(speed_rad_s, float(settings.dead_band_rad_s)), "samples")


def _measure_steady(recording: Recording, dead_band_rad_s: float | None) -> Analysis:
    speed, friction = turning(recording.speed_rad_s, recording.friction_mNm, dead_band_rad_s)
    notes = recording.notes
    if len(speed) < LEAST_POINTS:
        reason = f"too few rows have a speed and a friction: {len(speed)} of {LEAST_POINTS} needed"
        return Analysis(recording.name, Answer(reason), notes=notes)
    if np.ptp(speed) < _LEAST_RANGE * speed.max():
        return Analysis(recording.name, Answer(_STEADY), notes=notes)
    fit, kept = fit_line(speed, friction)
    if not kept.all():
        notes += (f"rows far off the line of the others are left out: {(~kept).sum():,}",)
    return Analysis(recording.name, _judged(fit, speed[kept], "steady states"), notes=notes)


def _judged(fit: Fit, speeds: Floats | Reals, noun: str) -> Answer:
    if not len(speeds) or np.ptp(speeds) < _LEAST_RANGE * speeds.max():
        return Answer(_STEADY)
    dry, viscous, error = fit.dry_mNm, fit.viscous_mNm_s_rad, fit.dry_error_mNm
    friction = dry + viscous * float(speeds.mean())
    if not math.isfinite(friction + fit.noise_mNm):
        return Answer("the values are too large to compute with")
    if reason := why_no_friction(dry, viscous, speeds, error):
        return Answer(reason)
    span = f"from {speeds.min():.3g} to {speeds.max():.3g} rad/s"
    if not error <= _MOST_ERROR * friction:
        return Answer(
            f"the dry part is uncertain by {error:.2g} mNm, for a friction of {friction:.2g} mNm: "
            f"the noise is {fit.noise_mNm:.2g} mNm, and the speed varied only {span}"
        )
    if friction <= 0 or dry < -_MOST_ERROR * friction:
        return Answer(
            f"the torque does not behave like dry and viscous friction: fitted {span}, "
            f"its line meets zero speed at {dry:.3g} mNm"
        )
    return Answer(f"fitted to {fit.samples:,} {noun} {span}", dry, viscous)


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
