"""How a model's verdicts compare with the labels of series that it was not trained on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from safehold_offline.wheel.batch import estimate
from safehold_offline.wheel.series import Series
from safehold_runtime.wheel import LABELS, WheelModel, decide

Groups = Mapping[str, tuple[str, ...]]

GROUPINGS: dict[str, Groups] = {
    "overall": {"healthy": LABELS[:1], "anomaly": LABELS[1:]},
    "type": {kind: tuple(one for one in LABELS if one[0] == kind) for kind in "ABCD"},
    "urgency": {level: tuple(one for one in LABELS if one[1:] == level) for level in "123"},
    "class": {label: (label,) for label in LABELS},
}


@dataclass(frozen=True)
class Rates:
    """Of a group of classes. A verdict is right if it is in the group. None: no such case."""

    windows: int
    sensitivity: float | None
    positive_predictive_value: float | None


@dataclass(frozen=True, eq=False)
class Confusion:
    """A row for each true label and a column for each verdict; the last is "cannot tell"."""

    counts: NDArray[np.int64]

    @property
    def mean_accuracy(self) -> float:
        """The mean sensitivity of the classes that have examples."""
        totals = self.counts.sum(axis=1)
        return float(np.mean(np.diag(self.counts)[totals > 0] / totals[totals > 0]))

    @property
    def detected(self) -> float | None:
        return _share(self.counts[1:, 1:-1].sum(), self.counts[1:].sum())

    @property
    def false_alarms(self) -> float | None:
        return _share(self.counts[0, 1:-1].sum(), self.counts[0].sum())

    def rates(self, groups: Groups) -> dict[str, Rates]:
        found = {}
        for name, labels in groups.items():
            own = [LABELS.index(label) for label in labels]
            right, true = self.counts[np.ix_(own, own)].sum(), int(self.counts[own].sum())
            found[name] = Rates(true, _share(right, true), _share(right, self.counts[:, own].sum()))
        return found


def _share(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None


def score(model: WheelModel, series: Iterable[Series]) -> Confusion:
    counts = np.zeros((len(LABELS), len(LABELS) + 1), dtype=np.int64)
    for whole in series:
        for one in whole.windows(model.window_samples):
            windows = estimate(model.named, one.speed_rad_s, one.friction_mNm)
            label = next((decide(model, window.features).label for window in windows), None)
            counts[LABELS.index(one.label), -1 if label is None else LABELS.index(label)] += 1
    return Confusion(counts)
