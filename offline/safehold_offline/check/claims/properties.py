"""The properties that a mission's mode file states, under that file's assumptions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from safehold_offline.check.circuit.invariant import check_property
from safehold_offline.check.claims.claim import Assumption, Claim, Parts
from safehold_offline.model.circuits import Property
from safehold_offline.model.mission import Mission
from safehold_runtime.packed import read_circuit
from safehold_runtime.sections import Reader


def claims(mission: Mission) -> Iterator[Claim]:
    for index, name in enumerate(mission.modes.property_names):
        yield ModeProperty(f"property:{name}", "properties", index)


@dataclass(frozen=True)
class ModeProperty(Claim):
    index: int
    in_aiger: bool = False

    checker = "invariant"

    def sentence(self, mission: Mission) -> str:
        return "This property of the mode file holds."

    def assumes(self) -> Sequence[str]:
        return "mode file", "board"

    def own_assumptions(self, mission: Mission) -> Sequence[Assumption]:
        assumed = Assumption("mode file", "The mode file's assumptions hold:", "No.")
        return [assumed] if mission.modes.circuit.constraints else []

    def check(self, mission: Mission, parts: Parts) -> str:
        """The proof is an inductive invariant."""
        name, circuit = mission.modes.property_names[self.index], mission.modes.circuit
        if self.in_aiger:
            from safehold_offline.check.circuit.prove import aiger_invariant

            invariant = aiger_invariant(parts["proof"])
        else:
            invariant = read_circuit(Reader(parts["proof"]), "invariant", len(circuit.latches))
        check_property(Property(name, circuit, circuit.bad[self.index]), invariant)
        return "exact"

    def as_of(self, evidence_format: int) -> Self:
        return replace(self, in_aiger=evidence_format == 1)
