"""Certain safety of a system, by the invariant rule.

Let C be the live states at which the barrier is at most 1. If C holds the initial set (`initial`)
and every successor of each of its states (`step`), then by induction no run ever fails.
"""

from safehold_offline.check.statement import Statement, StateSet, Step, call, sensed
from safehold_offline.model.barrier import Barrier
from safehold_offline.model.builder import Builder
from safehold_offline.model.obligation import Obligation
from safehold_offline.model.system import System, support
from safehold_offline.model.verdict import Rejected
from safehold_runtime.graph import Graph


def closed_loop(system: System) -> Graph:
    """The state, and then `system.noises` -> the next state."""
    size = len(system.states)
    builder, (state, noise, disturbance) = Builder.with_parts(size, size, len(system.disturbances))
    command = [call(system.controller, sensed(state, noise))] if system.controller else []
    return builder.finish(call(system.plant, state, *command, disturbance))


def invariant_obligations(system: System, barrier: Barrier) -> list[Obligation]:
    if not all(noise.bounded for noise in system.noises):
        raise Rejected("no invariant covers normal noise")
    if not system.domain.contains(system.initial):
        raise Rejected("the initial set is not within the domain")
    live = StateSet(barrier, system.domain, system.unsafe)
    start = Statement(system.initial)
    (state,) = start.variables
    for excess in live.excesses(state)[1:]:
        start.show(excess)
    step = Step(closed_loop(system), support(system.noises))
    return [start.obligation("initial", state), live.stays_inside("step", step)]
