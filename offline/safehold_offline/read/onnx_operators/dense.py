"""Matrix products, and the functions that a graph has a node for."""

from functools import partial

import numpy as np

from safehold_offline.read.onnx_operators import Call, Operator
from safehold_offline.read.onnx_tensors import (
    Computed,
    Tensor,
    Tensors,
    fixed,
)
from safehold_runtime.graph import Op


def _elementwise(op: Op, call: Call) -> Tensor:
    return call.tensors.apply(op, call.x)


def _product(tensors: Tensors, a: Tensor, b: Tensor) -> Tensor:
    stacked = any(not isinstance(x, Computed) and x.ndim > 2 for x in (a, b))
    if stacked or (
        isinstance(b, Computed) and (isinstance(a, Computed) or a.ndim < min(2, len(b.shape)))
    ):
        from safehold_offline.read.onnx_operators.reductions import matrix_product

        return matrix_product(tensors, *(tensors.computed(tensors.plain(x)) for x in (a, b)))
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
    **{
        name: partial(_elementwise, Op[name.upper()])
        for name in [
            "Abs",
            "Cos",
            "Erf",
            "Exp",
            "Log",
            "Neg",
            "Relu",
            "Sigmoid",
            "Sin",
            "Sqrt",
            "Tanh",
        ]
    },
}
