"""Elementwise operators that take several nodes."""

import math
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from safehold_offline.read.onnx_operators import Call, Operator
from safehold_offline.read.onnx_tensors import Computed, Tensor, Tensors
from safehold_runtime.graph import Op

_LARGEST = float(np.finfo(np.float32).max)
_MOST_FACTORS = 32  # of a whole power


def _fold(op: Op, call: Call) -> Tensor:
    return reduce(partial(call.tensors.apply, op), call.inputs[1:], call.x)


def _mean(call: Call) -> Tensor:
    return call.tensors.apply(Op.DIV, _fold(Op.ADD, call), len(call.inputs))


def _power(call: Call) -> Tensor:
    tensors, (x, exponent) = call.tensors, call.inputs
    if isinstance(exponent, Computed):
        return tensors.apply(Op.EXP, tensors.apply(Op.MUL, tensors.apply(Op.LOG, x), exponent))
    if exponent.size == 1 and exponent.ndim <= len(x.shape):
        return _raised(tensors, x, exponent.item())
    places, exponents = np.broadcast_arrays(tensors.computed(tensors.plain(x)).places, exponent)
    results = np.zeros(places.shape, np.int64)
    for one in np.unique(exponents).tolist():
        results[exponents == one] = _raised(tensors, Computed(places[exponents == one]), one).places
    return Computed(results)


def _raised(tensors: Tensors, x: Tensor, exponent: float) -> Computed:
    apply = tensors.apply
    if exponent == 0:
        return apply(Op.ADD, apply(Op.MUL, x, 0), 1)
    if exponent < 0:
        return apply(Op.DIV, 1, _raised(tensors, x, -exponent))
    if exponent == 0.5:
        return apply(Op.SQRT, x)
    if exponent % 1 == 0 and exponent <= _MOST_FACTORS:
        return tensors.computed(reduce(partial(apply, Op.MUL), [tensors.plain(x)] * int(exponent)))
    # The root is 0 at 0, and undefined below it.
    positive = apply(Op.LESS, 0, x)
    logarithm = apply(Op.LOG, apply(Op.WHERE, positive, x, 1))
    scaled = apply(Op.MUL, logarithm, np.array(exponent, float if tensors.exact else np.float32))
    return apply(Op.WHERE, positive, apply(Op.EXP, scaled), apply(Op.SQRT, x))


def _clip(call: Call) -> Tensor:
    x = call.x
    for op, name, position, none in ((Op.MAX, "min", 1, -_LARGEST), (Op.MIN, "max", 2, _LARGEST)):
        limit = call.get(name, none, position)
        limit = np.reshape(np.float32(limit) if isinstance(limit, float) else limit, ())
        if limit == 0 and op is Op.MAX:
            x = call.tensors.apply(Op.RELU, x)
        elif limit != none * math.inf and (limit != none or limit.dtype != np.float32):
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


def _selu(call: Call) -> Tensor:
    inner = replace(call, attributes={"alpha": call.get("alpha", 1.6732631921768188)})
    return call.tensors.apply(Op.MUL, _elu(inner), call.get("gamma", 1.0507010221481323))


def _celu(call: Call) -> Tensor:
    apply, alpha = call.tensors.apply, call.get("alpha", 1.0)
    below = apply(Op.SUB, apply(Op.EXP, apply(Op.DIV, apply(Op.MIN, call.x, 0), alpha)), 1)
    return apply(Op.ADD, apply(Op.RELU, call.x), apply(Op.MUL, below, alpha))


def _hard_swish(call: Call) -> Tensor:
    return call.tensors.apply(
        Op.MUL, call.x, _hard_sigmoid(replace(call, attributes={"alpha": 1 / 6}))
    )


def _swish(call: Call) -> Tensor:
    apply = call.tensors.apply
    return apply(Op.MUL, call.x, apply(Op.SIGMOID, apply(Op.MUL, call.x, call.get("alpha", 1.0))))


def _softplus(call: Call) -> Tensor:
    """In the form that cannot overflow."""
    apply = call.tensors.apply
    small = apply(Op.EXP, apply(Op.NEG, apply(Op.ABS, call.x)))
    return apply(Op.ADD, apply(Op.RELU, call.x), apply(Op.LOG, apply(Op.ADD, small, 1)))


def _mish(call: Call) -> Tensor:
    return call.tensors.apply(Op.MUL, call.x, call.tensors.apply(Op.TANH, _softplus(call)))


def _softsign(call: Call) -> Tensor:
    apply = call.tensors.apply
    return apply(Op.DIV, call.x, apply(Op.ADD, apply(Op.ABS, call.x), 1))


def _gelu(call: Call) -> Tensor:
    """With the constants of the operator's own definition."""
    apply, x = call.tensors.apply, call.x
    if call.get("approximate", b"none") == b"tanh":
        inner = apply(Op.ADD, x, apply(Op.MUL, _raised(call.tensors, x, 3), 0.044715))
        step = apply(Op.TANH, apply(Op.MUL, inner, apply(Op.SQRT, 2 / math.pi)))
    else:
        step = apply(Op.ERF, apply(Op.DIV, x, apply(Op.SQRT, 2)))
    return apply(Op.MUL, x, apply(Op.MUL, apply(Op.ADD, step, 1), 0.5))


OPERATORS: dict[str, Operator] = {
    "Celu": _celu,
    "Clip": _clip,
    "Elu": _elu,
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _hard_swish,
    "LeakyRelu": _leaky_relu,
    "Max": partial(_fold, Op.MAX),
    "Mean": _mean,
    "Min": partial(_fold, Op.MIN),
    "Mish": _mish,
    "Pow": _power,
    "PRelu": _leaky_relu,
    "Reciprocal": lambda call: call.tensors.apply(Op.DIV, 1, call.x),
    "Selu": _selu,
    "Softplus": _softplus,
    "Softsign": _softsign,
    "Sum": partial(_fold, Op.ADD),
    "Swish": _swish,
}
