"""A user's classifier gives one class to every input in a region."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from safehold_offline.check.claims.claim import Claim, Parts, SplitClaim
from safehold_offline.check.network.regions import region_obligation
from safehold_offline.model.flight_plan import Synthesized
from safehold_offline.model.mission import Mission
from safehold_offline.model.obligation import Obligation
from safehold_runtime.classifier import Region
from safehold_runtime.graph import Graph
from safehold_runtime.packed_classifiers import read_region, write_region
from safehold_runtime.sections import Reader, written


def claims(mission: Mission) -> Iterator[Claim]:
    for index, one in enumerate(mission.classifiers):
        for winner, label in enumerate(one.classes):
            yield OwnRegion(f"region:{one.name}.{label}", "regions", index, winner)


def own_region_parts(region: Region | None) -> dict[str, bytes]:
    return {"region": written(write_region, region)} if region else {}


@dataclass(frozen=True)
class OwnRegion(SplitClaim):
    classifier: int
    winner: int

    margin = "none kept"

    def sentence(self, mission: Mission) -> str:
        label = mission.classifiers[self.classifier].classes[self.winner]
        return f"Every input in the region gets the class {label}."

    def assumes(self) -> Sequence[str]:
        return ("board",)

    def obligation(self, mission: Mission, parts: Parts) -> Obligation:
        network = mission.classifiers[self.classifier].network
        return own_region_obligation(self.name, network, self._region(mission, parts), self.winner)

    def about_a_network(self) -> bool:
        return True

    def flown(self, aboard: Synthesized) -> Parts:
        return own_region_parts(aboard.own_regions.get((self.classifier, self.winner)))

    def stow(self, mission: Mission, parts: Parts, aboard: Synthesized) -> None:
        aboard.own_regions[self.classifier, self.winner] = self._region(mission, parts)

    def relied_on(self, aboard: Synthesized) -> bool:
        return (self.classifier, self.winner) in aboard.own_regions

    def _region(self, mission: Mission, parts: Parts) -> Region:
        inputs = mission.classifiers[self.classifier].network.inputs
        return read_region(Reader(parts["region"]), self.name, inputs)


def own_region_obligation(name: str, network: Graph, region: Region, winner: int) -> Obligation:
    lower, upper = np.array([region.box.lower, region.box.upper], np.float64)
    return replace(region_obligation(name, network, region.graph, winner), lower=lower, upper=upper)
