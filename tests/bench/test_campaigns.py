"""Campaigns, replay, real time, and users' own plants."""

import json
import logging
import math
import os
import re
import shlex
import socket
from contextlib import contextmanager, suppress
from dataclasses import astuple
from pathlib import Path
from threading import Thread
from xml.etree import ElementTree

import numpy as np
import pytest

from safehold_runtime import link
from safehold_runtime.board import Board
from safehold_runtime.errors import InputError
from safehold_runtime.ground import Ground
from safehold_runtime.image import read_public_key
from safehold_sim.build import read_build
from safehold_sim.flying.record import digest
from safehold_sim.replay import replay_log
from safehold_sim.scenario.read import read_trials
from support.boards import MemoryFlash
from support.command import in_process, safehold
from support.flights import fly, hil, rows_of, scenario

pytestmark = pytest.mark.usefixtures("no_plots")

DISPERSED = """seed = 5
start.angle = { normal = [0, 0.005] }
faults.disturbance = [{ name = "push", value = { one_of = [0, 1] }, at_s = 0.5, for_s = 0.1 }]
expect.trips = 0
"""


def test_a_campaign_reports_each_run_and_how_to_fly_it_again(pendulum_build, tmp_path):
    build, out = pendulum_build, tmp_path / "my runs"
    path = scenario(tmp_path, DISPERSED, "a <b> & \x01c's", 1)
    run = in_process(*hil(build, out, path, "--runs", 6, "--jobs", 2))
    results, (total,) = run.json["scenarios"], run.json["totals"]
    pushed = [one["drawn"]["faults.disturbance[1].value"] == 1 for one in results]
    assert [one["verdict"] == "failed" for one in results] == pushed
    assert [one["plot"] is not None for one in results] == pushed
    assert (run.code, total["runs"], total["failed"]) == (1, 6, sum(pushed)) and not all(pushed)
    assert len({one["digest"] for one in results}) == 6
    assert json.loads((out / "summary.json").read_text())["scenarios"] == results
    cases = ElementTree.parse(out / "junit.xml").findall("testsuite/testcase")
    assert [case.find("failure") is not None for case in cases] == pushed
    again = in_process(*shlex.split(results[5]["rerun"])[1:], "--json").json["scenarios"]
    assert [(one["name"], one["digest"]) for one in again] == [
        (results[5]["name"], results[5]["digest"])
    ]


def test_draws_follow_their_laws_and_their_seed(pendulum_build, tmp_path):
    build = read_build(pendulum_build.out, pendulum_build.public_key)
    path = scenario(tmp_path, DISPERSED + "start.rate = { uniform = [1, 3] }")
    starts = np.array([one.start for one in read_trials(path, build, runs=range(600))])
    assert starts.mean(axis=0) == pytest.approx([0, 2], rel=0.05, abs=0.001)
    assert starts.std(axis=0) == pytest.approx([0.005, 3**-0.5], rel=0.1)
    assert read_trials(path, build, runs=[599])[0].start == tuple(starts[599])
    assert read_trials(path, build, runs=[599], seed=6)[0].start != tuple(starts[599])
    path = scenario(tmp_path, duration_s="{ normal = [3, 1] }")
    with pytest.raises(InputError, match=r"duration_s: as drawn for run \d+"):
        read_trials(path, build, runs=range(5000))


@pytest.fixture(scope="module")
def flown(pendulum_build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("flown")
    text = 'faults.sensor = [{ at_s = 0.5, for_s = 0.1, sends = "nan" }]'
    return fly(pendulum_build, folder, scenario(folder, text, duration_s=1))[0]


def test_a_log_replays_to_its_digest(pendulum_build, flown):
    build = pendulum_build
    run = in_process("replay", build.out, flown.log, "--trust", build.public_key, "--json")
    assert (run.code, run.json["steps"], run.json["digest"]) == (0, 50, flown.digest)


def test_the_recorded_packets_are_the_boards_replies(flown):
    data, reports = flown.log.with_suffix(".packets").read_bytes(), []
    while data:
        size = 7 + int.from_bytes(data[4:6], "big")
        reports, data = [*reports, link.decode_packet(data[:size]).message], data[size:]
    assert digest(one for one in reports if isinstance(one, link.Report)) == flown.digest


def test_a_changed_log_fails_and_a_cut_one_replays_as_far_as_it_goes(
    pendulum_build, flown, tmp_path
):
    def replay(text):
        (tmp_path / "log").write_text(text)
        return replay_log(pendulum_build.out, tmp_path / "log", pendulum_build.public_key)

    for key in ("sensed", "actuators"):
        rows = rows_of(flown.log)
        rows[10][key][0] += 1e-3
        assert replay("\n".join(map(json.dumps, rows))).difference.startswith("line 11 has")
    lines = flown.log.read_text().splitlines(keepends=True)
    assert "digest" in replay("".join(lines[:-2] + lines[-1:])).difference
    cut = replay("".join(lines[:20]) + lines[20][:30])
    assert (cut.steps, cut.difference, cut.logged_digest) == (19, None, None)
    for words, text in {
        "not a log": "",
        "no period": lines[0],
        "line 2: is not a JSON object": lines[0] + "[]\n",
        "'sensed' is missing": lines[0] + lines[1].replace("sensed", "felt"),
        "another bundle": lines[0].replace('sha256":"', 'sha256":"0'),
    }.items():
        with pytest.raises(InputError, match=words):
            replay(text)


class FakeClock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


def test_real_time_does_not_wait_for_a_slow_board(pendulum_build, tmp_path, monkeypatch):
    clock, tick = FakeClock(), Ground.tick

    def slow_tick(ground, sample):
        clock.now += 0.05 if sample.now_us == 200_000 else 0.001
        return tick(ground, sample)

    for module in ("pace", "run"):
        monkeypatch.setattr(f"safehold_sim.flying.{module}.time", clock)
    monkeypatch.setattr(Ground, "tick", slow_tick)
    text = """expect.missed_deadlines = 0
    expect.events = [{ event = "disarmed", cause = "missed_period" }]"""
    (outcome,) = fly(
        pendulum_build, tmp_path, scenario(tmp_path, text, duration_s=1), real_time=True
    )
    assert clock.now == pytest.approx(0.981)
    assert astuple(outcome.timing) == pytest.approx((2, 0.001, 0.0265, 0.05), rel=0.01)
    assert outcome.failures == ("missed deadlines: 2, but expected 0",)
    assert [(x.assumption, x.time_s) for x in outcome.assumptions_left] == [("latency", 0.2)]
    rows = rows_of(outcome.log)[1:-1]
    assert (rows[10]["late"], rows[11]["lost"], rows[12]["armed"]) == (True, True, False)
    replay = replay_log(pendulum_build.out, outcome.log, pendulum_build.public_key)
    assert (replay.difference, replay.digest) == (None, outcome.digest)


def test_an_impossible_deadline_is_always_missed(pendulum_build, tmp_path):
    path = scenario(tmp_path, duration_s=0.2)
    (one,) = fly(pendulum_build, tmp_path, path, deadline_s=1e-9)
    assert one.timing.missed_deadlines == 10 and "10 missed deadlines" in one.summary


def test_a_file_name_that_is_not_text_is_flown_and_shown(pendulum_build, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "utf-8:strict")
    path = scenario(tmp_path, name=os.fsdecode(b"caf\xe9"), duration_s=0.1)
    run = safehold(*hil(pendulum_build, tmp_path, path)[:-1])
    assert run.code == 0 and r"caf\udce9" in run.out


def test_progress_shows_mode_margins_and_verdicts(pointing_build, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "safehold"):
        fly(pointing_build, tmp_path, scenario(tmp_path, duration_s=10))
    assert re.search(r"9 s: mode nominal, margin [\d.]+ to a trip, .* wheel \?", caplog.text)


@pytest.fixture
def own_plant(tmp_path):
    """The manual's example."""
    manual = (Path(__file__).parents[2] / "docs/bench.md").read_text()
    (tmp_path / "rod.py").write_text(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1])
    return tmp_path / "rod.py"


def test_a_users_plant_flies_a_campaign(pendulum_build, own_plant, tmp_path):
    text = "start.angle = 0.02\nparameters.push = { one_of = [0.05, 3] }"
    arguments = scenario(tmp_path, text, duration_s=0.2), "--plant", f"{own_plant}:Rod"
    run = in_process(*hil(pendulum_build, tmp_path, *arguments, "--runs", 4, "--jobs", 2))
    found = {
        (one["drawn"]["parameters.push"], one["steps"], one["outside_assumptions"])
        for one in run.json["scenarios"]
    }
    assert found == {(0.05, 10, False), (3, 10, True)}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            "print('hello'); return 1 / (time_s < 0.1) and None",
            "ZeroDivisionError at bad.py, line 5",
        ),
        ("return [[1, 2, 3]]", "gave 3 states, but the mission has 2"),
    ],
)
def test_a_plant_that_goes_wrong_fails_its_run(pendulum_build, tmp_path, capsys, body, words):
    (tmp_path / "bad.py").write_text(
        "class Bad:\n  def __init__(self, setup):\n    self.states = setup.start\n"
        f"  def advance(self, time_s, actuators):\n    {body}\n"
    )
    (one,) = fly(pendulum_build, tmp_path, scenario(tmp_path), plant=f"{tmp_path}/bad.py:Bad")
    assert words in one.failures[0] and capsys.readouterr().out == ""


def test_a_plant_that_cannot_be_had_is_bad_input(pendulum_build, own_plant, tmp_path):
    (tmp_path / "broken.py").write_text("import no_such_package")
    push = 'faults.disturbance = [{ name = "push", value = 1, at_s = 0 }]'
    for words, plant, text in (
        ("cannot be read", f"{tmp_path}/absent.py:Rod", ""),
        ("no class or function 'Stick'", f"{own_plant}:Stick", ""),
        ("ModuleNotFoundError at broken.py, line 1", f"{tmp_path}/broken.py:Rod", ""),
        ("cannot be given this", f"{own_plant}:Rod", push),
    ):
        with pytest.raises(InputError, match=words):
            fly(pendulum_build, tmp_path, scenario(tmp_path, text), plant=plant)


@contextmanager
def board_at_a_url(build, periods=math.inf, stall=None):
    """A board that lasts so many periods. Then it calls `stall`, or else its port goes away."""
    board = Board(read_public_key(build.public_key), MemoryFlash())

    def serve(listener):
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    while data := connection.recv(4096):
                        if board.status().steps < periods:
                            connection.sendall(board.receive(data))
                        elif stall:
                            stall(60)
                        else:
                            return listener.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        Thread(target=serve, args=(listener,), daemon=True).start()
        yield f"socket://127.0.0.1:{listener.getsockname()[1]}"


def test_a_board_at_a_pyserial_url(pendulum_build, flown, tmp_path):
    with board_at_a_url(pendulum_build) as url:
        (one,) = fly(pendulum_build, tmp_path, flown.log.with_suffix(".toml"), board=url)
    assert (one.failures, one.digest) == ((), flown.digest)


@pytest.mark.parametrize(
    ("stalls", "causes"),
    [
        (False, ["after 20 steps, the link to the board broke", *["not flown, since socket"] * 2]),
        (
            True,
            ["after 20 steps, the board did not", "after 0 steps", "not flown, since the board"],
        ),
    ],
)
def test_a_campaign_ends_with_its_results_when_its_only_board_is_lost(
    pendulum_build, tmp_path, skip_ahead, stalls, causes
):
    with board_at_a_url(pendulum_build, 20, stalls and skip_ahead) as url:
        path = scenario(tmp_path)
        outcomes = fly(pendulum_build, tmp_path, path, board=url, runs=range(3))
    for one, cause in zip(outcomes, causes, strict=True):
        assert one.failures[0].startswith(cause)
        assert rows_of(one.log)[-1]["result"]["failures"] == list(one.failures)
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("failures") == "3"
