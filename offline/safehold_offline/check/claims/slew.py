"""The claims about a spacecraft's slew guard. `docs/slew-guard.md` adds them up to Hard.

Those of Hard hold only together, as one induction proves them all. They share one design.
 The checker builds that design's graph itself, so the bundle's can only be
that one, and derives every float32 allowance from it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from safehold_offline.check.circuit.invariant import check_invariant
from safehold_offline.check.circuit.modes import ModeStep
from safehold_offline.check.claims.claim import Claim, Parts
from safehold_offline.check.spacecraft.checked import arms_at, checked_tube, require
from safehold_offline.check.spacecraft.guard import budget_of
from safehold_offline.check.spacecraft.recovery import Recovery
from safehold_offline.check.spacecraft.tube import Tube
from safehold_offline.model.circuit_builder import negate
from safehold_offline.model.circuits import Property
from safehold_offline.model.flight_plan import Synthesized
from safehold_offline.model.mission import Mission
from safehold_offline.model.rational import DEGREE
from safehold_offline.model.spacecraft import MILLI, Spacecraft
from safehold_offline.model.verdict import Damaged, Mismatched, NotShown
from safehold_runtime.circuit import TRUE, Circuit
from safehold_runtime.sections import written
from safehold_runtime.shield import write_shield

_IN_FLIGHT = "sample", "latency", "sensors", "inertia", "torques", "wheels"
_SENTENCES = {
    "tube": "The body stays within a tube about the braking arc that was last latched.",
    "rate": "The body's rate stays below its limit.",
    "torque": "No motor is asked for more than its limit.",
    "wheels": "No wheel reaches its speed limit.",
    "arming": "When the arm test passes, every limit holds until the first guarded command acts.",
    "quiet": "While armed, no alarm is raised unless a moving cone leaves no path; and the time "
    "left in the momentum budget is not overstated.",
}


def claims(mission: Mission) -> Iterator[Claim]:
    for part in _SENTENCES:
        yield SlewClaim(f"slew.{part}", "hard", part=part)
    for index, cone in enumerate(craft_of(mission).cones):
        yield ConeClaim(f"slew.cone:{cone.name}", "hard", index, part=f"cone{index}")
    yield StartClaim("slew.start", "hard", part="start")
    yield RecoveryClaim("slew.recovery", "recovery", part="recovery")


def craft_of(mission: Mission) -> Spacecraft:
    if mission.spacecraft is None:
        raise ValueError(f"mission {mission.name} describes no spacecraft")
    return mission.spacecraft


@dataclass(frozen=True)
class SlewClaim(Claim):
    checker = "inequalities"

    def sentence(self, mission: Mission) -> str:
        return _SENTENCES[self.part]

    def assumes(self) -> Sequence[str]:
        return (*_IN_FLIGHT, "budget", "directions", "live") if self.part == "quiet" else _IN_FLIGHT

    def check(self, mission: Mission, parts: Parts) -> str:
        tube = self.tube(mission, parts)
        margin = require(getattr(tube, self.part)())
        budget = float(budget_of(tube.craft, tube.design) / MILLI)
        return f"The momentum budget is {budget:.6g} mNms." if self.part == "quiet" else margin

    def tube(self, mission: Mission, parts: Parts) -> Tube:
        tube, shield = checked_tube(craft_of(mission), parts["design"])
        if written(write_shield, shield) != parts["shield"]:
            raise Mismatched("the guard that flies is not the one of its design")
        return tube

    def files(self) -> dict[str, str]:
        return {"design": "slew-design.json"}

    def flown(self, aboard: Synthesized) -> Parts:
        return {"shield": written(write_shield, aboard.shield)} if aboard.shield else {}

    def stow(self, mission: Mission, parts: Parts, aboard: Synthesized) -> None:
        aboard.shield = checked_tube(craft_of(mission), parts["design"])[1]


@dataclass(frozen=True)
class ConeClaim(SlewClaim):
    index: int

    def sentence(self, mission: Mission) -> str:
        cone = craft_of(mission).cones[self.index]
        where = "further than {:g}° from" if cone.side > 0 else "within {:g}° of"
        return f"The cone's axis stays {where.format(float(cone.angle_deg))} its direction."

    def assumes(self) -> Sequence[str]:
        return (*_IN_FLIGHT, "directions")

    def check(self, mission: Mission, parts: Parts) -> str:
        return require(self.tube(mission, parts).cone(self.index))


class StartClaim(SlewClaim):
    """Without it, Hard could be vacuous. Its evidence is a sample."""

    checker = "evaluation"

    def sentence(self, mission: Mission) -> str:
        return "There is an attitude at which the board arms, with the body and wheels at rest."

    def assumes(self) -> Sequence[str]:
        return ("board",)

    def check(self, mission: Mission, parts: Parts) -> str:
        craft = self.tube(mission, parts).craft
        if len(parts["sample"]) != 4 * len(craft.states):
            raise Damaged("its sample is of the wrong size")
        if not arms_at(checked_tube(craft, parts["design"])[1], len(craft.wheels), parts["sample"]):
            raise NotShown("the board does not arm at its sample")
        return "exact"

    def files(self) -> dict[str, str]:
        return super().files() | {"sample": "slew-start.sample"}


class RecoveryClaim(SlewClaim):
    def sentence(self, mission: Mission) -> str:
        return (
            "Disarmed, from the stated rate, the board damps its rates within the stated time. The "
            "arm test then passes, unless the attitude is too near a cone."
        )

    def assumes(self) -> Sequence[str]:
        return (*_IN_FLIGHT, "budget", "live", "recovery")

    def check(self, mission: Mission, parts: Parts) -> str:
        step, logic = ModeStep(mission.modes), mission.modes
        idle = [negate(step.latches[index].next) for index in (logic.network, logic.fallback)]
        circuit = step.circuit([step.gates.all([step.signal["usable"], *idle])])
        rule = Property(
            "always-driven", circuit, circuit.bad[0], "with a usable sample, a controller drives"
        )
        check_invariant(rule, Circuit(len(circuit.latches), outputs=(TRUE,)))
        require((recovery := Recovery(self.tube(mission, parts))).inequalities())
        rate = math.floor(100 * recovery.tube.design.recovery_rate / DEGREE[1]) / 100
        return f"Recovery is from {rate:g}°/s, within {math.ceil(10 * recovery.seconds) / 10:g} s."
