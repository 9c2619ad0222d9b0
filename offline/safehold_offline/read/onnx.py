"""An ONNX file in, a flat float32 graph out. docs/onnx.md says what is supported."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from safehold_offline.model.network import Network
from safehold_offline.read.onnx_operators import Call, operators
from safehold_offline.read.onnx_tensors import (
    MAX_NODES,
    MAX_WEIGHTS,
    Computed,
    Tensor,
    Tensors,
    require_small,
)
from safehold_offline.read.sources import Source
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Graph

MAX_ONNX_BYTES = 1 << 27  # the file, and again its external data

_EXPORT = "Export a fully connected float32 network, in evaluation mode (see docs/onnx.md)."
_USE = "Use dense layers with ReLU, LeakyReLU, ELU, tanh or sigmoid. docs/onnx.md lists the rest."
_COPY = "Copy or export it again."
# What numpy and onnx raise when shapes, attributes or stored tensors make no sense.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)


@dataclass(frozen=True)
class Model:
    """A file's content with its external data in place, and how we lay it out flat."""

    proto: ModelProto
    inputs: dict[str, tuple[int, ...]]  # the shape of each, for one sample
    outputs: tuple[str, ...]
    batch: int  # the samples that the file insists on taking at once


def read_onnx(source: Source, output: str | None = None) -> Graph:
    """Inputs and outputs are flattened in row-major order, and laid end to end."""
    return read_network(source, output).graph


def read_network(source: Source, output: str | None = None) -> Network:
    model = load_model(source, output)
    nodes = _needed(model)
    used = {_operator(node) for node in nodes}
    if unknown := sorted(used - (supported := operators(used)).keys()):
        raise InputError(source.path, f"has an unsupported operator: {', '.join(unknown)}", _USE)
    place = ""
    try:
        sizes = [math.prod(shape) for shape in model.inputs.values()]
        tensors = Tensors(sum(sizes))
        parts = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        known: dict[str, Tensor | None] = {"": None}
        for (name, shape), part in zip(model.inputs.items(), parts, strict=True):
            known[name] = Computed(part.reshape(shape))
        for stored in model.proto.graph.initializer:
            place = f"tensor {stored.name!r}"
            known[stored.name] = numpy_helper.to_array(stored)
        opset = next(o.version for o in model.proto.opset_import if o.domain in ("", "ai.onnx"))
        constants = 0
        for node in nodes:
            place = f"{node.op_type} node {node.name or node.output[0]!r}"
            inputs = [_look_up(known, name) for name in node.input]
            call = Call(tensors, inputs, _attributes(node), len(node.output), opset, model.batch)
            with np.errstate(all="ignore"):
                result = supported[_operator(node)](call)
            results = result if isinstance(result, list) else [result]
            for name, tensor in zip(node.output, results, strict=False):
                if name in known:
                    raise ValueError(f"{name!r} is defined twice")
                known[name] = tensor
                constants += 0 if isinstance(tensor, Computed) else tensor.size
            require_small(constants, 4 * MAX_WEIGHTS, "numbers worked out from its weights")
        place = "outputs"
        outputs = [tensors.computed(_look_up(known, name)).places.ravel() for name in model.outputs]
        return _with_tail(tensors, Computed(np.concatenate(outputs)))
    except _MALFORMED as error:
        raise InputError(source.path, str(error), _EXPORT, place) from error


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


def load_model(source: Source, output: str | None = None) -> Model:
    """With all of its outputs, or only the one named."""
    try:
        proto = ModelProto.FromString(source.read(MAX_ONNX_BYTES))
    except (DecodeError, UnicodeDecodeError) as error:
        raise InputError(source.path, "is not an ONNX file, or is cut short", _COPY) from error
    graph = proto.graph
    if not (graph.output and any(o.domain in ("", "ai.onnx") for o in proto.opset_import)):
        raise InputError(source.path, "is not an ONNX file, or is cut short", _COPY)
    if len(graph.node) > MAX_NODES:
        raise InputError(source.path, f"is past the limit of {MAX_NODES:,} steps", _EXPORT)
    tensors = [*graph.initializer, *(a.t for node in graph.node for a in node.attribute)]
    if external := [one for one in tensors if one.data_location == TensorProto.EXTERNAL]:
        from safehold_offline.read.onnx_external import fetch_all

        fetch_all(source, external, MAX_ONNX_BYTES)
    stored = {tensor.name for tensor in graph.initializer}
    inputs = [one for one in graph.input if one.name not in stored]
    if not inputs or len({one.name for one in inputs}) < len(inputs):
        raise InputError(source.path, "has no input, or two of one name", _EXPORT)
    # Classifiers from scikit-learn give a label and then the scores that it came from.
    outputs = [one for one in graph.output if _holds_floats(one)] or list(graph.output)
    leading = {_sizes(one)[0] if _sizes(one) else 0 for one in inputs + outputs}
    batched = len(leading) == 1 and all(len(_sizes(one)) > 1 for one in inputs)
    batch = max(1, *leading) if batched else 1
    shapes = {one.name: _input_shape(source, one, batched) for one in inputs}
    return Model(proto, shapes, (output,) if output else tuple(one.name for one in outputs), batch)


def _holds_floats(one: ValueInfoProto) -> bool:
    return one.type.tensor_type.elem_type == TensorProto.FLOAT or one.type.HasField("sequence_type")


def _sizes(one: ValueInfoProto) -> list[int]:
    """With 0 for a size that is left open."""
    return [max(dimension.dim_value, 0) for dimension in one.type.tensor_type.shape.dim]


def _input_shape(source: Source, one: ValueInfoProto, batched: bool) -> tuple[int, ...]:
    place, sizes = f"input {one.name!r}", _sizes(one)
    if one.type.tensor_type.elem_type != TensorProto.FLOAT:
        raise InputError(source.path, "it is not float32", _EXPORT, place)
    if not one.type.tensor_type.HasField("shape") or 0 in sizes[1:]:
        remedy = "Export it with every size fixed, except the first (the batch)."
        raise InputError(source.path, "its size is left open", remedy, place)
    return (1, *sizes[1:]) if batched or sizes[:1] == [0] else tuple(sizes)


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
