"""What docs/code.md, docs/trust.md and docs/commands.md promise of the code's shape."""

import ast
import json
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

from safehold_offline.check.claims import FAMILIES
from safehold_runtime.verdict import Word

ROOT = Path(__file__).parents[2]
OFFLINE = ROOT / "offline/safehold_offline"
MOST_TRUSTED_LINES = 10_500

LOADED = """
import atexit, json, runpy, sys
ours = lambda: [one.__file__ for name, one in sys.modules.items() if name.startswith("safehold_")]
atexit.register(lambda: print(json.dumps(ours())))
runpy.run_module("safehold_runtime", run_name="__main__")
"""


@pytest.fixture(scope="module")
def nodes():
    paths = [path for package in ROOT.glob("*/safehold_*") for path in package.rglob("*.py")]
    return [(path, node) for path in paths for node in ast.walk(ast.parse(path.read_text()))]


def test_only_the_checker_makes_a_proved(nodes):
    calls = [(path, node.func) for path, node in nodes if isinstance(node, ast.Call)]
    makers = {path for path, called in calls if ast.unparse(called).rpartition(".")[2] == "Proved"}
    assert makers and all(OFFLINE / "check" in path.parents for path in makers)


def test_no_code_compares_a_verdict_with_a_string(nodes):
    compared = [
        f"{path.name}:{node.lineno}"
        for path, node in nodes
        if isinstance(node, ast.Compare | ast.MatchValue)
        for part in ast.walk(node)
        if isinstance(part, ast.Constant) and part.value in list(Word)
    ]
    assert not compared


def test_at_most_five_modules_are_loose():
    assert len([path for path in OFFLINE.glob("*.py") if path.stem != "__init__"]) <= 5


def test_every_name_in_the_manual_imports():
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    names = set(re.findall(r"`(safehold_\w+(?:\.\w+)+)`", manual))
    for module, listed in re.findall(r"from (safehold_[\w.]+) import ([\w, ]+)", manual):
        names |= {f"{module}.{name}" for name in listed.split(", ")}
    assert "safehold_offline.jobs.workers_for" in names
    assert all(pkgutil.resolve_name(name) for name in names)


def test_a_family_is_named_only_in_its_two_modules_and_the_table(nodes):
    """The guard is the exception: the advice and the report's plots are about it."""
    for family in FAMILIES[1:]:
        module = f"safehold_offline.check.claims.{family.name}"
        imports = ((path, node) for path, node in nodes if isinstance(node, ast.ImportFrom))
        users = {path for path, node in imports if node.module == module}
        prover = OFFLINE / f"{family.prover.replace('.', '/')}.py"
        # A sweep proves regions too, outside any mission.
        assert {path for path in users if "robustness" not in path.parts} == {prover}


def test_the_manual_counts_the_lines_that_check_loads(pendulum_build):
    command = [sys.executable, "-c", LOADED, "check", pendulum_build.out]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    paths = {Path(name) for name in json.loads(printed.splitlines()[-1])}
    paths |= {OFFLINE / "model/compiler.py", OFFLINE / "model/clock.py"}  # for the first run alone
    total = sum(len(path.read_text().splitlines()) for path in paths)
    rows = re.findall(r"\| \**([\d,]+)\** \|$", (ROOT / "docs/trust.md").read_text(), re.MULTILINE)
    *parts, stated = (int(row.replace(",", "")) for row in rows)
    assert sum(parts) == stated == round(total, -2)
    assert total <= MOST_TRUSTED_LINES
    assert {path.stem for path in paths if path.parent.name == "claims"} == {
        *("__init__", "claim", "guard", "motor", "modes", "properties", "arrival")
    }
