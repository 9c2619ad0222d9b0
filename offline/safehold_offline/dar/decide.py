"""Decides one property: runs the engines in turn, and has the checker confirm their answer."""

import logging
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from safehold_offline.check.invariant import check_invariant, replay
from safehold_offline.dar.rounds import Dar
from safehold_offline.dar.sat import Meter, Solver
from safehold_offline.dar.system import System
from safehold_offline.dar.unrolling import Unrolling
from safehold_offline.jobs import TIMED_OUT, Deadline
from safehold_offline.model.circuits import Property, Trace
from safehold_offline.model.verdict import Proved, Refuted, Rejected, Unknown
from safehold_runtime.circuit import Circuit

Engine = Literal["dar", "bmc"]
ENGINES: tuple[Engine, ...] = ("dar", "bmc")

_SHARES = {"dar": 3, "bmc": 1}
_MAX_UNROLLED = 1_000_000  # signals; keeps bounded model checking to some hundreds of megabytes
_MAX_TIDYING = 3_000_000  # gate evaluations
_Search = Generator[None, None, Circuit | Trace | None]


@dataclass(frozen=True)
class Decision:
    verdict: Proved[Circuit] | Refuted[Trace] | Unknown
    engine: Engine | None = None  # the one that answered


def decide(
    claim: Property,
    deadline: Deadline,
    seed: int = 0,
    engines: Sequence[Engine] = ENGINES,
    published_order: bool = False,
) -> Decision:
    """The deadline is looked at between solver calls; a worker process makes it firm."""
    system, meter = System(claim), Meter()
    _warn_if_vacuous(claim, system)
    unrolling = Unrolling(system, meter)
    searches: dict[Engine, _Search] = {}
    if "dar" in engines:
        searches["dar"] = Dar(system, unrolling, meter, seed, published_order).search()
    if "bmc" in engines:
        searches["bmc"] = _bounded_search(unrolling)
    spent = dict.fromkeys(searches, 0)
    while searches and not deadline.passed:
        engine = min(searches, key=lambda one: spent[one] / _SHARES[one])
        before = meter.work
        try:
            next(searches[engine])
        except StopIteration as stop:
            if stop.value is not None:
                return Decision(_confirmed(claim, stop.value), engine)
            del searches[engine]
        spent[engine] += meter.work - before
    cause = TIMED_OUT.reason if searches else "bounded model checking reached its size limit"
    return Decision(Unknown(f"{cause}; no run of up to {unrolling.cleared} steps breaks it"))


def _bounded_search(unrolling: Unrolling) -> _Search:
    while unrolling.size < _MAX_UNROLLED:
        if trace := unrolling.deepen():
            return trace
        yield
    return None


def _confirmed(claim: Property, answer: Circuit | Trace) -> Proved[Circuit] | Refuted[Trace]:
    try:
        if isinstance(answer, Trace):
            replay(claim, answer)
            return Refuted(_tidied(claim, answer))
        check_invariant(claim, answer)
        return Proved(answer)
    except Rejected as error:
        raise RuntimeError(f"the checker rejects the answer found for {claim.name}") from error


def _tidied(claim: Property, trace: Trace) -> Trace:
    """Lower the inputs that play no part, so that those left high tell the story."""
    raised = [(t, i) for t, step in enumerate(trace.inputs) for i, on in enumerate(step) if on]
    if len(raised) * len(trace.inputs) * claim.circuit.variables > _MAX_TIDYING:
        return trace
    for t, i in raised:
        step = (*trace.inputs[t][:i], False, *trace.inputs[t][i + 1 :])
        plainer = replace(trace, inputs=(*trace.inputs[:t], step, *trace.inputs[t + 1 :]))
        try:
            replay(claim, plainer)
        except Rejected:
            continue
        trace = plainer
    return trace


def _warn_if_vacuous(claim: Property, system: System) -> None:
    if claim.circuit.constraints and not Solver(Meter(), system.variables, system.clauses).solve(
        [*system.reset, system.allowed]
    ):
        logging.getLogger("safehold").warning(
            "Warning: the assumptions allow no first step, so %s holds vacuously.", claim.name
        )
