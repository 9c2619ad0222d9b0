"""The examples, certified and signed once for all tests. Copy a build before changing it.

`python -m support.builds EXAMPLE...` makes them ahead of the tests.
"""

import fcntl
import os
import shutil
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from safehold_models.examples import copy_example
from support.command import safehold

BY_HAND = Path(__file__).parents[1] / "by_hand"

# pytest's workers inherit this. A developer can set it, to keep the builds between runs.
if "SAFEHOLD_TEST_BUILDS" not in os.environ:
    _for_this_run = TemporaryDirectory(prefix="safehold-builds-")
    os.environ["SAFEHOLD_TEST_BUILDS"] = _for_this_run.name
_SHARED = Path(os.environ["SAFEHOLD_TEST_BUILDS"]).resolve()


@contextmanager
def shared(name):
    """A path that all of a run's processes know, for this one alone until the block ends."""
    _SHARED.mkdir(parents=True, exist_ok=True)
    with (_SHARED / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield _SHARED / name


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


def copy_by_hand(example, folder):
    """The example as loops and a continuous file, with every number of the proof written out."""
    mission = copy_example(example, folder)
    shutil.copytree(BY_HAND / example, folder, dirs_exist_ok=True)
    return mission


def certified(name):
    example = name.removesuffix("-by-hand")
    # The two forms have the same wheel models and mode logic, whose proofs take longest.
    cache = ("--cache", certified(example).out / "cache") if name != example else ()
    with shared(f"{name}-example") as folder:
        build = Build(folder)
        if not build.key.exists():
            (copy_by_hand if cache else copy_example)(example, folder)
            safehold("keygen", folder / "flight")
            options = "--key", build.key, "--out", build.out, "--jobs", 1, *cache
            run = safehold("certify", build.mission, *options)
            (folder / "certify.log").write_text(run.err + run.out)
    assert (build.out / "bundle.bin").exists(), (build.folder / "certify.log").read_text()
    return build


@pytest.fixture(scope="session")
def pointing_build():
    return certified("pointing")


@pytest.fixture(scope="session")
def three_axis_build():
    return certified("three-axis")


@pytest.fixture(scope="session")
def cubesat_build():
    return certified("cubesat")


@pytest.fixture(scope="session")
def slew_build():
    return certified("slew")


@pytest.fixture(scope="session")
def three_axis_by_hand():
    return certified("three-axis-by-hand")


@pytest.fixture(scope="session")
def cubesat_by_hand():
    return certified("cubesat-by-hand")


@pytest.fixture(scope="session")
def pendulum_build():
    return certified("pendulum")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        certified(name)
