from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from safehold_offline.check.engine import splits
from safehold_offline.check.engine.program import lower_graph
from safehold_offline.check.engine.reference import by_reference
from safehold_offline.check.engine.workspace import make_workspaces
from safehold_offline.jobs import Deadline
from safehold_offline.model.builder import Builder
from safehold_offline.model.obligation import Multipliers, Obligation, SplitProof, Tree
from safehold_offline.model.proof_file import decode_proof, encode_proof
from safehold_offline.model.verdict import Candidate, Damaged, Refuted, Rejected, TooLarge
from safehold_offline.search.split import Stuck, prove
from safehold_runtime.graph import Op

ONES = np.ones(2)


def disc_below(level):
    """On the unit disc x + y + xy is at most 1.91421..."""
    builder, (x, y) = Builder.with_parts(1, 1)
    graph = builder.finish(builder.join([x * x + y * y - 1.0, x + y + x * y - level]))
    return Obligation("disc", graph, -2 * ONES, 2 * ONES, (0,), ((1,),))


def make_proof(cuts=(), by_leaf=((),)):
    parent, value, threshold = np.array(cuts, float).reshape(-1, 3).T
    values, weights = np.array([one for leaf in by_leaf for one in leaf], float).reshape(-1, 2).T
    counts = np.array([len(leaf) for leaf in by_leaf], np.int32)
    tree = Tree(np.int32(parent), np.int32(value), threshold.copy())
    return SplitProof(tree, Multipliers(counts, np.int32(values), weights.copy()))


@pytest.fixture(scope="module")
def proof():
    return prove(disc_below(1.9143), Deadline()).proof


@pytest.fixture(scope="module", params=["fast", "reference"])
def check_split_proof(request):
    def check(obligation, proof):
        with by_reference() if request.param == "reference" else nullcontext():
            return splits.check_split_proof(obligation, proof)

    return check


def test_a_tight_true_claim_is_proved_and_survives_its_file(check_split_proof, proof):
    check_split_proof(disc_below(1.9143), decode_proof(encode_proof(proof)))


def test_a_barely_false_claim_is_refuted_and_a_near_proof_rejected(check_split_proof, proof):
    verdict = prove(disc_below(1.9142), Deadline())
    assert isinstance(verdict, Refuted)
    x, y = verdict.counterexample.T
    assert ((x * x + y * y <= 1) & (x + y + x * y >= 1.9142)).all()
    with pytest.raises(Rejected, match="not shown to hold"):
        check_split_proof(disc_below(1.9142), proof)


@given(st.integers(0, 2**32))
def test_no_multipliers_prove_a_false_claim(check_split_proof, proof, seed):
    rng = np.random.default_rng(seed)
    false = disc_below(1.9)
    counts, value, weight = proof.multipliers
    others = rng.integers(false.graph.offsets[-1], size=len(value)).astype(np.int32)
    value = np.where(rng.random(len(value)) < 0.2, others, value)
    weight = weight * rng.normal(1, 2, len(value)) * 10 ** rng.uniform(-320, 306)
    with pytest.raises(Rejected):
        check_split_proof(false, replace(proof, multipliers=Multipliers(counts, value, weight)))


@pytest.mark.parametrize(
    ("part", "field", "damage"),
    [
        ("tree", "parent", lambda x: np.append(x[:-1], np.int32(2 * len(x)))),
        ("tree", "parent", lambda x: np.append(x[:-1], np.int32(2 * len(x) - 1))),
        ("tree", "parent", lambda x: np.append(x[:-1], np.int32(0))),
        ("tree", "parent", lambda x: x - 1),
        ("tree", "value", lambda x: x + 1000),
        ("tree", "value", lambda x: x - 1),
        ("tree", "value", lambda x: x[1:]),
        ("tree", "threshold", lambda x: x * np.nan),
        ("tree", "roots", lambda x: x + 1),
        ("multipliers", "counts", lambda x: x[:-1]),
        ("multipliers", "counts", lambda x: -x),
        ("multipliers", "value", lambda x: -1 - x),
        ("multipliers", "value", lambda x: x + 1000),
        ("multipliers", "weight", lambda x: x * np.inf),
        ("multipliers", "weight", lambda x: x[1:]),
    ],
)
def test_a_malformed_tree_is_rejected(check_split_proof, proof, part, field, damage):
    whole = getattr(proof, part)
    damaged = whole._replace(**{field: damage(getattr(whole, field))})
    with pytest.raises(Damaged):
        check_split_proof(disc_below(1.9143), replace(proof, **{part: damaged}))


def test_a_tree_may_be_only_so_deep(check_split_proof, monkeypatch):
    for module in ("tree", "reference.proofs"):
        monkeypatch.setattr(f"safehold_offline.check.engine.{module}.MAX_DEPTH", 37)

    def chain(depth):
        return make_proof([(2 * k, 0, 5.0) for k in range(depth)], [()] * (depth + 1))

    check_split_proof(disc_below(99), chain(37))
    with pytest.raises(TooLarge):
        check_split_proof(disc_below(99), chain(38))


def test_a_cut_file_is_rejected(proof):
    for length in (0, 10, 30, len(encode_proof(proof)) // 2):
        with pytest.raises(Rejected):
            decode_proof(encode_proof(proof)[:length])


def test_splits_on_inner_values_and_slopes(check_split_proof):
    """relu(x + y) - (x + y) / 2 > -0.01, by cases on the sum or by the slope 1/2."""
    builder = Builder(2)
    total = builder.dense(builder.input, [1.0, 1.0], exact=True)
    graph = builder.finish(total * 0.5 - builder.apply(Op.RELU, total, exact=True) - 0.01)
    obligation = Obligation("relu", graph, -ONES, 2 * ONES, (), ((0,),))
    relu = graph.offsets[[node.op for node in graph.nodes].index(Op.RELU)]
    goal = graph.offsets[-2]
    with pytest.raises(Rejected):
        check_split_proof(obligation, make_proof(by_leaf=[[(goal, 1)]]))
    check_split_proof(obligation, make_proof(by_leaf=[[(goal, 1), (-1 - relu, 0.5)]]))
    cases = [[(goal, 1), (2, -0.5)], [(goal, 1), (2, 0.5)]]
    check_split_proof(obligation, make_proof([(0, 2, 0.0)], cases))


def test_a_goal_does_not_hold_where_the_graph_is_undefined(check_split_proof):
    builder = Builder(1)
    inverse = builder.apply(Op.DIV, 1.0, builder.input - 0.3, exact=True)
    graph = builder.finish(builder.join([builder.input - 5.0, inverse]))
    obligation = Obligation("pole", graph, -ONES[:1], ONES[:1], (), ((0,),))
    assert not isinstance(prove(obligation, Deadline(), max_leaves=10_000), Candidate)
    with pytest.raises(Rejected):
        check_split_proof(obligation, make_proof(by_leaf=[[(graph.offsets[-2], 1)]]))


def test_limits_give_no_verdict_and_threads_change_nothing(proof):
    assert isinstance(prove(disc_below(1.9143), Deadline(), max_leaves=4), Stuck)
    assert isinstance(prove(disc_below(1.9143), Deadline.after(0)), Stuck)
    threaded = prove(disc_below(1.9143), Deadline(), threads=2).proof
    assert encode_proof(threaded) == encode_proof(proof)


def test_threads_share_a_limit_of_memory():
    def threads(inputs):
        builder = Builder(inputs)
        program = lower_graph(builder.finish(builder.input * 2.0))
        return len(make_workspaces(program, False, False, 64))

    assert (threads(10), threads(1100)) == (64, 2)  # whose forms take 620 MB


@pytest.mark.parametrize("bad", [0, 127, 128, 700, 999])
def test_threads_leave_no_leaf_unchecked(bad):
    """Each leaf is a slice of the line, and the claim fails only in the middle of one."""
    builder = Builder(1)
    ends = np.zeros(1), np.full(1, 1000.0)
    distance = builder.apply(Op.ABS, builder.input - (bad + 0.5), exact=True)
    stored = encode_proof(make_proof([(2 * k, 0, k + 1) for k in range(999)], [()] * 1000))
    holds, fails = (
        Obligation("", builder.finish(x - distance), *ends, (), ((0,),)) for x in (-0.1, 0.1)
    )
    splits.check_stored_proof(holds, stored, threads=3)
    with pytest.raises(Rejected, match=f"inputs {bad} to {bad + 1}$"):
        splits.check_stored_proof(fails, stored, threads=3)
