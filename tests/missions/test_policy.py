"""Any policy under the guard, in a loop with latency."""

from dataclasses import replace

import numpy as np
import pytest

from safehold_offline.certify.pack import bind
from safehold_offline.check.folder import check_evidence
from safehold_offline.model.builder import Builder
from safehold_offline.read.evidence import read_evidence
from safehold_runtime import flight
from safehold_runtime.bundle import decode_plan, encode_plan
from safehold_runtime.events import Driver, Finding
from safehold_runtime.graph import Graph, Node, Op
from safehold_runtime.link import Tick
from support.command import safehold
from support.files import edit
from support.policies import GAINS, write_sliders

pytestmark = pytest.mark.xdist_group("policy")  # so that each mission is certified once


@pytest.fixture(scope="module", params=[1, 0.25])
def build(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sliders")
    run = safehold("certify", write_sliders(folder, request.param), "--out", folder / "out")
    assert run.code == 0, run.out + run.err
    return decode_plan((folder / "out/payload.bin").read_bytes()), folder / "out", request.param


def fly(plan, late, seed, push=0.01, steps=150, goal=lambda step: 0.0):
    """Exact motion, in which the last command holds until the next has arrived."""
    rng, state, reports, furthest = np.random.default_rng(seed), flight.start(plan), [], 0
    (place, speed), held = rng.uniform(-0.02, 0.02, (2, 2)), np.zeros(2)
    pushes = rng.choice([-push, push], 2)
    for step in range(steps):
        place = place - (goal(step) - goal(step - 1))
        noise = rng.choice([-1, 1], (2, 2)) * [0.002, 0.001]
        sample = (*(np.column_stack((place, speed)) + noise).ravel(), goal(step))
        reports.append(flight.step(state, Tick(step * 10**6, 0, step * 10**6, sample)))
        pushes = np.where(rng.random(2) < 0.2, -pushes, pushes)
        for time, u in ((late, held), (1 - late, held := np.array(reports[-1].actuators))):
            place, speed = (
                place + time * speed + time**2 / 2 * (u + pushes),
                speed + time * (u + pushes),
            )
        furthest = max(furthest, *abs(place), *abs(speed) / 0.5)
    return reports, furthest


def with_policy(plan, weights, bias=0.0):
    builder = Builder(plan.policy.inputs)
    action = builder.dense(builder.input[:4], weights, bias, exact=False)
    return replace(plan, policy=builder.finish(action))


def with_quiet_level(plan, quiet):
    def loosened(guard):
        return replace(guard, levels=replace(guard.levels, quiet=quiet))

    return replace(plan, loops=tuple(replace(x, guard=loosened(x.guard)) for x in plan.loops))


def with_idle_node(plan):
    loop, *others = plan.loops
    *nodes, last = loop.guard.outer.nodes
    idle = Node(Op.SQRT, nodes[0].width, (0,))
    guard = replace(loop.guard, outer=Graph((*nodes, idle, last)))
    return replace(plan, loops=(replace(loop, guard=guard), *others))


def test_a_good_policy_drives_and_only_hard_is_claimed(build):
    plan, out, late = build
    reports, _ = fly(plan, late, 0, push=0.005)
    assert not reports[0].armed
    assert all(report.driver == Driver.NETWORK for report in reports[5:])
    assert not plan.fine
    assert "not proved" in (out / "report.html").read_text()
    assert safehold("check", out, without=("torch", "polars")).code == 0


def test_no_hostile_policy_breaks_a_hard_limit(build):
    plan, _, late = build
    rng = np.random.default_rng(0)
    hostile = [with_policy(plan, -9 * GAINS[:4].T), with_policy(plan, np.zeros((2, 4)), 1e9)]
    hostile += [with_policy(plan, rng.normal(0, 30, (2, 4))) for _ in range(3)]
    for seed, one in enumerate(hostile):
        reports, furthest = fly(one, late, seed)
        assert furthest < 1
        assert all(report.armed for report in reports[1:])
        assert {Driver.NETWORK, Driver.FALLBACK} <= {report.driver for report in reports[5:]}
    assert fly(with_quiet_level(hostile[1], 1e9), late, 0)[1] > 1


def test_a_slew_is_disarmed_and_then_arms_again(build):
    plan, _, late = build
    reports, _ = fly(plan, late, 0, push=0.005, goal=lambda step: 3.0 * (step >= 20))
    assert reports[19].armed and not reports[20].armed
    assert reports[20].findings & Finding.SETPOINT_CHANGED
    assert reports[-1].armed and reports[-1].driver == Driver.NETWORK


@pytest.mark.parametrize(
    "forge",
    [
        lambda plan: with_quiet_level(plan, 1.0),
        lambda plan: with_policy(plan, GAINS[:4].T),
        with_idle_node,
    ],
    ids=["level", "policy", "idle"],
)
def test_a_forged_plan_fails(build, forge):
    plan, out, _ = build
    forged, evidence = bind(forge(plan), read_evidence(out / "evidence"))
    assert any(one.failure for one in check_evidence(evidence, encode_plan(forged)))


def test_proofs_for_another_latency_fail(build):
    plan, out, late = build
    evidence = read_evidence(out / "evidence")
    text = evidence.inputs["mission.toml"].replace(f"_s = {late}\ns".encode(), b"_s = 0.6\ns")
    plan, evidence = bind(plan, replace(evidence, inputs={**evidence.inputs, "mission.toml": text}))
    failed = {one.name for one in check_evidence(evidence, encode_plan(plan)) if one.failure}
    assert "x.hand-over" in failed


def test_a_failure_says_which_number_to_change(tmp_path):
    mission = write_sliders(tmp_path)
    text = mission.read_text()
    mission.write_text(text.replace("[-0.01, 0.01]", "[-0.16, 0.16]", 1))
    run = safehold("certify", mission, "--out", tmp_path / "out", "--json")
    advice = {one["key"]: one for one in run.json["advice"]}
    assert run.code == 1
    assert {one["loop"] for one in advice.values()} == {"x"}
    assert advice["all sensor_noise"]["proves"] is advice["latency"]["proves"] is None
    assert advice["fault.push"]["proves"] in (tmp_path / "out/report.html").read_text()
    edit(mission, "[-0.16, 0.16]", advice["fault.push"]["proves"])
    assert safehold("certify", mission, "--out", tmp_path / "out").code == 0
