"""What `classify` and `friction` find in one recording, window by window."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from safehold_offline.model.obligation import Reals
from safehold_offline.wheel.batch import estimate
from safehold_offline.wheel.recording import Recording
from safehold_runtime.friction import Features, Settings
from safehold_runtime.functions import Floats

LEAPT = (
    "the speed leapt where friction did not follow, and stayed there, "
    "so the tachometer was wrong before or after"
)


@dataclass(frozen=True)
class Answer:
    """Friction is None where it is not observable, and the label where the model cannot tell."""

    reason: str
    dry_mNm: float | None = None
    viscous_mNm_s_per_rad: float | None = None
    label: str | None = None
    certified: bool = False


@dataclass(frozen=True, eq=False)
class Stretch:
    """One window of a recording."""

    start: str | float  # its first and last period, as the file writes times
    end: str | float
    start_s: float
    features: Features
    cuts_s: Reals  # from its start
    jumps_mNm: Floats
    answer: Answer


@dataclass(frozen=True, eq=False)
class Analysis:
    name: str
    answer: Answer  # for the whole recording
    windows: tuple[Stretch, ...] = ()
    shown: Stretch | None = None  # the window that the answer rests on, or the most telling one
    settings: Settings | None = None
    notes: tuple[str, ...] = ()
    labelled: bool = False  # by a model, and not only measured


def shortest(value: object) -> float:
    """A float32 by the fewest digits that give it back."""
    return float(str(value))


def turning_speeds(speed_rad_s: Floats, dead_band_rad_s: float) -> Floats:
    """Medians of blocks, so that a noisy tachometer does not pass for a varied speed."""
    speed = np.abs(speed_rad_s)
    speed = speed[speed > dead_band_rad_s]
    size = int(np.clip(len(speed) // 32, 1, 63))
    return np.asarray(np.median(speed[: len(speed) // size * size].reshape(-1, size), axis=1))


def why_no_friction(dry: float, viscous: float, speeds: Floats | Reals, error: float) -> str | None:
    """Friction only ever slows a wheel, so a fit that is below zero at any speed is of none."""
    low, high = float(speeds.min()), float(speeds.max())
    at_low, at_high = dry + viscous * low, dry + viscous * high
    if min(at_low, at_high) >= -2 * error:
        return None
    course = "is below zero at every speed"
    if max(at_low, at_high) > 0:
        way = "falls" if viscous < 0 else "rises"
        course = f"{way} with speed and changes sign at {-dry / viscous:.3g} rad/s"
    return (
        f"the torque {course}, so it would drive the wheel and is not friction: the fit runs from "
        f"{at_low:.3g} mNm at {low:.3g} rad/s to {at_high:.3g} mNm at {high:.3g} rad/s"
    )


def counts_of(settings: Settings, features: Features, histogram: Floats) -> Floats:
    """As whole numbers of jumps. A histogram's bin holds a share of them all."""
    return np.asarray(np.rint(histogram * max(np.float32(features.jumps), settings.least_jumps)))


def stretches(
    recording: Recording, settings: Settings, judge: Callable[[Features, Floats], Answer]
) -> Iterator[Stretch]:
    """Each window that has a sample. `judge` is given its features and its speeds."""
    period_s = shortest(settings.period_s)
    for start_s, speed, friction in recording.windows(period_s, int(settings.window_samples)):
        (window,) = estimate(settings, speed, friction)
        answer = judge(window.features, speed)
        dry, viscous = answer.dry_mNm or 0.0, answer.viscous_mNm_s_per_rad or 0.0
        # A model's thresholds look only for too much friction, and might call this healthy.
        if answer.label and min(dry, viscous) < 0:
            speeds = turning_speeds(speed, float(settings.dead_band_rad_s))
            if reason := why_no_friction(
                dry, viscous, speeds, float(window.features.dry_error_mNm)
            ):
                answer = Answer(reason)
        yield Stretch(
            start=recording.stamp(start_s),
            end=recording.stamp(start_s + (len(speed) - 1) * period_s),
            start_s=start_s,
            features=window.features,
            cuts_s=window.cuts.astype(float) * period_s,
            jumps_mNm=window.jumps_mNm,
            answer=answer,
        )
