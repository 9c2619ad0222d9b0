"""What each supported ONNX operator means, one float32 step for each step of its definition."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from safehold_offline.model.builder import Value
from safehold_offline.read.onnx_tensors import (
    MAX_WEIGHTS,
    Array,
    Computed,
    Tensor,
    Tensors,
    fixed,
    floats,
    require_small,
)
from safehold_runtime.graph import Op

_LARGEST = float(np.finfo(np.float32).max)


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
    if to == TensorProto.FLOAT:
        return Computed(x.places)
    if x.label and to in (TensorProto.INT32, TensorProto.INT64):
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


def _flatten(call: Call) -> Tensor:
    return call.move(lambda x: x.reshape(math.prod(x.shape[: call.get("axis", 1)]), -1))


def _squeeze(call: Call) -> Tensor:
    return call.move(lambda x: x.squeeze(tuple(call.whole("axes", [], 1)) or None))


def _unsqueeze(call: Call) -> Tensor:
    return call.move(lambda x: np.expand_dims(x, tuple(call.whole("axes", position=1))))


def _expand(call: Call) -> Tensor:
    shape = np.broadcast_shapes(call.x.shape, tuple(call.whole("shape", position=1)))
    require_small(math.prod(shape), MAX_WEIGHTS, "weights")
    return call.move(lambda x: np.broadcast_to(x, shape))


def _concat(call: Call) -> Tensor:
    require_small(sum(math.prod(x.shape) for x in call.inputs), MAX_WEIGHTS, "weights")
    return call.tensors.move(lambda *xs: np.concatenate(xs, call.get("axis", 1)), *call.inputs)


def _gather(call: Call) -> Tensor:
    indices, axis = call.get("indices", position=1), call.get("axis", 0)
    each = math.prod(call.x.shape) // max(call.x.shape[axis], 1)
    require_small(each * indices.size, MAX_WEIGHTS, "weights")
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


def _arithmetic(op: Op, call: Call) -> Tensor:
    a, b = call.inputs
    if call.opset < 7 and "axis" in call.attributes:
        padding = len(a.shape) - len(b.shape) - call.get("axis")
        b = call.tensors.move(lambda x: x.reshape(x.shape + (1,) * padding), b)
    if not isinstance(a, Computed) and not isinstance(b, Computed):
        require_small(math.prod(np.broadcast_shapes(a.shape, b.shape)), MAX_WEIGHTS, "weights")
        if a.dtype.kind == b.dtype.kind == "i":  # working out a shape
            quotient = np.sign(a * b) * (abs(a) // abs(b))
            return np.asarray({Op.ADD: a + b, Op.SUB: a - b, Op.MUL: a * b, Op.DIV: quotient}[op])
        # Such as a pruning mask. Products of float32 numbers are exact in float64.
        if op is Op.MUL and np.array_equal(a * b, a.astype(np.float64) * b):
            return np.asarray(a * b)
    if op in (Op.ADD, Op.SUB) and not isinstance(b, Computed) and not b.any():
        shape = np.broadcast_shapes(a.shape, b.shape)
        return call.tensors.move(lambda x: np.broadcast_to(x, shape), a)
    return call.tensors.add(a, b) if op is Op.ADD else call.tensors.apply(op, a, b)


def _elementwise(op: Op, call: Call) -> Tensor:
    return call.tensors.apply(op, call.x)


def _fold(op: Op, call: Call) -> Tensor:
    return reduce(partial(call.tensors.apply, op), call.inputs[1:], call.x)


def _compare(op: Op, order: int, call: Call) -> Tensor:
    return Computed(call.tensors.apply(op, *call.inputs[::order]).places, label=True)


def _where(call: Call) -> Tensor:
    condition, a, b = call.inputs
    truth = condition if isinstance(condition, Computed) else condition.astype(np.float32)
    return call.tensors.apply(Op.WHERE, Computed(call.tensors.computed(truth).places), a, b)


def _power(call: Call) -> Tensor:
    if not np.array_equal(np.ravel(call.get("exponent", position=1)), [2]):
        raise ValueError("only squares are supported")
    return call.tensors.apply(Op.MUL, call.x, call.x)


def _clip(call: Call) -> Tensor:
    x = call.x
    for op, name, position, none in ((Op.MAX, "min", 1, -_LARGEST), (Op.MIN, "max", 2, _LARGEST)):
        limit = np.asarray(call.get(name, none, position)).item()
        if limit == 0 and op is Op.MAX:
            x = call.tensors.apply(Op.RELU, x)
        elif limit not in (none, none * math.inf):
            x = call.tensors.apply(op, x, limit)
    return x


def _leaky_relu(call: Call) -> Tensor:
    # One of the two terms is always zero, so their sum is not rounded.
    apply = call.tensors.apply
    below = apply(Op.MUL, apply(Op.MIN, call.x, 0), call.get("alpha", 0.01, 1))
    return apply(Op.ADD, apply(Op.RELU, call.x), below)


def _elu(call: Call) -> Tensor:
    apply = call.tensors.apply
    below = apply(Op.SUB, apply(Op.EXP, apply(Op.MIN, call.x, 0)), 1)
    return apply(Op.ADD, apply(Op.RELU, call.x), apply(Op.MUL, below, call.get("alpha", 1.0)))


def _hard_sigmoid(call: Call) -> Tensor:
    apply = call.tensors.apply
    line = apply(Op.ADD, apply(Op.MUL, call.x, call.get("alpha", 0.2)), call.get("beta", 0.5))
    return apply(Op.MIN, apply(Op.RELU, line), 1)


def _batch_normalization(call: Call) -> Tensor:
    if call.get("training_mode"):
        raise ValueError("it is in training mode")
    apply = call.tensors.apply
    by_channel = (-1,) + (1,) * (len(call.x.shape) - 2)
    scale, bias, mean, variance = (
        floats(x, "weights").reshape(by_channel) for x in call.inputs[1:]
    )
    deviation = apply(Op.SQRT, apply(Op.ADD, variance, call.get("epsilon", 1e-5)))
    normal = apply(Op.DIV, apply(Op.SUB, call.x, mean), deviation)
    return apply(Op.ADD, apply(Op.MUL, normal, scale), bias)


def _scaler(call: Call) -> Tensor:
    offset, scale = (np.array(call.attributes[name], np.float32) for name in ("offset", "scale"))
    return call.tensors.apply(Op.MUL, call.tensors.apply(Op.SUB, call.x, offset), scale)


def _product(tensors: Tensors, a: Tensor, b: Tensor) -> Tensor:
    if not isinstance(b, Computed):
        if b.ndim == 1:
            return tensors.move(lambda x: x[..., 0], tensors.dense(a, b[None]))
        return tensors.dense(a, b.T)
    weights = fixed(a, "weights")
    if len(b.shape) == 1:
        result = tensors.dense(b, np.atleast_2d(weights))
        return tensors.move(lambda x: x.reshape(weights.shape[:-1]), result)
    swap = partial(tensors.move, lambda x: x.swapaxes(-1, -2))
    return swap(tensors.dense(swap(b), weights))


def _gemm(call: Call) -> Tensor:
    tensors = call.tensors
    a, b = (
        tensors.move(np.transpose, x) if call.get(flag) else x
        for x, flag in zip(call.inputs[:2], ("transA", "transB"), strict=True)
    )
    result = _product(tensors, a, b)
    if call.get("alpha", 1) != 1:
        result = tensors.apply(Op.MUL, result, call.get("alpha"))
    bias = [*call.inputs, None][2]
    if bias is None:
        return result
    if call.get("beta", 1) != 1:
        bias = tensors.apply(Op.MUL, bias, call.get("beta"))
    return tensors.add(result, bias)


def _conv(call: Call) -> Tensor:
    kernel = call.get("weights", position=1)
    if (
        kernel.shape[1:] != call.x.shape[1:]
        or any(call.get("pads", []))
        or set(call.get("dilations", [])) - {1}
        or (call.get("auto_pad", b"").startswith(b"SAME") and set(kernel.shape[2:]) != {1})
    ):
        raise ValueError("a convolution is supported only if it covers its whole input, unpadded")
    rows = call.move(lambda x: x.reshape(len(x), -1))
    result = call.tensors.dense(rows, kernel.reshape(len(kernel), -1), call.get("bias", None, 2))
    return Computed(result.places.reshape(result.shape + (1,) * (kernel.ndim - 2)))


def _softmax(call: Call) -> Tensor:
    builder = call.tensors.builder
    apply = partial(builder.apply, exact=False)

    def softmax(x: Value) -> Value:
        powers = apply(Op.EXP, apply(Op.SUB, x, builder.largest(x, exact=False)))
        return apply(Op.DIV, powers, builder.dense(powers, np.ones(len(x)), exact=False))

    if call.opset >= 13:
        return call.tensors.along("Softmax", call.get("axis", -1), softmax, call.x)
    flat = call.tensors.along("Softmax", 1, softmax, _flatten(call))
    return Computed(flat.places.reshape(call.x.shape))


def _arg_max(call: Call) -> Tensor:
    builder, axis = call.tensors.builder, call.get("axis", 0)
    apply = partial(builder.apply, exact=False)
    beats = Op.LESS_EQUAL if call.get("select_last_index") else Op.LESS

    def arg_max(x: Value) -> Value:
        best, index = x[0], builder.constant(0, exact=False)
        for position in range(1, len(x)):
            rival = builder.gather([x], [position])
            index = apply(Op.WHERE, apply(beats, best, rival), position, index)
            best = apply(Op.MAX, best, rival)
            call.tensors.shaped(index, [1])  # counts the new nodes against the limits
        return index

    places = call.tensors.along("ArgMax", axis, arg_max, call.x).places
    return Computed(places if call.get("keepdims", 1) else places.squeeze(axis), label=True)


Operator = Callable[[Call], Tensor | list[Tensor]]

OPERATORS: dict[str, Operator] = {
    "ArgMax": _arg_max,
    "BatchNormalization": _batch_normalization,
    "Cast": _cast,
    "Clip": _clip,
    "Concat": _concat,
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Conv": _conv,
    "Dropout": _dropout,
    "Elu": _elu,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "Gemm": _gemm,
    "Greater": partial(_compare, Op.LESS, -1),
    "GreaterOrEqual": partial(_compare, Op.LESS_EQUAL, -1),
    "HardSigmoid": _hard_sigmoid,
    "Identity": lambda call: call.x,
    "LeakyRelu": _leaky_relu,
    "Less": partial(_compare, Op.LESS, 1),
    "LessOrEqual": partial(_compare, Op.LESS_EQUAL, 1),
    "MatMul": lambda call: _product(call.tensors, *call.inputs),
    "Max": partial(_fold, Op.MAX),
    "Min": partial(_fold, Op.MIN),
    "Pow": _power,
    "PRelu": _leaky_relu,
    "Reshape": _reshape,
    "Shape": _shape,
    "Slice": _slice,
    "Softmax": _softmax,
    "Split": _split,
    "Squeeze": _squeeze,
    "Sum": partial(_fold, Op.ADD),
    "Transpose": lambda call: call.move(lambda x: x.transpose(call.get("perm"))),
    "Unsqueeze": _unsqueeze,
    "Where": _where,
    "ai.onnx.ml.Scaler": _scaler,
    "ai.onnx.ml.ZipMap": lambda call: call.x,
    **{name: partial(_arithmetic, Op[name.upper()]) for name in ("Add", "Sub", "Mul", "Div")},
    **{
        name: partial(_elementwise, Op[name.upper()])
        for name in ("Abs", "Cos", "Exp", "Neg", "Relu", "Sigmoid", "Sin", "Sqrt", "Tanh")
    },
}
