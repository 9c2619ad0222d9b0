"""A split tree under construction, and the proof that it adds up to. Every search grows one."""

import numpy as np
from numpy.typing import ArrayLike

from safehold_offline.model.obligation import Flags, Indices, Multipliers, Reals, SplitProof, Tree


class GrowingTree:
    """The arrays have spare room at their ends."""

    def __init__(self, roots: int = 1) -> None:
        self.tree = Tree(np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0), roots)
        self.root, self.depth = np.arange(roots, dtype=np.int32), np.zeros(roots, np.int32)
        self.splits = self.entries = 0
        self._closed: list[tuple[Indices, Indices, Indices, Reals]] = []

    @property
    def nodes(self) -> int:
        return self.tree.roots + 2 * self.splits

    def split(self, nodes: Indices, values: ArrayLike, thresholds: Reals) -> Indices:
        """Returns the halves. Those of a node follow each other, the lower one first."""
        new, first = slice(self.splits, self.splits + len(nodes)), self.nodes
        if new.stop > len(self.tree.parent):
            arrays = (np.resize(array, 2 * new.stop) for array in self.tree[:3])
            self.tree = Tree._make((*arrays, self.tree.roots))
            room = self.tree.roots + 4 * new.stop
            self.root, self.depth = np.resize(self.root, room), np.resize(self.depth, room)
        self.tree.parent[new], self.tree.value[new] = nodes, values
        self.tree.threshold[new], self.splits = thresholds, new.stop
        halves, parents = np.arange(first, self.nodes, dtype=np.int32), nodes.repeat(2)
        self.root[halves], self.depth[halves] = self.root[parents], self.depth[parents] + 1
        return halves

    def close(self, nodes: Indices, values: Indices, weights: Reals, used: Flags) -> None:
        """Keep the multipliers that are used. They are by node, goal and candidate value."""
        values = np.broadcast_to(values, used.shape)[used]
        self._closed.append((nodes, used.sum(axis=2, dtype=np.int32), values, weights[used]))
        self.entries += len(values) + used.shape[0] * used.shape[1]

    def proof(self, refine: bool, proved: Flags | None = None) -> SplitProof:
        """For the roots marked, or for all. Each of their leaves must be closed."""
        proved = np.ones(self.tree.roots, np.bool_) if proved is None else proved
        kept = proved[self.root[: self.nodes]]
        splits = np.flatnonzero(kept[self.tree.roots :: 2])
        renamed = np.cumsum(kept, dtype=np.int32) - 1
        parent, value, threshold, _ = self.tree
        nodes, counts, values, weights = map(np.concatenate, zip(*self._closed, strict=True))
        order = np.flatnonzero(kept[nodes])
        order = order[np.argsort(nodes[order], kind="stable")]
        lengths = counts.sum(axis=1)
        shifts = np.cumsum(lengths)[order] - np.cumsum(lengths[order])
        entries = np.repeat(shifts, lengths[order])
        entries += np.arange(len(entries))
        return SplitProof(
            Tree(renamed[parent[splits]], value[splits], threshold[splits], int(proved.sum())),
            Multipliers(counts[order].ravel(), values[entries], weights[entries]),
            refine,
        )
