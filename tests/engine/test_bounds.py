import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safehold_offline.check.engine.bounds import LANES, SIZE, backward, forward, make_space
from safehold_offline.check.engine.program import lower_graph
from safehold_offline.model.builder import Builder
from safehold_runtime.graph import Op, evaluate
from support.graphs import random_graph, real_outputs


def enclose(graph, lower, upper, deep=False):
    program = lower_graph(graph)
    space = make_space(program)
    space.lower[:] = np.where(program.never_negative, 0, -np.inf)[:, None]
    space.upper[:] = np.inf
    space.lower[: graph.inputs] = np.broadcast_to(lower, (LANES, graph.inputs)).T
    space.upper[: graph.inputs] = np.broadcast_to(upper, (LANES, graph.inputs)).T
    forward(program, space, deep)
    return program, space, program.step_of_value[-graph.outputs :]


@settings(max_examples=150)
@given(st.integers(0, 2**32), st.booleans(), st.booleans())
def test_true_values_lie_within_both_passes_bounds(seed, exact, deep):
    rng = np.random.default_rng(seed)
    graph = random_graph(rng, int(rng.integers(1, 4)), exact=exact)
    centre = rng.normal(size=(LANES, graph.inputs)) * 10 ** rng.uniform(-2, 1, (LANES, 1))
    radius = 10 ** rng.uniform(-9, 0.7, (LANES, 1)) * (rng.random(centre.shape) < 0.8)
    lower, upper = centre - radius, centre + radius
    program, space, outputs = enclose(graph, lower, upper, deep)
    weights = rng.normal(size=len(outputs))
    space.weight[:] = 0
    np.add.at(space.weight, outputs, weights[:, None])
    backward(program, space, len(program.kind) - 1)

    assert not space.empty.any()
    for lane in np.flatnonzero(space.defined == len(program.kind)):
        slack = program.slack * np.abs(weights) @ space.spread[outputs, SIZE, lane]
        for share in rng.uniform(-0.5, 1.5, (2, graph.inputs)):
            point = np.clip(lower[lane] + 2 * radius[lane] * share, lower[lane], upper[lane])
            values = real_outputs(graph, point) if exact else evaluate(graph, point).tolist()
            for value, step in zip(values, outputs, strict=True):
                assert float(space.lower[step, lane]) <= value <= float(space.upper[step, lane])
            with mpmath.workdps(60):
                assert mpmath.fdot(values, weights.tolist()) <= float(space.bound[lane] + slack)


def test_float32_bounds_hold_for_every_order_of_summation():
    terms = np.array([1e8, 1.0, -1e8, 1.0, 3.0], np.float32)
    builder = Builder(len(terms))
    graph = builder.finish(builder.dense(builder.input, np.ones(len(terms)), exact=False))
    _, space, (step,) = enclose(graph, terms, terms)
    rng = np.random.default_rng(0)
    sums = {float(np.add.accumulate(rng.permutation(terms))[-1]) for _ in range(300)}
    assert len(sums) > 3
    assert space.lower[step, 0] <= min(sums) <= max(sums) <= space.upper[step, 0]


def test_linear_dependence_cancels():
    builder = Builder(1)
    graph = builder.finish((builder.input * 3.0 + 1.0) - builder.input * 3.0)
    _, space, (step,) = enclose(graph, -5.0, 5.0)
    assert 1 - 1e-9 < space.lower[step, 0] <= 1 <= space.upper[step, 0] < 1 + 1e-9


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
    program, space, _ = enclose(graph, lower, upper)
    assert (space.defined < len(program.kind)).all()
    assert not space.empty.any()
