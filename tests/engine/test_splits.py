from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from safehold_offline.check.engine.splits import check_split_proof
from safehold_offline.jobs import Deadline
from safehold_offline.model.builder import Builder
from safehold_offline.model.obligation import Obligation, SplitProof
from safehold_offline.model.proof_file import decode_proof, encode_proof
from safehold_offline.model.verdict import Candidate, Refuted, Rejected
from safehold_offline.search.split import Stuck, prove
from safehold_runtime.graph import Op

ONES = np.ones(2)


def disc_below(level):
    """On the unit disc x + y + xy is at most 1.91421..."""
    builder, (x, y) = Builder.with_parts(1, 1)
    graph = builder.finish(builder.join([x * x + y * y - 1.0, x + y + x * y - level]))
    return Obligation("disc", graph, -2 * ONES, 2 * ONES, (0,), ((1,),))


def make_proof(splits=(), rows=((),)):
    parent, value, threshold = np.array(splits, float).reshape(-1, 3).T
    entries = np.array([entry for row in rows for entry in row], float).reshape(-1, 2)
    sizes = np.array([len(row) for row in rows], np.int32)
    whole = (array.astype(np.int32) for array in (parent, value, entries[:, 0]))
    parent, value, entry_value = whole
    return SplitProof(parent, value, threshold.copy(), sizes, entry_value, entries[:, 1].copy())


@pytest.fixture(scope="module")
def proof():
    return prove(disc_below(1.9143), Deadline()).proof


def test_a_tight_true_claim_is_proved_and_survives_its_file(proof):
    check_split_proof(disc_below(1.9143), decode_proof(encode_proof(proof)))


def test_a_barely_false_claim_is_refuted_and_its_neighbours_proof_rejected(proof):
    verdict = prove(disc_below(1.9142), Deadline())
    assert isinstance(verdict, Refuted)
    x, y = verdict.counterexample.T
    assert ((x * x + y * y <= 1) & (x + y + x * y >= 1.9142)).all()
    with pytest.raises(Rejected, match="not shown to hold"):
        check_split_proof(disc_below(1.9142), proof)


@given(st.integers(0, 2**32))
def test_no_multipliers_prove_a_false_claim(proof, seed):
    rng = np.random.default_rng(seed)
    false = disc_below(1.9)
    count = len(proof.entry_weight)
    values = rng.integers(false.graph.offsets[-1], size=count).astype(np.int32)
    forged = replace(
        proof,
        entry_value=np.where(rng.random(count) < 0.2, values, proof.entry_value),
        entry_weight=proof.entry_weight * rng.normal(1, 2, count) * 10 ** rng.uniform(-320, 306),
    )
    with pytest.raises(Rejected):
        check_split_proof(false, forged)


@pytest.mark.parametrize(
    "damage",
    [
        lambda p: {"parent": np.append(p.parent[:-1], np.int32(2 * len(p.parent)))},
        lambda p: {"parent": np.append(p.parent[:-1], np.int32(0))},
        lambda p: {"parent": p.parent - 1},
        lambda p: {"value": p.value + 1000},
        lambda p: {"threshold": p.threshold * np.nan},
        lambda p: {"row_size": p.row_size[:-1]},
        lambda p: {"row_size": -p.row_size},
        lambda p: {"entry_value": -1 - p.entry_value},
        lambda p: {"entry_weight": p.entry_weight * np.inf},
    ],
)
def test_a_malformed_tree_is_rejected(proof, damage):
    with pytest.raises(Rejected):
        check_split_proof(disc_below(1.9143), replace(proof, **damage(proof)))


def test_a_cut_file_is_rejected(proof):
    for length in (0, 10, 30, len(encode_proof(proof)) // 2):
        with pytest.raises(Rejected):
            decode_proof(encode_proof(proof)[:length])


def test_splits_on_inner_values_and_slopes():
    """relu(x + y) - (x + y) / 2 > -0.01, by cases on the sum or by the slope 1/2."""
    builder = Builder(2)
    total = builder.dense(builder.input, [1.0, 1.0], exact=True)
    graph = builder.finish(total * 0.5 - builder.apply(Op.RELU, total, exact=True) - 0.01)
    obligation = Obligation("kink", graph, -ONES, 2 * ONES, (), ((0,),))
    relu = graph.offsets[[node.op for node in graph.nodes].index(Op.RELU)]
    goal = graph.offsets[-2]
    with pytest.raises(Rejected):
        check_split_proof(obligation, make_proof(rows=[[(goal, 1)]]))
    check_split_proof(obligation, make_proof(rows=[[(goal, 1), (-1 - relu, 0.5)]]))
    cases = [[(goal, 1), (2, -0.5)], [(goal, 1), (2, 0.5)]]
    check_split_proof(obligation, make_proof([(0, 2, 0.0)], cases))


def test_a_goal_does_not_hold_where_the_graph_is_undefined():
    builder = Builder(1)
    inverse = builder.apply(Op.DIV, 1.0, builder.input - 0.3, exact=True)
    graph = builder.finish(builder.join([builder.input - 5.0, inverse]))
    obligation = Obligation("pole", graph, -ONES[:1], ONES[:1], (), ((0,),))
    assert not isinstance(prove(obligation, Deadline()), Candidate)
    with pytest.raises(Rejected):
        check_split_proof(obligation, make_proof(rows=[[(graph.offsets[-2], 1)]]))


def test_limits_give_no_verdict_and_threads_change_nothing(proof):
    assert isinstance(prove(disc_below(1.9143), Deadline(), max_leaves=4), Stuck)
    assert isinstance(prove(disc_below(1.9143), Deadline.after(0)), Stuck)
    threaded = prove(disc_below(1.9143), Deadline(), threads=2).proof
    assert encode_proof(threaded) == encode_proof(proof)
