"""Evidence: the inputs of a claim and its proofs, as the files of a folder `evidence/`.

`about.json` says what kind of evidence it is, `inputs/` holds the user's files and `proofs/` the
proofs. `SHA256SUMS` lists all of these; its own hash is the hash of the evidence.
"""

import hashlib
import json
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from safehold_runtime.verdict import Word

FORMAT = 2
ABOUT = "about.json"
SUMS = "SHA256SUMS"


@dataclass(frozen=True)
class Evidence:
    kind: str  # the command that made it: certify, barrier, verify or prove
    subjects: tuple[str, ...]  # the inputs that the command was given, by name
    inputs: Mapping[str, bytes]  # those, and the files that they name
    proofs: Mapping[str, bytes]  # by file name: letters, digits, and . _ -
    settings: Mapping[str, str] = field(default_factory=dict)  # whatever else the claim depends on
    format: int = FORMAT

    def stating(self, *verdicts: Word) -> Self:
        """With the verdict on each claim. No checker takes "proved" from here."""
        return replace(self, settings={**self.settings, "verdict": " ".join(verdicts)})

    def stated(self, claim: int = 0) -> Word | None:
        said = self.settings.get("verdict", "").split()[claim : claim + 1]
        return next((word for word in Word if word in said), None)

    def files(self) -> dict[str, bytes]:
        stored = {
            name: f"inputs/{number}-{re.sub(r'[^A-Za-z0-9._-]', '_', posixpath.basename(name))}"
            for number, name in enumerate(sorted(self.inputs))
        }
        about = {
            "format": self.format,
            "kind": self.kind,
            "subjects": self.subjects,
            "inputs": stored,
            "settings": dict(self.settings),
        }
        files = {ABOUT: json.dumps(about, indent=1, sort_keys=True).encode() + b"\n"}
        files |= {stored[name]: data for name, data in self.inputs.items()}
        files |= {f"proofs/{name}": data for name, data in self.proofs.items()}
        return files | {SUMS: checksums(files)}

    def sha256(self) -> bytes:
        return hashlib.sha256(self.files()[SUMS]).digest()


def checksums(files: Mapping[str, bytes]) -> bytes:
    """As `sha256sum` writes them."""
    lines = (f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files))
    return "".join(lines).encode(errors="backslashreplace")
