"""Decides one property: runs the engines in turn, and has the checker confirm their answer."""

import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from safehold_offline.check.invariant import check_invariant, replay
from safehold_offline.dar.limits import find_limits, has_long_counter
from safehold_offline.dar.rounds import Dar
from safehold_offline.dar.states import Invariant, Limit
from safehold_offline.dar.system import System
from safehold_offline.dar.tidy import tidied, up_to_first_failure
from safehold_offline.dar.unrolling import Unrolling
from safehold_offline.jobs import TIMED_OUT, Deadline
from safehold_offline.model.circuits import Legend, Property, Trace
from safehold_offline.model.verdict import Proved, Refuted, Rejected, Unknown

Engine = Literal["dar", "bmc"]
ENGINES: tuple[Engine, ...] = ("dar", "bmc")

_SHARES = {"dar": 2, "bmc": 1}
_SHARES_WHEN_SHORTENING = {"dar": 1, "bmc": 2}
_SHORTENING_WORK = 70_000_000  # about seven seconds
_WORK_BEFORE_LIMITS = 2_000_000
_Search = Generator[None, None, Invariant | Trace | None]


@dataclass(frozen=True)
class Decision:
    verdict: Proved[Invariant] | Refuted[Trace] | Unknown
    engine: Engine | None = None  # the one that answered
    shortest: bool = False  # refuted, and no shorter run breaks the property
    out_of_time: bool = False  # with more time, the answer could be better


def decide(
    claim: Property,
    deadline: Deadline,
    seed: int = 0,
    engines: Sequence[Engine] = ENGINES,
    published_order: bool = False,
    after_round: Callable[[Dar], None] = lambda _: None,
    before_shortening: Callable[[Decision], None] = lambda _: None,
    most_work: float = math.inf,
    shorten: bool = True,
    limits: tuple[Limit, ...] = (),
) -> Decision:
    """The deadline is looked at between solver calls; a worker process makes it firm.

    Once some failing run is known, the search for a shortest one gets a fixed amount of work, and
    at most half of the time that is left.
    """
    system = System(claim, limits)
    # Limits only burden real runs, but the paper's global test needs the same latches as DAR.
    unrolling = Unrolling(System(claim) if limits and not published_order else system)
    dar = Dar(system, unrolling, seed, published_order)
    every: dict[Engine, _Search] = {"dar": _rounds(dar, after_round), "bmc": _bounded(unrolling)}
    searches = {engine: every[engine] for engine in engines}
    spent, shares = dict.fromkeys(searches, 0), _SHARES
    known: Trace | None = None
    work = cleared = 0
    while searches and work < most_work and not deadline.passed:
        engine = min(searches, key=lambda one: spent[one] / shares[one])
        try:
            next(searches[engine])
        except StopIteration as stop:
            if stop.value is not None:
                answer = _confirmed(claim, stop.value)
                return Decision(answer, engine, shortest=isinstance(answer, Refuted))
            del searches[engine]
        before, work = work, dar.meter.work + unrolling.meter.work
        spent[engine] += work - before
        cleared = max(dar.cleared, unrolling.cleared)
        if known is None and dar.long_failure:
            known = up_to_first_failure(claim, dar.long_failure)
            before_shortening(Decision(_confirmed(claim, known), "dar", out_of_time=True))
            spent, shares = dict.fromkeys(searches, 0), _SHARES_WHEN_SHORTENING
            most_work = min(most_work, work + _SHORTENING_WORK)
            deadline = deadline.within(deadline.remaining / 2)
        if known and (cleared >= known.depth or not shorten):
            break
    out_of_time = deadline.passed
    if known:
        shortest = cleared >= known.depth
        return Decision(_confirmed(claim, known), "dar", shortest, out_of_time and not shortest)
    cause = TIMED_OUT.reason if searches else "bounded model checking reached its size limit"
    verdict = Unknown(f"{cause}; no run of up to {cleared} steps breaks it")
    return Decision(verdict, out_of_time=out_of_time)


def decide_named(
    claim: Property,
    legend: Legend,
    deadline: Deadline,
    seed: int = 0,
    engines: Sequence[Engine] = ENGINES,
    published_order: bool = False,
    after_round: Callable[[Dar], None] = lambda _: None,
    before_shortening: Callable[[Decision], None] = lambda _: None,
) -> Decision:
    """Knowing which latches are counters, start again from their limits if the going is slow."""
    search = partial(
        decide, claim, deadline, seed, engines, published_order, after_round, before_shortening
    )
    if "dar" not in engines or not has_long_counter(legend):
        return search()
    first = search(most_work=_WORK_BEFORE_LIMITS)
    if isinstance(first.verdict, Proved) or first.shortest or first.out_of_time:
        return first
    if isinstance(first.verdict, Refuted):
        second = search()
    else:
        second = search(limits=find_limits(claim, legend, deadline.within(deadline.remaining / 2)))
    return second if second.engine or not first.engine else replace(first, out_of_time=True)


def _rounds(dar: Dar, after_round: Callable[[Dar], None]) -> _Search:
    while not isinstance(answer := (yield from dar.round()), Trace):
        after_round(dar)
        if answer is not None:
            break
        yield
    return answer


def _bounded(unrolling: Unrolling) -> _Search:
    while not unrolling.full:
        if trace := unrolling.deepen():
            return trace
        yield
    return None


def _confirmed(claim: Property, answer: Invariant | Trace) -> Proved[Invariant] | Refuted[Trace]:
    try:
        if isinstance(answer, Trace):
            plain = tidied(claim, answer)
            replay(claim, plain)
            return Refuted(plain)
        check_invariant(claim, answer.circuit())
        return Proved(answer)
    except Rejected as error:
        raise RuntimeError(f"the checker rejects the answer found for {claim.name}") from error
