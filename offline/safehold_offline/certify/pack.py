"""Packs what the searches found into a plan and its evidence, each naming the other by hash."""

from dataclasses import dataclass, field, replace
from fractions import Fraction

from safehold_offline.barrier.guard.search import LoopResult
from safehold_offline.check.mission.allowances import ALLOWANCES, encode_allowances
from safehold_offline.check.mission.claims import Claim, frame_file
from safehold_offline.check.mission.plan import PLAN_SETTING
from safehold_offline.dar.bars import find_bars
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.flight_plan import Synthesized, assemble, plan_sha256
from safehold_offline.model.mission import Mission
from safehold_runtime.circuit import Circuit
from safehold_runtime.graph import Graph
from safehold_runtime.plan import Plan
from safehold_runtime.wheel import CLASSES


@dataclass(frozen=True, eq=False)
class Found:
    """What the searches have proved so far."""

    loops: dict[int, LoopResult] = field(default_factory=dict)
    proofs: dict[Claim, bytes] = field(default_factory=dict)  # the modes claim's is empty
    regions: dict[tuple[int, ...], Graph] = field(
        default_factory=dict
    )  # by wheel, network and class
    invariants: list[Circuit] = field(default_factory=list)  # the mode logic's, once proved
    probabilities: dict[Claim, Fraction] = field(default_factory=dict)  # as certified


def pack(
    mission: Mission, claims: list[Claim], found: Found, inputs: Evidence
) -> tuple[Plan, Evidence]:
    """Every Hard claim has to be among those found. Fine is packed whole, or not at all."""
    fine_claims = [claim for claim in claims if claim.group == "fine"]
    fine = bool(fine_claims) and all(claim in found.proofs for claim in fine_claims)
    made = [c for c in claims if c in found.proofs and (fine or c.group != "fine")]
    proofs = {claim.proof_file: found.proofs[claim] for claim in made if claim.kind != "modes"}
    cases = [case for _, result in sorted(found.loops.items()) if (case := result.case)]
    for index, case in enumerate(cases):
        proofs[frame_file(index, "outer")] = case.outer_frame.encode()
        proofs[frame_file(index, "inner")] = case.inner_frame.encode()
    proofs[ALLOWANCES] = encode_allowances(mission)
    regions = [
        tuple(tuple(found.regions.get((wheel, n, c)) for c in range(CLASSES)) for n in range(2))
        for wheel in range(len(mission.wheels))
    ]
    names = tuple(claim.name for claim in made)
    guards = [case.guard for case in cases]
    invariant = found.invariants[0]
    bars = find_bars(mission.modes, invariant, mission.mode_counters)
    plan = assemble(mission, Synthesized(guards, regions, invariant, fine, names, bars))
    return bind(plan, replace(inputs, proofs=proofs))


def bind(plan: Plan, evidence: Evidence) -> tuple[Plan, Evidence]:
    evidence = replace(evidence, settings={PLAN_SETTING: plan_sha256(plan)})
    return replace(plan, evidence_sha256=evidence.sha256()), evidence
