"""A mission's claims that a loop arrives, or recovers, within a time."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from safehold_models.examples import copy_example
from safehold_offline.certify import certify_mission
from safehold_offline.check.claims import mission_claims
from safehold_offline.check.claims.claim import check_claim
from safehold_offline.check.claims.guard import guard_parts
from safehold_offline.jobs import Deadline
from safehold_offline.jobs.cache import Cache, Entry
from safehold_offline.model.certificates import LEAF, Reach
from safehold_offline.model.verdict import Damaged, NotShown, Proved, Refuted
from safehold_offline.read.certificates import encode_certificates
from safehold_offline.read.mission import read_mission
from safehold_offline.read.sources import Source
from safehold_runtime.bundle import decode_plan
from safehold_runtime.verdict import Word
from support.claims import verdict_on
from support.command import assert_bad_input, in_process
from support.files import edit
from support.flights import fly, rows_of, scenario

SHOVE = "arrival:pendulum.shove"
SETTLES = """
[loop.pendulum.arrival.settles]
controller = "network"
goal = "abs(angle) < 0.03"
within_s = 1
stays_s = 1
"""


@pytest.fixture
def mission(tmp_path):
    return copy_example("pendulum", tmp_path)


def certify(mission, build):
    shutil.copytree(build.out / "cache", mission.parent / "cache", dirs_exist_ok=True)
    out, cache = mission.parent / "out", mission.parent / "cache"
    result = certify_mission(mission, out, Deadline.after(600), jobs=1, cache=cache)
    return {outcome.claim.name: outcome for outcome in result.outcomes}


def test_the_pendulum_proves_that_it_recovers_from_a_shove(pendulum_build):
    claims = in_process("check", pendulum_build.out, "--json").json["claims"]
    assert {"name": SHOVE, "verdict": "proved"} in claims
    page = (pendulum_build.out / "report.html").read_text()
    assert "arm test passes at some sample within 0.5 s" in page


def test_a_board_that_is_shoved_so_hard_arms_in_time(pendulum_build, tmp_path, no_plots):
    paths = [
        scenario(
            tmp_path,
            f"start = {{ angle = {0.12 * a}, rate = {2.5 * b} }}\n"
            f"[[faults.disturbance]]\nname = 'push'\nvalue = {push}\nat_s = 0\nfor_s = 1",
            f"shove{number}",
            duration_s=1,
        )
        for number, (a, b, push) in enumerate([(1, 1, 1), (-1, -1, -1), (1, -1, -1), (-1, 1, 1)])
    ]
    fly(pendulum_build, tmp_path / "runs", *paths)
    logs = sorted((tmp_path / "runs").rglob("*.jsonl"))
    assert len(logs) == 4
    for log in logs:
        armed = [row["armed"] for row in rows_of(log) if "armed" in row]
        assert 0 < armed.index(True) <= 25


def test_too_short_a_time_is_refuted_and_nothing_is_signed(pendulum_build, mission):
    edit(mission, "within_s = 0.5", "within_s = 0.04")
    outcome = certify(mission, pendulum_build)[SHOVE]
    assert outcome.verdict is Word.REFUTED
    assert "At step 2, the goal (the loop's arm test passes) has never held" in outcome.detail
    assert not (mission.parent / "out/payload.bin").exists()
    assert list((mission.parent / "out/counterexamples").glob("*shove.csv"))

    edit(mission, "period_s", 'require = ["fine"]\nperiod_s')
    certify(mission, pendulum_build)
    assert in_process("check", mission.parent / "out", "--json").json["unclaimed"] == [SHOVE]


def test_the_claim_follows_a_guard_that_is_found_again_for_hard_alone(pendulum_build, mission):
    edit(mission, "angle = [-0.12, 0.12], rate = [-0.5", "angle = [-0.01, 0.01], rate = [-0.5")
    edit(mission, "period_s", 'require = ["arrival"]\nperiod_s')
    assert certify(mission, pendulum_build)[SHOVE].verdict is Word.PROVED
    assert in_process("check", mission.parent / "out").code == 0


def test_a_cache_cannot_bring_its_own_arm_test(pendulum_build, mission, monkeypatch):
    """With no bundle, no check against the guard that flies would follow."""
    edit(mission, "within_s = 0.5", "within_s = 0.04")
    mission.write_text(mission.read_text() + SETTLES.replace("< 0.03", "< 0.001"))
    guard = decode_plan((pendulum_build.out / "payload.bin").read_bytes()).loops[0].guard
    lax = guard_parts(replace(guard, levels=replace(guard.levels, arm=1e6)), fine=True)
    proof = encode_certificates([Reach(np.uint8([LEAF]), np.uint16([[48, 1]]))])
    forged, load = Entry(parts={**lax, "proof": proof}, seconds=1), Cache.load
    read = read_mission(Source.at(mission))
    (claim,) = (one for one in mission_claims(read) if one.name == SHOVE)
    assert isinstance(check_claim(claim, read, forged.parts).result, Proved)
    monkeypatch.setattr(Cache, "load", lambda self, key: load(self, key) or forged)
    assert certify(mission, pendulum_build)[SHOVE].verdict is Word.REFUTED


def test_with_a_continuous_file_the_report_says_which_plant_is_meant(three_axis_by_hand, tmp_path):
    shutil.copytree(three_axis_by_hand.folder, tmp_path, dirs_exist_ok=True)
    path = tmp_path / "mission.toml"
    name = read_mission(Source.at(path)).loops[0].name
    table = f"\n[loop.{name}.arrival.back]\ncontroller = 'fallback'\narms = true\nwithin_s = 9"
    path.write_text(path.read_text() + table)
    read = read_mission(Source.at(path))
    (claim,) = (one for one in mission_claims(read) if one.group == "arrival")
    (assumed,) = claim.own_assumptions(read)
    assert "system file" in assumed.text and assumed.name in claim.assumes()


def test_the_arm_test_is_the_bundles(pendulum_build):
    mission = read_mission(Source.at(pendulum_build.mission))
    (claim,) = (one for one in mission_claims(mission) if one.name == SHOVE)
    proof = (pendulum_build.out / "evidence/proofs" / claim.proof_file).read_bytes()
    guard = decode_plan((pendulum_build.out / "payload.bin").read_bytes()).loops[0].guard

    def checked(guard, proof=proof):
        return check_claim(claim, mission, {**guard_parts(guard, fine=True), "proof": proof}).result

    assert isinstance(checked(guard), Proved)
    assert isinstance(checked(replace(guard, levels=replace(guard.levels, arm=0.0))), NotShown)
    narrow = replace(guard.box, upper=np.float32([-0.4, 3]))
    assert isinstance(checked(replace(guard, box=narrow)), NotShown)
    assert isinstance(checked(guard, encode_certificates([])), Damaged)


@pytest.mark.parametrize(
    "old, new, kind",
    [
        ("", "", Proved),
        ("period_s = 0.02", "period_s = 0.02\nlatency.command_s = 0.01", Proved),
        ("< 0.03", "< 0.001", Refuted),
        ("stays_s = 1", "stays_s = 1\ndisturbance.push = [-0.5, 0.5]", Refuted),
        # The swing passes through this goal, and does not stay there.
        ("abs(angle) < 0.03", "rate < -0.05", Refuted),
        ('abs(angle) < 0.03"\nwithin_s = 1\nstays_s = 1', 'rate < -0.05"\nwithin_s = 1\n'
         "start = { angle = [0.08, 0.1], rate = [0, 0] }", Proved),
        ("fault =", "sensor_range.angle = [-0.04, 0.04]\nfault =", Refuted),
    ],
)  # fmt: skip
def test_a_condition_under_the_network(mission, old, new, kind):
    mission.write_text(mission.read_text() + SETTLES)
    edit(mission, old, new)
    assert isinstance(verdict_on("arrival:pendulum.settles", mission), kind)


def test_the_fallback_is_claimed_over_the_fault_range(mission):
    mission.write_text(mission.read_text() + SETTLES.replace("network", "fallback"))
    assert isinstance(verdict_on("arrival:pendulum.settles", mission), Refuted)
    edit(mission, "stays_s = 1", "stays_s = 1\ndisturbance.push = [-0.1, 0.1]")
    assert isinstance(verdict_on("arrival:pendulum.settles", mission), Proved)


@pytest.mark.parametrize(
    "old, new, words",
    [
        ("arms = true", "", ["arrival.shove", "exactly one of goal and arms"]),
        ("arms = true", "arms = true\ngoal = 'angle < 1'", ["exactly one of goal and arms"]),
        ("arms = true", "goal = 'angel < 1'", ["arrival.shove.goal", "angle"]),
        ("within_s = 0.5", "within_s = 0.01", ["within_s", "less than a period"]),
        ("[-2.5, 2.5]", "[-3.5, 2.5]", ["start.rate", "outside the domain"]),
        ("start = { angle", "start = { angel", ["start.angel", "angle"]),
        ('controller = "fallback"', "", ["controller", "missing"]),
    ],
)
def test_a_bad_claim_gets_one_message(mission, old, new, words):
    edit(mission, old, new)
    assert_bad_input(in_process("certify", mission, "--out", mission.parent / "out"), *words)


def test_a_mission_refuses_an_exact_flow(mission):
    edit(mission.parent / "pendulum.toml", '"rk4"', '"exact"')
    run = in_process("certify", mission, "--out", mission.parent / "out")
    assert_bad_input(run, "derivative.method", "continuous file")
