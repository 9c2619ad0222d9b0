"""Tensors of any shape, laid over the flat vectors of a graph.

A tensor is a numpy array if the file fixes it, and `Computed` if the graph works it out. Moving
elements about adds no node: it only rearranges the places where they are to be found.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from safehold_offline.model.builder import Builder, Value
from safehold_runtime.graph import Node, Op

MAX_WEIGHTS = 1 << 25
MAX_VALUES = 1 << 20
MAX_NODES = 100_000
DOUBLE = "it computes in float64, which only `verify --arithmetic real` reads"

Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Computed:
    places: NDArray[np.int64]  # node * MAX_VALUES + position in that node
    label: int = 0  # if not 0, they are whole numbers from 0 to below this, as from ArgMax

    @property
    def shape(self) -> tuple[int, ...]:
        return self.places.shape


Tensor = Array | Computed


def fixed(tensor: Tensor, what: str) -> Array:
    if isinstance(tensor, Computed):
        raise ValueError(f"its {what} must be stored in the file, not computed")
    return tensor


class TooLargeError(ValueError):
    """Reading stops at once, whether or not an output needs the operator."""


def require_small(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise TooLargeError(f"the network is past the limit of {limit:,} {what}")


class Tensors:
    """Operations in float32, unless `exact`. Each raises ValueError if it cannot be done."""

    def __init__(self, inputs: int, *, exact: bool = False) -> None:
        require_small(inputs, MAX_VALUES, "values")
        self.builder, self.exact = Builder(inputs), exact
        self._unbiased: set[int] = set()
        # For each Softmax or ArgMax of one vector: its name, that vector and the result.
        self.tails: list[tuple[str, Computed, Computed]] = []
        self._counted = self._values = self._weights = 0

    def floats(self, tensor: Tensor, what: str) -> Array:
        array = fixed(tensor, what)
        if array.dtype == np.float64 and not self.exact:
            raise ValueError(DOUBLE)
        if array.dtype not in (np.float32, np.float64):
            raise ValueError(f"it has {array.dtype} {what}, and only float32 is supported")
        if not np.isfinite(array).all():
            raise ValueError(f"it has non-finite {what} (NaN or infinity)")
        return array

    def plain(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, Computed) and tensor.label:
            raise ValueError("arithmetic on whole numbers is not supported")
        return tensor

    def shaped(self, value: Value, shape: Sequence[int]) -> Computed:
        for node in self.builder.nodes[self._counted :]:
            self._values += node.width
            self._weights += node.data.size
        self._counted = len(self.builder.nodes)
        require_small(self._counted, MAX_NODES, "steps")
        require_small(self._values, MAX_VALUES, "values")
        require_small(self._weights, MAX_WEIGHTS, "weights")
        return Computed((value.node * MAX_VALUES + np.arange(len(value))).reshape(shape))

    def computed(self, tensor: Tensor) -> Computed:
        if isinstance(tensor, Computed):
            return tensor
        if not tensor.size:
            return Computed(np.zeros(tensor.shape, np.int64))
        constant = self.builder.constant(self.floats(tensor, "constants"), exact=self.exact)
        return self.shaped(constant, tensor.shape)

    def flat(self, tensor: Tensor) -> Value:
        nodes, positions = np.divmod(self.computed(tensor).places.ravel(), MAX_VALUES)
        if not len(nodes):
            raise ValueError("it works on an empty tensor")
        used, which = np.unique(nodes, return_inverse=True)
        parts = [Value(self.builder, int(node)) for node in used]
        starts = np.cumsum([0, *map(len, parts)])
        return self.builder.gather(parts, starts[which] + positions)

    def move(self, how: Callable[..., Any], *tensors: Tensor) -> Tensor:
        """The result of a numpy function that only selects and rearranges elements."""
        if not any(isinstance(tensor, Computed) for tensor in tensors):
            return np.asarray(how(*tensors))
        parts = [self.computed(tensor) for tensor in tensors]
        places = np.asarray(how(*(part.places for part in parts)))
        require_small(places.size, MAX_VALUES, "values")
        return Computed(places, max(part.label for part in parts))

    def apply(self, op: Op, *tensors: Tensor | float) -> Computed:
        """An elementwise operation, with numpy's broadcasting."""
        parts = [
            self.computed(np.array(x, np.float32) if isinstance(x, int | float) else self.plain(x))
            for x in tensors
        ]
        shape = np.broadcast_shapes(*(part.shape for part in parts))
        require_small(math.prod(shape), MAX_VALUES, "values")
        values = [self.flat(Computed(np.broadcast_to(part.places, shape))) for part in parts]
        return self.shaped(self.builder.apply(op, *values, exact=self.exact), shape)

    def mark(self, kind: type[Node]) -> None:
        """The latest node is of this kind."""
        last = self.builder.nodes[-1]
        self.builder.nodes[-1] = kind(last.op, last.width, last.operands, exact=last.exact)

    def dense(
        self, x: Tensor, weights: Array, bias: Array | None = None, *, shared: bool = False
    ) -> Computed:
        """`x @ weights.T + bias`. If they are `shared`, all rows have one bias."""
        weights = self.floats(weights, "weights")
        if weights.ndim != 2 or x.shape[-1:] != weights.shape[1:] or not weights.size:
            raise ValueError(f"weights of shape {weights.shape} do not fit values of {x.shape}")
        shape = (*x.shape[:-1], len(weights))
        rows = self.computed(x).places.reshape(-1, x.shape[-1])
        require_small(len(rows) * weights.size, MAX_WEIGHTS, "weights")
        added = np.broadcast_to(0 if bias is None else self.floats(bias, "weights"), shape)
        results: list[Array] = []
        for row, row_bias in zip(rows, added.reshape(len(rows), -1), strict=True):
            operand = self.flat(Computed(row))
            if not (shared and results):
                value = self.builder.dense(operand, weights, row_bias, exact=self.exact)
                first = self.builder.nodes.pop()
            value = self.builder.add(replace(first, operands=(operand.node,), shared=shared))
            results.append(self.shaped(value, [-1]).places)
            if bias is None:
                self._unbiased.add(value.node)
        return Computed(np.reshape(results, shape))

    def add(self, a: Tensor, b: Tensor) -> Computed:
        """A constant added to a matrix product becomes that product's bias.

        Runtimes fuse the two, and may then add the bias first. A dense node allows for that, and
        for adding it last as the file says.
        """
        for x, bias in ((a, b), (b, a)):
            if isinstance(x, Computed) and not isinstance(bias, Computed) and x.places.size:
                shape = np.broadcast_shapes(x.shape, bias.shape)
                index = int(x.places.flat[0]) // MAX_VALUES
                node = self.builder.nodes[index]
                if (
                    index in self._unbiased
                    and math.prod(shape) == node.width
                    and np.array_equal(x.places.ravel(), index * MAX_VALUES + np.arange(node.width))
                ):
                    operand = Value(self.builder, node.operands[0])
                    added = np.broadcast_to(self.floats(bias, "weights"), shape).ravel()
                    value = self.builder.dense(operand, node.data[:, :-1], added, exact=self.exact)
                    return self.shaped(value, shape)
        return self.apply(Op.ADD, a, b)
