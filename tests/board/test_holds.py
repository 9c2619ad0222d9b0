"""A hold's bundle in simulated flight, with sound and broken sensors, on each board."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from safehold_offline.model.builder import Builder
from safehold_runtime import flight
from safehold_runtime.events import Driver, EventKind, Finding, Restart
from safehold_runtime.graph import evaluate
from support.firmware import CORTEX, HOST
from support.holds import Flight, causes, designed
from support.slews import quaternions, rotations, size, unit


@pytest.fixture
def started(hold_build):
    def start(seed=0, errors=1.0):
        run = Flight(hold_build, designed("12U, nadir").spacecraft, seed, errors)
        assert run.fly(40)[-1].driver == Driver.NETWORK
        return run

    return start


def turn(run, degrees):
    run.target = quaternions(rotations(run.target) * Rotation.from_rotvec([degrees], degrees=True))


def worst_that_passes(run):
    """Gives the loops the commands, of several tried, that pass and lead furthest out."""
    loops = []
    for loop, y in zip(run.plan.loops, run.state.last.measured, strict=True):
        tried = (
            loop.network.limits.upper * np.linspace(0.95, 0, 20) * np.sign(y[0] + y[1] / 2 + 1e-9)
        )
        levels = evaluate(loop.guard.inner, np.column_stack((np.tile(y, (20, 1)), tried)))[:, 0]
        builder = Builder(loop.network.graph.inputs)
        command = builder.constant(
            tried[np.argmax(levels < 0.9 * loop.guard.levels.quiet)], exact=False
        )
        loops.append(replace(loop, network=replace(loop.network, graph=builder.finish(command))))
    run.state.plan = replace(run.plan, loops=tuple(loops))


@pytest.mark.parametrize("seed", range(3))
def test_a_hostile_policy_breaks_no_limit_and_raises_no_alarm(started, seed):
    run = started(seed)
    budget = float(designed("12U, nadir").hold.budget)
    run.body.hold(0.9 * budget * unit(run.rng.normal(size=(1, 3))))
    errors = []
    for _ in range(400):
        worst_that_passes(run)
        assert run.period().armed
        errors.append(abs(run.error_deg).max())
    assert 0.45 < max(errors) < 1
    assert {report.driver for report in run.reports[40:]} == {Driver.NETWORK, Driver.FALLBACK}


def test_a_new_target_disarms_and_is_reached_within_the_rate_limit(started):
    run = started()
    turn(run, [100, -90, 40])
    assert causes([run.period()]) & Finding.SETPOINT_CHANGED
    while not run.period().armed:
        assert len(run.reports) < 1200 and size(run.body.rate) < float(run.craft.rate_limit)
    assert abs(run.error_deg).max() < 1 and run.fly(30)[-1].driver == Driver.NETWORK
    assert not causes(run.reports, EventKind.ALARM)


def frozen(run):
    held = np.array(run.ticks[-1].states[:4])
    return lambda states: np.hstack((held, states[4:]))


def biased(run, degrees_a_period, degrees=0):
    first = len(run.ticks)

    def spoil(states):
        angle = degrees + degrees_a_period * (len(run.ticks) - first)
        bias = Rotation.from_rotvec([0, angle, 0], degrees=True)
        return np.hstack((quaternions(rotations(states[:4]) * bias), states[4:]))

    return spoil


FAULTS = {
    Finding.ATTITUDE_FROZEN: frozen,
    Finding.ATTITUDE_JUMPED: lambda run: biased(run, 0, 20),
    Finding.ATTITUDE_DRIFTED: lambda run: biased(run, 0.03),
    Finding.ATTITUDE_LOST: lambda run: lambda states: np.hstack(([np.nan] * 4, states[4:])),
}


@pytest.mark.parametrize("cause", FAULTS, ids=lambda cause: cause.name)
def test_a_broken_tracker_disarms_with_its_cause_and_the_rates_are_damped(started, cause):
    run = started(errors=0.1)
    run.body.rate += np.radians(0.3) * (cause is Finding.ATTITUDE_FROZEN)
    reports = run.fly(100, FAULTS[cause](run))
    assert causes(reports[:50]) & cause and not reports[-1].armed
    assert np.degrees(size(run.body.rate)) < 0.15 and abs(run.error_deg).max() < 2


def test_a_spent_budget_disarms(started):
    run = started()
    run.body.hold(1.2 * float(designed("12U, nadir").hold.budget) * np.array([[0, 0, 1]]))
    assert causes([run.period()]) & Finding.BUDGET_SPENT


@pytest.mark.parametrize("rate", [0.2, 50, 3e38])
def test_a_large_rate_is_opposed(started, rate):
    run = started()
    report = run.period(lambda states: np.hstack((states[:4], [0, rate, 0], states[7:])))
    assert (report.armed, report.driver) == (0, Driver.FALLBACK)
    assert (-run.craft.axes.astype(float) @ report.actuators)[1] < -5


def test_the_null_space_is_steered(started):
    run, null = started(errors=0), np.array([1, -1, 1, -1])
    run.body.stored += 200 * run.body.spins * null
    run.fly(300)
    assert 0 < run.body.speeds[0] @ null / 4 < 180 and not causes(run.reports)


@pytest.mark.parametrize("rig", [HOST, CORTEX], indirect=True)
def test_the_c_core_flies_it_alike(started, rig, signed):
    run = started()
    for fault in FAULTS.values():
        run.fly(20, fault(run))
        run.fly(5)
    turn(run, [3, 0, -1])
    assert run.fly(120)[-1].armed
    ground, twin = rig.ground(), flight.start(run.plan, Restart.ACTIVATED)
    ground.upload(signed(run.plan))
    for tick in run.ticks:
        assert repr(ground.tick(tick)) == repr(flight.step(twin, tick))
