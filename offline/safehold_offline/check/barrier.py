"""Checks the evidence that `safehold barrier` writes."""

from safehold_offline.check.invariant_rule import invariant_obligations
from safehold_offline.check.splits import check_split_proof
from safehold_offline.model.barrier import Barrier
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.proof_file import decode_proof
from safehold_offline.model.verdict import Checked
from safehold_offline.read.evidence import proof_file, subjects
from safehold_offline.read.system import read_system


def check_barrier(evidence: Evidence) -> list[Checked]:
    system = read_system(*subjects(evidence, 1))
    graph, frame = (proof_file(evidence, f"barrier.{part}") for part in ("graph", "frame"))
    obligations = invariant_obligations(system, Barrier.decode(graph, frame, len(system.states)))
    for obligation in obligations:
        check_split_proof(
            obligation, decode_proof(proof_file(evidence, f"{obligation.name}.proof"))
        )
    return [Checked(obligation.name) for obligation in obligations]
