"""Labelled series, and the table of their windows' features that training works on."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from safehold_offline.model.obligation import Reals
from safehold_offline.wheel.batch import Window, estimate
from safehold_runtime.friction import BINS, Settings
from safehold_runtime.functions import Floats
from safehold_runtime.wheel import LABELS, why_undecidable

LEAST_EXAMPLES = 5  # of each class
# For networks C and D: the feature that each reads, which also names its files.
HISTOGRAM_OF = {"C": "pulses", "D": "steps"}


def urgency_of(label: str, anomaly: str | None = None) -> int:
    """Zero for a healthy wheel; and if an anomaly is named, for every other."""
    return int(label[1:] or 0) if anomaly in (None, label[0]) else 0


def mean_size(histograms: Floats, bin_width: float = 1.0) -> Reals:
    """Of the jumps in each histogram, or zero if it has none."""
    middles = (np.arange(BINS) + 0.5) * bin_width
    return np.asarray(histograms @ middles / np.maximum(histograms.sum(axis=-1), 1e-12))


class UntrainableError(ValueError):
    """The series cannot give a model. The message says why."""


@dataclass(frozen=True, eq=False)
class Series:
    """Evenly sampled, with NaN where a sample is missing."""

    speed_rad_s: Floats
    friction_mNm: Floats
    label: str

    def windows(self, length: int) -> list["Series"]:
        """Without those that are empty, or a remainder of under half a window."""
        starts = range(0, max(1, len(self.speed_rad_s) - length // 2), length)
        parts = [slice(start, start + length) for start in starts]
        return [
            Series(self.speed_rad_s[part], self.friction_mNm[part], self.label)
            for part in parts
            if len(parts) == 1 or np.isfinite(self.speed_rad_s[part]).any()
        ]


@dataclass(frozen=True, eq=False)
class Examples:
    """One row for each window."""

    windows: tuple[Window, ...]
    labels: NDArray[np.str_]

    @classmethod
    def of(cls, settings: Settings, series: Sequence[Series]) -> "Examples":
        rows = [
            (window, one.label)
            for one in series
            for window in estimate(settings, one.speed_rad_s, one.friction_mNm)
        ]
        return cls(tuple(row[0] for row in rows), np.array([row[1] for row in rows], dtype=str))

    def decidable(self, settings: Settings) -> "Examples":
        """Without the windows on which a board would answer "cannot tell"."""
        keep = [why_undecidable(settings, window.features) is None for window in self.windows]
        return Examples(tuple(compress(self.windows, keep)), self.labels[np.array(keep, bool)])

    def column(self, feature: str) -> NDArray[Any]:
        return np.array([getattr(window.features, feature) for window in self.windows])

    def urgency(self, anomaly: str) -> NDArray[np.int64]:
        """Zero in the rows of every other anomaly."""
        return np.array([urgency_of(label, anomaly) for label in self.labels], np.int64)

    def require_every_class(self) -> None:
        require_every_class(self.labels.tolist(), "windows with enough samples and varied speed")


def require_every_class(labels: Sequence[str], what: str, least: int = LEAST_EXAMPLES) -> None:
    if unknown := sorted(set(labels) - set(LABELS)):
        raise UntrainableError(f"{unknown[0]!r} is not one of the labels {', '.join(LABELS)}")
    if few := [label for label in LABELS if labels.count(label) < least]:
        others = f" (so do {', '.join(few[1:])})" if few[1:] else ""
        raise UntrainableError(
            f"too few examples: class {few[0]} has {labels.count(few[0])} {what}, "
            f"and needs at least {least}{others}"
        )
