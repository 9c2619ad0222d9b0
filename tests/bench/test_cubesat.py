"""The cubesat example: a policy from Stable-Baselines3, four wheels and a period of delay."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from safehold_models.examples import copy_example
from safehold_offline.certify.recorded import require_recorded_actions
from safehold_offline.networks.onnx_runtime import open_session
from safehold_offline.read.mission import read_mission_files
from safehold_offline.read.sources import Source
from safehold_offline.read.toml import parse_toml
from safehold_runtime.errors import InputError
from safehold_sim.boards.registry import BOARDS
from safehold_sim.build import read_build
from safehold_sim.flying.track import limits_of
from safehold_sim.flying.unguarded import fly_unguarded
from safehold_sim.replay import replay_log
from safehold_sim.results.plot import plot_run
from safehold_sim.scenario.read import read_trials
from support.builds import BY_HAND
from support.flights import PLANTS, fly, rows_of, scenario, shipped
from support.hostile import HOSTILE, hostile_build
from support.slews import rotations

pytestmark = pytest.mark.usefixtures("no_plots")

# benchmarks/cubesat.py flies the long one too.
SHORT = {path.stem: path for path in shipped("cubesat") if path.stem != "degrading_wheel"}
BY_HAND_SLEW = BY_HAND / "cubesat/slew.toml"
AWAY = "targets = [{ at_s = 0, turn = { axis = [1, 0, 0], angle_deg = 2 } }]"
FAULTS, _ = shipped("cubesat", "campaigns")


@pytest.fixture(scope="module")
def cubesat(cubesat_build):
    return read_build(cubesat_build.out, cubesat_build.public_key)


def changed(tmp_path, path, *pairs):
    text = path.read_text()
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new)
    (tmp_path / path.name).write_text(text)
    return tmp_path / path.name


def once(build, tmp_path, path):
    return fly(build, tmp_path, path)[0]


@pytest.mark.parametrize("plant", PLANTS)
def test_the_scenarios_pass_alike_on_every_board(cubesat_build, tmp_path, plant):
    build, digests = cubesat_build, set()
    # Uploads to the emulated board are slow, so it meets Basilisk only in the benchmark.
    for board in BOARDS if plant == "built-in" else ["python"]:
        outcomes = fly(build, tmp_path, *SHORT.values(), plant=plant, board=board)
        assert {one.name: one.failures for one in outcomes if one.failures} == {}
        digests.add(tuple(one.digest for one in outcomes))
    assert len(digests) == 1
    by_name = {one.scenario: one for one in outcomes}
    for one in (by_name["slew"], by_name["update"]):
        assert replay_log(build.out, one.log, build.public_key).difference is None
    slew = by_name["slew"]
    assert [one.from_s for one in slew.slews] == [8, 34]
    assert "unproved" in slew.summary and "held outside slews" in slew.summary
    assert (slew.trips, slew.disarms) == (0, 2) and "the guard tripped" in slew.log.read_text()
    assert slew.network_share < 0.7 < slew.settled_network_share


def test_the_slew_of_the_loops_written_by_hand(cubesat_by_hand, tmp_path):
    slew = once(cubesat_by_hand, tmp_path, BY_HAND_SLEW)
    assert (slew.failures, [one.from_s for one in slew.slews]) == ((), [8, 34])
    before, after = (np.radians(rows_of(slew.log)[n]["true"][0::2]) for n in (170, 171))
    turned = Rotation.from_mrp(after / 4) * Rotation.from_mrp(before / 4).inv()
    assert np.degrees(4 * turned.as_mrp()) == pytest.approx([-7.2, 6.0, 0], abs=0.2)


def test_shadow_mode_logs_what_onnxruntime_makes_of_the_policy(cubesat_build, tmp_path):
    rows = rows_of(once(cubesat_build, tmp_path, SHORT["shadow"]).log)[1:-1]
    mission = parse_toml(Source.at(cubesat_build.mission))
    mean, variance = (
        np.array(mission["policy"]["normalise"][k], float) for k in ("mean", "variance")
    )
    axes = np.array([wheel["axis"] for wheel in mission["wheel"].values()], float)
    policy = open_session((cubesat_build.folder / "policy.onnx").read_bytes())
    assert {(row["mode"], row["driver"]) for row in rows[1:75]} == {("shadow", "fallback")}
    for last, row in pairwise(rows[:75]):
        sent = (2e-4 * np.array(last["speeds"]) - last["actuators"]) @ axes
        attitude, target = (rotations(np.array(row["sensed"][n : n + 4])) for n in (0, 7))
        motion = np.degrees([*4 * (target.inv() * attitude).as_mrp(), *row["sensed"][4:7]])
        seen = np.hstack((motion, row["speeds"], sent))
        given = ((seen - mean) / np.sqrt(variance)).clip(-10, 10).astype(np.float32)
        (action,) = policy.run(None, {"input": given[None]})[0]
        assert row["proposed"] == pytest.approx(0.6 * action.clip(-1, 1), abs=1e-4)


@pytest.mark.parametrize("kind", HOSTILE)
def test_a_hostile_policy_breaks_no_limit_but_would_unguarded(cubesat_build, tmp_path, kind):
    build = hostile_build(cubesat_build.folder, kind, tmp_path / kind)
    outcomes = fly(build, tmp_path, FAULTS, runs=range(3))
    assert [one.failures for one in outcomes] == [()] * 3
    # Whether that one gives a number depends on which way the run's torques push the body.
    assert (any if kind == "nan" else all)(one.trips and one.network_share for one in outcomes)
    findings = {x for one in outcomes for row in rows_of(one.log)[1:-1] for x in row["findings"]}
    assert ("network_not_finite" in findings) == (kind == "nan")
    flown = read_build(build.out, build.public_key)
    track = fly_unguarded(read_trials(FAULTS, flown)[0])
    assert track.outside(limits_of(flown.mission, "hard")).any()


def test_the_policy_needs_no_guard_when_healthy(cubesat):
    track = fly_unguarded(read_trials(SHORT["healthy"], cubesat)[0])
    assert np.abs(track.states[50:, 0::2]).max() < 0.15


def test_leaving_the_normalisation_out_is_caught(tmp_path):
    mission = copy_example("cubesat", tmp_path)
    mission.write_text(mission.read_text().partition("[policy.normalise]")[0])
    files = read_mission_files(Source.at(mission))
    with pytest.raises(InputError, match="normalised observations"):
        require_recorded_actions(files.policy, files.mission.loops)


def test_an_understated_latency_is_named(cubesat_build, tmp_path):
    short = "duration_s = 30", "duration_s = 2"
    path = changed(tmp_path, SHORT["late_commands"], ('leaves = ["latency"]', ""), short)
    (failure,) = once(cubesat_build, tmp_path, path).failures
    assert "latency is 0.4 s, and the mission understates it as 0.2 s" in failure


def test_a_slew_must_end_and_in_time(cubesat_build, tmp_path):
    edits = ("duration_s = 60", "duration_s = 35"), ("slew_s = 20", "slew_s = 5")
    failures = once(cubesat_build, tmp_path, changed(tmp_path, SHORT["slew"], *edits)).failures
    assert "the slew from 8 s took" in failures[0]
    assert "never armed again after the set-point changed at 34 s" in failures[1]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("yaw = 15", "yaw = 0", "changes nothing"),
        ("at_s = 34", "at_s = 34\nshift.angle = 1", "Say which: x.angle, y.angle, z.angle"),
        ("yaw = 15", "jaw = 15", "no 'jaw'"),
        ("at_s = 34", "at_s = 8", "not later"),
        ("at_s = 34", "at_s = 34\nshift.x.angle = 1", "only the system plant"),
        ("200, 180]", "200]", "4 wheels"),
        ("friction_scale", "wheel_axes = [[1, 0, 0]]\nfriction_scale", "needs an axis"),
        ("disarms = 2", 'unguarded_hard_limits = "hold"', "when a slew is over"),
    ],
)
def test_a_faulty_scenario_for_loops_is_refused(cubesat_by_hand, tmp_path, old, new, words):
    build = read_build(cubesat_by_hand.out, cubesat_by_hand.public_key)
    with pytest.raises(InputError, match=words):
        read_trials(changed(tmp_path, BY_HAND_SLEW, (old, new)), build)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("setpoints = [{ at_s = 1, to.roll = 2 }]", r"Use \[\[targets"),
        ("expect.longest_slew_s = 5", "never changes"),
        (f'{AWAY}\nexpect.unguarded_hard_limits = "hold"', "when a slew is over"),
    ],
)
def test_a_faulty_scenario_for_a_hold_is_refused(cubesat, tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        read_trials(scenario(tmp_path, text), cubesat)


def test_a_start_beyond_the_hold_is_a_slew(cubesat_build, tmp_path):
    one = once(cubesat_build, tmp_path, scenario(tmp_path, AWAY, duration_s=8))
    assert (one.failures, [slew.from_s for slew in one.slews]) == ((), [0])


def test_the_system_plant_slews_by_its_shift(cubesat_by_hand, tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr("safehold_sim.results.plot.plot_run", plot_run)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda x, *_, **__: figures.append(x))
    path = tmp_path / "shifted.toml"
    path.write_text(
        """format = 1
        duration_s = 10
        setpoints = [{ at_s = 2, to.roll = 2, shift.x.angle = -2 }]
        expect = { stays_within = "fault", longest_slew_s = 5, disarms = 1 }"""
    )
    one = once(cubesat_by_hand, tmp_path, path)
    assert (one.failures, one.hard_limits_broken) == ((), False)
    assert rows_of(one.log)[11]["true"][0] == pytest.approx(-2, abs=0.2)
    (shade,) = figures[0].axes[0].patches
    assert (shade.get_x(), shade.get_width()) == pytest.approx((2, one.slews[0].until_s - 2))
