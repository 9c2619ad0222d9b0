"""Reachable sets hold the runs that an ODE solver, mpmath or exact fractions give."""

from fractions import Fraction
from itertools import product

import mpmath
import numpy as np
import pytest

from safehold_offline.check.engine.reference import by_reference
from safehold_offline.check.reach.carrier import Carrier, Job, least_generators
from safehold_offline.check.reach.carry import NO_TUBE, PASSED, UNDEFINED, UNSAFE
from safehold_offline.check.reach.rule import any_noise
from safehold_offline.check.stochastic.loop import in_onnxruntime
from safehold_offline.model.certificates import Effort
from safehold_offline.model.ideal import evaluate_as_flown
from support.loops import KINKED, SMOOTH, Loop, worked_out
from support.networks import perceptron
from support.systems import one_state, system_of


def carried(system, generators=64, substeps=2):
    job = Job(np.array(system.initial.outer()), Effort(generators, substeps), any_noise(system))
    return Carrier(system).each([job], whole=True)[0]


def inside(states, seen, room=1e-12):
    low, high = seen[:, None, 0, :-2], seen[:, None, 1, :-2]
    return ((low - room <= states[: len(seen)]) & (states[: len(seen)] <= high + room)).all()


def ode(rate, start, period, horizon=1, claim=""):
    return (
        f"format = 1\nstate.x = [-99, 99]\ninitial.x = {list(start)}\n[derivative]\nx = '{rate}'\n"
        f"period = {period}\nmethod = 'exact'\n[claim]\nhorizon = {horizon}\n{claim}"
    )


@pytest.mark.parametrize("method", ["rk4", "euler"])
@pytest.mark.parametrize("radius", [0, 0.02, 0.3])
def test_sampled_runs_of_random_loops_stay_inside(tmp_path, method, radius):
    passed = 0
    for seed in range(25):
        loop = Loop.random(seed, KINKED, radius, noisy=seed % 2)
        system, states = loop.system(tmp_path, method), loop.runs(method, 100)
        for generators in (least_generators(system), 200):
            outcome = carried(system, generators)
            assert inside(states, outcome.seen), seed
        passed += outcome.code == PASSED
    assert passed >= 18


@pytest.mark.parametrize("terms", [SMOOTH, KINKED], ids=["smooth", "kinked"])
@pytest.mark.parametrize("radius", [0, 0.1])
def test_an_ode_solvers_runs_of_random_loops_stay_inside_at_every_instant(tmp_path, terms, radius):
    passed, looseness = 0, []
    for seed in range(20):
        loop = Loop.random(seed + 100, terms, radius, noisy=bool(radius))
        outcome = carried(loop.system(tmp_path, "exact"))
        states = loop.runs("exact", 24 if radius else 1, instants=8)
        assert inside(states[::4], outcome.seen[::2], 1e-10), seed
        for offset in range(5):
            assert inside(states[offset::4], outcome.seen[1::2], 1e-10), seed
        if outcome.code == PASSED:
            passed += 1
            widths = np.diff(outcome.seen[-1, :, :-2], axis=0)
            looseness.append((widths - np.ptp(states[-1], axis=0)).max())
    assert passed >= 15
    assert np.median(looseness) < (0.1 if radius else 0.02)


@pytest.mark.parametrize(
    "rate",
    [
        "x",
        "-x**2",
        "sin(x)",
        "cos(3 * x)",
        "tanh(2 * x)",
        "exp(-x)",
        "sqrt(x)",
        "1 / x",
        "x * sin(x)",
    ],
)
def test_each_functions_taylor_series_closes_in_on_mpmaths_flow(tmp_path, rate):
    names = {name: getattr(mpmath, name) for name in ("sin", "cos", "tanh", "exp", "sqrt")}
    flow = mpmath.odefun(lambda _, x: worked_out(rate, names, x=x), 0, mpmath.mpf(3) / 4)
    system, widths = system_of(tmp_path, ode(rate, (0.75, 0.75), 0.5)), []
    for substeps in (4, 8, 64):
        low, high = carried(system, substeps=substeps).seen[-1, :, 0]
        assert low <= flow(0.5) <= high
        widths.append(high - low)
    assert widths[1] < widths[0] / 8 and widths[2] < 1e-7


@pytest.mark.parametrize(
    "rate, start, end",
    [
        ("1 + abs(x)", -0.1, np.exp(1 - np.log(1.1)) - 1),
        ("where(x < 0.3, 1, 3)", 0, 2.4),
        ("-sign(x)", 0.3, 0),  # it slides along the jump
        ("min(1, 2 - 4 * x)", 0, 0.5 - 0.25 * np.exp(-3)),
    ],
)
def test_a_flow_across_a_kink_or_a_jump_is_enclosed(tmp_path, rate, start, end):
    system = system_of(tmp_path, ode(rate, (start, start), 1))
    for substeps in (8, 16, 256):
        outcome = carried(system, substeps=substeps)
        low, high = outcome.seen[-1, :, 0]
        assert outcome.code == PASSED and low <= end <= high
    assert high - low < (2 if "sign" in rate else 0.05)


@pytest.mark.parametrize(
    "rate, ends",
    [
        ("1 - sqrt(max(x, 0))", [0.4876, 0.4876]),
        ("sqrt(abs(x))", [0, 0.25]),
    ],  # the last has many runs
)
def test_a_flow_from_the_foot_of_a_root_is_enclosed(tmp_path, rate, ends):
    outcome = carried(system_of(tmp_path, ode(rate, (0, 0), 1)), substeps=64)
    low, high = outcome.seen[-1, :, 0]
    assert outcome.code == PASSED and low <= ends[0] + 1e-4 and ends[1] - 1e-4 <= high < 0.6


def test_a_flow_that_escapes_in_finite_time_has_no_tube(tmp_path):
    system = system_of(tmp_path, ode("x**2", (1, 1), 1.01))
    assert all(carried(system, substeps=n).code != PASSED for n in (1, 16, 1024))
    assert carried(system, substeps=1).code == NO_TUBE


def test_what_is_unsafe_only_between_samples_is_seen(tmp_path):
    text = ode("1", (0, 0), 1, claim="unsafe = 'abs(x - 0.4) < 1e-6'")
    assert all(carried(system_of(tmp_path, text), substeps=n).code == UNSAFE for n in (1, 7, 1024))
    assert carried(system_of(tmp_path, text.replace("exact", "rk4"))).code == PASSED


@pytest.mark.parametrize("function", ["tanh(x)", "sin(x)", "cos(x)", "exp(x)", "x * x", "abs(x)"])
def test_a_curve_stays_within_its_error_of_its_line(tmp_path, function):
    """Taking a line of any slope off the curve shows an error that its range alone would hide."""
    rng = np.random.default_rng(0)
    for _ in range(40):
        ends = np.sort(rng.normal(size=2) * rng.choice((0.1, 1, 3))).round(3)
        x = np.linspace(*ends, 2001)
        y = worked_out(function, x=x)
        slope = round((y[-1] - y[0]) / (x[-1] - x[0] + 1e-9), 3)
        text = one_state(f"{function} - {slope} * x", initial=ends.tolist(), claim="horizon = 1")
        low, high = carried(system_of(tmp_path, text)).seen[-1, :, 0]
        assert low <= (y - slope * x).min() and (y - slope * x).max() <= high


def test_a_product_of_correlated_values_holds_every_corner(tmp_path):
    rng = np.random.default_rng(1)
    for _ in range(40):
        a, b, c, d = rng.integers(-3, 4, 4).tolist()
        text = "format = 1\nstate = { x = [-99, 99], y = [-99, 99] }\nclaim.horizon = 1\n"
        text += "initial = { x = [-1, 1], y = [-1, 1] }\nnext.y = 'y'\n"
        text += f"next.x = '({a} * x + {b} * y) * ({c} * x + {d} * y + x * x - 0.5)'"
        low, high = carried(system_of(tmp_path, text)).seen[-1, :, 0]
        for x, y in product(np.linspace(-1, 1, 9), repeat=2):
            assert low <= (a * x + b * y) * (c * x + d * y + x * x - 0.5) <= high


@pytest.mark.parametrize(
    "after",
    [
        lambda x: x + Fraction("0.1"),
        lambda x: Fraction("3.9") * x * (1 - x),
        lambda x: (x + 10**15) - 10**15 + Fraction("0.001"),
        lambda x: 10 * x - Fraction("2.7"),
    ],
)
def test_rounding_is_outward(tmp_path, after):
    class Text(str):
        def __add__(self, other):
            return Text(f"({self} + ({other}))")

        def __sub__(self, other):
            return Text(f"({self} - ({other}))")

        def __rsub__(self, other):
            return Text(f"(({other}) - {self})")

        def __mul__(self, other):
            return Text(f"({self} * ({other}))")

        __rmul__ = __mul__

    text = one_state(
        after(Text("x")), domain=(-1e20, 1e20), initial=(0.3, 0.3), claim="horizon = 12"
    )
    x, outcome = Fraction("0.3"), carried(system_of(tmp_path, text))
    assert len(outcome.seen) == 13
    for low, high in outcome.seen[:, :, 0].tolist():
        assert Fraction(low) <= x <= Fraction(high)
        x = after(x)


def test_the_controllers_float32_rounding_is_covered(tmp_path):
    """Over the reals, this network gives its input back."""
    network = perceptron(([[1]], [4096]), ([[1]], [-4096]))
    (tmp_path / "net.onnx").write_bytes(network.SerializeToString())
    text = one_state("u - x", initial=(0.3, 0.3), claim="horizon = 1")
    text += "[controller]\nnetwork = 'net.onnx'\ninputs = ['x']\noutputs = ['u']"
    system = system_of(tmp_path, text)
    low, high = carried(in_onnxruntime(system)).seen[-1, :, 0]
    flown = evaluate_as_flown(system.controller, [0.3])[0] - 0.3
    assert abs(flown) > 1e-4 and low <= flown <= high


@pytest.mark.parametrize("after", ["1 / x", "sqrt(x)", "0 * (1 / x)", "where(x > 5, sqrt(x), 0)"])
def test_what_may_be_undefined_does_not_pass(tmp_path, after):
    text = one_state(after, initial=(-1, 1), claim="horizon = 1")
    assert carried(system_of(tmp_path, text)).code == UNDEFINED


def test_two_comparisons_of_a_tie_are_not_taken_for_one(tmp_path):
    text = one_state("where(x <= 0, 1, 0) - where(x < 0, 1, 0)", claim="horizon = 1")
    assert carried(system_of(tmp_path, text)).seen[-1, 1, 0] >= 1


@pytest.mark.parametrize("method", ["rk4", "exact"])
def test_the_source_gives_the_same_sets_with_no_compiler(tmp_path, method):
    system = Loop.random(3, KINKED).system(tmp_path, method)
    compiled = carried(system, 16, 1)
    with by_reference():
        interpreted = carried(system, 16, 1)
    assert interpreted.code == compiled.code == PASSED
    np.testing.assert_allclose(interpreted.seen, compiled.seen, rtol=1e-9)
