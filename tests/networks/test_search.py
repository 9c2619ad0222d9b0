"""The attack, ReLU splitting and Marabou, against an exact answer found by enumeration."""

import importlib
import sys
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from safehold_offline.check.engine.reference import by_reference
from safehold_offline.check.engine.splits import check_split_proof
from safehold_offline.jobs import Deadline, Workers
from safehold_offline.jobs.workers import TIMED_OUT
from safehold_offline.model.builder import Builder
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.obligation import Obligation
from safehold_offline.model.proof_file import encode_proof
from safehold_offline.model.verdict import Refuted, Rejected
from safehold_offline.networks import marabou
from safehold_offline.networks.exact import evaluate_exactly, violates
from safehold_offline.networks.marabou import Agrees, Missing, Witness, second_opinion
from safehold_offline.networks.marabou_query import Question
from safehold_offline.read.onnx import read_onnx
from safehold_offline.search import branch as branching
from safehold_offline.search import split as splitting
from safehold_offline.search.attack import attack
from safehold_offline.search.branch import prove_by_branching
from safehold_offline.search.split import prove
from safehold_runtime.graph import Op
from support.networks import (
    greatest,
    in_memory,
    needs_marabou,
    perceptron,
    random_layers,
    run_layers,
)


def stays_below(layers, limit, size=1.0):
    """With the inputs measured in units of `size`."""
    network = read_onnx(in_memory(perceptron(*layers)))
    builder = Builder(network.inputs)
    x = builder.apply(Op.DIV, builder.input, size, exact=True)
    total = builder.dense(x, np.ones(len(x)), -3, exact=True)
    excess = (builder.embed(network, builder.cast(x)) - limit) * size
    graph, ones = builder.finish(builder.join([total, excess])), np.ones(len(x))
    return Obligation("limit", graph, 0 * ones, size * ones, (0,), ((1,),))


def branch(obligation, deadline=None):
    return prove_by_branching(
        obligation, deadline or Deadline(), lambda x: x if violates(obligation, x) else None
    )


@pytest.mark.parametrize("seed", range(6))
def test_relu_splitting_finds_the_exact_limit(seed):
    layers = random_layers(seed, 10, 6, 1)
    top = greatest(layers, total=3)
    holds, fails = stays_below(layers, top + 1e-3), stays_below(layers, top - 1e-3)
    proof = branch(holds).proof
    check_split_proof(holds, proof)
    with pytest.raises(Rejected):
        check_split_proof(fails, proof)
    result = branch(fails)
    assert isinstance(result, Refuted)
    assert run_layers(layers, result.counterexample) > top - 1.01e-3


@pytest.mark.parametrize("activation", ["Relu", "Tanh", "Sigmoid", "LeakyRelu"])
def test_deep_and_curved_networks_are_split_near_their_limit(activation):
    layers = random_layers(1, 10, 4, 3, 1)
    file = perceptron(*layers, activation=activation)
    (top,) = evaluate_ideal(below(file, 0).graph, attack(below(file, 0), 0)[0])
    holds = below(file, top + 0.01)
    proof = branch(holds).proof
    check_split_proof(holds, proof)
    assert (proof.tree.value >= 10).any()
    with pytest.raises(Rejected):
        check_split_proof(below(file, top - 1e-4), proof)


def below(file, limit):
    network = read_onnx(in_memory(file))
    builder = Builder(network.inputs)
    graph = builder.finish(builder.embed(network, builder.input) - limit)
    return Obligation(
        "limit", graph, -np.ones(network.inputs), np.ones(network.inputs), (), ((0,),)
    )


def test_descent_closes_the_boxes_of_a_deep_network_on_any_number_of_threads(monkeypatch):
    file = perceptron(*random_layers(2, 4, 16, 16, 16, 1))
    (top,) = evaluate_ideal(below(file, 0).graph, attack(below(file, 0), 0)[0])
    holds = below(file, top + 1e-3)
    one, three = (prove(holds, Deadline(), refine=True, threads=n).proof for n in (1, 3))
    assert encode_proof(one) == encode_proof(three) and (one.multipliers.value < 0).any()
    with by_reference():
        check_split_proof(holds, one)
    with pytest.raises(Rejected):
        check_split_proof(below(file, top - 1e-4), one)
    monkeypatch.setattr(splitting, "_NODES_BEFORE_DESCENT", np.inf)
    assert one.leaves < prove(holds, Deadline(), refine=True).proof.leaves


def test_relu_splitting_finds_the_same_proof_on_any_number_of_threads():
    file = perceptron(*random_layers(1, 10, 16, 16, 1))
    (top,) = evaluate_ideal(below(file, 0).graph, attack(below(file, 0), 0)[0])
    holds = below(file, top + 0.01)
    one, three = (prove_by_branching(holds, Deadline(), lambda _: None, n).proof for n in (1, 3))
    assert one.leaves > 200 and encode_proof(one) == encode_proof(three)


def test_a_proof_too_large_to_keep_is_given_up(monkeypatch):
    monkeypatch.setattr(branching, "MAX_ENTRIES", 3)
    layers = random_layers(0, 10, 6, 1)
    assert branch(stays_below(layers, greatest(layers, total=3) + 1e-3)) == branching.TOO_LARGE


def test_relu_splitting_keeps_its_deadline():
    assert branch(stays_below(random_layers(0, 10, 6, 1), 9), Deadline(0)) == TIMED_OUT


def test_the_attack_climbs_past_sampling():
    layers = random_layers(3, 40, 20, 1)
    obligation = replace(stays_below(layers, 0), premises=())
    sampled = run_layers(layers, np.random.default_rng(0).integers(0, 2, (50_000, 40))).max()
    assert run_layers(layers, attack(obligation, 0)[0]) > sampled


def test_replay_uses_each_nodes_own_arithmetic():
    builder = Builder(1)
    rounded = builder.apply(Op.ADD, builder.input, 1e8, exact=False)
    graph = builder.finish(builder.join([rounded - 1e8, builder.input + 1e30 - 1e30]))
    assert evaluate_exactly(graph, [Fraction(1, 3)]) == [0, Fraction(1, 3)]
    assert evaluate_exactly(graph, [Fraction(10**39)]) is None


@needs_marabou
@pytest.mark.parametrize(("seed", "size"), [(0, 1.0), (1, 1.0), (2, 1e-7), (3, 1e6)])
def test_marabou_finds_the_exact_limit_at_any_scale(workers, seed, size):
    layers = random_layers(seed, 10, 6, 1)
    top, deadline = greatest(layers, total=3), Deadline.after(120)
    agrees = second_opinion(stays_below(layers, top + 0.01, size), workers, deadline)
    assert isinstance(agrees, Agrees)
    found = second_opinion(stays_below(layers, top - 0.05, size), workers, deadline)
    assert isinstance(found, Witness)
    assert run_layers(layers, found.point / size) > top - 0.0501


def piecewise(limit):
    """max(|x - y|, min(x, 3y)) is greatest, 2, at the corners (1, -1) and (-1, 1)."""
    builder, (x, y) = Builder.with_parts(1, 1)
    gap, least = (
        builder.apply(Op.ABS, x - y, exact=True),
        builder.apply(Op.MIN, x, y * 3, exact=True),
    )
    graph = builder.finish(builder.apply(Op.MAX, gap, least, exact=True) - limit)
    return Obligation("piecewise", graph, -np.ones(2), np.ones(2), (), ((0,),))


@needs_marabou
def test_marabou_gets_abs_min_and_max(workers):
    assert isinstance(second_opinion(piecewise(2.01), workers, Deadline.after(120)), Agrees)
    point = second_opinion(piecewise(1.9), workers, Deadline.after(120)).point
    assert abs(point[0] - point[1]) >= 1.9


@needs_marabou
def test_a_witness_that_rounding_removes_is_no_witness(workers):
    builder = Builder(1)
    absorbed = builder.apply(Op.ADD, builder.cast(builder.input), 1e8, exact=False) - 1e8
    obligation = Obligation(
        "", builder.finish(absorbed - 0.5), np.zeros(1), np.ones(1), (), ((0,),)
    )
    opinion = second_opinion(obligation, workers, Deadline.after(120))
    assert isinstance(opinion, Missing)
    assert "does not replay" in opinion.text


def test_subdomains_cover_the_box():
    obligation = piecewise(2.0001)
    proof = prove(obligation, Deadline()).proof
    parts = marabou._first_subdomains(
        Question(obligation, 0, obligation.lower, obligation.upper), proof
    )
    for _ in range(6):
        parts = [half for part in parts for half in marabou._halves(part, proof)]
    for point in np.random.default_rng(0).uniform(-1, 1, (200, 2)):
        inside = [(p.question.lower < point) & (point < p.question.upper) for p in parts]
        assert np.all(inside, axis=1).sum() == 1


@needs_marabou
@pytest.mark.parametrize(
    ("behaviour", "words"), [("os.abort()", "died"), ("time.sleep(999)", "time limit")]
)
def test_a_broken_marabou_costs_only_its_opinion(tmp_path, monkeypatch, behaviour, words):
    (tmp_path / "maraboupy.py").write_text(f"import os, time\n{behaviour}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(marabou, "_MAX_MISHAPS", 1)
    with Workers(1) as pool:
        opinion = second_opinion(piecewise(3), pool, Deadline.after(60 if words == "died" else 1))
        assert words in opinion.reason
        assert pool.map([int], Deadline.after(60)) == [0]


@needs_marabou
@pytest.mark.parametrize("stop", ["SIGKILL", "SIGSTOP"])
def test_marabou_stopped_in_mid_query_is_asked_again(tmp_path, monkeypatch, stop):
    """The first worker signals itself on its way into the solver."""
    (tmp_path / "saboteur.py").write_text(
        f"""
import os, pathlib, signal

def solve(*given):
    pathlib.Path({str(tmp_path / "stopped")!r}).touch()
    os.kill(os.getpid(), signal.{stop})

def install():
    from maraboupy import MarabouCore
    MarabouCore.solve = solve
"""
    )
    monkeypatch.syspath_prepend(tmp_path)
    with Workers(1) as pool:
        pool.map([importlib.import_module("saboteur").install], Deadline.after(120))
        opinion = second_opinion(piecewise(2.01), pool, Deadline.after(120))
    del sys.modules["saboteur"]
    assert (tmp_path / "stopped").exists()
    assert isinstance(opinion, Agrees)


def test_says_why_there_is_no_opinion(workers, monkeypatch):
    builder = Builder(1)
    graph = builder.finish(builder.input * builder.input - 2)
    square = Obligation("", graph, np.zeros(1), np.ones(1), (), ((0,),))
    assert "not piecewise linear" in second_opinion(square, workers, Deadline()).text
    monkeypatch.setitem(sys.modules, "maraboupy", None)
    assert "not installed" in second_opinion(piecewise(3), workers, Deadline()).text
