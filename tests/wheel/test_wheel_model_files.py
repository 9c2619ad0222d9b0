import re
import shutil
import zlib

import numpy as np
import pytest

from safehold_models.train_wheel import FOLDER
from safehold_offline.networks.onnx_runtime import open_session
from safehold_offline.read.sources import Source
from safehold_offline.read.wheel_model import (
    MAX_HISTOGRAM_BYTES,
    read_training_histograms,
    read_wheel_model,
)
from safehold_runtime.errors import InputError
from safehold_runtime.graph import evaluate


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FOLDER, tmp_path / "wheel")


def test_networks_agree_with_onnxruntime_and_fit_their_histograms():
    source = Source.at(FOLDER / "model.toml")
    parts = read_wheel_model(source).networks, read_training_histograms(source), ("pulses", "steps")
    for network, by_class, name in zip(*parts, strict=True):
        histograms, classes = np.vstack(by_class), np.repeat(range(4), list(map(len, by_class)))
        scores = evaluate(network, histograms)
        assert np.mean(scores.argmax(axis=1) == classes) > 0.97
        assert set(classes) == {0, 1, 2, 3}
        peer = open_session((FOLDER / f"{name}.onnx").read_bytes())
        for row in range(0, len(classes), 50):
            (expected,) = peer.run(None, {"histogram": histograms[row : row + 1]})
            assert scores[row] == pytest.approx(expected[0], abs=1e-3)


@pytest.mark.parametrize(
    ("pattern", "text", "message"),
    [
        ("format = 1", "format = 2", "format"),
        ("bin_mNm =", "bin_mnm =", "Did you mean 'bin_mNm'"),
        ("bin_mNm = .*", "", "settings.bin_mNm: this is missing"),
        ("bin_mNm = .*", "bin_mNm = -1", "bin_mNm must be positive"),
        ("bin_mNm = .*", "bin_mNm = 1e999", "bin_mNm"),
        ("bin_mNm = .*", 'bin_mNm = "wide"', "settings.bin_mNm"),
        ("steps.onnx", "absent.onnx", "absent.onnx: cannot be read"),
    ],
)
def test_a_bad_model_file_names_the_cause(folder, pattern, text, message):
    path = folder / "model.toml"
    path.write_text(re.sub(pattern, text, path.read_text()))
    with pytest.raises(InputError, match=message):
        read_wheel_model(Source.at(path))


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-1],
        lambda data: data + b"x",
        lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:],
        lambda _: b"",
        lambda _: zlib.compress(b""),
        lambda _: zlib.compress(bytes(85)),
        lambda _: zlib.compress(np.float32([4] + [0] * 20).tobytes()),
        lambda _: zlib.compress(np.float32([0] + [np.nan] * 20).tobytes()),
        lambda _: zlib.compress(bytes(84 * (MAX_HISTOGRAM_BYTES // 84 + 1)), 1),
    ],
)
def test_damaged_histograms_are_refused(folder, damage):
    path = folder / "steps.histograms"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"steps\.histograms"):
        read_training_histograms(Source.at(folder / "model.toml"))
