"""A sweep's windows and trials, for a user's own classifier."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from safehold_offline.jobs import Deadline
from safehold_offline.jobs.workers import TIMED_OUT
from safehold_offline.model.verdict import Unknown
from safehold_offline.wheel.batch import estimate
from safehold_offline.wheel.robustness.perturbations import ENVELOPE_SAMPLES
from safehold_offline.wheel.robustness.trials import (
    NOT_CONSULTED,
    Draws,
    Trials,
    decide_trials,
    trial_type,
)
from safehold_offline.wheel.series import Series
from safehold_runtime.classifier import Classifier, feature_vector
from safehold_runtime.functions import Floats
from safehold_runtime.graph import Graph
from safehold_runtime.wheel import WheelModel, decide

_SECONDS_A_JOB = 60.0  # for proofs, after which its other envelopes are unknown


@dataclass(frozen=True, eq=False)
class OwnModel:
    classifier: Classifier
    wheel: WheelModel | None  # whose estimator gives its inputs

    @property
    def networks(self) -> tuple[Graph]:
        return (self.classifier.network,)

    @property
    def window_samples(self) -> int:
        return self.wheel.window_samples if self.wheel else self.classifier.window

    def inputs(self, window: Floats) -> Floats:
        """From a row for each channel. NaN where a board could not tell."""
        if self.wheel is None:
            return window.T.ravel()
        features = next(estimate(self.wheel.named, *window)).features
        inputs = feature_vector(features)[list(self.classifier.sources)]
        return inputs if decide(self.wheel, features).label else inputs * np.float32(np.nan)

    def winner(self, inputs: Floats) -> int | None:
        verdict = self.classifier.verdict(inputs) if np.isfinite(inputs).all() else None
        return verdict[0] if verdict else None


@dataclass(frozen=True, eq=False)
class OwnSubject:
    """A window that the classifier labels correctly."""

    number: int
    series: int
    start: int  # in samples; or among a table's examples, from 1
    label: str
    samples: Floats  # a row for each channel
    histograms: Floats  # one row: the network's inputs
    classes: tuple[int]


Window = tuple[int, int, str, Floats]  # its series, start, label and samples


def windows_of_series(model: OwnModel, series: Iterable[Series]) -> Iterator[Window]:
    for position, one in enumerate(series):
        samples = np.stack((one.speed_rad_s, one.friction_mNm))
        for start in range(0, samples.shape[1], model.window_samples):
            yield position, start, one.label, samples[:, start : start + model.window_samples]


def windows_of_examples(model: OwnModel, rows: Floats, winners: Iterable[int]) -> Iterator[Window]:
    for number, (row, winner) in enumerate(zip(rows, winners, strict=True), 1):
        yield 0, number, model.classifier.classes[winner], row.reshape(model.window_samples, -1).T


def find_own_subjects(model: OwnModel, windows: Iterable[Window]) -> tuple[list[OwnSubject], int]:
    """The correctly labelled windows, and the count of all windows."""
    subjects: list[OwnSubject] = []
    count = 0
    for series, start, label, samples in windows:
        count += 1
        winner = model.winner(inputs := model.inputs(samples))
        if winner is not None and model.classifier.classes[winner] == label:
            where = len(subjects), series, start
            subjects.append(OwnSubject(*where, label, samples, inputs[None], (winner,)))
    return subjects, count


def run_own_trials(
    model: OwnModel, subjects: Sequence[OwnSubject], draws: Draws, deadline: Deadline
) -> Trials | Unknown:
    width = model.classifier.network.inputs
    trials = np.zeros((len(subjects), len(draws.strengths)), trial_type(1, width))
    inputs = np.zeros((*trials.shape, 1, ENVELOPE_SAMPLES, width), np.float32)
    for subject, row, sampled in zip(subjects, trials, inputs, strict=True):
        row["window"], row["strength"] = subject.number, draws.strengths
        drawn, (own,) = (
            draws.of(subject.number, subject.samples, model.window_samples),
            subject.classes,
        )
        for sample, windows in enumerate(drawn):
            for at, given in enumerate(map(model.inputs, windows)):
                if sample < ENVELOPE_SAMPLES:
                    sampled[at, 0, sample] = given
                elif (winner := model.winner(given)) is not None:
                    row["label_kept"][at] += winner == own
                    row["alarm_kept"][at] += (winner == 0) == (own == 0)
    by_trial = inputs.reshape(-1, *inputs.shape[2:])
    classes = np.repeat([subject.classes for subject in subjects], len(draws.strengths), axis=0)
    # An envelope with a sample of which a board could not tell stays unknown.
    classes[~np.isfinite(by_trial).all(axis=(2, 3))] = NOT_CONSULTED
    flat, patience = trials.ravel(), deadline.within(_SECONDS_A_JOB)
    decide_trials(model.networks, flat, by_trial, classes, patience, with_total=False)
    return TIMED_OUT if deadline.passed else flat
