"""Latency, set-points, updates and scripted runs, on missions that are no spacecraft."""

import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest

from safehold_offline.barrier.guard.scenario import as_scenario
from safehold_offline.barrier.guard.search import find_guard
from safehold_offline.certify import certify_mission
from safehold_offline.check.claims import mission_claims
from safehold_offline.jobs import Deadline
from safehold_offline.model.mission import Latency
from safehold_offline.read.mission import read_mission
from safehold_offline.read.sources import Source
from safehold_runtime.errors import InputError
from safehold_sim.build import read_build
from safehold_sim.flying.unguarded import fly_unguarded
from safehold_sim.flying.world import World
from safehold_sim.replay import replay_log
from safehold_sim.scenario.read import read_trials
from support.builds import Build
from support.files import edit
from support.flights import fly, rows_of, scenario, sign_again
from support.policies import write_sliders

pytestmark = pytest.mark.usefixtures("no_plots")

ROD = """import math
class Rod:
    def __init__(self, setup):
        self.states, self.waiting = list(setup.start), [0.0] * int(setup.parameters["hidden"])
    def advance(self, time_s, actuators):
        self.waiting.append(actuators[0])
        torque = self.waiting.pop(0)
        for _ in range(10):
            angle, rate = self.states
            change = 0.002 * (19.62 * math.sin(angle) + 8 * torque)
            self.states = [angle + 0.002 * (rate + change / 2), rate + change]
"""


@pytest.fixture(scope="module")
def pendulum(pendulum_build):
    return read_build(pendulum_build.out, pendulum_build.public_key)


def test_a_latency_that_the_mission_leaves_out_fails_the_run(pendulum_build, tmp_path):
    texts = {
        "stated": "latency = {}",
        "late": "latency.command_s = 0.02",
        "expected": 'latency.command_s = 0.02\nexpect.leaves = ["latency"]',
    }
    paths = [scenario(tmp_path, text, name, 0.4) for name, text in texts.items()]
    stated, late, expected = fly(pendulum_build, tmp_path, *paths)
    assert stated.failures == expected.failures == ()
    assert "latency is 0.02 s, and the mission understates it as 0 s" in late.failures[0]
    assert (stated.outside_assumptions, expected.outside_assumptions) == (False, True)


def test_a_latency_hidden_in_a_users_plant_is_found_from_its_motion(pendulum_build, tmp_path):
    (tmp_path / "rod.py").write_text(ROD)
    paths = [scenario(tmp_path, f"parameters.hidden = {n}", str(n), 1.5) for n in range(3)]
    flown = fly(pendulum_build, tmp_path, *paths, plant=f"{tmp_path}/rod.py:Rod", runs=range(2))
    assert [one.failures for one in flown[:2]] == [(), ()]
    for one, seconds in zip(flown[2:], (0.02, 0.02, 0.04, 0.04), strict=True):
        assert f"latency is about {seconds} s, by its motion" in one.failures[0]


@pytest.mark.parametrize("late_s", [0.25, 1, 2.25])
def test_a_command_acts_when_the_latency_has_passed(pendulum, tmp_path, late_s):
    mission = read_mission(Source.at(write_sliders(tmp_path, 0.25)))
    plan = replace(pendulum.plan, loops=mission.loops, actuators=mission.actuators, period_us=10**6)
    build = replace(pendulum, plan=plan, mission=mission)
    calm = "script.disturbance = { x.push = [0, 0, 0, 0] }"
    path = scenario(tmp_path, f"latency.command_s = {late_s}\n{calm}", duration_s=4)
    world = World(read_trials(path, build)[0])
    for _ in range(4):
        world.advance([0.1, 0])
    assert mission.latency == Latency(0, 250_000)
    assert world.states[:2] == pytest.approx([0.05 * (4 - late_s) ** 2, 0.1 * (4 - late_s)])


def test_a_users_plant_is_told_the_default_command(pendulum, tmp_path):
    (tmp_path / "told.py").write_text(
        "class Told:\n    def __init__(self, setup): self.states = setup.default_command * 2"
    )
    actuators = replace(pendulum.plan.actuators, default=np.float32([1.25]))
    build = replace(pendulum, plan=replace(pendulum.plan, actuators=actuators))
    (trial,) = read_trials(scenario(tmp_path), build)
    assert World(replace(trial, simulator=f"{tmp_path}/told.py:Told")).states == [1.25, 1.25]


def test_an_update_is_staged_while_the_network_drives(pendulum_build, pendulum, tmp_path):
    later = Build(shutil.copytree(pendulum_build.folder, tmp_path / "next"))
    following = later.out
    (loop,) = pendulum.plan.loops
    loop = replace(loop, network=replace(loop.network, graph=loop.fallback.graph))
    sign_again(later, replace(pendulum.plan, counter=2, loops=(loop,)))
    path = scenario(tmp_path, "update = { at_s = 0.1, chunks = 1, activate_at_s = 1.5 }")
    hasty = scenario(tmp_path, "update = { at_s = 0, chunks = 1, activate_at_s = 0.02 }", "hasty")

    # The second run needs the old bundle back, which a raised rollback counter would refuse.
    flown = fly(pendulum_build, tmp_path, path, hasty, update=following, runs=range(2))
    assert [one.failures for one in flown[:2]] == [(), ()]
    assert "not all on board" in flown[2].failures[0]
    rows = rows_of(flown[1].log)[1:-1]
    staging = [row for row in rows if row.get("update") in ("staging", "staged")]
    assert len(staging) == -(-(following / "bundle.bin").stat().st_size // 512)
    assert {row["driver"] for row in staging} == {"network"}
    assert rows[75]["update"] == "activated"
    law = [row["proposed"][0] + np.dot([12, 2.2], row["sensed"]) for row in rows]
    assert np.abs(law[75:]).max() < 1e-5 < np.abs(law[:75]).max()

    log, trust = flown[1].log, pendulum_build.public_key
    assert replay_log(pendulum_build.out, log, trust, following).difference is None
    with pytest.raises(InputError, match="another update"):
        replay_log(pendulum_build.out, log, trust)


def test_an_update_of_another_shape_is_refused(pendulum_build, pointing_build, tmp_path):
    other = Build(shutil.copytree(pointing_build.folder, tmp_path / "other"))
    shutil.copy(pendulum_build.key, other.key)
    sign_again(other, read_build(pointing_build.out, pointing_build.public_key).plan)
    with pytest.raises(InputError, match="in its period"):
        read_build(pendulum_build.out, pendulum_build.public_key, other.out)


def test_the_networks_share_is_reported_and_can_be_expected(pendulum_build, tmp_path):
    text = """commands = [{ at_s = 1.2, name = "use_fallback" }]
    expect = { network_share = [0.5, 0.6], settled_network_share = [0.95, 1] }"""
    (one,) = fly(pendulum_build, tmp_path, scenario(tmp_path, text))
    assert (one.network_share, one.settled_network_share) == (0.59, 0.5)
    (failure,) = one.failures
    assert "50.00% of the time once settled" in failure


def test_certify_writes_a_failing_run_that_the_bench_repeats(pendulum_build, tmp_path, monkeypatch):
    """The old build flies the run that refutes a wider fault range."""
    folder = shutil.copytree(pendulum_build.folder, tmp_path / "wider")
    edit(folder / "mission.toml", "[-1.0, 1.0]", "[-4.5, 4.5]")
    # Advice is slow.
    monkeypatch.setattr("safehold_offline.certify.mission.search_advice", lambda *_: [])
    certify_mission(folder / "mission.toml", tmp_path / "out", Deadline(), jobs=1)
    (path,) = (tmp_path / "out/counterexamples").glob("*.toml")
    with path.with_suffix(".csv").open() as file:
        expected = [[float(row["angle"]), float(row["rate"])] for row in csv.DictReader(file)]
    (one,) = fly(pendulum_build, tmp_path, path)
    flown = [row["true"] for row in rows_of(one.log)[1:-1]]
    assert np.allclose(flown, expected[:-1], atol=1e-3)
    assert one.hard_limits_broken


def test_a_run_that_refutes_fine_is_flown_unguarded(pendulum_build, pendulum, tmp_path):
    folder = shutil.copytree(pendulum_build.folder, tmp_path / "windy")
    edit(folder / "pendulum.toml", "[-0.1, 0.1] }", "[-0.9, 0.9] }")
    mission = read_mission(Source.at(folder / "mission.toml"))
    verdicts = find_guard(mission.loops[0], Deadline(), 0, maximise=False).verdicts
    run = verdicts["nominal"].counterexample
    (claim,) = (one for one in mission_claims(mission) if one.part == "nominal")
    (path := tmp_path / "run.toml").write_bytes(as_scenario(mission, claim, run))
    track = fly_unguarded(read_trials(path, pendulum)[0])
    assert np.allclose(track.samples, [row[:2] for row in run.rows], atol=1e-3)
    (one,) = fly(pendulum_build, tmp_path, path)
    assert "unguarded, the fine limits were broken" in one.failures[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("latency.command_s = 0.01", "part a period"),
        ("latency.command_s = 20", "over 100 periods"),
        ("setpoints = [{ at_s = 1, to = { goal = 1 } }]", "no set-point"),
        ("update = { at_s = 1, activate_at_s = 0.5 }", "cannot be kept"),
        ("update.at_s = 2", "cannot be kept"),
        ("script.noise.angel = [0]", "no 'angel'"),
        ("expect.longest_slew_s = 3", "never changes"),
        ("expect.network_share = [95, 100]", "network_share"),
    ],
)
def test_a_scenario_that_cannot_be_flown_as_written_is_refused(pendulum, tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        read_trials(scenario(tmp_path, text), pendulum)
