"""Widens a graph's float32 allowances, so that a proof holds for what onnxruntime computes.

A board takes operations as they stand. onnxruntime's kernels and its optimiser regroup them,
but only within a *chain*: any scalings, then a dense layer, and then any sums and scalings. Each
part may be absent, and a *scaling* multiplies or divides by a value that no input changes. So a
Gemm applies alpha to each block of its sum and starts from beta * C, BatchNormalization becomes
x * a + b, and a layer absorbs the Mul, Div, Add, Sum and BatchNormalization next to it.

Rounding. Multiplied out, a chain is a sum of terms. However it is grouped, a term is rounded no
more often than the longest chain through it has roundings (Higham, section 3.1). Every node of a
chain is allowed that many, relative to the size of its own terms. So each term's whole error fits
in the node at which it enters, and the later nodes need only pass it on.

Range. A partial product is at most the *gain*, times an operand if it has one. The gain is the
product of the factors and weights still to come, each counted as 1 or more. A node is undefined
unless both are below _REACH. Then no grouping overflows, and each underflow moves the result by
less than _REACH times the least float32.

No node is added or moved, so a split tree means the same with or without these allowances.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from safehold_offline.check.engine.lines import output_ranges
from safehold_offline.check.engine.program import (
    LINEAR,
    SQUARE,
    UNDERFLOW,
    Lowering,
    Operation,
    lower_node,
    rounding_error,
)
from safehold_offline.model.builder import Builder, Value
from safehold_offline.model.network import Bilinear, Mean
from safehold_offline.model.obligation import Reals
from safehold_runtime.graph import Graph, Node, Op

_REACH = 2.0**64
# A quotient may be a product with a reciprocal, and a square may come from the C library's pow.
_ROUNDINGS = {Op.ADD: 1, Op.SUB: 1, Op.MUL: 2, Op.DIV: 2}
# Eigen may take one Newton step from an estimate, and then takes a subnormal number for 0.
_SQRT_RELATIVE, _SQRT_ABSOLUTE = 2.0**-20, 2.0**-63
# The optimiser puts its own GELU and HardSwish in place of their formulas, even if the file's
# constants are off by 1e-5 of themselves. A formula is known by an operation and a factor in it.
_FORMULAS = {Op.TANH: 0.044715, Op.ERF: 0.5**0.5, Op.MIN: 1 / 6}
_FORMULA_RELATIVE = 2.0**-16


@dataclass(frozen=True, eq=False)
class Loose(Node):
    """A sum, product, quotient or root that may err by this much more than a board's does."""

    relative: float = 0.0
    absolute: float = 0.0
    operand_limit: float = math.inf  # it is undefined if 1, or any operand, may reach this
    of_deviation: bool = False  # it squares a value less a mean. See `_with_cancellation`


@lower_node.register(Loose)
def _lower_loose(node: Loose, operands: list[list[int]], out: Lowering) -> list[int]:
    if node.operand_limit < math.inf and not node.exact:
        # Nothing reads this operation. If it may reach its limit, all later ones are undefined.
        every = sorted(set().union(*operands))
        out.add(Operation(LINEAR, every, [1.0] * len(every), 1.0, limit=node.operand_limit))
    results = lower_node.dispatch(Node)(node, operands, out)
    for i in () if node.exact else results:  # each is the LINEAR operation that holds the rounding
        plain = out.operations[i]
        relative = plain.relative + node.relative * (1 + plain.relative)
        absolute = plain.absolute + node.absolute
        out.operations[i] = plain._replace(relative=relative, absolute=absolute)
    if node.of_deviation and not node.exact:
        means = (out.operations[x].operands[1] for x in operands[0])
        return [_cancelled(out, *pair, node.relative) for pair in zip(results, means, strict=True)]
    return results


def _cancelled(out: Lowering, square: int, mean: int, relative: float) -> int:
    """The square, give or take `relative` times that of the mean."""
    # A small weight with a large error is all error. Its centre is covered by the factor of 2.
    terms = [out.unary(SQUARE, mean, limit=_REACH)], [relative * 2.0**-19]
    error = out.add(Operation(LINEAR, *terms, relative=2.0**20))
    out.never_negative[error] = False
    return out.linear([square, error], [1.0, 1.0])


def loosened(graph: Graph) -> Graph:
    """The same float32 graph, with room for any regrouping of its chains."""
    chains = _Chains(graph)
    nodes = list(map(_with_roundings, graph.nodes, chains.more_roundings()))
    factors = _greatest_factors(nodes, chains.scalings)
    marks = [_FORMULAS[op] for op in {node.op for node in nodes} if op in _FORMULAS]
    formula = any(np.isclose(one[:, None], marks, rtol=1e-4).any() for one in factors.values())
    for index, gain in enumerate(chains.gains(factors)):
        if isinstance(node := nodes[index], Loose):
            if node.op is Op.DENSE or chains.may_follow[index]:
                node = replace(node, operand_limit=_REACH / gain)
            if isinstance(graph.nodes[index], Bilinear):
                node = replace(node, operand_limit=min(node.operand_limit, _REACH / 2**12))
            if formula and node.op in (Op.ADD, Op.MUL):
                node = replace(node, relative=node.relative + _FORMULA_RELATIVE)
            nodes[index] = node
    return Graph(tuple(_with_cancellation(nodes, graph, index) for index in range(len(nodes))))


def _with_cancellation(nodes: list[Node], graph: Graph, index: int) -> Node:
    """Room for a variance that is taken as the mean square less the mean's square, in one pass.

    For n terms, that errs by under 4 gamma(n + 2) times the mean square, which is the variance
    plus the mean's square. So each deviation's square gets that share of itself and of the latter.
    """
    node = nodes[index]
    if not (isinstance(node, Loose) and node.op is Op.MUL and len(set(node.operands)) == 1):
        return node
    deviation = graph.nodes[node.operands[0]]
    if deviation.op is not Op.SUB:
        return node
    mean = graph.nodes[deviation.operands[1]]
    if mean.op is Op.GATHER and len(mean.operands) == 1:
        mean = graph.nodes[mean.operands[0]]
    if not isinstance(mean, Mean):
        return node
    relative = node.relative + 4 * rounding_error(node.width // mean.width + 2)
    return replace(node, relative=relative, of_deviation=True)


def _with_roundings(node: Node, more: int) -> Node:
    loose = Loose(node.op, node.width, node.operands, node.data, node.exact)
    if node.op is Op.SQRT:
        return replace(loose, relative=_SQRT_RELATIVE, absolute=_SQRT_ABSOLUTE)
    if not (node.op in _ROUNDINGS or (node.op is Op.DENSE and more)):
        return node
    # A chain has no more operations than its terms times the roundings of each.
    operations = (more + 1 + (node.data.shape[1] if node.op is Op.DENSE else 0)) ** 2
    return replace(loose, relative=rounding_error(more), absolute=operations * _REACH * UNDERFLOW)


class _Chains:
    def __init__(self, graph: Graph) -> None:
        self.nodes = graph.nodes
        self.scalings: dict[int, int] = {}  # for each, the node that it multiplies or divides by
        fixed: list[bool] = []
        for index, node in enumerate(self.nodes):
            fixed.append(node.op is not Op.INPUT and all(fixed[i] for i in node.operands))
            for operand in {Op.MUL: node.operands, Op.DIV: node.operands[1:]}.get(node.op, ()):
                if fixed[operand]:
                    self.scalings[index] = operand
        # Whether each node may stand before a chain's dense layer, and after it.
        self.may_lead = [
            node.op is Op.GATHER or index in self.scalings for index, node in enumerate(self.nodes)
        ]
        self.may_follow = [
            leads or node.op in (Op.ADD, Op.SUB)
            for leads, node in zip(self.may_lead, self.nodes, strict=True)
        ]

    def more_roundings(self) -> list[int]:
        """For each node, those of the longest chain through it that it has no room for yet."""
        own = [_ROUNDINGS.get(node.op, 0) for node in self.nodes]
        leading, before, after, more = ([0] * len(own) for _ in range(4))
        for index, node in reversed(list(enumerate(self.nodes))):
            for operand in node.operands if self.may_follow[index] else ():
                after[operand] = max(after[operand], own[index] + after[index])
        for index, node in enumerate(self.nodes):
            led = max((leading[operand] for operand in node.operands), default=0)
            if node.op is Op.DENSE:
                before[index] = led + int(np.count_nonzero(node.data, axis=1).max())
                more[index] = led + after[index]
            elif self.may_follow[index]:
                before[index] = own[index] + max(before[operand] for operand in node.operands)
                more[index] = before[index] + after[index] - 1
            else:
                more[index] = own[index] - 1
            if self.may_lead[index]:
                # A scaling that a layer absorbs is also kept for its other readers. The layer then
                # has to undo those roundings, as well as to make its own.
                leading[index] = led + 2 * own[index]
        return more

    def gains(self, factors: dict[int, Reals]) -> list[float]:
        """For each node, from itself to the end of any chain through it."""
        # The gain after each node, in a chain that is past its dense layer and in one that is not.
        past, short, gains = ([1.0] * len(self.nodes) for _ in range(3))
        for index, node in reversed(list(enumerate(self.nodes))):
            numbers = node.data if node.op is Op.DENSE else factors.get(index, 1.0)
            own = max(1.0, float(np.abs(numbers).max()))
            gains[index] = own * max(past[index], short[index] if self.may_lead[index] else 1.0)
            for operand in node.operands:
                if self.may_follow[index]:
                    past[operand] = max(past[operand], own * past[index])
                if self.may_lead[index] or node.op is Op.DENSE:
                    short[operand] = max(short[operand], gains[index])
        return gains


def _greatest_factors(nodes: list[Node], scalings: dict[int, int]) -> dict[int, Reals]:
    """For each scaling, a bound on the size of what each of its elements is multiplied by."""
    if not scalings:
        return {}
    builder = Builder(1)  # no factor reads the input
    builder.nodes += nodes[1:]
    operands = [Value(builder, operand) for operand in scalings.values()]
    anywhere = np.zeros((1, 1))
    (low,), (high,) = output_ranges(builder.finish(builder.join(operands)), anywhere, anywhere)
    with np.errstate(divide="ignore"):
        sizes = {Op.MUL: np.maximum(-low, high), Op.DIV: 1 / np.maximum(low, -high).clip(min=0)}
    ends = np.cumsum([len(operand) for operand in operands])
    return {
        index: sizes[nodes[index].op][end - nodes[index].width : end]
        for index, end in zip(scalings, ends, strict=True)
    }
