"""Reads a folder of evidence back, and rejects it if any byte differs from its checksums."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from safehold_offline.model.evidence import ABOUT, FORMAT, SUMS, Evidence, checksums
from safehold_offline.model.verdict import Absent, Damaged
from safehold_offline.read.sources import Source
from safehold_runtime.errors import InputError
from safehold_runtime.files import read_limited

MAX_EVIDENCE_BYTES = 1 << 30


class _About(BaseModel):
    format: int
    kind: str
    subjects: tuple[str, ...]
    inputs: dict[str, str]
    settings: dict[str, str]


def read_evidence(folder: Path) -> Evidence:
    files: dict[str, bytes] = {}
    room = MAX_EVIDENCE_BYTES
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        # File managers leave hidden files behind; evidence has none.
        if path.is_file() and not path.name.startswith("."):
            files[name] = read_limited(path, room)
            room -= len(files[name])
    listed = files.pop(SUMS, b"")
    if listed != checksums(files):
        changed = set(listed.splitlines()) ^ set(checksums(files).splitlines())
        names = sorted(line[66:].decode(errors="backslashreplace")[:200] for line in changed)
        which = [name if name in files else f"{name} is missing" for name in names[:1]]
        raise Damaged(": ".join([f"the evidence does not match {SUMS}", *which]))
    try:
        about = _About.model_validate_json(files[ABOUT])
        inputs = {name: files[stored] for name, stored in about.inputs.items()}
    except (KeyError, ValidationError) as error:
        raise Damaged(f"the evidence has no usable {ABOUT}, or lacks an input") from error
    if not 1 <= about.format <= FORMAT:
        raise InputError(folder, f"is evidence of format {about.format}", "Use a newer safehold.")
    proofs = {
        name.removeprefix("proofs/"): data
        for name, data in files.items()
        if name.startswith("proofs/")
    }
    evidence = Evidence(about.kind, about.subjects, inputs, proofs, about.settings, about.format)
    if evidence.files()[SUMS] != listed:
        raise Damaged("the evidence holds files that are no part of it")
    return evidence


def subjects(evidence: Evidence, count: int) -> list[Source]:
    """The files that the command was given, readable from the evidence alone."""
    if len(evidence.subjects) != count:
        raise Damaged(f"{ABOUT} names {len(evidence.subjects)} inputs where {count} belong")
    return [Source(name, None, dict(evidence.inputs)) for name in evidence.subjects]


def proof_file(evidence: Evidence, name: str) -> bytes:
    if name not in evidence.proofs:
        raise Absent(f"the proof {name} is missing; a refuted or unknown claim has none")
    return evidence.proofs[name]
