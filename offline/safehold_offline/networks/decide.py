"""The steps of `verify`: read, attack, split, and check the proof."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, partial

from safehold_offline.check.engine.splits import check_stored_proof
from safehold_offline.check.network.verify import all_boxes, property_obligations
from safehold_offline.jobs import Deadline, Workers
from safehold_offline.jobs.workers import DIED, TIMED_OUT, hand_in
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.obligation import Obligation, Reals, SplitProof
from safehold_offline.model.proof_file import encode_proof
from safehold_offline.model.property import Arithmetic, Counterexample
from safehold_offline.model.verdict import Candidate, Proved, Refuted, Rejected, Unknown
from safehold_offline.networks.reference import require_agreement
from safehold_offline.networks.replay import Replay
from safehold_offline.networks.verification import Request, Verdict, Verification
from safehold_offline.read.question import (
    Question,
    chosen_output,
    read_question,
    require_plain_numbering,
)
from safehold_offline.read.sources import Source
from safehold_offline.search.attack import attack
from safehold_offline.search.branch import is_wide, prove_by_branching, prove_unsplit
from safehold_offline.search.split import FEW_INPUTS, Stuck, prove
from safehold_runtime.errors import InputError

_MAX_BOXES = 500_000

_OnBox = Proved[bytes] | Refuted[Counterexample] | Unknown
_log = logging.getLogger("safehold")


@dataclass(frozen=True, eq=False)
class _Task:
    source: Source
    question: Question
    arithmetic: Arithmetic
    obligations: list[Obligation]

    def replay(self) -> Replay:
        return Replay(self.source, self.question, self.arithmetic)


@dataclass(frozen=True, eq=False)
class Unfinished:
    request: Request
    task: _Task
    inputs: Evidence
    proofs: dict[int, Proved[bytes]]  # by box, so far

    @property
    def left(self) -> list[int]:
        return [n for n in range(len(self.task.obligations)) if n not in self.proofs]

    def finish(self, workers: Workers | None) -> Verification:
        """Without workers, in this process."""
        task, deadline = self.task, self.request.deadline
        if workers and self.request.engine == "marabou":
            return self.answer(_ask_marabou(task, workers, deadline))
        _log.info("Looking for a proof")
        threads = max(1, self.request.cores // max(1, len(self.left)))
        one_each = (replace(task, obligations=[task.obligations[n]]) for n in self.left)
        jobs = [partial(_prove, one, deadline, threads) for one in one_each]
        results = workers.run(jobs, deadline) if workers else enumerate(job() for job in jobs)
        return self.answer(self._verdict(results))

    def answer(self, verdict: Verdict) -> Verification:
        proofs = verdict.proof if isinstance(verdict, Proved) else {}
        names = replace(self.task.question.claim, cases=())
        return Verification(verdict, replace(self.inputs, proofs=proofs), names)

    def _verdict(self, results: Iterable[tuple[int, _OnBox]]) -> Verdict:
        proofs, left, undecided = dict(self.proofs), self.left, None
        for index, result in results:
            if isinstance(result, Refuted):
                return result
            if isinstance(result, Unknown):
                undecided = undecided or result
            else:
                proofs[left[index]] = result
        return undecided or all_boxes(self.task.obligations, [proofs[n] for n in sorted(proofs)])


def begin(request: Request) -> Verification | Unfinished:
    """It is left unfinished if more workers can help, or for Marabou, which has to be killed."""
    work = _read(request)
    if request.engine == "marabou":
        return work
    hand_in(work.answer(DIED))
    _log.info("Looking for a counterexample")
    found = _first_look(work.task, request.seed)
    if isinstance(found, Counterexample):
        return work.answer(Refuted(found))
    work = replace(work, proofs=found)
    return work if min(len(work.left), request.cores) > 1 else work.finish(None)


def _read(request: Request) -> Unfinished:
    source, claim_source = Source.at(request.network), Source.at(request.claim)
    output, arithmetic = (
        request.output and chosen_output(source, request.output),
        request.arithmetic,
    )
    asked = read_question(source, claim_source, output or None, real=arithmetic == "real")
    require_plain_numbering(source, asked)
    if claim_source.name in source.kept:
        raise InputError(request.claim, "has the same name as the network's file", "Rename it.")
    obligations = list(property_obligations(asked.network, asked.claim, arithmetic))
    require_agreement(source, asked.network.graph, *asked.claim.cases[0].box.inner(), asked.read)
    settings = {"arithmetic": str(arithmetic)}
    settings |= {"output": asked.output} if asked.output else {}
    settings |= {"unread": "dropped"} if asked.drops else {}
    subjects, inputs = (source.name, claim_source.name), source.kept | claim_source.kept
    evidence = Evidence("verify", subjects, inputs, {}, settings)
    return Unfinished(request, _Task(source, asked, arithmetic, obligations), evidence, {})


def _first_look(task: _Task, seed: int) -> Counterexample | dict[int, Proved[bytes]]:
    """Attacks each box that is not proved at once. Otherwise gives the proofs of those that are."""
    proofs, replay = {}, cache(task.replay)
    for number, obligation in enumerate(task.obligations):
        if (proof := _quick_proof(obligation)) and isinstance(
            checked := _checked(obligation, proof), Proved
        ):
            proofs[number] = checked
        elif found := next(filter(None, map(replay(), attack(obligation, seed))), None):
            return found
    if proofs and len(proofs) == len(task.obligations):
        return proofs
    return next(filter(None, map(replay(), replay().sampled(seed))), proofs)


def _quick_proof(obligation: Obligation) -> SplitProof | None:
    """With no split, where that costs less to try than an attack."""
    if not _has_few_inputs(obligation):
        return prove_unsplit(obligation)
    found = prove(obligation, Deadline(), refine=True, max_leaves=1)
    return found.proof if isinstance(found, Candidate) else None


def _has_few_inputs(obligation: Obligation) -> bool:
    varying = int((obligation.lower < obligation.upper).sum())
    return varying <= FEW_INPUTS and not is_wide(obligation.graph)


def _prove(task: _Task, deadline: Deadline, threads: int) -> _OnBox:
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
    if _has_few_inputs(obligation):
        result = prove(obligation, deadline, refine=True, max_leaves=_MAX_BOXES, threads=threads)
        if isinstance(result, Candidate):
            return result
        points = result.points if isinstance(result, Stuck) else result.counterexample
        if found := next(filter(None, map(replay, points[:32])), None):
            return Refuted(found)
    return prove_by_branching(obligation, deadline, replay, threads)


def _ask_marabou(task: _Task, workers: Workers, deadline: Deadline) -> Verdict:
    from safehold_offline.networks.marabou import Missing, Witness, second_opinion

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
