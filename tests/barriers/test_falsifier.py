"""A run refutes a claim only if the exact plant fails on it."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from safehold_offline.barrier.enclosure import Encloser, enclose_run
from safehold_offline.barrier.falsifier import falsify
from safehold_offline.barrier.subjects import system_subject
from safehold_offline.jobs import Deadline
from support.systems import one_state, system_of

CLOCKED = """format = 1
state = {{ t = [-1, 100], x = [-1, {limit}] }}
initial = {{ t = [0, 0], x = [0, 0.02] }}
next = {{ t = "{clock}", x = "x + where({pushing}, 0.1, 0)" }}
claim.horizon = 20
"""
LATCHED = """format = 1
state = {{ mode = [-1, 2], x = [-1, {limit}] }}
initial = {{ mode = [0, 0], x = [0, 0.02] }}
next.mode = "where(x > 0.55, 1, mode)"
next.x = "x + where(mode == 1, 0, 0.1)"
"""
MODE_IN_AN_ODE = """format = 1
state = { mode = [-1, 2], x = [-1, 0.95] }
initial = { mode = [1, 1], x = [0, 0] }
derivative = { period = 0.1, method = "rk4", mode = "0", x = "where(mode == 1, 1, 0)" }
"""
NEARLY_ONE = "1.00000000000000001"  # float64 has 1 for it


def failing_run(folder, text):
    system = system_of(folder, text)
    subject, rng = system_subject(system), np.random.default_rng(0)
    with np.errstate(all="ignore"):
        return falsify(subject, system.horizon, Deadline.after(600), rng)


@pytest.mark.parametrize(
    "text",
    [
        one_state("where(x >= 1, 0, x + 0.1)", domain=(-1, 1.05)),
        one_state("where(x == 0.3, 0, x + 0.1)", domain=(-1, 0.35)),
        one_state("3 * x - 0.2", initial=(0.1, 0.1)),
        one_state("clip(3 * x - 0.2, -1, 1)", initial=(0.1, 0.1), claim="unsafe = 'abs(x) > 0.9'"),
        one_state("1.1 * x - 0.3", domain=(2, 4), initial=(3, 3)),
        one_state("(x + 1e17) - 1e17", domain=(0.5, 2), initial=(1, 1)),
        one_state("3 * sign(sin(pi))"),
        one_state("3 * x - 2 * d", initial=(0.1, 0.1), noise="d.range = [0.1, 0.1]"),
        CLOCKED.format(clock="t + 0.1", pushing="t < 1", limit=1.08),
        one_state("where(x >= 1 + 1e-17, 3, x)", initial=(1, 1)),
        one_state("where(x * 1e-29**12 == 0, 3, x)", initial=(1, 1)),
        one_state("where(x == 1, 3, x)").replace("[0, 0]", f"[{NEARLY_ONE}, {NEARLY_ONE}]"),
        one_state("where(d == 1, 3, 0)", noise=f"d.range = [{NEARLY_ONE}, {NEARLY_ONE}]"),
        MODE_IN_AN_ODE.replace("0.1,", f"{NEARLY_ONE},")
        .replace("rk4", "euler")
        .replace("0.95", "9")
        .replace("mode == 1, 1, 0", "x == 0, 1, where(x == 1, 99, 0)"),
    ],
)
def test_a_run_that_only_rounding_makes_fail_refutes_nothing(tmp_path, text):
    assert failing_run(tmp_path, text) is None


@pytest.mark.parametrize(
    ("text", "step"),
    [
        (one_state("3 * x - 0.2", initial=(0.1001, 0.1001)), 9),
        (one_state("where(x == 0, 3, x)"), 1),
        (one_state("where(x == 1.5, 3, x + 0.25)"), 7),
        (one_state("3 - 3 * abs(sign(x))"), 1),
        (CLOCKED.format(clock="t + 1", pushing="t <= 10", limit=1.08), 11),
        (CLOCKED.format(clock="where(t >= 2, 0, t + 1)", pushing="t != 1", limit=0.55), 9),
        # Whichever way the tie at t = 1 goes.
        (CLOCKED.format(clock="t + 0.1", pushing="t > 1", limit=0.55), 17),
        (LATCHED.format(limit=0.71), 7),
        (LATCHED.format(limit=1) + "claim.unsafe = 'x > where(mode == 1, 0.65, 5)'", 7),
        (CLOCKED.format(clock="min(t + 0.3, 1)", pushing="t >= 1", limit=0.55), 10),
        (CLOCKED.format(clock="(t + 2) / 2 * 2", pushing="t >= 4", limit=0.55), 8),
        (one_state("x + 1 + 0.1 * sqrt(x)"), 2),
        (one_state("x + 1.1 + 0.1 * sqrt(max(x - 1.3, 0))"), 2),
        (one_state("x + exp(x)", domain=(0, 1000), initial=(80, 90)), 1),
        (MODE_IN_AN_ODE, 10),
    ],
)
def test_ties_that_are_exact_or_harmless_do_not_hide_a_failure(tmp_path, text, step):
    assert len(failing_run(tmp_path, text).rows) == step + 1


def test_a_mode_that_is_set_by_an_inexact_comparison_is_exact_afterwards(tmp_path):
    step = system_subject(system_of(tmp_path, LATCHED.format(limit=1))).period
    *_, (lower, upper) = enclose_run(Encloser(step.graph), np.array([0, 0.01]), np.zeros((50, 2)))
    assert np.allclose([lower, upper], [1, 0.71], rtol=0, atol=1e-8)


DECIMALS = st.sampled_from(["-1", "-0.5", "-0.3", "0", "0.1", "0.25", "0.3", "0.7", "1", "2"])
COMPARISONS = {"<": "__lt__", "<=": "__le__", "==": "__eq__", "!=": "__ne__", ">": "__gt__"}


@given(st.tuples(*[DECIMALS] * 5), st.sampled_from(list(COMPARISONS)))
def test_the_enclosure_holds_a_switching_run_in_fractions(tmp_path_factory, numbers, sign):
    start, edge, gain, offset, rise = numbers
    after = f"where(x {sign} {edge}, {gain} * x + {offset}, x + {rise} * sign(x - {offset}))"
    step = system_subject(system_of(tmp_path_factory.mktemp("run"), one_state(after))).period
    x, edge, gain, offset, rise = map(Fraction, numbers)
    boxes = list(enclose_run(Encloser(step.graph), np.array([float(start)]), np.zeros((15, 1))))
    assert len(boxes) == 16
    for lower, upper in boxes:
        assert Fraction(lower[0]) <= x <= Fraction(upper[0])
        chosen = getattr(x, COMPARISONS[sign])(edge)
        x = gain * x + offset if chosen else x + rise * ((x > offset) - (x < offset))


@pytest.mark.parametrize(("damping", "push", "steps"), [("0.1", 0.3, 1500), ("-0.02", 2.0, 400)])
def test_the_enclosure_holds_the_run_in_100_digits_and_stays_narrow(tmp_path, damping, push, steps):
    text = f"""format = 1
        state = {{ a = [-1e6, 1e6], w = [-1e6, 1e6] }}
        initial = {{ a = [0.3, 0.3], w = [0, 0] }}
        disturbance.d.range = [-2, 2]
        let.faster = "w + 0.1 * (d - 3 * sin(a) - {damping} * w)"
        next = {{ a = "a + 0.1 * faster", w = "faster" }}
        """
    step = system_subject(system_of(tmp_path, text)).period
    drawn = np.zeros((steps, 3))
    drawn[:, 2] = np.random.default_rng(0).uniform(-push, push, steps)
    boxes = list(enclose_run(Encloser(step.graph), np.array([0.3, 0]), drawn))
    assert len(boxes) == steps + 1
    with mpmath.workdps(100):
        a, w, dt = mpmath.mpf("0.3"), 0, mpmath.mpf("0.1")
        for (lower, upper), d in zip(boxes, drawn[:, 2].tolist(), strict=False):
            assert lower[0] <= a <= upper[0]
            assert lower[1] <= w <= upper[1]
            w += dt * (d - 3 * mpmath.sin(a) - mpmath.mpf(damping) * w)
            a += dt * w
    assert (boxes[-1][1] - boxes[-1][0] < 1e-4).all()
