"""Normalisations, and a classifier's tail."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from safehold_offline.model.builder import Value
from safehold_offline.read.onnx_operators import Call, Operator
from safehold_offline.read.onnx_operators.reductions import along, below_greatest, mean, squares
from safehold_offline.read.onnx_operators.shapes import flatten
from safehold_offline.read.onnx_tensors import (
    Computed,
    Tensor,
    Tensors,
)
from safehold_runtime.graph import Op


def _batch_normalization(call: Call) -> Tensor:
    if call.get("training_mode"):
        raise ValueError("it is in training mode")
    apply = call.tensors.apply
    by_channel = (-1,) + (1,) * (len(call.x.shape) - 2)
    scale, bias, centre, variance = (
        call.tensors.floats(x, "weights").reshape(by_channel) for x in call.inputs[1:]
    )
    deviation = apply(Op.SQRT, apply(Op.ADD, variance, call.get("epsilon", 1e-5)))
    normal = apply(Op.DIV, apply(Op.SUB, call.x, centre), deviation)
    return apply(Op.ADD, apply(Op.MUL, normal, scale), bias)


def _scaler(call: Call) -> Tensor:
    offset, scale = (np.array(call.attributes[name], np.float32) for name in ("offset", "scale"))
    return call.tensors.apply(Op.MUL, call.tensors.apply(Op.SUB, call.x, offset), scale)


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
    apply = partial(builder.apply, exact=call.tensors.exact)

    def softmax(x: Value) -> Value:
        powers = apply(Op.EXP, apply(Op.SUB, x, builder.largest(x, exact=call.tensors.exact)))
        return apply(
            Op.DIV, powers, builder.dense(powers, np.ones(len(x)), exact=call.tensors.exact)
        )

    if call.opset >= 13:
        return _along(call.tensors, "Softmax", call.get("axis", -1), softmax, call.x)
    flat = _along(call.tensors, "Softmax", 1, softmax, flatten(call))
    return Computed(flat.places.reshape(call.x.shape))


def _arg_max(call: Call) -> Tensor:
    builder, axis = call.tensors.builder, call.get("axis", 0)
    apply = partial(builder.apply, exact=call.tensors.exact)
    beats = Op.LESS_EQUAL if call.get("select_last_index") else Op.LESS

    def arg_max(x: Value) -> Value:
        best, index = x[0], builder.constant(0, exact=call.tensors.exact)
        for position in range(1, len(x)):
            rival = builder.gather([x], [position])
            index = apply(Op.WHERE, apply(beats, best, rival), position, index)
            best = apply(Op.MAX, best, rival)
            call.tensors.shaped(index, [1])  # counts the new nodes against the limits
        return index

    places = _along(call.tensors, "ArgMax", axis, arg_max, call.x).places
    return Computed(places if call.get("keepdims", 1) else places.squeeze(axis), call.x.shape[axis])


def _arg_min(call: Call) -> Tensor:
    return _arg_max(replace(call, inputs=[call.tensors.apply(Op.NEG, call.x)]))


def _log_softmax(call: Call) -> Tensor:
    tensors, old = call.tensors, call.opset < 13
    axis = 1 if old else call.get("axis", -1)
    rows = np.moveaxis(tensors.computed(flatten(call) if old else call.x).places, axis, -1)
    _, gaps, rest = below_greatest(tensors, Computed(rows))
    result = tensors.apply(Op.SUB, gaps, Computed(rest.places[..., None]))
    return Computed(np.moveaxis(result.places, -1, axis).reshape(call.x.shape))


def _normalization(call: Call, *, centred: bool) -> Tensor:
    tensors, x, apply = call.tensors, call.x, call.tensors.apply
    axes = range(len(x.shape))[call.get("axis", -1) :]
    if centred:
        x = apply(Op.SUB, x, along(tensors, mean, x, axes))
    variance = along(tensors, mean, squares(tensors, x), axes)
    deviation = apply(Op.SQRT, apply(Op.ADD, variance, call.get("epsilon", 1e-5)))
    result, bias = (
        apply(Op.MUL, apply(Op.DIV, x, deviation), call.inputs[1]),
        [*call.inputs, None][2],
    )
    return result if bias is None else apply(Op.ADD, result, bias)


OPERATORS: dict[str, Operator] = {
    "ArgMax": _arg_max,
    "ArgMin": _arg_min,
    "BatchNormalization": _batch_normalization,
    "LayerNormalization": partial(_normalization, centred=True),
    "LogSoftmax": _log_softmax,
    "RMSNormalization": partial(_normalization, centred=False),
    "Softmax": _softmax,
    "ai.onnx.ml.Scaler": _scaler,
}
