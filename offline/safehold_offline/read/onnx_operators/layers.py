"""Operators that take several nodes: activations, normalisations and a classifier's tail."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from safehold_offline.model.builder import Value
from safehold_offline.read.onnx_operators import Call, Operator
from safehold_offline.read.onnx_operators.shapes import flatten
from safehold_offline.read.onnx_tensors import (
    Computed,
    Tensor,
    Tensors,
    floats,
)
from safehold_runtime.graph import Op

_LARGEST = float(np.finfo(np.float32).max)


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


def _along(
    tensors: Tensors, name: str, axis: int, how: Callable[[Value], Value], x: Tensor
) -> Computed:
    """A function of a vector, applied to each vector along an axis."""
    places = np.moveaxis(tensors.computed(x).places, axis, -1)
    rows = places.reshape(-1, places.shape[-1])
    results = [tensors.shaped(how(tensors.flat(Computed(row))), [-1]).places for row in rows]
    if len(rows) == 1:
        tensors.tails.append((name, Computed(rows[0]), Computed(results[0])))
    return Computed(np.moveaxis(np.reshape(results, (*places.shape[:-1], -1)), -1, axis))


def _softmax(call: Call) -> Tensor:
    builder = call.tensors.builder
    apply = partial(builder.apply, exact=False)

    def softmax(x: Value) -> Value:
        powers = apply(Op.EXP, apply(Op.SUB, x, builder.largest(x, exact=False)))
        return apply(Op.DIV, powers, builder.dense(powers, np.ones(len(x)), exact=False))

    if call.opset >= 13:
        return _along(call.tensors, "Softmax", call.get("axis", -1), softmax, call.x)
    flat = _along(call.tensors, "Softmax", 1, softmax, flatten(call))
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

    places = _along(call.tensors, "ArgMax", axis, arg_max, call.x).places
    return Computed(places if call.get("keepdims", 1) else places.squeeze(axis), label=True)


OPERATORS: dict[str, Operator] = {
    "ArgMax": _arg_max,
    "BatchNormalization": _batch_normalization,
    "Clip": _clip,
    "Conv": _conv,
    "Elu": _elu,
    "Greater": partial(_compare, Op.LESS, -1),
    "GreaterOrEqual": partial(_compare, Op.LESS_EQUAL, -1),
    "HardSigmoid": _hard_sigmoid,
    "LeakyRelu": _leaky_relu,
    "Less": partial(_compare, Op.LESS, 1),
    "LessOrEqual": partial(_compare, Op.LESS_EQUAL, 1),
    "Max": partial(_fold, Op.MAX),
    "Min": partial(_fold, Op.MIN),
    "Pow": _power,
    "PRelu": _leaky_relu,
    "Softmax": _softmax,
    "Sum": partial(_fold, Op.ADD),
    "Where": _where,
    "ai.onnx.ml.Scaler": _scaler,
}
