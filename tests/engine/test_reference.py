"""The reference checker, against true values and against the fast one."""

import tarfile
from dataclasses import replace
from pathlib import Path

import mpmath
import numpy as np
import pytest

from safehold_offline.barrier.stochastic.simulation import Simulator
from safehold_offline.barrier.stochastic.tabulate import Resolution, Tabulator
from safehold_offline.check.engine import lines, splits
from safehold_offline.check.engine.bounds import backward
from safehold_offline.check.engine.program import OPCODES, lower_graph
from safehold_offline.check.engine.reference import by_reference, proofs
from safehold_offline.check.engine.reference.box import Bounds, Range
from safehold_offline.check.engine.reference.proofs import first_ranges, operations_of
from safehold_offline.check.folder import check_folder
from safehold_offline.check.stochastic.barrier import check_certificate
from safehold_offline.jobs import Deadline
from safehold_offline.model.builder import Builder
from safehold_offline.model.obligation import Obligation
from safehold_offline.model.verdict import NotShown
from safehold_offline.search.attack import attack
from safehold_offline.search.branch import prove_by_branching
from safehold_runtime.graph import ELEMENTWISE, Op, evaluate
from support.graphs import enclose, random_boxes, random_graph, real_outputs
from support.systems import drift, one_state, system_of, through


def graphs(count):
    """Exact and float32 in turn, each with its generator."""
    for seed in range(count):
        rng = np.random.default_rng(seed)
        yield random_graph(rng, int(rng.integers(1, 4)), exact=bool(seed % 2)), rng


def test_the_graphs_have_every_operation():
    found = {(node.op, node.exact) for graph, _ in graphs(60) for node in graph.nodes}
    assert found >= {(op, exact) for op in (*ELEMENTWISE, Op.DENSE) for exact in (False, True)}
    opcodes = {opcode for graph, _ in graphs(60) for opcode in lower_graph(graph).opcode}
    assert opcodes == set(range(OPCODES))


def test_true_values_lie_within_its_bounds():
    tried = 0
    for graph, rng in graphs(60):
        program = lower_graph(graph)
        operations, outputs = operations_of(program), program.of_value[-graph.outputs :].tolist()
        for lower, upper in list(zip(*random_boxes(rng, graph), strict=True))[:6]:
            bounds = Bounds(operations, first_ranges(program, lower, upper), program.slack, True)
            if not bounds.all_defined:
                continue
            i = int(rng.integers(len(outputs)))
            *slopes, constant = bounds.line_above(outputs[i], 1.0, {})
            for e in rng.choice([-1, 1], (2, graph.inputs)):
                point = np.where(e > 0, upper, lower)
                values = (
                    evaluate(graph, point).tolist() if graph.flyable else real_outputs(graph, point)
                )
                for value, output in zip(values, outputs, strict=True):
                    assert bounds.ranges[output].low <= value <= bounds.ranges[output].high
                with mpmath.workdps(60):
                    assert values[i] <= mpmath.fdot([*slopes, constant], [*e.tolist(), 1])
                tried += 1
    assert tried > 500


@pytest.mark.parametrize("refine", [False, True])
def test_both_passes_agree_with_the_fast_engine_bit_for_bit(refine):
    seen = set()
    for graph, rng in graphs(60):
        lower, upper = random_boxes(rng, graph)
        lower[0], upper[0] = -1, 1  # where the choice of a ReLU's line is a tie
        lower[1], upper[1] = -1e3, 1e3
        program, work, _ = enclose(graph, lower, upper, refine)
        operations, count = operations_of(program), len(program.opcode)
        weights = rng.normal(size=(count, 1)) * (np.arange(count)[:, None] < work.defined)
        work.weight[:] = weights
        backward(program, work, count - 1)
        for lane in range(8):
            ranges = first_ranges(program, lower[lane], upper[lane])
            bounds = Bounds(operations, ranges, program.slack, refine)
            defined = len(bounds.forms)
            assert defined == work.defined[lane]
            fast = list(map(Range, work.lower[:defined, lane], work.upper[:defined, lane]))
            assert bounds.ranges[:defined] == fast
            bound, _ = bounds.backward(enumerate(weights[:defined, lane].tolist()), {})
            assert bound == work.bound[lane]
            seen.add(bounds.all_defined)
    assert seen == {False, True}


@pytest.mark.parametrize("sides", [1, 2])
def test_lines_agree_with_the_fast_engine_bit_for_bit(sides):
    for graph, rng in graphs(30):
        enclosing = lines.Enclosing(graph, lined=2, sides=sides)
        box = [ends[:5].T for ends in random_boxes(rng, graph)]
        fast = enclosing.over(*box)
        with by_reference():
            np.testing.assert_equal(enclosing.over(*box), fast)


def accepts(obligation, proof):
    try:
        return bool(splits.check_split_proof(obligation, proof))
    except NotShown:
        return False


def test_both_judge_a_disturbed_proof_alike():
    """The proof cuts inner values, gives slopes, and refines the bounds of a hidden layer."""
    rng, builder = np.random.default_rng(1), Builder(6)
    x = builder.cast(builder.input)
    for width in (5, 4):
        x = builder.dense(x, rng.normal(size=(width, len(x))), rng.normal(size=width), exact=False)
        x = builder.apply(Op.RELU, x, exact=False)
    y, ones = builder.dense(x, rng.normal(size=4), exact=False), np.ones(6)

    def below(limit):
        return Obligation("limit", builder.finish(y - limit), -ones, ones, (), ((0,),))

    (top,) = evaluate(builder.finish(y), attack(below(0), 0)[0])
    proof = prove_by_branching(below(top + 0.05), Deadline(), lambda _: None).proof
    _, value, weight = proof.multipliers
    assert proof.refine and (value < 0).any() and (proof.tree.value >= 6).any()
    verdicts = []
    for size in [0, *np.geomspace(1e-7, 0.3, 40)]:
        moved = proof.multipliers._replace(weight=weight * rng.normal(1, size, len(weight)))
        tree = proof.tree._replace(threshold=rng.normal(proof.tree.threshold, size))
        case = below(top + 0.05 - size * rng.random()), replace(proof, tree=tree, multipliers=moved)
        verdicts.append(accepts(*case))
        with by_reference():
            assert accepts(*case) == verdicts[-1]
    assert 3 < sum(verdicts) < len(verdicts) - 3


@pytest.fixture
def forbid_the_fast_engine(monkeypatch):
    def forbid():
        for module, name in ((splits, "_open_lane"), (splits, "leaves_of"), (lines, "_enclose")):
            monkeypatch.setattr(module, name, lambda *_: pytest.fail("the fast engine was used"))

    return forbid


def test_it_alone_checks_what_a_release_proved(tmp_path, monkeypatch, forbid_the_fast_engine):
    with tarfile.open(Path(__file__).parents[1] / "released/774e5a0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    whole, checked = proofs.check_forest, []

    def unless_long(obligation, lower, upper, proof):
        """The five largest regions would take twenty seconds."""
        if proof.leaves < 100 or "region" not in obligation.name:
            checked.append(whole(obligation, lower, upper, proof))

    monkeypatch.setattr(proofs, "check_forest", unless_long)
    forbid_the_fast_engine()
    with by_reference():
        for folder in ("build", "verify", "barrier"):
            assert check_folder(tmp_path / folder).passed
    assert len(checked) == 17
    with pytest.raises(pytest.fail.Exception):
        check_folder(tmp_path / "verify")


def test_it_gives_the_same_probabilities_in_every_thread(tmp_path, forbid_the_fast_engine):
    text = one_state("x / 2 + abs(r)", noise="r.triangular = 1.2", claim="horizon = 3")
    system = system_of(tmp_path, text)
    table = Tabulator(Simulator(system), None, np.random.default_rng(0)).table(Resolution(12, 2, 8))
    logarithm = through([-2, 0, 2], [0, -4, 0])
    falling = replace(
        drift("linear-lower", logarithm, 1, 0.2, cells=16, depth=5), start_cuts=np.uint8([255])
    )
    fast = [check_certificate(system, one) for one in (table, falling)]
    assert all(0 < bounds.lower < 1 for bounds in fast)
    forbid_the_fast_engine()
    with by_reference():
        assert [check_certificate(system, one, threads=2) for one in (table, falling)] == fast
