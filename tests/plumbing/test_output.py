import errno
from pathlib import Path

import pytest

from safehold_offline.model.evidence import Evidence
from safehold_offline.output import write_output
from safehold_offline.read.evidence import read_evidence
from safehold_runtime.errors import InputError

OLD = Evidence("barrier", ("a.toml",), {"a.toml": b"old"}, {"step.proof": b"1"})
NEW = Evidence("barrier", ("b.toml",), {"b.toml": b"new"}, {})


def test_new_results_replace_all_of_the_old(tmp_path):
    write_output(tmp_path, OLD, {"bundle.bin": b"old"})
    write_output(tmp_path, NEW)
    assert read_evidence(tmp_path / "evidence") == NEW
    assert [path.name for path in tmp_path.iterdir()] == ["evidence"]


def test_a_full_disk_loses_nothing(tmp_path, monkeypatch):
    write_output(tmp_path, OLD, {"bundle.bin": b"old"})

    def full(path, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(InputError, match="No space"):
        write_output(tmp_path, NEW)
    assert read_evidence(tmp_path / "evidence") == OLD
    assert (tmp_path / "bundle.bin").read_bytes() == b"old"


def test_a_users_own_folder_is_not_replaced(tmp_path):
    (tmp_path / "certificates").mkdir()
    with pytest.raises(InputError, match="not written by safehold"):
        write_output(tmp_path, NEW)
