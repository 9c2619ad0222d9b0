"""Checks a flight plan against its mission: every claim that it owes, from the plan's own bytes."""

from dataclasses import fields, replace

from safehold_offline.check.circuit.bars import check_bars
from safehold_offline.check.circuit.modes import check_mode_property, check_modes
from safehold_offline.check.engine.splits import check_split_proof
from safehold_offline.check.mission.allowances import (
    ALLOWANCE_CLAIMS,
    pending_claim,
    tachometer_claim,
    with_allowances_of,
)
from safehold_offline.check.mission.chance import check_chance, flown_system
from safehold_offline.check.mission.claims import Claim, frame_file, mission_claims, owed
from safehold_offline.check.mission.continuous import continuous_claim, is_continuous
from safehold_offline.check.mission.delay import remembering
from safehold_offline.check.mission.regions import region_obligation
from safehold_offline.check.mission.safety_case import GUARD_CLAIMS, LoopCase, motor_claim
from safehold_offline.model.barrier import Frame
from safehold_offline.model.builder import widened
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.flight_plan import Synthesized, assemble, plan_sha256
from safehold_offline.model.mission import Mission, MissionLoop
from safehold_offline.model.obligation import Obligation
from safehold_offline.model.proof_file import decode_proof
from safehold_offline.model.verdict import Checked, Rejected
from safehold_offline.read.evidence import proof_file, subjects
from safehold_offline.read.mission import read_mission
from safehold_runtime.bundle import decode_plan
from safehold_runtime.plan import Plan

PLAN_SETTING = "plan_sha256"


def check_mission(payload: bytes, evidence: Evidence) -> list[Checked]:
    """Raises Rejected if the plan is not this mission's at all."""
    plan = decode_plan(payload)
    if plan.evidence_sha256 != evidence.sha256():
        raise Rejected("the evidence is not the one that the bundle names")
    if evidence.settings.get(PLAN_SETTING) != plan_sha256(plan):
        raise Rejected("the evidence was made for another bundle")
    mission = with_allowances_of(evidence, read_mission(*subjects(evidence, 1)))
    _require_faithful(plan, mission)
    _require_no_idle_nodes(plan)
    claims = [claim for claim in mission_claims(mission) if owed(claim, plan)]
    if evidence.format == 1:  # what that leaves assumed, `check` reports
        claims = [claim for claim in claims if claim.kind not in ALLOWANCE_CLAIMS]
    if unknown := sorted(set(plan.claims) - {claim.name for claim in claims}):
        raise Rejected(f"the bundle claims {unknown[0]!r}, which is no claim of its mission")
    if plan.fine and not all(loop.fine for loop in mission.loops):
        raise Rejected("the bundle claims the Fine guarantee, but its mission has no fine limits")
    results = []
    for claim in claims:
        try:
            if claim.name not in plan.claims or (claim.group == "fine" and not plan.fine):
                raise Rejected("the bundle leaves this claim out")
            _check_claim(claim, mission, plan, evidence)
        except Rejected as error:
            results.append(Checked(claim.name, str(error)))
        else:
            results.append(Checked(claim.name))
    return results


def unclaimed(plan: Plan, evidence: Evidence) -> list[Claim]:
    """The mission's claims that the plan does not make, and so that nothing has checked."""
    mission = read_mission(*subjects(evidence, 1))
    return [claim for claim in mission_claims(mission) if claim.name not in plan.claims]


def obligation_of(claim: Claim, mission: Mission, plan: Plan, evidence: Evidence) -> Obligation:
    """For any claim that is neither about the mode logic nor of a probability."""
    if claim.kind == "motor":
        return motor_claim(mission, plan.actuators, plan.wheels)
    if claim.kind == "tachometer":
        return tachometer_claim(mission)
    if claim.kind == "pending":
        return pending_claim(mission.loops[claim.where[0]])
    if claim.kind == "region":
        wheel, network, winner = claim.where
        model = plan.wheels[wheel].model
        if (region := model.regions[network][winner]) is None:
            raise Rejected("the bundle has no such region")
        return region_obligation(claim.name, model.networks[network], region, winner)
    (index,) = claim.where
    if is_continuous(claim.kind):
        return continuous_claim(claim.kind, index, mission, plan.actuators, plan.wheels).obligation
    loop = _as_flown(mission, plan, index)
    files = frame_file(index, "outer"), frame_file(index, "inner")
    frames = (Frame.decode(proof_file(evidence, file), len(loop.states)) for file in files)
    return GUARD_CLAIMS[claim.kind](LoopCase(loop, plan.loops[index].guard, *frames))


def _as_flown(mission: Mission, plan: Plan, index: int) -> MissionLoop:
    stated, flown = mission.loops[index], plan.loops[index]
    return remembering(
        replace(
            stated,
            fine=stated.fine if plan.fine else None,
            network=flown.network,
            fallback=flown.fallback,
            sensor_range=flown.sensor_range,
        )
    )


def _check_claim(claim: Claim, mission: Mission, plan: Plan, evidence: Evidence) -> None:
    if claim.kind == "modes":
        check_modes(plan.modes, plan.invariant)
        if plan.bars:
            check_bars(plan.modes, plan.invariant, plan.bars, mission.mode_counters)
        elif evidence.format > 1:  # of format 1, `check` says that they are not proved
            raise Rejected("the bundle does not state its bars")
        return
    proof = proof_file(evidence, claim.proof_file)
    if claim.kind == "property":
        check_mode_property(plan.modes, claim.where[0], proof)
    elif claim.kind == "probability":
        loop = _as_flown(mission, plan, claim.where[0])
        check_chance(flown_system(loop, loop.chances[claim.where[1]]), proof)
    else:
        check_split_proof(obligation_of(claim, mission, plan, evidence), decode_proof(proof))


def _require_no_idle_nodes(plan: Plan) -> None:
    """Obligations leave such a node out, but on a board it fails a test if it is not finite."""
    for loop in plan.loops:
        for graph in (loop.guard.outer, loop.guard.inner, loop.guard.successor):
            if len(widened(graph, 0).nodes) != len(graph.nodes):
                raise Rejected(f"the guard of {loop.name} computes a value that it does not use")


def _require_faithful(plan: Plan, mission: Mission) -> None:
    """The plan flies exactly the controllers, logic and settings that a reviewer of it reads."""

    def sizes(one: Plan | Mission) -> object:
        return [(len(loop.states), len(loop.commands)) for loop in one.loops], len(one.wheels)

    if sizes(plan) != sizes(mission):
        raise Rejected("the bundle has other loops or wheels than its mission")
    expected, actual = assemble(mission, Synthesized.of(plan)), plan_sha256(plan)
    for part in fields(Plan):
        if plan_sha256(replace(plan, **{part.name: getattr(expected, part.name)})) != actual:
            what = "controllers or signals" if part.name == "loops" else part.name
            raise Rejected(f"the bundle differs from its mission in its {what}")
