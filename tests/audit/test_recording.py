"""Recordings: made by a board or by its ground, then replayed and audited."""

import errno
import os
import signal
from dataclasses import replace

import pytest

from safehold_runtime import ground, link, recorder
from safehold_runtime.recorder import Recorder
from safehold_runtime.recording import HEADING, Exchange, Lost, encode_entry, read_recording
from support.audits import audited, having
from support.boards import board_process, cable
from support.command import assert_bad_input, in_process
from support.flights import fly, rows_of, scenario

pytestmark = [pytest.mark.usefixtures("no_pictures"), pytest.mark.xdist_group("audit")]

PUSH = 'faults.disturbance = [{ at_s = 1, for_s = 0.2, name = "push", value = 2 }]'
HELLO = Exchange(link.Packet(0, link.Hello()), None)


@pytest.fixture(scope="module")
def flight(pendulum_build, tmp_path_factory):
    """A folder in which both ends of the link have recorded the samples of one simulated run."""
    folder = tmp_path_factory.mktemp("recorded")
    (outcome,) = fly(pendulum_build, folder / "runs", scenario(folder, PUSH))
    options = pendulum_build.public_key, folder / "store", "--record", folder / "board.rec"
    with cable() as (near, far), board_process(far, *options) as process:
        ground.flash_bundle(pendulum_build.out, near)
        with Recorder(folder / "ground.rec") as own, ground.connect(near, recorder=own) as board:
            for row in rows_of(outcome.log)[1:-1]:
                board.tick(link.Tick(row["now_us"], 0, row["taken_us"], tuple(row["sensed"])))
            board.hello()  # by its answer, the last period is on its way to the disk
        process.send_signal(signal.SIGTERM)
        process.wait(60)
    return folder


def replayed(build, path):
    return in_process("replay", build.out, path, "--trust", build.public_key, "--json")


def rewritten(path, entries):
    path.write_bytes(HEADING + b"".join(map(encode_entry, entries)))
    return path


def is_period(entry):
    return isinstance(entry, Exchange) and isinstance(entry.request.message, link.Tick)


@pytest.mark.parametrize("name", ["board.rec", "ground.rec"])
def test_it_replays_and_is_audited_like_the_log(flight, pendulum_build, name):
    again, logged = (replayed(pendulum_build, flight / x).json for x in (name, "runs/mine.jsonl"))
    assert (again["verdict"], again["steps"], again["digest"]) == ("passed", 100, logged["digest"])
    result = audited(pendulum_build.out, flight / name, "--page", flight / "audit.html")
    assert not result["simulated"]
    assert having(result, "failed")["pendulum.disturbance.push"]["times"] == [[1, 1.2]]


def test_a_mission_that_only_monitors_replays_and_has_nothing_to_audit(watching_build, tmp_path):
    build, path = watching_build, tmp_path / "watch.rec"
    with cable() as (near, far), board_process(far, build.public_key, tmp_path / "store"):
        ground.flash_bundle(build.out, near)
        with Recorder(path) as own, ground.connect(near, recorder=own) as board:
            for second in range(1, 31):
                now = second * 1_000_000
                board.tick(link.Tick(now, 0, now, (20 + second / 2,), (300.0,), (1.0,), b"\1"))
    again = replayed(build, path).json
    assert (again["verdict"], again["steps"]) == ("passed", 30)
    assert_bad_input(in_process("audit", build.out, path), "assumes nothing", "`classify`")


def test_a_wrong_answer_is_named(flight, pendulum_build, tmp_path):
    entries = list(read_recording(flight / "board.rec"))
    at = [n for n, one in enumerate(entries) if is_period(one)][40]
    wrong = replace(entries[at].reply.message, actuators=(0.125,))
    entries[at] = replace(entries[at], reply=replace(entries[at].reply, message=wrong))
    run = replayed(pendulum_build, rewritten(tmp_path / "wrong.rec", entries))
    assert run.code == 1 and "step 40" in run.json["difference"]


def test_damage_costs_only_what_it_touches(flight, pendulum_build, tmp_path):
    data, path = bytearray((flight / "board.rec").read_bytes()), tmp_path / "damaged.rec"
    path.write_bytes(data[: len(data) // 2])
    assert 30 < replayed(pendulum_build, path).json["steps"] < 60
    data[data.index(b"\0\0", len(data) // 4) + 20] ^= 0x55
    path.write_bytes(data)
    result = replayed(pendulum_build, path).json
    assert result["steps"] + result["skipped"] == 99 and result["skipped"] > 50
    result = audited(pendulum_build.out, path, "--page", tmp_path / "audit.html")
    assert result["samples"] == 99 and "lacks entries" in " ".join(result["notes"])


def test_what_cannot_be_replayed(flight, pendulum_build, slew_build, tmp_path):
    assert_bad_input(replayed(slew_build, flight / "board.rec"), "another bundle")
    periods = [one for one in read_recording(flight / "board.rec") if is_period(one)]
    path = rewritten(tmp_path / "other.rec", periods[5:])
    assert_bad_input(replayed(pendulum_build, path), "begins after")
    path.write_bytes(HEADING[:-2] + b"\x09\x01")
    assert_bad_input(replayed(pendulum_build, path), "format 9")


def test_a_recorder_replaces_nothing(tmp_path):
    for _ in range(2):
        with Recorder(tmp_path / "flight.rec") as own:
            own.add(HELLO)
    for name in ("flight.rec", "flight-2.rec"):
        assert list(read_recording(tmp_path / name)) == [HELLO]


def test_a_slow_disk_costs_entries_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "SYNC_EVERY_S", 600)
    monkeypatch.setattr(recorder, "MOST_WAITING", 2)
    with Recorder(tmp_path / "flight.rec") as own:
        for _ in range(5):
            own.add(HELLO)
        monkeypatch.setattr(recorder, "MOST_WAITING", 9)
        own.add(HELLO)
    assert list(read_recording(own.path)) == [HELLO, HELLO, Lost(), HELLO]


def test_a_full_disk_stops_no_flight(tmp_path, monkeypatch, caplog):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(recorder.os, "fsync", full)
    with Recorder(tmp_path / "flight.rec") as own:
        own.add(HELLO)
    assert "Flying on" in caplog.text
