"""Compiled code is kept on disk, and never outlives its source."""

import os
import subprocess
import sys
from functools import partial

import pytest

KERNEL = """from safehold_offline.model.compiled import kernel
from safehold_trial.middle import inner

@kernel
def outer():
    return inner()
"""
MIDDLE = KERNEL.replace("middle import inner", "far import (\n    LIMIT,\n)").replace(
    "outer():\n    return inner()", "inner():\n    return LIMIT"
)
RUN = "from safehold_trial.near import outer; print(outer(), len(outer.stats.cache_hits))"


def python(program, folder, **environment):
    command = [sys.executable, "-B", "-c", program]
    return subprocess.check_output(command, cwd=folder, env=os.environ | environment, text=True)


def test_an_edit_to_any_file_that_is_compiled_in_takes_effect(tmp_path):
    package = tmp_path / "safehold_trial"
    package.mkdir()
    for name, text in {"__init__": "", "near": KERNEL, "middle": MIDDLE}.items():
        (package / f"{name}.py").write_text(text)
    printed = []
    for limit in (1, 2, 1):
        (package / "far.py").write_text(f"LIMIT = {limit}")
        printed.append(python(RUN, tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache")))
    assert printed == ["1 0\n", "2 0\n", "1 1\n"]


CORNER = """import numpy as np
from safehold_offline.model.compiled import kernel

@kernel
def corner(square):
    return square[0, 1]

def both():
    square = np.arange(4).reshape(2, 2)
    print(corner(square), corner(np.asfortranarray(square)), len(corner.stats.cache_hits))
"""


@pytest.mark.parametrize("spoil", [reversed, lambda both: [b"", both[1][:100]]])
def test_code_that_is_for_other_arguments_or_is_damaged_is_compiled_again(tmp_path, spoil):
    (tmp_path / "trial.py").write_text(CORNER)
    run = partial(python, "import trial; trial.both()", tmp_path, NUMBA_CACHE_DIR=str(tmp_path))
    assert run() == "1 1 0\n"
    paths = list(tmp_path.rglob("*.nbc"))
    for path, data in zip(paths, spoil([path.read_bytes() for path in paths]), strict=True):
        path.write_bytes(data)
    assert [run(), run()] == ["1 1 0\n", "1 1 2\n"]


def test_the_estimator_is_set_up_where_no_cache_can_be_written(tmp_path):
    program = """from numba.core.caching import CacheImpl
CacheImpl._locator_classes = []
from safehold_offline.wheel.batch import _compiled
print(_compiled()[0].stats.cache_path)"""
    assert python(program, tmp_path) == "None\n"
