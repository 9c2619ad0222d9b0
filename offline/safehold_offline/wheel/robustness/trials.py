"""One job of a sweep: some windows, under one perturbation at several strengths."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from safehold_offline.jobs import Deadline
from safehold_offline.jobs.workers import TIMED_OUT
from safehold_offline.model.verdict import Unknown
from safehold_offline.wheel.batch import estimate
from safehold_offline.wheel.envelopes import PROVED, Envelopes, decide_envelopes
from safehold_offline.wheel.robustness.perturbations import (
    ENVELOPE_SAMPLES,
    Perturbation,
    perturbed,
)
from safehold_offline.wheel.series import Series, urgency_of
from safehold_runtime.friction import BINS, Features
from safehold_runtime.functions import Floats
from safehold_runtime.graph import Graph
from safehold_runtime.wheel import WheelModel, decide

NOT_CONSULTED = -1


def trial_type(networks: int, inputs: int) -> np.dtype[np.void]:
    """One record for each window and strength."""
    return np.dtype(
        [
            ("window", "<i4"),
            ("strength", "<f8"),
            ("label_kept", "<i4"),  # of the fresh perturbations
            ("alarm_kept", "<i4"),  # whether there is an anomaly, whichever it is
            ("verdict", "i1", (networks,)),
            ("verdict_box_alone", "i1", (networks,)),
            ("verdict_detection", "i1", (networks,)),
            ("lower", "<f4", (networks, inputs)),
            ("upper", "<f4", (networks, inputs)),
            ("counterexample", "<f4", (networks, inputs)),
        ]
    )


TRIAL = trial_type(2, BINS)  # for network C and then D
Trials = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Subject:
    """A window that the classifier labels correctly."""

    number: int
    series: int  # the position of the series that it is from
    start: int  # in samples
    label: str
    samples: Floats  # a row for speed and one for friction
    histograms: Floats  # C and D

    @property
    def classes(self) -> tuple[int, int]:
        """For each network, the class that it gives, or NOT_CONSULTED."""
        if self.label[0] == "B" or self.label == "A3":
            return NOT_CONSULTED, NOT_CONSULTED
        pulses, steps = (urgency_of(self.label, anomaly) for anomaly in "CD")
        return pulses, NOT_CONSULTED if pulses else steps


@dataclass(frozen=True)
class Draws:
    """How each window is perturbed."""

    perturbation: Perturbation
    strengths: Sequence[float]
    fresh: int  # perturbations at each strength, after those that make the envelope
    seed: int

    def of(self, number: int, window: Floats, window_samples: int) -> Iterator[Floats]:
        """For each sample, this window at each strength."""
        kind, samples = self.perturbation, ENVELOPE_SAMPLES + self.fresh
        random = np.random.default_rng([self.seed, zlib.crc32(kind.name.encode()), number])
        return perturbed(kind, window, window_samples, self.strengths, samples, random)


def find_subjects(model: WheelModel, series: Iterable[Series]) -> tuple[list[Subject], int]:
    """The correctly labelled windows, and the count of all windows."""
    subjects: list[Subject] = []
    windows = 0
    for position, one in enumerate(series):
        for window in estimate(model.named, one.speed_rad_s, one.friction_mNm):
            windows += 1
            if decide(model, window.features).label == one.label:
                part = slice(window.start, window.start + model.window_samples)
                samples = np.stack((one.speed_rad_s[part], one.friction_mNm[part]))
                where = len(subjects), position, window.start
                histograms = np.stack((window.features.pulses, window.features.steps))
                subjects.append(Subject(*where, one.label, samples, histograms))
    return subjects, windows


def sample_trials(
    model: WheelModel, subjects: Sequence[Subject], draws: Draws
) -> tuple[Trials, Floats]:
    """Trials with nothing decided yet, and their histograms by trial, network and sample."""
    trials = np.zeros((len(subjects), len(draws.strengths)), TRIAL)
    histograms = np.zeros((*trials.shape, 2, ENVELOPE_SAMPLES, BINS), np.float32)
    for subject, row, its_histograms in zip(subjects, trials, histograms, strict=True):
        row["window"], row["strength"] = subject.number, draws.strengths
        for sample, at, features in _features(model, subject, draws):
            if sample < ENVELOPE_SAMPLES:
                its_histograms[at, :, sample] = features.pulses, features.steps
            elif (label := decide(model, features).label) is not None:
                row["label_kept"][at] += label == subject.label
                row["alarm_kept"][at] += (label == "N") == (subject.label == "N")
    return trials.ravel(), histograms.reshape(-1, *histograms.shape[2:])


def run_trials(
    model: WheelModel, subjects: Sequence[Subject], draws: Draws, deadline: Deadline
) -> Trials | Unknown:
    trials, histograms = sample_trials(model, subjects, draws)
    classes = np.repeat([subject.classes for subject in subjects], len(draws.strengths), axis=0)
    decide_trials(model.networks, trials, histograms, classes, deadline)
    return TIMED_OUT if deadline.passed else trials


def decide_trials(
    networks: Sequence[Graph],
    trials: Trials,
    inputs: Floats,
    classes: NDArray[np.int64],
    deadline: Deadline,
    *,
    with_total: bool = True,
) -> None:
    """`inputs` are by trial, network and sample, and `classes` by trial and network."""
    for stage, network in enumerate(networks):
        envelopes = Envelopes.around(inputs[:, stage])
        trials["lower"][:, stage], trials["upper"][:, stage] = envelopes.lower, envelopes.upper
        for winner in range(network.outputs):
            rows = np.flatnonzero(classes[:, stage] == winner).astype(np.int32)
            # Each claim follows from the one before, so only what that left is asked again.
            for column, options in (
                ("verdict_box_alone", {"with_total": False}),
                ("verdict", {"with_total": with_total}),
                ("verdict_detection", {"with_total": with_total, "detection": True}),
            ):
                trials[column][classes[:, stage] == winner, stage] = PROVED
                found = decide_envelopes(network, winner, envelopes.take(rows), deadline, **options)
                trials[column][rows, stage] = found.verdicts
                if column == "verdict":
                    trials["counterexample"][rows, stage] = found.counterexamples
                rows = rows[found.verdicts != PROVED]


def _features(
    model: WheelModel, subject: Subject, draws: Draws
) -> Iterator[tuple[int, int, Features]]:
    """The sample, the strength's position and what the estimator finds."""
    drawn = draws.of(subject.number, subject.samples, model.window_samples)
    needs_envelope = subject.classes[0] != NOT_CONSULTED
    for sample, windows in enumerate(drawn):
        if needs_envelope or sample >= ENVELOPE_SAMPLES:
            for at, window in enumerate(windows):
                yield sample, at, next(estimate(model.named, *window)).features
