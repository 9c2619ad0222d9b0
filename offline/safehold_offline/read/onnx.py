"""An ONNX file in, a flat float32 graph out. docs/onnx.md says what is supported."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from safehold_offline.model.network import Network
from safehold_offline.read.onnx_model import EXPORT, Model, Outputs, load_model
from safehold_offline.read.onnx_operators import Call, Operator, operators, whole_numbers
from safehold_offline.read.onnx_tensors import (
    DOUBLE,
    MAX_WEIGHTS,
    Computed,
    Tensor,
    Tensors,
    TooLargeError,
    require_small,
)
from safehold_offline.read.sources import Source
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Graph

_USE = "Do without it, or choose an output that does. docs/onnx.md lists what is supported."
# What numpy and onnx raise when shapes, attributes or stored tensors make no sense.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)
_KEEP_VALUES = {"Cast", "Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze", "Transpose"}


def read_onnx(source: Source, output: str | None = None) -> Graph:
    """Inputs and outputs are flattened in row-major order, and laid end to end."""
    return read_network(source, output).graph


def read_network(source: Source, output: str | None = None) -> Network:
    translation = Translation(source, output)
    return translation.network(translation.model.outputs)


@dataclass(frozen=True)
class _Unread:
    """In place of a tensor. That is an error only if an output needs more of it than its shape."""

    operators: frozenset[str]  # that are not supported
    problem: str = ""
    place: str = ""


class Translation:
    """With `real`, a file that has float64 in it is read as exact."""

    def __init__(self, source: Source, output: Outputs = None, *, real: bool = False) -> None:
        self.source, self.model = source, load_model(source, output)
        model, self._place = self.model, ""
        self._known: dict[str, Tensor | _Unread | None] = {"": None}
        self._doubles = set(model.doubles)  # the names of float64 tensors that are computed
        with self._explained():
            sizes = [math.prod(shape) for shape in model.inputs.values()]
            self._tensors = Tensors(sum(sizes), exact=real and _has_doubles(model))
            parts = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
            for (name, shape), part in zip(model.inputs.items(), parts, strict=True):
                self._known[name] = Computed(part.reshape(shape))
            for stored in model.proto.graph.initializer:
                self._place = f"tensor {stored.name!r}"
                self._known[stored.name] = numpy_helper.to_array(stored)
            self._translate(_needed(model))

    def shape(self, output: str) -> tuple[int, ...]:
        with self._explained():
            self._place, tensor = "outputs", _look_up(self._known, output)
            if isinstance(tensor, _Unread) and (tensor := self._shaped_like(output)) is None:
                raise self._refusal([output])
            return tuple(tensor.shape)

    def network(self, outputs: Sequence[str]) -> Network:
        with self._explained():
            self._place = "outputs"
            found = [_look_up(self._known, name) for name in outputs]
            if any(isinstance(one, _Unread) for one in found):
                raise self._refusal(outputs)
            places = [self._tensors.computed(one).places.ravel() for one in found]
            for name, own in zip(outputs, places, strict=True):
                passed_on = (
                    self.model.doubles and (own < self._tensors.builder.nodes[0].width).any()
                )
                if passed_on and name in self._doubles and not self._tensors.exact:
                    raise ValueError(DOUBLE)
            return _with_tail(self._tensors, Computed(np.concatenate(places)))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except _MALFORMED as error:
            raise InputError(self.source.path, str(error), EXPORT, self._place) from error

    def _refusal(self, outputs: Sequence[str]) -> InputError:
        unread = _merged(self._known[name] for name in outputs) or _Unread(frozenset())
        if unread.operators:
            problem = f"has an unsupported operator: {', '.join(sorted(unread.operators))}"
            return InputError(self.source.path, problem, _USE)
        return InputError(self.source.path, unread.problem, EXPORT, unread.place)

    def _translate(self, nodes: list[NodeProto]) -> None:
        supported, constants = operators({_operator(node) for node in nodes}), 0
        for node in nodes:
            self._place = f"{node.op_type} node {node.name or node.output[0]!r}"
            inputs = [_look_up(self._known, name) for name in node.input]
            if node.op_type == "Shape" and isinstance(inputs[0], _Unread):
                inputs = [self._shaped_like(node.input[0]) or inputs[0]]
            operator = supported.get(_operator(node))
            lacking = None if operator else _Unread(frozenset([_operator(node)]))
            results: list[Tensor | _Unread] = []
            if unread := _merged([*inputs, lacking]):
                results = [unread] * len(node.output)
            elif operator:
                results = self._call(operator, node, inputs)
            results += [_Unread(frozenset(), "this output is not supported", self._place)] * len(
                node.output
            )
            for name, tensor in zip(node.output, results, strict=False):
                if name and name in self._known:
                    raise ValueError(f"{name!r} is defined twice")
                self._known[name] = tensor if name else None
                constants += tensor.size if isinstance(tensor, np.ndarray) else 0
            require_small(constants, 4 * MAX_WEIGHTS, "numbers worked out from its weights")

    def _call(self, operator: Operator, node: NodeProto, inputs: list[Any]) -> list[Any]:
        model = self.model
        try:
            call = Call(
                self._tensors, inputs, _attributes(node), len(node.output), model.opset, model.batch
            )
            double = self._doubles.intersection(node.input) and node.op_type != "Shape"
            if node.op_type == "Cast":
                double = call.get("to") == TensorProto.DOUBLE
            if double and not (self._tensors.exact or node.op_type in _KEEP_VALUES):
                raise ValueError(DOUBLE)
            self._doubles.update(node.output if double else ())
            with np.errstate(all="ignore"):
                whole = whole_numbers(node.op_type, call)
                result = operator(call) if whole is None else whole
        except TooLargeError:
            raise
        except _MALFORMED as error:
            return [_Unread(frozenset(), str(error), self._place)] * len(node.output)
        return result if isinstance(result, list) else [result]

    def _shaped_like(self, name: str) -> Computed | None:
        """Its places mean nothing."""
        shape = self._inferred.get(name)
        return None if shape is None else Computed(np.broadcast_to(0, shape))

    @cached_property
    def _inferred(self) -> dict[str, tuple[int, ...]]:
        from safehold_offline.read.onnx_shapes import inferred_shapes

        return inferred_shapes(self.model.proto, self.model.inputs, self.model.batch)


def _merged(tensors: Iterable[object]) -> _Unread | None:
    unread = [one for one in tensors if isinstance(one, _Unread)]
    lacking = frozenset().union(*(one.operators for one in unread))
    return _Unread(lacking) if lacking else next(iter(unread), None)


def _has_doubles(model: Model) -> bool:
    graph = model.proto.graph
    stored = [*graph.initializer, *(a.t for node in graph.node for a in node.attribute)]
    kinds = [one.data_type for one in stored]
    kinds += [a.i for node in graph.node for a in node.attribute if a.name == "to"]
    return bool(model.doubles) or TensorProto.DOUBLE in kinds


def _with_tail(tensors: Tensors, outputs: Computed) -> Network:
    scores, found = outputs, set()
    for wanted in ("ArgMax", "Softmax"):
        for name, operand, result in tensors.tails:
            if name == wanted and np.array_equal(result.places, scores.places):
                scores = operand
                found.add(name)
                break
    graph, body = (tensors.builder.finish(tensors.flat(x)) for x in (outputs, scores))
    return Network(graph, body, "Softmax" in found, "ArgMax" in found)


def _needed(model: Model) -> list[NodeProto]:
    wanted, nodes = set(model.outputs), []
    for node in reversed(model.proto.graph.node):
        if wanted.intersection(filter(None, node.output)):
            wanted.update(node.input)
            nodes.append(node)
    return nodes[::-1]


def _operator(node: NodeProto) -> str:
    return f"{node.op_type}" if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def _attributes(node: NodeProto) -> dict[str, Any]:
    values = {one.name: helper.get_attribute_value(one) for one in node.attribute}
    return {
        name: numpy_helper.to_array(value) if isinstance(value, TensorProto) else value
        for name, value in values.items()
    }


def _look_up(known: dict[str, Any], name: str) -> Any:
    if name not in known:
        raise ValueError(f"it needs {name!r}, which no earlier node gives")
    return known[name]
