"""A hold's derived loops, against a simulated rigid body that shares no code with them."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from safehold_offline.check.spacecraft.design import decode
from safehold_offline.check.spacecraft.hold_front import Front, FrontDesign
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.read.mission import read_mission
from safehold_offline.spacecraft.hold.search import front_design
from safehold_runtime.functions import clip
from safehold_runtime.graph import evaluate
from support.holds import HOLDS, designed, frame_rates, loop_states
from support.slews import Bodies, each_wheel, quaternions, rotations, unit

RUNS, SUBSTEPS = 3000, 4


def placed(mission, rng, share):
    """Bodies near the corners of the loops' limits, and their target."""
    bodies, target = Bodies(mission.spacecraft, RUNS, rng), Rotation.random(RUNS, rng)
    limits = np.array([loop.hard.box.upper for loop in mission.loops], float)
    angles, rates = np.radians(share * limits * rng.choice([-1, 1], (RUNS, 3, 2))).transpose(
        2, 0, 1
    )
    bodies.attitude = quaternions(target * Rotation.from_mrp(angles / 4))
    bodies.rate = rates + frame_rates(bodies)
    return bodies, quaternions(target), limits


def misread(craft, speeds, rng):
    return speeds + each_wheel(craft, "speed_error") * rng.choice([-1, 1], speeds.shape)


@pytest.mark.parametrize("name", HOLDS)
def test_a_period_of_the_body_is_one_that_the_loops_allow(name):
    mission, rng = designed(name), np.random.default_rng(0)
    craft, (bodies, target, limits) = mission.spacecraft, placed(mission, rng, 0.7)
    period, late, wheels = float(craft.period), float(craft.latency), len(craft.wheels)
    bodies.hold(0.995 * float(mission.hold.momentum) * unit(rng.normal(size=(RUNS, 3))))
    most = np.array([loop.command_range.upper[0] for loop in mission.loops], float)
    commands = most * rng.choice([-1, 1], (2, RUNS, 3))
    speeds = clip(misread(craft, bodies.speeds, rng), -400, 400)
    motors = [evaluate(mission.actuators.stage, np.hstack((u, speeds))) / 1000 for u in commands]
    assert (abs(np.array(motors)) < each_wheel(craft, "max_torque")).all()
    errors = each_wheel(craft, "torque_error") * rng.choice([-1, 1], (RUNS, wheels))
    outside = float(craft.outside_torque) * unit(rng.normal(size=(RUNS, 3)))
    # Half of the runs turn their disturbances round in mid-period, which moves the angle most.
    turning, times = (
        rng.choice([-1, 1], (RUNS, 1)),
        sorted({late, *np.linspace(0, period, SUBSTEPS + 1)}),
    )
    path, spinning = [loop_states(bodies, target)], abs(bodies.speeds).max(axis=1) < 390
    for start, end in pairwise(times):
        sign = turning if start >= period / 2 else 1
        drag = each_wheel(craft, "viscous_friction") * bodies.speeds
        bodies.advance(
            end - start, motors[int(start >= late)] - drag + sign * errors, sign * outside
        )
        path.append(loop_states(bodies, target))
    path = np.array(path)
    covered = (abs(path) < limits).all(axis=(0, 2, 3)) & spinning
    assert covered.sum() > 50

    used = []
    for axis, loop in enumerate(mission.loops):
        states, (last, now) = path[:, covered, axis], commands[:, covered, axis, None]
        plant, held = (loop.delayed_plant, (last, now)) if late else (loop.system.plant, (now,))
        calm = evaluate_ideal(plant, np.hstack((states[0], *held, 0 * states[0])))
        push = (states[-1, :, 1] - calm[:, 1]) / period
        drift = states[-1, :, 0] - calm[:, 0] - push * period**2 / 2
        pushed = np.hstack((states[0], *held, np.column_stack((push, drift))))
        assert evaluate_ideal(plant, pushed) == pytest.approx(states[-1])
        chords = states[0] + np.array(times)[:, None, None] / period * (states[-1] - states[0])
        seen = [abs(push).max(), abs(drift).max(), *abs(states - chords).max(axis=(0, 1))]
        allowed = [
            *map(float, loop.fault.upper),
            *evaluate_ideal(loop.hard.between_samples, [0, 0]),
        ]
        used.append(np.divide(seen, allowed))
    assert np.max(used) < 1
    assert np.array(used)[:, 0].min() > 0.45  # so a bound that is half as wide would fail


@pytest.mark.parametrize("name", ["12U, nadir", "200 kg"])
def test_the_front_measures_the_loops_states_within_their_noise(name):
    mission, rng = designed(name), np.random.default_rng(0)
    craft, (bodies, target, _) = mission.spacecraft, placed(mission, rng, 1)
    shield = Front(craft, decode(FrontDesign, front_design(craft, mission.hold))).shield
    signs = rng.choice([-1, 1], (2, RUNS, 1)) * rng.uniform(0.99, 1.01, (2, RUNS, 1))
    attitude_noise, rate_noise = unit(rng.normal(size=(2, RUNS, 3)))
    noise = Rotation.from_rotvec(float(craft.attitude_error) * attitude_noise)
    attitude = signs[0] * quaternions(rotations(bodies.attitude) * noise)
    sample = attitude, bodies.rate + float(craft.rate_error) * rate_noise, signs[1] * target
    wheels = len(craft.wheels)
    memory, others = np.zeros((RUNS, shield.remembered(wheels))), np.ones((RUNS, 2 * wheels + 1))
    values = shield.graph.evaluate(np.hstack((memory, *sample, others)).astype(np.float32))
    measured = values[:, shield.measured[:6]].reshape(RUNS, 3, 2)
    allowed = [float(one.upper) for one in mission.loops[0].system.sensor_noise]
    used = abs(measured - loop_states(bodies, target)).max(axis=(0, 1)) / allowed
    assert (used < 1).all() and (used > 0.9).all()


def test_the_policy_sees_and_asks_what_it_would_in_a_slew():
    name, rng = "12U, nadir", np.random.default_rng(0)
    mission, source = designed(name), HOLDS[name].source()
    source.kept[source.name] = source.kept[source.name].replace(b"hold_deg = 1", b"")
    slewing, (bodies, target, _) = read_mission(source), placed(mission, rng, 0.5)
    idle = np.zeros((RUNS, 4))
    wanted = evaluate(
        slewing.policy, np.hstack((bodies.attitude, bodies.rate, target, idle, idle, idle[:, :2]))
    )
    states = loop_states(bodies, target).reshape(RUNS, 6)
    action = evaluate(mission.policy, np.hstack((states, idle[:, :3], idle, target, idle[:, :3])))
    commands = np.hstack([evaluate(loop.network.graph, action) for loop in mission.loops])
    motors = evaluate(mission.actuators.stage, np.hstack((commands, idle)))
    assert -motors @ bodies.craft.axes.astype(float).T == pytest.approx(wanted[:, 3:], abs=1e-3)
    # A greater torque keeps its direction.
    scaled = np.hstack([evaluate(loop.network.graph, 1e4 * action) for loop in mission.loops])
    assert unit(scaled) == pytest.approx(unit(commands), abs=1e-4)
    limits = np.array(mission.hold.network_limit, float)
    assert abs(scaled / limits).max(axis=1) == pytest.approx(1)
