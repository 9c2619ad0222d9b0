"""Compiled code gets what Python passed, is kept on disk, and never outlives its source."""

import fcntl
import os
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

from safehold_offline.model.compiled import kernel

KERNEL = """from safehold_offline.model.compiled import kernel
from safehold_trial.middle import inner

@kernel
def outer() -> int:
    return inner()
"""
MIDDLE = KERNEL.replace("middle import inner", "far import (\n    LIMIT,\n)").replace(
    "outer() -> int:\n    return inner()", "inner() -> int:\n    return LIMIT"
)
NUMBA = "'numba' in __import__('sys').modules"
RUN = f"from safehold_trial.near import outer; print(outer(), {NUMBA})"


def start(program, folder, cache="cache"):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / cache)}
    how = {"cwd": folder, "env": environment, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-B", "-c", program], **how)


def python(*arguments):
    return start(*arguments).communicate()[0]


def test_an_edit_to_any_file_that_is_compiled_in_takes_effect(tmp_path):
    package = tmp_path / "safehold_trial"
    package.mkdir()
    for name, text in {"__init__": "", "near": KERNEL, "middle": MIDDLE}.items():
        (package / f"{name}.py").write_text(text)
    printed = []
    # The second run has read the old limit by the time that the file changes, as in an upgrade.
    upgrade = "import safehold_runtime, time, safehold_trial.far as far; time.sleep(0.05); "
    upgrade += "print('LIMIT = 2', end='', file=open(far.__file__, 'w'), flush=True); "
    for limit, before in ((1, ""), (1, upgrade), (2, ""), (1, "")):
        (package / "far.py").write_text(f"LIMIT = {limit}")
        printed.append(python(before + RUN, tmp_path))
    assert printed == ["1 True\n", "1 True\n", "2 True\n", "1 False\n"]


CORNER = f"""import logging, sys
import numpy as np
from safehold_offline.model.compiled import kernel

logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(message).9s")

@kernel
def corner(square) -> int:
    return square[0, 1]

@kernel
def flat(square) -> int:
    return square.reshape(-1)[1]  # which calls a C function of numba's

def both():
    square = np.arange(4).reshape(2, 2)
    print(corner(square), corner(np.asfortranarray(square)), {NUMBA})
"""
COLD, WARM = "Compiling\nCompiling\n1 1 True\n", "1 1 False\n"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "trial.py").write_text(CORNER)
    return partial(python, "import trial; trial.both()", tmp_path)


def test_code_that_is_for_other_arguments_or_is_damaged_is_compiled_again(run, tmp_path):
    assert run() == COLD
    paths = list(tmp_path.rglob("*.kernel"))
    for spoil in (reversed, lambda both: [b"", both[1][:-1] + b"\xff"]):
        for path, data in zip(paths, spoil([path.read_bytes() for path in paths]), strict=True):
            path.write_bytes(data)
        assert [run(), run()] == [COLD, WARM]


def test_code_that_others_can_write_is_not_run_and_no_lock_is_awaited_for_ever(run, tmp_path):
    run()
    with ExitStack() as stack:
        for path in tmp_path.rglob("*.kernel"):
            path.chmod(0o664)
            fcntl.flock(stack.enter_context(path.with_suffix(".lock").open()), fcntl.LOCK_EX)
        brief = "from safehold_offline.model import compiler; compiler._PATIENCE_S = 0; "
        assert python(brief + run.args[0], tmp_path) == COLD


def test_processes_that_start_together_compile_once(run, tmp_path):
    processes = [start(*run.args) for _ in range(2)]
    printed = "".join(process.communicate()[0] for process in processes)
    assert printed.count("Compiling") == printed.count("1 1") == 2


def test_it_runs_where_nothing_can_be_kept(run):
    assert run("trial.py/cache") == COLD


def test_code_that_needs_numbas_own_functions_gets_them(run, tmp_path):
    program = "import trial; print(trial.flat(trial.np.eye(2) - 3))"
    assert [python(program, tmp_path) for _ in range(2)] == ["Compiling\n-3\n", "-3\n"]


class Mixed(NamedTuple):
    flag: bool
    nothing: None
    table: np.ndarray
    pair: tuple


@kernel
def _weigh(mixed: Mixed, out: np.ndarray) -> tuple[int, float, bool]:
    if mixed.table.size == 0:
        raise ValueError("empty")
    for i in range(mixed.table.shape[0]):
        for j in range(mixed.table.shape[1]):
            out[i, j] = mixed.table[i, j] * mixed.pair[1] + mixed.pair[0]
    return mixed.pair[0] - len(out), mixed.pair[1] / 3, not mixed.flag


GRID = np.arange(24.0).reshape(4, 6)


@pytest.mark.parametrize(
    "mixed",
    [
        Mixed(True, None, GRID, (-(2**40), 0.1)),
        Mixed(False, None, GRID[:1], (7, -0.0)),
        Mixed(False, None, GRID.T, (7, 1e300)),
        Mixed(np.True_, None, GRID.astype(np.int16)[::-1, 1::2], (np.int32(-5), np.float32(3))),
    ],
)
def test_a_kernel_gives_what_its_source_does(mixed):
    ours, theirs = np.zeros((2, *mixed.table.shape))
    result = _weigh(mixed, ours)
    assert result == _weigh.__wrapped__(mixed, theirs) and (ours == theirs).all() and ours.any()
    assert list(map(type, result)) == [int, float, bool]


def test_an_exception_is_not_taken_for_a_result():
    with pytest.raises(RuntimeError, match="_weigh raised"):
        _weigh(Mixed(True, None, GRID[:0], (0, 0.0)), np.zeros((0, 6)))


@pytest.mark.parametrize("table", [[1.0], np.ma.array(GRID), np.array([[None]])])
def test_what_is_no_plain_array_is_refused(table):
    with pytest.raises(TypeError, match="cannot take"):
        _weigh(Mixed(True, None, table, (0, 0.0)), np.zeros((4, 6)))
