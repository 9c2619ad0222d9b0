"""Checks one claim on each of many boxes, at the cost of posing it once.

The proof has the form of one split tree. For n boxes, its first n - 1 splits cut pieces 0 to n - 2,
and their values and thresholds mean nothing. That leaves the pieces n - 1 to 2n - 2, which stand
for the boxes, in order. With one box it is an ordinary split proof.
"""

from dataclasses import replace

import numpy as np

from safehold_offline.check.engine.splits import Tree, check_pieces, leaves_of
from safehold_offline.model.obligation import Indices, Obligation, Reals, SplitProof
from safehold_offline.model.verdict import Damaged, Mismatched


def check_forest(obligation: Obligation, lower: Reals, upper: Reals, proof: SplitProof) -> None:
    """Raises Rejected unless the obligation holds on the box of each row of `lower` and `upper`."""
    leaves, boxes = leaves_of(obligation, proof), len(lower)
    if not ((obligation.lower <= lower) & (upper <= obligation.upper)).all():
        raise Mismatched(f"a box reaches outside that of {obligation.name}")
    if not np.array_equal(proof.parent[: boxes - 1], np.arange(boxes - 1)):
        raise Damaged(f"the proof of {obligation.name} does not have a tree for each box")
    carved, ends = carve(lower, upper, len(proof.parent))
    place = np.arange(2 * len(proof.parent) + 1, dtype=np.int32)
    place[boxes - 1 : 2 * boxes - 1] = ends
    grafted = replace(
        proof,
        parent=np.concatenate((place[proof.parent], carved.parent)),
        value=np.concatenate((proof.value, carved.step)),
        threshold=np.concatenate((proof.threshold, carved.threshold)),
    )
    check_pieces(obligation, grafted, place[leaves])


def carve(lower: Reals, upper: Reals, first_split: int) -> tuple[Tree, Indices]:
    """For each box, a chain of splits from piece 0 down to that box; and the pieces they end in."""
    boxes, inputs = lower.shape
    splits = first_split + np.arange(2 * inputs * boxes, dtype=np.int32).reshape(boxes, -1)
    kept = 2 * splits + np.repeat(np.array([2, 1], np.int32), inputs)
    parent = np.column_stack((np.zeros(boxes, np.int32), kept[:, :-1]))
    step = np.tile(np.arange(inputs, dtype=np.int32), 2 * boxes)
    return Tree(parent.ravel(), step, np.hstack((lower, upper), dtype=float).ravel()), kept[:, -1]
