"""Decides a system file's claim, and has the checker accept the proof."""

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from safehold_offline.barrier.certain import decide_certain
from safehold_offline.barrier.falsifier import Run
from safehold_offline.barrier.synthesis import Certified
from safehold_offline.check.folder import check_evidence
from safehold_offline.jobs import Deadline, run_alone
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.mission import Shape
from safehold_offline.model.proof_file import encode_proof
from safehold_offline.model.system import System
from safehold_offline.model.verdict import Proved, Refuted, Unknown
from safehold_offline.networks.export import to_onnx
from safehold_offline.networks.reference import require_agreement
from safehold_offline.output import require_usable, write_output
from safehold_offline.read.onnx import read_onnx
from safehold_offline.read.sources import Source
from safehold_offline.read.system import SystemFile


@dataclass(frozen=True, eq=False)
class Answer:
    verdict: Proved[Certified] | Refuted[Run] | Unknown
    evidence: Evidence
    # Bounds on the probability of no failure, for every start.
    lower: float = 0.0
    upper: float = 1.0
    rule: str | None = None


def decide_system(
    path: Path,
    deadline: Deadline,
    *,
    out: Path | None = None,
    shape: Shape = "auto",
    seed: int = 0,
    jobs: int | None = None,
) -> Answer:
    source = Source.at(path)
    file = SystemFile(source)
    system = file.system()
    if file.network:
        require_agreement(file.network, read_onnx(file.network))
    if out:
        require_usable(out)
    inputs = Evidence("barrier", (source.name,), source.kept, {})
    patience = deadline.within(0.97 * deadline.remaining)
    job = partial(_decide, system, inputs, shape, patience, seed, jobs or os.cpu_count() or 1)
    answer = run_alone(job, deadline)
    if isinstance(answer, Unknown):
        answer = Answer(answer, inputs)
    if out:
        files = {}
        if isinstance(answer.verdict, Proved):
            files["certificates/barrier.onnx"] = to_onnx(answer.verdict.proof.barrier.graph)
        elif isinstance(answer.verdict, Refuted):
            files["counterexamples/run.csv"] = answer.verdict.counterexample.csv()
        write_output(out, answer.evidence, files)
    return answer


def _decide(
    system: System, inputs: Evidence, shape: Shape, deadline: Deadline, seed: int, threads: int
) -> Answer:
    verdict = decide_certain(system, shape, deadline, seed, threads)
    if isinstance(verdict, Refuted) and system.probability < 1:
        return Answer(Unknown("some runs fail, and no bound on their share was found"), inputs)
    if not isinstance(verdict, Proved):
        return Answer(verdict, inputs)
    graph, frame = verdict.proof.barrier.encode()
    proofs = {f"{name}.proof": encode_proof(one) for name, one in verdict.proof.proofs.items()}
    evidence = replace(inputs, proofs=proofs | {"barrier.graph": graph, "barrier.frame": frame})
    for checked in check_evidence(evidence):
        if checked.failure:
            return Answer(Unknown(f"the checker rejected the proof: {checked.failure}"), inputs)
    return Answer(verdict, evidence, lower=1.0, rule="invariant")
