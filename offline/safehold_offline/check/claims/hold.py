"""The claims that carry a hold's loops over to the described spacecraft. See `docs/hold.md`.

The checker builds the graph in front of the loops itself, so the bundle's can only be that one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from safehold_offline.check.claims.claim import Claim, Parts
from safehold_offline.check.spacecraft.checked import require
from safehold_offline.check.spacecraft.design import decode
from safehold_offline.check.spacecraft.hold_front import Front, FrontDesign
from safehold_offline.check.spacecraft.hold_plant import limits, motor, plant
from safehold_offline.model.flight_plan import Synthesized
from safehold_offline.model.hold import HoldDesign
from safehold_offline.model.mission import Mission
from safehold_offline.model.spacecraft import MILLI, Spacecraft
from safehold_offline.model.verdict import Absent, Mismatched
from safehold_runtime.sections import written
from safehold_runtime.shield import write_shield

_MOTION = "inertia", "torques", "wheels", "latency"
_SENTENCES = {
    "plant": "With every axis within its limits, the described spacecraft moves only as the three "
    "loops can, at and between samples.",
    "limits": "Within the loops' limits, the error about each axis and the body's rate are within "
    "the stated ones.",
    "motor": "Each motor is within its limit, and together they give the body the commands meant, "
    "if the measured wheel speeds are the true ones.",
    "measurement": "With no alarm, the loops' measurements are within their noise, and the "
    "momentum within the bound on which the plant's claim rests.",
    "quiet": "While armed, no alarm is raised.",
}
_ASSUMES = {
    "plant": (*_MOTION, "set-point"),
    "limits": (),
    "motor": ("wheels",),
    "measurement": ("sample", "sensors", "inertia", "torques", "wheels"),
    "quiet": ("sample", "sensors", *_MOTION, "budget", "live"),
}


def claims(mission: Mission) -> Iterator[Claim]:
    yield from (LoopsClaim(f"hold.{part}", "hard", part=part) for part in ("plant", "limits"))
    yield MotorClaim("hold.motor", "hard", part="motor")
    yield from (FrontClaim(f"hold.{part}", "hard", part=part) for part in ("measurement", "quiet"))
    if mission.spacecraft and mission.spacecraft.fine:
        yield from (LoopsClaim(f"hold.fine-{x}", "fine", part=x) for x in ("plant", "limits"))


def _designed(mission: Mission) -> tuple[Spacecraft, HoldDesign]:
    if not (mission.spacecraft and mission.hold):
        raise Absent("the evidence has no design for the hold")
    return mission.spacecraft, mission.hold


@lru_cache(maxsize=4)
def _front(craft: Spacecraft, encoded: bytes) -> Front:
    return Front(craft, decode(FrontDesign, encoded))


@dataclass(frozen=True)
class HoldClaim(Claim):
    checker = "inequalities"

    def sentence(self, mission: Mission) -> str:
        return _SENTENCES[self.part]

    def assumes(self) -> Sequence[str]:
        return (
            *_ASSUMES[self.part],
            *["nominal"] * (self.group == "fine" and self.part == "plant"),
        )

    def files(self) -> dict[str, str]:
        return {}


class LoopsClaim(HoldClaim):
    def check(self, mission: Mission, parts: Parts) -> str:
        obligations = plant if self.part == "plant" else limits
        return require(obligations(*_designed(mission), fine=self.group == "fine"))


class MotorClaim(HoldClaim):
    def check(self, mission: Mission, parts: Parts) -> str:
        return require(motor(*_designed(mission)))


class FrontClaim(HoldClaim):
    def check(self, mission: Mission, parts: Parts) -> str:
        craft, design = _designed(mission)
        front = _front(craft, parts["design"])
        if written(write_shield, front.shield) != parts["shield"]:
            raise Mismatched("the graph in front of the loops is not the one of its design")
        margin = require(getattr(front, self.part)(design))
        budget = float((craft.momentum_budget or design.budget) / MILLI)
        return f"The momentum budget is {budget:.6g} mNms." if self.part == "quiet" else margin

    def files(self) -> dict[str, str]:
        return {"design": "hold-front.json"}

    def flown(self, aboard: Synthesized) -> Parts:
        return {"shield": written(write_shield, aboard.shield)} if aboard.shield else {}

    def stow(self, mission: Mission, parts: Parts, aboard: Synthesized) -> None:
        aboard.shield = _front(_designed(mission)[0], parts["design"]).shield
