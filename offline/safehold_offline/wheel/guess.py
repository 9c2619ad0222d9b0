"""Settings for the estimator that follow from a wheel's own series, with no labels."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import ndtri

from safehold_offline.model.obligation import Reals
from safehold_offline.wheel.series import Examples, Series, UntrainableError
from safehold_runtime.friction import BINS, Settings
from safehold_runtime.wheel import require_runnable

LEAST_SAMPLES = 16
_FIRST_SPAN = 8
_SLOW_NOISE = 1.4  # a smaller excess may be due to the jumps alone
_NO_LIMIT = 1e15
_TINY = 1e-12


def changed(settings: Settings, **values: float) -> Settings:
    with np.errstate(over="ignore"):
        return settings._replace(**{name: np.float32(value) for name, value in values.items()})


def runnable(settings: Settings) -> Settings:
    try:
        require_runnable(settings)
    except ValueError as error:
        raise UntrainableError(f"the values give no usable settings: {error}") from error
    return settings


def unlabelled_settings(
    series: Sequence[Series], period_s: float, window: int, fixed: Mapping[str, float]
) -> Settings:
    """Good enough to measure friction and jumps. The thresholds mean nothing."""
    own = {name: fixed[name] for name in ("dead_band_rad_s", "noise_floor_mNm") if name in fixed}
    settings = with_slow_noise(runnable(first_guess(series, period_s, window)), series)
    return runnable(with_jump_scales(runnable(changed(settings, **own)), series))


def first_guess(series: Sequence[Series], period_s: float, window: int) -> Settings:
    """From one least-squares line through each series, jumps and all."""
    rows = [row for one in series if (row := _rough_fit(one)) is not None]
    if not rows:
        raise UntrainableError("the wheel's speed does not vary")
    top, friction, viscous, noise, slew = np.median(rows, axis=0)
    if friction == 0:
        raise UntrainableError("friction is zero most of the time")
    noise = max(noise, 1e-4 * friction)  # simulated data may have none
    spread = max(abs(viscous), 0.1 * friction / top)
    settings = changed(
        Settings._make(np.ones(len(Settings._fields), np.float32)),
        period_s=period_s,
        window_samples=window,
        least_cut_score=11,
        least_jump_score=25,
        dead_band_rad_s=0.03 * top,
        # A glitch that gets through moves the expected friction by no more than noise does,
        # unless the wheel really slews by more than that.
        speed_glitch_rad_s=max(min(3 * noise / spread, 0.03 * top), 2 * slew),
        friction_glitch_mNm=_NO_LIMIT,
        noise_mNm=noise,
        noise_floor_mNm=noise / 2,
        viscous_mNm_s_rad=viscous,
        viscous_spread_mNm_s_rad=spread,
        pulse_samples=max(4, window // 50),
        pulse_mismatch_share=0.05,
        least_speed_range_rad_s=_TINY,
        most_dry_error_mNm=_NO_LIMIT,
        most_viscous_error_mNm_s_rad=_NO_LIMIT,
        a2_mNm=2,
        a3_mNm=3,
        b2_mNm_s_rad=2,
        b3_mNm_s_rad=3,
    )
    return with_span(settings, _FIRST_SPAN)


def _turning(series: Series) -> tuple[float, Reals, Reals] | None:
    """The top speed, and |w| and f * sign(w) where the wheel turns. Glitches do not sway them."""
    present = np.isfinite(series.speed_rad_s) & np.isfinite(series.friction_mNm)
    speed = series.speed_rad_s[present].astype(np.float64)
    if np.count_nonzero(speed) < LEAST_SAMPLES:
        return None
    top = np.quantile(np.abs(speed[speed != 0]), 0.99)
    keep = (np.abs(speed) > 0.05 * top) & (np.abs(speed) <= top)
    x, y = np.abs(speed[keep]), (series.friction_mNm[present] * np.sign(speed))[keep]
    return (float(top), x, y) if len(x) >= LEAST_SAMPLES // 2 and np.ptp(x) > 0 else None


def _rough_fit(series: Series) -> tuple[float, float, float, float, float] | None:
    """Top speed, typical friction, slope, noise, and the change in speed over a period."""
    if (turning := _turning(series)) is None:
        return None
    top, x, y = turning
    slope = np.mean((x - x.mean()) * y) / np.var(x)
    changes = np.abs(np.diff(y - slope * x))
    # The median sees past frequent jumps, but is zero where values are coarsely rounded.
    noises = [
        np.quantile(changes, share) / (ndtri(0.5 + share / 2) * 2**0.5) for share in (0.5, 0.9)
    ]
    noise = noises[0] if noises[0] > noises[1] / 3 else noises[1]
    slew = np.quantile(np.abs(np.diff(x)), 0.95)
    return top, float(np.median(np.abs(y))), float(slope), float(noise), float(slew)


def with_slow_noise(settings: Settings, series: Sequence[Series]) -> Settings:
    """With a floor at the noise that means of a span show, if differences understate that."""
    span, seen = int(settings.span_samples), []
    for _, x, y in filter(None, map(_turning, series)):
        if len(x) >= 4 * span:
            rest = (y - settings.viscous_mNm_s_rad * x)[: len(x) // span * span]
            changes = np.abs(np.diff(rest.reshape(-1, span).mean(axis=1)))
            seen.append(np.median(changes) / ndtri(0.75) * np.sqrt(span / 2))
    if not seen or (noise := float(np.median(seen))) < _SLOW_NOISE * settings.noise_mNm:
        return settings
    return with_span(changed(settings, noise_mNm=noise, noise_floor_mNm=noise), span)


def with_jump_scales(settings: Settings, series: Sequence[Series]) -> Settings:
    """The settings that follow from how large and how frequent jumps are."""
    windows = Examples.of(settings, series).windows
    sizes = np.abs(np.concatenate([window.jumps_mNm for window in windows]))
    noise = float(settings.noise_mNm)
    largest = np.quantile(sizes[sizes > 0], 0.998) if (sizes > 0).any() else noise
    # On a quiet wheel, a slew alone changes friction by more than any jump does.
    slewing = float(settings.viscous_spread_mNm_s_rad) * float(settings.speed_glitch_rad_s)
    return changed(
        settings,
        bin_mNm=largest / (BINS - 1),
        friction_glitch_mNm=max(2 * largest, 10 * noise, 2 * slewing),
        least_jumps=max(1, np.median([window.features.jumps for window in windows]) // 2),
    )


def with_span(settings: Settings, span: int) -> Settings:
    # Three standard deviations of a sum of two jumps, each a difference of two means.
    mismatch = 3 * float(settings.noise_mNm) * np.sqrt(4 / span)
    return changed(settings, span_samples=span, pulse_mismatch_mNm=mismatch)
