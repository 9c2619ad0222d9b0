"""Warns of what can never happen: a proof about it says less than its author thinks."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from safehold_offline.check.circuit.invariant import replay
from safehold_offline.dar.decide import Strategy, decide
from safehold_offline.dar.simulation import ALL_RUNS, at_reset, noise, restless_runs, settle
from safehold_offline.dar.system import System
from safehold_offline.dar.unrolling import Unrolling
from safehold_offline.jobs import Deadline
from safehold_offline.model.circuits import Design, Probe, Property
from safehold_offline.model.verdict import Proved, Refuted
from safehold_runtime.circuit import FALSE, Circuit

_MOST_RANDOM_STEPS = 20_000
_MOST_EVALUATIONS = 3_000_000  # of a gate
_LONGEST_RUN_TRIED = 32
_MOST_SIGNALS_UNROLLED = 100_000
_WORK_A_PROBE = 15_000_000  # about a second and a half
_MOST_UNDECIDED = 4


@dataclass(frozen=True)
class Notice:
    kind: str  # a probe's kind, "assumptions" or "undecided"
    subject: str
    message: str


def find_notices(design: Design, deadline: Deadline, seed: int) -> list[Notice]:
    notices = list(_short_runs(design.circuit))
    if not design.probes:
        return notices
    circuit = design.probes[0].happens.circuit
    proviso = " under the assumptions" if circuit.constraints else ""
    waiting, undecided = _unseen_at_random(circuit, design.probes, seed), list[Probe]()
    while waiting and len(undecided) < _MOST_UNDECIDED:
        probe = waiting.pop(0)
        claim = probe.happens
        decision = decide(claim, deadline, Strategy(seed), most_work=_WORK_A_PROBE, shorten=False)
        match decision.verdict:
            case Proved():
                notices.append(Notice(probe.kind, probe.subject, claim.meaning + proviso))
            case Refuted(trace):
                for values in map(circuit.settle, replay(claim, trace), trace.inputs):
                    waiting = [one for one in waiting if not values[one.happens.bad]]
            case _:
                undecided.append(probe)
    for probe in undecided + waiting:
        message = f"a short search could not tell whether {probe.happens.meaning}"
        notices.append(Notice("undecided", probe.subject, message))
    return notices


def _short_runs(circuit: Circuit) -> Iterator[Notice]:
    """Assumptions that end every run make every property hold from then on."""
    if not circuit.constraints:
        return
    system = System(Property("the assumptions", circuit, FALSE))
    unrolling = Unrolling(system)
    longest = min(_LONGEST_RUN_TRIED, 1 + _MOST_SIGNALS_UNROLLED // system.circuit.variables)
    for step in range(longest):
        lasts = unrolling.can_last(step + 1)
        if lasts is False:
            message = f"the assumptions fail by step {step} of every run"
            yield Notice("assumptions", "", f"{message}, so from then on properties hold vacuously")
        if not lasts:
            return


def _unseen_at_random(circuit: Circuit, probes: Sequence[Probe], seed: int) -> list[Probe]:
    chance, unseen = random.Random(seed), list(probes)
    state, inputs = at_reset(chance, circuit), noise(chance, circuit.inputs)
    allowed = ALL_RUNS
    for step in range(1, min(_MOST_RANDOM_STEPS, _MOST_EVALUATIONS // circuit.variables)):
        redrawn = restless_runs(step) | ALL_RUNS & ~allowed
        draws = zip(inputs, noise(chance, circuit.inputs), strict=True)
        inputs = [held ^ flips & redrawn for held, flips in draws]
        values = settle(circuit, state, inputs)
        allowed = ALL_RUNS
        for literal in circuit.constraints:
            allowed &= values[literal]
        unseen = [one for one in unseen if not values[one.happens.bad] & allowed]
        if not unseen:
            break
        # A run whose inputs broke an assumption stays where it is.
        pairs = zip(circuit.latches, state, strict=True)
        state = [values[latch.next] & allowed | now & ~allowed for latch, now in pairs]
    return unseen
