"""What `safehold prove` has to prove of a file, and the check of its evidence."""

from dataclasses import replace

from safehold_offline.check.invariant import check_proof
from safehold_offline.check.modes import mode_rules
from safehold_offline.model.circuits import Design
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.modes import FlightModes
from safehold_offline.model.verdict import Checked, Rejected
from safehold_offline.read.aiger import read_aiger
from safehold_offline.read.evidence import proof_file, subjects
from safehold_offline.read.modes import read_modes
from safehold_offline.read.sources import Source
from safehold_runtime.errors import InputError


def is_mode_file(source: Source) -> bool:
    return source.name.lower().endswith(".toml")


def read_design(source: Source) -> Design:
    """A circuit or mode file. A mission's mode file gains the safety case's rules."""
    design = read_modes(source) if is_mode_file(source) else read_aiger(source)
    if isinstance(design, FlightModes):
        properties = (*design.design.properties, *mode_rules(design.logic))
        design = replace(design.design, properties=properties)
    if not design.properties:
        needed = "a [properties] table" if is_mode_file(source) else "a bad signal or an output"
        raise InputError(source.path, "states no property to prove", f"Add {needed}.")
    return design


def proof_name(index: int) -> str:
    return f"invariant-{index}.aag"


def check_prove(evidence: Evidence) -> list[Checked]:
    """One answer for each property. Raises Rejected if the evidence holds no readable design."""
    try:
        design = read_design(*subjects(evidence, 1))
    except InputError as error:
        raise Rejected(str(error).splitlines()[0]) from error
    answers = []
    for index, claim in enumerate(design.properties):
        try:
            check_proof(claim, proof_file(evidence, proof_name(index)))
            answers.append(Checked(claim.name))
        except Rejected as error:
            answers.append(Checked(claim.name, str(error)))
    return answers
