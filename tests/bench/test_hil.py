import html
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from safehold_offline.signing import generate_keys
from safehold_offline.xtce import xtce_text
from safehold_runtime.errors import InputError
from safehold_sim.boards.registry import BOARDS
from safehold_sim.boards.simulated import SimulatedBoard
from safehold_sim.build import read_build
from safehold_sim.scenario.read import read_trials
from support.boards import board_process, cable
from support.builds import Build
from support.clusters import wait_for
from support.command import assert_bad_input, in_process, safehold
from support.flights import BODY, CRAFT, fly, hil, rows_of, scenario, shipped, sign_again
from support.plans import changed


def test_the_pointing_scenarios_pass(pointing_build, tmp_path):
    # The degrading wheel is healthy for all of its first window, so `healthy` would add only time.
    paths = [path for path in shipped("pointing") if path.stem != "healthy"]
    run = in_process(*hil(pointing_build, tmp_path, *paths, "--jobs", 2))
    assert (run.code, run.json["verdict"]) == (0, "passed"), run.out
    results = {one["name"]: one for one in run.json["scenarios"]}
    assert list(results) == ["degrading_wheel", "friction_fault", "sensor_failure"]
    for result in results.values():
        assert len(rows_of(result["log"])) == result["steps"] + 2
        assert Path(result["plot"]).read_bytes().startswith(b"\x89PNG")
    rows = rows_of(results["sensor_failure"]["log"])[1:-1]
    assert [row["sensed"] for row in rows[63:65]] == [["nan", "nan"], []]
    assert [row["time_s"] for row in rows if row["driver"] == "default"] == list(range(60, 68))
    assert not any(row["armed"] for row in rows[60:68])
    assert "disarmed because the sample is not finite: no guarantee holds" in rows[60]["events"]


def test_the_pendulum_flies_the_same_on_every_board(pendulum_build, tmp_path, no_plots):
    build, paths = pendulum_build, shipped("pendulum")
    own = fly(build, tmp_path, *paths)
    assert {one.name: one.failures for one in own} == {"healthy": (), "shove": ()}
    assert own[0].digest != own[1].digest
    with cable() as (near, far), board_process(far, build.public_key, tmp_path / "store"):
        for board in (near, "cortex-m4"):
            (shove,) = fly(build, tmp_path, paths[1], board=board)
            assert shove.digest == own[1].digest


def test_every_wrong_expectation_is_named(pointing_build, tmp_path, no_plots):
    calm = """[expect]
    hard_limits = "break"
    fine_limits = "break"
    unguarded_hard_limits = "break"
    trips = [1, 2]
    disarms = 1
    modes = ["nominal", "fallback"]
    final_mode = "degraded"
    verdicts = { wheel = ["N"] }
    events = [
        { event = "armed", from_s = 5 },
        { event = "mode_changed", cause = "no_sample" },
        { event = "guard_tripped" },
    ]
    """
    seized = """faults.friction = [{ at_s = 10, extra_mNm = 400 }]
    expect = { fine_limits = "hold", unguarded_hard_limits = "hold", trips = 0 }
    """
    blind = """faults.sensor = [{ at_s = 0, sends = "Nothing" }]
    expect = { hard_limits = "hold while armed", fine_limits = "hold" }
    """
    expected = {
        calm: [
            "the hard limits held",
            "the fine limits held",
            "unguarded, the hard limits held",
            "trips: 0, but expected 1 to 2",
            "disarms: 0, but expected 1",
            "the modes were fallback, nominal, but",
            "the final mode was nominal",
            "the verdicts on wheel were none",
            "no event armed came from 5 to 20 s",
            "no event mode_changed with the cause no_sample",
            "no event guard_tripped",
        ],
        seized: [
            "the hard limits were broken, first by rate in the period from 10 s",
            "the fine limits were broken",
            "unguarded, the hard limits were broken",
            "the board ended disarmed",
            "trips: 1",
        ],
        blind: ["the network never drove", "the board never armed"],
    }
    paths = [scenario(tmp_path, CRAFT + text, str(n), 20) for n, text in enumerate(expected)]
    for one, starts in zip(fly(pointing_build, tmp_path, *paths), expected.values(), strict=True):
        for failure, start in zip(one.failures, starts, strict=True):
            assert failure.startswith(start)


def test_names_stay_text_in_the_page_and_the_xml(pointing_build, pointing, tmp_path):
    odd = "=1+1<script>$^$&]]>"
    plan = replace(pointing.plan, name=odd)
    for path in ("loops.0", "loops.0.states.0", "wheels.0", "actuators.signals.0"):
        plan = changed(plan, f"{path}.name", odd)
    modes = tuple(odd + name for name in plan.modes.mode_names)
    plan = changed(plan, "modes.mode_names", modes)
    build = Build(shutil.copytree(pointing_build.folder, tmp_path / "odd"))
    sign_again(build, plan)
    text = f"""description = '{odd}'
    start = {{ '{odd}' = 1 }}
    [expect]
    ends = "never armed"
    final_mode = '{modes[-1]}'
    verdicts = {{ '{odd}' = ["N"] }}"""
    (one,) = fly(build, tmp_path, scenario(tmp_path, text, odd))
    assert [odd in failure for failure in one.failures] == [True] * 3
    case = ElementTree.parse(tmp_path / "junit.xml").find(".//testcase")
    assert (case.get("name"), case.find("failure").text) == (odd, "\n".join(one.failures))
    page = (tmp_path / "bench.html").read_text()
    assert "<script" not in page and all(x in html.unescape(page) for x in one.failures)
    labels = ElementTree.fromstring(xtce_text(plan)).iterfind(".//*[@label]")
    assert set(modes) <= {element.get("label") for element in labels}


def test_a_plant_that_diverges_fails_cleanly(pendulum_build, tmp_path):
    text = """faults.disturbance = [{ name = "push", value = 1e12, at_s = 0 }]
    expect = { unguarded_hard_limits = "break", ends = "disarmed" }
    """
    (outcome,) = fly(pendulum_build, tmp_path, scenario(tmp_path, text))
    (failure,) = outcome.failures
    assert failure == "the hard limits were broken, first by angle in the period from 0 s"


@pytest.fixture(scope="module")
def pointing(pointing_build):
    return read_build(pointing_build.out, pointing_build.public_key)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("sead = 1", "Did you mean 'seed'"),
        ('plant = "spacecraf"', "Did you mean 'spacecraft'"),
        ('plant = "spacecraft"', "spacecraft: this table is missing"),
        ("start.angel = 1", "Did you mean 'angle'"),
        ('commands = [{ at_s = 1, name = "use_falback" }]', "Did you mean 'use_fallback'"),
        ('commands = [{ at_s = 2, name = "use_fallback" }]', "after the run's end"),
        ('commands = [{ at_s = 1, name = "none" }, { at_s = 0.5, name = "none" }]', "one command"),
        ('faults.disturbance = [{ at_s = 0, name = "torq", value = 1 }]', "Did you mean 'torque'"),
        ('faults.sensor = [{ at_s = 0.2, for_s = 0.5, sends = "nan" }]', "before a period starts"),
        ("faults.friction = [{ at_s = 0, extra_mNm = 1 }]", 'set plant = "spacecraft"'),
        ('faults.sensor = [{ at_s = 0, every_s = 5, sends = "nan" }]', "shorter than its every_s"),
        ('expect.modes = ["nomnal"]', "Did you mean 'nominal'"),
        ('expect.verdicts.rw = ["N"]', "no 'rw'"),
        ('expect.verdicts.wheel = ["E1"]', "'E1' is not known"),
        ("expect.trips = [2, 1]", "ends before it starts"),
        ('seed = "one"', "whole number"),
        ("parameters.mass = 1", "plant of your own"),
        (CRAFT + 'faults.power = [{ at_s = 0, wheel = "whel" }]', "Did you mean 'wheel'"),
        (CRAFT + 'faults.torque = [{ at_s = 0, mNm = 1, loop = "x" }]', "no 'x'"),
        (BODY, "inertia_kg_m2: has 3 values"),
        ('faults.bias = [{ at_s = 0, name = "wheel.sped", offset = 1 }]', "'wheel.speed'"),
        ('faults.board = [{ at_s = 1, does = "die" }, { at_s = 1, does = "die" }]', "room for one"),
        ("start.angle = { uniform = [2, 1] }", "start.angle.uniform: cannot be drawn"),
        ('start.angle = { normal = [0, "1"] }', "standard deviation"),
        ("start.angle = { one_of = [] }", "list of the choices"),
    ],
)
def test_a_mistake_in_a_scenario_is_named(pointing, tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        read_trials(scenario(tmp_path, text), pointing)


def test_bad_input_stops_before_anything_flies(pendulum_build, tmp_path):
    build, good, out = pendulum_build, scenario(tmp_path), tmp_path / "out"
    cases = {
        "cannot be read": [good, tmp_path / "absent.toml"],
        "same name": [good, good],
        "periods": [good, scenario(tmp_path, name="long", duration_s=1e9)],
        "each of its wheels": [good, scenario(tmp_path, CRAFT, "craft")],
    }
    for words, paths in cases.items():
        with pytest.raises(InputError, match=words):
            fly(build, out, *paths)
    wearing = scenario(tmp_path, 'faults.anomaly = [{ at_s = 0, label = "A1" }]', "wearing")
    harmful = scenario(tmp_path, 'faults.board = [{ at_s = 1, does = "reset" }]', "harmful")
    for words, path, options in (
        ("only a board that it starts", harmful, {"board": str(tmp_path / "tty")}),
        ("a plant of your own", wearing, {}),
        ("within a period", good, {"deadline_s": 0.03}),
        ("is not a plant", good, {"plant": "basilisc"}),
    ):
        with pytest.raises(InputError, match=words):
            fly(build, out, path, **options)
    run = safehold(*hil(build, out, good, "--plant", "basilisk"), without=["Basilisk"])
    assert_bad_input(run, "'basilisk' extra")
    assert not out.exists()


def test_only_a_trusted_bundle_with_its_own_evidence_flies(
    pendulum_build, pointing_build, tmp_path
):
    path, (_, stranger) = scenario(tmp_path), generate_keys(tmp_path / "stranger")
    run = in_process("hil", pendulum_build.out, path, "--trust", stranger)
    assert run.code == 1 and "other than the trusted" in run.out
    shutil.copy(pendulum_build.out / "bundle.bin", tmp_path)
    shutil.copytree(pointing_build.out / "evidence", tmp_path / "evidence")
    run = in_process("hil", tmp_path, path, "--trust", pendulum_build.public_key)
    assert run.code == 1 and "not made from this evidence" in run.out


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def alive(pid):
    try:
        return state_of(pid) != "Z"
    except OSError:
        return False


@contextmanager
def in_flight(build, folder):
    """A bench in the middle of a long run, and the process number of its board."""
    arguments = hil(build, folder, scenario(folder, duration_s=10_000), "--patience", 3)
    command = [sys.executable, "-m", "safehold_runtime", *map(str, arguments)]
    log = folder / "mine.jsonl"
    with subprocess.Popen(command, stdout=subprocess.PIPE) as bench:
        try:
            wait_for(lambda: log.exists() and log.stat().st_size > 10_000)
            yield bench, int(Path(f"/proc/{bench.pid}/task/{bench.pid}/children").read_text())
        finally:
            bench.kill()


linux = pytest.mark.skipif(sys.platform != "linux", reason="finds the board's process in /proc")


@linux
@pytest.mark.parametrize(
    ("harm", "cause"), [(signal.SIGKILL, "died"), (signal.SIGSTOP, "did not answer")]
)
def test_a_board_that_dies_or_stalls_fails_the_run(pendulum_build, tmp_path, harm, cause):
    with in_flight(pendulum_build, tmp_path) as (bench, board):
        os.kill(board, harm)
        (result,) = json.loads(bench.communicate(timeout=60)[0])["scenarios"]
    assert (bench.returncode, result["verdict"]) == (1, "failed")
    assert cause in result["failures"][0]
    assert len(rows_of(result["log"])) == result["steps"] + 2 > 10
    assert not alive(board)


def children():
    tasks = Path("/proc/self/task").glob("*/children")
    return {pid for task in tasks for pid in task.read_text().split()}


@linux
@pytest.mark.parametrize("board", BOARDS)
def test_runs_after_a_lost_board_get_a_new_one(
    pendulum_build, tmp_path, board, no_plots, skip_ahead, monkeypatch
):
    def read(simulated, read=SimulatedBoard.read):
        if simulated.process.poll() is None and state_of(simulated.process.pid) == "T":
            skip_ahead(1)
        return read(simulated)

    monkeypatch.setattr(SimulatedBoard, "read", read)
    paths = [
        scenario(tmp_path, f'faults.board = [{{ at_s = 0.5, does = "{does}" }}]', does, 1)
        for does in ("die", "stall", "reset")
    ]
    before = children()
    died, stalled, whole = fly(pendulum_build, tmp_path, *paths, board=board, patience_s=5)
    assert children() == before
    assert "after 25 steps" in died.failures[0] and "died" in died.failures[0]
    assert stalled.failures == ("after 25 steps, the board did not answer within 5 s",)
    assert [len(rows_of(one.log)) for one in (died, stalled)] == [27, 27]
    assert (whole.failures, whole.steps) == ((), 50)


@linux
def test_a_bench_that_is_killed_leaves_no_board(pendulum_build, tmp_path):
    with in_flight(pendulum_build, tmp_path) as (bench, board):
        bench.kill()
        wait_for(lambda: not alive(board))
