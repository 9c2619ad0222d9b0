"""Series in, the files of a wheel model out: from labelled series, or from healthy ones alone."""

import logging
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from safehold_offline.networks.export import to_onnx
from safehold_offline.read.sources import Source
from safehold_offline.read.wheel_model import FORMAT, MODEL_FILE, read_wheel_model
from safehold_offline.wheel.calibrate import calibrate
from safehold_offline.wheel.inject import Baseline, inject, inject_all, learn_baseline
from safehold_offline.wheel.score import Confusion, score
from safehold_offline.wheel.series import (
    HISTOGRAM_OF,
    LEAST_EXAMPLES,
    Examples,
    Series,
    UntrainableError,
    require_every_class,
)
from safehold_runtime.friction import Settings
from safehold_runtime.functions import Floats
from safehold_runtime.wheel import LABELS, MAX_WINDOW_SAMPLES, WheelModel

_LEAST_WINDOW = 100
_LEAST_HEALTHY_WINDOWS = 8
_WINDOWS_OF_FEW_SERIES = 30
_INJECTED_SAMPLES = 1_600_000  # of each class
_INJECTED_WINDOWS = 30, 200  # the same, at least and at most

_log = logging.getLogger("safehold")


@dataclass(frozen=True)
class Choices:
    """What the user states. All else comes from the data."""

    window_samples: int | None = None
    fixed: Mapping[str, float] = field(default_factory=dict)  # fields of `Settings`, by name
    held_out: float = 0.2  # the share of each class that is kept for the test
    seed: int = 0


FROM_DATA = Choices()


@dataclass(frozen=True, eq=False)
class Trained:
    files: dict[str, bytes]  # of the model's folder, by name
    model: WheelModel
    tested: Confusion  # on windows that training never saw
    training_windows: int
    baseline: Baseline | None = None  # if the anomalies were injected
    set_aside: int = 0  # healthy windows that were unusual, or too steady


def train(
    series: Sequence[Series],
    period_s: float,
    choices: Choices = FROM_DATA,
    test: Sequence[Series] | None = None,
) -> Trained:
    """With `test`, nothing is held out. Raises UntrainableError."""
    length = _window(choices, _typical_length(series))
    labels = [window.label for one in series for window in one.windows(length)]
    what = "series" if len(labels) == len(series) else "windows"
    require_every_class(labels, what, LEAST_EXAMPLES + (test is None))
    if test is None:
        training, test = _split(series, length, choices)
    else:
        training = [window for one in series for window in one.windows(length)]
    settings = calibrate(training, period_s, length, choices.fixed)
    files, model = _fit(settings, training, choices.seed, "given")
    return Trained(files, model, score(model, test), len(training))


def train_healthy(
    series: Sequence[Series], period_s: float, choices: Choices = FROM_DATA
) -> Trained:
    """The series are mostly healthy, whatever their labels. Raises UntrainableError.

    The test's row N is the held-out telemetry as recorded. Its other rows are simulated.
    """
    typical = _typical_length(series)
    if len(series) < _LEAST_HEALTHY_WINDOWS:
        typical = min(typical, sum(len(s.speed_rad_s) for s in series) // _WINDOWS_OF_FEW_SERIES)
    length = _window(choices, typical)
    series = [replace(one, label="N") for one in series if len(one.speed_rad_s)]
    if (count := sum(len(one.windows(length)) for one in series)) < _LEAST_HEALTHY_WINDOWS:
        raise UntrainableError(
            f"too few examples: there are {count} windows of {length:,} samples, "
            f"and it takes {_LEAST_HEALTHY_WINDOWS}"
        )
    recorded, test = _split(series, length, choices)
    baseline, usual = learn_baseline(recorded, period_s, length, choices.fixed)
    _log.info("Injecting simulated anomalies into %d healthy windows", len(usual))
    count = int(np.clip(_INJECTED_SAMPLES // length, *_INJECTED_WINDOWS))
    random = np.random.default_rng(choices.seed)
    # Without these, a network could learn to tell simulated jumps from recorded ones.
    remade = [inject(baseline, usual[n % len(usual)], "N", random) for n in range(count // 2)]
    training = [*usual, *remade, *inject_all(baseline, usual, count, choices.seed)]
    settings = calibrate(training, period_s, length, choices.fixed)
    # A fault may enlarge the wheel's own jumps, or bring larger ones beside them.
    training += inject_all(baseline, usual, count // 3, choices.seed + 2, beside=True)
    files, model = _fit(settings, training, choices.seed, "injected")
    injected = inject_all(baseline, test, min(count, len(test)), choices.seed + 1)
    tested = score(model, chain(test, injected))
    return Trained(files, model, tested, len(usual), baseline, len(recorded) - len(usual))


def _typical_length(series: Sequence[Series]) -> int:
    return int(np.median([len(one.speed_rad_s) for one in series] or [0]))


def _window(choices: Choices, typical: int) -> int:
    length = choices.window_samples
    length = min(typical, MAX_WINDOW_SAMPLES) if length is None else length
    if not _LEAST_WINDOW <= length <= MAX_WINDOW_SAMPLES:
        raise UntrainableError(
            f"a window would have {length:,} samples, "
            f"and must have {_LEAST_WINDOW} to {MAX_WINDOW_SAMPLES:,}"
        )
    return length


def _split(
    series: Sequence[Series], length: int, choices: Choices
) -> tuple[list[Series], list[Series]]:
    """Windows to train on, and to test on.

    Windows of one series resemble each other, so whole series are held out, as far as possible.
    """
    random = np.random.default_rng(choices.seed)
    training: list[Series] = []
    test: list[Series] = []
    for label in LABELS:
        own = [one.windows(length) for one in series if one.label == label]
        order = random.permutation(len(own))
        windows = [window for row in order for window in own[row]]
        if not windows:
            continue
        most = len(windows) - 1
        cut = np.clip(round(len(windows) * (1 - choices.held_out)), LEAST_EXAMPLES, most)
        ends = np.cumsum([len(own[row]) for row in order])
        ends = ends[(ends >= LEAST_EXAMPLES) & (ends <= most) & (abs(ends - cut) <= most / 10)]
        cut = ends[np.abs(ends - cut).argmin()] if len(ends) else cut
        training += windows[:cut]
        test += windows[cut:]
    return training, test


def _fit(
    settings: Settings, windows: Sequence[Series], seed: int, labels: str
) -> tuple[dict[str, bytes], WheelModel]:
    # torch is slow to load, and bad input should be refused quickly.
    from safehold_offline.wheel.classifier import train_network

    examples = Examples.of(settings, windows).decidable(settings)
    examples.require_every_class()
    files = {MODEL_FILE: _model_toml(settings, labels)}
    # Network D is asked only when network C has found nothing.
    asked = {"C": np.ones(len(examples.labels), bool), "D": examples.urgency("C") == 0}
    for anomaly, rows in asked.items():
        name = HISTOGRAM_OF[anomaly]
        histograms, classes = examples.column(name)[rows], examples.urgency(anomaly)[rows]
        _log.info("Training network %s on %d windows", anomaly, rows.sum())
        network = train_network(histograms, classes, seed)
        files[f"{name}.onnx"] = to_onnx(network, "histogram", "scores")
        files[f"{name}.histograms"] = _packed(histograms, classes)
    # What is tested is what a mission will read.
    return files, read_wheel_model(Source(MODEL_FILE, None, dict(files)))


def _model_toml(settings: Settings, labels: str) -> bytes:
    lines = [f"format = {FORMAT}", f'labels = "{labels}"']
    for name in HISTOGRAM_OF.values():
        lines += ["", f"[{name}]", f'network = "{name}.onnx"', f'histograms = "{name}.histograms"']
    lines += ["", "[settings]"]
    for name, value in settings._asdict().items():
        lines.append(f"{name} = {np.format_float_positional(value, trim='-')}")
    return "\n".join([*lines, ""]).encode()


def _packed(histograms: Floats, classes: NDArray[np.int64]) -> bytes:
    return zlib.compress(np.column_stack((classes, histograms)).astype("<f4").tobytes(), 9)
