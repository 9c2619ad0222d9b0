"""The engine with no affine forms, against true values and against the reference checker."""

from dataclasses import replace

import numpy as np
import pytest

from safehold_offline.check.engine.bounds import forward
from safehold_offline.check.engine.program import lower_graph
from safehold_offline.check.engine.reference import proofs
from safehold_offline.check.engine.reference.box import Bounds, Range
from safehold_offline.check.engine.splits import check_split_proof, check_stored_proof
from safehold_offline.check.engine.workspace import make_workspace, when_to_tighten
from safehold_offline.jobs import Deadline
from safehold_offline.model.builder import Builder
from safehold_offline.model.obligation import Obligation
from safehold_offline.model.proof_file import encode_proof
from safehold_offline.model.verdict import NotShown
from safehold_offline.search import branch
from safehold_runtime.graph import Op, evaluate
from support.graphs import random_boxes, random_graph, real_outputs
from support.networks import greatest, random_layers


def network(layers, *, exact=True, less=0):
    builder = Builder(layers[0][0].shape[1])
    x = builder.input if exact else builder.cast(builder.input)
    for number, (weights, bias) in enumerate(layers):
        x = builder.apply(Op.RELU, x, exact=exact) if number else x
        x = builder.dense(x, weights, bias, exact=exact)
    return builder.finish(x - less if less else x)


def graphs():
    for seed in range(80):
        rng, exact = np.random.default_rng(seed), bool(seed % 2)
        # Layers of over sixteen fill the room for passes more than once.
        deep = network(random_layers(seed, 3, 20, 40, 20, 2), exact=exact)
        yield deep if seed < 4 else random_graph(rng, 3, exact=exact, nodes=12), rng


def enclosed(graph, lower, upper):
    program = lower_graph(graph)
    work = make_workspace(program, wide=True)
    work.lower[:], work.upper[:] = program.floor[:, None], np.inf
    work.lower[: graph.inputs, 0], work.upper[: graph.inputs, 0] = lower, upper
    forward(program, work)
    return program, work


def test_its_ranges_hold_the_true_values_and_have_the_references_bits():
    tried = 0
    for graph, rng in graphs():
        for lower, upper in [
            *zip(*random_boxes(rng, graph), strict=True),
            (-np.ones(3), np.ones(3)),
        ][-4:]:
            program, work = enclosed(graph, lower, upper)
            ranges, tighten = (
                proofs.first_ranges(program, lower, upper),
                when_to_tighten(program).tolist(),
            )
            bounds = Bounds(proofs.operations_of(program), ranges, program.slack, tighten=tighten)
            assert len(bounds.forms) == work.defined[0] and not work.empty[0]
            if not bounds.all_defined:
                continue
            assert bounds.ranges == list(map(Range, work.lower[:, 0], work.upper[:, 0]))
            point = np.where(rng.random(3) < 0.5, lower, upper)
            values = (
                evaluate(graph, point).tolist() if graph.flyable else real_outputs(graph, point)
            )
            for value, i in zip(values, program.of_value[-graph.outputs :], strict=True):
                assert bounds.ranges[i].low <= value <= bounds.ranges[i].high
            tried += 1
    assert tried > 150


def test_its_memory_does_not_grow_with_the_inputs():
    def bytes_an_operation(inputs):
        program = lower_graph(network(random_layers(0, inputs, 8, 1)))
        work = make_workspace(program, wide=True)
        return sum(getattr(x, "nbytes", 0) for x in (*work, *work.passes)) / len(program.opcode)

    assert bytes_an_operation(5000) <= bytes_an_operation(50) < 500


@pytest.mark.parametrize("seed", range(3))
def test_a_tight_claim_is_proved_and_one_just_short_is_not(monkeypatch, seed):
    monkeypatch.setattr(branch, "_MOST_VALUES", 0)
    layers = random_layers(seed, 12, 6, 1)
    top = greatest(layers)
    holds, fails = (
        Obligation("", network(layers, less=top + room), np.zeros(12), np.ones(12), (), ((0,),))
        for room in (0.02, -1e-6)
    )
    proof = branch.prove_by_branching(holds, Deadline.after(200), lambda _: None).proof
    assert proof.wide and check_stored_proof(holds, encode_proof(proof))
    proofs.check_forest(holds, holds.lower[None], holds.upper[None], proof)
    for tried in (proof, replace(proof, wide=False)):
        with pytest.raises(NotShown):
            check_split_proof(fails, tried)
    with pytest.raises(NotShown):
        proofs.check_forest(fails, fails.lower[None], fails.upper[None], proof)
