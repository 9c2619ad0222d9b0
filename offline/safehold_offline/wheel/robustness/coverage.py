"""Each class's region: how many windows it covers, beside the published constraints alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from safehold_offline.jobs import Deadline, Workers
from safehold_offline.model.obligation import Obligation, SplitProof
from safehold_offline.model.verdict import Proved, Unknown
from safehold_offline.networks.marabou import Witness, second_opinion
from safehold_offline.networks.marabou_query import curved_operator
from safehold_offline.wheel.regions import decide_region, find_region, polytope, published_sides
from safehold_runtime.functions import Floats
from safehold_runtime.graph import Graph, evaluate
from safehold_runtime.verdict import Word
from safehold_runtime.wheel import in_region

# The study gave up outlying series of a class until its constraints could be proved.
_SHARES_KEPT = (1, 0.98, 0.95, 0.9, 0.8, 0.65, 0.5)
_MARABOU_SECONDS = 30.0  # for each region


@dataclass(frozen=True, eq=False)
class Coverage:
    """Counts are of the windows given."""

    region: Proved[Any] | Unknown
    covered: int
    published_verdict: Word | None = None  # on the constraints of all the training histograms
    published_covered: int = 0  # by those, proved or not
    trimmed_to: float | None = (
        None  # the greatest share of training histograms that could be proved
    )
    trimmed_covered: int = 0


def marabou_on(region: Obligation, proof: SplitProof, workers: Workers, deadline: Deadline) -> str:
    if curved_operator(region.graph):
        return ""
    opinion = second_opinion(region, workers, deadline.within(_MARABOU_SECONDS), proof)
    if isinstance(opinion, Witness):
        raise RuntimeError(f"the region of {region.name} was proved, and yet {opinion.text}")
    return opinion.text


def measure_coverage(
    network: Graph, winner: int, training: Floats, windows: Floats, deadline: Deadline
) -> Coverage:
    """The region is the very one that `certify` puts in the bundle."""

    def count(region: Graph) -> int:
        return sum(in_region(region, histogram) for histogram in windows)

    found = find_region(network, winner, training, deadline)
    covered = count(found.proof[0]) if isinstance(found, Proved) else 0
    agreed = training[evaluate(network, training).argmax(axis=1) == winner]
    if not len(agreed):
        return Coverage(found, covered, Unknown.word, 0, None, 0)
    weighted_sums = agreed @ np.arange(network.inputs)
    typical_first = agreed[
        np.argsort(np.abs(weighted_sums - np.median(weighted_sums)), kind="stable")
    ]
    tried = []
    for share in _SHARES_KEPT:
        kept = typical_first[: max(1, round(share * len(agreed)))]
        region = polytope(published_sides(kept))
        verdict = decide_region(network, region, winner, kept.mean(axis=0, dtype=float), deadline)
        tried.append((verdict.word, count(region)))
        if isinstance(verdict, Proved):
            return Coverage(found, covered, *tried[0], share, tried[-1][1])
    return Coverage(found, covered, *tried[0], None, 0)
