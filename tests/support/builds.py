"""The examples, certified and signed once for all tests. Copy a build before changing it."""

import fcntl
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.command import safehold


@dataclass(frozen=True)
class Build:
    folder: Path

    @property
    def mission(self):
        return self.folder / "mission.toml"

    @property
    def out(self):
        return self.folder / "build"

    @property
    def key(self):
        return self.folder / "flight.pem"

    @property
    def public_key(self):
        return self.folder / "flight.pub.pem"


def certified(example, tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    # Tests running side by side have sibling folders, and share the build through their parent.
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    # A developer can keep the builds between runs.
    base = Path(os.environ.get("SAFEHOLD_TEST_BUILDS", base))
    base.mkdir(parents=True, exist_ok=True)
    build = Build(base / f"{example}-example")
    with (base / f"{example}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not build.key.exists():
            safehold("init", build.folder, "--example", example)
            safehold("keygen", build.folder / "flight")
            run = safehold("certify", build.mission, "--key", build.key, "--out", build.out)
            (build.folder / "certify.log").write_text(run.err + run.out)
    assert (build.out / "bundle.bin").exists(), (build.folder / "certify.log").read_text()
    return build


@pytest.fixture(scope="session")
def pointing_build(tmp_path_factory):
    return certified("pointing", tmp_path_factory)


@pytest.fixture(scope="session")
def three_axis_build(tmp_path_factory):
    return certified("three-axis", tmp_path_factory)


@pytest.fixture(scope="session")
def cubesat_build(tmp_path_factory):
    return certified("cubesat", tmp_path_factory)


@pytest.fixture(scope="session")
def pendulum_build(tmp_path_factory):
    return certified("pendulum", tmp_path_factory)
