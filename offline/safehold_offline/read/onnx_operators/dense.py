"""Matrix products, arithmetic and the functions that a graph has a node for."""

import math
from functools import partial

import numpy as np

from safehold_offline.read.onnx_operators import Call, Operator
from safehold_offline.read.onnx_tensors import (
    MAX_WEIGHTS,
    Computed,
    Tensor,
    Tensors,
    fixed,
    require_small,
)
from safehold_runtime.graph import Op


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


OPERATORS: dict[str, Operator] = {
    "Gemm": _gemm,
    "MatMul": lambda call: _product(call.tensors, *call.inputs),
    **{name: partial(_arithmetic, Op[name.upper()]) for name in ("Add", "Sub", "Mul", "Div")},
    **{
        name: partial(_elementwise, Op[name.upper()])
        for name in ("Abs", "Cos", "Exp", "Neg", "Relu", "Sigmoid", "Sin", "Sqrt", "Tanh")
    },
}
