"""Fixtures for tests on a board."""

import pytest

from safehold_offline.signing import generate_keys, read_private_key, sign_payload
from safehold_runtime.bundle import encode_plan
from safehold_runtime.native.library import CHOICE
from support.firmware import open_rig


@pytest.fixture(scope="session")
def key_files(tmp_path_factory):
    return generate_keys(tmp_path_factory.mktemp("keys") / "flight")


@pytest.fixture(scope="session")
def key(key_files):
    return read_private_key(key_files[0])


@pytest.fixture(scope="session")
def signed(key):
    return lambda plan: sign_payload(encode_plan(plan), plan.counter, key)


@pytest.fixture
def c_core(monkeypatch):
    """For `run` and the bench's Python board. Mark the test with `needs_cc`."""
    monkeypatch.setenv(CHOICE, "c")


@pytest.fixture
def rig(request, key_files, tmp_path):
    """Parametrize it indirectly, with the kinds in support.firmware."""
    with open_rig(request.param, key_files[1], tmp_path) as opened:
        yield opened
