"""The properties that a mission's mode file states, under that file's assumptions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from safehold_offline.check.circuit.invariant import check_proof
from safehold_offline.check.claims.claim import Assumption, Claim, Parts
from safehold_offline.model.circuits import Property
from safehold_offline.model.mission import Mission


def claims(mission: Mission) -> Iterator[Claim]:
    for index, name in enumerate(mission.modes.property_names):
        yield ModeProperty(f"property:{name}", "properties", index)


@dataclass(frozen=True)
class ModeProperty(Claim):
    index: int

    checker = "invariant"

    def sentence(self, mission: Mission) -> str:
        return "This property of the mode file holds."

    def assumes(self) -> Sequence[str]:
        return "mode file", "board"

    def own_assumptions(self, mission: Mission) -> Sequence[Assumption]:
        assumed = Assumption("mode file", "The mode file's assumptions hold:", "No.")
        return [assumed] if mission.modes.circuit.constraints else []

    def check(self, mission: Mission, parts: Parts) -> str:
        """The proof is an inductive invariant, in AIGER."""
        name, circuit = mission.modes.property_names[self.index], mission.modes.circuit
        check_proof(Property(name, circuit, circuit.bad[self.index]), parts["proof"])
        return "exact"
