"""Comparisons, logic, and choices by a value that the network works out."""

from functools import partial, reduce

import numpy as np

from safehold_offline.read.onnx_operators import Call, Operator
from safehold_offline.read.onnx_tensors import Computed, Tensor, Tensors
from safehold_runtime.graph import Op


def _number(tensors: Tensors, x: Tensor) -> Computed:
    """A truth or a whole number, as the float32 that stands for it."""
    if not isinstance(x, Computed) and x.dtype.kind in "biu":
        if np.abs(x.astype(float)).max(initial=0) > 2**24:
            raise ValueError("it has a whole number that float32 cannot hold")
        x = x.astype(np.float32)
    return Computed(tensors.computed(x).places)


def _compare(op: Op, order: int, call: Call) -> Computed:
    operands = [_number(call.tensors, x) for x in call.inputs[::order]]
    return Computed(call.tensors.apply(op, *operands).places, label=2)


def _equal(call: Call) -> Tensor:
    both = (Computed(_compare(Op.LESS_EQUAL, order, call).places) for order in (1, -1))
    return Computed(call.tensors.apply(Op.MIN, *both).places, label=2)


def _not(call: Call) -> Tensor:
    return Computed(call.tensors.apply(Op.SUB, 1, _number(call.tensors, call.x)).places, label=2)


def _sign(call: Call) -> Tensor:
    apply = call.tensors.apply
    return apply(Op.SUB, apply(Op.LESS, 0, call.x), apply(Op.LESS, call.x, 0))


def _where(call: Call) -> Tensor:
    condition, a, b = call.inputs
    return call.tensors.apply(Op.WHERE, _number(call.tensors, condition), a, b)


def chosen(tensors: Tensors, options: Computed, index: Computed) -> Computed:
    """The first axis of `options` lists them."""
    if not 0 < index.label <= len(options.places):
        raise ValueError("its indices may be past the end of what they choose from")
    apply, number = tensors.apply, Computed(index.places)

    def or_later(so_far: Computed, n: int) -> Computed:
        return apply(Op.WHERE, apply(Op.LESS, n - 0.5, number), Computed(options.places[n]), so_far)

    found = reduce(or_later, range(1, len(options.places)), Computed(options.places[0]))
    return Computed(np.broadcast_to(found.places, np.broadcast_shapes(found.shape, index.shape)))


def _gather_elements(call: Call) -> Tensor:
    tensors, indices, axis = call.tensors, call.inputs[1], call.get("axis", 0)
    within = [slice(size) for size in indices.shape]
    within[axis] = slice(None)
    x = call.move(lambda x: x[tuple(within)])
    if not isinstance(indices, Computed):
        return tensors.move(partial(np.take_along_axis, indices=indices, axis=axis), x)
    options = np.moveaxis(tensors.computed(tensors.plain(x)).places, axis, 0)
    return chosen(tensors, Computed(np.expand_dims(options, axis + (axis >= 0))), indices)


OPERATORS: dict[str, Operator] = {
    "And": partial(_compare, Op.MIN, 1),
    "Equal": _equal,
    "GatherElements": _gather_elements,
    "Greater": partial(_compare, Op.LESS, -1),
    "GreaterOrEqual": partial(_compare, Op.LESS_EQUAL, -1),
    "Less": partial(_compare, Op.LESS, 1),
    "LessOrEqual": partial(_compare, Op.LESS_EQUAL, 1),
    "Not": _not,
    "Or": partial(_compare, Op.MAX, 1),
    "Sign": _sign,
    "Where": _where,
}
