"""`safehold barrier` as a user meets it."""

import json
from dataclasses import replace
from fractions import Fraction

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from safehold_offline.barrier.stochastic.cascade import Findings
from safehold_offline.barrier.stochastic.request import RULE_NAMES
from safehold_offline.barrier.stochastic.wording import explain
from safehold_offline.check.folder import check_folder
from safehold_offline.check.stochastic.barrier import CERTIFICATES
from safehold_offline.commands import barrier as command
from safehold_offline.read.evidence import read_evidence
from support.command import assert_bad_input, safehold
from support.files import write_output
from support.systems import LEAKY, PAST_THE_RIM, one_state, search, system_of, written

CALM = one_state("0.5 * x + d", initial=(-0.1, 0.1), noise="d.range = [-0.2, 0.2]")
STEERED = """format = 1
state.x = [-1, 1]
initial.x = [-0.1, 0.1]
sensor_noise.x = {{ {noise} }}
controller = {{ network = "net.onnx", inputs = ["x"], outputs = ["u"] }}
[derivative]
period = 0.1
method = "RK4"
x = "x - {push}"
[claim]
{claim}
"""


def network(folder, last, inputs=1):
    """4 x, through one more operator. ArgMax gives 1 where x is above 0."""
    weights = np.tile(np.float32([-4, 4] if last == "ArgMax" else [4]), (inputs, 1))
    options = {"axis": 1} if last == "ArgMax" else {}
    kind = onnx.TensorProto.INT64 if last == "ArgMax" else onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["x", "w"], ["h"]),
            helper.make_node(last, ["h"], ["u"], **options),
        ],
        "net",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, inputs])],
        [helper.make_tensor_value_info("u", kind, [1, 1])],
        [numpy_helper.from_array(weights, "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    onnx.save(model, folder / "net.onnx")


@pytest.mark.parametrize(
    ("last", "push"), [("Tanh", "u"), ("Sigmoid", "4 * u + 2"), ("ArgMax", "2 * u + 1")]
)
def test_each_kind_of_controller_on_an_ode(tmp_path, last, push):
    network(tmp_path, last)
    certain = STEERED.format(noise="triangular = 0.05", push=push, claim="")
    assert search(system_of(tmp_path, certain)).bounds.lower == 1
    likely = STEERED.format(
        noise="normal = 0.2", push=push, claim="probability = 0.9\nhorizon = 30"
    )
    assert 0.9 <= search(system_of(tmp_path, likely)).bounds.lower < 1


@pytest.fixture(scope="module")
def bounded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bounded")
    return safehold("barrier", written(folder, LEAKY), "--out", folder / "out", "--json"), folder


def test_bounds_come_with_plots_and_evidence_that_checks(bounded):
    run, folder = bounded
    assert (run.code, run.json["rule"]) == (0, "stepwise")
    assert 0.6 <= run.json["lower"] < run.json["upper"] <= 1
    assert [plot.read_bytes()[:4] for plot in (folder / "out/plots").iterdir()] == [b"\x89PNG"] * 2
    review = safehold("check", folder / "out", without=("torch", "scipy"))
    assert review.code == 0
    assert f">= {run.json['lower']}" in review.out


@pytest.mark.parametrize(
    "forge",
    [
        lambda evidence: {"settings": {"verdict": "refuted"}},
        lambda evidence: {"settings": {"verdict": "proved", "scales": '{"r": [4, 1]}'}},
        lambda evidence: {"settings": {"verdict": "proved", "start": '{"y": [0, 1]}'}},
        lambda evidence: {"inputs": {"system.toml": LEAKY.replace("0.45", "1.5").encode()}},
        lambda evidence: {"proofs": {}},
        lambda evidence: {"proofs": {CERTIFICATES: evidence.proofs[CERTIFICATES][:-9]}},
        lambda evidence: {
            "proofs": {CERTIFICATES: json.dumps({"format": 1, "certificates": []}).encode()}
        },
    ],
)
def test_evidence_that_does_not_bear_out_its_verdict_fails(bounded, tmp_path, forge):
    evidence = read_evidence(bounded[1] / "out/evidence")
    write_output(tmp_path, replace(evidence, **forge(evidence)))
    assert not check_folder(tmp_path, None).passed


def test_a_single_start_is_refuted_by_an_upper_bound(tmp_path):
    path = written(tmp_path, PAST_THE_RIM)
    run = safehold("barrier", path, "--start", "x=1.1", "--out", tmp_path / "out", "--json")
    assert (run.code, run.json["verdict"]) == (1, "refuted")
    assert run.json["upper"] < 0.1
    assert "starting at x = 1.1" in safehold("check", tmp_path / "out").out


def test_a_held_disturbance_refutes_without_lowering_the_upper_bound(tmp_path):
    noise, claim = "r.uniform = 1\nd.range = [0, 1.5]", "horizon = 2\nprobability = 0.9"
    system = system_of(tmp_path, one_state("r + d", noise=noise, claim=claim))
    findings = search(system)
    assert (findings.verdict(system), findings.bounds.upper) == ("refuted", 1)
    assert findings.bounds.least_upper >= Fraction(3, 4) ** 2


@pytest.mark.parametrize(("share", "doubted"), [(0.57, False), (0.45, True)])
def test_sampling_error_is_no_reason_to_doubt_a_claim(tmp_path, share, doubted):
    words = explain(system_of(tmp_path, LEAKY), Findings(safe_share=share))
    assert ("probably false" in words) == doubted


def test_a_failing_run_can_be_replayed(tmp_path):
    text = one_state("0.9 * x + d", noise="d.range = [-0.25, 0.25]")
    run = safehold("barrier", written(tmp_path, text), "--json")
    found = run.json["counterexample"]
    rows = [dict(zip(found["columns"], row, strict=False)) for row in found["rows"]]
    x = 0.0
    for row in rows[:-1]:
        assert abs(row["d"]) <= 0.25
        x = 0.9 * x + row["d"]
    assert (run.code, abs(x) > 2, x) == (1, True, pytest.approx(rows[-1]["x"]))


def test_the_margin_is_just_below_the_true_one(tmp_path):
    """Runs reach twice the disturbance, so a scale of 5 is the most that is safe."""
    run = safehold("barrier", written(tmp_path, CALM), "--margin", "d", "--out", tmp_path, "--json")
    assert 4.5 < run.json["margin"]["scale"] <= 5 <= run.json["margin"]["refuted"]
    assert "with the noise d scaled by" in safehold("check", tmp_path).out


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        (one_state("x / 2 + clip(0.01 / x, -1, 1)", initial=(-0.1, 0.1)), (3,), "division by zero"),
        (one_state("x", initial=(0.2, 0.1)), (2,), "initial.x"),
        (one_state("x", initial=(0, 1), claim="unsafe = 'x > 0.9'"), (1,), "unsafe"),
        (one_state("x + gust"), (2,), "gust"),
        (one_state("(" * 5000 + "x" + ")" * 5000), (2,), "next.x"),
        (STEERED.format(noise="uniform = 0", push="u", claim=""), (2,), "has 3 inputs"),
    ],
    ids=["division", "empty", "unsafe", "name", "nesting", "width"],
)
def test_a_hopeless_file_gets_a_clear_answer(tmp_path, text, code, words):
    network(tmp_path, "Tanh", inputs=3)
    run = safehold("barrier", written(tmp_path, text))
    assert run.code in code
    assert words in run.out + run.err
    assert "Traceback" not in run.err
    assert "time limit" not in run.out


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--margin", "gust"], "Use one of: d"),
        (["--rule", "linear-lower"], "no horizon"),
        (["--rule", "invariant", "-k", "2"], "k = 2"),
    ],
)
def test_options_that_do_not_fit_are_refused(tmp_path, options, words):
    assert_bad_input(safehold("barrier", written(tmp_path, CALM), *options), words)


def test_the_command_offers_every_rule():
    (option,) = (one for one in command.barrier.params if one.name == "rule")
    assert list(option.type.choices) == ["auto", *RULE_NAMES]
