"""Runs the real `safehold` command, and finds the reference data."""

import io
import json
import logging
import signal
import subprocess
import sys
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pytest

from safehold_runtime.cli import main

SHARED = Path(__file__).resolve().parents[3] / "shared"
needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="the third-party reference data (../shared) is absent"
)


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def safehold(*arguments, cwd=None, without=()):
    """`without` names packages that cannot be imported in that process."""
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({list(without)!r}));"
        "from safehold_runtime.__main__ import main; main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        timeout=900,
    )
    return Run(done.returncode, done.stdout, done.stderr)


def in_process(*arguments):
    """The same without the cost of starting a process, for a test that is not about that."""
    logger, out, err = logging.getLogger("safehold"), io.StringIO(), io.StringIO()
    with ExitStack() as stack, redirect_stdout(out), redirect_stderr(err):
        stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        stack.callback(logger.setLevel, logger.level)
        stack.enter_context(patch.multiple(logger, handlers=[], propagate=True))
        stack.enter_context(patch.object(sys, "argv", ["safehold", *map(str, arguments)]))
        with pytest.raises(SystemExit) as stop:
            main()
    return Run(stop.value.code or 0, out.getvalue(), err.getvalue())


def assert_bad_input(run, *words):
    assert run.code == 2, run.err
    assert "Traceback" not in run.err
    for word in words:
        assert word in run.err
