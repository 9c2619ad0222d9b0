"""The slew guard's graph. docs/slew-guard.md describes it step by step, and proves it safe.

Time is cut into periods at the instants when commands start to act. `start` and `start_rate` are
the state that the board predicts for the next of those, against the reference frame.
"""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from safehold_offline.check.spacecraft import steering
from safehold_offline.check.spacecraft.design import SlewDesign
from safehold_offline.check.spacecraft.geometry import Geometry, geometry_of
from safehold_offline.check.spacecraft.quaternions import (
    conjugate,
    in_body,
    increment,
    product,
    turned,
)
from safehold_offline.check.spacecraft.steering import NEARLY, Slider, View
from safehold_offline.check.spacecraft.watch import FARTHEST, Remembered, Sample, watch
from safehold_offline.model.rational import Exact, cross, exact
from safehold_offline.model.scalars import Built, Scalar, ScalarBuilder, Scalars
from safehold_offline.model.spacecraft import MILLI, Spacecraft
from safehold_runtime.events import Finding
from safehold_runtime.shield import Drive, Shield
from safehold_runtime.signals import Signal

RATE_BITS = 0b1110000  # of a sample's states
SHORTEST = Fraction(1, 10**6)  # a direction that is shorter, or over a tenth of FARTHEST, is none
LONGEST_BUDGET_S = Fraction(10**9)
_GREATEST_MNM = 2 * 10**6


class Latch(NamedTuple):
    """The reference through the period of the last command, and that command."""

    attitude: Scalars  # at its start
    rate: Scalars
    end_rate: Scalars
    acceleration: Scalars  # commanded
    age: Scalar | int  # periods since the reference was latched
    armed: Scalar | int


def budget_of(craft: Spacecraft, design: SlewDesign) -> Fraction:
    return craft.momentum_budget or design.budget


def strongest_command(craft: Spacecraft, geometry: Geometry, design: SlewDesign) -> Fraction:
    """Above Jn^-1 times any torque that the board sends with all wheels. The watch needs that."""
    gyroscopic = 2 * craft.rate_limit * design.momentum_alarm / geometry.least_nominal
    return max(design.acceleration + gyroscopic, design.damping / NEARLY / geometry.least_nominal)


def motor_limits_mNm(craft: Spacecraft) -> Exact:
    """The float32 at or below each."""
    limits = exact(wheel.max_torque / MILLI for wheel in craft.wheels)
    nearest = limits.astype(np.float32)
    below = np.where(
        exact(map(Fraction, nearest.tolist())) > limits, np.nextafter(nearest, 0 * nearest), nearest
    )
    return exact(map(Fraction, below.tolist()))


def slew_shield(craft: Spacecraft, design: SlewDesign) -> tuple[Shield, Built]:
    guard = _Guard(craft, design)
    built = guard.builder.finish()
    at = built.positions
    drive = Drive(
        commands=tuple(Signal(f"torque.{axis}", "mNm") for axis in "xyz"),
        policy_every=craft.policy_every,
        tests=at["tests"],
        outcomes=(at["policy"], at["fallback"], at["recovery"]),
        gauges=(Signal("budget_left", "s"),),
        readings=at["budget_left"],
    )
    alarms = tuple(zip(at["alarms"], map(int, guard.alarms), strict=True))
    return Shield(
        craft.states, RATE_BITS, built.ranges, built.graph, alarms, at["carried"], (), drive
    ), built


class _Guard:
    def __init__(self, craft: Spacecraft, design: SlewDesign) -> None:
        self.craft, self.design, self.geometry = craft, design, geometry_of(craft)
        self.builder = builder = ScalarBuilder()
        self.widest = 2 * craft.rate_limit  # no rate that matters is clipped by this
        self.limits = motor_limits_mNm(craft)

        remembered = Remembered.inputs(builder)
        filtered = {name: builder.inputs("last_direction", 3, 2) for name in craft.directions}
        self.last = Latch(
            builder.inputs("latched", 4, 2),
            builder.inputs("latched_rates", 3, self.widest),
            builder.inputs("latched_rates", 3, self.widest),
            builder.inputs("last_acceleration", 3, 2 * design.acceleration),
            *builder.inputs("latch_state", 2, [2 * design.oldest + 2, 1]),
        )
        self.now = now = Sample(builder, craft, self.geometry)
        wanted_mNm = builder.inputs("wanted", 3, _GREATEST_MNM)
        (acted,) = builder.inputs("acted", 1, 1)

        spent = self._watch_budget()
        pushed = builder.name("pushed", self.geometry.inverse_inertia @ now.torque)
        strong = builder.length(pushed) - strongest_command(craft, self.geometry, design)
        unfit = builder.greatest(spent, strong)
        self.alarms = watch(builder, craft, self.geometry, design.watch, remembered, now, unfit)
        self.unsure = builder.let(
            sum(
                self.alarms[x]
                for x in (
                    Finding.ATTITUDE_FROZEN,
                    Finding.ATTITUDE_JUMPED,
                    Finding.ATTITUDE_DRIFTED,
                )
            )
        )
        self.alarms[Finding.BUDGET_SPENT] = spent
        self.alarms[Finding.OUTSIDE_BOX] = now.rate_size - design.watch.slow
        directions = self._watch_directions(filtered)

        self._predict()
        self.views = [self._view(n, directions) for n in range(len(craft.cones))]
        self._steer_null_space()
        slider = Slider(builder, design, craft.period, self.start_rate, self.views)
        retreat = slider.along_cones(exact([0, 0, 0]), design.exit_rate)
        level, own = self._with_policy(wanted_mNm, acted, slider)
        stop = self._with_fallback(slider.within_reach(retreat, "stop"), retreat)
        self._recover(retreat)
        builder.name("tests", [self._arm_test(stop), level, own])
        builder.name("alarms", self.alarms.values())

    def _watch_budget(self) -> Scalar:
        builder, design, now = self.builder, self.design, self.now
        (size,) = builder.name("momentum_size", [builder.length(now.momentum)])
        builder.name("rate_size", [now.rate_size])
        (spent,) = builder.name(
            "spent", [size - design.momentum_slope * now.rate_size - design.momentum_alarm]
        )
        # The alarm is as far above the budget as the true momentum may be above the estimate.
        most = 2 * budget_of(self.craft, design) - design.momentum_alarm
        (left,) = builder.name("left", [most - size - design.momentum_slope * now.rate_size])
        torque = max(self.craft.outside_torque, budget_of(self.craft, design) / LONGEST_BUDGET_S)
        builder.name(
            "budget_left", [builder.greatest(left, 0) * ((1 - Fraction(1, 2**20)) / torque)]
        )
        return spent  # type: ignore[no-any-return]

    def _watch_directions(self, filtered: dict[str, Scalars]) -> dict[str, Scalars]:
        builder, units, faults = self.builder, {}, list[Scalar]()
        designs = {
            cone.direction: x for cone, x in zip(self.craft.cones, self.design.cones, strict=True)
        }
        for name, raw in self.now.raw_directions.items():
            size = builder.length(raw)
            # The clip never acts, but a bound on the product cannot know that it is at most 1.
            unit = builder.name("unit_direction", raw * (1 / builder.greatest(size, SHORTEST)))
            units[name] = builder.name("direction", builder.clip(unit, 2))
            residual = builder.name("direction_residual", units[name] - filtered[name])
            strayed = builder.if_at_most(
                builder.length(residual), designs[name].drift, 0, self.now.continues
            )
            pulled = builder.name(
                "direction_pulled", filtered[name] + designs[name].pull * residual
            )
            builder.name(
                "carried", builder.select(self.now.continues - strayed, units[name], pulled)
            )
            faults += (strayed, SHORTEST - size, size - FARTHEST / 10)
        if faults:
            self.alarms[Finding.DIRECTION_LOST] = builder.greatest(*faults)
        return units

    def _predict(self) -> None:
        builder, now, late, name = self.builder, self.now, self.craft.latency, self.builder.name
        # While armed, the command on its way is the guard's own. Otherwise it follows from torques.
        estimate = name(
            "estimate", self.geometry.inverse_inertia @ builder.lets(now.torque - now.gyroscopic)
        )
        self.pending = name(
            "pending", builder.select(self.last.armed, estimate, self.last.acceleration)
        )
        relative = name("clipped_relative", builder.clip(now.relative, self.widest))
        self.start_rate = name(
            "start_rate", builder.clip(now.relative + late * self.pending, self.widest)
        )
        step = increment(builder, late / 4 * relative + late / 4 * self.start_rate)
        self.start = name("start", turned(now.attitude, step))
        in_space = name("inertial_rate", now.rate + late * self.pending)
        self.gyroscopic = name("gyroscopic", cross(in_space, now.momentum))

    def _view(self, index: int, directions: dict[str, Scalars]) -> View:
        builder, cone = self.builder, self.craft.cones[index]
        given = (
            directions[cone.direction] if isinstance(cone.direction, str) else exact(cone.direction)
        )
        avoided, axis = (
            builder.name("avoided", in_body(builder, self.start, cone.side * given)),
            exact(cone.axis),
        )
        return View(
            self.design.cones[index],
            axis,
            avoided,
            builder.let(axis @ avoided),
            builder.lets(cross(axis, avoided)),
        )

    def _test(self, end_rate: Scalars, *, own: bool) -> tuple[Scalars, Scalar]:
        """At most 0 if this rate is allowed, and its braking arc clear of every cone."""
        builder, design = self.builder, self.design
        rate = builder.name("end_rate", builder.clip(end_rate, self.widest))
        size = builder.length(rate)
        gain = builder.let(design.arc_slope * size + design.arc_base)
        excesses = [size - design.top_rate]
        for view in self.views:
            # Along the arc, (cosine - limit)(1 + t^2) is a quadratic. These are its Bernstein form.
            limit = (view.design.soft if own else view.design.hard) - 1
            first, slope = builder.let(view.cosine - limit), builder.let(rate @ view.inward)
            bend = (view.avoided @ rate) * (2 * view.axis @ rate) - (view.cosine + limit) * (
                rate @ rate
            )
            middle = builder.let(first + gain * slope)
            _, _, last = builder.name(
                "bernstein", [first, middle, middle + gain * (slope + gain * bend)]
            )
            (mean,) = builder.name("mean", [builder.root(builder.greatest(first * last, 0))])
            # Were an arc to end at the limit, the fallback's steady error could hold the body just
            # inside it, where nothing passes. So it ends beyond the soft limit, or leads away.
            further = limit - builder.greatest(view.cosine, view.design.soft - 1)
            ends = last if own else last + builder.greatest(further, 0)
            excesses += (first, ends, middle - mean)
        return rate, builder.greatest(*excesses)

    def _acceleration(self, end_rate: Scalars) -> Scalars:
        change = self.builder.lets(end_rate - self.start_rate)
        return self.builder.name("latched_acceleration", change * (1 / self.craft.period))

    def _steer_null_space(self) -> None:
        builder, design, self.null = self.builder, self.design, exact([0] * len(self.limits))
        if len(coordinates := self.geometry.null_coordinates):
            spins = exact(wheel.inertia for wheel in self.craft.wheels)
            momentum = builder.name("null_momentum", coordinates * spins @ self.now.speeds)
            self.null_size = builder.length(momentum)
            gain = design.null_torque / builder.greatest(self.null_size, design.null_knee)
            torque = builder.name("null_torque", -momentum * gain)
            self.null = self.geometry.null_basis / MILLI @ torque

    def _motors(self, torque: Scalars, name: str) -> Scalars:
        allocated = -self.geometry.allocation / MILLI @ self.builder.lets(torque)
        return self.builder.name(name, allocated + self.null)

    def _outcome(self, name: str, latch: Latch, motors: Scalars) -> Scalars:
        sent = self.builder.clip(motors, self.limits)
        self.builder.name(name, [*np.concatenate(latch[:4]), *latch[4:], *sent])
        return sent

    def _accelerate(self, name: str, latch: Latch) -> tuple[Scalars, Scalars]:
        """The motors' torques, before and after they are clipped."""
        torque = self.geometry.inertia @ self.builder.name("commanded", latch.acceleration)
        motors = self._motors(torque + self.gyroscopic, "motors")
        return motors, self._outcome(name, latch, motors)

    def _with_policy(
        self, wanted_mNm: Scalars, acted: Scalar, slider: Slider
    ) -> tuple[Scalar, Scalar]:
        builder, craft, design = self.builder, self.craft, self.design
        asked = steering.scaled_into_limits(
            builder, craft, self.geometry, design, wanted_mNm, self.gyroscopic
        )
        own_rate, own = self._test(self.start_rate + craft.period * builder.lets(asked), own=True)
        bent_rate, slide = self._test(slider.slide(own_rate), own=False)
        # Sliding takes over as soon as it differs. To wait for the test would make the two chatter.
        unbent = builder.greatest(own, builder.least(slider.objection(own_rate), -slide))
        rate = builder.name("end_rate", builder.select(unbent, own_rate, bent_rate))
        acceleration = self._acceleration(rate)
        motors, sent = self._accelerate(
            "policy", Latch(self.start, self.start_rate, rate, acceleration, 0, 1)
        )
        # Two float32 of this size that differ do so by far more than a square could lose.
        cut = builder.lets(motors - sent)
        too_hard = builder.length(acceleration) - design.acceleration
        return builder.greatest(builder.least(own, slide), too_hard, cut @ cut, 1 - acted), unbent

    def _with_fallback(self, stop_rate: Scalars, retreat: Scalars) -> Scalar:
        """Follows the reference, unless it latches a stop of its own. Returns that stop's test."""
        builder, design, last = self.builder, self.design, self.last
        rate, clear = self._test(self.builder.name("stop_rate", stop_rate), own=False)
        acceleration = self._acceleration(rate)
        stop = builder.greatest(clear, builder.length(acceleration) - design.own_acceleration)
        stopping, following = (
            Latch(self.start, self.start_rate, rate, acceleration, 0, 1),
            self._follow(),
        )
        keeps = last.armed
        if any(cone.direction_rate for cone in self.craft.cones):
            self.alarms[Finding.CONE_CLOSING] = builder.least(
                last.armed, following.age - design.oldest
            )
            content = builder.if_at_most(retreat @ retreat, 0, design.oldest / 2 - following.age, 0)
            keeps = builder.least(last.armed, builder.greatest(stop, content))
        else:
            following = following._replace(age=0)
        parts = (
            builder.select(keeps, *pair) for pair in zip(stopping[:4], following[:4], strict=True)
        )
        age = builder.if_at_most(keeps, 0, 0, following.age)
        self._accelerate("fallback", Latch._make((*parts, age, 1)))
        return stop

    def _follow(self) -> Latch:
        builder, design, last, name = self.builder, self.design, self.last, self.builder.name
        period, rate = self.craft.period, last.end_rate
        step = increment(builder, period / 4 * last.rate + period / 4 * rate)
        attitude = name("reference", turned(last.attitude, step))
        # At the last step the share is exactly 1, so the reference comes to rest exactly.
        end_rate = name("braked", rate - builder.trim(rate, design.braking))
        apart = product(conjugate(attitude), self.start)
        half_error, lag = name("half_error", apart[1:]), name("lag", self.start_rate - rate)
        (gain,) = name("gain", [builder.if_at_most(0, apart[0], 2 * design.kp, -2 * design.kp)])
        braking = builder.lets(end_rate - rate) * (1 / period)
        acceleration = name("following", braking - gain * half_error - design.kd * lag)
        strayed = (
            builder.length(half_error) - design.error_alarm / 2,
            builder.length(lag) - design.lag_alarm,
        )
        self.alarms[Finding.OUTSIDE_OUTER_SET] = builder.least(
            last.armed, builder.greatest(*strayed)
        )
        return Latch(attitude, rate, end_rate, acceleration, builder.let(last.age + 1), 1)

    def _recover(self, retreat: Scalars) -> None:
        builder, design, now = self.builder, self.design, self.now
        steers = builder.if_at_most(
            builder.greatest(now.rate_size - design.gate, now.lost, self.unsure), 0, 1, 0
        )
        excess = builder.name(
            "excess_rate", now.rate - steers * builder.lets(now.frame_rate + retreat)
        )
        gain = design.damping / builder.greatest(builder.length(excess), design.damping_knee)
        # To damp a rate that is stuck would only spin the wheels up.
        (working,) = builder.name("working", [1 - self.alarms[Finding.SENSOR_STUCK]])
        torque = builder.name("damping", -excess * (gain * working))
        shared = steering.among_the_powered(builder, self.craft, self.geometry, torque, now.powered)
        dead = len(self.limits) - sum(now.powered)
        motors = builder.select(dead, self._motors(torque, "damping_motors"), shared)
        over = builder.lets(now.speeds - builder.clip(now.speeds, self.craft.cutoff_speeds))
        motors = np.array(
            [builder.if_at_most(u * x, 0, u, 0) for u, x in zip(motors, over, strict=True)]
        )
        still = exact([0, 0, 0])
        self._outcome("recovery", Latch(exact([0] * 4), still, still, still, 0, 0), motors)

    def _arm_test(self, stop: Scalar) -> Scalar:
        builder, design, now = self.builder, self.design, self.now
        fastest = builder.greatest(builder.length(now.relative), builder.length(self.start_rate))
        excesses = [stop, 1 - now.continues, fastest - design.arming_rate]
        excesses.append(builder.length(self.pending) - design.acceleration)
        if len(coordinates := self.geometry.null_coordinates):
            sent = builder.length(builder.name("null_sent", coordinates * MILLI @ now.sent))
            excesses += (self.null_size - design.null_arming, sent - 2 * design.null_torque)
        return builder.greatest(*excesses)
