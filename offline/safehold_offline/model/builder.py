"""Builds graphs. Python's operators on values are exact; float32 has to be asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from safehold_runtime.graph import Graph, Node, Op


@dataclass(frozen=True, eq=False)
class Value:
    """A node of a graph under construction."""

    builder: "Builder"
    node: int

    # Without this, `array - value` would make numpy take the value apart.
    __array_ufunc__ = None

    def __len__(self) -> int:
        return self.builder.nodes[self.node].width

    def __getitem__(self, which: int | slice | Sequence[int]) -> "Value":
        return self.builder.gather([self], np.atleast_1d(np.arange(len(self))[which]))

    def __add__(self, other: "Value | ArrayLike") -> "Value":
        return self.builder.apply(Op.ADD, self, other, exact=True)

    def __sub__(self, other: "Value | ArrayLike") -> "Value":
        return self.builder.apply(Op.SUB, self, other, exact=True)

    def __rsub__(self, other: ArrayLike) -> "Value":
        return self.builder.apply(Op.SUB, other, self, exact=True)

    def __mul__(self, other: "Value | ArrayLike") -> "Value":
        return self.builder.apply(Op.MUL, self, other, exact=True)

    def __neg__(self) -> "Value":
        return self.builder.apply(Op.NEG, self, exact=True)


class Builder:
    def __init__(self, inputs: int) -> None:
        self.nodes = [Node(Op.INPUT, inputs)]
        self.input = Value(self, 0)

    @classmethod
    def with_parts(cls, *widths: int) -> tuple[Self, list[Value]]:
        """A builder, and its input cut into parts of these widths. A part may be empty."""
        builder = cls(sum(widths))
        ends = np.cumsum(widths)
        return builder, [builder.input[e - w : e] for w, e in zip(widths, ends, strict=True)]

    def constant(self, values: ArrayLike, *, exact: bool) -> Value:
        data = np.array(values, dtype=np.float64 if exact else np.float32).reshape(-1)
        return self.add(Node(Op.CONSTANT, len(data), (), data, exact))

    def dense(self, x: Value, weights: ArrayLike, bias: ArrayLike = 0.0, *, exact: bool) -> Value:
        """`weights @ x + bias`."""
        matrix = np.atleast_2d(np.asarray(weights, dtype=np.float64))
        data = np.column_stack((matrix, np.broadcast_to(bias, len(matrix))))
        data = np.ascontiguousarray(data, dtype=np.float64 if exact else np.float32)
        return self.add(Node(Op.DENSE, len(data), (x.node,), data, exact))

    def apply(self, op: Op, *operands: Value | ArrayLike, exact: bool) -> Value:
        """An elementwise operation. Operands of width 1 are repeated to fit the others."""
        values = [x if isinstance(x, Value) else self.constant(x, exact=exact) for x in operands]
        width = max(map(len, values))
        values = [x[[0] * width] if len(x) == 1 < width else x for x in values]
        return self.add(Node(op, width, tuple(x.node for x in values), exact=exact))

    def gather(self, parts: Sequence[Value], positions: ArrayLike) -> Value:
        """Elements of the parts laid end to end."""
        data = np.asarray(positions, dtype=np.int32).reshape(-1)
        nodes = tuple(part.node for part in parts if len(part))
        if len(nodes) == 1 and np.array_equal(data, np.arange(self.nodes[nodes[0]].width)):
            return Value(self, nodes[0])
        return self.add(Node(Op.GATHER, len(data), nodes, data))

    def join(self, parts: Sequence[Value]) -> Value:
        return self.gather(parts, np.arange(sum(map(len, parts))))

    def largest(self, x: Value, *, exact: bool) -> Value:
        """The greatest element."""
        while len(x) > 1:
            half = len(x) // 2
            pairs = self.apply(Op.MAX, x[:half], x[half : 2 * half], exact=exact)
            x = self.join([pairs, x[2 * half :]])
        return x

    def clip(self, x: Value, lower: ArrayLike, upper: ArrayLike, *, exact: bool) -> Value:
        return self.apply(Op.MIN, self.apply(Op.MAX, x, lower, exact=exact), upper, exact=exact)

    def embed(self, graph: Graph, x: Value) -> Value:
        """Another graph's output at `x`, each node in its own arithmetic."""
        if len(x) != graph.inputs:
            raise ValueError(f"the graph takes {graph.inputs} inputs, not {len(x)}")
        places = [x.node]
        for node in graph.nodes[1:]:
            operands = tuple(places[operand] for operand in node.operands)
            places.append(self.add(replace(node, operands=operands)).node)
        return Value(self, places[-1])

    def cast(self, x: Value) -> Value:
        return self.apply(Op.CAST, x, exact=False)

    def finish(self, output: Value) -> Graph:
        """The graph that computes `output`, without the nodes that it does not need."""
        needed = {0, output.node}
        for index in range(output.node, 0, -1):
            if index in needed:
                needed.update(self.nodes[index].operands)
        places = {index: place for place, index in enumerate(sorted(needed))}
        kept = (self.nodes[index] for index in places)
        return Graph(
            tuple(replace(node, operands=tuple(places[i] for i in node.operands)) for node in kept)
        )

    def add(self, node: Node) -> Value:
        self.nodes.append(node)
        return Value(self, len(self.nodes) - 1)


def graph_of(function: Callable[..., Value], *widths: int) -> Graph:
    """The function's graph. Its input is the function's arguments, of these widths, end to end."""
    builder, parts = Builder.with_parts(*widths)
    return builder.finish(function(*parts))


def joined(*parts: Value) -> Value:
    return parts[0].builder.join(parts)


def call(graph: Graph, *parts: Value) -> Value:
    return parts[0].builder.embed(graph, joined(*parts))


def widened(graph: Graph, more: int) -> Graph:
    """The same graph with more inputs at the end, which it ignores."""
    return graph_of(lambda x, _: call(graph, x), graph.inputs, more)


def over_reals(graph: Graph) -> Graph:
    """The same graph with no rounding."""
    return Graph(tuple(replace(node, exact=True) for node in graph.nodes))
