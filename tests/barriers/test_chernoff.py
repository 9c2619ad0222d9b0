"""Chernoff certificates: each lemma against brute force, and each obligation against a forgery."""

import itertools
import json
import math
import subprocess
import sys
from dataclasses import replace

import mpmath
import numpy as np
import onnx
import pytest
from scipy.interpolate import RegularGridInterpolator
from scipy.special import logsumexp, ndtr, ndtri

from safehold_offline.barrier.stochastic.request import Request
from safehold_offline.check.claims.probability import claims
from safehold_offline.check.stochastic.barrier import certified_bounds, check_certificate
from safehold_offline.check.stochastic.chernoff import check_chernoff
from safehold_offline.check.stochastic.chernoff_drift import sweep
from safehold_offline.check.stochastic.chernoff_step import (
    NORMAL,
    TRIANGULAR,
    UNIFORM,
    Laws,
    Motion,
    Step,
    exponent_above,
    log_mean,
)
from safehold_offline.check.stochastic.effort_table import (
    EffortTable,
    Tabulation,
    averaged,
    logarithm_above,
    taps_of,
)
from safehold_offline.check.stochastic.efforts import cut_plant
from safehold_offline.check.stochastic.table_lines import table_lines
from safehold_offline.model.barrier import Frame
from safehold_offline.model.certificates import EncodedChernoff
from safehold_offline.model.chernoff import Chernoff, Grid, Relaxation
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.system import Noise
from safehold_offline.model.verdict import Damaged, Mismatched, NotShown, Rejected, TooLarge
from safehold_offline.read.certificates import encode_certificates
from safehold_offline.read.mission import read_mission
from safehold_offline.read.sources import Source
from safehold_runtime.errors import InputError
from support.command import in_process
from support.networks import perceptron, random_layers, run_layers
from support.systems import one_state, system_of, written

pytestmark = pytest.mark.xdist_group("chernoff")

CLAIM = "horizon = 20\nprobability = 0.5\nunsafe = 'abs(x) > 1.8'"
LEAKY = one_state("0.5 * x + r", noise="r.normal = 0.35", claim=CLAIM)
STEERED = """format = 1
state.x = [-2, 2]
initial.x = [{start}, {start}]
sensor_noise.x.uniform = {noise}
controller = {{ network = "net.onnx", inputs = ["x"], outputs = ["u"] }}
next.x = "{after}"
claim = {{ horizon = 20, probability = 0.5 }}
"""
MIXED = """format = 1
state = {{ x = [-2, 2], y = [-2, 2] }}
initial = {{ x = [0, 0], y = [0, 0] }}
sensor_noise = {{ x = {{ {x} }}, y = {{ {y} }} }}
disturbance = {{ d = {{ triangular = 0.2 }}, e = {{ range = [-0.01, 0.03] }} }}
controller = {{ network = "net.onnx", inputs = ["x", "y"], outputs = ["u", "w"] }}
next.x = "0.8 * x + 0.1 * sin(y) + 0.3 * clip(u, -0.5, 0.5) * cos(x) + d"
next.y = "0.7 * y - 0.2 * w + e"
claim = {{ horizon = 20, probability = 0.5 }}
"""
LAYERS = random_layers(3, 2, 6, 2)
# Each with equally likely values, or for a range with values to choose from.
QUANTILES = (np.arange(120) + 0.5) / 120
STANDARD = {
    "uniform": 2 * QUANTILES - 1,
    "triangular": np.sign(QUANTILES - 0.5) * (1 - np.sqrt(1 - np.abs(2 * QUANTILES - 1))),
    "normal": ndtri(QUANTILES),
}
SENSORS = [
    ("uniform = 0.4", "triangular = 0.5", 0.4 * STANDARD["uniform"], 0.5 * STANDARD["triangular"]),
    ("normal = 0.15", "range = [-0.02, 0.05]", 0.15 * STANDARD["normal"], np.array([-0.02, 0.05])),
]
SHEARED = Grid(0, np.array([1, 0.37]), np.array([0.04, 0.07]), np.array([-40, -16]), np.r_[80, 32])
TILTS = tuple(np.geomspace(0.1, 8, 12).tolist())


def cosh(steepness, edge, a, b, how=None):
    """U is just above 1 at `edge` on either side."""
    slopes, offsets = np.array([[steepness], [-steepness]], float), np.full(2, -steepness * edge)
    frame = Frame(np.full((1, 1), 0.25), np.zeros(1))
    return Chernoff(slopes, offsets, a, b, frame, how or Relaxation(6))


def line_grid(width, cells, **change):
    """Of one state, with so many cells on either side of 0."""
    grid = Grid(0, np.ones(1), np.array([width]), np.array([-cells]), np.array([2 * cells]))
    return Relaxation(6, (replace(grid, **change),), TILTS)


def lower(system, certificate):
    return check_certificate(system, EncodedChernoff(certificate.encode())).lower


def steered(folder, gain, after, start=0, noise=0.01):
    onnx.save(perceptron(([[gain]], [0])), folder / "net.onnx")
    return system_of(folder, STEERED.format(after=after, start=start, noise=noise))


def mixed(folder, x, y):
    onnx.save(perceptron(*LAYERS), folder / "net.onnx")
    return system_of(folder, MIXED.format(x=x, y=y))


def commands(state, noise_x, noise_y):
    """By each noise, and then command."""
    seen = np.stack(np.meshgrid(noise_x, noise_y, indexing="ij"), axis=-1) + state
    return run_layers(LAYERS, seen.reshape(-1, 2)).reshape(seen.shape)


def log_mean_exp(exponents, worst_of_last):
    values = exponents.max(axis=1) if worst_of_last else exponents
    return logsumexp(values) - math.log(values.size)


def interpolant(values):
    return RegularGridInterpolator([np.arange(side) for side in values.shape], values)


GOOD = cosh(5, 1.79, 1, 0.0015)


def test_the_bound_is_the_rules_and_is_below_the_true_probability(tmp_path):
    edges = np.linspace(-1.8, 1.8, 722)
    middles = (edges[1:] + edges[:-1]) / 2
    moves = np.diff(ndtr((edges - 0.5 * middles[:, None]) / 0.35), axis=1)
    true = np.linalg.matrix_power(moves, 20).sum(axis=1)[360]
    bound = lower(system_of(tmp_path, LEAKY), GOOD)
    assert bound == pytest.approx(1 - 2 * math.exp(-5 * 1.79) - 20 * 0.0015, abs=1e-9)
    assert bound < true < 1


def test_b_can_be_as_low_as_is_true_and_no_lower(tmp_path):
    x = np.linspace(0, 1.79, 100_001)
    excess = 2 * math.exp(-5 * 1.79) * (np.cosh(2.5 * x) * math.exp(1.75**2 / 2) - np.cosh(5 * x))
    system = system_of(tmp_path, LEAKY)
    assert lower(system, replace(GOOD, b=1.001 * excess.max())) > 0.97
    with pytest.raises(NotShown, match="condition"):
        lower(system, replace(GOOD, b=0.99999 * excess.max()))


def test_normal_noise_that_is_not_followed_counts_as_failure(tmp_path):
    with pytest.raises(NotShown, match="condition"):
        lower(system_of(tmp_path, LEAKY), replace(GOOD, relaxation=Relaxation(3)))


@pytest.mark.parametrize(
    ("text", "certificate", "words"),
    [
        (LEAKY, cosh(5, 1.801, 1, 0.01), "live"),
        (LEAKY.replace("> 1.8", "> 3"), cosh(5, 2.001, 1, 0.01), "live"),
        (LEAKY.replace("> 1.8", "> 1.8 or abs(x - 0.7) < 1e-9"), GOOD, "live"),
        (LEAKY, replace(GOOD, slopes=GOOD.slopes[:1], offsets=GOOD.offsets[:1]), "live"),
        (LEAKY.replace("+ r", "+ r + where(abs(x - 1.7) < 1e-9, 3, 0)"), GOOD, "condition"),
        (LEAKY.replace("+ r", "+ r + 0 * sqrt(1.7 - x)"), GOOD, "condition"),
        (LEAKY.replace("normal = 0.35", "range = [-0.9, 0.9]"), GOOD, "condition"),
        (LEAKY, replace(GOOD, a=0.99), "a \\+ b >= 1"),
    ],
    ids=["unsafe", "domain", "sliver", "one side", "jump", "undefined", "worst case", "constants"],
)
def test_a_false_certificate_is_rejected(tmp_path, text, certificate, words):
    with pytest.raises(NotShown, match=words):
        lower(system_of(tmp_path, text), certificate)


@pytest.mark.parametrize(
    "change",
    [("initial.x = [0, 0]", "initial.x = [0, 1.795]"), ("horizon = 20", "")],
    ids=["start", "forever"],
)
def test_nothing_follows_from_outside_the_set_or_without_a_horizon(tmp_path, change):
    assert lower(system_of(tmp_path, LEAKY.replace(*change)), GOOD) == 0


def test_a_set_beyond_the_domain_proves_nothing(tmp_path):
    system = system_of(tmp_path, LEAKY)
    beyond = replace(system.initial, lower=(5,), upper=(5,))
    far = replace(GOOD, offsets=GOOD.offsets + np.array([-25, 25]))
    assert lower(replace(system, initial=beyond), far) == 0


def test_a_goal_or_an_exact_flow_is_refused(tmp_path):
    flow = "derivative = { x = '-x', period = 0.1, method = 'exact' }"
    for text in LEAKY + "goal = 'x > 1'", LEAKY.replace("next.x = '0.5 * x + r'", flow):
        with pytest.raises(Mismatched, match="only reachable sets"):
            lower(system_of(tmp_path, text), GOOD)


def test_a_table_must_hold_every_state_of_the_set(tmp_path):
    system = steered(tmp_path, -0.5, "x + clip(u, -1, 1)", noise=0.5)
    assert lower(system, cosh(8, 1.9, 1, 1e-4, line_grid(0.02, 110))) > 0.99
    with pytest.raises(NotShown, match="condition"):
        lower(system, cosh(8, 1.9, 1, 1e-4, line_grid(0.02, 90)))


def test_an_efforts_range_is_known_only_on_its_table(tmp_path):
    """On this small grid the jump never comes, so no line has a slope for u. Every run fails."""
    system = steered(tmp_path, 10, "0.5 * x + where(u > x + 1, 5, 0)", start=0.3)
    with pytest.raises(NotShown, match="condition"):
        lower(system, cosh(20, 0.5, 1, 1e-4, line_grid(0.01, 2)))


def test_constants_that_round_alike_are_not_one_effort(tmp_path):
    """At u = 1 only the second jump is taken."""
    jump = "where(u / 10 > 0.{}, 5, 0)"
    after = (
        f"{jump.format('100000000000000000001')} * x - {jump.format('099999999999999999999')} * x"
    )
    assert len(cut_plant(steered(tmp_path, 1, after)).efforts) == 2


def test_the_stages_of_runge_kutta_share_an_effort(tmp_path):
    flow = (
        "derivative = { x = 'clip(u, -1, 1) * cos(x)', period = 0.1, method = 'rk4', substeps = 3 }"
    )
    onnx.save(perceptron(([[1]], [0])), tmp_path / "net.onnx")
    text = STEERED.format(after="", start=0, noise=1).replace('next.x = ""', flow)
    system = system_of(tmp_path, text)
    (effort,), rest = cut_plant(system)
    x, u = np.random.default_rng(0).uniform(-2, 2, (2, 50, 1))
    whole = evaluate_ideal(system.plant, np.hstack((x, u)))
    assert evaluate_ideal(rest, np.hstack((x, evaluate_ideal(effort, u)))) == pytest.approx(whole)


TABLED = replace(GOOD, relaxation=line_grid(0.02, 110))


@pytest.mark.parametrize(
    "change",
    [
        *({"a": x} for x in (math.nan, math.inf, -1)),
        *({"b": x} for x in (math.nan, -1e-9, 2)),
        *({"offsets": np.array([x, -9])} for x in (math.nan, -math.inf, -1e9)),
        *({"slopes": np.array([[x], [-5]])} for x in (math.nan, math.inf, 1e9)),
        {"slopes": np.zeros((0, 1)), "offsets": np.zeros(0)},
        {"slopes": np.ones((513, 1)), "offsets": np.zeros(513)},
        *({"frame": Frame(np.full((1, 1), x), np.zeros(1))} for x in (0, math.nan, 1e-9, 1e-300)),
        {"frame": Frame(np.eye(1), np.full(1, 1e30))},
        *({"relaxation": Relaxation(x)} for x in (0, 9)),
        *(
            {"relaxation": replace(TABLED.relaxation, tilts=x)}
            for x in ((), (0,), (-1, 1), (2, 1), (1, 1), (1, math.nan), (1, 100))
        ),
        {"relaxation": replace(TABLED.relaxation, grids=())},
        {"relaxation": replace(TABLED.relaxation, grids=TABLED.relaxation.grids * 2)},
        *({"relaxation": line_grid(x, 110)} for x in (0, -0.02, math.nan, 1e-9)),
        *({"relaxation": line_grid(0.02, x)} for x in (0, -1, 0.25, 5000)),
        *({"relaxation": line_grid(0.02, 110, pivot=x)} for x in (-1, 0.5, 1)),
        {"relaxation": line_grid(0.02, 110, shear=np.array([2]))},
    ],
    ids=lambda change: next(iter(change)),
)
def test_numbers_out_of_range_are_rejected(tmp_path, change):
    system = steered(tmp_path, -0.5, "x + u", noise=0.5)
    with pytest.raises((Damaged, Mismatched, TooLarge)):
        lower(system, replace(TABLED, **change))


def test_damaged_bytes_are_rejected(tmp_path):
    system, data = system_of(tmp_path, LEAKY), GOOD.encode()
    stored = encode_certificates([EncodedChernoff(data)])
    assert certified_bounds(system, stored).lower == lower(system, GOOD)
    counts = (data[:k] + bytes([data[k] ^ 16]) + data[k + 1 :] for k in range(20))
    for broken in (*(data[:k] for k in range(len(data))), data + bytes(8), *counts):
        with pytest.raises(Rejected):
            certified_bounds(system, encode_certificates([EncodedChernoff(broken)]))
    with pytest.raises(Mismatched, match="one grid for each effort"):
        lower(system, TABLED)


@pytest.mark.parametrize("tilt", [0, 1e-9, -0.2, 0.2499, 0.25, 0.51, -3, 40])
def test_each_laws_generating_function(tilt):
    densities = {
        UNIFORM: (lambda _: 0.5, [-1, 0, 1]),
        TRIANGULAR: (lambda e: 1 - abs(e), [-1, 0, 1]),
        NORMAL: (lambda e: mpmath.npdf(e, 0, 1 / 6), [-4, -1, 0, 1, 2, 4]),
    }
    for law, (density, ends) in densities.items():
        mean = mpmath.quad(lambda e, density=density: density(e) * mpmath.exp(tilt * e), ends)
        assert -1e-13 < log_mean(law, tilt, 6.0) - mpmath.log(mean) < 1e-4


@pytest.mark.parametrize("law", STANDARD)
def test_taps_are_the_means_of_the_nodes_shares(law):
    steps, limit = np.array([2.3, 0, -0.7]), 4 if law == "normal" else 1
    density = {"uniform": lambda _: 0.5, "triangular": lambda e: 1 - abs(e), "normal": mpmath.npdf}
    taps = taps_of(Noise(law, -1, 1), steps, 4)
    assert taps.weights.sum() == pytest.approx(1 - 2 * ndtr(-4) * (law == "normal"), abs=1e-14)
    for node, weight in list(zip(taps.steps.tolist(), taps.weights, strict=True))[::3]:
        kinks = [(node[i] + k) / steps[i] for i in (0, 2) for k in (-1, 0, 1)]

        def share(e, node=node):
            hats = (max(0, 1 - abs(e * steps[i] - node[i])) for i in range(3))
            return math.prod(hats) * density[law](e)

        ends = sorted({0, *np.clip([-limit, limit, *kinks], -limit, limit).tolist()})
        assert weight == pytest.approx(mpmath.quad(share, ends, method="gauss-legendre"), abs=1e-13)


@pytest.mark.parametrize("steps", [(0.4, 0), (1.6, -0.7), (0.05, 2)])
def test_an_average_is_above_the_mean_between_nodes_too(steps):
    rng = np.random.default_rng(0)
    values, taps = (
        np.exp(3 * rng.normal(size=(9, 9))),
        taps_of(Noise("uniform", -1, 1), np.r_[steps], 6),
    )
    means = averaged(values, taps)
    points = rng.random((300, 2)) * (np.array(means.shape) - 1)
    moved = points[:, None] + taps.reach + STANDARD["uniform"][:, None] * steps
    assert (interpolant(means)(points) > 0.9999 * interpolant(values)(moved).mean(axis=1)).all()


@pytest.mark.parametrize("spread", [0.1, 1, 5])
def test_a_logarithm_is_above_the_true_one_between_nodes_too(spread):
    rng = np.random.default_rng(0)
    values, points = np.exp(spread * rng.normal(size=(4, 2, 4))), rng.random((9000, 3)) * [3, 1, 3]
    assert (
        interpolant(logarithm_above(values))(points) > np.log(interpolant(values)(points))
    ).all()


def test_lines_are_above_a_table_on_boxes_inside_it():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(81, 33, 2)).astype(np.float32)
    table = EffortTable(SHEARED, -1, 1, values.reshape(-1, 2))
    frame = Frame(np.array([[1, 0], [0.4, 0.8]]), np.array([0.1, -0.2]))
    middles, radii = rng.uniform(-1.5, 1.5, (200, 2)), 0.1 * rng.random((200, 2)) ** 2
    lines = table_lines(table, frame, middles - radii, middles + radii)[:, :, 0]
    e = np.vstack((rng.uniform(-1, 1, (300, 2)), list(itertools.product((-1, 1), repeat=2))))
    x, y = ((middles[:, None] + radii[:, None] * e) @ frame.axes.T + frame.centre).T
    positions = np.stack(((x + 0.37 * y) / 0.04 + 40, y / 0.07 + 16)).T
    inside = ((positions > 0) & (positions < [80, 32])).all(axis=(1, 2))
    assert 50 < inside.sum() < 190 and np.isnan(lines[~inside]).all()
    true = RegularGridInterpolator((range(81), range(33)), values.astype(float))(positions[inside])
    assert (lines[inside, :, :2] @ e.T + lines[inside, :, 2:] >= true.transpose(0, 2, 1)).all()


@pytest.mark.parametrize(("x", "y", "noise_x", "noise_y"), SENSORS, ids=["random", "range"])
def test_a_table_is_just_above_the_generating_function(tmp_path, x, y, noise_x, noise_y):
    system = mixed(tmp_path, x, y)
    table = Tabulation(system, cut_plant(system).efforts[1], SHEARED, 4).table((0.5, 4))
    read = RegularGridInterpolator((range(81), range(33)), table.logarithms.reshape(81, 33, 4))
    for state in np.random.default_rng(0).uniform(-1, 1, (30, 2)):
        effort = commands(state, noise_x, noise_y)[..., 0].clip(-0.5, 0.5)
        side = (2 * effort - table.least - table.greatest) / (table.greatest - table.least)
        true = [log_mean_exp(tilt * side, "range" in y) for tilt in (0.5, 4, -0.5, -4)]
        gaps = read([(state[0] + 0.37 * state[1]) / 0.04 + 40, state[1] / 0.07 + 16])[0] - true
        assert (gaps > -1e-3).all() and gaps[::2].max() < 0.1


@pytest.mark.parametrize("grids", [0, 2], ids=["direct", "tables"])
@pytest.mark.parametrize(("x", "y", "noise_x", "noise_y"), SENSORS, ids=["random", "range"])
def test_a_line_is_above_each_terms_next_mean(tmp_path, grids, x, y, noise_x, noise_y):
    rng, line = np.random.default_rng(0), np.empty(3)
    step = Step(mixed(tmp_path, x, y), Relaxation(4, (SHEARED,) * grids, TILTS * bool(grids)))
    frame, middles = Frame(np.eye(2), np.zeros(2)), rng.uniform(-0.9, 0.9, (40, 2))
    motion, gaps = step.motion(step.in_frame(frame), frame, middles - 0.02, middles + 0.02), []
    for box, middle in enumerate(middles):
        # The steepest are past the last tilt.
        slope, e = rng.normal(size=2) * [0.3, 3, 60][box % 3], rng.uniform(-1.5, 1.5, 2).clip(-1, 1)
        exponent_above(motion, step.laws, box, slope, line)
        p, q = middle + 0.02 * e
        u, w = commands([p, q], noise_x, noise_y).transpose(2, 0, 1)
        moved = slope[0] * (0.8 * p + 0.1 * np.sin(q) + 0.3 * u.clip(-0.5, 0.5) * np.cos(p))
        true = log_mean_exp(moved + slope[1] * (0.7 * q - 0.2 * w), "range" in y)
        true += log_mean_exp(slope[0] * 0.2 * STANDARD["triangular"], False)
        gaps.append(line[:2] @ e + line[2] - true - max(-0.01 * slope[1], 0.03 * slope[1]))
    assert min(gaps) > 0
    assert np.median(gaps[::3]) < (0.01 if grids else 0.3)


@pytest.mark.parametrize("seed", range(20))
def test_a_sweep_passes_only_what_is_true(seed):
    """With a linear step and no noise, the sweep's own bounds are all that is lost."""
    rng = np.random.default_rng(seed)
    slopes, offsets = rng.normal(size=(5, 2)), rng.uniform(-7, -5, 5)
    gains, centre = np.eye(2) + 0.3 * rng.normal(size=(2, 2)), 0.3 * rng.normal(size=2)
    e = np.stack(np.meshgrid(*[np.linspace(-1, 1, 101)] * 2), axis=-1).reshape(-1, 2)
    now, later = (np.exp(x @ slopes.T + offsets).sum(axis=1) for x in (e, e @ gains.T + centre))
    worst = (later - 0.9 * now)[now < 1].max()
    motion = Motion(centre[None], gains[None], np.zeros((1, 2)), np.zeros((1, 0, 2, 0, 3)))
    laws, ends = Laws(np.zeros(0, np.int64), 6.0, np.zeros(1)), np.ones((1, 2))

    def holds(b):
        frame = Frame(np.eye(2), np.zeros(2))
        certificate = Chernoff(slopes, offsets, 0.9, b, frame, Relaxation(6))
        return sweep(certificate, motion, laws, 0.0, -ends, ends).holds[0]

    assert not holds(worst - 1e-7)
    assert holds(worst + 0.05 * later.max())


THREE = """format = 1
state = { x = [-2, 2], v = [-2, 2], w = [-2, 2] }
initial = { x = [0.1, 0.1], v = [0, 0], w = [0, 0] }
sensor_noise.x.uniform = 1
disturbance.d.normal = 0.1
controller = { network = "net.onnx", inputs = ["x"], outputs = ["u"] }
next = { x = "0.7 * x + 0.2 * v + 0.3 * clip(u, -0.7, 0.7)", v = "0.5 * v + w", w = "0.3 * w + d" }
claim = { unsafe = "abs(x) > 0.47", horizon = 20, probability = 0.5 }
"""


def test_an_effort_that_is_always_zero_costs_nothing(tmp_path):
    onnx.save(perceptron(([[-0.5]], [0])), tmp_path / "net.onnx")
    grid = Grid(0, np.ones(1), np.array([0.02]), np.array([-110]), np.array([220]))
    frame, tilts = Frame(np.full((1, 1), 0.25), np.zeros(1)), tuple(np.geomspace(0.1, 8, 12))

    def bound(more):
        text = f"""format = 1
        state.x = [-2, 2]
        initial.x = [0, 0]
        sensor_noise.x.uniform = 0.5
        controller = {{ network = "net.onnx", inputs = ["x"], outputs = ["u"] }}
        next.x = "x + clip(u, -1, 1){more}"
        claim.horizon = 20
        """
        relaxation = Relaxation(6, (grid,) * (1 + bool(more)), tilts)
        found = Chernoff(np.array([[8.0], [-8]]), np.full(2, -15.2), 1, 1e-4, frame, relaxation)
        return check_chernoff(system_of(tmp_path, text), found.encode()).lower

    assert bound(" + max(u - 5, 0)") == bound("") > 0.99


def test_the_command_proves_a_bound_for_three_states_and_check_repeats_it(tmp_path):
    onnx.save(perceptron(([[-1]], [0])), tmp_path / "net.onnx")
    out = tmp_path / "out"
    run = in_process("barrier", written(tmp_path, THREE), "--out", out, "--jobs", 1, "--json")
    assert (run.code, run.json["rule"]) == (0, "chernoff")
    rng, (x, v, w) = np.random.default_rng(0), np.zeros((3, 100_000))
    x, alive = x + 0.1, np.ones(len(x), bool)
    for _ in range(20):
        u = -(x + rng.uniform(-1, 1, len(x)))
        x = 0.7 * x + 0.2 * v + 0.3 * u.clip(-0.7, 0.7)
        v, w, alive = 0.5 * v + w, 0.3 * w + rng.normal(0, 0.1, len(x)), alive & (abs(x) <= 0.47)
    assert 0.5 <= run.json["lower"] < alive.mean() < 1
    assert (out / "plots/bounds.png").exists()
    checked = in_process("check", out)
    assert checked.code == 0 and f">= {run.json['lower']}" in checked.out
    stored = json.loads((out / "evidence/proofs/certificates.json").read_text())
    assert stored["certificates"][0]["kind"] == "chernoff"
    noisier = system_of(tmp_path, THREE.replace("normal = 0.1", "normal = 0.2"))
    with pytest.raises(NotShown, match="condition"):
        certified_bounds(
            noisier, json.dumps(stored | {"certificates": stored["certificates"][:1]}).encode()
        )


@pytest.mark.parametrize(
    ("text", "shape", "words"),
    [(LEAKY.replace("horizon = 20", ""), "auto", "no horizon"), (LEAKY, "relu", "--shape")],
    ids=["forever", "shape"],
)
def test_options_that_do_not_suit_the_rule_are_refused(tmp_path, text, shape, words):
    with pytest.raises(InputError, match=words):
        Request("chernoff", shape=shape).require_fit(system_of(tmp_path, text), tmp_path)


MISSION = """format = 1
name = "tank"
version = 1
period_s = 1
require = ["probability"]
[loop.tank]
system = "system.toml"
network.limits.u = [-{limit}, {limit}]
fallback = {{ command.u = "-0.1 * x", limits.u = [-1, 1] }}
hard.limits.x = [-1.95, 1.95]
probability.calm = {{ unsafe = "abs(x) > 1.92", at_least = 0.99, horizon = 20 }}
"""


def test_a_missions_claim_is_checked_with_the_boards_clip(tmp_path):
    steered(tmp_path, -0.5, "1.1 * x + u", noise=0.5)
    certificate = EncodedChernoff(cosh(8, 1.9, 1, 1e-4, line_grid(0.02, 110)).encode())

    def checked(limit):
        (tmp_path / "mission.toml").write_text(MISSION.format(limit=limit))
        mission = read_mission(Source.at(tmp_path / "mission.toml"))
        return next(claims(mission)).check(mission, {"proof": encode_certificates([certificate])})

    assert checked(1).startswith("probability ≥ 0.99")
    with pytest.raises(NotShown, match="condition"):
        checked(0.1)


def test_no_other_proof_loads_this_checker():
    program = "import sys, safehold_offline.check.claims.probability; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert "stochastic.barrier" in loaded and "chernoff" not in loaded and "effort" not in loaded
