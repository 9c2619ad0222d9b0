import csv
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from safehold_offline.check.network.verify import check_verify
from safehold_offline.jobs import Deadline
from safehold_offline.networks.onnx_runtime import open_session
from safehold_offline.networks.verify import verify
from safehold_offline.read.evidence import read_evidence
from safehold_runtime.errors import InputError
from support.command import SHARED, assert_bad_input, needs_shared, safehold
from support.networks import (
    needs_marabou,
    perceptron,
    random_layers,
    run_layers,
    save,
    vnnlib,
)
from support.wheels import run as run_here

NETWORKS = SHARED / "data/networks"
WORDS = {"sat": "refuted", "unsat": "proved"}
UNIT = [(0, 1)]
RELU = perceptron(([[1]], [0]), ([[1]], [0]))
PAIR = perceptron((np.eye(2), [0, 0]), (np.eye(2), [0, 0]))
ABSORBS = perceptron(([[1]], [1e8]), ([[1]], [-1e8]))
TINY_NEURON = perceptron(([[1e-7]], [0]), ([[1e7]], [0]))
TANH = perceptron(([[1]], [0]), ([[1]], [0]), activation="Tanh")
SCORES = ([[1, 0], [0, 1], [-1, -1]], [0, 0, 0])
SOFTMAX, ARG_MAX = (perceptron(SCORES, tail=tail) for tail in ("Softmax", "ArgMax"))


# The verdicts in float32 and over the reals.
CLAIMS = {
    "near miss": (RELU, vnnlib(UNIT, 1, "(>= Y_0 1.00001)"), "proved", "proved"),
    "tie": (RELU, vnnlib(UNIT, 1, "(>= Y_0 1)"), "refuted", "refuted"),
    "strict tie": (RELU, vnnlib(UNIT, 1, "(> Y_0 1)"), "unknown", "unknown"),
    "absorption": (ABSORBS, vnnlib([(0.25, 0.75)], 1, "(<= Y_0 0.1)"), "refuted", "proved"),
    "only over the reals": (ABSORBS, vnnlib(UNIT, 1, "(>= Y_0 0.5)"), "unknown", "refuted"),
    "tiny neuron": (TINY_NEURON, vnnlib(UNIT, 1, "(>= Y_0 0.9)"), "refuted", "refuted"),
    "asserted too late": (
        RELU,
        vnnlib(UNIT, 1, "(>= Y_0 0.5)") + "(check-sat) (assert (<= X_0 0.25))",
        "refuted",
        "refuted",
    ),
    "no float32 in the box": (RELU, vnnlib([(0.1, 0.1)], 1, "(> Y_0 0)"), "refuted", "refuted"),
    "input rounds up": (RELU, vnnlib([(0, 0.1)], 1, "(>= Y_0 0.100000001)"), "refuted", "proved"),
    "no output named": (RELU, vnnlib(UNIT, 1), "refuted", "refuted"),
    "same variable twice": (RELU, vnnlib(UNIT, 1, "(> (+ Y_0 Y_0) 2.1)"), "proved", "proved"),
    "input constraint": (
        PAIR,
        vnnlib(UNIT * 2, 2, "(<= (+ X_0 X_1) 1)", "(>= Y_0 0.6)", "(>= Y_1 0.6)"),
        "proved",
        "proved",
    ),
    "input equation": (
        PAIR,
        vnnlib(UNIT * 2, 2, "(= (+ X_0 X_1) 0.7)", "(>= Y_0 0.3)", "(>= Y_1 0.3)"),
        "refuted",
        "refuted",
    ),
    "gap between boxes": (
        RELU,
        vnnlib(UNIT, 1, "(or (<= X_0 0.2) (>= X_0 0.8))", "(<= 0.3 Y_0 0.7)"),
        "proved",
        "proved",
    ),
    "last alternative": (
        RELU,
        vnnlib(UNIT, 1, "(or (>= Y_0 2) (<= Y_0 -1) (<= 0.5 Y_0 0.501))"),
        "refuted",
        "refuted",
    ),
    "tanh holds": (TANH, vnnlib(UNIT, 1, "(>= Y_0 0.7617)"), "proved", "proved"),
    "tanh fails": (TANH, vnnlib(UNIT, 1, "(>= Y_0 0.7615)"), "refuted", "refuted"),
    "softmax holds": (SOFTMAX, vnnlib([(1.1, 2), *UNIT], 3, "(>= Y_1 Y_0)"), "proved", "proved"),
    "softmax fails": (SOFTMAX, vnnlib([(0.9, 2), *UNIT], 3, "(>= Y_1 Y_0)"), "refuted", "refuted"),
    "arg max holds": (ARG_MAX, vnnlib([(1.1, 2), *UNIT], 1, "(>= Y_0 1)"), "proved", "proved"),
    "arg max fails": (ARG_MAX, vnnlib([(0.9, 2), *UNIT], 1, "(= Y_0 1)"), "refuted", "refuted"),
}


@pytest.mark.parametrize("name", CLAIMS)
def test_small_claims(decide, tmp_path, name):
    network, text, *expected = CLAIMS[name]
    paths = save(tmp_path, network, text)
    assert [decide(*paths, kind).verdict.word for kind in ("float32", "real")] == expected


@pytest.mark.parametrize("tail", ["Softmax", "ArgMax"])
def test_a_classifier_with_a_tail_and_many_inputs(decide, tmp_path, tail):
    layers = random_layers(4, 20, 10, 4)
    centre = np.full(20, 0.5)
    winner = run_layers(layers, centre).argmax()
    rivals = " ".join(f"(>= Y_{k} Y_{winner})" for k in range(4) if k != winner)

    def verdict(tail, radius):
        box = [(0.5 - radius, 0.5 + radius)] * 20
        if tail == "ArgMax":
            text = vnnlib(box, 1, f"(or (<= Y_0 {winner - 1}) (>= Y_0 {winner + 1}))")
        else:
            text = vnnlib(box, 4, f"(or {rivals})")
        return decide(*save(tmp_path, perceptron(*layers, tail=tail), text), "float32").verdict.word

    safe, unsafe = 0, 2
    for _ in range(9):
        radius = (safe + unsafe) / 2
        safe, unsafe = (radius, unsafe) if verdict(None, radius) == "proved" else (safe, radius)
    assert safe > 0
    assert (verdict(tail, 0.9 * safe), verdict(tail, 1.1 * unsafe)) == ("proved", "refuted")


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@needs_shared
def test_reference_rows(decide):
    chosen = [
        row
        for row in rows(NETWORKS / "expected.csv")
        if row["onnx"][5:].startswith(("test_", "cart"))
    ]
    assert len(chosen) >= 7
    for row in chosen:
        done = decide(NETWORKS / row["onnx"], NETWORKS / row["vnnlib"], "float32")
        assert done.verdict.word == WORDS[row["verdict"]], row


@needs_shared
@pytest.mark.parametrize(
    ("kind", "column"), [("float32", "verdict"), ("real", "verdict_over_reals")]
)
def test_traps(decide, kind, column):
    traps = NETWORKS / "traps"
    for row in rows(traps / "expected.csv"):
        if row["vnnlib"] == "empty_box.vnnlib":
            with pytest.raises(InputError, match="no values meet"):
                decide(traps / row["onnx"], traps / row["vnnlib"], kind)
            continue
        word = decide(traps / row["onnx"], traps / row["vnnlib"], kind).verdict.word
        assert word == WORDS[row[column]] or (word == "unknown" and "tie_strict" in row["vnnlib"])


def test_the_checker_rejects_false_evidence(decide, tmp_path):
    network, text, *_ = CLAIMS["absorption"]
    good = decide(*save(tmp_path, network, text), "real").evidence
    (name,) = good.proofs
    weaker = text.replace("0.1)", "0.3)").encode()
    second_box = text.replace("(>= X_0 0.25)", "(or (>= X_0 0.25) (>= X_0 0))").encode()
    swapped = text.replace("(>= X_0 0.25)", "(>= X_0 0.8)").encode()
    other = perceptron(([[1]], [0]), ([[1]], [-1])).SerializeToString()
    for change in (
        {"settings": {"arithmetic": "float32"}},
        {"settings": {}},
        {"proofs": {}},
        {"proofs": {name: good.proofs[name][:20]}},
        {"subjects": good.subjects[:1]},
        {"inputs": {**good.inputs, "prop.vnnlib": weaker}},
        {"inputs": {**good.inputs, "prop.vnnlib": second_box}},
        {"inputs": {**good.inputs, "prop.vnnlib": swapped}, "proofs": {}},
        {"inputs": {**good.inputs, "net.onnx": other}},
        {"inputs": {**good.inputs, "net.onnx": b"junk"}},
    ):
        (checked,) = check_verify(replace(good, **change))
        assert checked.failure, change


def test_command_writes_evidence_that_checks(tmp_path):
    paths = save(tmp_path, *CLAIMS["gap between boxes"][:2])
    run = run_here("verify", *paths, "--json", "--out", tmp_path / "o", "--result", tmp_path / "r")
    assert (run.code, run.json["verdict"]) == (0, "proved")
    assert (tmp_path / "r").read_text() == "unsat\n"
    assert [one.failure for one in check_verify(read_evidence(tmp_path / "o/evidence"))] == [None]


def test_command_gives_a_counterexample_that_replays(tmp_path):
    network = perceptron(*random_layers(0, 3, 8, 2))
    paths = save(tmp_path, network, vnnlib([(-0.7, 0.3)] * 3, 2, "(>= Y_0 Y_1)"))
    run = run_here("verify", *paths, "--json", "--result", tmp_path / "r")
    assert run.code == 1
    point = run.json["counterexample"]
    assert all(Fraction("-0.7") <= x <= Fraction("0.3") for x in point)
    (((y0, y1),),) = open_session(paths[0].read_bytes()).run(None, {"x": np.float32([point])})
    assert y0 >= y1
    assert (tmp_path / "r").read_text().startswith(f"sat\n((X_0 {point[0]})\n (X_1 ")


def test_command_out_of_time(tmp_path):
    paths = save(tmp_path, *CLAIMS["near miss"][:2])
    run = run_here("verify", *paths, "--json", "--timeout", 0.01, "--result", tmp_path / "r")
    assert (run.code, run.json["reason"]) == (3, "the time limit was reached")
    assert (tmp_path / "r").read_text() == "timeout\n"


def test_command_on_bad_input(tmp_path):
    network, claim = save(tmp_path, RELU, vnnlib(UNIT * 2, 1))
    assert_bad_input(safehold("verify", network, claim), "prop.vnnlib, line 2", "no input X_1")
    with pytest.raises(InputError, match="would be replaced"):
        run_here("verify", network, claim, "--result", claim)


@needs_marabou
def test_marabou_alone_never_proves(workers, tmp_path):
    def ask(name):
        paths = save(tmp_path, *CLAIMS[name][:2])
        return verify(*paths, workers, Deadline.after(120), engine="marabou").verdict

    assert ask("input constraint").reason == "Marabou says it holds (unchecked)"
    assert ask("tiny neuron").counterexample.inputs[0] >= 0.9
