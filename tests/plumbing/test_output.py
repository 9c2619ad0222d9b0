import errno
import os
from itertools import count
from pathlib import Path

import pytest

from safehold_offline.model.evidence import Evidence
from safehold_offline.read.evidence import read_evidence
from safehold_offline.report.output.files import require_writable, write_files
from safehold_offline.report.output.folder import claimed
from safehold_offline.report.output.proofs import proof_folder
from safehold_offline.signing import generate_keys
from safehold_runtime.errors import InputError
from safehold_runtime.writing import write_whole
from support.files import contents, write_output

OLD = Evidence("barrier", ("a.toml",), {"a.toml": b"old"}, {"step.proof": b"1"})
NEW = Evidence("barrier", ("b.toml",), {"b.toml": b"new"}, {})


def test_new_results_replace_all_of_the_old(tmp_path):
    write_output(tmp_path, OLD, {"payload.bin": b"old", "report.html": b"old"})
    with proof_folder(tmp_path) as folder:
        folder.write(NEW)
    assert read_evidence(tmp_path / "evidence") == NEW
    assert {path.name for path in tmp_path.iterdir()} == {"evidence", "safehold-files.json"}


def test_a_full_disk_loses_nothing(tmp_path, monkeypatch):
    write_output(tmp_path, OLD, {"bundle.bin": b"old"})
    before = contents(tmp_path)

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    for write in (
        lambda: write_output(tmp_path, NEW),
        lambda: write_files({tmp_path / "bundle.bin": b"new"}),
        lambda: write_whole(tmp_path / "bundle.bin", b"new"),
        lambda: generate_keys(tmp_path / "key"),
    ):
        with pytest.raises(InputError, match="No space"):
            write()
        assert contents(tmp_path) == before


@pytest.mark.parametrize("used", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        *("plots", "certificates/own.onnx", "evidence/inputs/notes.txt", "plots/.hidden"),
        *("report.html", "junit.xml", "bundle.bin", "payload.bin"),
    ],
)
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


@pytest.mark.parametrize("failing", range(9))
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
    with claimed(tmp_path) as folder:
        folder.require_empty()
        write_files({tmp_path / "progress" / "mine": b""})
        with pytest.raises(InputError, match="holds other files"):
            folder.require_empty()


def test_a_file_that_the_user_has_changed_is_the_users(tmp_path):
    write_output(tmp_path, OLD, {"report.html": b"ours"})
    (tmp_path / "report.html").write_bytes(b"ours, with notes")
    with pytest.raises(InputError, match="has changed since"):
        write_output(tmp_path, NEW, {"report.html": b"new"})
    with proof_folder(tmp_path) as folder:  # which writes no report
        folder.write(NEW)
    assert (tmp_path / "report.html").read_bytes() == b"ours, with notes"


FLOWN = {"runs/healthy.jsonl": b'{"format":1,"simulated_plant":"system"}', "runs/notes": b"mine"}
SIGNED = {"bundle.bin": b"signed", "payload.bin": b"old", "report.html": b"old"}


def signed_and_flown(folder):
    write_output(folder, OLD, SIGNED)
    write_files({folder / name: data for name, data in FLOWN.items()})
    return contents(folder)


@pytest.mark.parametrize("new", [{}, {"payload.bin": b"new"}], ids=["failed", "unsigned"])
def test_a_signed_build_that_none_replaces_is_kept_whole(tmp_path, new):
    before = signed_and_flown(tmp_path)
    write_output(tmp_path, NEW, new)
    (kept,) = (tmp_path / "earlier").iterdir()
    assert contents(kept) == before
    assert not {"bundle.bin", "runs", "report.html"} & {path.name for path in tmp_path.iterdir()}


def test_flights_stay_only_beside_the_bundle_that_they_flew(tmp_path):
    before = signed_and_flown(tmp_path)
    write_output(tmp_path, OLD, {"payload.bin": b"old"})
    assert {"bundle.bin", *FLOWN} <= {
        x for x, data in contents(tmp_path).items() if data == before[x]
    }
    write_output(tmp_path, NEW, {"payload.bin": b"new", "bundle.bin": b"signed anew"})
    (kept,) = (tmp_path / "earlier").iterdir()
    assert contents(kept) == FLOWN and not (tmp_path / "runs").exists()


@pytest.mark.parametrize("new", [{}, dict.fromkeys(SIGNED, b"new")], ids=["failed", "signed"])
def test_the_next_run_finishes_what_a_killed_one_began(tmp_path, new):
    def killed_at(rename, folder):
        if not (child := os.fork()):
            real, calls = Path.replace, count()
            Path.replace = lambda *paths: os._exit(9) if next(calls) == rename else real(*paths)
            try:
                write_output(folder, NEW, new)
            finally:
                os._exit(0)
        return os.waitpid(child, 0)[1] != 0

    before = signed_and_flown(tmp_path / "whole")
    write_output(tmp_path / "whole", NEW, new)
    for rename in count():
        signed_and_flown(folder := tmp_path / str(rename))
        if not killed_at(rename, folder):
            break
        if (folder / "bundle.bin").exists():
            assert read_evidence(folder / "evidence") == OLD
        with proof_folder(folder, certifying=True):
            pass
        assert contents(folder) == (contents(tmp_path / "whole") if rename else before)
    assert rename > 6


def test_one_run_at_a_time_writes_to_a_folder(tmp_path):
    with proof_folder(tmp_path), pytest.raises(InputError, match="in use by another run"):
        write_output(tmp_path, NEW)
    write_output(tmp_path, NEW)


def test_a_journal_cannot_move_files_outside_its_folder(tmp_path):
    write_files({tmp_path / "out/.safehold-staging/moves.json": b'[["../mine", "plots"]]'})
    (tmp_path / "mine").touch()
    with pytest.raises(InputError, match="is damaged"):
        write_output(tmp_path / "out", NEW)
    assert (tmp_path / "mine").exists()


def test_no_file_is_replaced_unless_all_can_be_written(tmp_path):
    first = tmp_path / "first"
    first.write_bytes(b"old")
    with pytest.raises(InputError, match="second: cannot be written"):
        write_files({first: b"new", first / "second": b"new"})
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_the_longest_name_can_be_replaced(tmp_path):
    path = tmp_path / ("x" * 255)
    write_whole(path, b"old")
    write_files({path: b"new"})
    assert contents(tmp_path) == {path.name: b"new"}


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
