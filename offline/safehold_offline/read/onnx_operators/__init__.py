"""What each supported ONNX operator means, one float32 step for each step of its definition."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from safehold_offline.read.onnx_tensors import (
    MAX_VALUES,
    Array,
    Tensor,
    Tensors,
    fixed,
    require_small,
)


@dataclass(frozen=True)
class Call:
    """One use of an operator."""

    tensors: Tensors
    inputs: list[Any]  # tensors, and None for an optional input that is left out
    attributes: dict[str, Any]
    outputs: int
    opset: int
    batch: int  # the batch size that the file fixes, which we read as 1

    @property
    def x(self) -> Tensor:
        first: Tensor | None = self.inputs[0]
        if first is None:
            raise ValueError("its first input is missing")
        return first

    def get(self, name: str, default: Any = None, position: int | None = None) -> Any:
        """A setting. Newer opsets turned many attributes into inputs, at `position`."""
        if position is not None and position < len(self.inputs):
            given = self.inputs[position]
            if given is not None:
                return fixed(given, name)
        return self.attributes.get(name, default)

    def whole(self, name: str, default: Any = None, position: int | None = None) -> list[int]:
        given = self.get(name, default, position)
        if given is None:
            raise ValueError(f"it has no {name}")
        return [int(number) for number in np.ravel(given)]

    def move(self, how: Callable[[Array], Any]) -> Tensor:
        return self.tensors.move(how, self.x)


_GROUPS = [
    "dense",
    "arithmetic",
    "shapes",
    "activations",
    "layers",
    "choices",
    "reductions",
    "windows",
    "recurrent",
]
_OF_SHAPES: dict[str, Callable[..., Any]] = {
    "Equal": np.equal,
    "Where": np.where,
    "Neg": np.negative,
}
Operator = Callable[[Call], Tensor | list[Tensor]]


def whole_numbers(name: str, call: Call) -> Array | None:
    """The result, if the operator is only working out a shape."""
    inputs = call.inputs
    if name not in _OF_SHAPES or not all(
        isinstance(x, np.ndarray) and x.dtype.kind in "bi" for x in inputs
    ):
        return None
    require_small(math.prod(np.broadcast_shapes(*(x.shape for x in inputs))), MAX_VALUES, "values")
    return np.asarray(_OF_SHAPES[name](*inputs))


def operators(wanted: Collection[str]) -> dict[str, Operator]:
    """A table that has those of them that we support. No more groups are loaded than it takes."""
    found: dict[str, Operator] = {}
    for group in _GROUPS:
        if not found.keys() >= set(wanted):
            found |= import_module(f"{__name__}.{group}").OPERATORS
    return found
