"""`certify` and `check` on a hold: whole, tampered with, impossible and badly written."""

import json
import re
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from functools import partial

import numpy as np
import pytest

from safehold_offline.barrier.guard.stuck import stuck_watch
from safehold_offline.certify.pack import bind
from safehold_offline.check.folder import check_evidence
from safehold_offline.jobs import Deadline
from safehold_offline.model.flight_plan import Synthesized, assemble
from safehold_offline.model.scalars import ScalarBuilder
from safehold_offline.read.evidence import read_evidence, subjects
from safehold_offline.read.mission import read_mission
from safehold_offline.read.toml import parse_toml
from safehold_offline.spacecraft.advice import Knob, advise
from safehold_offline.spacecraft.hold.derive import derived, hold_proves
from safehold_runtime.bundle import decode_plan, encode_plan
from safehold_runtime.errors import InputError
from safehold_runtime.shield import Shield
from support.command import safehold
from support.holds import BUILT, HOLDS, holding, with_text
from support.spacecraft import TRACKER

DESIGN = "mission.toml.derived.json"
FINE = "fine = { hold_deg = 0.5, rate_deg_s = 1, outside_torque_mNm = 0, torque_error_mNm = 0 }"


def opened(build):
    return decode_plan((build.out / "payload.bin").read_bytes()), read_evidence(
        build.out / "evidence"
    )


def failures(plan, evidence):
    plan, evidence = bind(plan, evidence)
    return {x.name: x.failure for x in check_evidence(evidence, encode_plan(plan)) if x.failure}


def failures_with(build, inputs):
    """The plan is made again to match, as a forger would."""
    plan, evidence = opened(build)
    evidence = replace(evidence, inputs=evidence.inputs | inputs)
    return failures(assemble(read_mission(*subjects(evidence, 1)), Synthesized.of(plan)), evidence)


def test_a_hold_certifies_and_checks_with_no_search_tool(hold_build):
    result = json.loads((hold_build.folder / "certify.json").read_text())
    assert not result["warnings"]
    assert result["guard"]["largest_inertia_error"] > BUILT.inertia_error
    run = safehold("check", hold_build.out, "--json", without=("scipy", "onnxruntime", "torch"))
    assert run.code == 0, run.err
    assert {"z.fallback", "hold.plant", "hold.quiet"} <= {one["name"] for one in run.json["claims"]}
    page = (hold_build.out / "report.html").read_text()
    assert "within 1° of the target" in page and "they read below 539 rad/s" in page
    assert set(re.findall(r'href="#(assume-[\w-]+)"', page)) >= {"assume-wheels", "assume-budget"}


@pytest.mark.parametrize(
    ("place", "factor", "claim", "obligation"),
    [
        (("hard", "push"), 0.99, "hold.plant", "push"),
        (("hard", "slip"), 0.99, "hold.plant", "slip"),
        (("hard", "angle"), 1.01, "hold.limits", "angle"),
        (("hard", "rate"), 2, "hold.limits", "rate"),
        (("fallback_limit",), 1.02, "hold.motor", "motor-limit"),
        (("null_limits",), 3, "hold.motor", "motor-limit"),
        (("shares",), 0.9999, "hold.motor", "motor-error"),
        (("angle_noise",), 0.99, "hold.measurement", "angle-noise"),
        (("rate_noise",), 0.99, "hold.measurement", "rate-noise"),
        (("momentum",), 0.99, "hold.measurement", "momentum"),
        (("budget",), 1.01, "hold.quiet", "budget"),
        (("gains",), 0.5, "x.fallback", ""),
    ],
)
def test_an_altered_number_is_rejected(hold_build, place, factor, claim, obligation):
    design = json.loads(opened(hold_build)[1].inputs[DESIGN])
    table = design[place[0]] if len(place) > 1 else design
    table[place[-1]] = (factor * np.array(table[place[-1]])).tolist()
    assert obligation in failures_with(hold_build, {DESIGN: json.dumps(design).encode()})[claim]


@pytest.mark.parametrize(
    ("old", "new", "claim"),
    [
        ("inertia_error = 0.1", "inertia_error = 0.105", "hold.plant"),
        ("outside_torque_mNm = 0.04", "outside_torque_mNm = 0.08", "hold.plant"),
        ("torque_error_mNm = 0.1", "torque_error_mNm = 0.12", "hold.plant"),
        ("alignment_error_deg = 0.1", "alignment_error_deg = 0.2", "hold.plant"),
        ("-0.063", "-0.1", "hold.plant"),
        ("attitude_error_deg = 0.05", "attitude_error_deg = 0.051", "hold.measurement"),
        ("max_torque_mNm = 7", "max_torque_mNm = 6.9", "hold.motor"),
        ("0.31,", "0.32,", "hold.motor"),
        ("hold_deg = 1", "hold_deg = 0.99", "hold.limits"),
    ],
)
def test_a_changed_description_is_rejected(hold_build, old, new, claim):
    changed = with_text(BUILT, old, new).kept["mission.toml"]
    assert claim in failures_with(hold_build, {"mission.toml": changed})


def test_fine_rests_on_its_own_figures(three_axis_build):
    plan, evidence = opened(three_axis_build)
    assert plan.fine and "hold.fine-plant" in plan.claims
    for old, new, claim in (
        (b"outside_torque_mNm = 1.75", b"outside_torque_mNm = 1.85", "hold.fine-plant"),
        (b"torque_error_mNm = 6", b"torque_error_mNm = 6.1", "hold.fine-plant"),
        (b"hold_deg = 0.1", b"hold_deg = 0.099", "hold.fine-limits"),
    ):
        changed = {"mission.toml": evidence.inputs["mission.toml"].replace(old, new)}
        assert list(failures_with(three_axis_build, changed)) == [claim]


def test_an_altered_or_missing_front_is_rejected(hold_build):
    plan, evidence = opened(hold_build)
    assert not failures(plan, evidence)
    shield, measured = plan.shield, plan.shield.measured
    for forged in (
        replace(shield, alarms=shield.alarms[:-2]),
        replace(shield, measured=(measured[2], measured[1], measured[0], *measured[3:])),
        replace(
            shield,
            graph=replace(shield.graph, constants=shield.graph.constants * np.float32(1.001)),
        ),
        None,
    ):
        assert "hold.measurement" in failures(replace(plan, shield=forged), evidence)


@pytest.mark.parametrize("design", [None, b"", b"[]", b'{"budget": NaN}'])
def test_a_missing_or_damaged_design_is_rejected(hold_build, design):
    plan, evidence = opened(hold_build)
    inputs = {name: design if name == DESIGN else x for name, x in evidence.inputs.items()}
    inputs = {name: data for name, data in inputs.items() if data is not None}
    assert list(failures(plan, replace(evidence, inputs=inputs))) == ["evidence"]


def test_a_shield_or_watch_that_no_claim_covers_is_rejected(pendulum_build, hold_build):
    plan, evidence = opened(pendulum_build)
    builder = ScalarBuilder()
    builder.inputs("sent", len(plan.actuators.signals), 100)
    builder.name("measured", builder.inputs("states", 2, 100) * Fraction(1, 2))
    builder.inputs("continues", 1, 1)
    built, states = builder.finish(), plan.loops[0].states
    halving = Shield(states, 3, built.ranges, built.graph, (), (), built.positions["measured"])
    assert "a shield that no claim" in failures(replace(plan, shield=halving), evidence)["evidence"]
    plan, evidence = opened(hold_build)
    watched = replace(plan, watch=stuck_watch(read_mission(*subjects(evidence, 1))))
    assert "a watch that no claim" in failures(watched, evidence)["evidence"]


def test_advice_names_a_key_of_the_file_and_a_value_that_proves():
    source = holding("12U", 0.1).source()
    content = parse_toml(source)
    assert "no loops were found" in derived(source, content, Deadline()).reason
    knob = Knob((("limits", "hold_deg"),), (Decimal(2), Decimal(5)), monotone=False)
    advice = advise(source, content, knob, partial(hold_proves, fine=False), Deadline())
    assert (advice.key, advice.stated, advice.proves) == ("limits.hold_deg", "0.1", "0.5")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (
            "hold_deg = 1",
            f"hold_deg = 1\n{TRACKER}",
            "limits.hold_deg: cannot be used beside cones",
        ),
        ("hold_deg = 1", "hold_deg = 0", "limits.hold_deg: this must be above 0"),
        ("hold_deg = 1", f"hold_deg = 1\n{FINE}", "limits.fine: needs policy.each_axis"),
        ("hold_deg = 1", FINE, "limits.fine: asks for what only a hold has"),
        ("[policy]", "[policy]\nperiod_s = 0.4", "policy.period_s"),
        ("[policy]", "[policy]\neach_axis = true", "policy.observation.ex"),
        ("version = 1", 'version = 1\nrequire = ["fine"]', "limits.fine: this is missing"),
        ("version = 1", 'version = 1\nrequire = ["recovery"]', "not proved for a hold"),
        ("hold_deg = 1", "", "add 0.55 to torque_error_mNm"),
        ('"ay", "az"]\n\n', '"ay", "typo"]\n\n', "policy.torque_mNm[3]"),
    ],
)
def test_bad_input(old, new, words):
    source = with_text(HOLDS["12U, viscous"], old, new)
    with pytest.raises(InputError, match=re.escape(words)):
        read_mission(source)
