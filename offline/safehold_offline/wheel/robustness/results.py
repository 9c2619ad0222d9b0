"""What a sweep found, and the tables that it is reported in."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from safehold_offline.check.claims.regions import REGION_CLASSES
from safehold_offline.model.obligation import Flags
from safehold_offline.model.verdict import Proved
from safehold_offline.wheel.envelopes import PROVED, REFUTED, UNKNOWN
from safehold_offline.wheel.robustness.coverage import Coverage
from safehold_offline.wheel.robustness.perturbations import PERTURBATIONS, snr_db
from safehold_offline.wheel.robustness.trials import NOT_CONSULTED, Subject, Trials
from safehold_runtime.graph import evaluate
from safehold_runtime.wheel import LABELS, WheelModel

_CONFIDENCE = 0.95
ALL = "all"
SETTING = ("perturbation", "strength", "snr_db")  # the first columns of most tables
CAVEAT = (
    "An envelope is the range of ten sampled perturbations: it neither holds every perturbed "
    "histogram nor only those."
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

    model: WheelModel
    files: list[str]  # by series
    windows: int  # in all of them
    subjects: list[Subject]
    typical_crest: float

    @cached_property
    def classes(self) -> NDArray[np.int64]:
        """By subject and network."""
        return np.array([subject.classes for subject in self.subjects])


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
            groups = {name: (classes == w) & (np.arange(2) == s) for s, w, name in CLASS_NAMES}
            for name, chosen in (groups | {ALL: classes != NOT_CONSULTED}).items():
                if chosen.any():
                    rows.append(start | {"class": name} | _rates(trials, chosen))
        return rows

    def end_to_end(self) -> list[Row]:
        labels, rows = np.array([subject.label for subject in self.study.subjects]), []
        for start, trials in self._settings():
            for label in (*LABELS, ALL):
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
                broken = trials[trials["verdict"][:, stage] == REFUTED]
                all_scores = evaluate(network, broken["counterexample"][:, stage])
                for trial, scores in zip(broken, all_scores, strict=True):
                    subject, names = self.study.subjects[trial["window"]], REGION_CLASSES[stage]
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
        for stage, winner, name in CLASS_NAMES:
            one, opinion = self.regions[name]
            count = int((self.study.classes[:, stage] == winner).sum())
            covered, published, trimmed = (
                inside / count if count else None
                for inside in (one.covered, one.published_covered, one.trimmed_covered)
            )
            rows.append(
                {
                    "class": name,
                    "windows": count,
                    "verdict": one.region.word,
                    "coverage": covered,
                    "note": opinion if isinstance(one.region, Proved) else one.region.reason,
                    "published_verdict": one.published_verdict,
                    "published_coverage": published,
                    "published_trimmed_to": one.trimmed_to,
                    "published_proved_coverage": trimmed,
                }
            )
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
