"""Small ONNX files and VNN-LIB properties, written without safehold's own exporter."""

import importlib.util
import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from scipy.optimize import linprog

from safehold_offline.read.sources import Source

needs_marabou = pytest.mark.skipif(
    importlib.util.find_spec("maraboupy") is None, reason="maraboupy has no build for this platform"
)


def node(operator, inputs, output="y", **attributes):
    return helper.make_node(operator, inputs.split(), output.split(), **attributes)


def model(nodes, shape, stored=None, opset=13, output_type=TensorProto.FLOAT, output_shape=None):
    """A model from `x` to `y`. Lists of Python floats are stored as float32."""
    arrays = {name: np.asarray(value) for name, value in (stored or {}).items()}
    tensors = [
        numpy_helper.from_array(a.astype(np.float32) if a.dtype == np.float64 else a, name)
        for name, a in arrays.items()
    ]
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", output_type, output_shape)],
        tensors,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def perceptron(*layers, activation="Relu", tail=None):
    """Each layer is (weights, bias), with one row of weights for each output."""
    nodes, stored, x = [], {}, "x"
    for k, (weights, bias) in enumerate(layers):
        stored |= {f"w{k}": np.array(weights, float), f"b{k}": np.array(bias, float)}
        nodes.append(node("Gemm", f"{x} w{k} b{k}", x := f"z{k}", transB=1))
        if k < len(layers) - 1:
            nodes.append(node(activation, x, x := f"a{k}"))
    shape = [1, np.shape(layers[0][0])[1]]
    if tail == "ArgMax":
        return model([*nodes, node(tail, x, axis=1)], shape, stored, output_type=TensorProto.INT64)
    return model([*nodes, node(tail or "Identity", x)], shape, stored)


def random_layers(seed, *widths):
    random = np.random.default_rng(seed)
    return [
        (np.float32(random.normal(size=(m, n)) / n**0.5), np.float32(random.normal(size=m) / 4))
        for n, m in itertools.pairwise(widths)
    ]


def run_layers(layers, x):
    for k, (weights, bias) in enumerate(layers):
        x = (np.maximum(x, 0) if k else x) @ np.transpose(weights) + bias
    return x


def greatest(layers, total=None):
    """Of one hidden layer's output over the unit box, by one linear program for each pattern."""
    (w, b), (v, c) = ((np.float64(weights), np.float64(bias)) for weights, bias in layers)
    best, inputs = -np.inf, w.shape[1]
    for on in map(np.array, itertools.product((0, 1), repeat=len(b))):
        side = 1 - 2 * on
        rows = np.vstack((side[:, None] * w, np.ones(inputs)))
        limits = [*(-side * b), total or inputs]
        if (result := linprog(-(v[0] * on) @ w, rows, limits, bounds=(0, 1))).success:
            best = max(best, -result.fun + (v[0] * on) @ b + c[0])
    return best


def in_memory(content, name="file"):
    data = content.encode() if isinstance(content, str) else content
    return Source(name, None, {name: data if isinstance(data, bytes) else data.SerializeToString()})


def vnnlib(box, outputs, *conditions):
    lines = [f"(declare-const X_{i} Real)" for i in range(len(box))]
    lines += [f"(declare-const Y_{i} Real)" for i in range(outputs)]
    for i, (low, high) in enumerate(box):
        lines += [f"(assert (>= X_{i} {low}))", f"(assert (<= X_{i} {high}))"]
    return "\n".join(lines + [f"(assert {condition})" for condition in conditions]) + "\n"


def save(folder, network, text):
    (folder / "net.onnx").write_bytes(network.SerializeToString())
    (folder / "prop.vnnlib").write_text(text)
    return folder / "net.onnx", folder / "prop.vnnlib"
