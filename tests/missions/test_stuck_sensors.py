"""The watch for stuck sensors in a mission's loops, on its own simulated plant."""

import numpy as np
import pytest

from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.read.evidence import read_evidence, subjects
from safehold_offline.read.mission import read_mission
from safehold_runtime import flight
from safehold_runtime.bundle import decode_plan
from safehold_runtime.events import REPEATS, Driver, Event, EventKind, Finding
from safehold_runtime.link import Tick


def fly(build, periods, sense, *, start=0.0, push=0.0):
    """The period in which the board disarmed for a stuck sensor, if it did, and the last report."""
    plan, rng = decode_plan((build.out / "payload.bin").read_bytes()), np.random.default_rng(0)
    (loop,) = read_mission(*subjects(read_evidence(build.out / "evidence"), 1)).loops
    board, state, read, disarmed = flight.start(plan), np.array([start, 0.0]), None, None
    noise = np.array([float(one.upper) for one in loop.system.sensor_noise])
    for period in range(periods):
        read = sense(period, state, noise * rng.uniform(-1, 1, 2), read)
        now = period * plan.period_us
        report = flight.step(board, Tick(now, 0, now, tuple(np.float32(read).tolist())))
        for event in map(Event.from_word, report.events):
            if event.kind is EventKind.DISARMED and event.causes & Finding.SENSOR_STUCK:
                disarmed = period
        given = np.hstack((state, report.actuators, push * loop.fault.inner()[1]))
        state = evaluate_ideal(loop.system.plant, given)
    return disarmed, report


@pytest.mark.parametrize("frozen", [[True, True], [True, False], [False, True]])
def test_a_noisy_reading_that_freezes_at_rest_disarms(pendulum_build, frozen):
    def sense(period, state, noise, last):
        return np.where(frozen, last, state + noise) if period >= 150 else state + noise

    disarmed, last = fly(pendulum_build, 150 + REPEATS + 5, sense)
    assert 150 <= disarmed <= 150 + REPEATS
    assert (last.armed, last.driver) == (0, Driver.FALLBACK)


def test_an_exact_reading_that_should_have_moved_disarms(pendulum_build):
    def sense(period, state, _, last):
        return last if period >= 3 else state

    assert 3 <= fly(pendulum_build, 30, sense, start=0.1)[0] < 10


@pytest.mark.parametrize("push", [0, 0.95])
@pytest.mark.parametrize("step", [1e-30, 1e-3])
def test_exact_or_coarse_readings_that_settle_raise_no_alarm(pendulum_build, push, step):
    def sense(_, state, *__):
        return np.round(state / step) * step

    disarmed, last = fly(pendulum_build, 500, sense, start=0.05, push=push)
    assert disarmed is None and last.armed
