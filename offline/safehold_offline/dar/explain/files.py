"""The files that `safehold prove` writes on request, beside its evidence."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path

from safehold_offline.check.circuit.design import is_mode_file
from safehold_offline.dar.explain.diagram import diagram, require_drawable
from safehold_offline.dar.explain.export import (
    certificate,
    design_as_aiger,
    status_witness,
    witness,
)
from safehold_offline.dar.explain.summary import Outcome
from safehold_offline.dar.explain.waveform import waveform
from safehold_offline.model.verdict import Proved, Refuted, Unknown
from safehold_offline.read.sources import Source
from safehold_offline.report.output.files import require_writable, withdrawn, write_files
from safehold_runtime.errors import InputError
from safehold_runtime.verdict import Word

_STATUS, _CIRCUIT = re.compile(rb"[012]\nb\d"), re.compile(rb"a[ai]g \d")


@dataclass(frozen=True)
class Requests:
    witness: Path | None = None
    certificate: Path | None = None
    vcd: Path | None = None
    aiger: Path | None = None
    diagram: Path | None = None

    @property
    def _one_for_both(self) -> bool:
        """Certifaiger's scripts give one path, named after the model, for either answer."""
        suffix = self.witness.suffix.lower() if self.witness else ""
        return not self.certificate and suffix in (".aig", ".aag")

    @contextmanager
    def prepared(self, model: Path) -> Iterator[None]:
        """Fail before the search starts, and let no earlier answer pass for this one's."""
        require_writable(astuple(self), [model])
        if self.diagram:
            if not is_mode_file(Source.at(model)):
                raise InputError(model, "has no modes to draw", "Give --diagram a mode file.")
            require_drawable(self.diagram)
        with (
            withdrawn(self.witness, _is_answer if self._one_for_both else _STATUS.match),
            withdrawn(self.certificate, _CIRCUIT.match),
            withdrawn(self.vcd, re.compile(rb"\$timescale 1 s \$end\n\$scope module ").match),
        ):
            yield

    def write(self, result: Outcome | Unknown) -> None:
        files = {self.witness: status_witness(0, proved=False)} if self.witness else {}
        if isinstance(result, Outcome):
            files |= self._contents(result)
        write_files(files)

    def _contents(self, outcome: Outcome) -> dict[Path, bytes]:
        design, verdicts = outcome.design, [decision.verdict for decision in outcome.decisions]
        runs = [
            (i, one.counterexample) for i, one in enumerate(verdicts) if isinstance(one, Refuted)
        ]
        files = {}
        if self.witness and runs:
            files[self.witness] = witness(*runs[0])
        elif self.witness:
            statuses = [status_witness(i, isinstance(v, Proved)) for i, v in enumerate(verdicts)]
            statuses += [status_witness(i, False, "j") for i in range(len(design.liveness))]
            files[self.witness] = b"".join(statuses)
        path = self.witness if self._one_for_both else self.certificate
        if path and outcome.verdict is Word.PROVED:
            invariants = [one.proof for one in verdicts if isinstance(one, Proved)]
            files[path] = certificate(design, invariants, _is_binary(path))
        if self.vcd and runs:
            index, trace = runs[0]
            files[self.vcd] = waveform(design.properties[index], trace, design.legend)
        if self.aiger:
            files[self.aiger] = design_as_aiger(design, _is_binary(self.aiger))
        if self.diagram:
            files[self.diagram] = diagram(design, outcome.warnings, self.diagram)
        return files


def _is_answer(start: bytes) -> bool:
    return bool(_STATUS.match(start) or _CIRCUIT.match(start))


def _is_binary(path: Path) -> bool:
    return path.suffix.lower() != ".aag"
