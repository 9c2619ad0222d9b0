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
    assert "the arm test passes at some sample within 0.5 s" in page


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
    assert "At step 2, the goal (the arm test passes) has never held" in outcome.detail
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
