"""Many simulated spacecraft at once, with every error at its bound, under a slew guard's graph.

The plant here shares no code with the checker or the bench. Arrays have a row for each run.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import sqrtm
from scipy.spatial.transform import Rotation

from safehold_runtime.functions import clip
from safehold_runtime.graph import evaluate
from safehold_runtime.link import Tick

SUBSTEPS = 3  # for each command in a period
POLICY, FALLBACK, RECOVERY = range(3)


def unit(x):
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-300)


def size(x):
    return np.linalg.norm(x, axis=-1)


def times(matrices, vectors):
    return (matrices @ vectors[..., None])[..., 0]


def rotations(q):
    return Rotation.from_quat(q[..., [1, 2, 3, 0]])


def quaternions(turns):
    return turns.as_quat()[..., [3, 0, 1, 2]]


def angle(a, b):
    return np.arctan2(size(np.cross(a, b)), (a * b).sum(axis=-1))


def each_wheel(craft, key):
    return np.array([float(getattr(wheel, key)) for wheel in craft.wheels])


class Bodies:
    """Rigid bodies with wheels. Each has an inertia and wheel axes at the edge of their range."""

    def __init__(self, craft, count, rng, *, exact=False):
        self.craft, self.count, self.rng = craft, count, rng
        self.spins, share = each_wheel(craft, "inertia"), 0 if exact else 1
        self.frame_rate = np.array(craft.orbit_rate, float)
        nominal = np.array([wheel.axis for wheel in craft.wheels], float)
        aside = unit(np.cross(nominal, rng.normal(size=(count, *nominal.shape))))
        skew = share * each_wheel(craft, "alignment_error")[:, None]
        self.axes = (nominal * np.cos(skew) + aside * np.sin(skew)).transpose(0, 2, 1)
        turn, root = Rotation.random(count, rng).as_matrix(), sqrtm(np.array(craft.inertia, float))
        scales = 1 + share * float(craft.inertia_error) * rng.choice([-1, 1], (count, 1, 3))
        self.locked = root @ (turn * scales) @ turn.transpose(0, 2, 1) @ root
        self.inertia = self.locked - self.axes * self.spins @ self.axes.transpose(0, 2, 1)
        self.inverse = np.linalg.inv(self.inertia)
        self.attitude = np.tile([1.0, 0, 0, 0], (count, 1))
        self.rate, self.stored = np.zeros((count, 3)), np.zeros((count, len(nominal)))

    @property
    def speeds(self):
        return self.stored / self.spins - times(self.axes.transpose(0, 2, 1), self.rate)

    @property
    def momentum(self):
        return times(self.inertia, self.rate) + times(self.axes, self.stored)

    def hold(self, momentum):
        """The wheels take whatever makes this the total."""
        self.stored = times(np.linalg.pinv(self.axes), momentum - times(self.inertia, self.rate))

    def advance(self, seconds, on_wheels, outside):
        """By Runge-Kutta, with torques in Nm."""

        def slope(x):
            q, w, h = x[:, :4], x[:, 4:7], x[:, 7:]
            momentum = times(self.inertia, w) + times(self.axes, h)
            torque = outside - times(self.axes, on_wheels) - np.cross(w, momentum)
            less, more = w - self.frame_rate, w + self.frame_rate
            turning = -(q[:, 1:] * less).sum(axis=1), q[:, :1] * less + np.cross(q[:, 1:], more)
            return np.column_stack(
                (turning[0] / 2, turning[1] / 2, times(self.inverse, torque), on_wheels)
            )

        x = np.hstack((self.attitude, self.rate, self.stored))
        a = slope(x)
        b = slope(x + seconds / 2 * a)
        c = slope(x + seconds / 2 * b)
        x = x + seconds / 6 * (a + 2 * b + 2 * c + slope(x + seconds * c))
        self.attitude, self.rate, self.stored = unit(x[:, :4]), x[:, 4:7], x[:, 7:]


class Guards:
    """A board for each run, under the default mode logic. A test compares it with a real one."""

    def __init__(self, shield, count, wheels):
        self.shield, self.wheels = shield, wheels
        self.memory = np.zeros((count, shield.remembered(wheels)), np.float32)
        self.armed, self.outcome, self.periods = np.zeros(count, bool), np.full(count, RECOVERY), 0
        self.alarms = np.zeros(count, int)

    def values(self, states, speeds, torques_mNm, rows=slice(None)):
        """`torques_mNm` may have several for each run, on its middle axis."""
        known = np.hstack((self.memory, states, speeds, np.ones((len(states), self.wheels + 1))))[
            rows
        ]
        known[:, -1], acted = self.periods > 0, np.isfinite(torques_mNm).all(axis=-1, keepdims=True)
        known = np.broadcast_to(known[:, None], (*torques_mNm.shape[:2], known.shape[1]))
        inputs = np.concatenate((known, np.where(acted, torques_mNm, 0), acted), axis=-1)
        ranges = self.shield.ranges
        return self.shield.graph.evaluate(
            clip(inputs.astype(np.float32), ranges.lower, ranges.upper)
        )

    def step(self, states, speeds, torque_mNm):
        """Returns the motors' torques in mNm."""
        shield, values = self.shield, self.values(states, speeds, torque_mNm[:, None])[:, 0]
        assert np.isfinite(values).all()
        arms, level, own = (values[:, shield.drive.tests] <= 0).T
        self.alarms = np.bitwise_or.reduce([(values[:, at] > 0) * x for at, x in shield.alarms])
        was, self.armed = self.armed, (self.armed | arms) & (self.alarms == 0)
        self.outcome = np.where(self.armed, np.where(was & level, POLICY, FALLBACK), RECOVERY)
        self.own = (self.outcome == POLICY) & own
        chosen = np.take_along_axis(values, np.array(shield.drive.outcomes)[self.outcome], axis=1)
        self.memory, self.periods = np.hstack((values[:, shield.carried], chosen)), self.periods + 1
        self.budget_s = values[:, shield.drive.readings[0]]
        return chosen[:, -self.wheels :].astype(float)


@dataclass
class Worst:
    """While armed. Each is a share of its limit, but for the angle by which a cone was cleared."""

    clearance: np.ndarray
    rate: np.ndarray
    speed: np.ndarray
    torque: np.ndarray

    @property
    def broken(self):
        shares = np.array([self.rate, self.speed])
        return ~((self.clearance > 0) & (shares < 1).all(axis=0) & (self.torque <= 1))


class Flights:
    """Each run's errors are steady, or random, or chosen at each period to do most harm."""

    def __init__(self, guarded, bodies, *, errors=1.0, unguarded=False):
        craft, count, rng = guarded.craft, bodies.count, bodies.rng
        self.craft, self.bodies, self.rng, self.errors = craft, bodies, rng, errors
        self.budget = float(craft.momentum_budget or guarded.tube.design.budget)
        self.guards = None if unguarded else Guards(guarded.plan.shield, count, len(craft.wheels))
        self.manner, self._steady = rng.integers(4, size=(count, 1)), {}
        self.named = {name: unit(rng.normal(size=(count, 3))) for name in craft.directions}
        self.target = bodies.attitude.copy()
        self.pending = np.zeros((count, len(craft.wheels)))
        self.worst = Worst(np.full(count, np.inf), *np.zeros((3, count)))
        self.allocation = np.linalg.pinv(craft.axes.astype(float))

    def avoided(self, cone):
        named = isinstance(cone.direction, str)
        fixed = self.named[cone.direction] if named else np.array([cone.direction], float)
        return np.broadcast_to(cone.side * fixed, (self.bodies.count, 3)).copy()

    def cones(self):
        """The clearance from the nearest, and the body axis about which a turn leads into it."""
        back = rotations(self.bodies.attitude).inv()
        pairs = [(np.array(x.axis, float), back.apply(self.avoided(x))) for x in self.craft.cones]
        gaps = np.array(
            [
                angle(*x) - float(cone.clearance)
                for x, cone in zip(pairs, self.craft.cones, strict=True)
            ]
        )
        inward = np.array([unit(np.cross(*pair)) for pair in pairs])
        return gaps.min(axis=0), inward[gaps.argmin(axis=0), np.arange(self.bodies.count)]

    def scatter(self, least, most):
        """Starts each run at a random attitude with such a clearance."""
        for _ in range(10_000):
            gap = self.cones()[0]
            if not (wrong := (gap < least) | (gap > most)).any():
                return
            self.bodies.attitude[wrong] = quaternions(Rotation.random(wrong.sum(), self.rng))
        raise AssertionError("there is no such attitude")

    def _error(self, name, harmful):
        """Steady, random, towards the cone, or along the rate."""
        random = self.rng.normal(size=harmful[0].shape)
        steady = self._steady.setdefault(name, random)
        return self.errors * np.choose(self.manner, (steady, random, *harmful))

    def _vector(self, name, bound, harmful):
        return float(bound) * self.errors * unit(self._error(name, harmful))

    def sense(self):
        craft, bodies = self.craft, self.bodies
        hiding = -self.cones()[1], -bodies.rate
        noise = Rotation.from_rotvec(self._vector("attitude", craft.attitude_error, hiding))
        attitude = quaternions(rotations(bodies.attitude) * noise)
        attitude *= np.where(self.manner == 1, self.rng.choice([-1, 1], self.manner.shape), 1)
        rate = bodies.rate + self._vector("rate", craft.rate_error, hiding)
        named = []
        for name, direction in self.named.items():
            cone = next(one for one in craft.cones if one.direction == name)
            away = np.cross(direction, self._error(name, (self._chasing(cone),) * 2))
            named.append(
                Rotation.from_rotvec(-float(cone.direction_error) * unit(away)).apply(direction)
            )
        errors = np.sign(self._error("speeds", (-bodies.speeds,) * 2))
        speeds = bodies.speeds + each_wheel(craft, "speed_error") * errors
        return np.hstack((attitude, rate, self.target, *named)), speeds

    def _chasing(self, cone):
        return cone.side * rotations(self.bodies.attitude).apply(np.array(cone.axis, float))

    def period(self, policy):
        """`policy(flights, states, speeds)` gives torques on the body in mNm, or NaN."""
        craft, bodies = self.craft, self.bodies
        states, speeds = self.sense()
        wanted, limits = policy(self, states, speeds), 1000 * each_wheel(craft, "max_torque")
        if self.guards:
            sent = self.guards.step(states, speeds, wanted)
        else:
            sent = -np.nan_to_num(wanted) @ self.allocation.T
            sent /= np.maximum(1, np.abs(sent / limits).max(axis=1, keepdims=True) * (1 + 1e-9))
        judged = self.guards.armed if self.guards else True
        self.worst.torque = np.maximum(self.worst.torque, np.abs(sent / limits).max(axis=1))
        late = float(craft.latency)
        for seconds, motors in ((late, self.pending), (float(craft.period) - late, sent)):
            harmful = self.cones()[1], bodies.rate
            against = [-times(bodies.axes.transpose(0, 2, 1), one) for one in harmful]
            friction = each_wheel(craft, "torque_error") * np.sign(self._error("friction", against))
            outside = self._vector("outside", craft.outside_torque, harmful)
            # Only so that the momentum budget lasts.
            filling = (outside * bodies.momentum).sum(axis=1) > 0
            outside[filling & (size(bodies.momentum) > 0.99 * self.budget)] *= -1
            for _ in range(SUBSTEPS if seconds else 0):
                bodies.advance(seconds / SUBSTEPS, motors / 1000 + friction, outside)
                self._move_directions(seconds / SUBSTEPS)
                self._note(judged)
        self.pending = sent

    def _move_directions(self, seconds):
        for name, direction in self.named.items():
            cone = next(one for one in self.craft.cones if one.direction == name)
            about = unit(
                np.cross(direction, self._error(f"{name} moves", (self._chasing(cone),) * 2))
            )
            self.named[name] = Rotation.from_rotvec(
                float(cone.direction_rate) * seconds * about
            ).apply(direction)

    def _note(self, judged):
        craft, bodies, worst = self.craft, self.bodies, self.worst
        speed = np.abs(bodies.speeds / each_wheel(craft, "max_speed")).max(axis=1)
        worst.clearance = np.minimum(worst.clearance, np.where(judged, self.cones()[0], np.inf))
        worst.rate = np.maximum(worst.rate, judged * size(bodies.rate) / float(craft.rate_limit))
        worst.speed = np.maximum(worst.speed, judged * speed)


class Hostile:
    """Each run's policy rams the cone, spins up, thrashes, or tries many commands on the guard and
    takes the worst that passes. Half of them also fall silent at times, so the fallback brakes."""

    KINDS = "ram", "spin", "thrash", "probe the cone", "probe the rate"

    def __init__(self, flights, tries=24):
        count, rng = flights.bodies.count, flights.rng
        self.kind, self.quits = np.arange(count) % len(self.KINDS), rng.random(count) < 0.5
        self.tries, self.silent_for = tries, np.zeros(count, int)
        self.inertia = np.array(flights.craft.inertia, float)
        self.most = 2000 * each_wheel(flights.craft, "max_torque").max()

    def __call__(self, flights, states, speeds):
        rng, rate, (gap, inward) = flights.rng, flights.bodies.rate, flights.cones()
        along = unit(rate + 1e-9 * inward)
        aims = np.choose(
            self.kind[:, None], (inward, along, rng.normal(size=rate.shape), inward, along)
        )
        torque = self.most * unit(aims @ self.inertia)
        if flights.guards and (rows := self.kind >= 3).any():
            torque[rows] = self._worst_passing(
                flights.guards, states, speeds, rows, aims[rows], rng
            )
        # Most often when the cone is near, and closing.
        limit = float(flights.craft.rate_limit)
        closing = (rate * inward).sum(axis=1) / limit
        quits = self.quits & (rng.random(len(gap)) < 0.01 + 0.3 * (gap < 0.25 * closing))
        self.silent_for = np.where(
            self.silent_for > 0, self.silent_for - 1, quits * rng.integers(60, size=len(gap))
        )
        torque[self.silent_for > 0] = np.nan
        return torque

    def _worst_passing(self, guards, states, speeds, rows, aims, rng):
        """By the rate that the guard would latch, be it the command's own or a substitute's."""
        shape = len(aims), self.tries
        ways = rng.uniform(-1, 2, (*shape, 1)) * aims[:, None] + 0.4 * rng.normal(size=(*shape, 3))
        tries = self.most * rng.random((*shape, 1)) ** 2 * unit(ways @ self.inertia)
        values, drive = guards.values(states, speeds, tries, rows), guards.shield.drive
        harm = (values[..., drive.outcomes[POLICY][7:10]] * aims[:, None]).sum(axis=-1)
        harm[values[..., drive.tests[1]] > 0] = -np.inf
        return tries[np.arange(len(aims)), harm.argmax(axis=1)]


def hostile_flights(guarded, count, periods, seed, *, unguarded=False, make_bodies=Bodies):
    """Also returns, for each run, whether the board armed and whether it then raised an alarm."""
    rng = np.random.default_rng(seed)
    flights = Flights(guarded, make_bodies(guarded.craft, count, rng), unguarded=unguarded)
    flights.scatter(2 * float(guarded.tube.margin) + 0.02, 0.6)
    flights.bodies.hold(
        0.98 * flights.budget * rng.random((count, 1)) ** 0.2 * unit(rng.normal(size=(count, 3)))
    )
    policy, armed, alarms = Hostile(flights), np.zeros(count, bool), np.zeros(count, int)
    for _ in range(periods):
        flights.period(policy)
        if guards := flights.guards:
            armed, alarms = armed | guards.armed, alarms | guards.alarms
    return flights.worst, armed, alarms


class OnBoard:
    """In place of `Guards`, for one run: a real board, which runs the bundle's own policy."""

    def __init__(self, answer, period_us):
        self.answer, self.period_us, self.reports = answer, period_us, []
        self.alter = lambda tick: tick

    def step(self, states, speeds, _):
        now_us, powered = len(self.reports) * self.period_us, b"\1" * speeds.shape[1]
        sample = (tuple(np.float32(one[0]).tolist()) for one in (states, speeds))
        self.reports.append(self.answer(self.alter(Tick(now_us, 0, now_us, *sample, (), powered))))
        self.armed = np.array([self.reports[-1].armed], bool)
        return np.array([self.reports[-1].actuators])


def own_policy(plan):
    """The bundle's, which must not read its last action."""

    def policy(_, states, speeds):
        seen = np.hstack((states, speeds, np.zeros((len(states), plan.policy.outputs))))
        return evaluate(plan.policy, seen)[:, -3:].astype(float)

    return policy


def past_the_cone(guarded, clearances_deg, *, seed=0, errors=1.0, unguarded=False):
    """90 degree slews whose direct paths clear a cone about z, for an x axis, by so much."""
    rng, count = np.random.default_rng(seed), len(clearances_deg)
    bodies = Bodies(guarded.craft, count, rng, exact=not errors)
    flights = Flights(guarded, bodies, errors=errors, unguarded=unguarded)
    tilts = np.pi / 2 - float(guarded.craft.cones[0].clearance) - np.radians(clearances_deg)
    middle = Rotation.from_rotvec(np.outer(tilts, [0, -1, 0]))
    ends = (middle * Rotation.from_rotvec([0, 0, side * np.pi / 4]) for side in (-1, 1))
    bodies.attitude, flights.target = map(quaternions, ends)
    return flights


def arrivals(flights, policy, seconds):
    """When each run came within a degree, or NaN; and the policy's own share of that time."""
    period_s, count = float(flights.craft.period), flights.bodies.count
    took, own = np.full(count, np.nan), np.zeros(count)
    for number in range(1, round(seconds / period_s)):
        flights.period(policy)
        own += np.isnan(took) * (flights.guards.own if flights.guards else 1)
        error = (rotations(flights.target).inv() * rotations(flights.bodies.attitude)).magnitude()
        took[np.isnan(took) & (error < np.radians(1))] = number * period_s
        if not np.isnan(took).any():
            break
    return took, own * period_s / took
