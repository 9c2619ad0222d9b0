"""What a classifier has to satisfy for all histograms of an envelope to keep their class."""

import numpy as np

from safehold_offline.model.builder import Builder
from safehold_offline.model.obligation import Obligation
from safehold_runtime.graph import Graph


def envelope_obligation(
    network: Graph, winner: int, *, with_total: bool, detection: bool = False
) -> Obligation:
    """`winner` has the top score. For `detection` of an anomaly, any class but 0 may have it.

    The inputs are the bins. With `with_total` the least and the greatest that they may add up to
    follow. An envelope is a box of these inputs. The network keeps its float32 rounding, and a tie
    counts against the claim.
    """
    builder, (bins, ends) = Builder.with_parts(network.inputs, 2 * with_total)
    premises = []
    if with_total:
        total = builder.dense(bins, np.ones(len(bins)), exact=True)
        premises = [ends[0] - total, total - ends[1]]
    scores = builder.embed(network, bins)
    leader = 0 if detection else winner
    goals: tuple[tuple[int, ...], ...]
    rivals = [other for other in range(network.outputs) if other != leader]
    positions = range(len(premises), len(premises) + len(rivals))
    if detection and winner:
        leads, goals = scores[0] - scores[rivals], (tuple(positions),)
    else:
        leads, goals = scores[rivals] - scores[leader], tuple((one,) for one in positions)
    return Obligation(
        name="the envelope",
        graph=builder.finish(builder.join([*premises, leads])),
        lower=np.zeros(len(bins) + len(ends)),
        upper=np.append(np.ones(len(bins)), np.full(len(ends), float(len(bins)))),
        premises=tuple(range(len(premises))),
        goals=goals,
    )
