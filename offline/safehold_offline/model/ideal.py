"""Plain evaluation of any graph, for simulation and replay. It proves nothing."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from safehold_offline.model.obligation import Reals
from safehold_runtime.graph import ELEMENTWISE, Graph, Node, Op, compute

_REAL: dict[Op, Callable[..., Any]] = {op: function for op, (_, function) in ELEMENTWISE.items()}
_REAL |= {
    Op.EXP: np.exp,
    Op.SIN: np.sin,
    Op.COS: np.cos,
    Op.TANH: np.tanh,
    Op.LOG: lambda x: np.log(np.where(x > 0, x, np.nan)),
    Op.ERF: np.vectorize(math.erf, [float]),
    Op.SIGMOID: lambda x: 0.5 + 0.5 * np.tanh(x / 2),
}


def evaluate_ideal(graph: Graph, inputs: ArrayLike) -> Reals:
    """Every node in float64, on one input vector or on rows of them. NaN where undefined."""
    return node_values(graph, inputs, rounded=False)[-1]


def evaluate_as_flown(graph: Graph, inputs: ArrayLike) -> Reals:
    """Exact nodes in float64, and float32 nodes bit for bit as a board computes them."""
    return node_values(graph, inputs, rounded=True)[-1]


def node_values(graph: Graph, inputs: ArrayLike, *, rounded: bool) -> list[Reals]:
    values = [np.asarray(inputs, dtype=np.float64)]
    rows = values[0].shape[:-1]
    with np.errstate(all="ignore"):
        for node in graph.nodes[1:]:
            operands = [values[operand] for operand in node.operands]
            if rounded and not node.exact and node.op is not Op.GATHER:
                value = compute(node, [operand.astype(np.float32) for operand in operands])
            else:
                value = _in_float64(node, operands)
            if node.op in _HIDES_NAN:
                value = np.where(np.isfinite(sum(operands)), value, np.nan)
            value = np.asarray(value, dtype=np.float64)
            values.append(value if node.operands else np.broadcast_to(value, (*rows, node.width)))
    return values


_HIDES_NAN = {Op.MIN, Op.MAX, Op.LESS, Op.LESS_EQUAL, Op.WHERE, Op.RELU}


def _in_float64(node: Node, operands: list[Reals]) -> Any:
    if node.op is Op.GATHER and len(operands) == 1:
        return operands[0].take(node.data, axis=-1)
    if node.op is Op.DENSE:
        return operands[0] @ node.data[:, :-1].T + node.data[:, -1]
    if node.op in _REAL:
        return _REAL[node.op](*operands)
    return compute(node, operands)
