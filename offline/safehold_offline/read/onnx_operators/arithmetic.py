"""Sums, products and quotients of two tensors."""

import math
from functools import partial

import numpy as np

from safehold_offline.read.onnx_operators import Call, Operator
from safehold_offline.read.onnx_tensors import MAX_WEIGHTS, Computed, Tensor, fixed, require_small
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
        single = a.dtype == b.dtype == np.float32
        if op is Op.MUL and single and np.array_equal(a * b, a.astype(np.float64) * b):
            return np.asarray(a * b)
    if op in (Op.ADD, Op.SUB) and not isinstance(b, Computed) and not b.any():
        shape = np.broadcast_shapes(a.shape, b.shape)
        return call.tensors.move(lambda x: np.broadcast_to(x, shape), a)
    if op is Op.ADD and isinstance(b, Computed) and b.label and not fixed(a, "offset").any():
        return call.tensors.move(
            lambda x: np.broadcast_to(x, np.broadcast_shapes(a.shape, b.shape)), b
        )
    return call.tensors.add(a, b) if op is Op.ADD else call.tensors.apply(op, a, b)


OPERATORS: dict[str, Operator] = {
    name: partial(_arithmetic, Op[name.upper()]) for name in ("Add", "Sub", "Mul", "Div")
}
