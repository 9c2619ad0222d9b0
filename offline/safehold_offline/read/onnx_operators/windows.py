"""Convolutions, pooling and padding, over any number of axes."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from safehold_offline.read.onnx_operators import Call, Operator
from safehold_offline.read.onnx_operators.reductions import extreme, total
from safehold_offline.read.onnx_tensors import MAX_VALUES, Array, Computed, Tensor, require_small
from safehold_runtime.graph import Op

_PADDING, _BEYOND = -1, -2  # what `ceil_mode` adds is beyond the padding too


def _along_axis(call: Call, axis: int, kernel: int) -> Array:
    """By window and element, where that is along one of the axes after the channels."""
    count, size = len(call.x.shape) - 2, call.x.shape[2 + axis]
    stride, dilation = (call.whole(name, [1] * count)[axis] for name in ("strides", "dilations"))
    before, after = call.whole("pads", [0] * 2 * count)[axis::count]
    reach, auto = (kernel - 1) * dilation + 1, call.get("auto_pad", b"NOTSET")
    if min(stride, dilation, kernel) < 1 or min(before, after) < 0:
        raise ValueError(
            "its strides, dilations and kernel must be positive, and its pads not negative"
        )
    if auto in (b"SAME_UPPER", b"SAME_LOWER"):
        needed = max(0, (math.ceil(size / stride) - 1) * stride + reach - size)
        before = (needed + (auto == b"SAME_LOWER")) // 2
        after = needed - before
    room = before + size + after - reach
    windows = (room + (stride - 1) * bool(call.get("ceil_mode"))) // stride + 1
    if call.get("ceil_mode") and (windows - 1) * stride >= before + size:
        windows -= 1
    if windows < 1:
        raise ValueError("its kernel is larger than its input")
    require_small(windows * kernel, MAX_VALUES, "values")
    at = np.arange(windows)[:, None] * stride + np.arange(kernel) * dilation - before
    return np.where(at >= size + after, _BEYOND, np.where((at < 0) | (at >= size), _PADDING, at))


def _windows(call: Call, kernel: Sequence[int]) -> Array:
    """By each axis's window and then by element, where that is in a channel laid out flat."""
    if len(kernel) != len(call.x.shape) - 2 or not kernel:
        raise ValueError(f"a kernel of shape {tuple(kernel)} does not fit values of {call.x.shape}")
    axes = [_along_axis(call, *pair) for pair in enumerate(kernel)]
    require_small(
        math.prod(x.size for x in axes) * math.prod(call.x.shape[:2]), MAX_VALUES, "values"
    )
    flat = np.zeros((), int)
    for axis, at in enumerate(axes):
        shape = np.ones((2, len(axes)), int)
        shape[:, axis] = at.shape
        at = at.reshape(shape.ravel())
        least = np.minimum(flat, at)
        flat = np.where(least < 0, least, flat * call.x.shape[2 + axis] + at)
    return flat.reshape(*flat.shape[: len(axes)], -1)


def _gathered(call: Call, windows: Array) -> Array:
    """Places by sample, channel, each axis's window and element. Padding is zero."""
    places = call.tensors.computed(call.x).places.reshape(*call.x.shape[:2], -1)[
        ..., windows.clip(0)
    ]
    if (windows < 0).any():
        return np.where(windows < 0, call.tensors.computed(np.zeros((), np.float32)).places, places)
    return places


def _conv(call: Call) -> Tensor:
    kernel, bias, groups = (
        call.get("weights", position=1),
        call.get("bias", None, 2),
        call.get("group", 1),
    )
    places = np.moveaxis(_gathered(call, _windows(call, kernel.shape[2:])), 1, -2)
    if kernel.shape[1] * groups != call.x.shape[1]:
        raise ValueError(f"weights of shape {kernel.shape} do not fit values of {call.x.shape}")
    biases = [None] * groups if bias is None else np.split(bias, groups)
    parts = zip(np.split(places, groups, axis=-2), np.split(kernel, groups), biases, strict=True)
    # A kernel that covers its whole input is a dense layer.
    dense = partial(call.tensors.dense, shared=places.shape[1:-2] != (1,) * (places.ndim - 3))
    results = [
        dense(Computed(x.reshape(*x.shape[:-2], -1)), weights.reshape(len(weights), -1), own).places
        for x, weights, own in parts
    ]
    return Computed(np.moveaxis(np.concatenate(results, axis=-1), -1, 1))


def _max_pool(call: Call) -> Tensor:
    windows = _windows(call, call.whole("kernel_shape"))
    if ((any_inside := windows.max(axis=-1, keepdims=True)) < 0).any():
        raise ValueError("a window holds nothing but padding")
    places = _gathered(call, np.where(windows < 0, any_inside, windows))
    return extreme(Op.MAX, call.tensors, Computed(places))


def _average_pool(call: Call) -> Tensor:
    windows = _windows(call, call.whole("kernel_shape"))
    counts = (windows >= (_PADDING if call.get("count_include_pad") else 0)).sum(axis=-1)
    sums = total(call.tensors, Computed(_gathered(call, windows)))
    return call.tensors.apply(Op.DIV, sums, counts.astype(np.float32))


def _pad(call: Call) -> Tensor:
    shape, mode = call.x.shape, call.get("mode", b"constant").decode()
    pads = np.zeros((len(shape), 2), int)
    pads[call.whole("axes", range(len(shape)), 3)] = np.reshape(
        call.whole("pads", position=1), (2, -1)
    ).T
    require_small(math.prod((shape + pads.clip(0).sum(axis=1)).tolist()), MAX_VALUES, "values")
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise ValueError(f"its mode {mode!r} is not known")
    kept = tuple(
        slice(max(0, -a), size - max(0, -b)) for size, (a, b) in zip(shape, pads, strict=True)
    )
    places, filling = call.tensors.computed(call.tensors.plain(call.x)).places[kept], {}
    if mode == "constant":
        value = np.reshape(call.get("value", np.float32(0), 2), ())
        value = (
            value if call.inputs[2:] and call.inputs[2] is not None else value.astype(np.float32)
        )
        filling = {"constant_values": call.tensors.computed(value).places}
    return Computed(np.pad(places, pads.clip(0), mode, **filling))


OPERATORS: dict[str, Operator] = {
    "AveragePool": _average_pool,
    "Conv": _conv,
    "MaxPool": _max_pool,
    "Pad": _pad,
}
