"""The families of claims that a mission can owe. `docs/code.md` shows how to add one."""

import re
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import NamedTuple

from safehold_offline.check.claims.claim import GROUPS, Claim
from safehold_offline.model.evidence import FORMAT
from safehold_offline.model.mission import Mission


class Family(NamedTuple):
    name: str  # of a module here, with `claims(mission)`
    prover: str  # a module with `provers(claims, files)`, which only `certify` imports
    applies: Callable[[Mission], object] = lambda _: True  # if not, neither is imported


# Stored proofs are numbered in this order within each group, so a new family comes last.
FAMILIES = (
    Family("guard", "barrier.guard.prover", lambda m: m.loops),
    Family("continuous", "barrier.continuous", lambda m: m.continuous),
    Family("motor", "barrier.motor", lambda m: m.loops and not m.holds),
    Family("modes", "dar.modes"),
    Family("properties", "dar.properties", lambda m: m.modes.property_names),
    Family("regions", "wheel.regions", lambda m: any(x.model for x in m.wheels)),
    Family("probability", "barrier.probability", lambda m: any(x.chances for x in m.loops)),
    Family("allowances", "barrier.allowances", lambda m: m.has_allowances),
    Family("slew", "spacecraft.prover", lambda m: m.spacecraft and not m.holds),
    Family("hold", "spacecraft.hold.prover", lambda m: m.holds),
    Family("arrival", "reach.arrival", lambda m: any(x.arrivals for x in m.loops)),
    Family("monitors", "wheel.monitors", lambda m: m.classifiers),
)


def mission_claims(mission: Mission, evidence_format: int = FORMAT) -> list[Claim]:
    """Every claim that evidence of this format can make of the mission."""
    claims = [
        replace(then, family=family.name)
        for family in FAMILIES
        if family.applies(mission)
        for claim in import_module(f"{__name__}.{family.name}").claims(mission)
        if (then := claim.as_of(evidence_format))
    ]
    claims.sort(key=lambda claim: list(GROUPS).index(claim.group))
    return [
        replace(
            claim,
            required=claim.group == "hard" or claim.group in mission.required,
            proof_file=f"{number:02d}-{re.sub(r'[^A-Za-z0-9._-]', '_', claim.name)[:80]}.proof",
        )
        for number, claim in enumerate(claims)
    ]
