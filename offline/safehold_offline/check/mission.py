"""Checks a flight plan against its mission: every claim that it owes, from the plan's own bytes."""

import math
from dataclasses import fields, replace

from safehold_offline.check.claims import mission_claims
from safehold_offline.check.claims.claim import Claim, check_claim
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.flight_plan import Synthesized, assemble, laid_out, plan_sha256
from safehold_offline.model.mission import Mission
from safehold_offline.model.verdict import Absent, Checked, Mismatched
from safehold_offline.read.evidence import proof_file, subjects
from safehold_offline.read.mission import read_mission
from safehold_runtime.bundle import decode_plan, encode_plan
from safehold_runtime.plan import Plan

PLAN_SETTING = "plan_sha256"


def check_mission(payload: bytes, evidence: Evidence) -> list[Checked]:
    """Raises Rejected if the plan is not this mission's at all."""
    plan = decode_plan(payload)
    if plan.evidence_sha256 != evidence.sha256():
        raise Mismatched("the evidence is not the one that the bundle names")
    if evidence.settings.get(PLAN_SETTING) != plan_sha256(plan):
        raise Mismatched("the evidence was made for another bundle")
    if encode_plan(plan) != payload:  # or else a board may need more memory than we have said
        raise Mismatched("the bundle is not laid out as safehold lays it out")
    mission = _as_flown(read_mission(*subjects(evidence, 1)), plan)
    if mission.has_allowances or evidence.format == 1:
        from safehold_offline.read.allowances import with_allowances_of

        mission = with_allowances_of(evidence, mission)
    claims, aboard = mission_claims(mission, evidence.format), Synthesized.of(plan)
    if unknown := sorted(set(plan.claims) - {claim.name for claim in claims}):
        raise Mismatched(f"the bundle claims {unknown[0]!r}, which is no claim of its mission")
    if plan.fine and not (mission.loops and all(loop.fine for loop in mission.loops)):
        raise Mismatched("the bundle claims the Fine guarantee, but its mission has no fine limits")
    owed = [x for x in claims if x.required or x.name in plan.claims or x.relied_on(aboard)]
    if plan.shield and not any("shield" in claim.flown(aboard) for claim in owed):
        raise Mismatched("the bundle has a shield that no claim of its mission covers")
    if plan.watch and mission.spacecraft:  # it can only disarm, which their claims rule out
        raise Mismatched("the bundle has a watch that no claim of its mission covers")
    return [_check(claim, mission, aboard, evidence) for claim in owed]


def unclaimed(plan: Plan, evidence: Evidence) -> list[Claim]:
    """The mission's claims that the plan does not make, and so that nothing has checked."""
    mission = read_mission(*subjects(evidence, 1))
    return [claim for claim in mission_claims(mission) if claim.name not in plan.claims]


def _check(claim: Claim, mission: Mission, aboard: Synthesized, evidence: Evidence) -> Checked:
    try:
        if claim.name not in aboard.claims or (claim.group == "fine" and not aboard.fine):
            raise Absent("the bundle leaves this claim out")
        stored = {part: proof_file(evidence, name) for part, name in claim.files().items()}
    except Absent as rejection:
        return Checked(claim.name, rejection)
    return check_claim(claim, mission, {**stored, **claim.flown(aboard)})


def _as_flown(mission: Mission, plan: Plan) -> Mission:
    """With all that flies taken from the plan, which has to be what a reviewer of it reads."""

    def sizes(one: Plan | Mission) -> object:
        return [(len(loop.states), len(loop.commands)) for loop in one.loops], len(one.wheels)

    if sizes(plan) != sizes(mission):
        raise Mismatched("the bundle has other loops or wheels than its mission")
    plan = laid_out(plan, compact_above=math.inf)  # where values lie changes none of them
    expected, actual = assemble(mission, Synthesized.of(plan)), plan_sha256(plan)
    for part in fields(Plan):
        if plan_sha256(replace(plan, **{part.name: getattr(expected, part.name)})) != actual:
            what = "controllers or signals" if part.name == "loops" else part.name
            raise Mismatched(f"the bundle differs from its mission in its {what}")
    loops = tuple(
        replace(stated, network=x.network, fallback=x.fallback, sensor_range=x.sensor_range)
        for stated, x in zip(mission.loops, plan.loops, strict=True)
    )
    flown = replace(mission, loops=loops, wheels=plan.wheels, classifiers=plan.classifiers)
    return replace(flown, actuators=plan.actuators, modes=plan.modes)
