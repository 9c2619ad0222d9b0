"""Decides every property of a circuit or mode file, each in a worker process."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from safehold_offline.check.design import proof_name, read_design, size_limit
from safehold_offline.dar.decide import ENGINES, Decision, Engine, decide_named
from safehold_offline.dar.export import witness
from safehold_offline.dar.probes import Notice, find_notices
from safehold_offline.dar.rounds import Dar
from safehold_offline.dar.waveform import waveform
from safehold_offline.dar.words import Words
from safehold_offline.jobs import TIMED_OUT, Deadline, Workers, hand_in
from safehold_offline.model.circuits import Design, Legend, Property, to_aiger
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.verdict import Proved, Refuted, Unknown, overall
from safehold_offline.output import require_usable, write_output
from safehold_offline.read.sources import Source

_GRACE_S = 0.5  # for a search that has met its deadline to say how far it came
_FIRST_TURN_S = 2.0
_TURN_GROWTH = 4
_log = logging.getLogger("safehold")


@dataclass(frozen=True)
class Outcome:
    design: Design
    decisions: tuple[Decision, ...]  # one for each of the design's properties
    warnings: tuple[Notice, ...] = ()

    @property
    def verdict(self) -> str:
        return overall(decision.verdict.word for decision in self.decisions)


@dataclass(frozen=True)
class _Search:
    deadline: Deadline
    seed: int
    engines: Sequence[Engine]
    published_order: bool
    legend: Legend
    log_sequences: bool

    def take_turn(self, claim: Property, turn_s: float) -> Decision:
        def log_round(dar: Dar) -> None:
            if self.log_sequences:
                _log.info("%s, %s", claim.name, "\n".join(Words(self.legend).sequences(dar)))

        deadline = self.deadline.within(turn_s)
        return decide_named(
            claim,
            self.legend,
            deadline,
            self.seed,
            self.engines,
            self.published_order,
            log_round,
            hand_in,
        )


def prove_file(
    path: Path,
    *,
    engines: Sequence[Engine] = ENGINES,
    published_order: bool = False,
    log_sequences: bool = False,
    until_refuted: bool = False,
    timeout_s: float = math.inf,
    seed: int = 0,
    jobs: int | None = None,
    out: Path | None = None,
) -> Outcome | Unknown:
    """Unknown if the file could not be read in time.

    With `until_refuted`, the first property found broken ends the search for the others.
    """
    deadline = Deadline.after(timeout_s)
    source = Source.at(path)
    source.read(size_limit(source))
    result: Outcome | Unknown
    with Workers(jobs) as workers:
        (design,) = workers.map([partial(read_design, source)], deadline)
        if out is not None:
            require_usable(out)
        if isinstance(design, Unknown):
            result = Unknown(f"{design.reason} while the file was being read")
        else:
            search = _Search(deadline, seed, engines, published_order, design.legend, log_sequences)
            decisions = _decide_all(design.properties, workers, search, until_refuted)
            result = Outcome(design, decisions, _warnings(design, decisions, workers, search))
    if out is not None:
        _write(out, source, result)
    return result


def _decide_all(
    claims: Sequence[Property], workers: Workers, search: _Search, until_refuted: bool
) -> tuple[Decision, ...]:
    """With more properties than workers, they take turns of growing length, so none is starved."""
    decisions = [Decision(TIMED_OUT)] * len(claims)
    waiting, turn_s = list(range(len(claims))), _FIRST_TURN_S
    while waiting and not search.deadline.passed:
        if len(waiting) <= workers.count:
            turn_s = math.inf
        turns = [partial(search.take_turn, claims[index], turn_s) for index in waiting]
        unfinished = []
        firm = Deadline(search.deadline.at + _GRACE_S)
        for position, result in workers.run(turns, firm, turn_s + _GRACE_S):
            index = waiting[position]
            decision = Decision(result) if isinstance(result, Unknown) else result
            earlier = decisions[index].verdict
            if result != TIMED_OUT and (isinstance(earlier, Unknown) or decision.engine):
                decisions[index] = decision
            if until_refuted and isinstance(decision.verdict, Refuted):
                skipped = Decision(Unknown("another property was refuted first"))
                return tuple(skipped if one.verdict == TIMED_OUT else one for one in decisions)
            if (result == TIMED_OUT or decision.out_of_time) and turn_s < math.inf:
                unfinished.append(index)
            elif len(claims) > 1:
                _log.info("%s: %s", claims[index].name, decisions[index].verdict.word)
        waiting, turn_s = sorted(unfinished), _TURN_GROWTH * turn_s
    return tuple(decisions)


def _warnings(
    design: Design, decisions: Sequence[Decision], workers: Workers, search: _Search
) -> tuple[Notice, ...]:
    some_proved = any(isinstance(decision.verdict, Proved) for decision in decisions)
    if not design.probes and not (design.circuit.constraints and some_proved):
        return ()
    job = partial(find_notices, design, search.deadline, search.seed)
    (found,) = workers.map([job], Deadline(search.deadline.at + _GRACE_S))
    if isinstance(found, Unknown):
        return (Notice("undecided", "", f"{found.reason} before the check for vacuity ended"),)
    return tuple(found)


def _write(out: Path, source: Source, result: Outcome | Unknown) -> None:
    proofs, runs = {}, {}
    if isinstance(result, Outcome):
        design = result.design
        for index, decision in enumerate(result.decisions):
            match decision.verdict:
                case Proved(invariant):
                    proofs[proof_name(index)] = to_aiger(invariant.circuit())
                case Refuted(trace):
                    name = f"counterexamples/property-{index}"
                    runs[f"{name}.aiw"] = witness(index, trace)
                    runs[f"{name}.vcd"] = waveform(design.properties[index], trace, design.legend)
    write_output(out, Evidence("prove", (source.name,), source.kept, proofs), runs)
