"""Packs what the searches found into a plan and its evidence, each naming the other by hash."""

from collections.abc import Mapping
from dataclasses import replace

from safehold_offline.barrier.guard.stuck import stuck_watch
from safehold_offline.check.claims.claim import Claim, Parts
from safehold_offline.check.mission import PLAN_SETTING
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.flight_plan import Synthesized, assemble, laid_out, plan_sha256
from safehold_offline.model.mission import Mission
from safehold_offline.read.allowances import ALLOWANCES, encode_allowances
from safehold_runtime.plan import Plan

_FEW_VALUES = 512  # a network with more would take too much of a microcontroller's memory at once


def pack(mission: Mission, made: Mapping[Claim, Parts], inputs: Evidence) -> tuple[Plan, Evidence]:
    """The claims are all of Hard's, all or none of Fine's, and any others."""
    fine = any(claim.group == "fine" for claim in made)
    aboard = Synthesized(fine, tuple(claim.name for claim in made))
    proofs = {ALLOWANCES: encode_allowances(mission)} if mission.has_allowances else {}
    for claim, parts in made.items():
        proofs |= {name: parts[part] for part, name in claim.files().items()}
        claim.stow(mission, parts, aboard)
    if mission.loops and not mission.spacecraft:  # whose shield watches the sensors
        aboard.watch = stuck_watch(mission)
    plan = laid_out(assemble(mission, aboard), compact_above=_FEW_VALUES)
    return bind(plan, replace(inputs, proofs=proofs))


def bind(plan: Plan, evidence: Evidence) -> tuple[Plan, Evidence]:
    evidence = replace(evidence, settings={PLAN_SETTING: plan_sha256(plan)})
    return replace(plan, evidence_sha256=evidence.sha256()), evidence
