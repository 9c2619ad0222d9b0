"""Decides one property: runs the engines in turn, and has the checker confirm their answer."""

import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from safehold_offline.check.circuit.answers import check_found, replay
from safehold_offline.dar.engine.induction import induct
from safehold_offline.dar.engine.minimise import minimised, up_to_first_failure
from safehold_offline.dar.engine.octagons import find_limits, has_long_counter
from safehold_offline.dar.engine.random_runs import simulate
from safehold_offline.dar.engine.rounds import Dar
from safehold_offline.dar.engine.sat import Meter
from safehold_offline.dar.engine.states import Invariant, Limit
from safehold_offline.dar.engine.system import System
from safehold_offline.dar.engine.unrolling import Unrolling
from safehold_offline.jobs import Deadline
from safehold_offline.jobs.workers import TIMED_OUT
from safehold_offline.model.circuits import Legend, Property, Trace
from safehold_offline.model.verdict import Proved, Refuted, Rejected, Unknown

Engine = Literal["dar", "bmc", "induction", "simulation"]
ENGINES: tuple[Engine, ...] = ("dar", "bmc", "induction", "simulation")
# A bundle holds an invariant, and no depth to go with it.
_FOR_BUNDLES: tuple[Engine, ...] = ("dar", "bmc", "simulation")

_SHARES = {"dar": 8, "bmc": 3, "induction": 3, "simulation": 2}
# These two mostly answer early or never, so past this much work they get a part of their share.
_PATIENCE, _LATER_COST = {"induction": 10_000_000, "simulation": 5_000_000}, 4
# Easy properties are left to DAR and BMC, whose invariants and runs say more to a reader.
_LATE_START = {"dar": 0, "bmc": 0, "induction": 400_000, "simulation": 150_000}
_SHARES_WHEN_SHORTENING = {"dar": 1, "bmc": 2}
_SHORTENING_WORK = 70_000_000  # about seven seconds
_WORK_BEFORE_LIMITS = 2_000_000
_LEAP = 3  # BMC looks ahead by one in so many of the steps that it has cleared
_LONGEST_LEAP = 16  # steps: no other engine has a turn while they are encoded

# Yields None or a failing run of any length. Returns an invariant or a shortest run, if it can.
_Search = Generator[Trace | None, None, Invariant | Trace | None]


@dataclass(frozen=True)
class Decision:
    verdict: Proved[Invariant] | Refuted[Trace] | Unknown
    engine: Engine | None = None  # the one that answered
    shortest: bool = False  # refuted, and no shorter run breaks the property
    out_of_time: bool = False  # with more time, the answer could be better


def _ignore(_: object) -> None:
    """Unlike a lambda, this can be sent to a worker."""


@dataclass(frozen=True)
class Strategy:
    """Which engines search, and whom they tell on the way."""

    seed: int = 0
    engines: Sequence[Engine] = _FOR_BUNDLES
    published_order: bool = False
    after_round: Callable[[Dar], None] = _ignore
    before_shortening: Callable[[Decision], None] = _ignore


_USUAL = Strategy()


def decide(
    claim: Property,
    deadline: Deadline,
    strategy: Strategy = _USUAL,
    *,
    most_work: float = math.inf,
    shorten: bool = True,
    limits: tuple[Limit, ...] = (),
) -> Decision:
    """The deadline is looked at between solver calls; a worker process makes it firm.

    Once some failing run is known, the search for a shortest one gets a fixed amount of work, and
    at most half of the time that is left.
    """
    dar, unrolling = _engines(claim, strategy, limits)
    others = Meter()
    known: Trace | None = None  # the shortest failing run so far
    every: dict[Engine, _Search] = {
        "dar": _rounds(dar, strategy.after_round),
        "bmc": _bounded(unrolling, lambda: known),
        "induction": induct(dar.system, unrolling, others),
        "simulation": simulate(dar.system, others, strategy.seed),
    }
    searches = {engine: every[engine] for engine in strategy.engines}
    spent, shares = dict(_LATE_START), _SHARES
    finder: Engine = "dar"
    work = cleared = 0
    while searches and work < most_work and not deadline.passed:
        engine = min(searches, key=lambda one: spent[one] / shares[one])
        try:
            failure = next(searches[engine])
        except StopIteration as stop:
            if stop.value is not None:
                answer = _confirmed(claim, stop.value)
                return Decision(answer, engine, shortest=isinstance(answer, Refuted))
            failure = None
            del searches[engine]
        before, work = work, dar.meter.work + unrolling.meter.work + others.work
        is_late = spent[engine] > _PATIENCE.get(engine, math.inf)
        spent[engine] += (work - before) * (_LATER_COST if is_late else 1)
        cleared = max(dar.cleared, unrolling.cleared)
        if failure:
            failure = up_to_first_failure(claim, failure)
            if known is None and cleared < failure.depth:
                so_far = Decision(_confirmed(claim, failure), engine, out_of_time=True)
                strategy.before_shortening(so_far)
                spent, shares = dict.fromkeys(spent, 0), _SHARES_WHEN_SHORTENING
                searches = {one: search for one, search in searches.items() if one in shares}
                most_work = min(most_work, work + _SHORTENING_WORK)
                deadline = deadline.share(0.5)
            if known is None or failure.depth < known.depth:
                known, finder = failure, engine
        if known and (cleared >= known.depth or not shorten):
            break
    out_of_time = deadline.passed
    if known:
        shortest = cleared >= known.depth
        return Decision(_confirmed(claim, known), finder, shortest, out_of_time and not shortest)
    cause = TIMED_OUT.reason if searches else "the unrolling reached its size limit"
    verdict = Unknown(f"{cause}; no run of up to {cleared} steps breaks it")
    return Decision(verdict, out_of_time=out_of_time)


def decide_named(
    claim: Property, legend: Legend, deadline: Deadline, strategy: Strategy = _USUAL
) -> Decision:
    """Knowing which latches are counters, start again from their limits if the going is slow."""
    search = partial(decide, claim, deadline, strategy)
    if "dar" not in strategy.engines or not has_long_counter(legend):
        return search()
    first = search(most_work=_WORK_BEFORE_LIMITS)
    if isinstance(first.verdict, Proved) or first.shortest or first.out_of_time:
        return first
    if isinstance(first.verdict, Refuted):
        second = search()
    else:
        second = search(limits=find_limits(claim, legend, deadline.share(0.5)))
    return second if second.engine or not first.engine else replace(first, out_of_time=True)


def _engines(
    claim: Property, strategy: Strategy, limits: tuple[Limit, ...]
) -> tuple[Dar, Unrolling]:
    system = System(claim, limits)
    # Limits only burden real runs, but the paper's global test needs the same latches as DAR.
    unrolling = Unrolling(System(claim) if limits and not strategy.published_order else system)
    return Dar(system, unrolling, strategy.seed, strategy.published_order), unrolling


def _rounds(dar: Dar, after_round: Callable[[Dar], None]) -> _Search:
    while not isinstance(answer := (yield from dar.round()), Trace):
        after_round(dar)
        if answer is not None:
            break
        yield None
    return answer


def _bounded(unrolling: Unrolling, known: Callable[[], Trace | None]) -> _Search:
    """It leaps, because the lengths just short of a failure are the hardest to clear."""
    while not unrolling.full:
        leap = min(max(1, unrolling.cleared // _LEAP), _LONGEST_LEAP)
        if failure := known():
            leap = min(leap, failure.depth - unrolling.cleared)
        yield unrolling.deepen(leap)
    return None


def _confirmed(claim: Property, answer: Invariant | Trace) -> Proved[Invariant] | Refuted[Trace]:
    try:
        if isinstance(answer, Trace):
            plain = minimised(claim, answer)
            replay(claim, plain)
            return Refuted(plain)
        return check_found(claim, answer)
    except Rejected as error:
        raise RuntimeError(f"the checker rejects the answer found for {claim.name}") from error
