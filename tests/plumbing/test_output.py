import errno
import os
from pathlib import Path

import pytest

from safehold_offline.model.evidence import Evidence
from safehold_offline.output import require_free, require_writable, write_files, write_output
from safehold_offline.read.evidence import read_evidence
from safehold_runtime.errors import InputError

OLD = Evidence("barrier", ("a.toml",), {"a.toml": b"old"}, {"step.proof": b"1"})
NEW = Evidence("barrier", ("b.toml",), {"b.toml": b"new"}, {})


def test_new_results_replace_all_of_the_old(tmp_path):
    write_output(tmp_path, OLD, {"bundle.bin": b"old"})
    write_output(tmp_path, NEW)
    assert read_evidence(tmp_path / "evidence") == NEW
    assert {path.name for path in tmp_path.iterdir()} == {"evidence", "safehold-files.json"}


def test_a_full_disk_loses_nothing(tmp_path, monkeypatch):
    write_output(tmp_path, OLD, {"bundle.bin": b"old"})

    def full(path, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(InputError, match="No space"):
        write_output(tmp_path, NEW)
    assert read_evidence(tmp_path / "evidence") == OLD
    assert (tmp_path / "bundle.bin").read_bytes() == b"old"


@pytest.mark.parametrize("used", [False, True])
@pytest.mark.parametrize("name", ["plots", "certificates/own.onnx", "evidence/inputs/notes.txt"])
def test_a_users_own_file_is_not_deleted(tmp_path, used, name):
    if used:
        write_output(tmp_path, OLD, {"certificates/ours.onnx": b"old"})
    write_files({tmp_path / name: b"mine"})
    with pytest.raises(InputError, match=f"{name}: was not written by safehold"):
        write_output(tmp_path, NEW)
    assert (tmp_path / name).read_bytes() == b"mine"
    (tmp_path / name).unlink()
    write_output(tmp_path, NEW)
    assert read_evidence(tmp_path / "evidence") == NEW


@pytest.mark.parametrize("failing", range(8))
def test_a_rename_that_fails_puts_the_old_results_back(tmp_path, monkeypatch, failing):
    write_output(tmp_path, OLD, {"bundle.bin": b"old", "report.html": b"old"})
    rename, calls = Path.replace, iter(range(99))

    def replace(source, target):
        if next(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(InputError, match="No space"):
        write_output(tmp_path, NEW, {"bundle.bin": b"new", "report.html": b"new"})
    assert read_evidence(tmp_path / "evidence") == OLD
    assert {(tmp_path / name).read_bytes() for name in ("bundle.bin", "report.html")} == {b"old"}


def test_what_a_failed_run_left_does_not_take_a_folder(tmp_path):
    (tmp_path / "progress").mkdir()
    write_files({tmp_path / ".staging-1" / "draft": b""})
    require_free(tmp_path)
    write_files({tmp_path / "progress" / "mine": b""})
    with pytest.raises(InputError, match="holds other files"):
        require_free(tmp_path)


def test_no_file_is_replaced_unless_all_can_be_written(tmp_path):
    first = tmp_path / "first"
    first.write_bytes(b"old")
    with pytest.raises(InputError, match="second: cannot be written"):
        write_files({first: b"new", first / "second": b"new"})
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_links_and_pipes_are_written_through(tmp_path):
    file, link, pipe = (tmp_path / name for name in ("file", "link", "pipe"))
    link.symlink_to(file)
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_files({link: b"linked", pipe: b"piped"})
        assert (file.read_bytes(), reader.read()) == (b"linked", b"piped")


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("input", "is an input"),
        ("new/../output", "is named for two outputs"),
        (".", "is a folder"),
        ("input/output", "cannot be written"),
        ("x" * 999, "cannot be written"),
    ],
    ids=range(5),
)
def test_a_file_that_cannot_be_written_is_refused_beforehand(tmp_path, name, problem):
    (tmp_path / "input").touch()
    with pytest.raises(InputError, match=problem):
        require_writable([None, tmp_path / "output", tmp_path / name], [tmp_path / "input"])
