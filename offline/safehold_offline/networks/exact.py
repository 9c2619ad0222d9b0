"""Evaluates a graph at one input with no error of its own, to replay counterexamples."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from safehold_offline.model.obligation import Obligation, Reals
from safehold_runtime.graph import SMOOTH, Graph, Node, Op, compute

_IRRATIONAL = {Op.SQRT, *SMOOTH}


def is_rational(graph: Graph) -> bool:
    return not any(node.exact and node.op in _IRRATIONAL for node in graph.nodes)


def evaluate_exactly(graph: Graph, inputs: Sequence[Fraction]) -> list[Fraction] | None:
    """Exact nodes in fractions and float32 nodes as a board rounds them. None if undefined."""
    if not is_rational(graph):
        raise ValueError("fractions cannot hold this graph's values")
    values = [np.array(inputs, object)]
    try:
        with np.errstate(all="ignore"):
            for node in graph.nodes[1:]:
                values.append(_value(node, [values[operand] for operand in node.operands]))
    except (ZeroDivisionError, OverflowError, ValueError):  # a Fraction is never inf or NaN
        return None
    return list(values[-1])


def violates(obligation: Obligation, point: Reals) -> bool:
    """Whether every value is defined at this input, the premises hold, and a goal fails."""
    if not ((obligation.lower <= point) & (point <= obligation.upper)).all():
        return False
    outputs = evaluate_exactly(obligation.graph, [Fraction(x) for x in point])
    return (
        outputs is not None
        and all(outputs[position] <= 0 for position in obligation.premises)
        and any(all(outputs[position] >= 0 for position in goal) for goal in obligation.goals)
    )


def _value(node: Node, operands: list[NDArray[Any]]) -> NDArray[Any]:
    if node.op is Op.GATHER:
        return np.asarray(compute(node, operands))
    if not node.exact:
        return _fractions(compute(node, [x.astype(float).astype(np.float32) for x in operands]))
    if node.op is Op.DENSE:
        x = np.append(operands[0], 1)
        live = x != 0
        return _fractions(
            [_fractions(row[row != 0]) @ x[live][row != 0] for row in node.data[:, live]]
        )
    return _fractions(compute(node, operands))


def _fractions(numbers: Any) -> NDArray[Any]:
    return np.array([Fraction(number) for number in np.asarray(numbers).tolist()], object)
