"""Every claim that can be made of a mission, and which of them a plan has to prove."""

import re
from dataclasses import dataclass
from typing import Literal

from safehold_offline.check.mission.safety_case import FINE_CLAIMS, HARD_CLAIMS
from safehold_offline.model.mission import Group, Mission
from safehold_runtime.plan import Plan

REGION_CLASSES = (("no-C", "C1", "C2", "C3"), ("no-D", "D1", "D2", "D3"))


@dataclass(frozen=True)
class Claim:
    name: str
    # A key of HARD_CLAIMS or FINE_CLAIMS, one that `is_continuous`, or motor, modes, property,
    # region, probability, pending or tachometer.
    kind: str
    group: Literal["hard"] | Group
    # A loop; a wheel; a property; a wheel, a network and a class; or a loop and its chance.
    where: tuple[int, ...]
    required: bool
    proof_file: str


def mission_claims(mission: Mission) -> list[Claim]:
    claims: list[Claim] = []

    def add(name: str, kind: str, group: Literal["hard"] | Group, *where: int) -> None:
        file = f"{len(claims):02d}-{re.sub(r'[^A-Za-z0-9._-]', '_', name)[:80]}.proof"
        required = group == "hard" or group in mission.required
        claims.append(Claim(name, kind, group, where, required, file))

    def add_continuous(prefix: str, group: Literal["hard", "fine"]) -> None:
        for index, loop in enumerate(mission.loops):
            for kind in (f"{prefix}coupling", f"{prefix}gap"):
                add(f"{loop.name}.{kind}", kind, group, index)
        for index, wheel in enumerate(mission.wheels):
            add(f"{wheel.name}.{prefix}acceleration", f"{prefix}acceleration", group, index)

    for index, loop in enumerate(mission.loops):
        for kind in HARD_CLAIMS:
            add(f"{loop.name}.{kind}", kind, "hard", index)
    if mission.continuous:
        add_continuous("", "hard")
    add("motor", "motor", "hard")
    add("modes", "modes", "hard")
    for index, loop in enumerate(mission.loops):
        for kind in FINE_CLAIMS if loop.fine else ():
            add(f"{loop.name}.{kind}", kind, "fine", index)
    if mission.continuous and all(loop.fine for loop in mission.loops):
        add_continuous("fine-", "fine")
    for index, name in enumerate(mission.modes.property_names):
        add(f"property:{name}", "property", "properties", index)
    for index, wheel in enumerate(mission.wheels):
        for network, labels in enumerate(REGION_CLASSES):
            for winner, label in enumerate(labels):
                add(f"region:{wheel.name}.{label}", "region", "regions", index, network, winner)
    for index, loop in enumerate(mission.loops):
        for number, chance in enumerate(loop.chances):
            name = f"probability:{loop.name}.{chance.name}"
            add(name, "probability", "probability", index, number)
    for index, loop in enumerate(mission.loops):
        if loop.delayed_plant:
            add(f"{loop.name}.pending", "pending", "hard", index)
    if mission.tachometer:
        add("tachometer", "tachometer", "hard")
    return claims


def owed(claim: Claim, plan: Plan) -> bool:
    """Whether the mission requires this claim, or the plan makes it or relies on it."""
    if claim.kind == "region":
        wheel, network, winner = claim.where
        if plan.wheels[wheel].model.regions[network][winner] is not None:
            return True
    return claim.required or claim.name in plan.claims or (claim.group == "fine" and plan.fine)


def frame_file(loop: int, barrier: Literal["outer", "inner"]) -> str:
    return f"loop{loop}-{barrier}.frame"
