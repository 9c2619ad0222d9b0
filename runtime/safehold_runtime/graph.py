"""The one kind of graph: controllers, barriers, guards, classifiers and plants.

A graph is a list of nodes, each a vector computed from earlier ones. Node 0 is the input and the
last node is the output. A node is float32 (rounded, as a board computes it) or exact (real
arithmetic, for plants and proofs). Boards fly only graphs that are float32 throughout.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property, partial
from importlib import import_module
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from safehold_runtime.functions import Floats


class Op(IntEnum):
    """The numbers are stored in bundles."""

    INPUT = 0
    CONSTANT = 1  # data: the values
    GATHER = 2  # data: positions in the operands laid end to end
    DENSE = 3  # data: one row an output, its weights and then its bias
    ADD = 4
    SUB = 5
    MUL = 6
    DIV = 7
    MIN = 8
    MAX = 9
    LESS = 10  # 1 or 0
    LESS_EQUAL = 11
    WHERE = 12  # the second operand where the first exceeds 1/2, else the third
    NEG = 13
    ABS = 14
    RELU = 15
    SQRT = 16
    EXP = 17
    SIN = 18
    COS = 19
    TANH = 20
    SIGMOID = 21
    CAST = 22  # to the nearest float32; changes nothing on a board
    LOG = 23
    ERF = 24


SMOOTH = Op.EXP, Op.SIN, Op.COS, Op.TANH, Op.SIGMOID, Op.LOG, Op.ERF


def _smooth(op: Op, x: Floats) -> Any:
    """Loaded, and so trusted, only where a graph has such a node."""
    return getattr(import_module("safehold_runtime.smooth"), op.name.lower())(x)


# Selections are spelled as comparisons, which pins down the sign of a zero result.
ELEMENTWISE: dict[Op, tuple[int, Callable[..., Any]]] = {
    Op.ADD: (2, np.add),
    Op.SUB: (2, np.subtract),
    Op.MUL: (2, np.multiply),
    Op.DIV: (2, np.divide),
    Op.MIN: (2, lambda a, b: np.where(a < b, a, b)),
    Op.MAX: (2, lambda a, b: np.where(a > b, a, b)),
    Op.LESS: (2, np.less),
    Op.LESS_EQUAL: (2, np.less_equal),
    Op.WHERE: (3, lambda condition, a, b: np.where(condition > 0.5, a, b)),
    Op.NEG: (1, np.negative),
    Op.ABS: (1, np.abs),
    Op.RELU: (1, lambda a: np.where(a > 0, a, 0)),
    Op.SQRT: (1, np.sqrt),
    Op.CAST: (1, lambda a: a),
    **{op: (1, partial(_smooth, op)) for op in SMOOTH},
}


@dataclass(frozen=True, eq=False)
class Node:
    op: Op
    width: int
    operands: tuple[int, ...] = ()
    # float32 in a float32 node. In an exact node, the float64 nearest to the number meant.
    data: NDArray[Any] = field(default_factory=lambda: np.empty(0, np.float32))
    exact: bool = False
    # Of a dense node, as in a convolution: a bundle need not store the last one's data again.
    shared: bool = False


@dataclass(frozen=True, eq=False)
class Graph:
    """Raises ValueError unless the nodes fit together."""

    nodes: tuple[Node, ...]
    # If so, a microcontroller uses again the room of values that it is done with.
    compact: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if not self.nodes:
            raise ValueError("a graph has no nodes")
        for index, node in enumerate(self.nodes):
            if not (all(0 <= operand < index for operand in node.operands) and self._fits(index)):
                raise ValueError(f"node {index} ({node.op.name}) does not fit its operands")

    def _fits(self, index: int) -> bool:
        node = self.nodes[index]
        widths = [self.nodes[operand].width for operand in node.operands]
        data = node.data
        if node.width < 1 or (node.op is Op.INPUT) != (index == 0) or not np.isfinite(data).all():
            return False
        if node.op is Op.GATHER:
            inside = (data >= 0) & (data < sum(widths))
            return data.dtype.kind == "i" and data.shape == (node.width,) and bool(inside.all())
        if not node.exact and data.dtype != np.float32:
            return False
        if node.op is Op.INPUT:
            return True
        if node.op is Op.CONSTANT:
            return not widths and data.shape == (node.width,)
        if node.op is Op.DENSE:
            return len(widths) == 1 and data.shape == (node.width, widths[0] + 1)
        return widths == [node.width] * ELEMENTWISE[node.op][0]

    @property
    def inputs(self) -> int:
        return self.nodes[0].width

    @property
    def outputs(self) -> int:
        return self.nodes[-1].width

    @cached_property
    def flyable(self) -> bool:
        return not any(node.exact for node in self.nodes)

    @cached_property
    def offsets(self) -> tuple[int, ...]:
        """Where each node starts when all values are laid end to end, and then their count."""
        return (0, *accumulate(node.width for node in self.nodes))


def evaluate(graph: Graph, inputs: ArrayLike) -> Floats:
    """What a board computes, bit for bit, on one input vector or on rows of them.

    If any value on the way is not finite, every output of that row is NaN: a ReLU or a
    comparison must not turn an overflow into a plausible number.
    """
    if not graph.flyable:
        raise ValueError("a board cannot evaluate exact nodes")
    with np.errstate(all="ignore"):
        given = np.asarray(inputs, dtype=np.float32)
        arena = np.empty((*given.shape[:-1], graph.offsets[-1]), dtype=np.float32)
        values: list[Floats] = []
        for node, start in zip(graph.nodes, graph.offsets, strict=False):
            value = arena[..., start : start + node.width]
            value[...] = compute(node, [values[i] for i in node.operands]) if values else given
            values.append(value)
    return np.where(np.isfinite(arena).all(axis=-1, keepdims=True), values[-1], np.float32(np.nan))


def compute(node: Node, operands: list[NDArray[Any]]) -> Any:
    if node.op is Op.DENSE:
        # Products are summed left to right and the bias comes last, with no fused multiply-add.
        products = node.data[:, :-1] * operands[0][..., None, :]
        return np.add.accumulate(products, axis=-1)[..., -1] + node.data[:, -1]
    if node.op is Op.CONSTANT:
        return node.data
    if node.op is Op.GATHER:
        laid_out = np.concatenate(operands, axis=-1) if operands[1:] else operands[0]
        return laid_out[..., node.data]
    return ELEMENTWISE[node.op][1](*operands)
