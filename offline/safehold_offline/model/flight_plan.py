"""Puts a mission together with what was found for it, into the plan that flies."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

from safehold_offline.model.mission import Mission
from safehold_runtime.bundle import encode_plan
from safehold_runtime.circuit import Circuit
from safehold_runtime.graph import Graph
from safehold_runtime.plan import Bars, Guard, Loop, Plan, Wheel

if TYPE_CHECKING:
    from safehold_runtime.classifier import Classifier, Region
    from safehold_runtime.shield import Shield

NO_EVIDENCE_YET = bytes(32)


@dataclass(eq=False)
class Synthesized:
    """All of a plan that its mission does not dictate."""

    fine: bool
    claims: tuple[str, ...]
    guards: dict[int, Guard] = field(default_factory=dict)  # by loop
    regions: dict[tuple[int, int, int], Graph] = field(default_factory=dict)  # see `Region`
    invariant: Circuit = field(default_factory=lambda: Circuit(0))
    bars: Bars | None = None
    shield: "Shield | None" = None
    watch: Graph | None = None  # it can only disarm
    own_regions: "dict[tuple[int, int], Region]" = field(default_factory=dict)  # see `OwnRegion`

    @classmethod
    def of(cls, plan: Plan) -> Self:
        guards = {index: loop.guard for index, loop in enumerate(plan.loops)}
        regions = {
            (index, network, winner): region
            for index, wheel in enumerate(plan.wheels)
            for network, row in enumerate(wheel.model.regions if wheel.model else ())
            for winner, region in enumerate(row)
            if region
        }
        own = {
            (index, winner): region
            for index, one in enumerate(plan.classifiers)
            for winner, region in enumerate(one.regions)
            if region
        }
        rest = plan.shield, plan.watch, own
        return cls(plan.fine, plan.claims, guards, regions, plan.invariant, plan.bars, *rest)

    def certified(self, index: int, wheel: Wheel) -> Wheel:
        if wheel.model is None:
            return wheel
        regions = tuple(
            tuple(self.regions.get((index, network, winner)) for winner in range(len(row)))
            for network, row in enumerate(wheel.model.regions)
        )
        return replace(wheel, model=replace(wheel.model, regions=regions))

    def with_regions(self, index: int, one: "Classifier") -> "Classifier":
        regions = (self.own_regions.get((index, winner)) for winner in range(len(one.classes)))
        return replace(one, regions=tuple(regions))


def assemble(mission: Mission, found: Synthesized) -> Plan:
    return Plan(
        name=mission.name,
        counter=mission.counter,
        period_us=mission.period_us,
        max_age_us=mission.max_age_us,
        loops=tuple(
            Loop(
                x.name, x.states, x.commands, x.sensor_range, x.network, x.fallback, found.guards[n]
            )
            for n, x in enumerate(mission.loops)
        ),
        wheels=tuple(found.certified(*pair) for pair in enumerate(mission.wheels)),
        actuators=mission.actuators,
        modes=mission.modes,
        invariant=found.invariant,
        fine=found.fine,
        claims=found.claims,
        evidence_sha256=NO_EVIDENCE_YET,
        delayed=mission.controls and mission.latency.total_us > 0,
        tests_command=not found.fine,
        setpoint=mission.setpoint,
        policy=mission.policy,
        bars=found.bars,
        shield=found.shield,
        watch=found.watch,
        channels=mission.channels,
        memory=mission.memory,
        senses=mission.senses,
        classifiers=tuple(found.with_regions(*pair) for pair in enumerate(mission.classifiers)),
    )


def laid_out(plan: Plan, compact_above: float) -> Plan:
    """With those of the user's networks compact that have more values than this, and no others."""

    def placed(graph: Graph) -> Graph:
        return replace(graph, compact=graph.offsets[-1] > compact_above)

    loops = (
        replace(x, network=replace(x.network, graph=placed(x.network.graph))) for x in plan.loops
    )
    classifiers = tuple(replace(x, network=placed(x.network)) for x in plan.classifiers)
    policy = plan.policy and placed(plan.policy)
    return replace(plan, loops=tuple(loops), classifiers=classifiers, policy=policy)


def plan_sha256(plan: Plan) -> str:
    """Of all but the evidence's hash, so that evidence and plan can each name the other."""
    return hashlib.sha256(encode_plan(replace(plan, evidence_sha256=NO_EVIDENCE_YET))).hexdigest()
