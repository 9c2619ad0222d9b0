import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from safehold_runtime import flight, link
from safehold_runtime.bundle import decode_plan, encode_plan
from safehold_runtime.circuit import TRUE, Circuit, Latch
from safehold_runtime.events import Driver, Event, EventKind, Finding, WheelStatus, describe
from safehold_runtime.plan import Controller
from safehold_runtime.signals import Signal
from support.plans import (
    DEFAULT,
    MAX_AGE_US,
    PERIOD_US,
    USE_FALLBACK,
    WINDOW,
    affine,
    changed,
    input_literals,
    make_plan,
    tick,
    within,
)

NAN = math.nan
OVERFLOWS_BEYOND_A_HALF = affine([3e38, 0], 2e38)


def flying(plan=None):
    """The network drives, at rest; the next period is 2."""
    state = flight.start(decode_plan(encode_plan(plan or make_plan())))
    reports = [flight.step(state, tick(period)) for period in range(2)]
    assert [report.driver for report in reports] == [Driver.FALLBACK, Driver.NETWORK]
    return state


def events(report):
    return {event.kind: event.value for event in map(Event.from_word, report.events)}


def spying(plan):
    """A plan whose latches, after the first three, hold the circuit's inputs."""
    literals = input_literals([wheel.name for wheel in plan.wheels])
    latches = (Latch(0), Latch(0), Latch(TRUE), *map(Latch, literals.values()))
    plan = changed(plan, "modes.circuit", Circuit(len(literals), latches, bad=(0,)))
    state = flight.start(replace(plan, invariant=Circuit(len(latches), outputs=(TRUE,))))

    def step(sample):
        flight.step(state, sample)
        return {name for name, high in zip(literals, state.latches[3:], strict=True) if high}

    return step


def test_it_arms_and_hands_over_and_says_so():
    state = flight.start(make_plan())
    far = flight.step(state, tick(0, (2.5, 0)))
    assert (far.armed, far.driver, far.actuators) == (0, Driver.FALLBACK, (-2.0,))
    assert events(far) == {EventKind.STARTED: 0, EventKind.MODE_CHANGED: 0}
    near = flight.step(state, tick(1, (1.5, -2), speed=64))
    assert (near.armed, near.actuators, near.outer, near.inner) == (1, (-1.0,), (1.5,), (15.0,))
    assert events(near) == {EventKind.ARMED: 0, EventKind.MODE_CHANGED: 1}
    close = flight.step(state, tick(2, (0.5, -3.5), speed=1000))
    assert (close.driver, close.actuators) == (Driver.NETWORK, (-1 + 256 / 128,))
    assert events(close) == {EventKind.NETWORK_TOOK_OVER: 0, EventKind.MODE_CHANGED: 3}


def test_the_successor_test_uses_the_clipped_command():
    for v, passes in ((0, True), (-2, True), (-2.01, False), (0.01, False)):
        state = flying()
        assert flight.step(state, tick(2, (1, 0))).actuators == (-1,)
        assert (flight.step(state, tick(3, (0, v))).driver == Driver.NETWORK) == passes


@pytest.mark.parametrize(
    ("states", "cause"),
    [((1.001, 0), Finding.OUTSIDE_INNER_SET), ((0, 1.001), Finding.NOT_A_SUCCESSOR)],
)
def test_a_trip_keeps_it_armed(states, cause):
    report = flight.step(flying(), tick(2, states))
    assert (report.armed, report.driver) == (1, Driver.FALLBACK)
    assert events(report) == {EventKind.GUARD_TRIPPED: cause, EventKind.MODE_CHANGED: 1}


def test_a_ground_command_is_no_trip():
    report = flight.step(flying(), tick(2, command=USE_FALLBACK))
    assert events(report) == {EventKind.MODE_CHANGED: 1}


def test_a_network_that_overflows_trips_the_guard():
    state = flying(changed(make_plan(), "loops.0.network.graph", OVERFLOWS_BEYOND_A_HALF))
    report = flight.step(state, tick(2, (0.75, 1)))
    assert (report.armed, report.actuators) == (1, (-0.75,))
    assert events(report)[EventKind.GUARD_TRIPPED] == Finding.NETWORK_NOT_FINITE


@pytest.mark.parametrize(
    ("sample", "cause", "driver"),
    [
        (link.Tick(2 * PERIOD_US, 0), Finding.NO_SAMPLE, Driver.DEFAULT),
        (tick(2, (0, 0, 0)), Finding.NO_SAMPLE, Driver.DEFAULT),
        (tick(2, wheel_frictions=()), Finding.NO_SAMPLE, Driver.DEFAULT),
        (tick(1), Finding.STALE_SAMPLE, Driver.DEFAULT),
        (tick(2, now_us=2 * PERIOD_US + MAX_AGE_US + 1), Finding.STALE_SAMPLE, Driver.DEFAULT),
        (tick(2, now_us=2 * PERIOD_US - 1), Finding.STALE_SAMPLE, Driver.DEFAULT),
        (tick(2, (0, NAN)), Finding.SAMPLE_NOT_FINITE, Driver.DEFAULT),
        (tick(2, speed=math.inf), Finding.SAMPLE_NOT_FINITE, Driver.DEFAULT),
        (tick(2, (0, 101)), Finding.SAMPLE_OUT_OF_RANGE, Driver.DEFAULT),
        (tick(3), Finding.MISSED_PERIOD, Driver.FALLBACK),
        (tick(0), Finding.MISSED_PERIOD, Driver.FALLBACK),
        (tick(1, now_us=1_500_000, taken_us=1_500_000), Finding.MISSED_PERIOD, Driver.FALLBACK),
        (tick(2, (0, 8.5)), Finding.OUTSIDE_BOX, Driver.FALLBACK),
        (tick(2, (3.5, 0)), Finding.OUTSIDE_OUTER_SET, Driver.FALLBACK),
        (tick(2, wheels_powered=b"\0"), Finding.WHEEL_NOT_POWERED, Driver.FALLBACK),
    ],
)
def test_a_broken_assumption_disarms_and_says_why(sample, cause, driver):
    state = flying()
    report = flight.step(state, sample)
    assert (report.armed, report.driver) == (0, driver)
    assert (report.actuators == (DEFAULT,)) == (driver == Driver.DEFAULT)
    assert events(report)[EventKind.DISARMED] == cause
    sentence = describe(Event(EventKind.DISARMED, cause), state.plan)
    assert "because" in sentence and "no guarantee holds" in sentence


@pytest.mark.parametrize(
    ("path", "graph", "x", "driver"),
    [
        ("loops.0.fallback.graph", affine([3e38, 0]), 1.5, Driver.DEFAULT),
        ("actuators.graph", affine([-2e38, 0], 1.6e38), 0.75, Driver.FALLBACK),  # the network's
    ],
)
def test_a_command_that_overflows_disarms(path, graph, x, driver):
    report = flight.step(flying(changed(make_plan(), path, graph)), tick(2, (x, 0)))
    assert (report.armed, report.driver) == (0, driver)
    assert events(report)[EventKind.DISARMED] == Finding.COMMAND_NOT_FINITE


def test_wheel_speed_is_debounced():
    state = flying()
    speeds = (300, -300, 256, 300, 300, -300, 300, 0)
    armed = [flight.step(state, tick(2 + n, speed=w)).armed for n, w in enumerate(speeds)]
    assert armed == [1, 1, 1, 1, 1, 0, 0, 1]


def test_a_bad_friction_value_does_not_disarm():
    assert flight.step(flying(), tick(2, friction=NAN)).driver == Driver.NETWORK


def test_the_signals_hold_only_if_they_do_in_every_loop():
    everything = {"usable", "arm_test", "entry_test", "level_test", "successor_test"}
    cases = {
        (0.5, 0): everything,
        (1, 0): everything - {"entry_test"},
        (2, 0): {"usable", "arm_test", "successor_test"},
        (3, 0): {"usable", "successor_test"},
        (3.1, 0): {"usable", "successor_test", "breach"},
        (0, 2): everything - {"successor_test"},
        (0, 9): {"usable", "breach"},
        (NAN, 0): set(),
    }
    for y, expected in cases.items():
        for states in ((*y, 0, 0), (0, 0, *y)):
            step = spying(make_plan(loops=2))
            assert step(tick(0, (0,) * 4)) == everything - {"successor_test"}
            assert step(tick(1, states)) == expected


def test_a_barrier_that_overflows_fails_its_tests():
    plan = changed(make_plan(), "loops.0.guard.outer", affine([-3e38, 0], -2e38))
    plan = changed(plan, "loops.0.guard.inner", plan.loops[0].guard.outer)
    assert spying(plan)(tick(0, (1, 0))) == {"usable", "breach"}


def test_no_successor_follows_a_period_with_no_driver():
    step = spying(make_plan())
    samples = (tick(0), tick(1, (NAN, 0)), tick(2), tick(3))
    assert ["successor_test" in step(one) for one in samples] == [False, False, False, True]


def test_commands_and_verdicts_reach_the_circuit_and_the_report():
    step, state = spying(make_plan()), flight.start(make_plan())
    for period in range(WINDOW):
        speed = 50.0 + period
        sample = tick(period, speed=speed, friction=4 + 0.029 * speed, command=0b10000100)
        signals, report = step(sample), flight.step(state, sample)
    held = {"wheel0_anomaly1", "wheel0_urgency1", "wheel0_certified"}
    assert {name for name in signals if "wheel" in name} == held | {"wheel0_verdict"}
    assert {name for name in signals if "command" in name} == {"command2", "command7"}
    assert {name for name in step(tick(WINDOW)) if "wheel" in name} == held
    assert WheelStatus.from_byte(report.wheels[0]).label == "B2"
    assert events(report)[EventKind.WHEEL_VERDICT] == report.wheels[0]


@pytest.mark.parametrize("field", ["latches", "complement"])
@pytest.mark.parametrize("bit", range(3))
def test_a_flipped_latch_resets_the_modes(field, bit):
    state = flying()
    setattr(state, field, tuple(v ^ (n == bit) for n, v in enumerate(getattr(state, field))))
    report = flight.step(state, tick(2))
    assert (report.armed, report.driver) == (0, Driver.FALLBACK)
    assert events(report)[EventKind.DISARMED] == Finding.MODE_STATE_BROKEN
    assert flight.step(state, tick(3)).armed


def test_a_state_outside_the_invariant_resets_the_modes():
    state = flight.start(make_plan(invariant=Circuit(3, outputs=(5,))))  # the network never drives
    assert flight.step(state, tick(0)).armed
    report = flight.step(state, tick(1))
    assert (report.armed, report.driver) == (0, Driver.FALLBACK)
    assert EventKind.MODE_RESET in events(report)


values = st.floats(width=32) | st.sampled_from([0.0, 0.25])


@given(st.integers(0, 2**32), st.lists(st.tuples(values, values, values, values), max_size=8))
def test_whatever_the_mode_logic_it_is_never_armed_on_the_default(seed, samples):
    rng = np.random.default_rng(seed)
    plan = make_plan(invariant=Circuit(3, outputs=(TRUE,)))
    latches = tuple(Latch(int(rng.choice([0, 1, 1, 2, 3, 4]))) for _ in range(3))
    state = flight.start(changed(plan, "modes.circuit.latches", latches))
    for period, (x, v, speed, friction) in enumerate(samples):
        report = flight.step(state, tick(period, (x, v), speed, friction))
        assert not (report.armed and report.driver == Driver.DEFAULT)
        assert abs(report.actuators[0]) <= 4


def test_the_networks_command_is_reported_whoever_drives():
    state = flying()
    shadowed = flight.step(state, tick(2, (0.5, 0), command=USE_FALLBACK))
    assert (shadowed.actuators, shadowed.proposed) == ((-0.5,), (-1.0,))
    assert np.isnan(flight.step(state, tick(3, (NAN, 0))).proposed).tolist() == [True]


def test_a_new_setpoint_disarms_for_a_period_and_must_be_there_and_finite():
    state = flight.start(decode_plan(encode_plan(make_plan(setpoint=(Signal("goal"),)))))
    samples = [(0, 0, 5), (0, 0, 5), (0, 0, 6), (0, 0, 6), (0, 0, NAN), (0, 0)]
    reports = [flight.step(state, tick(*sample)) for sample in enumerate(samples)]
    assert [report.armed for report in reports] == [1, 1, 0, 1, 0, 0]
    assert events(reports[2])[EventKind.DISARMED] == Finding.SETPOINT_CHANGED
    assert reports[2].driver == Driver.FALLBACK
    assert [one.findings for one in reports[4:]] == [Finding.SAMPLE_NOT_FINITE, Finding.NO_SAMPLE]


def test_with_a_delay_the_last_command_is_a_state_and_arming_waits_for_it():
    plan = make_plan(delayed=True)
    parts = {
        "network.graph": affine([-4, 0, 0]),
        "fallback.graph": affine([-1, 0, 0.5]),
        "guard.box": within(4, 8, 2),
        "guard.outer": affine([0, 0, 1]),
        "guard.inner": affine([0, 0, 0], 99),
        "guard.successor": affine(np.zeros(7)),
    }
    for path, part in parts.items():
        plan = changed(plan, f"loops.0.{path}", part)
    state = flight.start(decode_plan(encode_plan(plan)))
    reports = [flight.step(state, tick(period, (1, 0))) for period in (0, 1, 2, 4, 5)]
    assert [one.outer for one in reports] == [(0,), (-1,), (-1.5,), (0,), (-1,)]
    assert [one.armed for one in reports] == [0, 1, 1, 0, 1]


def test_the_inner_barrier_can_test_the_clipped_command_that_is_proposed():
    plan = changed(make_plan(tests_command=True), "loops.0.guard.inner", affine([0, 0, 12]))
    state = flying(plan)
    reports = [flight.step(state, tick(*one)) for one in ((2, (-0.125, 0)), (3, (-0.5, 0)))]
    assert [(one.inner, one.driver) for one in reports] == [
        ((6,), Driver.NETWORK),
        ((12,), Driver.FALLBACK),
    ]
    state = flying(changed(plan, "loops.0.network.graph", affine([3e38, 0], -2e38)))
    report = flight.step(state, tick(2, (-1, 0)))
    assert math.isnan(report.inner[0]) and report.driver == Driver.FALLBACK


def test_a_policy_sees_states_commands_speeds_setpoint_and_its_last_action():
    plan = make_plan(setpoint=(Signal("goal"),), policy=affine([1, 2, 4, 1 / 256, 16, 0.5]))
    plan = changed(plan, "loops.0.network", Controller(affine([1]), within(1000)))
    state = flight.start(decode_plan(encode_plan(plan)))

    def action(period, goal=1):
        sample = tick(period, (1, 1, goal), speed=300, command=USE_FALLBACK)
        return flight.step(state, sample).proposed[0]

    first = 1 + 2 + 256 / 256 + 16
    assert [action(0), action(1), action(3)] == [first, first - 4 + first / 2, first]
    assert math.isnan(action(4, goal=3e38))
    assert action(5) == first - 4
