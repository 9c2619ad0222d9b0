"""Operators that make one value of many, along some axes."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from safehold_offline.model.network import Bilinear, Mean
from safehold_offline.read.onnx_operators import Call, Operator
from safehold_offline.read.onnx_tensors import Computed, Tensor, Tensors, require_small
from safehold_runtime.graph import Op

Reduction = Callable[[Tensors, Computed], Computed]  # along the last axis, which it drops
_MOST_FACTORS, _GREATEST_PRODUCT = 256, 2.0**56


def along(tensors: Tensors, how: Reduction, x: Tensor, axes: Sequence[int]) -> Computed:
    """The axes stay, each of size 1."""
    places = tensors.computed(x).places
    moved = np.moveaxis(places, axes, range(-len(axes), 0))
    rows = moved.reshape(math.prod(moved.shape[: moved.ndim - len(axes)]), -1)
    if not rows.size:
        raise ValueError("it works on an empty tensor")
    shape = np.array(places.shape, int)
    shape[list(axes)] = 1
    return Computed(how(tensors, Computed(rows)).places.reshape(shape))


def total(tensors: Tensors, x: Computed) -> Computed:
    """Either way, a term has room for as many roundings as any order of adding takes."""
    count = x.shape[-1]
    if count == 1 or x.places.size > count * count:
        return _folded(Op.ADD, tensors, x)
    return Computed(tensors.dense(x, np.ones((1, count), np.float32), shared=True).places[..., 0])


def mean(tensors: Tensors, x: Computed) -> Computed:
    result = tensors.apply(Op.DIV, total(tensors, x), x.shape[-1])
    tensors.mark(Mean)
    return result


def extreme(op: Op, tensors: Tensors, x: Computed) -> Computed:
    places = x.places
    while half := places.shape[-1] // 2:
        pairs = tensors.apply(
            op, Computed(places[..., :half]), Computed(places[..., half : 2 * half])
        )
        places = np.concatenate((pairs.places, places[..., 2 * half :]), axis=-1)
    return Computed(places[..., 0])


def below_greatest(tensors: Tensors, x: Computed) -> tuple[Computed, Computed, Computed]:
    """The greatest; each value less that; and the log of the sum of their exponentials."""
    greatest = extreme(Op.MAX, tensors, x)
    gaps = tensors.apply(Op.SUB, x, Computed(greatest.places[..., None]))
    # Neither limit changes a value. They tell the engine that exp and log are defined.
    powers = tensors.apply(Op.EXP, tensors.apply(Op.MIN, gaps, 0))
    return greatest, gaps, tensors.apply(Op.LOG, tensors.apply(Op.MAX, total(tensors, powers), 1))


def squares(tensors: Tensors, x: Tensor) -> Computed:
    value = tensors.flat(x)  # one operand twice, which the engine knows for a square
    return tensors.shaped(tensors.builder.apply(Op.MUL, value, value, exact=tensors.exact), x.shape)


def matrix_product(tensors: Tensors, a: Computed, b: Computed) -> Computed:
    """As numpy's, of two tensors that are both computed."""
    rows = np.expand_dims(np.atleast_2d(a.places), -2)
    columns = np.expand_dims(
        b.places[None] if b.places.ndim == 1 else b.places.swapaxes(-1, -2), -3
    )
    if rows.shape[-1] != columns.shape[-1]:
        raise ValueError(f"values of shape {a.shape} do not fit those of {b.shape}")
    terms = tensors.apply(Op.MUL, Computed(rows), Computed(columns))
    tensors.mark(Bilinear)
    vectors = tuple(axis for axis, x in ((-2, a), (-1, b)) if x.places.ndim == 1)
    return Computed(along(tensors, total, terms, [-1]).places[..., 0].squeeze(vectors))


def _folded(op: Op, tensors: Tensors, x: Computed) -> Computed:
    return reduce(partial(tensors.apply, op), map(Computed, np.moveaxis(x.places, -1, 0)))


def _product(tensors: Tensors, x: Computed) -> Computed:
    """It is undefined where the factors could overflow if they were taken in another order."""
    require_small(x.shape[-1], _MOST_FACTORS, "factors")
    apply = tensors.apply
    most = _folded(Op.MUL, tensors, apply(Op.MAX, apply(Op.ABS, x), 1))
    zero = apply(Op.MUL, apply(Op.SQRT, apply(Op.SUB, _GREATEST_PRODUCT, most)), 0)
    return apply(Op.ADD, _folded(Op.MUL, tensors, x), zero)


def _log_sum_exp(tensors: Tensors, x: Computed) -> Computed:
    greatest, _, rest = below_greatest(tensors, x)
    return tensors.apply(Op.ADD, greatest, rest)


def _reduce(how: Reduction, call: Call) -> Tensor:
    axes = call.whole("axes", [], 1)
    if not (axes or call.get("noop_with_empty_axes")):
        axes = list(range(len(call.x.shape)))
    result = along(call.tensors, how, call.tensors.plain(call.x), axes)
    return result if call.get("keepdims", 1) else Computed(result.places.squeeze(tuple(axes)))


def _global(how: Reduction, call: Call) -> Tensor:
    return along(call.tensors, how, call.x, range(2, len(call.x.shape)))


_REDUCTIONS: dict[str, Reduction] = {
    "L1": lambda tensors, x: total(tensors, tensors.apply(Op.ABS, x)),
    "L2": lambda tensors, x: tensors.apply(Op.SQRT, total(tensors, squares(tensors, x))),
    "LogSum": lambda tensors, x: tensors.apply(Op.LOG, total(tensors, x)),
    "LogSumExp": _log_sum_exp,
    "Max": partial(extreme, Op.MAX),
    "Mean": mean,
    "Min": partial(extreme, Op.MIN),
    "Prod": _product,
    "Sum": total,
    "SumSquare": lambda tensors, x: total(tensors, squares(tensors, x)),
}
OPERATORS: dict[str, Operator] = {
    **{f"Reduce{name}": partial(_reduce, how) for name, how in _REDUCTIONS.items()},
    "GlobalAveragePool": partial(_global, mean),
    "GlobalMaxPool": partial(_global, _REDUCTIONS["Max"]),
}
