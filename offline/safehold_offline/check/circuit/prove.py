"""The check of `safehold prove`'s evidence."""

import re
from pathlib import Path

from safehold_offline.check.circuit.design import LIVENESS, depth_name, proof_name, read_design
from safehold_offline.check.circuit.invariant import check_property
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.stated import as_stated
from safehold_offline.model.verdict import Checked, Damaged, Rejected
from safehold_offline.read.aiger import parse_aiger
from safehold_offline.read.evidence import proof_file, subjects
from safehold_runtime.circuit import Circuit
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
            invariant = aiger_invariant(proof_file(evidence, proof_name(index)))
            depth = _depth(evidence.proofs.get(depth_name(index), b"0\n"))
            answers.append(Checked(claim.name, check_property(claim, invariant, depth)))
        except Rejected as error:
            answers.append(Checked(claim.name, error))
    return answers + [Checked(name, LIVENESS) for name in design.liveness]


def _depth(stored: bytes) -> int:
    if not re.fullmatch(rb"[0-9]{1,6}\n", stored):
        raise Damaged("the depth of an induction is one whole number, on a line")
    return int(stored)


def aiger_invariant(stored: bytes) -> Circuit:
    try:
        return parse_aiger(stored, Path("the invariant"))
    except InputError as error:
        raise Damaged(str(error).splitlines()[0]) from error
