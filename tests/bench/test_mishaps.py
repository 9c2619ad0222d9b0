"""Ctrl-C, a full disk, and boards and plants that go wrong: nothing is lost or half written."""

import html
import json
import resource
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from safehold_offline.read.bench_log import MAX_LINE_BYTES
from safehold_runtime.errors import InputError
from safehold_runtime.ground import Ground
from safehold_runtime.refusal import BundleRefused, Refusal
from safehold_sim.flying.log import open_records, write_line
from safehold_sim.plants.own import MAX_PLANT_BYTES
from safehold_sim.replay import replay_log
from safehold_sim.results.earlier import EARLIER
from support.clusters import wait_for
from support.command import in_process
from support.flights import fly, hil, rows_of, scenario

pytestmark = pytest.mark.usefixtures("no_plots")
FLOWN = b'{"format": 1, "planned_runs": 1, "simulated_plant": "earlier"}'


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def out(tmp_path):
    """A folder with an earlier flight's results."""
    (tmp_path / "out").mkdir()
    for name in ("summary.json", "mine.jsonl", "mine-0000.jsonl"):
        (tmp_path / "out" / name).write_bytes(FLOWN)
    return tmp_path / "out"


def test_an_interrupted_campaign_sums_up_the_runs_that_finished(pendulum_build, out, tmp_path):
    path = scenario(tmp_path, duration_s=0.2)
    arguments = hil(pendulum_build, out, path, "--runs", 5000, "--jobs", 2)
    with subprocess.Popen(
        [sys.executable, "-m", "safehold_runtime", *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as bench:
        wait_for(lambda: len(list(out.glob("*.packets"))) > 4)
        bench.terminate()
        said = bench.stderr.read()
    assert bench.returncode == 130 and "marked incomplete" in said and "Traceback" not in said
    summary = json.loads((out / "summary.json").read_text())
    logged = [
        row["result"]
        for log in sorted(out.glob("mine-*.jsonl"))
        for row in rows_of(log)
        if "result" in row
    ]
    assert (summary["complete"], summary["planned_runs"]) == (False, 5000)
    assert summary["scenarios"] == logged != []
    (failure,) = ElementTree.parse(out / "junit.xml").findall(".//failure")
    assert f"after {len(logged):,} of 5,000 runs" in failure.text
    assert failure.text in (out / "bench.html").read_text()
    assert set(contents(out / EARLIER).values()) == {FLOWN}


def test_results_outlast_any_number_of_interruptions(pendulum_build, out, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    path, kept = scenario(tmp_path, duration_s=0.1), []
    with monkeypatch.context() as patch:
        patch.setattr(Ground, "hello", interrupt)
        for _ in range(2):
            kept.append((out / "mine.jsonl").read_bytes())
            with pytest.raises(KeyboardInterrupt):
                fly(pendulum_build, out, path)
    assert [contents(one)["mine.jsonl"] for one in sorted(out.glob(f"{EARLIER}*"))] == kept
    fly(pendulum_build, out, path)
    assert json.loads((out / "summary.json").read_text())["complete"]
    assert not any(out.glob(f"{EARLIER}*"))


def test_a_flight_that_never_begins_leaves_the_folder_as_it_was(pendulum_build, out, tmp_path):
    before = contents(out)
    with pytest.raises(InputError, match="serial port"):
        fly(pendulum_build, out, scenario(tmp_path), board=str(tmp_path / "tty"))
    assert contents(out) == before and not (out / EARLIER).exists()


@contextmanager
def files_of_at_most(size):
    """As on a full disk, a write is cut short and the next one fails."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_leaves_no_part_of_a_record(tmp_path):
    with open_records(tmp_path / "log") as log, files_of_at_most(12):
        write_line(log, {"a": 1})
        with pytest.raises(OSError, match="too large"):
            write_line(log, {"b": 2})
    assert rows_of(tmp_path / "log") == [{"a": 1}]


def test_a_simulated_board_with_no_room_is_no_failed_run(pendulum_build, out, monkeypatch):
    def refuse(*_):
        raise BundleRefused(Refusal.NOT_STORED)

    monkeypatch.setattr(Ground, "upload", refuse)
    with pytest.raises(InputError, match="TMPDIR"):
        fly(pendulum_build, out, scenario(out.parent))


def test_a_report_that_makes_no_sense_fails_its_run(pointing_build, tmp_path, monkeypatch):
    nonsense = [{"driver": 9}, {"events": (99 << 24,)}, {"events": (0x07050000,)}]
    nonsense += {"wheels": b"\x47"}, {"proposed": ()}
    tick = Ground.tick
    monkeypatch.setattr(Ground, "tick", lambda *given: replace(tick(*given), **nonsense.pop()))
    outcomes = fly(pointing_build, tmp_path, scenario(tmp_path), runs=range(len(nonsense)))
    assert {one.failures for one in outcomes} == {
        ("after 0 steps, the board's report does not fit the mission",)
    }


def test_a_plant_that_fails_at_a_setpoint_leaves_a_log_that_replays(cubesat_by_hand, tmp_path):
    (tmp_path / "still.py").write_text(
        "from safehold_sim.plants.plant import WheelState\n"
        "class Still:\n"
        "    wheels = [WheelState(0, 0)] * 4\n"
        "    def __init__(self, setup): self.states = setup.start\n"
        "    def advance(self, time_s, actuators): pass\n"
    )
    build, path = cubesat_by_hand, scenario(tmp_path, "setpoints = [{ at_s = 1, to.roll = 2 }]")
    (one,) = fly(build, tmp_path, path, plant=f"{tmp_path}/still.py:Still")
    assert "no attribute 'aim'" in one.failures[0]
    replay = replay_log(build.out, one.log, build.public_key)
    assert (replay.steps, replay.difference) == (one.steps, None)


def test_a_limit_broken_while_disarmed_says_so(pendulum_build, tmp_path):
    (one,) = fly(pendulum_build, tmp_path, scenario(tmp_path, "start.angle = 0.6", duration_s=0.1))
    assert "while disarmed (the " in one.failures[0] and "never armed (the " in one.summary


def test_the_headline_counts_the_runs_that_did_not_try_the_certificate(pendulum_build, tmp_path):
    texts = {
        "shoved": 'faults.disturbance = [{ name = "push", value = 1.1, at_s = 0 }]',
        "far": 'start.angle = 0.45\nexpect.ends = "never armed"',
        "calm": "",
    }
    paths = [scenario(tmp_path, text, name, 0.04) for name, text in texts.items()]
    run = in_process(*hil(pendulum_build, tmp_path, *paths, "--runs", 2, "--jobs", 1)[:-1])
    page = html.unescape((tmp_path / "bench.html").read_text())
    assert "6 of 6 simulated runs passed" in run.out
    for text in (run.out, page.partition("<h1>")[2].partition("</h1>")[0]):
        assert "2 of 6 left the proof's assumptions" in text and "2 of 6 never armed" in text


def test_each_file_past_its_limit_is_refused(pendulum_build, tmp_path):
    def larger_than(limit, name):
        with (tmp_path / name).open("wb") as file:
            file.truncate(limit + 1)
        return tmp_path / name

    build = pendulum_build
    with pytest.raises(InputError, match="limit of 1,048,576"):
        fly(build, tmp_path, larger_than(1 << 20, "huge.toml"))
    with pytest.raises(InputError, match="limit of 16,777,216"):
        fly(build, tmp_path, scenario(tmp_path), plant=f"{larger_than(MAX_PLANT_BYTES, 'a.py')}:A")
    with pytest.raises(InputError, match="line 1: is longer than the limit of 2,621,440"):
        replay_log(build.out, larger_than(MAX_LINE_BYTES, "log"), build.public_key)
