"""The plant, sensors and scenarios of a described spacecraft, with no board."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.spatial.transform import Rotation

from safehold_offline.read.mission import read_mission
from safehold_runtime.errors import InputError
from safehold_sim.build import Build, read_build
from safehold_sim.flying.record import Period, Run
from safehold_sim.flying.world import World
from safehold_sim.judging import judge
from safehold_sim.judging.assumptions import departures
from safehold_sim.scenario.read import read_trials
from support.flights import needs_basilisk, scenario
from support.spacecraft import FLEET

TUMBLING = """start = { rate_deg_s = [8, -5, 11], wheel_speed_rad_s = [200, -90, 40, 300] }
spacecraft.errors = "at bounds"
"""
UNTOUCHED = "spacecraft.outside_torque_mNm = 0\n"


@pytest.fixture(scope="module")
def nadir(slew_build):
    """Two cones and a turning frame. No board is flown, so the plan need only have its shape."""
    mission = read_mission(FLEET["12U, nadir"].source())
    plan = read_build(slew_build.out, slew_build.public_key).plan
    own = {key: getattr(mission, key) for key in ("wheels", "actuators", "period_us")}
    return Build(b"", replace(plan, **own), mission)


@pytest.fixture
def drift(nadir, tmp_path):
    def run(text="", duration_s=2, motors=lambda _: [0] * 4, simulator="built-in"):
        (trial,) = read_trials(scenario(tmp_path, text, duration_s=duration_s), nadir, simulator)
        world, periods = World(trial), []
        for period in range(trial.periods):
            periods.append(Period(world.sense()))
            world.advance(motors(period))
        return Run(trial, world.track(trial.periods), periods)

    return run


def shaken(period):
    return np.random.default_rng(period).uniform(-6, 6, 4).tolist()


def rotations(quaternions):
    return Rotation.from_quat(quaternions, scalar_first=True)


def sensed(run):
    return np.array([one.tick.states + one.tick.wheel_speeds for one in run.periods])


def marks(run):
    return {one.assumption: one.time_s for one in departures(run)}


def test_momentum_in_space_is_conserved(drift):
    run = drift(TUMBLING + UNTOUCHED + "spacecraft.friction_mNm = 0.5", 30, shaken)
    craft, samples = run.trial.truth.craft, run.track.motion.samples
    axes = np.array([wheel.axis for wheel in craft.wheels])
    in_body = samples[:, 4:7] @ craft.inertia_kg_m2 + 1e-4 * run.track.speeds @ axes
    frame = Rotation.from_rotvec(np.outer(0.1 * np.arange(301), [0, -0.063, 0]), degrees=True)
    in_space = (frame * rotations(samples[:, :4])).apply(in_body)
    assert np.abs(in_space - in_space[0]).max() < 1e-11
    assert np.abs(in_body - in_body[0]).max() > 0.02
    assert np.linalg.norm(samples[:, :4], axis=1) == pytest.approx(1, abs=1e-12)


def test_a_coasting_body_keeps_its_energy(drift):
    run = drift(TUMBLING + UNTOUCHED + "spacecraft.torque_error_mNm = 0", 30)
    rates = run.track.motion.samples[:, 4:7]
    energy = np.einsum("ni,ij,nj->n", rates, run.trial.truth.craft.body_inertia_kg_m2, rates)
    assert energy == pytest.approx(energy[0], rel=1e-10)
    assert np.ptp(rates, axis=0).min() > 0.05


def test_it_moves_as_the_coupled_equations_say(drift):
    """Of the body and the wheels' speeds together, with an attitude matrix, by scipy."""
    motors = np.array([3, -2, 1, 4])
    run = drift(TUMBLING + "latency.command_s = 0", 5, lambda _: motors.tolist())
    craft, samples = run.trial.truth.craft, run.track.motion.samples
    spins = 1e-4 * np.array([wheel.axis for wheel in craft.wheels])
    mass = np.block([[craft.inertia_kg_m2, spins.T], [spins, 1e-4 * np.eye(4)]])
    net = (motors + [wheel.torque_error_mNm for wheel in craft.wheels]) / 1000

    def slope(_, state):
        matrix, rate = state[:9].reshape(3, 3), state[9:12]
        torque = np.divide(craft.outside_torque_mNm, 1000) - np.cross(rate, mass[:3] @ state[9:])
        turning = np.cross(matrix, rate) - np.cross(np.radians([0, -0.063, 0]), matrix.T).T
        return [*turning.ravel(), *np.linalg.solve(mass, [*torque, *net])]

    first, last = (
        [*rotations(samples[n, :4]).as_matrix().ravel(), *samples[n, 4:7], *run.track.speeds[n]]
        for n in (0, -1)
    )
    expected = solve_ivp(slope, (0, 5), first, rtol=1e-11, atol=1e-12).y[:, -1]
    assert last == pytest.approx(expected, abs=1e-8)


@needs_basilisk
def test_basilisk_and_the_built_in_plant_move_alike(drift):
    text = f"""{TUMBLING}faults.kick = [{{ at_s = 1, rate_deg_s = [1, 2, -3] }}]
faults.power = [{{ at_s = 2, wheel = "w2" }}]
faults.torque = [{{ at_s = 3, for_s = 1, mNm = [1, 0, -2] }}]
faults.friction = [{{ at_s = 0, wheel = "w4", extra_mNm = 0.5 }}]
"""
    ours, theirs = (drift(text, 10, shaken, name) for name in ("built-in", "basilisk"))
    a, b = ours.track.motion, theirs.track.motion
    assert (
        rotations(a.samples[:, :4]).inv() * rotations(b.samples[:, :4])
    ).magnitude().max() < 1e-8
    assert a.samples[:, 4:7] == pytest.approx(b.samples[:, 4:7], abs=1e-9)
    assert ours.track.speeds == pytest.approx(theirs.track.speeds, abs=1e-6)
    assert marks(ours) == marks(theirs)


def test_a_body_at_rest_in_the_turning_frame_stays_so(drift):
    samples = drift(duration_s=10).track.motion.samples
    assert samples[-1, :7] == pytest.approx([1, 0, 0, 0, 0, np.radians(-0.063), 0], abs=1e-4)


def test_a_direction_turns_and_a_target_follows_the_last(drift):
    text = """directions.sun = { toward = [0, 2, 0], rate_deg_s = [0, 0, 45] }
targets = [
    { at_s = 0.5, attitude = { axis = [0, 0, 1], angle_deg = 90 } },
    { at_s = 1, turn = { axis = [1, 0, 0], angle_deg = 90 } },
]"""
    samples = drift(text).track.motion.samples
    assert samples[-1, 11:] == pytest.approx([-1, 0, 0])
    seen = rotations(samples[[4, 5, 10], 7:11]).apply([0, 1, 0])
    assert seen == pytest.approx(np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]]))


def test_random_starts_and_targets_are_clear_of_the_cones(nadir, tmp_path):
    text = """start.attitude = "random"
directions.sun.toward = "random"
targets = [{ at_s = 1, attitude = "random" }]"""
    truths = [one.truth for one in read_trials(scenario(tmp_path, text), nadir, runs=range(60))]
    suns = np.array([one.courses["sun"].first for one in truths])
    for attitudes in ([one.start[:4] for one in truths], [one.targets[10] for one in truths]):
        antennas = np.degrees(np.arccos(rotations(attitudes).apply([0, 0, 1])[:, 2]))
        cameras = np.degrees(np.arccos((rotations(attitudes).apply([1, 0, 0]) * suns).sum(axis=1)))
        assert 45 < antennas.max() <= 55 and 30 <= cameras.min() < 60


def test_a_cone_that_is_grazed_between_samples_is_broken(drift):
    """In one period the camera passes the Sun, 24.9° away, at 300°/s."""
    text = """start = { attitude = { axis = [0, 0, 1], angle_deg = -15 }, rate_deg_s = [0, 0, 300] }
directions.sun.toward = [0.90704, 0, 0.42104]"""
    run = drift(text, 0.1)
    samples = run.track.motion.samples
    ends = np.degrees(np.arccos(rotations(samples[:, :4]).apply([1, 0, 0]) @ samples[0, 11:]))
    assert ends.min() > 28
    assert judge.limits_broken(run.trial.build, run.track) == ("rate", "camera")


def test_a_wheel_that_peaks_between_samples_breaks_its_limit(drift):
    """The second command acts from 0.14 s."""
    run = drift("start.wheel_speed_rad_s = [544, 0, 0, 0]", 0.2, lambda n: [7 - 14 * n, 0, 0, 0])
    assert run.track.speeds.max() < 549
    assert judge.limits_broken(run.trial.build, run.track) == ("w1.speed",)


def test_a_motor_may_be_asked_for_its_limit_and_no_more(drift):
    run = drift(motors=lambda n: [0, 7, -7.001, 0], duration_s=0.2)
    assert judge.limits_broken(run.trial.build, run.track) == ("w3.torque",)


@pytest.mark.parametrize(("errors", "least"), [("at bounds", 1), ("biased", 1), ("within", 0)])
def test_errors_reach_their_bounds_and_leave_no_assumption(drift, errors, least):
    run = drift(TUMBLING + f'noise = {{ errors = "{errors}", either_sign = true }}', 10, shaken)
    read, true = sensed(run), run.track.motion.samples[:-1]
    shares = np.transpose([
        np.degrees((rotations(read[:, :4]).inv() * rotations(true[:, :4])).magnitude()) / 0.05,
        np.degrees(np.linalg.norm(read[:, 4:7] - true[:, 4:7], axis=1)) / 0.01,
        np.degrees(np.linalg.norm(read[:, 11:14] - true[:, 11:], axis=1)) / 0.2,
        *np.abs(read[:, 14:] - run.track.speeds[:-1]).T / 0.4,
    ])  # fmt: skip
    assert shares.max(axis=0) == pytest.approx(1, abs=1e-3 if least else 0.1)
    assert shares.min(axis=0) == pytest.approx(least, abs=1e-3 if least else 0.4)
    assert (np.ptp(read[:, 4] - true[:, 4]) < 1e-7) == (errors == "biased")
    assert set(np.sign((read[:, :4] * true[:, :4]).sum(axis=1))) == {-1, 1}
    craft, nominal = run.trial.truth.craft, np.array(FLEET["12U, nadir"].inertia)
    stretches = np.linalg.eigvals(np.linalg.solve(nominal, craft.inertia_kg_m2))
    assert np.abs(stretches - 1) == pytest.approx(0.1)
    assert np.linalg.norm(craft.outside_torque_mNm) == pytest.approx(0.04)
    assert marks(run) == {}


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("spacecraft.inertia_scale = 1.101", {"plant": 0}),
        ("spacecraft.inertia_kg_m2 = [0.28, 0.31, 0.3]", {"plant": 0}),
        ("spacecraft.alignment_error_deg = [0, 0, 0.101, 0]", {"plant": 0}),
        ("spacecraft.outside_torque_mNm = 0.0405", {"fault": 0}),
        ("spacecraft.torque_error_mNm = [0, -0.101, 0, 0]", {"fault": 0}),
        ("spacecraft.friction_mNm = 0.101\nstart.wheel_speed_rad_s = 99", {"fault": 0}),
        ("spacecraft.friction_scale = 0.02\nstart.wheel_speed_rad_s = 300", {}),
        ("spacecraft.motor_limit_mNm = 1", {"actuators": 0, "fault": 0}),
        ("faults.torque = [{ at_s = 1, mNm = [0.03, 0.03, 0] }]", {"fault": 1}),
        ("faults.kick = [{ at_s = 1, rate_deg_s = [0, 0.01, 0] }]", {"fault": 1}),
        ('faults.power = [{ at_s = 1, wheel = "w1" }]', {"fault": 1, "wheels": 1}),
        ("faults.tracker = [{ at_s = 1, jump_deg = 0.11 }]", {"noise": 1}),
        ('faults.bias = [{ at_s = 1, name = "rate.y", offset = 4e-4 }]', {"noise": 1}),
        ('noise = { errors = "biased", direction_error_deg = 0.201 }', {"noise": 0}),
        ('noise = { errors = "biased", speed_error_rad_s = 0.401 }', {"noise": 0}),
        ('directions.sun = { toward = "random", rate_deg_s = 0.07 }', {}),
        ('directions.sun = { toward = "random", rate_deg_s = 0.0701 }', {"directions": 0}),
        ("latency.command_s = 0.1", {"latency": 0}),
    ],
)
def test_each_assumption_is_marked_just_past_its_bound(drift, text, left):
    assert marks(drift(text, motors=shaken)) == left


def test_faults_strike_only_the_values_that_they_name(drift):
    text = f"""{TUMBLING}targets = [{{ at_s = 1.7, attitude = [0, 1, 0, 0] }}]
faults.sensor = [
    {{ at_s = 0.2, for_s = 0.4, sends = "frozen", states = "attitude" }},
    {{ at_s = 0.4, for_s = 0.4, sends = "frozen", states = ["rate.x", "w2.speed"] }},
    {{ at_s = 1, for_s = 0.1, sends = "nan", states = "sun" }},
    {{ at_s = 1.2, for_s = 0.1, sends = "zero", states = "attitude" }},
    {{ at_s = 1.5, sends = "frozen" }},
]"""
    read = sensed(drift(text, motors=shaken))
    same = [np.flatnonzero(read[n] == read[n - 1]).tolist() for n in (1, 2, 5, 7, 17)]
    target, attitude = [7, 8, 9, 10], [0, 1, 2, 3]
    assert same[:4] == [target, attitude + target, [*attitude, 4, *target, 15], [4, *target, 15]]
    assert same[4] == [n for n in range(18) if n not in (7, 8)]
    assert np.argwhere(np.isnan(read)).tolist() == [[10, 11], [10, 12], [10, 13]]
    assert np.flatnonzero(~read[:, :4].any(axis=1)).tolist() == [12]


def test_a_tracker_jumps_and_drifts_about_its_axis(drift):
    text = """noise.errors = "none"
start.attitude = { axis = [0, 0, 1], angle_deg = 70 }
faults.tracker = [{ at_s = 0.5, for_s = 1, axis = [0, 3, 0], jump_deg = 2, drift_deg_s = 10 }]"""
    run = drift(text)
    errors = rotations(run.track.motion.samples[:-1, :4]).inv() * rotations(sensed(run)[:, :4])
    expected = np.outer([0] * 5 + list(range(2, 12)) + [0] * 5, [0, 1, 0])
    assert errors.as_rotvec(degrees=True) == pytest.approx(expected, abs=1e-4)


def test_a_body_that_diverges_breaks_every_limit(drift):
    run = drift("faults.kick = [{ at_s = 0, rate_deg_s = [1e12, 1e11, 0] }]")
    assert {"rate", "antenna", "camera"} < set(judge.limits_broken(run.trial.build, run.track))
    assert "rate_deg_s" not in judge.extremes(run)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('plant = "system"', "plant: 'system' is not known"),
        ("start.attitude = [1, 0, 0]", "start.attitude: this must be [w, x, y, z]"),
        ("start.attitude = [0, 0, 0, 0]", "points nowhere"),
        ("start.rate_deg_s = [1, 2]", "start.rate_deg_s: this must be three numbers"),
        ("start.rate_deg_s = 1e6", "start.rate_deg_s: is over 3600"),
        ("start.wheel_speed_rad_s = [1, 2]", "each of the mission's 4 wheels"),
        ("spacecraft.inertia_kg_m2 = [[1, 1, 0], [0, 1, 0], [0, 0, 1]]", "not symmetric"),
        ("spacecraft.inertia_kg_m2 = 1", "three rows of three numbers"),
        ("spacecraft.inertia_scale = 1e-5", "spacecraft.inertia_scale: gives no inertia"),
        ("spacecraft.wheel_axes = [[1, 0, 0]]", "spacecraft.wheel_axes: has 1 axes"),
        ("spacecraft.friction_mNm = []", "spacecraft.friction_mNm"),
        ("directions.son.toward = [1, 0, 0]", "'sun'"),
        ('directions.sun.toward = "up"', "directions.sun.toward: this must be three numbers"),
        ("targets = [{ at_s = 1 }]", "either an attitude or a turn"),
        ("targets = [{ at_s = 9, attitude = 'random' }]", "targets[1]: this comes after"),
        ("targets = [{ at_s = 1, turn = 'random' }, { at_s = 1, turn = 'random' }]", "not later"),
        ("setpoints = [{ at_s = 1, to = { yaw = 1 } }]", "[[targets]]"),
        ("script.noise.angle = [1]", "script"),
        ("faults.tracker = [{ at_s = 1 }]", "jump_deg or drift_deg_s"),
        ("faults.sensor = [{ at_s = 1, sends = 'nan', states = 'atitude' }]", "'attitude'"),
        ("faults.sensor = [{ at_s = 1, sends = 'stale', states = 'rate' }]", "whole sample"),
        ("faults.torque = [{ at_s = 1, mNm = [1, 2] }]", "faults.torque[1].mNm: has 2 values"),
        ("faults.power = [{ at_s = 1, wheel = 'w9' }]", "has no 'w9'"),
        ("faults.anomaly = [{ at_s = 1, label = 'A1' }]", "friction_scale"),
        ("faults.disturbance = [{ at_s = 1, name = 'd', value = 1 }]", "faults.disturbance"),
        ("expect.unguarded_broken = 'camra'", "'camera'"),
        ("expect.broken = 'camera'", "expected to hold"),
        ("expect.longest_slew_s = 5", "arrives_in_s"),
    ],
)
def test_a_mistake_gets_one_clear_message(nadir, tmp_path, text, words):
    with pytest.raises(InputError, match=re.escape(words)):
        read_trials(scenario(tmp_path, text), nadir)


@pytest.mark.parametrize(
    "text", ["faults.tracker = [{ at_s = 1, jump_deg = 1 }]", "expect.arrives_in_s = 5"]
)
def test_a_mission_of_loops_refuses_what_only_a_spacecraft_has(pendulum_build, tmp_path, text):
    build = read_build(pendulum_build.out, pendulum_build.public_key)
    with pytest.raises(InputError, match=r"\[spacecraft\] table"):
        read_trials(scenario(tmp_path, text), build)
