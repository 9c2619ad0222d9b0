import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from safehold_offline.model.builder import Builder
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.read.expression import MAX_NESTING, Scope
from safehold_runtime.errors import InputError

# Each expression is drawn as its text together with the function that it means.
LEAVES = st.sampled_from(
    [
        ("x", lambda x, y: x),
        ("y", lambda x, y: y),
        ("0.25", lambda x, y: 0.25),
        ("3", lambda x, y: 3.0),
        ("pi", lambda x, y: math.pi),
    ]
)
FORMS = [
    ("({} + {})", lambda a, b, c: a + b),
    ("({} - {})", lambda a, b, c: a - b),
    ("({} * {})", lambda a, b, c: a * b),
    ("({} / (1 + {}**2))", lambda a, b, c: a / (1 + b**2)),
    ("(-{}**3)", lambda a, b, c: -(a**3)),
    ("sin({})", lambda a, b, c: math.sin(a)),
    ("cos({})", lambda a, b, c: math.cos(a)),
    ("exp(tanh({}))", lambda a, b, c: math.exp(math.tanh(a))),
    ("sqrt(abs({}))", lambda a, b, c: math.sqrt(abs(a))),
    ("min({}, {}, {})", min),
    ("max({}, {})", lambda a, b, c: max(a, b)),
    ("clip({}, -1, 0.5)", lambda a, b, c: min(max(a, -1), 0.5)),
    ("sign({})", lambda a, b, c: float(np.sign(a))),
    ("where(-1 < {} <= 1, {}, {})", lambda a, b, c: b if -1 < a <= 1 else c),
    ("where(not ({} > 0 or {} >= 1), {}, 2)", lambda a, b, c: 2 if a > 0 or b >= 1 else c),
]


def combine(form, *parts):
    text = form[0].format(*(part[0] for part in parts))
    return text, lambda x, y: form[1](*(part[1](x, y) for part in parts))


EXPRESSIONS = st.recursive(
    LEAVES,
    lambda inner: st.builds(combine, st.sampled_from(FORMS), inner, inner, inner),
    max_leaves=7,
)
POINTS = st.integers(-16, 16).map(lambda n: n / 8)


def scope():
    builder = Builder(2)
    names = Scope(Path("system.toml"), builder, exact=True)
    names.define_elements("xy", builder.input, "state")
    return names


@given(EXPRESSIONS, POINTS, POINTS)
def test_an_expression_means_what_python_means(expression, x, y):
    names = scope()
    graph = names.builder.finish(names.number(expression[0], "next.x"))
    assert evaluate_ideal(graph, [x, y])[0] == pytest.approx(expression[1](x, y), abs=1e-7)


def test_decimals_are_exact():
    assert scope().term("where(0.1 + 0.2 == 0.3, 1, 0)", "next.x") == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x^2", "Write **"),
        ("x**0.5", "whole number"),
        ("X", "Did you mean 'x'"),
        ("sine(x)", "Did you mean 'sin'"),
        ("x / (2 - 2)", "divides by zero"),
        ("x > 1", "condition where a number"),
        ("1e400", "out of range"),
        ("2 x", "not an expression"),
        ("open('f').read()", "not supported"),
        ("-" * (MAX_NESTING + 1) + "x", "nested"),
        ("(" * 5000 + "x" + ")" * 5000, "nested"),
    ],
)
def test_a_bad_expression_names_its_place_and_cause(text, words):
    with pytest.raises(InputError) as error:
        scope().number(text, "next.x")
    assert str(error.value).startswith("system.toml, next.x") and words in str(error.value)
