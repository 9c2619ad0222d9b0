"""Warns of what can never happen: a proof about it says less than its author thinks."""

import random
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from safehold_offline.check.circuit.answers import replay
from safehold_offline.check.circuit.invariant import can_start
from safehold_offline.dar.engine.decide import Strategy, decide
from safehold_offline.dar.engine.simulation import Runs
from safehold_offline.dar.engine.sweeping import swept_if_worthwhile
from safehold_offline.dar.engine.system import System
from safehold_offline.dar.engine.unrolling import Unrolling
from safehold_offline.jobs import Deadline
from safehold_offline.model.circuit_builder import CircuitBuilder
from safehold_offline.model.circuits import Design, Property
from safehold_offline.model.verdict import Proved, Refuted
from safehold_runtime.circuit import FALSE, TRUE, Circuit
from safehold_runtime.errors import InputError

if TYPE_CHECKING:
    from safehold_offline.dar.explain.intentions import Probe

_MOST_RANDOM_STEPS = 20_000
_MOST_EVALUATIONS = 3_000_000  # of a gate
_LONGEST_RUN_TRIED = 4096
_MOST_SIGNALS_UNROLLED = 100_000
_WORK_A_PROBE = 15_000_000  # about a second and a half
_MOST_UNDECIDED = 4


@dataclass(frozen=True)
class Notice:
    kind: str  # a probe's kind, "assumptions", "constant" or "undecided"
    subject: str
    message: str


def find_notices(design: Design, deadline: Deadline, seed: int) -> list[Notice]:
    notices = list(_short_runs(design))
    if not design.is_mode_file:
        return notices
    from safehold_offline.dar.explain.intentions import probes_of  # the mode language loads slowly

    probes = _on_swept_circuit(probes_of(design))
    circuit = probes[0].happens.circuit
    proviso = " under the assumptions" if circuit.constraints else ""
    waiting, undecided = _unseen_at_random(circuit, probes, seed), list["Probe"]()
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


def constant_properties(design: Design) -> Iterator[Notice]:
    """Those whose bad signal folds to a constant, as when synthesis has dropped an assertion."""
    circuit, gates = design.circuit, CircuitBuilder()
    ours = gates.copy(circuit, gates.fresh(circuit.inputs), gates.fresh(len(circuit.latches)))
    for claim in design.properties:
        # A safety case's rule, or a property of the next state, may well hold by construction.
        is_of_step = claim.circuit is not circuit or re.search(r"\bnext\s*\(", claim.meaning)
        if not is_of_step and ours[claim.bad] in (FALSE, TRUE):
            always = "holds" if ours[claim.bad] == FALSE else "fails"
            message = f"{claim.name} is constant and checks nothing: it {always} in any state"
            yield Notice("constant", claim.name, message)


def require_runs(design: Design, path: Path) -> None:
    """Refuse assumptions that end every run: from then on, any property would hold.

    A circuit's constraints may do that by AIGER's conventions, so it need only be able to start.
    """
    if not design.circuit.constraints:
        return
    step = 0 if not can_start(design.circuit) else None
    if step is None and design.assumptions:
        step = _last_step(design.circuit)
    if step is not None:
        what = "assumptions" if design.assumptions else "constraints"
        when = f"by step {step} of any run" if step else "at reset"
        problem = f"no input meets the {what} {when}, so a proof would say nothing"
        raise InputError(path, problem, "Loosen one of them.", what)


def _short_runs(design: Design) -> Iterator[Notice]:
    may_end = design.circuit.constraints and not design.assumptions  # see `require_runs`
    if may_end and (step := _last_step(design.circuit)) is not None:
        message = f"the assumptions fail by step {step} of every run"
        yield Notice("assumptions", "", f"{message}, so from then on properties hold vacuously")


def _last_step(circuit: Circuit) -> int | None:
    """The step by which every run has broken a constraint, if a bounded search finds one."""
    system = System(Property("the assumptions", circuit, FALSE))
    unrolling = Unrolling(system)
    longest = min(_LONGEST_RUN_TRIED, 1 + _MOST_SIGNALS_UNROLLED // system.circuit.variables)
    if unrolling.can_last(longest) is not False:
        return None
    return bisect_left(range(longest), True, key=lambda x: unrolling.can_last(x + 1) is False)


def _on_swept_circuit(probes: Sequence["Probe"]) -> list["Probe"]:
    """Swept once for all of them. No verdict rests on this."""
    circuit = swept_if_worthwhile(probes[0].happens.circuit)
    return [
        replace(probe, happens=replace(probe.happens, circuit=circuit, bad=literal))
        for probe, literal in zip(probes, circuit.bad, strict=True)
    ]


def _unseen_at_random(circuit: Circuit, probes: Sequence["Probe"], seed: int) -> list["Probe"]:
    chance, runs, unseen = random.Random(seed), Runs(), list(probes)
    state, inputs = runs.at_reset(chance, circuit), runs.draw(chance, circuit.inputs)
    allowed = runs.all
    for step in range(1, min(_MOST_RANDOM_STEPS, _MOST_EVALUATIONS // circuit.variables)):
        redrawn = runs.changing(step) | runs.all & ~allowed
        draws = zip(inputs, runs.draw(chance, circuit.inputs), strict=True)
        inputs = [held ^ flips & redrawn for held, flips in draws]
        values = runs.settle(circuit, state, inputs)
        allowed, state = runs.step(circuit, state, values)
        news = [found for one in unseen if (found := values[one.happens.bad] & allowed)]
        unseen = [one for one in unseen if not values[one.happens.bad] & allowed]
        if not unseen:
            break
        if news:
            # Every second run goes on from there, since few would get far along a chain of modes.
            leader, followers = news[-1] & -news[-1], runs.all // 3
            state = [one | followers if one & leader else one & ~followers for one in state]
    return unseen
