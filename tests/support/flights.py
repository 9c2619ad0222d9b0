"""Scenarios for tests, and the bench's results."""

import json
import time
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

from safehold_offline.signing import read_private_key, sign_payload
from safehold_runtime.bundle import encode_plan
from safehold_sim.bench import fly_scenarios

CRAFT = """plant = "spacecraft"
spacecraft = { inertia_kg_m2 = 40, wheel_inertia_kg_m2 = 0.004, motor_limit_mNm = 100 }
"""
BODY = CRAFT.replace("= 40", "= [40, 50, 60]")

needs_basilisk = pytest.mark.skipif(
    find_spec("Basilisk") is None, reason="the basilisk extra is not installed"
)
PLANTS = ["built-in", pytest.param("basilisk", marks=needs_basilisk)]


@pytest.fixture
def no_plots(monkeypatch):
    """A plot takes longer than a short flight."""
    monkeypatch.setattr("safehold_sim.results.plot.plot_run", lambda *_: b"")
    monkeypatch.setattr("safehold_sim.results.sky.plot_sky", lambda *_: b"")


@pytest.fixture
def skip_ahead(monkeypatch):
    """Moves the ground's clock on by so many seconds, to spare the wait for a silent board."""
    skips = []
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + sum(skips))
    monkeypatch.setattr("safehold_runtime.ground.time", clock)
    return skips.append


def shipped(example, folder="scenarios"):
    return sorted(Path(str(files("safehold_models")), example, folder).glob("*.toml"))


def scenario(folder, text="", name="mine", duration_s=2):
    path = folder / f"{name}.toml"
    path.write_text(f"format = 1\nduration_s = {duration_s}\n{text}")
    return path


def hil(build, out, *arguments):
    return ["hil", build.out, *arguments, "--trust", build.public_key, "--out", out, "--json"]


def fly(build, out, *paths, **options):
    return fly_scenarios(build.out, paths, build.public_key, out=out, **({"jobs": 1} | options))


def sign_again(build, plan):
    """Puts another plan in a copy of a build. The bench checks no proofs, so it flies."""
    bundle = sign_payload(encode_plan(plan), plan.counter, read_private_key(build.key))
    (build.out / "bundle.bin").write_bytes(bundle)


def rows_of(log):
    return [json.loads(line) for line in Path(log).read_text().splitlines()]
