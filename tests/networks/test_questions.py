"""What `verify` reads of a file: spare outputs, float64, VNN-LIB 2 and the harness's scripts."""

import csv
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from safehold_offline.check.network.verify import check_verify
from safehold_offline.jobs import Deadline
from safehold_offline.networks.reference import Reference, require_agreement
from safehold_offline.networks.verify import verify
from safehold_offline.read.onnx import read_onnx
from safehold_offline.read.question import read_question
from safehold_offline.read.sources import Source
from safehold_runtime.errors import InputError
from safehold_runtime.graph import evaluate
from support.command import SHARED, in_process, needs_shared
from support.networks import in_memory, model, node, perceptron, random_layers, save, vnnlib

UNIT = [(0, 1), (0, 1)]
SUM = perceptron(([[1, 2], [1, -1]], [0, 0]))
TENSORS = """(vnnlib-version <2.0>)
(declare-network f (declare-input In float32 [1, 2]) (declare-output Out float32 [1,2] "y"))
(assert (and (>= In[0,0] 0) (<= In[0, 0] 1) (>= In [0,1] 0.0) (<= In[0,1] 1)))
"""


def with_outputs(*steps):
    """Each step gives an output of two values, named by its number from 1."""
    made = model([node(x, "x", f"out{n}") for n, x in enumerate(steps, 1)], (1, 2), opset=17)
    del made.graph.output[:]
    for n in range(len(steps)):
        made.graph.output.append(
            helper.make_tensor_value_info(f"out{n + 1}", TensorProto.FLOAT, None)
        )
    return made


def in_float64(weight, *, cast):
    stored = np.array(weight, np.float32 if cast else np.float64)
    steps = [node("Cast", "x", "c", to=TensorProto.FLOAT if cast else TensorProto.DOUBLE)]
    made = model(
        [*steps, node("Mul", "c w")],
        (1, 1),
        output_type=TensorProto.FLOAT if cast else TensorProto.DOUBLE,
    )
    made.graph.input[0].type.tensor_type.elem_type = TensorProto.DOUBLE
    made.graph.initializer.append(numpy_helper.from_array(stored, "w"))
    return made


def test_only_the_outputs_that_are_asserted_of_are_read(decide, tmp_path):
    network = with_outputs("Atan", "Neg", "Log")
    done = decide(*save(tmp_path, network, vnnlib(UNIT, 6, "(>= Y_3 0.001)")), "float32")
    assert done.verdict.word == "proved"
    assert check_verify(replace(done.evidence, settings={"arithmetic": "float32"}))[0].failure
    found = decide(*save(tmp_path, network, vnnlib(UNIT, 6, "(<= Y_2 -0.9)")), "real").verdict
    x = np.array(found.counterexample.inputs, float)
    assert found.counterexample.outputs[:4] == pytest.approx([*np.arctan(x), *-x]) and x[0] >= 0.9
    with pytest.raises(InputError, match="unsupported operator: Atan"):
        decide(*save(tmp_path, network, vnnlib(UNIT, 6, "(>= Y_1 9)")), "real")


@pytest.mark.parametrize(("output", "word"), [("out2", "proved"), ("3", "refuted")])
def test_an_output_can_be_chosen(workers, tmp_path, output, word):
    paths = save(tmp_path, with_outputs("Atan", "Neg", "Abs"), vnnlib(UNIT, 2, "(>= Y_0 0.5)"))
    done = verify(*paths, workers, Deadline.after(120), output=output)
    assert done.verdict.word == word
    assert (check_verify(done.evidence)[0].failure is None) == (word == "proved")
    with pytest.raises(InputError, match=r"(?s)no output '4'.*'out3'"):
        verify(*paths, workers, Deadline.after(120), output="4")


def test_a_branch_that_gives_only_a_shape_may_have_any_operator():
    steps = [node("Atan", "x", "a"), node("Shape", "a", "s"), node("Expand", "k s", "e")]
    source = in_memory(model([*steps, node("Add", "x e")], ("n", 3), {"k": 2.0}))
    assert evaluate(read_onnx(source), [1, 2, 3]).tolist() == [3, 4, 5]


def test_float64_is_read_if_cast_at_once_or_over_the_reals(decide, tmp_path):
    text = vnnlib([(0, 1)], 1, "(>= Y_0 0.100000001)")  # float32 makes 0.1000000015 of 0.1
    cast, double = (in_float64(0.1, cast=cast) for cast in (True, False))
    assert decide(*save(tmp_path, cast, text), "float32").verdict.word == "refuted"
    assert decide(*save(tmp_path, double, text), "real").verdict.word == "proved"
    with pytest.raises(InputError, match="only `verify --arithmetic real` reads"):
        decide(*save(tmp_path, double, text), "float32")


@pytest.mark.parametrize(
    "text",
    [
        TENSORS + "(assert (and (>= Out[0,0] LIMIT) (!= In[0,0] 0.5) (== 1 1)))",
        vnnlib(UNIT, 2, "(>= Y_0 LIMIT)").replace("X_", "X_0_").replace("Y_", "Y_0_"),
    ],
)
def test_tensors_are_indexed_and_a_witness_has_their_names(decide, tmp_path, text):
    assert (
        decide(*save(tmp_path, SUM, text.replace("LIMIT", "3.01")), "real").verdict.word == "proved"
    )
    paths, result = save(tmp_path, SUM, text.replace("LIMIT", "3")), tmp_path / "result.txt"
    assert in_process("verify", *paths, "--result", result, "--jobs", 1).code == 1
    written = "sat\nIn float32 [1,2]\n1.0\n1.0\nOut float32 [1,2]\n3.0\n0.0\n"
    numbered = "sat\n((X_0_0 1.0)\n (X_0_1 1.0)\n (Y_0_0 3.0)\n (Y_0_1 0.0))\n"
    assert result.read_text() == (written if "Out" in text else numbered)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("In [0,1] 0.0", "In[0,2] 0.0", r"line 3: In\[0,2\] is outside the shape \[1, 2\]"),
        ("(>= In [0,1] 0.0)", "", r"In\[0,1\] has no lower bound"),
        ("[1, 2]", "[1, 3]", r"In is \[1, 3\] here, and \[1, 2\] in the network"),
        ('"y"', '"z"', "no output 'z'"),
        ("(declare-output", '(declare-hidden H float32 [2] "h") (declare-output', "hidden tensor"),
        ("(assert", "(declare-network g (equal-to f))(assert", "second network"),
        ("<2.0>", "<3.0>", "version is not known"),
        ("Out float32", "In float32", "declared twice"),
        (TENSORS, "(declare-const X_1_0 Real)", "X_1_0 is no index into one tensor"),
    ],
)
def test_a_mistake_in_the_declarations_is_named(old, new, message):
    with pytest.raises(InputError, match=message):
        read_question(in_memory(SUM), in_memory(TENSORS.replace(old, new)), None, real=True)


def test_the_statistics_that_tf2onnx_leaves_out_are_named():
    made = model([node("Sub", "x net/normalization/Sub/y:0")], (1, 2))
    lifted = helper.make_tensor_value_info("net/normalization/Sub/y:0", TensorProto.FLOAT, (1, 2))
    made.graph.input.append(lifted)
    with pytest.raises(InputError, match="Normalization layer's mean and variance"):
        read_question(in_memory(made), in_memory(vnnlib(UNIT, 1, "(>= Y_0 9)")), None, real=True)


@pytest.mark.parametrize(
    "made",
    [
        model([node("Gemm", "x w")], (1, 1, 1, 2), {"w": np.eye(2)}),
        model([node("Relu", "x")], (1, 2), opset=99),
        model([node("Relu", "x", unheard_of=1)], (1, 2)),
    ],
)
def test_a_refusal_by_onnxruntime_is_in_plain_words(made):
    with pytest.raises(InputError, match=r"onnxruntime cannot run it, as [a-zA-Z ]+\.\n"):
        Reference(in_memory(made))


def test_a_network_past_four_million_coefficients_is_proved(decide, tmp_path):
    random = np.random.default_rng(0)
    stored = {"k": random.normal(size=(4, 1, 3, 3)) / 3, "w": random.normal(size=(4 * 144, 1)) / 24}
    steps = [node("Conv", "x k", "c", pads=[1] * 4), node("Relu", "c", "r")]
    steps += [
        node("MaxPool", "r", "p", kernel_shape=[2, 2], strides=[2, 2]),
        node("Flatten", "p", "f"),
    ]
    network, image = (
        model([*steps, node("MatMul", "f w")], (1, 1, 24, 24), stored),
        random.random(576),
    )
    graph = read_onnx(in_memory(network))
    assert graph.inputs * graph.offsets[-1] > 4_000_000
    box, (middle,) = [(x - 1e-3, x + 1e-3) for x in image.round(4)], evaluate(graph, image.round(4))
    for room, word in ((0.03, "proved"), (0.003, "refuted")):
        paths = save(tmp_path, network, vnnlib(box, 1, f"(>= Y_0 {middle + room})"))
        assert decide(*paths, "float32").verdict.word == word


def test_the_scripts_for_the_competitions_harness(tmp_path, monkeypatch):
    scripts, result = Path(__file__).parents[2] / "benchmarks/vnncomp", tmp_path / "result.txt"
    monkeypatch.setenv("SAFEHOLD_VENV", sys.prefix)

    def answer(network, text):
        given = "v1", "category", *save(tmp_path, network, text), result, "100"
        subprocess.run([scripts / "run_instance.sh", *given], check=True, capture_output=True)
        return result.read_text()

    assert (
        answer(perceptron(*random_layers(0, 2, 3, 1)), vnnlib(UNIT, 1, "(>= Y_0 9)")) == "unsat\n"
    )
    assert answer(with_outputs("Atan"), vnnlib(UNIT, 1, "(>= Y_0 9)")) == "error\n"


@needs_shared
def test_the_reference_exports_agree_with_onnxruntime():
    paths = sorted((SHARED / "cases/exports").glob("*.onnx"))
    assert len(paths) > 10
    for source in map(Source.at, paths):
        require_agreement(source, read_onnx(source))


@needs_shared
def test_the_reference_files_get_their_verdicts(decide):
    folder = SHARED / "cases/ordinary-files"
    with (folder / "expected.csv").open() as file:
        rows = [row for row in csv.reader(file) if row[2].startswith("safehold verify")]
    assert len(rows) > 10
    for *_, command, expected in rows:
        network, claim = shlex.split(command)[2:4]
        assert expected.startswith(decide(folder / network, folder / claim, "float32").verdict.word)


def test_a_float64_limit_is_not_rounded(decide, tmp_path):
    made = in_float64(0.7, cast=False)
    made.graph.node[-1].CopyFrom(helper.make_node("Clip", ["c", "", "w"], ["y"]))
    for limit, word in (("0.69999999", "refuted"), ("0.70000001", "proved")):
        paths = save(tmp_path, made, vnnlib([(0, 1)], 1, f"(>= Y_0 {limit})"))
        assert decide(*paths, "real").verdict.word == word


def acting():
    """An index, and then a value of the same size."""
    made = with_outputs("ArgMax", "ReduceSum")
    made.graph.node[0].attribute.append(helper.make_attribute("axis", 1))
    made.graph.output[0].type.tensor_type.elem_type = TensorProto.INT64
    return made


@pytest.mark.parametrize(
    ("outputs", "chosen", "answer"),
    [
        ("A int64 [1,1]; V float32 [1,1]", "out1", "out1"),
        ("V int64 [1,1]; A float32 [1,1]", None, "out2"),
        ("A int64 [1,1]; V float32 [1,1]", None, "--output out1"),
        ("V int64 [1,1]; A float32 [1,1]", "out1", "--output out2"),
        ("A int64 [1,1]", None, "A is int64 here, and 'out2' in the network is not"),
        ('V real [1,1] "out2"; A real [1,1]', None, "'out2' is declared twice"),
    ],
)
def test_a_declaration_means_the_output_in_its_place(outputs, chosen, answer):
    declared = "".join(f"(declare-output {one})" for one in outputs.split(";"))
    text = TENSORS.replace('(declare-output Out float32 [1,2] "y")', declared)
    files = in_memory(acting()), in_memory(text + "(assert (>= A[0,0] 1))")
    if answer.startswith("out"):
        assert read_question(*files, chosen, real=True).read == (answer,)
    else:
        with pytest.raises(InputError, match=answer):
            read_question(*files, chosen, real=True)


def test_numbers_that_could_mean_another_output_are_refused(decide, tmp_path):
    twice = with_outputs("Relu", "Neg")
    twice.graph.output.insert(0, twice.graph.output[0])
    for made, message in ((acting(), "'out1' holds integers"), (twice, "an output twice")):
        with pytest.raises(InputError, match=message):
            decide(*save(tmp_path, made, vnnlib(UNIT, 1, "(>= Y_0 9)")), "real")


def test_the_shape_that_a_file_declares_for_a_spare_output_is_not_believed(decide, tmp_path):
    made = with_outputs("Ceil", "Neg")
    made.graph.output[0].CopyFrom(helper.make_tensor_value_info("out1", TensorProto.FLOAT, (1, 1)))
    with pytest.raises(InputError, match="unsupported operator: Ceil"):
        decide(*save(tmp_path, made, vnnlib(UNIT, 3, "(>= Y_1 0.5)")), "real")


def test_the_first_axis_of_a_recurrent_layer_is_no_batch():
    made = model([node("RNN", "x w w", hidden_size=2)], (3, 1, 2), {"w": np.eye(2)[None]}, opset=14)
    made.graph.output[0].CopyFrom(
        helper.make_tensor_value_info("y", TensorProto.FLOAT, (3, 1, 1, 2))
    )
    graph = read_onnx(source := in_memory(made))
    assert (graph.inputs, graph.outputs) == (6, 6)
    require_agreement(source, graph)
