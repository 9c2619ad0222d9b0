import hashlib
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from safehold_runtime import ground as ground_module
from safehold_runtime import link
from safehold_runtime.board import Board
from safehold_runtime.bundle import Refusal
from safehold_runtime.errors import InputError
from safehold_runtime.events import Driver
from safehold_runtime.files import read_limited
from safehold_runtime.flash import open_flash
from safehold_runtime.ground import Ground, LinkError
from safehold_runtime.port import open_port
from safehold_runtime.writing import write_whole
from support.boards import NOT_BASE, MemoryFlash, board_process, cable
from support.command import Run, assert_bad_input, in_process, safehold
from support.firmware import Rig
from support.plans import make_plan, refusal_of, tick


class Wire(Rig):
    def __init__(self, board):
        self.receive = board.receive


@pytest.fixture
def boot(key):
    flash = MemoryFlash()

    def boot():
        board = Board(key.public_key(), flash)
        ground = Ground(Wire(board))
        ground.hello()
        return board, ground

    return boot


def test_a_new_board_has_nothing_to_fly(boot):
    with pytest.raises(LinkError, match="no bundle"):
        boot()[1].tick(tick(0))


def test_a_refused_bundle_leaves_the_running_one_and_a_new_one_disarms(boot, signed):
    _, ground = boot()
    bundle = signed(make_plan())
    ground.upload(bundle)
    ground.tick(tick(0))
    assert refusal_of(ground.upload, signed(make_plan(counter=4))) is Refusal.ROLLBACK
    assert refusal_of(ground.upload, bundle.replace(b"motor", b"rotor")) is Refusal.ALTERED
    assert refusal_of(ground.upload, bytes(5 << 20)) is Refusal.TOO_LARGE
    assert ground.tick(tick(1)).driver == Driver.NETWORK
    assert ground.hello().armed
    status = ground.upload(bundle)
    assert (status.armed, status.steps) == (0, 0)


def test_the_bundle_and_the_counter_survive_a_restart(boot, signed):
    bundle = signed(make_plan(counter=9))
    boot()[1].upload(bundle)
    _, ground = boot()
    status = ground.hello()
    assert (status.bundle_sha256, status.armed) == (hashlib.sha256(bundle).digest(), 0)
    assert refusal_of(ground.upload, signed(make_plan(counter=8))) is Refusal.ROLLBACK


def test_a_repeated_request_never_steps_twice(boot, signed):
    boot()[1].upload(signed(make_plan()))
    board, _ = boot()
    first, second = (link.frame(link.Packet(s, tick(n))) for n, s in enumerate((16383, 0)))
    reply = board.receive(first)
    assert reply and board.receive(first + first) == reply + reply
    assert board.receive(second) not in (b"", reply)
    board.receive(link.frame(link.Packet(16382, link.Hello())))
    assert board.receive(first) == b""
    assert board.receive(reply) == b""
    assert board.status().steps == 2


def test_repeats_do_not_pile_up_on_a_slow_line(boot, signed, monkeypatch):
    """At 9,600 baud, a chunk takes longer than the ground first waits for its answer."""
    board, queue, now = boot()[0], bytearray(), [0.0]

    class SlowLine:
        write = queue.extend

        def read(self):
            now[0] += 0.05
            arrived, queue[:48] = bytes(queue[:48]), b""
            return board.receive(arrived)

    monkeypatch.setattr(ground_module, "time", SimpleNamespace(monotonic=lambda: now[0]))
    ground = Ground(SlowLine())
    ground.hello()
    assert ground.upload(signed(make_plan(claims=("x" * 1000,) * 20))).loaded


def test_run_and_flash_work_over_serial_ports_on_the_base_install(signed, key_files, tmp_path):
    new, old = tmp_path / "bundle.bin", tmp_path / "old.bin"
    new.write_bytes(signed(make_plan()))
    old.write_bytes(signed(replace(make_plan(), counter=1)))
    with cable() as (near, far), board_process(far, key_files[1], tmp_path / "store") as board:
        done = safehold("flash", tmp_path, "--port", near, "--json", without=NOT_BASE)
        assert (done.code, done.json["verdict"], done.json["counter"]) == (0, "passed", 5)
        assert safehold("board", "confirm", "--port", near).code == 1  # nothing is on trial
        refused = safehold("flash", old, "--port", near, "--json")
        assert (refused.code, refused.json["refusal"]) == (1, "rollback")
        assert safehold("flash", old, "--port", near, "--stage").code == 0
        early = safehold("board", "confirm", "--port", near)
        assert early.code == 1 and "activated first" in early.out
        with open_port(near) as port:
            ground = Ground(port)
            ground.hello()
            assert [ground.tick(tick(period)).armed for period in (0, 1, 60)] == [1, 1, 0]
            assert_bad_input(safehold("flash", new, "--port", near), near, "busy")
        second = safehold("run", "--port", far, "--trust", key_files[1], "--store", tmp_path)
        assert_bad_input(second, far, "busy")
        board.terminate()
        assert "a period was missed: no guarantee holds" in board.stderr.read()
        assert board.wait() == 130


def test_two_boards_cannot_share_a_store(tmp_path):
    with open_flash(tmp_path), pytest.raises(InputError, match="in use"), open_flash(tmp_path):
        pass


def test_a_status_that_makes_no_sense_is_the_links_error(boot):
    board, ground = boot()
    board.restart(99)
    with pytest.raises(LinkError, match="99 as the cause"):
        ground.hello()


def test_a_bundle_or_a_key_past_its_limit_is_refused_unread(key_files, tmp_path):
    with (huge := tmp_path / "huge").open("wb") as file:
        file.truncate(1 << 40)
    assert_bad_input(in_process("flash", huge, "--port", "loop://"), "4,194,304 bytes")
    assert_bad_input(in_process("inspect", huge), "4,194,304 bytes")
    assert_bad_input(in_process("inspect", key_files[1], "--trust", huge), "65,536 bytes")


def test_a_result_that_cannot_be_printed_is_a_clear_error(signed, tmp_path):
    (tmp_path / "bundle.bin").write_bytes(signed(make_plan()))
    command = [sys.executable, "-m", "safehold_runtime", "inspect", "bundle.bin", "--json"]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, cwd=tmp_path, stdout=full, stderr=subprocess.PIPE, text=True)
    assert_bad_input(Run(done.returncode, "", done.stderr), "standard output", "No space")


def test_ctrl_c_during_the_first_imports_is_no_traceback(tmp_path):
    (tmp_path / "click.py").write_text("raise KeyboardInterrupt")
    command = [sys.executable, "-m", "safehold_runtime", "inspect", "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    run = Run(done.returncode, done.stdout, done.stderr)
    assert (run.code, run.err, run.json) == (130, "Interrupted.\n", {"error": "Interrupted."})


def test_a_zero_byte_in_a_path_is_bad_input():
    with pytest.raises(InputError, match="not a file name"):
        read_limited(Path("a\0b"), 1)


def test_only_a_plain_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (Path(), tmp_path / "pipe"):
        with pytest.raises(InputError, match="not a plain file"):
            write_whole(path, b"")


def test_bad_ports_are_clear_errors(key_files, tmp_path):
    missing, file = tmp_path / "ttyNone", key_files[1]
    run = safehold("run", "--port", missing, "--trust", file, "--store", tmp_path, "--json")
    assert_bad_input(run, "ttyNone", "No such file")
    assert "ttyNone" in run.json["error"]
    assert_bad_input(in_process("flash", file, "--port", file), "serial port")
    with cable() as (near, _):
        silent = in_process("flash", file, "--port", near, "--patience", 0.3)
    assert_bad_input(silent, "did not answer")
