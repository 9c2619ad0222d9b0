"""onnxruntime stores no identifier and reports no usage, whoever imports it in our processes.

Each program runs without the variable that turns that off, and so only where no network is.
"""

import os
import shutil
import subprocess
import sys

import pytest


@pytest.fixture(scope="module")
def no_network():
    for flags in ("-n", "-rn") if shutil.which("unshare") else ():
        if subprocess.run(["unshare", flags, "true"], capture_output=True).returncode == 0:
            return ["unshare", flags]
    pytest.skip("no empty network namespace can be made here")


@pytest.fixture
def left_by(no_network, tmp_path):
    def run(program):
        kept = {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}
        # Nothing else is passed on: onnxruntime also keeps quiet where it finds variables of CI.
        environment = kept | {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
        subprocess.run([*no_network, sys.executable, "-c", program], env=environment, check=True)
        return [path.relative_to(tmp_path) for path in tmp_path.rglob("*")]

    return run


def test_onnxruntime_by_itself_leaves_a_trace(left_by):
    if not left_by("import onnxruntime"):
        pytest.skip("this onnxruntime has no telemetry, so the other tests show nothing")


@pytest.mark.parametrize("part", ["runtime", "offline", "sim", "models"])
def test_an_import_by_a_plant_or_another_package(left_by, part):
    assert not left_by(f"import safehold_{part}, onnxruntime")


def test_our_own_import(left_by):
    assert not left_by("import safehold_offline.networks.reference")


def test_a_worker(left_by):
    assert not left_by(
        "from functools import partial\n"
        "from safehold_offline.jobs.workers import Deadline, Workers\n"
        "with Workers(1) as workers:\n"
        "    assert workers.map([partial(exec, 'import onnxruntime')], Deadline()) == [None]"
    )
