"""A wheel classifier gives one class to every histogram in a region."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from safehold_offline.check.claims.claim import Claim, Parts, SplitClaim
from safehold_offline.check.engine.splits import check_split_proof
from safehold_offline.check.network.regions import region_obligation
from safehold_offline.model.flight_plan import Synthesized
from safehold_offline.model.mission import Mission
from safehold_offline.model.obligation import Obligation, SplitProof
from safehold_offline.model.verdict import Proved
from safehold_runtime.graph import Graph
from safehold_runtime.packed import read_graph, write_graph
from safehold_runtime.sections import Reader, written

REGION_CLASSES = (("no-C", "C1", "C2", "C3"), ("no-D", "D1", "D2", "D3"))


def claims(mission: Mission) -> Iterator[Claim]:
    for index, wheel in enumerate(mission.wheels):
        for network, labels in enumerate(REGION_CLASSES if wheel.model else ()):
            for winner, label in enumerate(labels):
                yield Region(f"region:{wheel.name}.{label}", "regions", index, network, winner)


def region_parts(region: Graph | None) -> dict[str, bytes]:
    return {"region": written(write_graph, region)} if region else {}


@dataclass(frozen=True)
class Region(SplitClaim):
    wheel: int
    network: int
    winner: int

    margin = "none kept"

    def sentence(self, mission: Mission) -> str:
        label = REGION_CLASSES[self.network][self.winner]
        return f"Every histogram in the region gets the class {label}."

    def assumes(self) -> Sequence[str]:
        return ("board",)

    def obligation(self, mission: Mission, parts: Parts) -> Obligation:
        region = self._region(mission, parts)
        return region_obligation(self.name, self.classifier(mission), region, self.winner)

    def classifier(self, mission: Mission) -> Graph:
        if (model := mission.wheels[self.wheel].model) is None:
            raise ValueError(f"{self.name} is about a wheel with no model")
        return model.networks[self.network]

    def about_a_network(self) -> bool:
        return True

    def flown(self, aboard: Synthesized) -> Parts:
        return region_parts(aboard.regions.get((self.wheel, self.network, self.winner)))

    def stow(self, mission: Mission, parts: Parts, aboard: Synthesized) -> None:
        aboard.regions[self.wheel, self.network, self.winner] = self._region(mission, parts)

    def relied_on(self, aboard: Synthesized) -> bool:
        return (self.wheel, self.network, self.winner) in aboard.regions

    def _region(self, mission: Mission, parts: Parts) -> Graph:
        return read_graph(Reader(parts["region"]), "region", self.classifier(mission).inputs, None)


def check_region(
    network: Graph, winner: int, region: Graph, proof: SplitProof
) -> Proved[tuple[Graph, SplitProof]]:
    check_split_proof(region_obligation("the region", network, region, winner), proof)
    return Proved((region, proof))
