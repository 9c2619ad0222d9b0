"""What a classifier has to satisfy for all of a region to get one class."""

import numpy as np

from safehold_offline.model.builder import Builder
from safehold_offline.model.obligation import Obligation
from safehold_offline.model.verdict import Mismatched
from safehold_runtime.graph import Graph


def region_obligation(name: str, network: Graph, region: Graph, winner: int) -> Obligation:
    """With every input from 0 to 1 and no output of `region` above 0, `winner` has the top score.

    Both graphs keep their float32 rounding, and a tie counts against the claim.
    """
    if region.inputs != network.inputs or not 0 <= winner < network.outputs:
        raise Mismatched(f"{name} does not fit its network")
    builder = Builder(network.inputs)
    sides = builder.embed(region, builder.input)
    scores = builder.embed(network, builder.input)
    rivals = [other for other in range(network.outputs) if other != winner]
    leads = [scores[rival] - scores[winner] for rival in rivals]
    return Obligation(
        name=name,
        graph=builder.finish(builder.join([sides, *leads])),
        lower=np.zeros(network.inputs),
        upper=np.ones(network.inputs),
        premises=tuple(range(region.outputs)),
        goals=tuple((region.outputs + index,) for index in range(len(rivals))),
    )
