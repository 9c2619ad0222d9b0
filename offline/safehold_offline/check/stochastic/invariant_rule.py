"""Certain safety of a system, by the invariant rule and its k-step form.

Let C be the live states at which the barrier is at most 1. If every run is in C for its first k
states (`initial`), and k states of a run in C are followed by another (`step`), then by induction
no run ever fails. With k = 1, `step` alone makes C a core: a run that gets there is safe forever.
"""

from safehold_offline.check.engine.splits import check_split_proof
from safehold_offline.check.engine.statement import Statement, StateSet
from safehold_offline.check.stochastic.loop import closed_loop
from safehold_offline.model.barrier import Barrier
from safehold_offline.model.box import Box
from safehold_offline.model.builder import call
from safehold_offline.model.certificates import Invariant
from safehold_offline.model.obligation import Obligation
from safehold_offline.model.system import System, support
from safehold_offline.model.verdict import Absent, NotShown


def check_certain_safety(system: System, invariant: Invariant) -> None:
    _require(invariant, invariant_obligations(system, invariant.barrier, invariant.k))


def check_core(system: System, core: Invariant) -> None:
    _require(core, core_obligations(system, core.barrier))


def invariant_obligations(system: System, barrier: Barrier, k: int = 1) -> list[Obligation]:
    if not system.domain.contains(system.initial):
        raise NotShown("the initial set is not within the domain")
    live, loop = StateSet(barrier, system.domain, system.unsafe), closed_loop(system)
    start = Statement(system.initial, *[_drawn(system)] * (k - 1))
    first, *draws = start.variables
    for excess in live.excesses(first)[1:]:
        start.show(excess)
    state = first
    for drawn in draws:
        state = call(loop, state, drawn)
        live.show_member(start, state)
    return [start.obligation("initial", first), _step(system, barrier, k)]


def core_obligations(system: System, barrier: Barrier) -> list[Obligation]:
    return [_step(system, barrier, 1)]


def _step(system: System, barrier: Barrier, k: int) -> Obligation:
    live, loop = StateSet(barrier, system.domain, system.unsafe), closed_loop(system)
    statement, (first, *draws) = live.for_every_member(*[_drawn(system)] * k)
    state = call(loop, first, draws[0])
    for drawn in draws[1:]:
        for excess in live.excesses(state):
            statement.assume(excess)
        state = call(loop, state, drawn)
    live.show_member(statement, state)
    return statement.obligation("step", first)


def _drawn(system: System) -> Box:
    if not all(noise.bounded for noise in system.noises):
        raise NotShown("no invariant covers normal noise")
    return support(system.noises)


def _require(invariant: Invariant, obligations: list[Obligation]) -> None:
    for obligation in obligations:
        if obligation.name not in invariant.proofs:
            raise Absent(f"the proof of {obligation.name} is missing")
        check_split_proof(obligation, invariant.proofs[obligation.name])
