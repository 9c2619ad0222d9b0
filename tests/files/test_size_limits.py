"""Each limit in the manual's table, with a sparse file that is one byte past it."""

import os
from pathlib import Path

import pytest

from safehold_models.examples import copy_example
from safehold_runtime.errors import InputError
from support.wheels import run

MIB = 1 << 20
CERTIFY = "certify mission.toml --out out"


@pytest.mark.parametrize(
    ("example", "file", "limit", "command"),
    [
        ("pointing", "mission.toml", MIB, CERTIFY),
        ("pointing", "axis.toml", MIB, "barrier axis.toml"),
        ("pointing", "modes.toml", MIB, "prove modes.toml"),
        ("pointing", "wheel/model.toml", MIB, CERTIFY),
        ("pointing", "wheel/steps.histograms", 64 * MIB, CERTIFY),
        ("pointing", "controller.onnx", 128 * MIB, CERTIFY),
        ("pointing", "big.vnnlib", 4 * MIB, "verify controller.onnx big.vnnlib"),
        ("pointing", "big.aig", 64 * MIB, "prove big.aig"),
        ("pointing", "big.csv", 2048 * MIB, "friction big.csv"),
        ("pointing", "labels.csv", 64 * MIB, "train labels.csv --out model"),
        ("pointing", "bundle.bin", 4 * MIB, "inspect bundle.bin"),
        ("pointing", "bundle.bin", 4 * MIB, "check ."),
        ("pointing", "key.pem", 64 << 10, f"{CERTIFY} --key key.pem"),
        ("pointing", "evidence/big", 1024 * MIB, "check ."),
        ("cubesat", "pairs.csv", 64 * MIB, CERTIFY),
    ],
)
def test_a_file_past_its_limit_is_refused(example, file, limit, command, tmp_path, monkeypatch):
    monkeypatch.chdir(copy_example(example, tmp_path).parent)
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).touch()
    os.truncate(file, limit + 1)
    with pytest.raises(InputError, match=f"larger than the limit of {limit:,} bytes") as raised:
        run(*command.split())
    assert raised.value.path.endswith(file)
