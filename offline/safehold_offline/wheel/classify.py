"""Labels a recording window by window, as a board would, and says why."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from safehold_offline.jobs import Deadline
from safehold_offline.model.verdict import Proved
from safehold_offline.read.sources import Source
from safehold_offline.read.wheel_model import (
    has_injected_labels,
    read_training_histograms,
    read_wheel_model,
)
from safehold_offline.wheel.analysis import (
    LEAPT,
    Analysis,
    Answer,
    Stretch,
    counts_of,
    shortest,
    stretches,
)
from safehold_offline.wheel.recording import Recording
from safehold_offline.wheel.regions import find_region
from safehold_offline.wheel.series import mean_size, urgency_of
from safehold_runtime.friction import Features, Settings
from safehold_runtime.functions import Floats
from safehold_runtime.wheel import Reason, WheelVerdict, decide

INJECTED = "This model has seen only simulated anomalies, injected into healthy telemetry."
_PROOF_S = 60.0


class Classifier:
    """A trained model. It proves each region that `certify` would fly when a verdict needs it."""

    def __init__(self, folder: Path) -> None:
        source = Source.at(folder)
        self.model = read_wheel_model(source)
        self.injected = has_injected_labels(source)
        self._histograms = read_training_histograms(source)
        self._tried: set[tuple[int, int]] = set()

    def verdict(self, features: Features) -> WheelVerdict:
        verdict = decide(self.model, features)
        if verdict.certified or verdict.label is None:
            return verdict
        self._prove(0, verdict.urgency if verdict.reason is Reason.PULSES else 0)
        if verdict.reason is not Reason.PULSES:
            self._prove(1, verdict.urgency if verdict.reason is Reason.STEPS else 0)
        return decide(self.model, features)

    def answer(self, features: Features) -> Answer:
        verdict = self.verdict(features)
        reason = _reason(self.model.named, verdict)
        if verdict.label is None:
            return Answer(reason)
        dry, viscous = shortest(features.dry_mNm), shortest(features.viscous_mNm_s_rad)
        return Answer(reason, dry, viscous, verdict.label, verdict.certified)

    def _prove(self, network: int, winner: int) -> None:
        if (network, winner) in self._tried:
            return
        self._tried.add((network, winner))
        known, deadline = self._histograms[network][winner], Deadline.after(_PROOF_S)
        found = find_region(self.model.networks[network], winner, known, deadline)
        if isinstance(found, Proved):
            regions = [list(row) for row in self.model.regions]
            regions[network][winner], _ = found.proof
            self.model = replace(self.model, regions=tuple(map(tuple, regions)))


def classify(classifier: Classifier, recording: Recording) -> Analysis:
    """The recording's label is its most urgent window's; of several, the latest one's."""
    model, settings = classifier.model, classifier.model.named
    windows = tuple(stretches(recording, settings, lambda found, _: classifier.answer(found)))
    notes = list(recording.notes)
    if len(recording.time_s) > 1 and abs(recording.period_s / model.period_s - 1) > 0.01:
        notes.append(
            f"it has a sample every {recording.period_s:.4g} s, "
            f"but the model takes one every {model.period_s:.4g} s"
        )
    if not windows:
        answer = Answer("no time has both a speed and a friction")
        return Analysis(recording.name, answer, notes=tuple(notes), labelled=True)
    shown = max(reversed(windows), key=_importance)
    answer = shown.answer
    if len(windows) > 1:
        counts = Counter(one.answer.label or "cannot tell" for one in windows)
        tally = ", ".join(f"{count} {label}" for label, count in counts.most_common())
        where = f"in the window from {shown.start} (of {len(windows)} windows: {tally})"
        answer = replace(answer, reason=f"{answer.reason}, {where}")
    if answer.dry_mNm is not None and not 0.4 < answer.dry_mNm / settings.a1_mNm < 20:
        notes.append("its friction is far from this model's: check the wheel and the units")
    return Analysis(recording.name, answer, windows, shown, settings, tuple(notes), labelled=True)


def _importance(window: Stretch) -> tuple[int, int]:
    label = window.answer.label
    if label is None:
        return -1, window.features.samples
    # "Healthy" is said of every window, so it is certified only if each one's label is.
    return urgency_of(label), label == "N" and not window.answer.certified


def _reason(settings: Settings, verdict: WheelVerdict) -> str:
    features, urgency = verdict.features, verdict.urgency
    dry = f"dry friction {features.dry_mNm:.4g} mNm"
    viscous = f"viscous friction {features.viscous_mNm_s_rad:.4g} mNm s/rad"
    match verdict.reason:
        case Reason.NOTHING_UNUSUAL:
            return (
                f"{dry} is below {settings.a1_mNm:.4g}, {viscous} is below "
                f"{settings.b1_mNm_s_rad:.4g}, and its jumps are usual"
            )
        case Reason.DRY_FRICTION:
            return f"{dry} is at or above {getattr(settings, f'a{urgency}_mNm'):.4g}"
        case Reason.VISCOUS_FRICTION:
            return f"{viscous} is at or above {getattr(settings, f'b{urgency}_mNm_s_rad'):.4g}"
        case Reason.PULSES:
            return _jumps(settings, features, features.pulses, "rises that soon fell back", "C")
        case Reason.STEPS:
            return _jumps(settings, features, features.steps, "lasting steps", "D")
        case Reason.TOO_FEW_SAMPLES:
            return (
                f"too much data is missing: {features.samples:,} usable samples of a window's "
                f"{int(settings.window_samples):,}, and it takes {int(settings.least_samples):,} "
                f"(those slower than {settings.dead_band_rad_s:.3g} rad/s do not count)"
            )
        case Reason.SPEED_TOO_STEADY:
            if features.speed_range_rad_s < settings.least_speed_range_rad_s:
                return (
                    f"speed varied too little: by {features.speed_range_rad_s:.3g} rad/s, "
                    f"and it takes {settings.least_speed_range_rad_s:.3g}"
                )
            return (
                "speed varied too little between jumps and gaps to tell dry from viscous "
                f"friction, with noise of {features.noise_mNm:.2g} mNm"
            )
        case Reason.SPEED_LEAPT:
            return LEAPT
        case Reason.OVERFLOW:
            return "the values are too large to compute with"


def _jumps(settings: Settings, features: Features, histogram: Floats, what: str, name: str) -> str:
    counts = counts_of(settings, features, histogram)
    size = mean_size(counts, float(settings.bin_mNm))
    return f"network {name} flagged {counts.sum():.0f} {what}, of {size:.2g} mNm on average"
