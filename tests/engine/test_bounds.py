import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safehold_offline.check.engine.bounds import backward
from safehold_offline.check.engine.workspace import SIZE
from safehold_offline.model.builder import Builder
from safehold_runtime.graph import Op, evaluate
from support.graphs import enclose, random_boxes, random_graph, real_outputs


@settings(max_examples=150)
@given(st.integers(0, 2**32), st.booleans(), st.booleans())
def test_true_values_lie_within_both_passes_bounds(seed, exact, refine):
    rng = np.random.default_rng(seed)
    graph = random_graph(rng, int(rng.integers(1, 4)), exact=exact)
    lower, upper = random_boxes(rng, graph)
    program, work, outputs = enclose(graph, lower, upper, refine)
    weights = rng.normal(size=len(outputs))
    work.weight[:] = 0
    np.add.at(work.weight, outputs, weights[:, None])
    backward(program, work, len(program.opcode) - 1)

    assert not work.empty.any()
    for lane in np.flatnonzero(work.defined == len(program.opcode)):
        slack = program.slack * np.abs(weights) @ work.spread[outputs, SIZE, lane]
        for share in rng.uniform(-0.5, 1.5, (2, graph.inputs)):
            point = np.clip(lower[lane] + (upper - lower)[lane] * share, lower[lane], upper[lane])
            values = real_outputs(graph, point) if exact else evaluate(graph, point).tolist()
            for value, i in zip(values, outputs, strict=True):
                assert float(work.lower[i, lane]) <= value <= float(work.upper[i, lane])
            with mpmath.workdps(60):
                assert mpmath.fdot(values, weights.tolist()) <= float(work.bound[lane] + slack)


def test_float32_bounds_hold_for_every_order_of_summation():
    terms = np.array([1e8, 1.0, -1e8, 1.0, 3.0], np.float32)
    builder = Builder(len(terms))
    graph = builder.finish(builder.dense(builder.input, np.ones(len(terms)), exact=False))
    _, work, (i,) = enclose(graph, terms, terms)
    rng = np.random.default_rng(0)
    sums = {float(np.add.accumulate(rng.permutation(terms))[-1]) for _ in range(300)}
    assert len(sums) > 3
    assert work.lower[i, 0] <= min(sums) <= max(sums) <= work.upper[i, 0]


def test_linear_dependence_cancels():
    builder = Builder(1)
    graph = builder.finish((builder.input * 3.0 + 1.0) - builder.input * 3.0)
    _, work, (i,) = enclose(graph, -5.0, 5.0)
    assert 1 - 1e-9 < work.lower[i, 0] <= 1 <= work.upper[i, 0] < 1 + 1e-9


@pytest.mark.parametrize(
    ("build", "lower", "upper"),
    [
        (lambda b: b.apply(Op.DIV, 1.0, b.input, exact=True), -1.0, 1.0),
        (lambda b: b.apply(Op.DIV, b.input, 0.0, exact=True), 1.0, 2.0),
        (lambda b: b.apply(Op.SQRT, b.input, exact=True), -1e-9, 1.0),
        (lambda b: b.apply(Op.EXP, b.input, exact=False), 0.0, 88.5),
        (lambda b: b.apply(Op.SIN, b.input, exact=False), 0.0, 5000.0),
        (lambda b: b.dense(b.input, [[1e30]], exact=False), 0.0, 1e9),
    ],
)
def test_what_may_be_undefined_or_overflow_is_not_bounded(build, lower, upper):
    builder = Builder(1)
    graph = builder.finish(builder.apply(Op.TANH, build(builder), exact=True))
    program, work, _ = enclose(graph, lower, upper)
    assert (work.defined < len(program.opcode)).all()
    assert not work.empty.any()
