"""A wheel model's folder: `model.toml`, two ONNX networks and the histograms they learned from."""

import os
import posixpath
import zlib
from dataclasses import replace
from decimal import Decimal
from typing import Literal

import numpy as np

from safehold_offline.read.fields import Format, for_each
from safehold_offline.read.onnx import read_onnx
from safehold_offline.read.sources import Source
from safehold_offline.read.toml import Table, read_toml
from safehold_runtime.errors import InputError
from safehold_runtime.friction import BINS, Settings
from safehold_runtime.functions import Floats
from safehold_runtime.wheel import CLASSES, WheelModel

FORMAT = 1
MODEL_FILE = "model.toml"
MAX_HISTOGRAM_BYTES = 64 << 20  # packed or not

_RETRAIN = "Restore the file, or train the model again."


class _Classifier(Table):
    network: str
    histograms: str


class _ModelFile(Table):
    format: Format
    labels: Literal["given", "injected"] = "given"  # where the training anomalies came from
    pulses: _Classifier  # anomaly C
    steps: _Classifier  # anomaly D
    settings: dict[str, Decimal]


def _open(source: Source) -> tuple[Source, _ModelFile]:
    """A model is named by its folder, or by the `model.toml` in it."""
    inner = replace(source, name=posixpath.join(source.name, MODEL_FILE))
    if inner.name in source.kept or (source.folder and os.path.isdir(source.path)):  # noqa: PTH112
        source = inner
    return source, read_toml(source, _ModelFile)


def has_injected_labels(source: Source) -> bool:
    """Whether the model has seen only simulated anomalies, injected into healthy telemetry."""
    return _open(source)[1].labels == "injected"


def read_wheel_model(source: Source) -> WheelModel:
    """The model has no regions yet."""
    source, file = _open(source)
    given = for_each(source.path, "settings", file.settings, Settings._fields)
    with np.errstate(over="ignore"):
        settings = np.array(list(map(float, given)), dtype=np.float32)
    pulses, steps = (read_onnx(source.beside(one.network)) for one in (file.pulses, file.steps))
    try:
        return WheelModel(settings, (pulses, steps))
    except ValueError as error:
        raise InputError(source.path, str(error), "Correct it, or train again.") from error


def read_training_histograms(source: Source) -> tuple[list[Floats], ...]:
    """For network C and then D, and for each true class: the histograms, one a row."""
    source, file = _open(source)
    return tuple(_histograms(source.beside(one.histograms)) for one in (file.pulses, file.steps))


def _histograms(source: Source) -> list[Floats]:
    """One zlib stream of little-endian float32 rows, each a class and then the bins."""
    stream = zlib.decompressobj()
    try:
        data = stream.decompress(source.read(MAX_HISTOGRAM_BYTES), MAX_HISTOGRAM_BYTES)
        rows = np.frombuffer(data, dtype="<f4").reshape(-1, 1 + BINS)
    except (zlib.error, ValueError) as error:
        raise InputError(source.path, "is not a whole file of histograms", _RETRAIN) from error
    if not stream.eof or stream.unused_data or not len(rows):
        raise InputError(source.path, "is not a whole file of histograms", _RETRAIN)
    classes, histograms = rows[:, 0], rows[:, 1:].astype(np.float32)
    are_shares = ((histograms >= 0) & (histograms <= 1)).all()
    if not (are_shares and np.isin(classes, range(CLASSES)).all()):
        raise InputError(source.path, "has a class or a bin that is out of range", _RETRAIN)
    return [histograms[classes == one] for one in range(CLASSES)]
