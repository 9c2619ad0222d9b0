"""The rules' formulas against exact Markov chains, and the checker against the known traps."""

import json
import math
from fractions import Fraction
from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safehold_offline.check.stochastic.barrier import check_certificate
from safehold_offline.check.stochastic.drift_rules import RULES, Constants
from safehold_offline.check.stochastic.invariant_rule import core_obligations, invariant_obligations
from safehold_offline.jobs import Deadline
from safehold_offline.model.certificates import Invariant
from safehold_offline.model.verdict import Candidate, Refuted, Rejected
from safehold_offline.search.split import prove
from support.command import SHARED, needs_shared
from support.systems import drift, one_state, system_of, through

ONE, ZERO = Fraction(1), Fraction(0)


def means(chain, values, failed, steps):
    """Rows are the live states, and the last column is failure."""
    for _ in range(steps):
        values = [sum(p * v for p, v in zip(row, [*values, failed], strict=True)) for row in chain]
    return values


@st.composite
def chains(draw):
    size = draw(st.integers(1, 3))
    row = st.lists(st.integers(0, 9), min_size=size + 1, max_size=size + 1).filter(any)
    rows = draw(st.lists(row, min_size=size, max_size=size))
    return [[Fraction(weight, sum(row)) for weight in row] for row in rows]


@settings(max_examples=400)
@given(chains(), st.sampled_from(list(RULES)), st.integers(1, 12), st.integers(1, 3), st.data())
def test_no_rule_contradicts_a_chains_exact_probability(chain, name, horizon, k, data):
    rule = RULES[name]
    k, failed = k if rule.takes_k else 1, Fraction(rule.side == "lower")
    u = [data.draw(st.fractions(0, 1, max_denominator=20)) for _ in chain]
    u = means(chain, u, failed, data.draw(st.integers(0, 3)))  # which makes for useful bounds
    pairs = list(zip(u, means(chain, u, failed, k), strict=True))
    if name in ("exponential-lower", "discounted-upper", "k-step-upper"):
        b = max([(later - now) / (1 - now) for now, later in pairs if now < 1], default=ZERO)
        a = 1 - b
    else:
        a, b = ONE, max(later - now for now, later in pairs)
    if rule.side == "lower" and b < 0:
        a, b = ONE, ZERO
    exact = means(chain, [ONE] * len(chain), ZERO, horizon)[0]
    try:
        bound = rule.bound(Constants(a, b, k, min(u)), u[0], horizon)
    except Rejected:
        assert (b > 0) if rule.side == "lower" else (b >= 0)
    else:
        assert bound <= exact if rule.side == "lower" else bound >= exact


def test_a_long_horizon_is_rounded_the_safe_way():
    b = Fraction(1, 10**9 + 7)
    bound = RULES["exponential-lower"].bound(Constants(1 - b, b), ZERO, 10**9)
    assert bound == pytest.approx(math.exp(-1), rel=1e-7)
    assert bound < math.exp(-(10**9) * b)


@pytest.fixture
def case(request):
    cases = json.loads((SHARED / "data/rule-counterexamples.json").read_text())["cases"]
    assert len(cases) == 12
    (found,) = (one for one in cases if one["id"] == request.param)
    found["constants"] = {name: Fraction(x) for name, x in found["constants"].items()}
    return found


def in_our_terms(case):
    """The rule, its constants, and U at each state."""
    given, values = case["constants"], [Fraction(x) for x in case["B"]]
    match case["theorem"]:
        case 5:
            with pytest.raises(Rejected, match=r"a \+ b >= 1"):
                RULES["exponential-lower"].bound(Constants(1 / given["alpha"], given["beta"]), 0, 1)
            return "exponential-lower", Constants(1 - given["beta"], given["beta"]), values
        case 6:
            top = 1 + given["beta"]
            constants = Constants(ONE, -given["c"] / top, floor=1 / top)
            return "linear-upper", constants, [(top - x) / top for x in values]
        case 7:
            width = max(values) - min(values)
            u = [(x - min(values)) / width for x in values]
            return "exponential-upper", Constants(ONE, -given["epsilon"] / width), u
    k = int(given.get("k", 1))
    a, u = given["gamma"] ** -k, [1 - x / given["epsilon_prime"] for x in values]
    return "k-step-upper" if k > 1 else "discounted-upper", Constants(a, 1 - a, k), u


@needs_shared
@pytest.mark.parametrize(
    "case",
    [
        "exponential-lower-small-offset",
        "linear-upper-half-horizon",
        "exponential-upper-short-horizon",
        "discounted-upper-no-certificate",
        "k-step-upper-factor-k",
    ],
    indirect=True,
)
def test_a_corrected_formula_gives_the_corrected_bound(case):
    name, constants, u = in_our_terms(case)
    horizon = None if case["horizon"] == "infinite" else case["horizon"]
    bound = RULES[name].bound(constants, u[case["initial_state"]], horizon)
    assert bound == Fraction(case["corrected_bound"])


def as_system(folder, case):
    """Live state i is the numbers within 0.25 of i, and a state outside the domain is far off."""
    rows = [[Fraction(p) for p in row] for row in case["transition_matrix"]]
    places = [-9 if i in case.get("outside_domain_states", ()) else i for i in range(len(rows))]
    after = "0"
    for i, row in reversed(list(enumerate(rows))):
        jump = str(places[-1])
        for place, below in list(zip(places, accumulate(row), strict=True))[-2::-1]:
            threshold = below if 0 < below < 1 else 3 * below - 1
            jump = f"where(50 * r + 0.5 < {threshold}, {place}, {jump})"
        after = f"where(x < {i + 0.5}, {jump}, {after})"
    live = [i for i in places if i not in case["unsafe_states"]]
    unsafe = " and ".join(f"abs(x - {i}) > 0.25" for i in live)
    text = one_state(
        after, domain=(-0.5, 3.5), noise="r.uniform = 0.01", claim=f"unsafe = '{unsafe}'"
    )
    return system_of(folder, text)


def plateaus(values):
    xs = [i + side for i in range(len(values)) for side in (-0.3, 0.3)]
    return through(xs, np.repeat(values, 2))


def logarithm(values):
    return plateaus([math.log(max(Fraction(x), 1e-9)) for x in values])


def core_of(system, state):
    """Whether this state alone is a core, and its barrier."""
    barrier = plateaus([0.0 if i == state else 2.0 for i in range(4)])
    (obligation,) = core_obligations(system, barrier)
    return prove(obligation, Deadline()), barrier


@needs_shared
@pytest.mark.parametrize("case", ["leaving-the-domain"], indirect=True)
def test_leaving_the_domain_is_failure(tmp_path, case):
    system = as_system(tmp_path, case)
    with pytest.raises(Rejected, match="not shown to hold"):
        check_certificate(system, drift("linear-lower", logarithm(case["B"]), 1, 0.9))
    _, step = invariant_obligations(system, plateaus([2.0 * int(x) for x in case["B"]]))
    assert isinstance(prove(step, Deadline()), Refuted)


@needs_shared
@pytest.mark.parametrize("case", ["grid-skips-boundary-cell"], indirect=True)
def test_a_box_that_is_partly_unsafe_is_checked(tmp_path, case):
    text = one_state("1", domain=(0, 1.5), initial=(0.75, 0.75), claim="unsafe = 'x >= 1'")
    points = sorted(zip(map(Fraction, case["positions"]), map(Fraction, case["B"]), strict=True))
    network = through([float(x) for x, _ in points], [math.log(value) for _, value in points])
    for depth in (0, 1, 8):
        certificate = drift("infinite-lower", network, 1, 0, inputs=0, depth=depth)
        with pytest.raises(Rejected, match="not shown to hold"):
            check_certificate(system_of(tmp_path, text), certificate)


@needs_shared
@pytest.mark.parametrize("case", ["maxvol-read-as-volume"], indirect=True)
def test_noise_cells_are_weighed_by_probability(tmp_path, case):
    system = as_system(tmp_path, case)
    verdict, barrier = core_of(system, 2)
    core = Invariant(barrier, 1, {"step": verdict.proof})
    with pytest.raises(Rejected, match="not shown to hold"):
        check_certificate(system, drift("infinite-lower", logarithm(case["B"]), 1, 0, core=core))
    honest = drift("infinite-lower", logarithm(["0.51", "1", "0"]), 1, 0, core=core)
    assert 0.48 < check_certificate(system, honest).lower <= 0.5


@needs_shared
@pytest.mark.parametrize("case", ["k-step-lower-unstopped-without-factor"], indirect=True)
def test_a_failure_between_the_k_steps_counts(tmp_path, case):
    system = as_system(tmp_path, case)
    verdict, barrier = core_of(system, 2)
    core = Invariant(barrier, 1, {"step": verdict.proof})
    two_steps = {"k": 2, "cells": 1, "core": core}
    with pytest.raises(Rejected, match="not shown to hold"):
        check_certificate(system, drift("k-step-lower", logarithm(case["B"]), 1, 0, **two_steps))
    honest = drift("k-step-lower", logarithm([2, 2, 1]), 1, 0, **two_steps)
    assert check_certificate(system, honest).lower == Fraction(case["corrected_bound"])


@needs_shared
@pytest.mark.parametrize("case", ["core-not-invariant"], indirect=True)
def test_a_core_has_to_be_proved(tmp_path, case):
    verdict, barrier = core_of(system := as_system(tmp_path, case), 1)
    assert isinstance(verdict, Refuted)
    mended = case | {"transition_matrix": [[0, 1, 0], [0, 1, 0], [0, 0, 1]]}
    verdict, _ = core_of(closed := as_system(tmp_path, mended), 1)
    assert isinstance(verdict, Candidate)
    core = Invariant(barrier, 1, {"step": verdict.proof})
    certificate = drift("infinite-lower", logarithm(case["B"]), 1, 0, core=core)
    assert check_certificate(closed, certificate).lower > 0.999
    with pytest.raises(Rejected):
        check_certificate(system, certificate)


@needs_shared
@pytest.mark.parametrize("case", ["tolerance-over-infinite-horizon"], indirect=True)
def test_no_tolerance_is_allowed_forever(tmp_path, case):
    system, network = as_system(tmp_path, case), logarithm(case["B"])
    with pytest.raises(Rejected, match="not shown to hold"):
        check_certificate(system, drift("infinite-lower", network, 1, 0))
    with pytest.raises(Rejected, match="b = 0"):
        check_certificate(system, drift("infinite-lower", network, 1, 1e-6))
    assert check_certificate(system, drift("linear-lower", network, 1, 0.01)).lower == 0


@needs_shared
@pytest.mark.parametrize("case", ["discount-equal-to-one"], indirect=True)
def test_there_has_to_be_a_discount(tmp_path, case):
    certificate = drift("discounted-upper", logarithm([0, 0]), 1, 0)
    with pytest.raises(Rejected, match="a > 1"):
        check_certificate(as_system(tmp_path, case), certificate)
