"""Split trees under construction, one for each box, and the proof that they add up to."""

import numpy as np

from safehold_offline.check.engine.program import Program
from safehold_offline.check.engine.splits import Tree
from safehold_offline.model.obligation import Flags, Indices, Reals, SplitProof
from safehold_offline.search.descent import Pieces

NO_SPLITS = Tree(np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0))


class Forest:
    """`roots` are the pieces of `carved` that stand for the boxes."""

    def __init__(self, program: Program, carved: Tree, roots: Indices) -> None:
        self.tree, self.roots = carved, roots
        self.entries = 0
        self._first = self._splits = len(carved.parent)
        self._value_of_step = np.zeros(len(program.kind), np.int32)
        steps, values = np.unique(program.step_of_value, return_index=True)
        self._value_of_step[steps] = values
        self._split_roots = [NO_SPLITS.parent]
        self._leaves: list[tuple[Indices, Indices, Indices, Indices, Reals]] = []

    def split(self, pieces: Pieces) -> Pieces:
        """Cut each piece where it says. Its halves follow each other, the lower one first."""
        start, end = self._splits, self._splits + len(pieces.number)
        if end > len(self.tree.parent):
            self.tree = Tree._make(np.resize(array, 2 * end) for array in self.tree)
        self.tree.parent[start:end] = pieces.number
        self.tree.step[start:end] = pieces.step
        self.tree.threshold[start:end] = pieces.threshold
        self._splits = end
        self._split_roots.append(pieces.root)
        halves = pieces.take(np.arange(2 * (end - start)) // 2)
        number = np.arange(2 * start + 1, 2 * end + 1, dtype=np.int32)
        return halves._replace(number=number, depth=halves.depth + 1)

    def close(self, pieces: Pieces) -> None:
        """Keep the rows of pieces that are closed."""
        both = np.concatenate((pieces.weights, pieces.slopes), axis=2)
        used = np.concatenate((pieces.weights != 0, ~np.isnan(pieces.slopes)), axis=2)
        used &= np.isfinite(pieces.excess)[:, :, None]  # the others are settled by ranges
        names = np.concatenate((self._value_of_step, -1 - self._value_of_step))
        sizes, values = used.sum(axis=2, dtype=np.int32), np.broadcast_to(names, used.shape)[used]
        self._leaves.append((pieces.number, pieces.root, sizes, values, both[used]))
        self.entries += len(values) + sizes.size

    def close_without_rows(self, roots: Indices, goals: int) -> None:
        sizes = np.zeros((len(roots), goals), np.int32)
        self._leaves.append((self.roots[roots], roots, sizes, NO_SPLITS.step, NO_SPLITS.threshold))

    def proof(self, proved: Flags, deep: bool) -> SplitProof:
        """For the boxes marked, of which there is at least one, as `check_forest` wants it."""
        boxes = int(proved.sum())
        splits = self._first + np.flatnonzero(proved[np.concatenate(self._split_roots)])
        renamed = np.zeros(2 * self._splits + 1, np.int32)
        renamed[self.roots[proved]] = boxes - 1 + np.arange(boxes)
        halves = np.column_stack((2 * splits + 1, 2 * splits + 2)).ravel()
        renamed[halves] = 2 * boxes - 1 + np.arange(len(halves))
        numbers, roots, sizes, values, weights = map(
            np.concatenate, zip(*self._leaves, strict=True)
        )
        order = np.flatnonzero(proved[roots])
        order = order[np.argsort(renamed[numbers[order]])]
        lengths = sizes.sum(axis=1)
        shifts = np.cumsum(lengths)[order] - np.cumsum(lengths[order])
        entries = np.repeat(shifts, lengths[order])
        entries += np.arange(len(entries))
        fan = np.arange(boxes - 1, dtype=np.int32)
        return SplitProof(
            parent=np.concatenate((fan, renamed[self.tree.parent[splits]])),
            value=np.concatenate((0 * fan, self._value_of_step[self.tree.step[splits]])),
            threshold=np.concatenate((0 * fan, self.tree.threshold[splits])),
            row_size=sizes[order].ravel(),
            entry_value=values[entries],
            entry_weight=weights[entries],
            deep=deep,
        )
