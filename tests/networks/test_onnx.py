import contextlib
import warnings

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper

from safehold_offline.model.builder import Builder
from safehold_offline.networks.export import to_onnx
from safehold_offline.networks.reference import Reference, require_agreement
from safehold_offline.read.onnx import read_onnx
from safehold_offline.read.sources import Source
from safehold_runtime.errors import InputError
from safehold_runtime.graph import ELEMENTWISE, Op, evaluate
from support.command import SHARED, needs_shared
from support.networks import in_memory, model, node, perceptron, random_layers

RANDOM = np.random.default_rng(1)
W, V, B = RANDOM.normal(size=(4, 4)), RANDOM.normal(size=(3, 4)), RANDOM.normal(size=4)
PLAIN = perceptron(*random_layers(0, 4, 5, 3))


def read_and_compare(source):
    graph = read_onnx(source)
    inputs = np.random.default_rng(2).normal(size=(20, graph.inputs))
    np.testing.assert_allclose(
        evaluate(graph, inputs), Reference(source)(inputs), rtol=1e-4, atol=1e-5
    )
    require_agreement(source, graph)
    return graph


def one(operator, inputs="x", stored=None, shape=(1, 4), opset=13, **attributes):
    return model([node(operator, inputs, **attributes)], shape, stored, opset)


MODELS = {
    **{name: one(name) for name in ("Abs", "Cos", "Exp", "Neg", "Sigmoid", "Sin", "Tanh")},
    **{name: one(name, "x b", {"b": B}) for name in ("Add", "Sub", "Mul", "Div", "PRelu")},
    **{name: one(name, "x b x", {"b": B}) for name in ("Min", "Max", "Sum")},
    **{name: one(name, alpha=0.3) for name in ("LeakyRelu", "Elu", "HardSigmoid")},
    "constant minus input": one("Sub", "b x", {"b": B}),
    "square": one("Pow", "x b", {"b": 2.0}),
    "clip": one("Clip", "x a b", {"a": -0.5, "b": 0.25}),
    "clip by attributes": one("Clip", opset=9, min=0.0),
    "gemm with factors": one("Gemm", "x w b", {"w": W, "b": B}, alpha=0.3, beta=1.7),
    "gemm of columns": one("Gemm", "w x", {"w": V}, transB=1),
    "weights times vector": one("MatMul", "w x", {"w": V}, shape=[4]),
    "vector of weights": one("MatMul", "x w", {"w": B}),
    "several rows": one("MatMul", "x w", {"w": W}, shape=["n", 3, 4]),
    "conv as dense": one("Conv", "x w b", {"w": W.reshape(4, 2, 1, 2), "b": B}, (1, 2, 1, 2)),
    "batch normalization": one("BatchNormalization", "x b b b v", {"b": B, "v": B * B}),
    "softmax": one("Softmax", shape=(1, 2, 3), axis=1),
    "old softmax": one("Softmax", shape=(1, 2, 3), opset=11),
    "slice backwards": one("Slice", "x s e a t", {"s": [-1], "e": [-99], "a": [1], "t": [-2]}),
    "old slice": one("Slice", opset=9, starts=[1], ends=[99], axes=[1]),
    "gather": one("Gather", "x i", {"i": [[3, -4], [1, 1]]}, axis=1),
    "transpose": one("Transpose", shape=(1, 2, 3), perm=[2, 0, 1]),
    "concat with a constant": one("Concat", "x w x", {"w": V}, axis=0),
    "arg max": perceptron(*random_layers(0, 4, 5, 3), tail="ArgMax"),
    "padded conv": one(
        "Conv",
        "x w b",
        {"w": W.reshape(4, 1, 2, 2), "b": B},
        (1, 2, 5, 4),
        group=2,
        pads=[1, 0, 2, 1],
        strides=[2, 1],
        dilations=[1, 2],
    ),
    "pool past its padding": one(
        "AveragePool",
        shape=(1, 1, 6),
        opset=19,
        kernel_shape=[3],
        strides=[2],
        ceil_mode=1,
        count_include_pad=1,
    ),
    "pad": one("Pad", "x p", {"p": [0, 2, 0, -1]}, mode="reflect"),
    "layer norm": one("LayerNormalization", "x b b", {"b": B}, opset=17),
    "gru": one(
        "GRU",
        "x w w",
        {"w": RANDOM.normal(size=(2, 6, 2))},
        (1, 1, 2),
        direction="bidirectional",
        hidden_size=2,
    ),
    "powers": one("Pow", "x e", {"e": [0.0, 1.0, 3.0, -2.0]}),
    "table of actions": model(
        [node("ArgMax", "x", "i", axis=1), node("Gather", "w i")], (1, 4), {"w": W}
    ),
    "split": model([node("Split", "x", "a b", axis=1), node("Sub", "b a")], (1, 4)),
    "reused product": model(
        [node("MatMul", "x w", "p"), node("Add", "b p", "q"), node("Mul", "p q")],
        (1, 4),
        {"w": W, "b": B},
    ),
    "pruning mask": model(
        [node("Mul", "w m", "p"), node("MatMul", "x p")], (1, 4), {"w": W, "m": 1.0 * (W > 0)}
    ),
    "shape arithmetic": model(
        [
            node("Shape", "x", "s"),
            node("Gather", "s zero", "n"),
            node("Unsqueeze", "n axes", "u"),
            node("Concat", "u rest", "t", axis=0),
            node("Reshape", "x t"),
        ],
        ("n", 2, 2),
        {"zero": 0, "axes": [0], "rest": [-1]},
    ),
    "opset 6": model(
        [node("Add", "x b", broadcast=1, axis=1)], (1, 4), {"b": B}, 6, output_shape=(1, 4)
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_operators_agree_with_onnxruntime(name):
    read_and_compare(in_memory(MODELS[name]))


@pytest.mark.parametrize(("dynamo", "batch"), [(False, 1), (False, 8), (True, 1), (True, 8)])
def test_both_torch_exporters(tmp_path, dynamo, batch):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    nn = torch.nn
    layers = nn.Flatten(), nn.Linear(6, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout()
    network = nn.Sequential(*layers, nn.Linear(64, 3), nn.Hardtanh(), nn.Softmax(1)).eval()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, (torch.ones(batch, 2, 3),), tmp_path / "n.onnx", dynamo=dynamo)
    source = Source.at(tmp_path / "n.onnx")
    graph = read_and_compare(source)
    assert ("n.onnx.data" in source.kept) == dynamo
    x = torch.randn(5, 2, 3)
    np.testing.assert_allclose(evaluate(graph, x.reshape(5, 6)), network(x).detach(), atol=1e-5)


@pytest.mark.parametrize("labels", [[0, 1], ["b", "c", "a"], None])
def test_scikit_learn(labels):
    convert = pytest.importorskip("skl2onnx").to_onnx
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    x = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)
    network = (MLPClassifier if labels else MLPRegressor)(
        hidden_layer_sizes=[5], max_iter=5, random_state=0
    )
    with warnings.catch_warnings(action="ignore"):
        fitted = make_pipeline(StandardScaler(), network).fit(x, np.resize(labels or x[:, 0], 30))
    graph = read_and_compare(in_memory(convert(fitted, x[:1])))
    expected = fitted.predict_proba(x) if labels else fitted.predict(x)[:, None]
    np.testing.assert_allclose(evaluate(graph, x), expected, atol=1e-5)


@needs_shared
def test_every_reference_file():
    paths = sorted((SHARED / "data").rglob("*.onnx"))
    assert paths
    for path in paths:
        require_agreement(Source.at(path), read_onnx(Source.at(path)))


def test_rounding_steps_are_kept():
    absorbs = model([node("Add", "x c", "s"), node("Sub", "s c")], [1], {"c": 1e8})
    assert evaluate(read_onnx(in_memory(absorbs)), [0.5]) == 0
    stacked = model([node("MatMul", "x w", "p"), node("MatMul", "p w")], (1, 4), {"w": W})
    assert [n.op for n in read_onnx(in_memory(stacked)).nodes[1:]] == [Op.DENSE] * 2


@pytest.mark.parametrize("size", [1e-12, 1.0, 1e12])
def test_a_small_misreading_is_refused_at_any_scale(size):
    (w, b), (v, c) = random_layers(0, 4, 5, 3)
    source = in_memory(perceptron((w, b), (v * size, c * size)))
    require_agreement(source, read_onnx(source))
    other = read_onnx(in_memory(perceptron((w, b), (v * size * 1.001, c * size))))
    with pytest.raises(InputError, match="differently"):
        require_agreement(source, other)


def test_a_fixed_batch_whose_rows_mix_is_refused():
    source = in_memory(model([node("Softmax", "x", axis=0)], (3, 2), output_shape=(3, 2)))
    with pytest.raises(InputError, match="differently"):
        require_agreement(source, read_onnx(source))


BAD = {
    "unsupported operator: Atan": one("Atan"),
    "non-finite weights": one("MatMul", "x w", {"w": W * np.nan}),
    "non-finite constants": one("Mul", "x b", {"b": B * np.inf}),
    "only float32": one("MatMul", "x w", {"w": W.astype(np.float16)}),
    "casts to INT64": one("Cast", to=TensorProto.INT64),
    "do not fit": one("MatMul", "x w", {"w": V}),
    "left open": one("Relu", shape=("n", "m")),
    "larger than its input": one("Conv", "x w", {"w": np.ones((1, 1, 5))}, (1, 1, 4)),
    "not computed": one("Conv", "x x", shape=(1, 1, 4)),
    "no earlier node": one("Add", "x absent"),
    "limit of 1,048,576 values": one("Relu", shape=(1, 1 << 40)),
    "limit of 33,554,432": one("Expand", "x s", {"s": [1 << 40, 4]}),
    "cut short": PLAIN.SerializeToString()[:-30],
    "not an ONNX file": b"",
}


@pytest.mark.parametrize("words", BAD)
def test_bad_files_are_named(words):
    with pytest.raises(InputError, match=words):
        read_onnx(in_memory(BAD[words]))


def test_external_data(tmp_path):
    path, copy = tmp_path / "n.onnx", onnx.load_from_string(PLAIN.SerializeToString())
    onnx.save(copy, path, save_as_external_data=True, location="n.data", size_threshold=0)
    read_and_compare(Source.at(path))
    (tmp_path / "n.data").write_bytes((tmp_path / "n.data").read_bytes()[:-1])
    with pytest.raises(InputError, match=r"n\.data' is cut short"):
        read_onnx(Source.at(path))
    (tmp_path / "n.data").unlink()
    with pytest.raises(InputError, match=r"external data 'n\.data' cannot be read"):
        read_onnx(Source.at(path))
    copy.graph.initializer[0].external_data[0].value = "../n.data"
    with pytest.raises(InputError, match="outside the network's folder"):
        read_onnx(in_memory(copy))


def test_weights_listed_as_inputs_are_weights():
    listed = one("MatMul", "x w", {"w": W})
    listed.graph.input.insert(0, helper.make_tensor_value_info("w", TensorProto.FLOAT, (4, 4)))
    assert read_and_compare(in_memory(listed)).inputs == 4


@settings(max_examples=600)
@given(st.sampled_from(sorted(MODELS)), st.integers(0, 999), st.integers(0, 255))
def test_a_damaged_file_never_crashes_the_reader(name, place, byte):
    data = bytearray(MODELS[name].SerializeToString())
    data[place % len(data)] = byte
    with contextlib.suppress(InputError):
        assert read_onnx(in_memory(bytes(data))).flyable


@pytest.mark.parametrize("op", ELEMENTWISE)
def test_export_means_what_the_graph_means(op):
    builder = Builder(4)
    x = builder.apply(Op.ABS, builder.input, exact=False)
    operands = [x, builder.dense(x, W, B, exact=False), B][: ELEMENTWISE[op][0]]
    graph = builder.finish(builder.join([builder.apply(op, *operands, exact=False), x[[2]]]))
    data = to_onnx(graph)
    onnx.checker.check_model(data, full_check=True)
    require_agreement(in_memory(data), graph)
    inputs = RANDOM.normal(size=(9, 4))
    assert np.array_equal(evaluate(read_onnx(in_memory(data)), inputs), evaluate(graph, inputs))


def test_a_plain_network_exports_plainly():
    data = to_onnx(read_onnx(in_memory(PLAIN)))
    assert [n.op_type for n in onnx.load_from_string(data).graph.node] == ["Gemm", "Relu", "Gemm"]
    assert to_onnx(read_onnx(in_memory(data))) == data
