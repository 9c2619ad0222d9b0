"""Sparse graphs: each node is one float32, computed from a few single values before it.

Attitude arithmetic is products of small vectors, on which a `Graph` would spend most of its time
gathering. The values are the constants, the inputs and then the nodes, and a node names its
operands by their positions there. No bounding engine reads this form.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from safehold_runtime.functions import Floats, clip
from safehold_runtime.kept import fold
from safehold_runtime.refusal import Refusal, require
from safehold_runtime.sections import Reader, Writer

MAX_SPARSE_VALUES = 1 << 14  # so that the byte offsets of two fit a word
MAX_SPARSE_WORDS = 1 << 16
MAX_TERMS = 255  # added, and as many subtracted
SPARSE_PROBES = 4


class SparseOp(IntEnum):
    """The numbers are stored in bundles. a, b, c and d are the operands in turn."""

    SUM = 0  # from 0, add each pair's product; then subtract those of `minus`
    DIV = 1
    SQRT = 2  # of a
    MIN = 3
    MAX = 4
    CLIP = 5  # a, to within b of 0
    CHOOSE = 6  # c if a <= b, else d


Pair = tuple[int, int]


class SparseNode(NamedTuple):
    op: SparseOp
    pairs: tuple[Pair, ...]
    minus: tuple[Pair, ...] = ()

    @property
    def operands(self) -> tuple[int, ...]:
        return sum((*self.pairs, *self.minus), ())


# Selections are spelled as comparisons, which pins down the sign of a zero result.
_SELECTIONS: dict[SparseOp, Callable[..., Any]] = {
    SparseOp.DIV: np.divide,
    SparseOp.SQRT: lambda a, _: np.sqrt(a),
    SparseOp.MIN: lambda a, b: np.where(a < b, a, b),
    SparseOp.MAX: lambda a, b: np.where(a > b, a, b),
    SparseOp.CLIP: lambda a, b: clip(a, -b, b),
    SparseOp.CHOOSE: lambda a, b, c, d: np.where(a <= b, c, d),
}


class _Batch(NamedTuple):
    """Nodes of one operation that need nothing of each other, for numpy to compute at once."""

    op: SparseOp
    places: NDArray[np.intp]
    operands: NDArray[np.intp]  # a column for each node
    signs: Floats  # of a sum's terms


@dataclass(frozen=True, eq=False)
class SparseGraph:
    constants: Floats
    inputs: int
    nodes: tuple[SparseNode, ...]

    @property
    def first_node(self) -> int:
        return len(self.constants) + self.inputs

    @property
    def size(self) -> int:
        return self.first_node + len(self.nodes)

    def evaluate(self, inputs: ArrayLike) -> Floats:
        """Every value, as a board computes it, for one input vector or for rows of them.

        If any is not finite, all of that row are NaN.
        """
        given = np.asarray(inputs, np.float32)
        # One more, which stays 0, pads the shorter sums.
        values = np.zeros((self.size + 1, given.size // self.inputs), np.float32)
        values[: len(self.constants)] = self.constants[:, None]
        values[len(self.constants) : self.first_node] = given.reshape(-1, self.inputs).T
        with np.errstate(all="ignore"):
            for op, places, operands, signs in self._batches:
                read = values.take(operands, axis=0)
                if op is SparseOp.SUM:
                    # Adding 0 last has the effect of starting from it: no sum is -0.
                    terms = read[0::2] * read[1::2] * signs
                    values[places] = np.add.accumulate(terms)[-1] + np.float32(0)
                else:
                    values[places] = _SELECTIONS[op](*read)
        values[:, ~np.isfinite(values).all(axis=0)] = np.nan
        return values[:-1].T.reshape(*given.shape[:-1], self.size)

    @cached_property
    def _batches(self) -> list[_Batch]:
        depths = [0] * self.first_node
        for node in self.nodes:
            depths.append(1 + max(depths[position] for position in node.operands))
        ranked = sorted(
            (depths[at], x.op, at, x) for at, x in enumerate(self.nodes, self.first_node)
        )
        batches = []
        for (_, op), group in groupby(ranked, lambda one: one[:2]):
            places, nodes = zip(*(one[2:] for one in group), strict=True)
            width = max(len(node.operands) for node in nodes)
            operands = np.full((width, len(nodes)), self.size, np.intp)
            signs = np.zeros((width // 2, len(nodes), 1), np.float32)
            for column, node in enumerate(nodes):
                operands[: len(node.operands), column] = node.operands
                signs[: len(node.operands) // 2, column] = -1
                signs[: len(node.pairs), column] = 1
            batches.append(_Batch(op, np.array(places), operands, signs))
        return batches


def write_sparse(out: Writer, graph: SparseGraph) -> None:
    require(
        graph.size <= MAX_SPARSE_VALUES, Refusal.TOO_LARGE, "a sparse graph has too many values"
    )
    code: list[int] = []
    for op, pairs, minus in graph.nodes:
        require(max(len(pairs), len(minus)) <= MAX_TERMS, Refusal.TOO_LARGE, "a sum is too long")
        code.append(op | len(pairs) << 8 | len(minus) << 16)
        code += (4 * a | 4 * b << 16 for a, b in (*pairs, *minus))
    out.floats(graph.constants)
    out.words(code)
    out.words(_known_answers(graph))


def read_sparse(source: Reader, inputs: int) -> SparseGraph:
    constants, code = source.floats(), source.words()
    require(len(code) <= MAX_SPARSE_WORDS, Refusal.TOO_LARGE, "a sparse graph is too long")
    nodes: list[SparseNode] = []
    at = 0
    while at < len(code):
        op, plus, minus = code[at] & 0xFF, code[at] >> 8 & 0xFF, code[at] >> 16
        words, at = code[at + 1 : at + 1 + plus + minus], at + 1 + plus + minus
        if op == SparseOp.SUM:
            shaped = plus + minus > 0 and minus <= MAX_TERMS
        else:
            shaped = op <= SparseOp.CHOOSE and (plus, minus) == (1 + (op == SparseOp.CHOOSE), 0)
        known = 4 * (len(constants) + inputs + len(nodes))
        placed = all(not x & 0x30003 and max(x & 0xFFFF, x >> 16) < known for x in words)
        require(shaped and placed and at <= len(code), Refusal.BAD_GRAPH, f"node {len(nodes)}")
        pairs = tuple((word >> 2 & 0x3FFF, word >> 18) for word in words)
        nodes.append(SparseNode(SparseOp(op), pairs[:plus], pairs[plus:]))
    graph = SparseGraph(constants, inputs, tuple(nodes))
    require(
        graph.size <= MAX_SPARSE_VALUES, Refusal.TOO_LARGE, "a sparse graph has too many values"
    )
    require(source.words(SPARSE_PROBES) == _known_answers(graph), Refusal.WRONG_ANSWER, "shield")
    return graph


def _known_answers(graph: SparseGraph) -> list[int]:
    """A checksum of every value, or 0 if one is not finite, at inputs that are exact anywhere."""
    numbers = np.arange(1, SPARSE_PROBES * graph.inputs + 1).reshape(SPARSE_PROBES, -1)
    probes = (numbers * 40503 % 65536 - 32768) / 2.0 ** (15 + 2 * np.arange(SPARSE_PROBES))[:, None]
    rows = np.ascontiguousarray(graph.evaluate(probes))
    return [0 if np.isnan(row[0]) else fold(row.view(np.uint32).tolist()) for row in rows]
