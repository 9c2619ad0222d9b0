"""onnxruntime, at each level of its optimiser, against the bounds that a float32 proof relies on.

The numbers are chosen so that regrouping shows: large terms that cancel, long sums of equal terms
beside a large one, and factors whose products leave the range of float32.
"""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from onnx import TensorProto, helper

from safehold_offline.check.engine.rewrites import loosened
from safehold_offline.check.network import tails
from safehold_offline.check.network.verify import check_verify
from safehold_offline.check.stochastic.barrier import CERTIFICATES, check_barrier, check_certificate
from safehold_offline.check.stochastic.invariant_rule import invariant_obligations
from safehold_offline.decide import decide_system
from safehold_offline.jobs import Deadline
from safehold_offline.model.certificates import Invariant
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.verdict import Rejected
from safehold_offline.networks.onnx_runtime import LEVELS
from safehold_offline.networks.reference import Reference, bounds_at, require_agreement
from safehold_offline.read.certificates import encode_certificates
from safehold_offline.read.onnx import read_onnx
from safehold_offline.read.onnx_operators import operators
from safehold_offline.read.sources import Source
from safehold_offline.read.system_claim import read_system
from safehold_offline.search.split import prove
from safehold_runtime.errors import InputError
from support.networks import in_memory, model, node, perceptron, random_layers, save, vnnlib
from support.systems import through, written

RANDOM = np.random.default_rng(0)
N, LONG = 16, 4096  # onnxruntime adds up a long product block by block
STORED = {
    "w": RANDOM.normal(size=(N, N)),
    "kernel": RANDOM.normal(size=(N, N, 1, 1)),
    "diagonal": np.eye(N).reshape(N, N, 1, 1),
    "b": RANDOM.normal(size=N),
    "column": RANDOM.normal(size=(N, 1, 1)),
    "mean": RANDOM.normal(size=N) + 1000,
    "variance": RANDOM.random(N) / 100,
    "spread": np.ones((1, LONG)),
    "thin": np.full((LONG, 1), 1 / 150),
    "thin_kernel": np.full((1, LONG, 1, 1), 1 / 150),
    "large": [2.0**24],
    "large_table": [[2.0**24]],
    "large_image": np.full((1, 1, 1), 2.0**24),
    "huge_w": np.full((N, N), 1e30),
    "tiny_kernel": np.full((N, N, 1, 1), 1e-42),
    "unit": [1.0],
    "nil": [0.0],
    "unit_two": [2.0],
    **{"k": 0.37, "one": 1.0, "two": 2.0, "huge": 1e30, "tiny": 1e-30},
    # Those of GELU, each as far off as the optimiser lets pass.
    **{"cubic": 0.0447154, "root": 0.797892, "half": 0.5000045, "nearly_one": 1.000009},
    **{"first": [0], "second": [1], "last": [N], "square": [1, 4, 4], "flat": [1, N]},
    "thirty": 30.0,
    **{"three": 3.0, "part": 1.5, "less": -2.0, "root_two": 1.414227, "small": 1e-5},
    **{"picture": [1, 4, 2, 2], "steps": [4, 1, 4], "pads": [0, 1, 0, 2], "picks": [[3, 0]]},
    **{f"gates{n}": RANDOM.normal(size=(1, 4 * n, 4)) for n in (1, 3, 4)},
    **{f"biases{n}": RANDOM.normal(size=(1, 8 * n)) for n in (1, 3, 4)},
    **{"window": RANDOM.normal(size=(N, 4, 3, 3)), "block": [4, 4], "once": [1, 2]},
    **{"long_image": [1, LONG, 1, 1], "twice": [2, N]},
}
ROW, IMAGE, ONE = (1, N), (1, N, 1, 1), (1, 1)


def network(text, shape=ROW, output_type=TensorProto.FLOAT, opset=17, **settings):
    """From steps such as "Add x b". `_` is the last result, and `s0` the first.

    A setting named for an operator gives that operator's attributes.
    """
    # The optimiser folds a BatchNormalization only if its epsilon is written out.
    nodes, steps, settings["BatchNormalization"] = [], text.split(";"), {"epsilon": 1e-5}
    for number, step in enumerate(steps):
        operator, *inputs = (f"s{number - 1}" if word == "_" else word for word in step.split())
        output = "y" if number == len(steps) - 1 else f"s{number}"
        nodes.append(node(operator, " ".join(inputs), output, **settings.get(operator, {})))
    stored = {name: STORED[name] for name in text.replace(";", " ").split() if name in STORED}
    made = model(nodes, shape, stored, opset, output_type)
    made.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    return made


def zip_map():
    labels = {"classlabels_int64s": range(N), "domain": "ai.onnx.ml"}
    made = network("ZipMap x", ZipMap=labels)
    scores = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    table = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.INT64, scores))
    made.graph.output[0].type.CopyFrom(table)
    return made


def plain(*texts, shape=ROW, opset=17, **settings):
    """Named by the steps and the names of any attributes."""
    named = [name for attributes in settings.values() for name in attributes]
    return {
        " ".join([text, *named]): network(text, shape, opset=opset, **settings) for text in texts
    }


GELU = (
    "Mul x cubic; Mul _ x; Add _ nearly_one; Mul x root; Mul _ s2; Tanh _; Add _ nearly_one;"
    "Mul x half; Mul _ s6; Neg _"
)
CASES = {
    **plain(*(f"{name} x" for name in ("Abs", "Cos", "Exp", "Neg", "Relu", "Sigmoid", "Sin"))),
    **plain(*(f"{name} x" for name in ("Tanh", "Elu", "LeakyRelu", "HardSigmoid", "Softmax"))),
    **plain(*(f"{name} x" for name in ("Identity", "Dropout", "Flatten", "Squeeze", "Transpose"))),
    **plain(*(f"{name} x b" for name in ("Add", "Sub", "Mul", "Div", "Min", "Max", "PRelu"))),
    **plain(*(f"{name} x b; Where _ x k" for name in ("Less", "LessOrEqual"))),
    **plain(*(f"{name} x b; Where _ x k" for name in ("Greater", "GreaterOrEqual"))),
    **plain("Abs x; Sqrt _", "Pow x two", "Clip x k two", "Div x k", "Div b x", "Sum mean x b x"),
    **plain("Reshape x square", "Unsqueeze x first", "Expand x twice", "Gather x first"),
    **plain("Slice x second last second", "Split x", "MatMul x w", "Gemm x w b"),
    **plain("Shape x; ConstantOfShape _; Add x _", "BatchNormalization x b b mean variance"),
    **plain("Pow x unit_two", shape=ONE),
    **plain("Concat x x", Concat={"axis": 1}),
    **plain("Constant; Mul x _", Constant={"value_float": 0.3}),
    **plain("ArgMax x; Cast _", ArgMax={"axis": 1}, Cast={"to": TensorProto.FLOAT}),
    **plain("Scaler x", Scaler={"offset": [1e3] * N, "scale": [0.3] * N, "domain": "ai.onnx.ml"}),
    "ZipMap": zip_map(),
    **plain("Gemm x w mean", Gemm={"alpha": 0.3, "beta": 1.7}),
    **plain("MatMul x spread; Relu _; Gemm _ thin large", shape=ONE, Gemm={"alpha": 0.5}),
    **plain("MatMul x spread; Relu _; Gemm _ thin large", shape=ONE, Gemm={"beta": 2.0}),
    # What the optimiser fuses.
    **plain(
        *(f"Gemm x w b; {name} _" for name in ("Relu", "Elu", "LeakyRelu", "HardSigmoid", "Tanh")),
        *("MatMul x w; Add _ b", "MatMul x w; Add _ x", "Gemm x w; Sum _ x", "Relu x; Clip _ k"),
        *("Mul x k; MatMul _ w; Div _ k", "Div x k; MatMul _ w; Mul _ k; Mul _ k; Add _ s0"),
        *("Div one x; Mul _ b", "Sigmoid x; Mul _ x", "Mul x k; Sigmoid _; Mul _ x", GELU),
        *("Exp b; Sqrt _; Div x _", "Tanh k; MatMul x w; Mul _ s0"),
        "MatMul x w; BatchNormalization _ b b mean variance",
    ),
    **plain(
        "MatMul x spread; Relu _; MatMul _ thin; Mul x large; Add _ s2",
        "MatMul x spread; Relu _; Gemm _ thin; Sum _ large_table",
        "MatMul x spread; Relu _; MatMul _ thin; BatchNormalization _ unit large nil unit",
        "MatMul x spread; Reshape _ long_image; Conv _ thin_kernel unit; Add _ large_image",
        shape=ONE,
    ),
    **plain(
        *(f"Conv x kernel b; {name} _" for name in ("Relu", "LeakyRelu", "HardSigmoid", "Sigmoid")),
        *(
            "Conv x kernel b; Mul _ column; Add _ column",
            "Conv x kernel b; Conv x kernel; Add _ s0",
        ),
        "Conv x kernel mean; BatchNormalization _ b b mean variance",
        "Conv x kernel; Relu _; BatchNormalization _ b b mean variance; Mul _ column",
        "Conv x tiny_kernel; Mul _ k",
        shape=IMAGE,
    ),
    **plain(
        "Conv x diagonal; HardSigmoid _; Mul _ s0; Neg _",
        shape=IMAGE,
        HardSigmoid={"alpha": 1 / 6 + 9e-7, "beta": 0.5 + 9e-7},  # taken for HardSwish
    ),
}
REDUCTIONS = ["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
ACTIVATIONS = [
    "Celu",
    "Erf",
    "HardSwish",
    "Reciprocal",
    "Selu",
    "Sign",
    "Softplus",
    "Softsign",
    "LogSoftmax",
]
POOL, HIDDEN = {"kernel_shape": [2, 2], "pads": [1, 0, 0, 1]}, {"hidden_size": 4}
CASES |= {
    **plain(*(f"{name} x" for name in ACTIVATIONS), *(f"Reduce{name} x" for name in REDUCTIONS)),
    **plain("Abs x; Log _", "Abs x; ReduceLogSum _", "Mean x b x", "Pad x pads", "Tile x once"),
    **plain("Pow x three", "Pow x less", "Abs x; Pow _ part", "Tanh x; Pow two _"),
    **plain("Gelu x", "Mish x", "Swish x", "RMSNormalization x b", opset=24),
    **plain("Gelu x", opset=20, Gelu={"approximate": "tanh"}),
    **plain("Equal x b; Not _; Less x k; And _ s1; Or _ s0; Where _ x k"),
    **plain(
        "ArgMin x; GatherElements x _",
        "GatherElements x picks",
        ArgMin={"axis": 1},
        GatherElements={"axis": 1},
    ),
    **plain("Reshape x block; Mul _ k; MatMul _ s0; Div _ k"),
    **plain("MatMul x spread; ReduceSum _", "MatMul x spread; ReduceMean _", shape=ONE),
    **plain(
        *("LayerNormalization x b b", "Add x thirty; LayerNormalization _ b"),
        # The optimiser fuses each of these.
        "ReduceMean x; Sub x _; Pow _ two; ReduceMean _; Add _ small; Sqrt _; Div s1 _;"
        " Mul _ b; Add _ b",
        "Pow x two; ReduceMean _; Add _ small; Sqrt _; Div x _; Mul _ b",
        "Div x root_two; Erf _; Add _ nearly_one; Mul x _; Mul _ half; Neg _",
        ReduceMean={"axes": [-1]},
    ),
    **plain(
        *(
            f"Reshape x picture; {name}Pool _"
            for name in ("Max", "Average", "GlobalMax", "GlobalAverage")
        ),
        "Reshape x picture; Conv _ window mean; BatchNormalization _ b b mean variance; Selu _",
        MaxPool=POOL,
        AveragePool=POOL,
        Conv={"pads": [1] * 4},
    ),
    **plain(
        *(
            f"Reshape x steps; {x} _ gates{n} gates{n} biases{n}"
            for x, n in (("RNN", 1), ("GRU", 3), ("LSTM", 4))
        ),
        RNN=HIDDEN,
        GRU=HIDDEN,
        LSTM=HIDDEN,
    ),
}
# As the file has it nothing overflows. With the small factor applied last, the sum does.
OVERFLOWS = "Mul x huge; Relu _; Mul _ tiny; MatMul _ huge_w"
CASES |= plain(OVERFLOWS)


def samples(width):
    """From subnormal to large, and then around the stored mean."""
    random = np.random.default_rng(1)
    sizes = np.concatenate(([0, 1e-42, 1e-30, 1e6], np.geomspace(1e-3, 100, 20), np.ones(20)))
    rows = random.normal(size=(len(sizes), width)) * sizes[:, None]
    return np.float32([*rows, *(1000 + rows[-8:]), np.ones(width)])


def test_every_operator_has_a_case():
    tried = {one.op_type for case in CASES.values() for one in case.graph.node}
    assert {name.rpartition(".")[2] for name in operators(["one that loads every group"])} == tried


@pytest.mark.parametrize("name", CASES)
def test_onnxruntime_is_within_the_bounds(name):
    source = in_memory(CASES[name])
    graph = read_onnx(source)
    inputs = samples(graph.inputs)
    least, greatest = bounds_at(loosened(graph), inputs)
    bounded = np.isfinite(least)
    assert bounded.mean() > 0.5 or name == OVERFLOWS
    for level in LEVELS:
        theirs = Reference(source, level=level)(inputs)
        assert ((least <= theirs) & (theirs <= greatest))[bounded].all(), level


def test_a_softmax_is_within_the_error_that_its_restatement_allows():
    inputs = samples(N)
    powers = np.exp(np.float64(inputs) - inputs.max(axis=1, keepdims=True))
    exact = powers / powers.sum(axis=1, keepdims=True)
    allowed = float(tails.relative_error(N)) * exact + float(tails.ABSOLUTE_ERROR)
    for level in LEVELS:
        theirs = Reference(in_memory(CASES["Softmax x"]), level=level)(inputs)
        assert (np.abs(theirs - exact) <= allowed).all()


def test_a_plain_network_needs_no_more_room_than_on_a_board():
    graph = read_onnx(in_memory(perceptron(*random_layers(0, 4, 8, 8, 2), activation="Tanh")))
    assert loosened(graph).nodes == graph.nodes


def test_a_file_is_refused_if_onnxruntime_leaves_the_bounds(monkeypatch):
    source = in_memory(network("Add x b"))
    require_agreement(source, read_onnx(source))
    run = Reference.__call__
    monkeypatch.setattr(Reference, "__call__", lambda *given: run(*given) * np.float32(1 + 1e-6))
    with pytest.raises(InputError, match="differently"):
        require_agreement(source, read_onnx(source))


def test_a_large_mean_is_read_and_its_rounding_found(decide, tmp_path):
    stored = {"s": [1.0], "b": [0.0], "m": [700.3], "v": [1e-4]}
    normalises = model([node("BatchNormalization", "x s b m v")], ONE, stored)
    x = np.float32(700.3) - np.arange(1, 50, dtype=np.float32) / 2**14
    theirs = Reference(in_memory(normalises))(x[:, None])[:, 0]
    gaps = theirs - (np.float64(x) - np.float32(700.3)) / 1.1e-4**0.5
    top, y = Fraction(float(x[gaps.argmax()])), theirs[gaps.argmax()]
    box = [(700, f"(/ {top.numerator} {top.denominator})")]

    def words(limit):
        paths = save(tmp_path, normalises, vnnlib(box, 1, f"(>= Y_0 {limit})"))
        return [decide(*paths, kind).verdict.word for kind in ("float32", "real")]

    assert words(y - gaps.max() / 4) == ["refuted", "proved"]
    assert words(y + 0.1) == ["proved", "proved"]


# At 1 this gives 13.65 over the reals and 14 on a board. onnxruntime's bias absorbs every block.
ABSORBS = network("MatMul x spread; Gemm _ thin large; Sub _ large", ONE, Gemm={"alpha": 0.5})
LOOP = """format = 1
state.x = [-1, 1]
initial.x = [0, 0]
controller = { network = "net.onnx", inputs = ["1"], outputs = ["u"] }
next.x = "(u - 14) / 10"
claim = { probability = 1, horizon = 1 }
"""


def test_a_loop_that_is_safe_only_on_a_board(tmp_path):
    (tmp_path / "net.onnx").write_bytes(ABSORBS.SerializeToString())
    source = Source.at(written(tmp_path, LOOP))
    system, barrier = read_system(source), through([-1, 0, 1], [1.05, 0, 1.05])
    found = {x.name: prove(x, Deadline()).proof for x in invariant_obligations(system, barrier)}
    on_a_board = Invariant(barrier, 1, found)
    assert check_certificate(system, on_a_board).lower == 1
    proofs = {CERTIFICATES: encode_certificates([on_a_board])}
    with pytest.raises(Rejected):
        check_barrier(
            Evidence("barrier", (source.name,), source.kept, proofs, {"verdict": "proved"})
        )
    searched = decide_system(source.path, Deadline.after(0), jobs=1).system.controller
    least, _ = bounds_at(searched, np.zeros((1, 1), np.float32))
    assert least <= Reference(in_memory(ABSORBS))([1]) < 4


def test_a_sum_that_the_bias_absorbs_block_by_block(decide, tmp_path):
    paths = save(tmp_path, ABSORBS, vnnlib([(1, 1)], 1, "(<= Y_0 5)"))
    assert decide(*paths, "float32").verdict.word == "refuted"
    over_reals = decide(*paths, "real")
    assert over_reals.verdict.word == "proved"
    (checked,) = check_verify(replace(over_reals.evidence, settings={"arithmetic": "float32"}))
    assert checked.failure
