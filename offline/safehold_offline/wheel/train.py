"""Labelled series in, the files of a wheel model out; and how well a model does on other series."""

import logging
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from safehold_offline.read.wheel_model import FORMAT
from safehold_offline.wheel.batch import estimate
from safehold_offline.wheel.calibrate import calibrate
from safehold_offline.wheel.classifier import to_onnx, train_network
from safehold_offline.wheel.series import Examples, Series, require_every_class
from safehold_runtime.friction import Settings
from safehold_runtime.functions import Floats
from safehold_runtime.wheel import LABELS, WheelModel, decide

MODEL_FILE = "model.toml"


def train(
    series: Sequence[Series], period_s: float, seed: int = 0, window_samples: int | None = None
) -> dict[str, bytes]:
    """The files of a model's folder, by name. Raises UntrainableError."""
    settings = calibrate(series, period_s, window_samples)
    examples = Examples.of(settings, series).decidable(settings)
    require_every_class(examples.labels.tolist(), "windows with enough samples and varied speed")
    files = {MODEL_FILE: _model_toml(settings)}
    # Network D is asked only when network C has found nothing.
    everything = np.ones(len(examples.labels), dtype=bool)
    for anomaly, name, rows in (
        ("C", "pulses", everything),
        ("D", "steps", examples.urgency("C") == 0),
    ):
        histograms, classes = examples.column(name)[rows], examples.urgency(anomaly)[rows]
        logging.getLogger("safehold").info("Training network %s on %d windows", anomaly, rows.sum())
        files[f"{name}.onnx"] = to_onnx(train_network(histograms, classes, seed))
        files[f"{name}.histograms"] = _packed(histograms, classes)
    return files


def _model_toml(settings: Settings) -> bytes:
    lines = [f"format = {FORMAT}"]
    for name in ("pulses", "steps"):
        lines += ["", f"[{name}]", f'network = "{name}.onnx"', f'histograms = "{name}.histograms"']
    lines += ["", "[settings]"]
    for name, value in settings._asdict().items():
        lines.append(f"{name} = {np.format_float_positional(value, trim='-')}")
    return "\n".join([*lines, ""]).encode()


def _packed(histograms: Floats, classes: NDArray[np.int64]) -> bytes:
    return zlib.compress(np.column_stack((classes, histograms)).astype("<f4").tobytes(), 9)


@dataclass(frozen=True, eq=False)
class Confusion:
    """A row for each true label and a column for each verdict; the last is "cannot tell"."""

    counts: NDArray[np.int64]

    @property
    def sensitivity(self) -> NDArray[np.float64]:
        return np.asarray(np.diag(self.counts) / self.counts.sum(axis=1))

    @property
    def mean_accuracy(self) -> float:
        return float(self.sensitivity.mean())

    @property
    def detected(self) -> float:
        return float(self.counts[1:, 1:-1].sum() / self.counts[1:].sum())

    @property
    def false_alarms(self) -> float:
        return float(self.counts[0, 1:-1].sum() / self.counts[0].sum())


def score(model: WheelModel, series: Iterable[Series]) -> Confusion:
    counts = np.zeros((len(LABELS), len(LABELS) + 1), dtype=np.int64)
    for one in series:
        for window in estimate(model.named, one.speed_rad_s, one.friction_mNm):
            label = decide(model, window.features).label
            counts[LABELS.index(one.label), -1 if label is None else LABELS.index(label)] += 1
    return Confusion(counts)
