"""Decides every property of a circuit or mode file, each in a worker process."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from safehold_offline.check.circuit.design import depth_name, proof_name, read_design, size_limit
from safehold_offline.dar.engine.decide import ENGINES, Decision, Engine, Strategy, decide_named
from safehold_offline.dar.engine.rounds import Dar
from safehold_offline.dar.engine.states import Invariant
from safehold_offline.dar.explain.export import for_certifaiger, witness
from safehold_offline.dar.explain.probes import (
    Notice,
    constant_properties,
    find_notices,
    require_runs,
)
from safehold_offline.dar.explain.summary import Outcome
from safehold_offline.dar.explain.waveform import waveform
from safehold_offline.dar.explain.words import Words
from safehold_offline.jobs import Deadline, Workers
from safehold_offline.jobs.workers import TIMED_OUT, hand_in
from safehold_offline.model.aiger import to_aiger
from safehold_offline.model.circuits import Design, Legend, Property, Trace
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.verdict import Proved, Refuted, Unknown
from safehold_offline.read.sources import Source
from safehold_offline.report.output.proofs import ProofFolder, optional_proof_folder

_GRACE_S = 0.5  # for a search that has met its deadline to say how far it came
_FIRST_TURN_S = 2.0
_TURN_GROWTH = 4
_log = logging.getLogger("safehold")


def prove_file(
    path: Path,
    *,
    engines: Sequence[Engine] = ENGINES,
    published_order: bool = False,
    log_sequences: bool = False,
    until_refuted: bool = False,
    allow_vacuous: bool = False,
    certifaiger: bool = False,
    timeout_s: float = math.inf,
    seed: int = 0,
    jobs: int | None = None,
    out: Path | None = None,
) -> Outcome | Unknown:
    """Unknown if the file could not be read in time.

    With `until_refuted`, the first property found broken ends the search for the others. With
    `allow_vacuous`, assumptions that no input meets prove everything, as in the competition. With
    `certifaiger`, `out` also gets a model and a witness for each property that is decided.
    """
    deadline = Deadline.after(timeout_s)
    source = Source.at(path)
    source.read(size_limit(source))  # here, so that the evidence keeps what the worker is sent
    result: Outcome | Unknown
    with optional_proof_folder(out) as folder, Workers(jobs) as workers:
        (read,) = workers.map([partial(_read, source, allow_vacuous)], deadline)
        if isinstance(read, Unknown):
            result = Unknown(f"{read.reason} while the file was being read")
        else:
            design, constant = read
            strategy = Strategy(seed, engines, published_order, before_shortening=hand_in)
            turn = partial(_take_turn, design.legend, deadline, strategy, log_sequences)
            decisions = _decide_all(design.properties, turn, workers, deadline, until_refuted)
            warnings = _warnings(design, decisions, workers, deadline, seed)
            result = Outcome(design, decisions, (*constant, *warnings))
        if folder:
            _write(folder, source, result, certifaiger)
    return result


def _read(source: Source, allow_vacuous: bool) -> tuple[Design, list[Notice]]:
    design = read_design(source)
    if not allow_vacuous:
        require_runs(design, source.path)
    return design, list(constant_properties(design))


def _take_turn(
    legend: Legend,
    deadline: Deadline,
    strategy: Strategy,
    log_sequences: bool,
    claim: Property,
    turn_s: float,
) -> Decision:
    def log_round(dar: Dar) -> None:
        _log.info("%s, %s", claim.name, "\n".join(Words(legend).sequences(dar)))

    if log_sequences:
        strategy = replace(strategy, after_round=log_round)
    return decide_named(claim, legend, deadline.within(turn_s), strategy)


def _decide_all(
    claims: Sequence[Property],
    take_turn: Callable[[Property, float], Decision],
    workers: Workers,
    deadline: Deadline,
    until_refuted: bool,
) -> tuple[Decision, ...]:
    """With more properties than workers, they take turns of growing length, so none is starved."""
    decisions = [Decision(TIMED_OUT)] * len(claims)
    waiting, turn_s = list(range(len(claims))), _FIRST_TURN_S
    while waiting and not deadline.passed:
        if len(waiting) <= workers.count:
            turn_s = math.inf
        turns = [partial(take_turn, claims[index], turn_s) for index in waiting]
        unfinished = []
        firm = Deadline(deadline.at + _GRACE_S)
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
    design: Design, decisions: Sequence[Decision], workers: Workers, deadline: Deadline, seed: int
) -> tuple[Notice, ...]:
    some_proved = any(isinstance(decision.verdict, Proved) for decision in decisions)
    if not design.is_mode_file and not (design.circuit.constraints and some_proved):
        return ()
    job = partial(find_notices, design, deadline, seed)
    (found,) = workers.map([job], Deadline(deadline.at + _GRACE_S))
    if isinstance(found, Unknown):
        return (Notice("undecided", "", f"{found.reason} before the check for vacuity ended"),)
    return tuple(found)


def _write(
    folder: ProofFolder, source: Source, result: Outcome | Unknown, certifaiger: bool
) -> None:
    proofs, runs, words = {}, {}, [Unknown.word]
    if isinstance(result, Outcome):
        design, words = result.design, [one.verdict.word for one in result.decisions]
        for index, decision in enumerate(result.decisions):
            answer: Invariant | Trace
            match decision.verdict:
                case Proved(invariant):
                    answer = invariant
                    proofs[proof_name(index)] = to_aiger(invariant.circuit())
                    if invariant.depth:
                        proofs[depth_name(index)] = b"%d\n" % invariant.depth
                case Refuted(trace):
                    answer, name = trace, f"counterexamples/property-{index}"
                    runs[f"{name}.aiw"] = witness(index, trace)
                    runs[f"{name}.vcd"] = waveform(design.properties[index], trace, design.legend)
                case _:
                    continue
            if certifaiger:
                pair = for_certifaiger(design, index, answer)
                runs |= {f"certificates/{name}": data for name, data in pair.items()}
    folder.write(Evidence("prove", (source.name,), source.kept, proofs).stating(*words), runs)
