"""The bench marks a run that leaves an assumption, and no other."""

import shutil
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from safehold_offline.model.box import Box
from safehold_offline.model.builder import Builder
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.read.mission import read_mission
from safehold_offline.read.sources import Source
from safehold_runtime.graph import Op
from safehold_runtime.link import Report, Tick
from safehold_sim.build import read_build
from safehold_sim.flying.record import Period, Run
from safehold_sim.flying.track import Track
from safehold_sim.flying.world import World
from safehold_sim.judging import judge
from safehold_sim.judging.assumptions import Departure, departures
from safehold_sim.judging.reach import first_unexplained
from safehold_sim.scenario.read import read_trials
from support.files import edit
from support.flights import BODY, CRAFT, PLANTS, fly, scenario

pytestmark = pytest.mark.usefixtures("no_plots")


def friction(extra):
    return f'faults.friction = [{{ at_s = 10, extra_mNm = {extra}, wheel = "wheel_z" }}]'


def torque(size):
    return f'faults.torque = [{{ at_s = 10, mNm = {size}, loop = "y" }}]'


def bias(name, offset):
    return f'faults.bias = [{{ at_s = 10, name = "{name}", offset = {offset} }}]'


STILL = BODY.replace("100 }", "100, momentum_torque_mNm = 0 }")
CASES = [
    (STILL + friction(1.5), {}),
    (STILL + friction(3.5), {"nominal": 10}),
    (STILL + friction(19), {"nominal": 10}),
    (STILL + friction(22), {"nominal": 10, "fault": 10}),
    (STILL + torque(-1.9), {}),
    (STILL + torque(-2.9), {"nominal": 10}),
    (STILL + torque(-4.5), {"nominal": 10, "fault": 10}),
    (STILL + bias("y.angle", 0.005), {"noise": 10}),
    (STILL + bias("wheel_x.speed", 1), {"noise": 10}),
    (STILL + bias("wheel_x.friction", 1), {}),
    (STILL.replace("60]", "61.8]"), {}),
    (STILL.replace("60]", "62]"), {"plant": 0}),
]


@pytest.mark.parametrize("plant", PLANTS)
def test_marks_come_just_past_each_bound(three_axis_by_hand, tmp_path, plant):
    paths = [scenario(tmp_path, case, str(n), 20) for n, (case, _) in enumerate(CASES)]
    outcomes = fly(three_axis_by_hand, tmp_path, *paths, plant=plant)
    marks = [{x.assumption: x.time_s for x in one.assumptions_left} for one in outcomes]
    assert marks == [expected for _, expected in CASES]
    assert [one.disarms for one in outcomes] == [0] * len(CASES)
    for one, (_, expected) in zip(outcomes, CASES, strict=True):
        beyond = bool(set(expected) - {"nominal"})
        assert one.as_json()["outside_assumptions"] == beyond == ("outside" in one.summary)


SPINNING = "start.wheel_speed_rad_s = [250, -250, 250]\n"
HOLD_CASES = [
    (SPINNING + friction(5.5), {}),
    (SPINNING + friction(6.5), {"nominal": 10}),
    (SPINNING + friction(23.5), {"nominal": 10}),
    (SPINNING + friction(24.5), {"nominal": 10, "fault": 10}),
    (torque(-1.7), {}),
    (torque(-1.8), {"nominal": 10}),
    (torque(-3.1), {"nominal": 10, "fault": 10}),
    (
        SPINNING
        + 'spacecraft.errors = "at bounds"\ncommands = [{ at_s = 0, name = "use_fallback" }]',
        {},
    ),
    ("start.wheel_speed_rad_s = [351, 0, 0]", {"wheels": 0}),
]


@pytest.mark.parametrize("plant", PLANTS)
def test_a_hold_is_marked_just_past_each_bound(three_axis_build, tmp_path, plant):
    """Its wheels have the viscous friction that the mission states, and no other."""
    paths = [scenario(tmp_path, case, str(n), 20) for n, (case, _) in enumerate(HOLD_CASES)]
    outcomes = fly(three_axis_build, tmp_path, *paths, plant=plant)
    marks = [{x.assumption: x.time_s for x in one.assumptions_left} for one in outcomes]
    assert marks == [expected for _, expected in HOLD_CASES]
    assert not any(one.hard_limits_broken for one in outcomes)


def test_a_tachometer_is_marked_just_past_its_bound(pointing_build, tmp_path):
    """The example allows 0.5 rad/s of noise, and 40 rad/s^2 for a period and a half."""
    paths = [scenario(tmp_path, CRAFT + bias("wheel.speed", x), str(x), 14) for x in (55, 66)]
    within, past = fly(pointing_build, tmp_path, *paths)
    assert "noise" not in {one.assumption for one in within.assumptions_left}
    assert ("noise", 10) in {(one.assumption, one.time_s) for one in past.assumptions_left}


def test_frozen_sensors_and_weak_motors_are_marked(three_axis_by_hand, tmp_path):
    texts = {
        "noise": BODY + 'faults.sensor = [{ at_s = 5, for_s = 3, sends = "frozen" }]',
        "actuators": BODY.replace("= 100", "= 12") + '"start"."x.angle" = 0.2',
    }
    paths = [scenario(tmp_path, text, name, 10) for name, text in texts.items()]
    for one in fly(three_axis_by_hand, tmp_path, *paths):
        assert one.scenario in {left.assumption for left in one.assumptions_left}


def test_any_mission_is_marked_and_can_expect_it(pendulum_build, tmp_path):
    text = """faults.disturbance = [{ name = "push", value = VALUE, at_s = 0.5, for_s = 0.04 }]
    expect = { stays_within = "fault", leaves = ["nominal"] }"""
    paths = [scenario(tmp_path, text.replace("VALUE", x), x, 1) for x in ("0.1", "1", "1.05")]
    calm, within, beyond = fly(pendulum_build, tmp_path, *paths)
    assert calm.failures == ("the assumption 'nominal' was kept, but expected to be left",)
    assert within.failures == ()
    assert beyond.failures[0].startswith("the assumption 'fault' was left at 0.5 s: push was 1.05")


def test_unexplained_rows_are_those_outside_a_known_set():
    """(a * b, a + c), for a in [1, 2] and b and c in [-1, 1], reaches |x| <= min(2, y + 1)."""
    builder, (_, a, b, c) = Builder.with_parts(1, 1, 1, 1)
    model = builder.finish(builder.join([a * b, a + c]))
    ranges = Box.of((Fraction(low), Fraction(high)) for low, high in ((1, 2), (-1, 1), (-1, 1)))
    points = np.random.default_rng(0).uniform((-2.5, -0.5), (2.5, 3.5), (500, 2))
    x, y = np.abs(points[:, 0]), points[:, 1]
    depth = np.min([2 - x, y + 1 - x, y, 3 - y], axis=0)
    inside, outside = points[depth >= 0], [*points[depth < -0.1][:25], (np.nan, 1)]

    def first(rows):
        return first_unexplained(model, np.zeros((len(rows), 1)), ranges, [0, 1], rows)

    assert first(inside) is None
    for n, point in enumerate(outside):
        assert first(np.insert(inside[100:210], 4 * n + 3, point, axis=0)) == 4 * n + 3


@pytest.fixture
def rubbing(pendulum_build, tmp_path):
    """The pendulum with dry friction, which jumps between the stages of a step."""
    folder = shutil.copytree(pendulum_build.folder, tmp_path / "rubbing")
    edit(folder / "pendulum.toml", "torque + push", "torque + push - 0.3 * sign(rate)")
    build = read_build(pendulum_build.out, pendulum_build.public_key)
    return replace(build, mission=read_mission(Source.at(folder / "mission.toml")))


def test_the_system_plant_is_marked_by_its_draws_alone(rubbing, tmp_path):
    pushes = [*np.linspace(-1, 1, 20).round(2).tolist(), -1.1]
    (trial,) = read_trials(scenario(tmp_path, f"script.disturbance.push = {pushes}"), rubbing)
    world, periods = World(trial), []
    for push in pushes:
        periods.append(Period(world.sense()))
        world.advance([-push])
    (left,) = departures(Run(trial, world.track(len(periods)), periods))
    assert left == Departure("fault", 0.4, "push was -1.1, outside its fault range")


def test_a_jump_in_the_plant_neither_makes_nor_hides_an_excursion(rubbing):
    (loop,) = rubbing.mission.loops
    random = np.random.default_rng(0)
    known = random.uniform(-1, 1, (40, 3)) * (0.01, 0.05, 0.3)

    def first(known, pushes):
        seen = evaluate_ideal(loop.system.plant, np.column_stack((known, pushes)))
        return first_unexplained(loop.system.plant, known, loop.fault, [0, 1], seen)

    pushes = random.uniform(-1, 1, len(known))
    assert first(known, pushes) is None
    for n in range(4):  # by more than a reversal of the friction could make up
        assert first(known[: n + 1], [*pushes[:n], 1.65 * (-1) ** n]) == n


def test_a_narrow_piece_is_found_and_a_gap_is_not_bridged():
    """d, plus 1 above 0.3, plus 1 more above 0.3001."""
    builder, (_, d) = Builder.with_parts(1, 1)
    low, high = (builder.apply(Op.LESS, [x], d, exact=True) for x in (0.3, 0.3001))
    model, ranges = builder.finish(d + low + high), Box.of([(Fraction(-1), Fraction(1))])
    for value, row in ((-1, None), (1.30005, None), (2.5, None), (0.31, 0), (1.31, 0), (2.29, 0)):
        assert first_unexplained(model, np.zeros((1, 1)), ranges, [0], np.array([[value]])) == row


def test_a_broken_limit_with_no_excuse_contradicts_the_certificate(pendulum_build, tmp_path):
    build = read_build(pendulum_build.out, pendulum_build.public_key)
    (trial,) = read_trials(scenario(tmp_path, 'expect.hard_limits = "break"'), build)
    far = np.array([[0, 0], [0.6, 0]])
    track = replace(Track.empty(trial, 1), samples=far, highest=far[1:], ends=far[1:])
    report = Report(0, 1, 1, 0, 0, (0,), (0,), (0,), b"", (), ())
    run = Run(trial, track, [Period(Tick(0, 0), report)])
    for assumption, time_s, contradiction in (("fault", 0, 0), ("fault", 1, 1), ("nominal", 0, 1)):
        failures = judge.failures(run, [Departure(assumption, time_s, "")])
        assert ["contradicts the certificate" in x for x in failures] == [True] * contradiction
