"""Opens an ONNX file, and finds its inputs and outputs."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, ValueInfoProto

from safehold_offline.read.onnx_tensors import MAX_NODES
from safehold_offline.read.sources import Source
from safehold_runtime.errors import InputError

MAX_ONNX_BYTES = 1 << 27  # the file, and again its external data

EXPORT = "Export a float32 network, in evaluation mode (see docs/onnx.md)."
_COPY = "Copy or export it again."
_FLOATS = TensorProto.FLOAT, TensorProto.DOUBLE
_LIFTED = re.compile(r".*/(Sub/y|Sqrt/x):0")  # as tf2onnx names a Normalization layer's statistics

Outputs = str | Sequence[str] | None  # by name; or all that hold floats


@dataclass(frozen=True)
class Model:
    """A file's content with its external data in place, and how we lay it out flat."""

    proto: ModelProto
    inputs: dict[str, tuple[int, ...]]  # the shape of each, for one sample
    outputs: tuple[str, ...]
    batch: int  # the samples that the file insists on taking at once
    doubles: frozenset[str]  # the inputs that are float64

    @property
    def floats(self) -> dict[str, bool]:
        """For each output of the file, whether it holds floats."""
        return {one.name: _holds_floats(one) for one in self.proto.graph.output}

    @property
    def opset(self) -> int:
        return int(next(o.version for o in self.proto.opset_import if o.domain in ("", "ai.onnx")))


def load_model(source: Source, output: Outputs = None) -> Model:
    """With all of its outputs, or only those named."""
    try:
        proto = ModelProto.FromString(source.read(MAX_ONNX_BYTES))
    except (DecodeError, UnicodeDecodeError) as error:
        raise InputError(source.path, "is not an ONNX file, or is cut short", _COPY) from error
    graph = proto.graph
    if not (graph.output and any(o.domain in ("", "ai.onnx") for o in proto.opset_import)):
        raise InputError(source.path, "is not an ONNX file, or is cut short", _COPY)
    if len(graph.node) > MAX_NODES:
        raise InputError(source.path, f"is past the limit of {MAX_NODES:,} steps", EXPORT)
    tensors = [*graph.initializer, *(a.t for node in graph.node for a in node.attribute)]
    if external := [one for one in tensors if one.data_location == TensorProto.EXTERNAL]:
        from safehold_offline.read.onnx_external import fetch_all

        fetch_all(source, external, MAX_ONNX_BYTES)
    stored = {tensor.name for tensor in graph.initializer}
    inputs = [one for one in graph.input if one.name not in stored]
    if not inputs or len({one.name for one in inputs}) < len(inputs):
        raise InputError(source.path, "has no input, or two of one name", EXPORT)
    # Classifiers from scikit-learn give a label and then the scores that it came from.
    outputs = [one for one in graph.output if _holds_floats(one)] or list(graph.output)
    leading = {_sizes(one)[0] if _sizes(one) else 0 for one in inputs + outputs}
    batched = len(leading) == 1 and all(len(_sizes(one)) > 1 for one in inputs)
    if max(leading) > 1 and any(node.op_type in ("GRU", "LSTM", "RNN") for node in graph.node):
        batched = False  # the first axis may well be time
    batch = max(1, *leading) if batched else 1
    shapes = {one.name: _input_shape(source, one, batched) for one in inputs}
    doubles = frozenset(
        x.name for x in inputs if x.type.tensor_type.elem_type == TensorProto.DOUBLE
    )
    chosen = (output,) if isinstance(output, str) else tuple(output or (x.name for x in outputs))
    return Model(proto, shapes, chosen, batch, doubles)


def _holds_floats(one: ValueInfoProto) -> bool:
    return one.type.tensor_type.elem_type in _FLOATS or one.type.HasField("sequence_type")


def _sizes(one: ValueInfoProto) -> list[int]:
    """With 0 for a size that is left open."""
    return [max(dimension.dim_value, 0) for dimension in one.type.tensor_type.shape.dim]


def _input_shape(source: Source, one: ValueInfoProto, batched: bool) -> tuple[int, ...]:
    place, sizes = f"input {one.name!r}", _sizes(one)
    if one.type.tensor_type.elem_type not in _FLOATS:
        raise InputError(source.path, "it is not float32", EXPORT, place)
    if not one.type.tensor_type.HasField("shape") or 0 in sizes[1:]:
        remedy = "Export it with every size fixed, except the first (the batch)."
        raise InputError(source.path, "its size is left open", remedy, place)
    return (1, *sizes[1:]) if batched or sizes[:1] == [0] else tuple(sizes)


def output_named(model: Model, given: int | str) -> str | None:
    """By its name, or by its number from 1."""
    every = [one.name for one in model.proto.graph.output]
    numbered = {str(n): name for n, name in enumerate(every, 1)}
    return given if isinstance(given, str) and given in every else numbered.get(str(given))


def require_own_inputs(source: Source, stated: int) -> None:
    """For a user who has stated fewer inputs than the file has: that may be tf2onnx's doing."""
    inputs = load_model(source).inputs
    lifted = [name for name in inputs if _LIFTED.fullmatch(name)]
    if lifted and stated <= sum(math.prod(inputs[x]) for x in inputs if x not in lifted):
        problem = (
            "tf2onnx has made inputs of a Normalization layer's mean and variance, and left "
            f"their values out: {', '.join(lifted)}"
        )
        remedy = "Replace that layer by a Rescaling with the same numbers, and export it again."
        raise InputError(source.path, problem, remedy)
