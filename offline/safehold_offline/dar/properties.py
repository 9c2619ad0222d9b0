"""Proves the properties that a mission's mode file states."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from safehold_offline.check.claims.properties import ModeProperty
from safehold_offline.dar.engine.decide import Strategy, decide_named
from safehold_offline.dar.explain.trace import explain
from safehold_offline.jobs import Deadline
from safehold_offline.model.circuits import Design
from safehold_offline.model.verdict import Proved, Refuted
from safehold_offline.read.mission_head import MissionFiles
from safehold_offline.search.prover import Counterexample, Failure, Found, Prover
from safehold_runtime.packed import write_circuit
from safehold_runtime.sections import written


def provers(claims: Sequence[ModeProperty], files: MissionFiles) -> Iterator["PropertyProver"]:
    return (PropertyProver([claim], files.mission, files.modes.design) for claim in claims)


@dataclass(frozen=True, eq=False)
class PropertyProver(Prover[ModeProperty]):
    design: Design  # the circuit, with the user's names for its signals

    def content(self) -> object:
        return self.mission.modes.circuit, self.claims[0].index

    def search(self, deadline: Deadline, seed: int) -> Found | Failure:
        stated, legend = self.design.properties[self.claims[0].index], self.design.legend
        verdict = decide_named(stated, legend, deadline, Strategy(seed)).verdict
        if isinstance(verdict, Proved):
            return Found({"proof": written(write_circuit, verdict.proof.circuit())})
        if isinstance(verdict, Refuted):
            return Refuted(Counterexample(explain(stated, verdict.counterexample, legend)))
        return verdict
