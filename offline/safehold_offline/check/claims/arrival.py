"""A mission's claims that a loop arrives, or recovers, within a time: by reachable sets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from safehold_offline.check.claims.claim import AS_SAMPLED, IN_FLIGHT, Assumption, Claim, Parts
from safehold_offline.check.claims.guard import guard_parts, guards_fine
from safehold_offline.check.engine.statement import next_float32, sensed
from safehold_offline.check.loop import as_driven
from safehold_offline.check.reach.rule import check_reach
from safehold_offline.model.box import Box
from safehold_offline.model.builder import Value, call, graph_of, joined, widened
from safehold_offline.model.certificates import Reach
from safehold_offline.model.cores import cores
from safehold_offline.model.flight_plan import Synthesized
from safehold_offline.model.mission import Mission, MissionLoop
from safehold_offline.model.system import Goal, System, support
from safehold_offline.model.verdict import Damaged
from safehold_offline.model.words import ranges_in_words
from safehold_offline.read.certificates import decode_certificates
from safehold_runtime.bundle import read_guard
from safehold_runtime.graph import Graph
from safehold_runtime.sections import Reader
from safehold_runtime.signals import Signal


def claims(mission: Mission) -> Iterator[Claim]:
    for index, loop in enumerate(mission.loops):
        for number, one in enumerate(loop.arrivals):
            yield ArrivalClaim(f"arrival:{loop.name}.{one.name}", "arrival", index, number)


@dataclass(frozen=True)
class ArrivalClaim(Claim):
    loop: int
    number: int

    checker = "reachable sets"

    def sentence(self, mission: Mission) -> str:
        loop = mission.loops[self.loop]
        one = loop.arrivals[self.number]
        system, names = one.system, map(Signal, one.system.disturbances)
        pushes = ranges_in_words(names, support(system.disturbances.values()))
        first, last = (float(n * mission.period_s) for n in (one.steps, system.horizon or 0))
        when = f"every sample from {first:g} to" if last > first else "some sample within"
        given = f", with {pushes}" * bool(pushes)
        given += ", once a command is on its way, whichever it is" * bool(loop.delayed_plant)
        return (
            f"From {ranges_in_words(loop.states, system.initial)}{given}: "
            f"if the {one.controller} drives throughout, {one.text} at {when} {last:g} s. Until "
            "then no sample is unsafe, outside the domain or beyond the sensors' range."
        )

    def assumes(self) -> Sequence[str]:
        return *IN_FLIGHT, AS_SAMPLED.name

    def own_assumptions(self, mission: Mission) -> Sequence[Assumption]:
        return [AS_SAMPLED] * bool(mission.continuous)

    def flown(self, aboard: Synthesized) -> Parts:
        return guard_parts(aboard.guards[self.loop], fine=aboard.fine)

    def check(self, mission: Mission, parts: Parts) -> str:
        system = self.system(mission, parts)
        match decode_certificates(parts["proof"], len(system.states)):
            case [Reach() as reach]:
                check_reach(system, reach, cores())
                return ""
        raise Damaged("its proof is not one of reachable sets")

    def system(self, mission: Mission, parts: Parts) -> System:
        loop = mission.loops[self.loop]
        one = loop.arrivals[self.number]
        loop = replace(loop, chances=(one,))
        if loop.delayed_plant:
            from safehold_offline.check.delay import augmented_with_delay

            loop = augmented_with_delay(loop)
        system = as_driven(loop, loop.chances[0], fault=one.controller == "fallback")
        inputs, horizon = 2 * len(system.states), system.horizon or 0
        margin = widened(one.goal, inputs - one.goal.inputs) if one.goal else _arms(loop, parts)
        once = horizon == one.steps
        # Past the sensors' range, a board would send its default command instead.
        ranges = Box.from_floats(loop.sensor_range), support(system.sensor_noise), system.domain
        domain = Box.of(
            (max(usable[0] - noise[0], own[0]), min(usable[1] - noise[1], own[1]))
            for usable, noise, own in zip(*(box.ranges for box in ranges), strict=True)
        )
        goal = Goal(margin, one.text, 0 if once else one.steps, horizon, once)
        return replace(system, domain=domain, goal=goal)


def _arms(loop: MissionLoop, parts: Parts) -> Graph:
    """Above 0 only if y is in Y and O(y) <= arm: a float32 below the next one up is at most it."""
    sizes = len(loop.states), len(loop.commands)
    guard = read_guard(
        Reader(parts["guard"]), loop.name, *sizes, tests_command=not guards_fine(parts)
    )
    limits = np.hstack((guard.box.upper, -guard.box.lower, guard.levels.arm))

    def margin(state: Value, noise: Value) -> Value:
        y = sensed(state, noise)
        excess = joined(y, -y, call(guard.outer, y)) - next_float32(limits, +1)
        return -state.builder.largest(excess, exact=True)

    return graph_of(margin, sizes[0], sizes[0])
