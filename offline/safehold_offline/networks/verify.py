"""Decides a VNN-LIB property of an ONNX network: attack, then split, then check the proof."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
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
from safehold_offline.read.onnx import read_network
from safehold_offline.read.sources import Source
from safehold_offline.read.vnnlib import read_vnnlib
from safehold_offline.search.attack import attack
from safehold_offline.search.branch import prove_by_branching
from safehold_offline.search.split import Stuck, prove
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Graph

Engine = Literal["safehold", "marabou"]
Verdict = Proved[dict[str, bytes]] | Refuted[Counterexample] | Unknown

_MAX_BOXES = 500_000
# The engine keeps an affine form in all inputs for each value, 256 bytes a coefficient.
_MAX_COEFFICIENTS = 4_000_000

_log = logging.getLogger("safehold")


@dataclass(frozen=True)
class Verification:
    verdict: Verdict
    evidence: Evidence | None  # with proofs only if proved; None if time ran out while reading


@dataclass(frozen=True, eq=False)
class _Task:
    source: Source
    network: Graph
    claim: Property
    arithmetic: Arithmetic
    obligations: list[Obligation]

    def replay(self) -> Replay:
        return Replay(self.source, self.network, self.claim, self.arithmetic)


def verify(
    network: Path,
    claim: Path,
    workers: Workers,
    deadline: Deadline,
    arithmetic: Arithmetic = "float32",
    engine: Engine = "safehold",
    seed: int = 0,
) -> Verification:
    """Prove that no input meets the assertions in `claim`, or find one that does."""
    (read,) = workers.map([partial(_read, network, claim, arithmetic)], deadline)
    if isinstance(read, Unknown):
        return Verification(read, None)
    task, subjects, inputs = read
    if engine == "marabou":
        verdict: Verdict = _ask_marabou(task, workers, deadline)
    else:
        verdict = _decide(task, workers, deadline, seed)
    proofs = verdict.proof if isinstance(verdict, Proved) else {}
    settings = {"arithmetic": str(arithmetic)}
    return Verification(verdict, Evidence("verify", subjects, inputs, proofs, settings))


def _read(
    network_path: Path, claim_path: Path, arithmetic: Arithmetic
) -> tuple[_Task, tuple[str, str], dict[str, bytes]]:
    source, claim_source = Source.at(network_path), Source.at(claim_path)
    with_tail = read_network(source)
    network = with_tail.graph
    claim = read_vnnlib(claim_source, network.inputs, network.outputs)
    if claim_source.name in source.kept:
        raise InputError(claim_path, "has the same name as the network's file", "Rename it.")
    obligations = list(property_obligations(with_tail, claim, arithmetic))
    require_agreement(source, network, *claim.cases[0].box.inner())
    task = _Task(source, network, claim, arithmetic, obligations)
    return task, (source.name, claim_source.name), source.kept | claim_source.kept


def _decide(task: _Task, workers: Workers, deadline: Deadline, seed: int) -> Verdict:
    _log.info("Looking for a counterexample")
    (found,) = workers.map([partial(_attack, task, seed)], deadline)
    if isinstance(found, Counterexample):
        return Refuted(found)
    _log.info("Looking for a proof")
    one_each = [replace(task, obligations=[one]) for one in task.obligations]
    threads = max(1, workers.count // max(1, len(one_each)))
    proofs, undecided = {}, None
    for index, result in workers.run(
        [partial(_prove, one, deadline, threads) for one in one_each], deadline
    ):
        if isinstance(result, Refuted):
            return result
        if isinstance(result, Unknown):
            undecided = undecided or result
        else:
            proofs[index] = result
    return undecided or all_boxes(task.obligations, [proofs[n] for n in sorted(proofs)])


def _attack(task: _Task, seed: int) -> Counterexample | None:
    points = (point for obligation in task.obligations for point in attack(obligation, seed))
    replay = task.replay()
    return next(filter(None, map(replay, chain(points, replay.sampled(seed)))), None)


def _prove(
    task: _Task, deadline: Deadline, threads: int
) -> Proved[bytes] | Refuted[Counterexample] | Unknown:
    (obligation,) = task.obligations
    if obligation.graph.inputs * obligation.graph.offsets[-1] > _MAX_COEFFICIENTS:
        return Unknown(f"inputs times values exceeds the prover's limit of {_MAX_COEFFICIENTS:,}")
    result = _search(obligation, task.replay(), deadline, threads)
    if not isinstance(result, Candidate):
        return result
    try:
        return check_stored_proof(obligation, encode_proof(result.proof))
    except Rejected as error:
        return Unknown(f"the checker rejected the proof that was found: {error}")


def _search(
    obligation: Obligation, replay: Replay, deadline: Deadline, threads: int
) -> Candidate[SplitProof] | Refuted[Counterexample] | Unknown:
    if (obligation.lower < obligation.upper).sum() <= FEW_INPUTS:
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
