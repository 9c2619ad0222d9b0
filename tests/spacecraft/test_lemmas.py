"""Each lemma of docs/slew-guard.md alone: its left side is driven as high as its hypotheses allow.

Flying cannot show a bound to be a little too small. Each attack must also come near its bound, or
it would prove nothing.
"""

import numpy as np
import pytest
from scipy.linalg import sqrtm
from scipy.spatial.transform import Rotation

from safehold_offline.check.spacecraft.guard import slew_shield
from safehold_offline.check.spacecraft.quaternions import truncation
from safehold_offline.check.spacecraft.recovery import Recovery
from safehold_offline.spacecraft.floats import in_floats
from support.slews import (
    FALLBACK,
    POLICY,
    Bodies,
    Flights,
    Guards,
    angle,
    each_wheel,
    quaternions,
    rotations,
    size,
    times,
    unit,
)
from support.spacecraft import member

pytestmark = pytest.mark.xdist_group("fleet")


@pytest.fixture(scope="module", params=["12U", "12U, nadir"])
def guarded(request):
    return member(request.param)


@pytest.fixture(scope="module")
def tube(guarded):
    return in_floats(guarded.tube)


def greatest(function, vectors, rounds=60):
    """By evolution, over so many vectors in the unit ball."""
    rng = np.random.default_rng(0)
    best, height = unit(rng.normal(size=(vectors, 1, 3))), -np.inf
    for spread in np.geomspace(1, 0.03, rounds):
        moved = rng.random((vectors, 300, 1)) < 0.3
        tries = best + spread * moved * rng.normal(size=(vectors, 300, 3))
        tries /= np.maximum(size(tries), 1)[..., None]
        heights = function(*tries)
        if heights.max() > height:
            best, height = tries[:, [heights.argmax()]], heights.max()
    return height


def assert_tight(found, bound, share):
    assert share * bound < found <= bound


def true_body(craft, turn, signs, skews):
    """The locked inertia, the body's own, and the wheels' axes."""
    root, spins = sqrtm(np.array(craft.inertia)), each_wheel(craft, "inertia")
    frame = Rotation.from_rotvec(4 * turn).as_matrix()
    scales = 1 + craft.inertia_error * np.clip(3 * signs, -1, 1)[:, None]
    locked = root @ (frame * scales) @ frame.transpose(0, 2, 1) @ root
    pairs = zip(craft.wheels, skews, strict=True)
    axes = np.stack(
        [Rotation.from_rotvec(x.alignment_error * by).apply(x.axis) for x, by in pairs], -1
    )
    return locked, locked - axes * spins @ axes.transpose(0, 2, 1), axes


def by_wheel(craft, key, one, other):
    return (
        each_wheel(craft, key) * np.clip(3 * np.hstack((one, other)), -1, 1)[:, : len(craft.wheels)]
    )


def estimate_error(craft, body, rate, speeds, noise, *tachometers):
    """The momentum as the board reckons it, less the true one."""
    (locked, _, axes), spins = body, each_wheel(craft, "inertia")
    read = speeds + by_wheel(craft, "speed_error", *tachometers)
    nominal = np.array([wheel.axis for wheel in craft.wheels])
    reckoned = (rate + craft.rate_error * noise) @ craft.inertia + read * spins @ nominal
    return reckoned - times(locked, rate) - times(axes, spins * speeds)


def test_momentum(tube):
    craft, geometry = tube.craft, tube.geometry

    def error(turn, signs, rate, noise, a, b, c, d, *skews):
        body, speeds = true_body(craft, turn, signs, skews), by_wheel(craft, "max_speed", a, b)
        return size(estimate_error(craft, body, craft.rate_limit * rate, speeds, noise, c, d))

    bound = geometry.momentum_error + geometry.momentum_slope * craft.rate_limit
    assert_tight(greatest(error, 12), bound, 0.9)


@pytest.mark.parametrize("share", [1, 0.1])
def test_coupling(tube, share):
    craft, geometry, most = tube.craft, tube.geometry, share * tube.acceleration
    nominal = np.array([wheel.axis for wheel in craft.wheels])

    def miss(turn, signs, rate, held, command, missed, noise, outside, frame, a, b, c, d, *skews):
        """At the end of the command's period, when all that the board knew is oldest."""
        body = _, inertia, axes = true_body(craft, turn, signs, skews)
        rate, command, outside = (
            craft.rate_limit * rate,
            most * command,
            craft.outside_torque * outside,
        )
        moved = (
            craft.period * command
            + (craft.period * tube.miss(most) + craft.latency * tube.worst_miss) * missed
        )
        predicted = rate - moved + craft.rate_error * noise
        speeds = np.zeros((len(rate), len(nominal)))
        error = estimate_error(craft, body, rate, speeds, noise, a, b)
        reckoned = tube.estimate * held
        momentum = reckoned - error
        momentum += tube.span * (outside - np.cross(rate, momentum))
        motors = (
            -(command @ geometry.inertia + np.cross(predicted, reckoned)) @ geometry.allocation.T
        )
        on_wheels = motors + by_wheel(craft, "torque_error", c, d)
        torque = outside - times(axes, on_wheels) - np.cross(rate, momentum)
        turning = np.cross(rate, geometry.frame_rate * frame)
        return size(np.linalg.solve(inertia, torque[..., None])[..., 0] + turning - command)

    assert_tight(greatest(miss, 17, 120), tube.miss(most), 0.55)


def turned_by(rate_at, seconds, steps=40):
    turn = Rotation.identity(len(rate_at(0)))
    for time in (np.arange(steps) + 0.5) * seconds / steps:
        turn = turn * Rotation.from_rotvec(rate_at(time) * seconds / steps)
    return turn


def test_prediction(tube):
    craft, late = tube.craft, tube.craft.latency

    def error(rate, pending, missed, noise, tilt):
        rate, pending = craft.rate_limit * rate, tube.acceleration * pending
        truth = turned_by(lambda t: rate + t * (pending + tube.worst_miss * missed), late, 8)
        read = rate + craft.rate_error * noise
        step = Rotation.from_rotvec(late * read + late**2 / 2 * pending)
        return (truth.inv() * Rotation.from_rotvec(craft.attitude_error * tilt) * step).magnitude()

    assert_tight(greatest(error, 5, 30), tube.start_error, 0.97)


def test_turn():
    turns = np.linspace(0.05, 1, 50)
    series = 1 - turns**2 / 8, turns / 2 * (1 - turns**2 / 24)
    missed = np.hypot(series[0] - np.cos(turns / 2), series[1] - np.sin(turns / 2))
    assert_tight((missed / truncation(turns)).max(), 1, 0.75)


def armed_guards(guarded, attitudes, rates, end_rates):
    """With this latch, and no command on its way."""
    guards = Guards(guarded.plan.shield, len(rates), len(guarded.craft.wheels))
    own = len(guarded.plan.shield.carried)
    guards.memory[:, own : own + 10], guards.memory[:, own + 14] = (
        np.hstack((attitudes, rates, end_rates)),
        1,
    )
    return guards, own


def arc_of(tube, rates):
    return size(rates) * (
        size(rates) * tube.craft.period / tube.design.braking / 2 + 1.5 * tube.craft.period
    )


def test_reference():
    guarded, rng = member("12U"), np.random.default_rng(0)
    tube, start = in_floats(guarded.tube), Rotation.random(200, rng)
    end_rates = (
        tube.top_rate * unit(rng.normal(size=(200, 3))) * np.minimum(1, 2 * rng.random((200, 1)))
    )
    rates = end_rates - tube.craft.period * tube.acceleration * unit(rng.normal(size=(200, 3)))
    guards, own = armed_guards(guarded, quaternions(start), rates, end_rates)
    nothing, worst = np.zeros((200, 11)), 0
    for _ in range(tube.braking_periods + 2):
        before = guards.memory.copy()
        values = guards.values(nothing, np.zeros((200, 4)), np.zeros((200, 1, 3)))[:, 0]
        guards.memory[:, own:] = values[:, guarded.plan.shield.drive.outcomes[FALLBACK]]
        gone = (start.inv() * rotations(guards.memory[:, own : own + 4].astype(float))).as_rotvec()
        along = np.clip((gone * unit(end_rates)).sum(axis=1), 0, arc_of(tube, end_rates))
        nearest = Rotation.from_rotvec(along[:, None] * unit(end_rates))
        worst = max(worst, (nearest.inv() * Rotation.from_rotvec(gone)).magnitude().max())
    assert_tight(worst, tube.off_arc, 0.9)
    assert (guards.memory[:, own : own + 10] == before[:, own : own + 10]).all()
    assert not guards.memory[:, own + 4 : own + 10].any()


def test_arc(guarded, tube):
    """On the graph that flies, from many states near a cone, with the arc walked point by point."""
    rng, craft, count = np.random.default_rng(0), tube.craft, 6000
    flights = Flights(guarded, Bodies(guarded.craft, count, rng, exact=True), errors=0)
    flights.scatter(0, 0.25)
    flights.bodies.rate = (
        craft.rate_limit * unit(rng.normal(size=(count, 3))) * rng.random((count, 1))
    )
    guards, _ = armed_guards(guarded, flights.bodies.attitude, *np.zeros((2, count, 3)))
    values = guards.values(*flights.sense(), 5 * rng.normal(size=(count, 1, 3)))[:, 0].astype(float)
    drive = guarded.plan.shield.drive
    passed, latch = values[:, drive.tests[1]] <= 0, values[:, drive.outcomes[POLICY]]
    start, rates = rotations(latch[passed, :4]), latch[passed, 7:10]
    assert size(rates).max() <= tube.top_rate and 0.2 < passed.mean() < 0.95
    least = np.inf
    for share in np.linspace(0, 1, 60):
        at = start * Rotation.from_rotvec(share * arc_of(tube, rates)[:, None] * unit(rates))
        for cone in craft.cones:
            apart = angle(at.apply(cone.axis), flights.avoided(cone)[passed])
            least = min(least, apart.min() - tube.angle_kept(cone))
    assert 0 < least < tube.margin / 20


def test_slip(tube):
    craft, design, moment = tube.craft, tube.design, 1e-5

    def slip(error, rate, lag, push):
        """At the period's end, where the coning is greatest."""
        rate, lag, push = craft.rate_limit * rate, design.lag * lag, tube.acceleration * push
        now = rate - lag
        first = now - craft.period * push

        def reference(t):
            return Rotation.from_rotvec(t * first + t * t / 2 * push)

        body = reference(craft.period) * Rotation.from_rotvec(design.error * error)
        ends = (
            reference(craft.period + t).inv() * body * Rotation.from_rotvec(t * rate)
            for t in (-moment, moment)
        )
        before, after = (2 * one.as_quat(canonical=True)[:, :3] for one in ends)
        return size((after - before) / (2 * moment) - lag) * (size(first) <= tube.fastest)

    assert_tight(greatest(slip, 4), tube.slip, 0.85)


def test_error_loop(tube):
    """One axis, in fine steps, with each input at its bound and of the worst sign."""
    craft, design, fine = tube.craft, tube.design, 20
    period, periods, seen = (
        craft.period,
        2 * int(design.horizon),
        round(fine * (1 - craft.latency / craft.period)),
    )
    first_error, first_lag, first_miss, miss, slip, noise = tube.causes
    # A column for each input: the first two errors; then each period's misses, slip and noise.
    error, lag, feedback = np.zeros((3, 2 + periods * (fine + 2)))
    error[0], lag[1], worst = first_error, first_lag, []
    for number in range(periods):
        worst.append([np.abs(one).sum() for one in (error, lag, feedback)])
        at, step = 2 + number * (fine + 2), period / fine
        for part in range(fine + 1):
            if part == seen:
                predicted = lag + craft.latency * feedback
            if part < fine:
                push = feedback.copy()
                push[at + part] += miss if number else first_miss
                error, lag = error + step * lag + step**2 / 2 * push, lag + step * push
        error[at + fine] += period * slip
        feedback = -design.kp * error - design.kd * predicted
        feedback[at + fine + 1] += noise
    worst, known = np.array(worst), len(tube.early)
    assert (worst[:known] <= tube.early * (1 + 1e-9)).all() and (worst[known:] <= tube.late).all()
    assert (
        worst.max(axis=0) > 0.97 * np.array([design.sampled_error, design.lag, design.feedback])
    ).all()


def test_between_samples(tube):
    design, period = tube.design, tube.craft.period
    time, push = np.linspace(0, period, 101), design.feedback + tube.worst_miss
    strays = [
        push * time * (period - time) / 2
        + 2 * tube.slip * np.minimum(time * (period - turn), turn * (period - time)) / period
        for turn in time
    ]
    assert_tight(np.max(strays), tube.between - design.sampled_error, 0.95)


def test_wheels(tube):
    craft, geometry, design = tube.craft, tube.geometry, tube.design
    spins = each_wheel(craft, "inertia")

    def speed(turn, signs, rate, held, null, *skews):
        _, inertia, axes = true_body(craft, turn, signs, skews)
        rate, idle = craft.rate_limit * rate, design.null_most * null[:, :1] @ geometry.null_basis.T
        rest = tube.momentum * held - times(inertia, rate) - times(axes, idle)
        stored = (
            idle
            + np.linalg.solve(axes @ geometry.allocation, rest[..., None])[..., 0]
            @ geometry.allocation.T
        )
        return np.abs(stored / spins - times(axes.transpose(0, 2, 1), rate)).max(axis=1)

    assert_tight(greatest(speed, 9, 100), craft.wheels[0].max_speed, 0.9)


def test_null_momentum(guarded, tube):
    """Friction fills the null space with all its might, from the least level that is claimed."""
    craft, rng, level = tube.craft, np.random.default_rng(0), tube.design.recovery_null
    bodies, idle = Bodies(guarded.craft, 1, rng, exact=True), tube.geometry.null_basis[:, 0]
    flights, bodies.stored = Flights(guarded, bodies, errors=0), level * idle[None]
    pending, friction, seen = (
        np.zeros((1, 4)),
        each_wheel(craft, "torque_error") * np.sign(idle),
        [],
    )
    flights.scatter(0.1, 3)
    for number in range(60):
        states, speeds = flights.sense()
        sent = flights.guards.step(states, speeds - 0.4 * np.sign(idle), np.zeros((1, 3))) / 1000
        bodies.advance(craft.latency, (pending if number else sent) + friction, 0)
        bodies.advance(craft.period - craft.latency, (pending := sent) + friction, 0)
        seen.append(bodies.stored[0] @ idle)
    assert max(seen) < level and seen[-1] > 0.25 * level


def test_gyro(guarded, tube):
    """Friction and outside torque change sign in mid-period, unseen by the trapezoid rule."""
    craft, geometry, watched = tube.craft, tube.geometry, tube.watched
    period, late = craft.period, craft.latency

    def error(turn, signs, rate, held, old, new, noise, outside, a, b, *skews):
        bodies = Bodies(guarded.craft, len(turn), np.random.default_rng(0))
        _, bodies.inertia, bodies.axes = true_body(craft, turn, signs, skews)
        bodies.inverse, bodies.rate = np.linalg.inv(bodies.inertia), 0.8 * craft.rate_limit * rate
        bodies.hold(tube.momentum * held)
        old, new = (watched.commanded * one for one in (old, new))
        ends = [bodies.rate - bodies.frame_rate]
        for time in (np.arange(10) + 0.5) * period / 10:
            motors = -(old if time < late else new) @ geometry.inertia @ geometry.allocation.T
            side = np.sign(period / 2 - time)
            friction = side * by_wheel(craft, "torque_error", a, b)
            bodies.advance(period / 10, motors + friction, side * craft.outside_torque * outside)
        truth = rotations(bodies.attitude)
        ends.append(bodies.rate - truth.inv().apply(bodies.frame_rate))
        step = period * (sum(ends) / 2 + craft.rate_error * noise) + late * (period - late) / 2 * (
            old - new
        )
        return (
            (Rotation.from_rotvec(step).inv() * truth).magnitude()
            / 2
            * (size(bodies.rate) < craft.rate_limit)
        )

    assert_tight(greatest(error, 14, 25), watched.step, 0.6)


def test_short_and_long_span(tube):
    """The gyro errs one way for good, the readings with it, and then the last one the other way."""
    watched, design, error = tube.watched, tube.design.watch, 0.0
    assert_tight(2 * watched.noise + 50 * watched.step, design.tolerance + 50 * design.growth, 0.99)
    for _ in range(3000):
        error += watched.step
        error += design.pull * (watched.noise - error)
    assert_tight(error + watched.step + watched.noise, design.drift, 0.95)


def test_stuck(tube):
    """The rate crosses all of its noise unseen, while the disturbance cancels the torque sent."""
    craft, design, impulse = tube.craft, tube.design.watch, 0.0
    for _ in range(3000):
        impulse = (1 - design.leak) * impulse + tube.watched.unexplained
    crossing = (
        2 * craft.rate_error * np.linalg.eigvalsh(craft.inertia)[-1] * (1 + craft.inertia_error)
    )
    assert_tight(impulse + crossing, design.impulse, 0.99)


def test_recovery(guarded, tube):
    rng, craft, design, count = np.random.default_rng(0), tube.craft, tube.design, 200
    flights = Flights(guarded, Bodies(guarded.craft, count, rng))
    flights.scatter(1, 3) if len(craft.cones) == 1 else flights.scatter(0.6, 3)
    flights.bodies.rate = design.recovery_rate * unit(rng.normal(size=(count, 3)))
    flights.bodies.hold(0.98 * flights.budget * unit(rng.normal(size=(count, 3))))
    seconds, armed = float(Recovery(guarded.tube).seconds), np.full(count, np.inf)
    for number in range(int(seconds / craft.period) + 1):
        flights.period(lambda *_: np.zeros((count, 3)))
        armed = np.minimum(armed, np.where(flights.guards.armed, number * craft.period, np.inf))
    assert_tight(armed.max(), seconds, 0.3)
    assert not flights.worst.broken.any()


def test_the_graph_is_the_same_each_time(guarded):
    again = slew_shield(guarded.craft, guarded.tube.design)[0].graph
    assert again.nodes == guarded.plan.shield.graph.nodes
