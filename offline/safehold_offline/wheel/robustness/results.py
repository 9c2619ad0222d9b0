"""What a sweep found, and the tables that it is reported in."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from safehold_offline.check.claims.regions import REGION_CLASSES
from safehold_offline.model.obligation import Flags
from safehold_offline.model.verdict import Proved
from safehold_offline.wheel.envelopes import PROVED, REFUTED, UNKNOWN
from safehold_offline.wheel.robustness.coverage import Coverage
from safehold_offline.wheel.robustness.own_trials import OwnModel, OwnSubject
from safehold_offline.wheel.robustness.perturbations import PERTURBATIONS, crest, snr_db
from safehold_offline.wheel.robustness.trials import NOT_CONSULTED, Subject, Trials
from safehold_runtime.errors import InputError
from safehold_runtime.graph import evaluate
from safehold_runtime.wheel import LABELS, WheelModel

_CONFIDENCE = 0.95
ALL = "all"
SETTING = ("perturbation", "strength", "snr_db")  # the first columns of most tables
CAVEAT = (
    "An envelope is the range of ten sampled perturbations: it neither holds every perturbed "
    "input nor only those."
)

Row = dict[str, Any]
# The network, the class and its name.
CLASS_NAMES = [
    (s, w, name) for s, names in enumerate(REGION_CLASSES) for w, name in enumerate(names)
]


def clopper_pearson(successes: int, trials: int) -> float:
    """The one-sided lower confidence bound on a probability."""
    if not successes:
        return 0.0
    return float(special.betaincinv(successes, trials - successes + 1, 1 - _CONFIDENCE))


@dataclass(frozen=True, eq=False)
class Study:
    """The inputs of a sweep."""

    model: WheelModel | OwnModel
    files: list[str]  # by series
    windows: int  # in all of them
    subjects: Sequence[Subject | OwnSubject]
    typical_crest: float

    @cached_property
    def classes(self) -> NDArray[np.int64]:
        """By subject and network."""
        return np.array([subject.classes for subject in self.subjects])

    @property
    def labels(self) -> Sequence[str]:
        return self.model.classifier.classes if isinstance(self.model, OwnModel) else LABELS

    @property
    def class_names(self) -> list[tuple[int, int, str]]:
        """As `CLASS_NAMES`."""
        own = isinstance(self.model, OwnModel)
        return [(0, *pair) for pair in enumerate(self.labels)] if own else CLASS_NAMES

    @property
    def allows_gaps(self) -> bool:
        return not isinstance(self.model, OwnModel) or self.model.wheel is not None


def study_of(
    model: WheelModel | OwnModel,
    labels: Path,
    files: Sequence[Sequence[Path]],
    subjects: Sequence[Subject | OwnSubject],
    windows: int,
) -> Study:
    if not subjects:
        problem = f"the model gives none of these {windows:,} windows its listed label"
        own = isinstance(model, OwnModel)
        remedy = "See what `safehold classify` says of the files."
        raise InputError(labels, problem, "Check the order of its classes." if own else remedy)
    logging.getLogger("safehold").info(
        "%d of %d windows are labelled correctly", len(subjects), windows
    )
    names = ["+".join(os.path.relpath(path, labels.parent) for path in one) for one in files]
    typical_crest = float(np.median([crest(subject.samples) for subject in subjects]))
    return Study(model, names, windows, subjects, typical_crest)


@dataclass(frozen=True, eq=False)
class Results:
    study: Study
    fresh: int
    trials: Mapping[str, Trials]  # by perturbation
    regions: Mapping[str, tuple[Coverage, str]]  # by class, with Marabou's opinion

    def rates(self) -> list[Row]:
        rows = []
        for start, trials in self._settings():
            classes = self.study.classes[trials["window"]]
            stages = np.arange(classes.shape[1])
            groups = {name: (classes == w) & (stages == s) for s, w, name in self.study.class_names}
            for name, chosen in (groups | {ALL: classes != NOT_CONSULTED}).items():
                if chosen.any():
                    rows.append(start | {"class": name} | _rates(trials, chosen))
        return rows

    def end_to_end(self) -> list[Row]:
        labels, rows = np.array([subject.label for subject in self.study.subjects]), []
        for start, trials in self._settings():
            for label in (*self.study.labels, ALL):
                chosen = trials[(labels[trials["window"]] == label) | (label == ALL)]
                if count := len(chosen) * self.fresh:
                    row = start | {"label": label, "fresh_perturbations": count}
                    for what in ("label_kept", "alarm_kept"):
                        kept = int(chosen[what].sum())
                        row |= {
                            what: kept / count,
                            f"{what}_lower_95": clopper_pearson(kept, count),
                        }
                    rows.append(row)
        return rows

    def counterexamples(self) -> Iterator[Row]:
        for start, trials in self._settings():
            for stage, network in enumerate(self.study.model.networks):
                names = [name for s, _, name in self.study.class_names if s == stage]
                broken = trials[trials["verdict"][:, stage] == REFUTED]
                all_scores = evaluate(network, broken["counterexample"][:, stage])
                for trial, scores in zip(broken, all_scores, strict=True):
                    subject = self.study.subjects[trial["window"]]
                    scores[subject.classes[stage]] = -np.inf
                    yield start | {
                        "file": self.study.files[subject.series],
                        "first_sample": subject.start,
                        "class": names[subject.classes[stage]],
                        "rival": names[scores.argmax()],
                        "histogram": trial["counterexample"][stage],
                        "lower": trial["lower"][stage],
                        "upper": trial["upper"][stage],
                        "unperturbed": subject.histograms[stage],
                    }

    def coverage(self) -> list[Row]:
        rows = []
        for stage, winner, name in self.study.class_names:
            one, opinion = self.regions[name]
            count = int((self.study.classes[:, stage] == winner).sum())
            covered, published, trimmed = (
                inside / count if count else None
                for inside in (one.covered, one.published_covered, one.trimmed_covered)
            )
            note = opinion if isinstance(one.region, Proved) else one.region.reason
            row = {"class": name, "windows": count, "verdict": one.region.word, "coverage": covered}
            of_study = {
                "published_verdict": one.published_verdict,
                "published_coverage": published,
                "published_trimmed_to": one.trimmed_to,
                "published_proved_coverage": trimmed,
            }
            rows.append(row | {"note": note} | (of_study if one.published_verdict else {}))
        return rows

    def _settings(self) -> Iterator[tuple[Row, Trials]]:
        for name, trials in self.trials.items():
            for strength in np.unique(trials["strength"]).tolist():
                ratio = snr_db(PERTURBATIONS[name], strength, self.study.typical_crest)
                setting = name, strength, None if ratio is None else round(ratio, 1)
                own = trials[trials["strength"] == strength]
                yield dict(zip(SETTING, setting, strict=True)), own


def _rates(trials: Trials, chosen: Flags) -> Row:
    """Of the envelopes chosen, by trial and network. One that is undecided is not proved."""

    def count(column: str, verdict: int) -> int:
        return int((trials[column][chosen] == verdict).sum())

    envelopes = int(chosen.sum())
    return {
        "sampled_envelopes": envelopes,
        "proved": count("verdict", PROVED),
        "refuted": count("verdict", REFUTED),
        "unknown": count("verdict", UNKNOWN),
        "rate": count("verdict", PROVED) / envelopes,
        "rate_box_alone": count("verdict_box_alone", PROVED) / envelopes,
        "detection_rate": count("verdict_detection", PROVED) / envelopes,
    }
