"""A box cut into halves, and those into halves, as a certificate's cuts say."""

import numpy as np

from safehold_offline.check.engine.tree import leaves_of
from safehold_offline.model.box import Box
from safehold_offline.model.certificates import LEAF, Bytes
from safehold_offline.model.obligation import Reals
from safehold_offline.model.verdict import Damaged


def leaves(whole: Box, cuts: Bytes) -> tuple[Reals, Reals]:
    """The leaves' ends, in the order of the cuts."""
    splits = np.flatnonzero(cuts != LEAF).astype(np.int32)
    if len(cuts) != 2 * len(splits) + 1 or (cuts[splits] >= len(whole)).any():
        raise Damaged("a certificate's cuts do not make a tree")
    leaves_of(splits, 1, "a certificate's list of cuts")
    (lower, upper), found = (end[None] for end in whole.outer()), []
    while len(lower):  # the nodes of one depth
        axes, cuts = cuts[: len(lower)], cuts[len(lower) :]
        is_leaf = axes == LEAF
        found.append((lower[is_leaf], upper[is_leaf]))
        lower, upper = halved(lower[~is_leaf], upper[~is_leaf], axes[~is_leaf])
    lower, upper = map(np.concatenate, zip(*found, strict=True))
    return lower, upper


def halved(lower: Reals, upper: Reals, axes: Bytes) -> tuple[Reals, Reals]:
    """Each box's two halves, one after the other."""
    rows = np.arange(len(lower))
    middles = (lower[rows, axes] + upper[rows, axes]) / 2
    lower, upper = lower.repeat(2, axis=0), upper.repeat(2, axis=0)
    upper[2 * rows, axes] = lower[2 * rows + 1, axes] = middles
    return lower, upper
