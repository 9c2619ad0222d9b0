"""Compiled code is kept on disk, and never outlives its source."""

import os
import subprocess
import sys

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


def test_the_estimator_is_set_up_where_no_cache_can_be_written(tmp_path):
    program = """from numba.core.caching import CacheImpl
CacheImpl._locator_classes = []
from safehold_offline.wheel.batch import _compiled
print(_compiled()[0].stats.cache_path)"""
    assert python(program, tmp_path) == "None\n"
