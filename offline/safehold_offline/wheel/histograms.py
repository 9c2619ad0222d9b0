"""What a window's histograms say about its jumps. A bin holds a share of all the jumps."""

import numpy as np

from safehold_offline.model.obligation import Reals
from safehold_runtime.friction import BINS, Features, Settings
from safehold_runtime.functions import Floats

# For networks C and D: the feature that each reads, which also names its files.
HISTOGRAM_OF = {"C": "pulses", "D": "steps"}


def counts_of(settings: Settings, features: Features, histogram: Floats) -> Floats:
    """A histogram as whole numbers of jumps."""
    return np.asarray(np.rint(histogram * max(np.float32(features.jumps), settings.least_jumps)))


def mean_size(histograms: Floats, bin_width: float = 1.0) -> Reals:
    """Of the jumps in each histogram, or zero if it has none."""
    middles = (np.arange(BINS) + 0.5) * bin_width
    return np.asarray(histograms @ middles / np.maximum(histograms.sum(axis=-1), 1e-12))
