"""Rounding bounds and rational bounds, against fractions and many-digit arithmetic."""

# ruff: noqa: B023 (each function made in a loop is called in the same turn)

from fractions import Fraction

import mpmath
import numpy as np
import pytest

from safehold_offline.check.spacecraft.rounding import Rounding
from safehold_offline.model import rational
from safehold_offline.model.scalars import ScalarBuilder
from safehold_offline.model.verdict import NotShown
from safehold_runtime.sparse import SparseOp

DIGITS = mpmath.mp.clone()
DIGITS.dps = 80


def precise(x):
    x = Fraction(x)
    return DIGITS.mpf(x.numerator) / x.denominator


def ideal(built, inputs):
    values = [*map(precise, built.meant), *map(precise, inputs.tolist())]
    for node in built.graph.nodes:
        a, b, *rest = (values[at] for at in node.operands)
        if node.op is SparseOp.SUM:
            plus, minus = (sum(values[x] * values[y] for x, y in one) for one in node[1:])
            values.append(plus - minus)
        elif node.op in (SparseOp.DIV, SparseOp.SQRT):
            values.append(a / b if node.op is SparseOp.DIV else DIGITS.sqrt(a))
        elif node.op is SparseOp.CHOOSE:
            values.append(rest[0 if a <= b else 1])
        else:
            chosen = {SparseOp.MIN: min(a, b), SparseOp.MAX: max(a, b)}
            values.append(chosen.get(node.op, min(max(a, -b), b)))
    return values


def random_formula(rng):
    builder = ScalarBuilder()
    values = list(builder.inputs("x", 3, 2))
    for number in range(10):
        a, b, c = (values[at] for at in rng.integers(len(values), size=3))
        k = Fraction(int(rng.integers(1, 999)), int(rng.choice([1000, 7, 256])))
        makers = (
            lambda: a * b - k * c,
            lambda: a * a + k * (b * b),
            lambda: a + b,
            lambda: builder.length([a, b, c]),
            lambda: a / builder.greatest(builder.length([a, b]), k),
            lambda: builder.root(builder.greatest(a * b, 0)),
            lambda: builder.least(a, b),
            lambda: builder.clip([a], k)[0],
            lambda: builder.if_at_most(a, k, b, c),
        )
        values += list(builder.name(f"v{number}", [makers[rng.integers(len(makers))]()]))
    return builder.finish()


def test_no_value_errs_by_more_than_its_bound():
    rng, shares = np.random.default_rng(0), []
    for _ in range(60):
        built = random_formula(rng)
        rounding = Rounding(built)
        bounds = [rounding.error(f"v{n}", x=Fraction(2)) for n in range(10)]
        for scale in (2, 2, 2, 2, 1e-3, 1e-22, 1e-42):
            inputs = np.float32(scale * rng.uniform(-1, 1, 3))
            flown, meant = built.graph.evaluate(inputs).tolist(), ideal(built, inputs)
            for number, bound in enumerate(bounds):
                (at,) = built.positions[f"v{number}"]
                error = abs(precise(flown[at]) - meant[at])
                size = Fraction(float(abs(meant[at]))) * (1 + Fraction(1, 2**50))
                assert error <= precise(bound)
                assert error <= precise(rounding.relative(f"v{number}", size, x=Fraction(2)))
                shares.append(float(error / precise(bound)) if bound else 0)
    assert max(shares) > 0.5


@pytest.mark.parametrize(
    "formula",
    [
        lambda builder, x: 1 / x,
        lambda builder, x: builder.root(x),
        lambda builder, x: builder.let(x * 10**30) * builder.let(x * 10**9),
    ],
)
def test_a_value_that_may_not_be_finite_is_rejected(formula):
    builder = ScalarBuilder()
    builder.name("y", [formula(builder, *builder.inputs("x", 1, 1))])
    with pytest.raises(NotShown):
        Rounding(builder.finish()).require_finite()


def test_rational_bounds_lie_on_their_side():
    rng = np.random.default_rng(0)
    assert precise(rational.PI[0]) < DIGITS.pi < precise(rational.PI[1])
    for x in map(Fraction, [*10 ** rng.uniform(-30, 30, 30), 4, 1]):
        root = DIGITS.sqrt(precise(x))
        assert (
            root * (1 - 1e-15)
            < precise(rational.root_down(x))
            <= root
            <= precise(rational.root_up(x))
        )
    for x in map(Fraction, [0, *rng.uniform(0, 3.14159, 30), 3.1415926]):
        assert 0 <= DIGITS.cos(precise(x)) - precise(rational.cos_down(x)) < 1e-15
    for _ in range(10):
        rows = rng.integers(-99, 99, (3, 5))
        least, *_, most = np.linalg.eigvalsh(rows @ rows.T)
        below, above = rational.eigenvalue_bounds(rational.exact((rows @ rows.T).tolist()))
        assert (float(below), float(above)) == pytest.approx((least, most), rel=1e-9)
        radii = rng.integers(1, 9, 5)
        inside = np.clip(rng.normal(0, 9, (3000, 5)), -1, 1) * radii @ rows.T
        spread = rational.spread(rational.exact(rows.tolist()), map(Fraction, radii.tolist()))
        assert np.linalg.norm(inside, axis=1).max() == pytest.approx(float(spread), rel=1e-12)
