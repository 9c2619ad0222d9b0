"""What `verify` is asked, and what it answers. Neither needs numpy or onnx."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from safehold_offline.jobs import Deadline
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.property import Arithmetic, Counterexample, Property
from safehold_offline.model.verdict import Proved, Refuted, Unknown

Engine = Literal["safehold", "marabou"]
Verdict = Proved[dict[str, bytes]] | Refuted[Counterexample] | Unknown


@dataclass(frozen=True)
class Request:
    network: Path
    claim: Path
    output: str | None
    arithmetic: Arithmetic
    engine: Engine
    seed: int
    deadline: Deadline
    cores: int


@dataclass(frozen=True)
class Verification:
    verdict: Verdict
    evidence: Evidence | None  # with proofs only if proved; None if time ran out while reading
    claim: Property | None = None  # for its names
