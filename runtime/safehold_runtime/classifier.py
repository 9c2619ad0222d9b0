"""A user's own classifier: what it reads, and its verdict."""

from dataclasses import dataclass

import numpy as np

from safehold_runtime.friction import BINS, Features
from safehold_runtime.functions import Floats
from safehold_runtime.graph import Graph, evaluate
from safehold_runtime.signals import Ranges

MAX_INPUTS = 4096

# As `--trend` heads its columns.
_SCALARS = {
    "samples": "samples",
    "glitches": "glitches",
    "jumps": "jumps",
    "speed_range_rad_s": "speed_range_rad_s",
    "noise_mNm": "noise_mNm",
    "dry_mNm": "dry_mNm",
    "dry_error_mNm": "dry_error_mNm",
    "viscous_mNm_s_per_rad": "viscous_mNm_s_rad",
    "viscous_error_mNm_s_per_rad": "viscous_error_mNm_s_rad",
}
FEATURES = (*_SCALARS, *(f"{kind}_{n}" for kind in ("pulses", "steps") for n in range(BINS)))
FEATURE_COUNT = len(FEATURES)


@dataclass(frozen=True, eq=False)
class Region:
    """The inputs within the box, for which every output of the graph is at most 0."""

    box: Ranges
    graph: Graph

    def holds(self, inputs: Floats) -> bool:
        boxed = ((self.box.lower <= inputs) & (inputs <= self.box.upper)).all()
        return bool(boxed and (evaluate(self.graph, inputs) <= 0).all())


@dataclass(frozen=True, eq=False)
class Classifier:
    name: str
    classes: tuple[str, ...]  # the first is no anomaly
    wheel: int | None  # whose estimator's windows it judges. None: it has windows of its own
    # Among `FEATURES`; or else among a Tick's states, the wheels' speeds and their frictions.
    sources: tuple[int, ...]
    window: int  # samples
    every: int  # periods from one sample to the next
    network: Graph  # the sources, sample by sample -> a score for each class
    regions: tuple[Region | None, ...]  # one a class

    def reads_within(self, channels: int) -> bool:
        return max(self.sources) < (channels if self.wheel is None else FEATURE_COUNT)

    def verdict(self, inputs: Floats) -> tuple[int, bool] | None:
        """The class, and whether it is certified. None if it cannot tell."""
        scores = evaluate(self.network, inputs)
        if not np.isfinite(scores).all():
            return None
        winner = int(np.argmax(scores))  # the first, in a tie
        region, alone = self.regions[winner], np.count_nonzero(scores == scores[winner]) == 1
        return winner, bool(alone and region and region.holds(inputs))


def feature_vector(features: Features) -> Floats:
    """In the order of `FEATURES`."""
    scalars = [getattr(features, name) for name in _SCALARS.values()]
    return np.array([*scalars, *features.pulses, *features.steps], np.float32)
