"""Operators that only make constants, or move elements about."""

import math
from functools import partial

import numpy as np
from onnx import TensorProto, helper

from safehold_offline.read.onnx_operators import Call, Operator
from safehold_offline.read.onnx_tensors import (
    MAX_WEIGHTS,
    Computed,
    Tensor,
    require_small,
)


def _constant(call: Call) -> Tensor:
    ((name, value),) = call.attributes.items()
    if name.startswith("value_float"):
        return np.array(value, np.float32)
    if name == "sparse_value":
        raise ValueError("sparse constants are not supported")
    return np.asarray(value)


def _constant_of_shape(call: Call) -> Tensor:
    shape = call.whole("shape", position=0)
    require_small(math.prod(shape), MAX_WEIGHTS, "weights")
    return np.broadcast_to(np.reshape(call.get("value", np.float32(0)), ()), shape)


def _shape(call: Call) -> Tensor:
    return np.array(call.x.shape[call.get("start") : call.get("end")], np.int64)


def _cast(call: Call) -> Tensor:
    x, to = call.x, call.get("to")
    if not isinstance(x, Computed):
        return x.astype(helper.tensor_dtype_to_np_dtype(to))
    if to in (TensorProto.FLOAT, TensorProto.DOUBLE):
        return Computed(x.places)
    if (x.label and to in (TensorProto.INT32, TensorProto.INT64)) or (x.label, to) == (
        2,
        TensorProto.BOOL,
    ):
        return x
    raise ValueError(f"it casts to {TensorProto.DataType.Name(to)}, and only float32 is supported")


def _dropout(call: Call) -> Tensor:
    if call.get("training_mode", False, 2):
        raise ValueError("it is in training mode")
    return call.x


def _reshape(call: Call) -> Tensor:
    old = call.x.shape
    shape = call.whole("shape", position=1)
    if not call.get("allowzero"):
        shape = [size or old[axis] for axis, size in enumerate(shape)]
    if isinstance(call.x, Computed) and shape[:1] == [call.batch]:
        shape[0] = 1
    return call.move(lambda x: x.reshape(shape))


def flatten(call: Call) -> Tensor:
    return call.move(lambda x: x.reshape(math.prod(x.shape[: call.get("axis", 1)]), -1))


def _squeeze(call: Call) -> Tensor:
    return call.move(lambda x: x.squeeze(tuple(call.whole("axes", [], 1)) or None))


def _unsqueeze(call: Call) -> Tensor:
    return call.move(lambda x: np.expand_dims(x, tuple(call.whole("axes", position=1))))


def _expand(call: Call) -> Tensor:
    shape = np.broadcast_shapes(call.x.shape, tuple(call.whole("shape", position=1)))
    require_small(math.prod(shape), MAX_WEIGHTS, "weights")
    return call.move(lambda x: np.broadcast_to(x, shape))


def _tile(call: Call) -> Tensor:
    repeats = call.whole("repeats", position=1)
    require_small(math.prod(call.x.shape) * math.prod(repeats), MAX_WEIGHTS, "weights")
    return call.move(lambda x: np.tile(x, repeats))


def _concat(call: Call) -> Tensor:
    require_small(sum(math.prod(x.shape) for x in call.inputs), MAX_WEIGHTS, "weights")
    return call.tensors.move(lambda *xs: np.concatenate(xs, call.get("axis", 1)), *call.inputs)


def _gather(call: Call) -> Tensor:
    indices, axis = call.inputs[1], range(len(call.x.shape))[call.get("axis", 0)]
    each = math.prod(call.x.shape) // max(call.x.shape[axis], 1)
    require_small(each * math.prod(indices.shape), MAX_WEIGHTS, "weights")
    if isinstance(indices, Computed):
        from safehold_offline.read.onnx_operators.choices import chosen

        options = np.moveaxis(call.tensors.computed(call.tensors.plain(call.x)).places, axis, 0)
        options = np.expand_dims(options, tuple(range(axis + 1, axis + 1 + len(indices.shape))))
        index = indices.places.reshape(indices.shape + (1,) * (len(call.x.shape) - 1 - axis))
        return chosen(call.tensors, Computed(options), Computed(index, indices.label))
    return call.move(lambda x: np.take(x, indices, axis))


def _slice(call: Call) -> Tensor:
    starts, ends = call.whole("starts", position=1), call.whole("ends", position=2)
    axes = call.whole("axes", range(len(starts)), 3)
    steps = call.whole("steps", [1] * len(starts), 4)
    slices = [slice(None)] * len(call.x.shape)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        slices[axis] = slice(max(start, -call.x.shape[axis]), end, step)
    return call.move(lambda x: x[tuple(slices)])


def _split(call: Call) -> list[Tensor]:
    axis = call.get("axis", 0)
    length = call.x.shape[axis]
    sizes = call.whole("split", [math.ceil(length / call.outputs)] * call.outputs, 1)
    parts = np.split(np.arange(length), np.cumsum(sizes)[:-1])
    return [call.move(partial(np.take, indices=part, axis=axis)) for part in parts]


OPERATORS: dict[str, Operator] = {
    "Cast": _cast,
    "Concat": _concat,
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Dropout": _dropout,
    "Expand": _expand,
    "Flatten": flatten,
    "Gather": _gather,
    "Identity": lambda call: call.x,
    "Reshape": _reshape,
    "Shape": _shape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": lambda call: call.move(lambda x: x.transpose(call.get("perm"))),
    "Unsqueeze": _unsqueeze,
    "ai.onnx.ml.ZipMap": lambda call: call.x,
}
