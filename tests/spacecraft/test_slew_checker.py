"""The checker on designs that are unsound, and on bundles that are not their design's."""

from dataclasses import fields, replace
from fractions import Fraction

import numpy as np
import pytest

from safehold_offline.certify.pack import bind, pack
from safehold_offline.check.claims import mission_claims
from safehold_offline.check.claims.claim import check_claim
from safehold_offline.check.claims.modes import modes_parts
from safehold_offline.check.folder import check_evidence
from safehold_offline.check.spacecraft.design import SlewDesign, decode, encode
from safehold_offline.check.spacecraft.guard import slew_shield
from safehold_offline.model.evidence import Evidence
from safehold_runtime.bundle import encode_plan
from safehold_runtime.sections import written
from safehold_runtime.shield import write_shield
from support.plans import changed
from support.slews import hostile_flights
from support.spacecraft import FLEET, member

pytestmark = pytest.mark.xdist_group("fleet")


def scaled(design, **factors):
    """A name with two underscores is a part's, as `watch__drift` or `cones__0__hard`."""
    for name, factor in factors.items():
        value = design
        for step in name.split("__"):
            value = value[int(step)] if step.isdigit() else getattr(value, step)
        design = changed(design, name.replace("__", "."), value * Fraction(factor))
    return decode(SlewDesign, encode(design))


def failures(guarded, design, craft=None):
    """With the graph that this design would fly, so that only the obligations can reject it."""
    mission = replace(guarded.mission, spacecraft=craft or guarded.craft)
    shield = written(write_shield, slew_shield(mission.spacecraft, design)[0])
    parts = {"design": encode(design), "sample": guarded.designed.sample, "shield": shield}
    found = (check_claim(x, mission, parts) for x in mission_claims(mission) if x.family == "slew")
    return next((one.failure for one in found if one.failure), None)


def test_the_design_as_found_passes():
    assert failures(member("12U"), member("12U").tube.design) is None


@pytest.mark.parametrize(
    ("obligation", "factors"),
    [
        ("sampled-error", {"sampled_error": 0.25, "error": 0.25}),  # a tube four times too thin
        ("sampled-error", {"sampled_error": 0.98}),
        ("between-samples", {"error": 0.99}),
        ("lag", {"lag": 0.98}),
        ("feedback", {"feedback": 0.98}),
        ("sampled-error", {"kp": 1e-9, "kd": 1e-9}),  # no feedback
        ("diverges", {"kp": 400}),
        ("sampled-error", {"horizon": 0.05}),
        ("rate", {"top_rate": 1.01}),
        ("cone", {"cones__0__hard": 1.0001}),
        ("cone", {"cones__0__soft": 1.004}),  # no margin for the policy's own command
        ("arc-slope", {"arc_slope": 0.99}),
        ("arc-base", {"arc_base": 0.99}),
        ("oldest", {"oldest": 0.01}),
        ("arming-rate", {"arming_rate": 1.1}),  # no room for the command on its way
        ("arming-null", {"null_arming": 1.02}),
        ("torque", {"own_acceleration": 1.01}),
        ("null-torque", {"null_torque": 0.4, "null_knee": 0.4}),
        ("wheel-speed", {"null_most": 1.02}),
        ("budget-slope", {"momentum_slope": 0.99}),
        ("budget", {"budget": 1.001}),
        ("rate-alarm", {"watch__slow": 0.998}),
        ("error-alarm", {"error_alarm": 0.99}),
        ("lag-alarm", {"lag_alarm": 0.99}),
        *(
            (f"watch-{x}", {f"watch__{x}": 0.95})
            for x in ("tolerance", "growth", "drift", "impulse")
        ),
        ("recovery-speed", {"recovery_rate": 1.02}),
        ("recovery-rate", {"gate": 1.2}),
    ],
    ids=str,
)
def test_an_unsound_design_is_rejected(obligation, factors):
    why = failures(member("12U"), scaled(member("12U").tube.design, **factors))
    assert why.startswith(f"{obligation} fails") or why.endswith(obligation)


def test_momentum_that_turns_the_rate_within_a_period_is_rejected():
    """The formulas for the miss then change sign, and would make any tube close."""
    guarded = member("12U")
    design = scaled(guarded.tube.design, budget=30, momentum_alarm=30)
    assert failures(guarded, design).startswith("coupling fails")


def test_an_arc_too_long_for_its_formula_is_rejected():
    guarded = member("12U")
    design = scaled(guarded.tube.design, braking=1 / 30, top_rate=0.85, arc_slope=60, oldest=40)
    assert failures(guarded, design).startswith("arc-length fails")


@pytest.mark.parametrize(
    "key", ["inertia_error", "outside_torque", "attitude_error", "rate_error", "period"]
)
def test_a_design_does_not_pass_for_a_harder_spacecraft(key):
    guarded = member("12U")
    craft = replace(guarded.craft, **{key: getattr(guarded.craft, key) * Fraction(6, 5)})
    assert failures(guarded, guarded.tube.design, craft)


def test_no_single_extreme_number_upsets_the_checker():
    guarded, kept = member("12U"), set()
    for name in [one.name for one in fields(SlewDesign) if one.type is Fraction][::3]:
        for value in (1e-14, 1e8):
            design = scaled(
                guarded.tube.design, **{name: value / getattr(guarded.tube.design, name)}
            )
            kept.add(failures(guarded, design) is None)
    assert kept == {True, False}


@pytest.mark.parametrize(
    "factors",
    [
        {"cones__0__hard": 1.01, "cones__0__soft": 1.012, "cones__0__slide": 1.012},
        {"top_rate": 1.09},
    ],
    ids=str,
)
def test_hostile_flights_catch_a_guard_that_is_badly_wrong(factors):
    guarded = member("12U")
    shield = slew_shield(guarded.craft, scaled(guarded.tube.design, **factors))[0]
    broken = replace(guarded, plan=replace(guarded.plan, shield=shield))
    assert hostile_flights(broken, 30, 100, 0)[0].broken.any()


@pytest.fixture(scope="module")
def packed():
    guarded = member("12U")
    parts = {"design": guarded.designed.design, "sample": guarded.designed.sample}
    parts |= modes_parts(guarded.plan.invariant, guarded.plan.bars)
    inputs = Evidence("certify", ("mission.toml",), FLEET["12U"].source().kept, {})
    return pack(guarded.mission, dict.fromkeys(mission_claims(guarded.mission), parts), inputs)


def rejections(plan, evidence):
    plan, evidence = bind(plan, evidence)
    return {one.failure for one in check_evidence(evidence, encode_plan(plan))} - {None}


def test_only_the_designs_own_graph_may_fly(packed):
    plan, evidence = packed
    assert not rejections(plan, evidence)
    shield, graph = plan.shield, plan.shield.graph
    constants = graph.constants.copy()
    constants[40] = np.nextafter(constants[40], np.float32(9))
    forgeries = {
        "graph.constants": constants,
        "alarms": shield.alarms[1:],
        "ranges.upper": shield.ranges.upper / 2,
        "drive.outcomes": shield.drive.outcomes[::-1],
        "drive.tests": (shield.drive.tests[1],) * 3,
        "essential": 0,
    }
    for path, value in forgeries.items():
        found = rejections(changed(plan, f"shield.{path}", value), evidence)
        assert found == {"the guard that flies is not the one of its design"}


def test_a_bundle_may_not_leave_out_or_add_a_guarantee(packed):
    plan, evidence = packed
    fewer = tuple(name for name in plan.claims if name != "slew.cone:tracker")
    assert rejections(replace(plan, claims=fewer), evidence) == {"the bundle leaves this claim out"}
    assert rejections(replace(plan, fine=True, tests_command=False), evidence)


@pytest.mark.parametrize(
    "design", [b"", b"{}", b"[1]", b'{"budget": "1"}', b"[" * 10**5, b'{"budget": NaN}']
)
def test_a_design_that_cannot_be_read_is_rejected(packed, design):
    plan, evidence = packed
    (why,) = rejections(
        plan, replace(evidence, proofs={**evidence.proofs, "slew-design.json": design})
    )
    assert "cannot be read" in why


def test_the_board_has_to_arm_at_the_sample(packed):
    plan, evidence = packed
    facing_the_cone = np.float32([0.7071, 0, -0.7071, 0, 0, 0, 0, 1, 0, 0, 0]).tobytes()
    proofs = {**evidence.proofs, "slew-start.sample": facing_the_cone}
    assert rejections(plan, replace(evidence, proofs=proofs)) == {
        "the board does not arm at its sample"
    }
