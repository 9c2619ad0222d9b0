import itertools
import operator
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.optimize import linprog

from safehold_offline.model.feasible import feasible
from safehold_offline.model.property import Constraint
from safehold_offline.read.vnnlib import read_vnnlib
from safehold_offline.read.vnnlib_names import Names
from safehold_runtime.errors import InputError
from support.networks import in_memory, vnnlib

BOX = [(-1, 1), (-1, 1)]
COMPARE = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
COMPARE["="] = operator.eq


def read(text):
    return read_vnnlib(in_memory(text), Names({"x": (1, 2)}, {"y": (1, 1)}))


def spell(form):
    return f"({' '.join(map(spell, form))})" if isinstance(form, tuple) else str(form)


def meaning(form, values):
    if not isinstance(form, tuple):
        return Fraction(values.get(form, form))
    head, *rest = form
    parts = [meaning(part, values) for part in rest]
    if head in COMPARE:
        return all(map(COMPARE[head], parts, parts[1:]))
    return {
        "and": lambda: all(parts),
        "or": lambda: any(parts),
        "not": lambda: not parts[0],
        "+": lambda: sum(parts),
        "-": lambda: parts[0] - parts[1] if parts[1:] else -parts[0],
        "*": lambda: parts[0] * parts[1],
        "/": lambda: parts[0] / parts[1],
    }[head]()


numbers = st.sampled_from(["0.5", "-1", "2", "1e0", "-.5"])
terms = st.recursive(
    st.sampled_from(["X_0", "X_1", "Y_0", "0"]) | numbers,
    lambda t: (
        st.tuples(st.sampled_from("+-"), t, t)
        | st.tuples(st.just("-"), t)
        | st.tuples(st.just("*"), numbers, t)
        | st.tuples(st.sampled_from("*/"), t, numbers)
    ),
    max_leaves=3,
)
heads = st.sampled_from(sorted(COMPARE))
conditions = st.recursive(
    st.tuples(heads, terms, terms) | st.tuples(heads, terms, terms, terms),
    lambda c: st.tuples(st.sampled_from(["and", "or"]), c, c) | st.tuples(st.just("not"), c),
    max_leaves=5,
)


@given(conditions)
def test_the_cases_mean_what_the_assertions_say(condition):
    try:
        cases = read(vnnlib(BOX, 1, spell(condition))).cases
    except InputError as error:
        assume("alternative" not in error.problem)
        cases = ()
    for point in itertools.product([Fraction(k, 2) for k in range(-2, 3)], repeat=3):
        met = any(
            all(low <= x <= high for x, (low, high) in zip(point, case.box.ranges, strict=False))
            and all(one.holds(point) for one in case.constraints)
            for case in cases
        )
        assert met == meaning(condition, dict(zip(["X_0", "X_1", "Y_0"], point, strict=True)))


@pytest.mark.parametrize("end", ["(check-sat)", "(exit)"])
def test_assertions_after_the_end_are_left_out(end):
    (case,) = read(f"{vnnlib(BOX, 1)} {end} (assert (<= X_0 0)) (assert (<= Y_0 0))").cases
    assert (case.box.ranges, case.constraints) == (list(BOX), ())


def test_alternatives_that_only_clash_with_each_other_are_left_out():
    sides = "(or (<= X_0 -0.5) (>= X_0 0.5))"
    assert len(read(vnnlib(BOX, 1, sides, sides)).cases) == 2


def test_feasibility_agrees_with_a_linear_program():
    random, answers = np.random.default_rng(0), []
    for _ in range(100):
        rows = random.integers(-2, 3, (7, 3)) * (random.random((7, 3)) < 0.7)
        constants, strict = random.integers(-1, 3, 7), random.random(7) < 0.4
        # The most room, up to 1, that all strict constraints can have at once.
        ranges = [(None, None)] * 3 + [(0, 1)]
        best = linprog([0, 0, 0, -1], np.column_stack((-rows, strict)), constants, bounds=ranges)
        answers.append(best.success and best.fun < -1e-6)
        constraints = [
            Constraint({i: Fraction(w) for i, w in enumerate(row) if w}, Fraction(constant), flag)
            for row, constant, flag in zip(
                rows.tolist(), constants.tolist(), strict.tolist(), strict=True
            )
        ]
        # With many terms it starts from a guess.
        assert feasible(constraints) == feasible(constraints * 4) == answers[-1]
    assert 20 < sum(answers) < 80


def test_numbers_are_the_decimals_written():
    (case,) = read(vnnlib([("0.1", "3E-1"), ("(- 2)", "(/ 1 3)")], 1)).cases
    assert case.box.ranges == [(Fraction(1, 10), Fraction(3, 10)), (-2, Fraction(1, 3))]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", " ; (a comment\r"),
        lambda text: text.replace(" ", "\t\n"),
        lambda text: f"(set-logic QF_LRA)\n{text}(check-sat)",
        str.lower,
        str.upper,
    ],
)
def test_spelling_does_not_matter(change):
    (case,) = read(change(vnnlib(BOX, 1, "(<= Y_0 2.5)"))).cases
    assert case.box.ranges == list(BOX)
    assert [(one.weights, one.constant) for one in case.constraints] == [({2: -1}, 2.5)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "asserts nothing"),
        (vnnlib([*BOX, (0, 1)], 1), "line 3: the network has no input X_2"),
        (vnnlib(BOX, 2), "no output Y_1"),
        (vnnlib(BOX[:1], 1), "X_1 has no lower bound"),
        (vnnlib(BOX, 1, "(<= X_7 0)"), "'X_7' is neither"),
        (vnnlib(BOX, 1, "(<= Y_0 0,5)"), "'0,5' is neither"),
        (vnnlib(BOX, 1, "(<= Y_0 1e999)"), "above 1e300"),
        (vnnlib(BOX, 1, "(<= Y_0 1e99999999)"), "is neither"),
        (vnnlib(BOX, 1, "(<= (* X_0 X_1) 0)"), "not linear"),
        (vnnlib(BOX, 1, "(<= (/ X_0 0) 0)"), "divides by zero"),
        (vnnlib(BOX, 1, "(=> Y_0 0)"), "'=>' makes no condition"),
        (vnnlib(BOX, 1, "(<= Y_0 0)")[:-3], "line 8: this '.' is never closed"),
        (vnnlib(BOX, 1) + ")", "closes nothing"),
        (vnnlib([(1, -1), (-1, 1)], 1, "(<= Y_0 0)"), "line 5: no values meet the assertions"),
        (vnnlib(BOX, 1, "(> X_0 1)"), "line 8: no values meet"),
        (vnnlib(BOX, 1, "(>= (+ X_0 X_1) 2.5)", "(<= Y_0 0)"), "line 8: no values meet"),
        (vnnlib(BOX, 1, "(< X_0 X_1)", "(< X_1 Y_0)", "(<= Y_0 X_0)"), "line 10: no values meet"),
        (vnnlib(BOX, 1, "(<= 0.7 Y_0 0.3)"), "line 8: no values meet"),
        (vnnlib(BOX, 1, "(> Y_0 Y_0)"), "line 8: no values meet"),
        (vnnlib(BOX, 1, "(or (> X_0 1) (> X_1 1))"), "line 8: no values meet the assertions"),
        (vnnlib(BOX, 1, "(or (<= X_0 0)\n(<= 0.6 X_0 0.5))"), "line 9: no values meet this alt"),
        ("(exit)" + vnnlib(BOX, 1), "asserts nothing"),
        ("(vnnlib-version <2.0>)", "asserts nothing"),
        ("(" * 100_000, "nested"),
        (vnnlib(BOX, 1, *["(or (< Y_0 0) (> Y_0 1))"] * 60), "limit of 10,000 cases"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_files_are_named(text, words):
    with pytest.raises(InputError, match=words):
        read(text)
