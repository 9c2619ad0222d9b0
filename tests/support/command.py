"""Runs the real `safehold` command, and finds the reference data."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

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
        "from safehold_runtime.cli import main; main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        timeout=900,
    )
    return Run(done.returncode, done.stdout, done.stderr)


def assert_bad_input(run, *words):
    assert run.code == 2, run.err
    assert "Traceback" not in run.err
    for word in words:
        assert word in run.err
