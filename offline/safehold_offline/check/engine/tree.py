"""Whether arrays make a split tree. Proofs and drift certificates both cut their boxes by one."""

import numpy as np

from safehold_offline.model.obligation import MAX_DEPTH, Indices, SplitProof
from safehold_offline.model.verdict import Damaged, TooLarge


def leaves_of(parent: Indices, roots: int, what: str) -> Indices:
    """In rising order. Raises Rejected unless each split cuts a leaf of the tree before it."""
    nodes = np.arange(roots + 2 * len(parent), dtype=np.int32)
    leaves = nodes[~np.isin(nodes, parent)]
    if len(leaves) != roots + len(parent) or (parent >= nodes[roots::2]).any():
        raise Damaged(f"{what} is not a split tree for it")
    # Each round doubles how far above its node an ancestor is, until all are roots.
    ancestor, depth = np.append(nodes[:roots], parent.repeat(2)), (nodes >= roots).astype(np.int32)
    while (ancestor >= roots).any():
        ancestor, depth = ancestor[ancestor], depth + depth[ancestor]
    if depth.max(initial=0) > MAX_DEPTH:
        raise TooLarge(f"{what} is more than {MAX_DEPTH} splits deep")
    return leaves


def is_well_formed(proof: SplitProof, boxes: int, goals: int, values: int) -> bool:
    tree, (counts, value, weight) = proof.tree, proof.multipliers
    return bool(
        tree.roots == boxes
        and len(tree.parent) == len(tree.value) == len(tree.threshold)
        and ((tree.value >= 0) & (tree.value < values) & np.isfinite(tree.threshold)).all()
        and len(counts) == proof.leaves * goals
        and (counts >= 0).all()
        and counts.sum(dtype=np.int64) == len(value) == len(weight)
        and ((value >= -values) & (value < values) & np.isfinite(weight)).all()
    )
