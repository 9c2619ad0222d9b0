"""Decides a VNN-LIB property of an ONNX network: attack, then split, then check the proof."""

import logging
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Literal

from safehold_offline.check.engine.splits import check_stored_proof
from safehold_offline.check.network.verify import all_boxes, property_obligations
from safehold_offline.jobs import Deadline, Workers
from safehold_offline.jobs.workers import TIMED_OUT
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.obligation import Obligation, Reals, SplitProof
from safehold_offline.model.proof_file import encode_proof
from safehold_offline.model.property import Arithmetic, Counterexample, Property
from safehold_offline.model.verdict import Candidate, Proved, Refuted, Rejected, Unknown
from safehold_offline.networks.marabou import FEW_INPUTS, Missing, Witness, second_opinion
from safehold_offline.networks.reference import require_agreement
from safehold_offline.networks.replay import Replay
from safehold_offline.read.question import (
    Question,
    chosen_output,
    read_question,
    require_plain_numbering,
)
from safehold_offline.read.sources import Source
from safehold_offline.search.attack import attack
from safehold_offline.search.branch import is_wide, prove_by_branching, prove_unsplit
from safehold_offline.search.split import Stuck, prove
from safehold_runtime.errors import InputError

Engine = Literal["safehold", "marabou"]
Verdict = Proved[dict[str, bytes]] | Refuted[Counterexample] | Unknown

_MAX_BOXES = 500_000

_log = logging.getLogger("safehold")


@dataclass(frozen=True)
class Verification:
    verdict: Verdict
    evidence: Evidence | None  # with proofs only if proved; None if time ran out while reading
    claim: Property | None = None  # for its names


@dataclass(frozen=True, eq=False)
class _Task:
    source: Source
    question: Question
    arithmetic: Arithmetic
    obligations: list[Obligation]

    def replay(self) -> Replay:
        return Replay(self.source, self.question, self.arithmetic)


def verify(
    network: Path,
    claim: Path,
    workers: Workers,
    deadline: Deadline,
    arithmetic: Arithmetic = "float32",
    engine: Engine = "safehold",
    seed: int = 0,
    output: str | None = None,
) -> Verification:
    """Prove that no input meets the assertions in `claim`, or find one that does."""
    (read,) = workers.map([partial(_read, network, claim, arithmetic, output)], deadline)
    if isinstance(read, Unknown):
        return Verification(read, None)
    task, subjects, inputs = read
    if engine == "marabou":
        verdict: Verdict = _ask_marabou(task, workers, deadline)
    else:
        verdict = _decide(task, workers, deadline, seed)
    proofs = verdict.proof if isinstance(verdict, Proved) else {}
    asked, settings = task.question, {"arithmetic": str(arithmetic)}
    settings |= {"output": asked.output} if asked.output else {}
    settings |= {"unread": "dropped"} if asked.drops else {}
    evidence = Evidence("verify", subjects, inputs, proofs, settings)
    return Verification(verdict, evidence, replace(asked.claim, cases=()))


def _read(
    network_path: Path, claim_path: Path, arithmetic: Arithmetic, output: str | None
) -> tuple[_Task, tuple[str, str], dict[str, bytes]]:
    source, claim_source = Source.at(network_path), Source.at(claim_path)
    output = output and chosen_output(source, output)
    asked = read_question(source, claim_source, output or None, real=arithmetic == "real")
    require_plain_numbering(source, asked)
    if claim_source.name in source.kept:
        raise InputError(claim_path, "has the same name as the network's file", "Rename it.")
    obligations = list(property_obligations(asked.network, asked.claim, arithmetic))
    require_agreement(source, asked.network.graph, *asked.claim.cases[0].box.inner(), asked.read)
    task = _Task(source, asked, arithmetic, obligations)
    return task, (source.name, claim_source.name), source.kept | claim_source.kept


def _decide(task: _Task, workers: Workers, deadline: Deadline, seed: int) -> Verdict:
    _log.info("Looking for a counterexample")
    (found,) = workers.map([partial(_first_look, task, seed)], deadline)
    if isinstance(found, Counterexample):
        return Refuted(found)
    _log.info("Looking for a proof")
    proofs, undecided = {} if isinstance(found, Unknown) else found, None
    left = [n for n in range(len(task.obligations)) if n not in proofs]
    threads = max(1, workers.count // max(1, len(left)))
    one_each = [replace(task, obligations=[task.obligations[n]]) for n in left]
    for index, result in workers.run(
        [partial(_prove, one, deadline, threads) for one in one_each], deadline
    ):
        if isinstance(result, Refuted):
            return result
        if isinstance(result, Unknown):
            undecided = undecided or result
        else:
            proofs[left[index]] = result
    return undecided or all_boxes(task.obligations, [proofs[n] for n in sorted(proofs)])


def _first_look(task: _Task, seed: int) -> Counterexample | dict[int, Proved[bytes]]:
    """Attacks each box that is not proved at once. Otherwise gives the proofs of those that are."""
    proofs, replay = {}, cache(task.replay)
    for number, obligation in enumerate(task.obligations):
        if (proof := prove_unsplit(obligation)) and isinstance(
            checked := _checked(obligation, proof), Proved
        ):
            proofs[number] = checked
        elif found := next(filter(None, map(replay(), attack(obligation, seed))), None):
            return found
    if proofs and len(proofs) == len(task.obligations):
        return proofs
    return next(filter(None, map(replay(), replay().sampled(seed))), proofs)


def _prove(
    task: _Task, deadline: Deadline, threads: int
) -> Proved[bytes] | Refuted[Counterexample] | Unknown:
    (obligation,) = task.obligations
    result = _search(obligation, task.replay(), deadline, threads)
    return _checked(obligation, result.proof, threads) if isinstance(result, Candidate) else result


def _checked(
    obligation: Obligation, proof: SplitProof, threads: int = 1
) -> Proved[bytes] | Unknown:
    try:
        return check_stored_proof(obligation, encode_proof(proof), threads)
    except Rejected as error:
        return Unknown(f"the checker rejected the proof that was found: {error}")


def _search(
    obligation: Obligation, replay: Replay, deadline: Deadline, threads: int
) -> Candidate[SplitProof] | Refuted[Counterexample] | Unknown:
    if (obligation.lower < obligation.upper).sum() <= FEW_INPUTS and not is_wide(obligation.graph):
        result = prove(obligation, deadline, refine=True, max_leaves=_MAX_BOXES, threads=threads)
        if isinstance(result, Candidate):
            return result
        points = result.points if isinstance(result, Stuck) else result.counterexample
        if found := next(filter(None, map(replay, points[:32])), None):
            return Refuted(found)
    return prove_by_branching(obligation, deadline, replay)


def _ask_marabou(task: _Task, workers: Workers, deadline: Deadline) -> Verdict:
    unsure = None
    for obligation in task.obligations:
        opinion = second_opinion(obligation, workers, deadline)
        if isinstance(opinion, Witness):
            (found,) = workers.map([partial(_replay, task, opinion.point)], deadline)
            if isinstance(found, Counterexample):
                return Refuted(found)
            opinion = Missing("it gave a witness that does not replay")
        if deadline.passed:
            return TIMED_OUT
        if isinstance(opinion, Missing):
            unsure = Unknown(f"no answer from Marabou: {opinion.reason}")
    return unsure or Unknown("Marabou says it holds (unchecked)")


def _replay(task: _Task, point: Reals) -> Counterexample | None:
    return task.replay()(point)
