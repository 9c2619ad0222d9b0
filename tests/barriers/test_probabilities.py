"""Certified bounds against probabilities that are known in closed form."""

import math
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from statistics import NormalDist

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safehold_offline.barrier.stochastic.simulation import Simulator
from safehold_offline.barrier.stochastic.tabulate import Resolution, Tabulator
from safehold_offline.check.stochastic.barrier import check_certificate
from safehold_offline.check.stochastic.noise_cells import RandomInputs
from safehold_offline.model.certificates import LEAF, SKIPPED, Pinned, even_cuts
from safehold_offline.model.system import Noise
from safehold_offline.model.verdict import Rejected
from support.systems import drift, one_state, system_of, through

BELOW = {  # the chance of a draw below x, for x from 0 to 1
    "uniform": lambda x: (1 + x) / 2,
    "triangular": lambda x: 1 - (1 - x) ** 2 / 2,
    "normal": NormalDist().cdf,
}
laws = st.sampled_from(list(BELOW))
hundredths = st.integers(55, 95).map(lambda n: n / 100)


def table_for(system, resolution=Resolution(48, 2, 48)):  # noqa: B008
    return Tabulator(Simulator(system), None, np.random.default_rng(0)).table(resolution)


def tabled(folder, text):
    system = system_of(folder, text)
    return check_certificate(system, table_for(system))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("systems")


@settings(max_examples=12)
@given(laws, hundredths, st.integers(1, 4), st.sampled_from([1e-4, 1, 1e4]))
def test_independent_draws_in_any_units(folder, law, limit, horizon, unit):
    claim = f"unsafe = 'x > {limit * unit}'\nhorizon = {horizon}"
    text = one_state("r", domain=(-9 * unit, 9 * unit), noise=f"r.{law} = {unit}", claim=claim)
    bounds, exact = tabled(folder, text), BELOW[law](limit) ** horizon
    assert exact - 0.15 < bounds.lower <= exact <= bounds.upper < exact + 0.15


@settings(max_examples=6)
@given(st.integers(2, 6))
def test_a_random_walk_stays_on_one_side_as_sparre_andersen_says(folder, horizon):
    claim = f"unsafe = 'x > 0'\nhorizon = {horizon}"
    text = one_state(
        "x + r", domain=(-9, 9), initial=(-1e-9,) * 2, noise="r.uniform = 1", claim=claim
    )
    bounds, exact = tabled(folder, text), math.comb(2 * horizon, horizon) / 4**horizon
    assert bounds.lower <= exact <= bounds.upper < exact + 0.06


def test_a_sum_of_uniform_draws_stays_below_one_as_a_factorial_says(folder):
    text = one_state("x + r + 0.5", domain=(-1, 1), noise="r.uniform = 0.5", claim="horizon = 3")
    bounds = tabled(folder, text)
    assert 1 / 6 - 0.02 < bounds.lower <= Fraction(1, 6) <= bounds.upper < 1 / 6 + 0.02


def test_two_states_that_pass_a_draw_along(folder):
    """No two draws in a row are above 0, which Fibonacci's numbers count."""
    text = (
        "format = 1\nstate = {x = [-2, 2], y = [-2, 2]}\ninitial = {x = [-1, -1], y = [-1, -1]}\n"
        "disturbance.r.uniform = 1\nnext = {x = 'r', y = 'x'}\n"
        "claim = {unsafe = 'x > 0 and y > 0', horizon = 4}"
    )
    bounds = tabled(folder, text)
    assert 0.35 < bounds.lower <= Fraction(8, 16) <= bounds.upper < 0.65


def test_a_disturbance_is_chosen_after_the_noise_is_seen(folder):
    """Held anywhere it fails a tenth of the runs. Chosen late it fails a fifth, or none."""
    noise, claim = "r.uniform = 1\nd.range = [-0.1, 0.1]", "unsafe = 'abs(x) > 0.9'\nhorizon = 1"
    system = system_of(folder, one_state("r + d", noise=noise, claim=claim))
    bounds = check_certificate(system, table_for(system))
    assert 0.74 < bounds.lower <= Fraction(8, 10)
    assert bounds.upper == 1


def test_a_held_disturbance_refutes_but_is_no_upper_bound(folder):
    noise, claim = "r.uniform = 1\nd.range = [0, 1]", "unsafe = 'x > 1'\nhorizon = 1"
    system = system_of(folder, one_state("r + d", noise=noise, claim=claim))
    held = system_of(folder, one_state("r + 1", noise="r.uniform = 1", claim=claim))
    bounds = check_certificate(system, Pinned((True,), table_for(held)))
    assert (bounds.lower, bounds.upper) == (0, 1)
    assert 0.5 <= bounds.least_upper < 0.55


@settings(max_examples=20)
@given(laws, hundredths, st.floats(0.9, 1.1), st.floats(-9, -2))
def test_a_drift_is_accepted_only_if_it_is_true(folder, law, limit, share, level):
    claim = f"unsafe = 'x > {limit}'\nhorizon = 2"
    system = system_of(folder, one_state("r", domain=(-9, 9), noise=f"r.{law} = 1", claim=claim))
    risk = 1 - BELOW[law](limit)
    b = round(risk * share * 2**20) / 2**20
    flat = through([0, 1], [level, level])
    try:
        bounds = check_certificate(system, drift("exponential-lower", flat, 1 - b, b, depth=2))
    except Rejected:
        assert b < risk + 0.004
    else:
        assert b >= risk
        assert bounds.lower <= (1 - risk) ** 2


@pytest.mark.parametrize(
    "change",
    [
        lambda one: {"cuts": one.cuts[:-1]},
        lambda one: {"cuts": np.append(one.cuts, one.cuts[-1:])},
        lambda one: {"cuts": np.append(np.uint8(1), one.cuts[1:])},
        lambda one: {"partitions": one.partitions[1:]},
        lambda one: {"partitions": one.partitions[:, :0]},
        lambda one: {"partitions": one.partitions + 1},
        lambda one: {"partitions": one.partitions * 0},
        lambda one: {"cuts": np.uint8([0, LEAF, LEAF, 0, LEAF]), "partitions": one.partitions[:3]},
        lambda one: {"start_cuts": one.start_cuts[:-1]},
        lambda one: {"start_cuts": one.start_cuts[:0]},
        lambda one: {"start_cuts": even_cuts(2, 2)},
        lambda one: {"deviations": 2},
        lambda one: {"deviations": 9},
        lambda one: {"b": 0.04},
        lambda one: {"b": math.nan},
        lambda one: {"a": 0.5},
        lambda one: {"k": 2, "partitions": np.tile(one.partitions // 32, 2)},
        lambda one: {"rule": "linear-upper"},
        lambda one: {"rule": "wishful"},
    ],
)
def test_a_broken_drift_certificate_is_rejected(folder, change):
    text = one_state("r", noise="r.uniform = 1", claim="unsafe = 'x > 0.9'\nhorizon = 2")
    system = system_of(folder, text)
    certificate = drift("linear-lower", through([0, 1], [-9, -9]), 1, 0.06, depth=2)
    assert check_certificate(system, certificate).lower == pytest.approx(0.88, abs=0.001)
    with pytest.raises(Rejected):
        check_certificate(system, replace(certificate, **change(certificate)))


@pytest.mark.parametrize("deviations", [3, 8])
def test_cells_of_any_partition_have_the_stated_accuracy(deviations):
    random = RandomInputs([Noise("normal", Fraction(-1), Fraction(1))], deviations)
    for count in (1, 7, 1023):
        cells = random.cells(np.uint16([[count]]))
        assert 1 <= math.fsum(cells.mass) + random.tail + 1e-15 < 1 + 1e-11
        with mpmath.workdps(40):
            edges = mpmath.linspace(-deviations, deviations, count + 1)
            for k, (low, high) in enumerate(pairwise(edges)):
                mass = mpmath.ncdf(high) - mpmath.ncdf(low)
                mean = (mpmath.npdf(low) - mpmath.npdf(high)) / mass
                assert cells.lower[0, k] <= low < high <= cells.upper[0, k]
                assert abs(cells.mass[k] / mass - 1) < 1e-12
                assert abs((cells.mean[0, k] + 1) / 2 - (mean - low) / (high - low)) < 1e-10


def test_noise_past_the_cells_counts_as_failure(folder):
    text = one_state("r", domain=(-9, 9), noise="r.normal = 1", claim="horizon = 1")
    system = system_of(folder, text)
    bounds = check_certificate(system, replace(table_for(system), deviations=3))
    assert bounds.lower == pytest.approx(2 * BELOW["normal"](3) - 1, abs=1e-6)
    assert bounds.upper == 1


def test_a_table_laid_anywhere_gives_true_bounds_or_is_rejected(folder):
    text = one_state("x + r + 0.5", domain=(-1, 1), noise="r.uniform = 0.5", claim="horizon = 3")
    system, rng = system_of(folder, text), np.random.default_rng(0)
    table = table_for(system)
    for _ in range(40):
        axes, centre = table.frame.axes * rng.choice([-1, 0.3, 1, 5]), rng.uniform(-1, 1, 1)
        skipped = rng.random(table.partitions.shape) < rng.choice([0, 0.2])
        partitions = np.uint16(np.where(skipped, SKIPPED, rng.integers(1, 65, size=skipped.shape)))
        bins = tuple(np.cumsum(10 ** rng.uniform(-2, 2, rng.integers(8))))
        frame = replace(table.frame, axes=axes, centre=centre)
        moved = replace(
            table, frame=frame, partitions=partitions, bins=bins, steps=int(rng.integers(1, 4))
        )
        bounds = check_certificate(system, moved)
        assert bounds.lower <= Fraction(1, 6) <= min(bounds.upper, bounds.least_upper)
    for change in (
        *({"steps": steps} for steps in (0, 4)),
        *(
            {"partitions": x}
            for x in (table.partitions[1:], table.partitions * 0, table.partitions + 1024)
        ),
        *({"bins": bins} for bins in ((2, 1), (0,), (math.nan,), tuple(range(1, 9)))),
        {"deviations": 0},
        {"block_cells": 9999},
    ):
        with pytest.raises(Rejected):
            check_certificate(system, replace(table, **change))
