"""What `safehold prove` has to prove of a file.

The mode language is imported only for a mode file: it loads pydantic and numpy, which takes longer
than deciding most circuits.
"""

from dataclasses import replace

from safehold_offline.model.circuits import Design
from safehold_offline.model.verdict import Unknown
from safehold_offline.read.aiger import MAX_AIGER_BYTES, read_aiger
from safehold_offline.read.sources import Source
from safehold_runtime.errors import InputError

LIVENESS = Unknown("liveness is not checked")


def is_mode_file(source: Source) -> bool:
    return source.name.lower().endswith(".toml")


def size_limit(source: Source) -> int:
    if not is_mode_file(source):
        return MAX_AIGER_BYTES
    from safehold_offline.read.toml import MAX_TOML_BYTES

    return MAX_TOML_BYTES


def read_design(source: Source) -> Design:
    design = _read_mode_design(source) if is_mode_file(source) else read_aiger(source)
    if not design.properties:
        needed = "a [properties] table" if is_mode_file(source) else "a bad signal or an output"
        raise InputError(source.path, "states no property to prove", f"Add {needed}.")
    return design


def proof_name(index: int) -> str:
    return f"invariant-{index}.aag"


def depth_name(index: int) -> str:
    """Only a proof by k-induction has this file."""
    return f"depth-{index}.txt"


def _read_mode_design(source: Source) -> Design:
    """A mission's mode file gains the safety case's rules."""
    from safehold_offline.check.circuit.modes import mode_rules
    from safehold_offline.read.mode_design import read_modes

    read = read_modes(source)
    if isinstance(read, Design):
        return read
    return replace(read.design, properties=(*read.design.properties, *mode_rules(read.logic)))
