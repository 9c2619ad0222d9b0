"""What has to be proved about a graph over a box, and the split tree that proves it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from safehold_runtime.graph import Graph

Reals = NDArray[np.float64]
Indices = NDArray[np.int32]
Flags = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Obligation:
    """At every input from `lower` to `upper` where the premises hold, every goal holds.

    Premises and goals are positions in the graph's output. A premise holds if its value is at
    most 0. A goal holds if at least one of its values is below 0, and every value in the graph is
    defined and finite. So a goal with no values says that the premises cannot hold together.
    """

    name: str
    graph: Graph
    lower: Reals
    upper: Reals
    premises: tuple[int, ...]
    goals: tuple[tuple[int, ...], ...]


@dataclass(frozen=True, eq=False)
class SplitProof:
    """A split tree, with the multipliers that close each leaf.

    Values are numbered as in `Graph.offsets`, so the inputs come first. Piece 0 is the whole box.
    Split `k` cuts piece `parent[k]` in two: piece `2k + 1`, where value `value[k]` is at most
    `threshold[k]`, and piece `2k + 2`, where it is at least that. Pieces never cut are leaves.

    There is one row of multipliers for each goal of each leaf, leaves in rising order. Row `r` has
    `row_size[r]` entries, each a value and its weight. A row closes its goal if the weighted sum
    is provably smaller than the ranges of those values allow at a violation. So give a positive
    weight to a goal's values and to those cut from below, and a negative weight to premises and
    to values cut from above. An empty row will do where the ranges alone settle the matter.

    An entry for value `-1 - v`, where `v` is a ReLU's output, gives in place of a weight the slope
    of the line below that ReLU, for this row.
    """

    parent: Indices
    value: Indices
    threshold: Reals
    row_size: Indices
    entry_value: Indices
    entry_weight: Reals
    deep: bool = False  # the range before each ReLU is narrowed by backward passes of its own

    @property
    def leaves(self) -> int:
        return len(self.parent) + 1
