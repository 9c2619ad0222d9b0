"""The coupling and gap claims, against an ODE solver and against plants that do not fit."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from safehold_offline.certify.pack import bind
from safehold_offline.check.claims import mission_claims
from safehold_offline.check.folder import check_evidence
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.read.evidence import read_evidence
from safehold_offline.read.mission import read_mission
from safehold_offline.read.sources import Source
from safehold_runtime.bundle import decode_plan, encode_plan
from safehold_runtime.errors import InputError
from support.builds import copy_by_hand
from support.claims import verdict_on
from support.command import safehold
from support.files import edit

INERTIA = np.array([40.0, 50.0, 60.0])


def edited(folder, *edits):
    path = copy_by_hand("three-axis", folder)
    for file, old, new in edits:
        text = (folder / file).read_text()
        assert old in text
        (folder / file).write_text(text.replace(old, new, 1))
    return path


def mission_with(folder, *edits):
    return read_mission(Source.at(edited(folder, *edits)))


def test_check_accepts_the_example_with_its_coupling_and_gaps(three_axis_by_hand):
    build = three_axis_by_hand
    run = safehold("check", build.out, "--trust", build.public_key, "--json")
    proved = {claim["name"] for claim in run.json["claims"] if claim["verdict"] == "proved"}
    assert run.code == 0
    for axis in "xyz":
        for fine in ("", "fine-"):
            names = (
                f"{axis}.{fine}coupling",
                f"{axis}.{fine}gap",
                f"wheel_{axis}.{fine}acceleration",
            )
            assert proved >= set(names)
    page = (build.out / "report.html").read_text()
    assert "friction_x ±24" in page and "assume-between" not in page


@pytest.mark.parametrize(
    ("claim", "file", "old", "new"),
    [
        ("x.coupling", "body.toml", "fault = [-24, 24]", "fault = [-30, 24]"),
        ("x.fine-coupling", "body.toml", "nominal = [-2, 2]", "nominal = [-2, 3]"),
        # Only the other axes' wheels can do this to y.
        ("y.coupling", "mission.toml", "speed_limit_rad_s = 350", "speed_limit_rad_s = 700"),
        ("x.coupling", "mission.toml", "rate = [-0.2, 0.2]", "rate = [-0.5, 0.2]"),
        ("x.coupling", "body.toml", "x.scale / 40", "x.scale / 38"),
        ("x.coupling", "body.toml", "fault = 0.0025", "fault = 0.001"),
        ("x.coupling", "body.toml", "speed_noise = 0.5", "speed_noise = 200"),
        ("x.coupling", "body.toml", "fault = 30", "fault = 300"),
        ("x.coupling", "mission.toml", "0.020 * wheel_x.speed - x.u", "0 - x.u"),
        ("wheel_x.acceleration", "body.toml", "fault = 30", "fault = 28"),
        ("wheel_x.fine-acceleration", "body.toml", "nominal = 9.5", "nominal = 9"),
        ("x.gap", "mission.toml", "drift = [-0.02, 0.02]", "drift = [-0.017, 0.02]"),
        ("x.gap", "mission.toml", "drift = [-0.02, 0.02]", "drift = [-0.02, 0.017]"),
        ("x.gap", "mission.toml", " + 0.0025 * period / 2", ""),
        ("x.gap", "mission.toml", "1.04 * gain * 40", "1.02 * gain * 40"),
        ("x.gap", "x.toml", "period**2 / 2 * acceleration", "0"),
        ("x.fine-gap", "x.toml", "[-0.0047, 0.0047]", "[-0.0045, 0.0045]"),
    ],
)
def test_a_plant_that_its_loops_do_not_cover_is_refuted(tmp_path, claim, file, old, new):
    verdict = verdict_on(claim, edited(tmp_path, (file, old, new)))
    assert verdict.word == "refuted" and "Try " in verdict.counterexample.text


def test_the_checker_takes_no_coupling_on_trust(three_axis_by_hand):
    plan = decode_plan((three_axis_by_hand.out / "payload.bin").read_bytes())
    evidence = read_evidence(three_axis_by_hand.out / "evidence")
    body = evidence.inputs["body.toml"].replace(b"fault = [-24, 24]", b"fault = [-34, 34]", 1)
    plan = replace(plan, claims=tuple(name for name in plan.claims if name != "z.gap"))
    plan, evidence = bind(plan, replace(evidence, inputs=evidence.inputs | {"body.toml": body}))
    failed = {one.name for one in check_evidence(evidence, encode_plan(plan)) if one.failure}
    assert failed == {"x.coupling", "wheel_x.acceleration", "z.gap"}


def rigid_body(inertia, motor, friction, outside):
    """In SI units, and written apart from body.toml."""

    def derivative(_, state):
        sigma, omega, speed = state.reshape(3, 3)
        net = motor - 2e-5 * speed - friction
        turn = (
            outside - net - np.cross(omega, inertia * omega + 0.004 * (speed + omega))
        ) / inertia
        skew = np.cross(np.eye(3), sigma)
        kinematics = (1 - sigma @ sigma) * np.eye(3) + 2 * skew + 2 * np.outer(sigma, sigma)
        return np.concatenate((kinematics @ omega / 4, turn, net / 0.004 - turn))

    return derivative


def test_what_is_proved_holds_of_solved_motions():
    """Every period ends where the sampled model can, with the disturbances at their worst."""
    rng, closest = np.random.default_rng(0), np.zeros(4)

    def corner(size):
        return size * rng.choice((-1.0, 1.0), 3)

    for _ in range(60):
        weight, scale, u = 40 / INERTIA, 1 + corner(0.03), corner(rng.uniform(0, 15))
        angle, rate, speed = corner(0.3 * weight), corner(0.17 * weight), corner(335)
        state = np.concatenate((np.radians(angle) / 4, np.radians(rate), speed))
        path, friction, outside = [state], corner(24e-3), corner(3e-3)
        for sign in (1, rng.choice((-1, 1))):  # a reversal halfway is the worst for the angle
            f = rigid_body(INERTIA / scale, 2e-5 * speed - u / 1e3, sign * friction, sign * outside)
            path.append(solve_ivp(f, (0, 0.5), path[-1], rtol=1e-10, atol=1e-13).y[:, -1])
        angles, rates = np.degrees(4 * np.array(path)[:, :3]), np.degrees(np.array(path)[:, 3:6])
        gain = np.degrees(1e-3 / INERTIA)
        torque = (rates[2] - rate) / (scale * gain) - u
        drift = angles[2] - angle - (rate + rates[2]) / 2
        bow, kink = (x[1] - (x[0] + x[2]) / 2 for x in (angles, rates))
        used = torque / 40, drift / (0.02 * weight), bow / (gain * 130 / 8), kink / (gain * 20)
        closest = np.maximum(closest, np.abs(used).max(axis=1))
    assert (closest < 1).all() and (closest > (0.8, 0.5, 0.3, 0.6)).all()


def test_the_continuous_file_is_the_rigid_body(tmp_path):
    rng, plant = np.random.default_rng(1), mission_with(tmp_path).continuous
    angle, rate, speed, motor, friction, outside = rng.uniform(-60, 60, (6, 3))
    scale = rng.uniform(0.9, 1.1, 3)
    states = np.column_stack((angle, rate)).ravel()
    got = evaluate_ideal(plant.derivative, [*states, *speed, *motor, *scale, *friction, *outside])
    f = rigid_body(INERTIA / scale, motor / 1e3, friction / 1e3, outside / 1e3)
    sigma, turn, spin = f(0, np.r_[np.radians(angle) / 4, np.radians(rate), speed]).reshape(3, 3)
    assert got == pytest.approx([*np.degrees(np.column_stack((4 * sigma, turn))).ravel(), *spin])


def one_axis(folder, force):
    path = copy_by_hand("three-axis", folder)
    text = path.read_text().partition("[loop.y]")[0]
    path.write_text(
        "\n".join(x for x in text.splitlines() if not x.startswith(("modes", "applied")))
    )
    (folder / "body.toml").write_text(
        """format = 1
    disturbance.wind = { nominal = [-9, 9], fault = [-30, 30] }
    loop.x.absorbed_by = { angle = "drift", rate = "torque" }
    loop.x.slip = { nominal = 1e-6, fault = 1e-6 }
    [derivative]
    x.angle = "x.rate"
    x.rate = "x.scale * 180 / pi / 40000 * (u + wind - FORCE)"
    """.replace("FORCE", force)
    )
    return path


def test_a_mission_with_no_wheel_can_have_a_continuous_plant(tmp_path):
    path = one_axis(tmp_path, "10 * sin(x.angle)")
    mission = read_mission(Source.at(path))
    claims = [claim for claim in mission_claims(mission) if claim.family == "continuous"]
    assert {one.name: verdict_on(one.name, path).word for one in claims} == dict.fromkeys(
        ("x.coupling", "x.gap", "x.fine-coupling", "x.fine-gap"), "proved"
    )
    posed = claims[0].pose(claims[0].case(mission))
    assert len(posed.variables) == len(posed.obligation.lower)


@pytest.mark.parametrize(
    ("force", "word"),
    [
        # 10 mNm are spare. In a period the angle moves by up to 0.25, and the rate by about 0.2.
        ("38 * {}angle", "proved"),
        ("42 * {}angle", "refuted"),
        ("42 * {}rate", "proved"),
        ("52 * {}rate", "refuted"),
    ],
)
def test_a_spring_or_damper_costs_only_its_change_in_a_period(tmp_path, force, word):
    path = one_axis(tmp_path, force.format("x."))
    edit(tmp_path / "x.toml", "(u + torque)", f"(u + torque - {force.format('')})")
    verdict = verdict_on("x.coupling", path)
    assert verdict.word == word
    if word == "refuted":
        edit(
            path, "[-40, 40]", re.search(r"fault.torque = (\[.*?])", verdict.counterexample.text)[1]
        )
        assert verdict_on("x.coupling", path).word == "proved"


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("body.toml", "[loop.z]", "[loop.w]", "loop.w: 'w' is not known"),
        ("body.toml", 'angle = "drift"', 'angle = "drfit"', "Did you mean 'drift'"),
        ("body.toml", 'angle = "drift"', 'angle = "torque"', "one disturbance twice"),
        ("body.toml", 'z.rate = "turn_z / rad"', "", "derivative.z.rate: this is missing"),
        ("body.toml", "- friction_x", "- x.torque", "'x.torque' is not known"),
        ("body.toml", "fault = [-24, 24]", "fault = [-2, 24]", "does not cover the nominal"),
        ("body.toml", "rad = ", "motor_x = ", "already defined"),
        ("x.toml", "+ drift", "+ sign(drift)", "may jump"),
        ("mission.toml", '"body.toml"', '"absent.toml"', "cannot be read"),
    ],
)
def test_a_mistake_in_the_continuous_file_is_named(tmp_path, file, old, new, words):
    with pytest.raises(InputError, match=words):
        mission_with(tmp_path, (file, old, new))
