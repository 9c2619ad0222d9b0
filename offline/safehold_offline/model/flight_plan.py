"""Puts a mission together with what was found for it, into the plan that flies."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from safehold_offline.model.mission import Mission
from safehold_runtime.bundle import encode_plan
from safehold_runtime.circuit import Circuit
from safehold_runtime.plan import Bars, Guard, Loop, Plan
from safehold_runtime.wheel import Regions

NO_EVIDENCE_YET = bytes(32)


@dataclass(frozen=True, eq=False)
class Synthesized:
    """All of a plan that its mission does not dictate."""

    guards: Sequence[Guard]  # one a loop
    regions: Sequence[Regions]  # one a wheel
    invariant: Circuit
    fine: bool
    claims: tuple[str, ...]
    bars: Bars | None = None

    @classmethod
    def of(cls, plan: Plan) -> "Synthesized":
        guards = [loop.guard for loop in plan.loops]
        regions = [wheel.model.regions for wheel in plan.wheels]
        return cls(guards, regions, plan.invariant, plan.fine, plan.claims, plan.bars)


def assemble(mission: Mission, found: Synthesized) -> Plan:
    return Plan(
        name=mission.name,
        counter=mission.counter,
        period_us=mission.period_us,
        max_age_us=mission.max_age_us,
        loops=tuple(
            Loop(x.name, x.states, x.commands, x.sensor_range, x.network, x.fallback, guard)
            for x, guard in zip(mission.loops, found.guards, strict=True)
        ),
        wheels=tuple(
            replace(wheel, model=replace(wheel.model, regions=regions))
            for wheel, regions in zip(mission.wheels, found.regions, strict=True)
        ),
        actuators=mission.actuators,
        modes=mission.modes,
        invariant=found.invariant,
        fine=found.fine,
        claims=found.claims,
        evidence_sha256=NO_EVIDENCE_YET,
        delayed=mission.latency.total_us > 0,
        tests_command=not found.fine,
        setpoint=mission.setpoint,
        policy=mission.policy,
        bars=found.bars,
    )


def plan_sha256(plan: Plan) -> str:
    """Of all but the evidence's hash, so that evidence and plan can each name the other."""
    return hashlib.sha256(encode_plan(replace(plan, evidence_sha256=NO_EVIDENCE_YET))).hexdigest()
