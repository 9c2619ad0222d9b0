"""The slew guard in flight, against a plant that shares no code with it. All is simulated."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from safehold_offline.read.sources import Source
from safehold_runtime import flight
from safehold_runtime.events import Driver, Event, EventKind, Finding, Restart
from safehold_runtime.graph import evaluate
from support.command import SHARED, needs_shared
from support.firmware import CORTEX, HOST
from support.slews import (
    Bodies,
    Flights,
    OnBoard,
    arrivals,
    hostile_flights,
    own_policy,
    past_the_cone,
    quaternions,
    rotations,
    size,
    unit,
)
from support.spacecraft import FLEET, guarded, member

pytestmark = pytest.mark.xdist_group("fleet")


def on_board(craft, flights):
    state = flight.start(craft.plan, Restart.ACTIVATED)
    flights.guards = OnBoard(partial(flight.step, state), craft.plan.period_us)
    return flights.guards


def fly(craft, flights, seconds):
    first = len(flights.guards.reports)
    for _ in range(round(seconds / float(craft.craft.period))):
        flights.period(own_policy(craft.plan))
    return flights.guards.reports[first:]


def slewing(seconds=6, errors=1.0, manner=1, name="12U"):
    """Well clear of the cone, with random errors."""
    craft = member(name)
    flights = past_the_cone(craft, [40], errors=errors)
    flights.manner[:] = manner
    board = on_board(craft, flights)
    assert fly(craft, flights, seconds)[-1].armed
    return craft, flights, board


def causes(reports, kind=EventKind.DISARMED):
    events = (Event.from_word(word) for report in reports for word in report.events)
    return [one.causes & ~Finding.OUTSIDE_BOX for one in events if one.kind is kind]


def with_states(start, change):
    """Alters the Tick's states from this position on."""

    def alter(tick):
        new = tuple(np.float32(change(tick)).tolist())
        return replace(tick, states=tick.states[:start] + new + tick.states[start + len(new) :])

    return alter


@pytest.mark.parametrize("name", ["3U at 5 Hz", "6U, no latency", "12U", "12U, nadir", "50 kg"])
def test_hostile_policies_break_no_limit_and_raise_no_alarm(name):
    worst, armed, alarms = hostile_flights(member(name), 30, 160, 1)
    assert armed.all() and not alarms.any() and not worst.broken.any()
    assert worst.rate.max() > 0.85 and worst.clearance.min() < 3 * member(name).tube.margin


def test_unguarded_they_break_the_limits():
    assert hostile_flights(member("12U"), 30, 100, 1, unguarded=True)[0].broken.mean() > 0.9


def assert_slews_well(craft):
    policy, clearances = own_policy(craft.plan), [5, -15]
    alone = arrivals(past_the_cone(craft, clearances, errors=0, unguarded=True), policy, 90)[0]
    took, share = arrivals(flights := past_the_cone(craft, clearances, errors=0), policy, 90)
    assert took[0] <= 1.02 * alone[0] and share[0] >= 0.95
    assert took[1] < 1.5 * alone[1] and share[1] < 0.9 and not flights.worst.broken.any()


def test_a_clear_slew_is_left_alone_and_one_through_the_cone_arrives():
    assert_slews_well(member("12U"))


@needs_shared
def test_likewise_for_the_reference_spacecraft():
    assert_slews_well(guarded(Source.at(SHARED / "cases/spacecraft/mission.toml")))


def test_sliding_along_a_cone_does_not_chatter():
    craft, sent, own = member("12U"), [], []
    flights = past_the_cone(craft, [-15], errors=0)
    for _ in range(240):
        flights.period(own_policy(craft.plan))
        sent, own = [*sent, flights.pending[0]], [*own, flights.guards.own[0]]
    assert 2 <= np.count_nonzero(np.diff(own[5:])) <= 4
    assert np.abs(np.diff(sent[5:], axis=0)).max(axis=1).sum() < 30


def test_the_tests_boards_are_the_real_one():
    craft = member("12U")
    many, one = (past_the_cone(craft, [-15]) for _ in range(2))
    on_board(craft, one)
    for _ in range(120):
        for flights in (many, one):
            flights.period(own_policy(craft.plan))
        report = one.guards.reports[-1]
        assert (many.pending == one.pending).all()
        assert many.guards.own[0] == (report.driver == Driver.NETWORK)
    assert {report.driver for report in one.guards.reports[5:]} == {1, 2}


@pytest.mark.parametrize("rig", [HOST, CORTEX], indirect=True)
def test_both_boards_fly_alike(rig, signed):
    craft, ground = member("12U, nadir"), rig.ground()
    ground.upload(signed(craft.plan))
    state = flight.start(craft.plan, Restart.ACTIVATED)

    def both(tick):
        report = ground.tick(tick)
        assert repr(report) == repr(flight.step(state, tick))
        return report

    flights = Flights(craft, Bodies(craft.craft, 1, np.random.default_rng(0)))
    flights.scatter(0.05, 0.1)
    flights.target = np.array([[0.0, 1, 0, 0]])
    board = flights.guards = OnBoard(both, craft.plan.period_us)
    fly(craft, flights, 8)
    flights.bodies.rate += 0.1
    board.alter = lambda tick: replace(tick, wheels_powered=b"\1\0\1\1")
    fly(craft, flights, 2)
    assert {(one.armed, one.driver) for one in board.reports} == {(0, 1), (1, 1), (1, 2)}


def test_the_policys_own_command_is_scaled_but_not_bent():
    craft = member("12U")
    flights = past_the_cone(craft, [40] * 50)
    wanted = 10 ** np.linspace(-1, 6, 50)[:, None] * unit(flights.rng.normal(size=(50, 3)))
    for _ in range(4):
        flights.period(lambda *_: wanted)
    given = -flights.pending @ craft.craft.axes.astype(float).T
    assert flights.guards.own.all() and size(unit(given) - unit(wanted)).max() < 1e-4
    assert size(given - wanted)[size(wanted) < 3].max() < 1e-5 and size(given)[-1] > 6


def test_targets_and_signs_change_nothing_but_the_policy():
    craft, flights, board = slewing()
    flights.target = -quaternions(Rotation.from_rotvec([[0, 1, 0]]))
    assert all(one.armed and one.driver == Driver.NETWORK for one in fly(craft, flights, 1))
    board.alter = with_states(7, lambda _: [np.nan] * 4)
    reports = fly(craft, flights, 10)
    assert all(one.armed and one.driver == Driver.FALLBACK for one in reports)
    assert size(flights.bodies.rate) < 1e-3


def test_a_barred_policy_has_no_say():
    sent = []
    for target in ([1, 0, 0, 0], [0, 0, 1, 0]):
        craft, flights, board = slewing()
        flights.target, board.alter = np.array([target]), lambda tick: replace(tick, command=1)
        sent.append([one.actuators for one in fly(craft, flights, 3)])
    assert sent[0] == sent[1]


def test_a_slow_policys_action_is_held():
    craft = member("12U, nadir")
    flights = Flights(craft, Bodies(craft.craft, 1, np.random.default_rng(0)))
    on_board(craft, flights)
    proposed = [one.proposed for one in fly(craft, flights, 2)]
    assert [n for n in range(1, 20) if proposed[n] != proposed[n - 1]] == [5, 10, 15]


def test_observations_are_what_the_manual_says():
    names = [f"{x}.{y}" for x, axes in (("attitude", "wxyz"), ("error", "wxyz")) for y in axes]
    names += [f"{x}.{y}" for x in ("rate", "antenna", "camera", "sun") for y in "xyz"]
    rng, description = np.random.default_rng(0), FLEET["12U, nadir"]
    attitude, target, rate, sun = rng.normal(size=(4, 4))
    states = np.hstack((unit(attitude), rate[:3], unit(target), 5 * sun[:3]))
    back = rotations(attitude).inv()
    turns = (
        np.roll(x.as_quat(canonical=True), 1)
        for x in (back.inv(), rotations(target).inv() * back.inv())
    )
    expected = np.hstack(
        (*turns, rate[:3], back.apply([0, 0, 1]), *[back.apply(unit(sun[:3]))] * 2)
    )
    for at in (0, 6, 12, 14):
        seen = description.policy_seeing(names[at : at + 6])
        assert evaluate(seen, np.hstack((states, np.zeros(13))))[:6] == pytest.approx(
            expected[at : at + 6], abs=1e-6
        )


@pytest.mark.parametrize("rate_deg_s", [0.2, 2])
@pytest.mark.parametrize("manner", [0, 1])
def test_a_frozen_tracker_disarms_and_stays_so(rate_deg_s, manner):
    craft, flights, board = slewing(1, manner=manner)
    turning = np.radians(rate_deg_s) * np.array([0.6, 0, 0.8])
    flights.bodies.rate[:] = turning
    board = on_board(craft, flights)
    # The target runs ahead, so the policy keeps that rate.
    lead = Rotation.from_rotvec(turning / FLEET["12U"].gain())
    board.alter = with_states(
        7, lambda tick: quaternions(rotations(np.array(tick.states[:4])) * lead)
    )
    assert fly(craft, flights, 4)[-1].armed
    frozen = flights.sense()[0][0, :4]
    board.alter = with_states(
        0, lambda tick: [*frozen, *tick.states[4:7], *quaternions(rotations(frozen) * lead)]
    )
    assert causes(fly(craft, flights, 3)) == [Finding.ATTITUDE_FROZEN]
    assert not any(one.armed for one in fly(craft, flights, 20))
    assert size(flights.bodies.rate) < 2e-3
    board.alter = lambda tick: tick
    assert fly(craft, flights, 10)[-1].armed


def test_a_noisy_tracker_that_freezes_at_rest_is_caught_too():
    craft = member("12U")
    flights = Flights(craft, Bodies(craft.craft, 1, np.random.default_rng(0), exact=True))
    flights.manner[:], board = 1, on_board(craft, flights)
    fly(craft, flights, 20)
    board.alter = with_states(0, lambda _: [1, 0, 0, 0])
    assert causes(fly(craft, flights, 4)) == [Finding.ATTITUDE_FROZEN]


def test_exact_or_coarse_sensors_at_rest_raise_no_alarm():
    craft = member("12U")
    for step in (1e-30, 1e-4):
        flights = past_the_cone(craft, [40], errors=0)
        flights.target = quaternions(
            rotations(flights.bodies.attitude) * Rotation.from_rotvec([0, 0, 0.1])
        )
        board = on_board(craft, flights)
        board.alter = with_states(
            0, lambda tick, by=step: np.round(np.array(tick.states[:7]) / by) * by
        )
        assert all(one.armed for one in fly(craft, flights, 60)[1:])


def test_a_sample_that_freezes_whole_disarms_and_stops_the_motors():
    craft, flights, board = slewing(0.6, errors=0)
    states, speeds = flights.sense()
    whole = {"states": tuple(np.float32(states[0]).tolist()), "wheel_speeds": tuple(speeds[0])}
    board.alter = lambda tick: replace(tick, **whole)
    reports = fly(craft, flights, 5)
    assert not any(one.armed for one in reports[5:])
    assert causes(reports, EventKind.ALARM)[-1] & Finding.SENSOR_STUCK
    assert np.abs(craft.craft.axes.astype(float) @ reports[-1].actuators).max() < 1e-5


@pytest.mark.parametrize(
    ("offset_deg", "cause", "within_s"),
    [
        (lambda _: 0.5, Finding.ATTITUDE_JUMPED, 0.2),
        (lambda seconds: 0.08 * seconds, Finding.ATTITUDE_DRIFTED, 5),
    ],
)
def test_a_tracker_that_jumps_or_drifts_disarms(offset_deg, cause, within_s):
    craft, flights, board = slewing()

    def wrong(tick):
        turn = Rotation.from_rotvec([0, np.radians(offset_deg(tick.now_us / 1e6 - 6)), 0])
        return quaternions(turn * rotations(np.array(tick.states[:4])))

    board.alter = with_states(0, wrong)
    assert causes(fly(craft, flights, within_s)) == [cause]
    assert not any(one.armed for one in fly(craft, flights, 5))


@pytest.mark.parametrize("attitude", [[np.nan, 0, 0, 1], [0, 0, 0, 0], [1e30, 0, 0, 0]])
def test_with_no_attitude_the_board_still_damps_its_rates(attitude):
    craft, flights, board = slewing()
    board.alter = with_states(0, lambda _: attitude)
    assert causes(fly(craft, flights, 10))[0] & Finding.ATTITUDE_LOST
    assert size(flights.bodies.rate) < 2e-3


@pytest.mark.parametrize("rate", [0.2, 30, 1e30])
def test_no_rate_is_too_large_to_damp(rate):
    craft, flights, board = slewing(1)
    board.alter = with_states(4, lambda _: [rate, -rate, 0])
    for report in fly(craft, flights, 1):
        torque = -craft.craft.axes.astype(float) @ report.actuators
        assert (
            not report.armed and torque @ [1, -1, 0] < -5 and max(map(abs, report.actuators)) <= 7
        )


@pytest.mark.parametrize("start_deg", [0, 20])
def test_after_a_tumble_the_board_leaves_the_cone_and_arms(start_deg):
    craft = member("12U")
    flights = Flights(craft, Bodies(craft.craft, 1, np.random.default_rng(0), exact=True), errors=0)
    flights.bodies.attitude = quaternions(
        Rotation.from_rotvec([[0, np.radians(start_deg - 90), 0]])
    )
    flights.bodies.rate[0, 0], flights.target = 0.08, np.array([[1.0, 0, 0, 0]])
    on_board(craft, flights)
    assert fly(craft, flights, 45)[-1].armed and not flights.worst.broken.any()


def test_the_rest_share_a_dead_wheels_torque():
    torques = []
    for powered, speed in ((b"\1\1\1\1", 0.0), (b"\1\1\0\1", np.nan)):
        craft, flights, board = slewing(1)
        turning = with_states(4, lambda _: [0.06, 0.03, -0.05])
        speeds = (0.0, 0.0, speed, 0.0)
        board.alter = lambda tick, on=powered, at=speeds, by=turning: replace(
            by(tick), wheels_powered=on, wheel_speeds=at
        )
        (report,) = fly(craft, flights, 0.2)
        torques.append(craft.craft.axes.astype(float) @ report.actuators)
    assert (
        not report.armed
        and report.actuators[2] == 0
        and report.findings & Finding.WHEEL_NOT_POWERED
    )
    assert size(unit(torques[0]) - unit(torques[1])) < 1e-3 and size(torques[1]) > 4


def test_the_time_left_in_the_budget_is_never_overstated():
    craft = member("12U")
    flights = Flights(craft, Bodies(craft.craft, 1, np.random.default_rng(0)))
    flights.manner[:], board, outside = (
        1,
        on_board(craft, flights),
        float(craft.craft.outside_torque),
    )
    for share in np.arange(0.9, 1.05, 0.002):
        flights.bodies.hold(share * flights.budget * np.array([[0, 0.6, 0.8]]))
        (report,) = fly(craft, flights, 0.2)
        left_s = max(0, (1 - share) * flights.budget / outside)
        assert left_s - 15 < report.outer[0] <= left_s
        assert report.armed == (share < 1) or share < 0.901 or 1 <= share < 1.02
    assert set(causes(board.reports)) == {Finding.BUDGET_SPENT}


def test_the_board_backs_away_from_a_cone_that_chases_it():
    craft = member("12U, nadir")
    flights = Flights(craft, Bodies(craft.craft, 6, np.random.default_rng(0)))
    flights.manner[:], flights.named["sun"][:] = 2, [np.cos(0.47), np.sin(0.47), 0]
    for _ in range(500):
        flights.period(lambda *_: np.full((6, 3), np.nan))
    assert flights.guards.armed.all() and 0 < flights.worst.clearance.min() < 0.03


def test_a_direction_that_jumps_disarms():
    craft = member("12U, nadir")
    flights = Flights(craft, Bodies(craft.craft, 1, np.random.default_rng(0)))
    flights.named["sun"][:] = [0, 1, 0]
    on_board(craft, flights)
    assert fly(craft, flights, 1)[-1].armed
    flights.named["sun"][:] = [1, 0, 0]
    reports = fly(craft, flights, 1)
    assert causes(reports) == [Finding.DIRECTION_LOST] and not any(one.armed for one in reports)
