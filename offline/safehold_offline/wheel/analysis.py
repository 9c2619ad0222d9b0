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
        yield Stretch(
            start=recording.stamp(start_s),
            end=recording.stamp(start_s + (len(speed) - 1) * period_s),
            start_s=start_s,
            features=window.features,
            cuts_s=window.cuts.astype(float) * period_s,
            jumps_mNm=window.jumps_mNm,
            answer=judge(window.features, speed),
        )
