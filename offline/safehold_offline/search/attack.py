"""Looks for violations of an obligation by sampling and projected gradient ascent."""

from collections.abc import Callable
from typing import Any

import numpy as np

from safehold_offline.model.ideal import evaluate_ideal, node_values
from safehold_offline.model.obligation import Obligation, Reals
from safehold_runtime.graph import Graph, Op

_SAMPLES = 8192
_STARTS = 128
_STEPS = 40
_VALUES_AT_ONCE = 1 << 22

# For each operand, the derivative of the result y.
_DERIVATIVES: dict[Op, Callable[..., tuple[Any, ...]]] = {
    Op.ADD: lambda y, a, b: (1, 1),
    Op.SUB: lambda y, a, b: (1, -1),
    Op.MUL: lambda y, a, b: (b, a),
    Op.DIV: lambda y, a, b: (1 / b, -y / b),
    Op.MIN: lambda y, a, b: (a < b, a >= b),
    Op.MAX: lambda y, a, b: (a > b, a <= b),
    Op.LESS: lambda y, a, b: (0, 0),
    Op.LESS_EQUAL: lambda y, a, b: (0, 0),
    Op.WHERE: lambda y, c, a, b: (0, c > 0.5, c <= 0.5),
    Op.NEG: lambda y, a: (-1,),
    Op.ABS: lambda y, a: (np.sign(a),),
    Op.RELU: lambda y, a: (a > 0,),
    Op.SQRT: lambda y, a: (0.5 / y,),
    Op.EXP: lambda y, a: (y,),
    Op.SIN: lambda y, a: (np.cos(a),),
    Op.COS: lambda y, a: (-np.sin(a),),
    Op.TANH: lambda y, a: (1 - y * y,),
    Op.SIGMOID: lambda y, a: (y * (1 - y),),
    Op.LOG: lambda y, a: (1 / a,),
    Op.ERF: lambda y, a: (2 / np.sqrt(np.pi) * np.exp(-a * a),),
    Op.CAST: lambda y, a: (1,),
}


def attack(obligation: Obligation, seed: int, count: int = 8) -> Reals:
    """The inputs found that come nearest to a violation, or go deepest into one. Best first."""
    random = np.random.default_rng(seed)
    graph, lower, upper = obligation.graph, obligation.lower, obligation.upper
    samples = int(np.clip(_VALUES_AT_ONCE // graph.offsets[-1], 8, _SAMPLES))
    # Half the samples have some inputs at an end of their range, where violations often are.
    reach = np.where(np.arange(samples) % 2, 1.0, random.uniform(1, 3, samples))[:, None]
    share = np.clip(0.5 + reach * random.uniform(-0.5, 0.5, (samples, graph.inputs)), 0, 1)
    share[0] = 0.5
    points = (1 - share) * lower + share * upper
    with np.errstate(all="ignore"):
        depth, _ = _depth(obligation, evaluate_ideal(graph, points))
        order = np.argsort(-depth, kind="stable")
        # The best samples tend to share one peak, so others start from anywhere.
        half = min(samples // 4, _STARTS // 2)
        chosen = np.union1d(order[:half], np.arange(half))
        best, best_depth = points[chosen], depth[chosen]
        points = best.copy()
        for step in np.geomspace(0.25, 1e-4, _STEPS):
            values = node_values(graph, points, rounded=False)
            depth, direction = _depth(obligation, values[-1])
            better = depth > best_depth
            best[better], best_depth[better] = points[better], depth[better]
            slope = np.sign(np.nan_to_num(input_gradient(graph, values, direction)))
            points = np.clip(points + step * (upper - lower) * slope, lower, upper)
    return best[np.argsort(-best_depth, kind="stable")[:count]]


def _depth(obligation: Obligation, outputs: Reals) -> tuple[Reals, Reals]:
    """How far each row is inside a violation, and the derivative of that by each output."""
    rows = np.arange(len(outputs))
    depth, direction = np.full(len(rows), -np.inf), np.zeros(outputs.shape)
    for goal in obligation.goals:
        positions = np.array(goal + obligation.premises, int)
        if not len(positions):
            return np.zeros(len(rows)), direction
        signs = np.where(np.arange(len(positions)) < len(goal), 1.0, -1.0)
        margins = outputs[:, positions] * signs
        weakest = margins.argmin(axis=1)
        deeper = margins[rows, weakest] > depth
        depth[deeper] = margins[rows, weakest][deeper]
        direction[deeper] = 0
        direction[rows[deeper], positions[weakest[deeper]]] = signs[weakest[deeper]]
    return depth, direction


def input_gradient(graph: Graph, values: list[Reals], direction: Reals) -> Reals:
    """Of `direction @ outputs`, for each row. `values` are from `node_values`."""
    gradients = [np.zeros(value.shape) for value in values[:-1]] + [direction]
    for index in range(len(graph.nodes) - 1, 0, -1):
        node, gradient = graph.nodes[index], gradients[index]
        operands = [values[operand] for operand in node.operands]
        if node.op is Op.CONSTANT:
            continue
        if node.op is Op.DENSE:
            shares = [gradient @ node.data[:, :-1]]
        elif node.op is Op.GATHER and len(operands) == 1:
            np.add.at(gradients[node.operands[0]].T, node.data, gradient.T)
            continue
        elif node.op is Op.GATHER:
            ends = np.cumsum([operand.shape[1] for operand in operands])
            joined = np.zeros((len(gradient), ends[-1]))
            np.add.at(joined.T, node.data, gradient.T)
            shares = np.split(joined, ends[:-1], axis=1)
        else:
            shares = [gradient * d for d in _DERIVATIVES[node.op](values[index], *operands)]
        for operand, share in zip(node.operands, shares, strict=True):
            gradients[operand] += share
    return gradients[0]
