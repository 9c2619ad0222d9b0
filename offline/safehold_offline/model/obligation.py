"""What has to be proved about a graph over a box, and the split tree that proves it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from safehold_runtime.graph import Graph

Reals = NDArray[np.float64]
Indices = NDArray[np.int32]
Flags = NDArray[np.bool_]

MAX_DEPTH = 2000  # of a split tree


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


class Tree(NamedTuple):
    """Subdomains of one box, or of several, as nodes. The first nodes are the boxes themselves.

    Split `k` cuts node `parent[k]` in two: node `roots + 2k`, where value `value[k]` is at most
    `threshold[k]`, and the next node, where it is at least that. Nodes never cut are leaves.
    Values are numbered as in `Graph.offsets`, so the inputs come first.
    """

    parent: Indices
    value: Indices
    threshold: Reals
    roots: int = 1


class Multipliers(NamedTuple):
    """For each goal of each leaf, leaves in rising order, `counts` values and their weights.

    They close the goal if the weighted sum is provably smaller than the ranges of those values
    allow at a violation. So give a positive weight to a goal's values and to those cut from below,
    and a negative weight to premises and to values cut from above. None are needed where the
    ranges alone settle the matter.

    An entry for value `-1 - v`, where `v` is a ReLU's output, gives in place of a weight the slope
    of the line below that ReLU, for this goal.
    """

    counts: Indices
    value: Indices
    weight: Reals


@dataclass(frozen=True, eq=False)
class SplitProof:
    tree: Tree
    multipliers: Multipliers
    refine: bool = False  # the intermediate bounds before each ReLU, by backward passes
    wide: bool = False  # it is bounded with no affine forms, as `engine/wide.py` says

    @property
    def leaves(self) -> int:
        return len(self.tree.parent) + self.tree.roots
