"""The check of `safehold prove`'s evidence."""

from safehold_offline.check.circuit.design import proof_name, read_design
from safehold_offline.check.circuit.invariant import check_proof
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.verdict import Checked, Damaged, Rejected, as_stated
from safehold_offline.read.evidence import proof_file, subjects
from safehold_runtime.errors import InputError


def check_prove(evidence: Evidence) -> list[Checked]:
    """One answer for each property. Raises Rejected if the evidence holds no readable design."""
    try:
        design = read_design(*subjects(evidence, 1))
    except InputError as error:
        raise Damaged(str(error).splitlines()[0]) from error
    answers = []
    for index, claim in enumerate(design.properties):
        if stated := as_stated(claim.name, evidence.stated(index)):
            answers.append(stated)
            continue
        try:
            proof = proof_file(evidence, proof_name(index))
            answers.append(Checked(claim.name, check_proof(claim, proof)))
        except Rejected as error:
            answers.append(Checked(claim.name, error))
    return answers
