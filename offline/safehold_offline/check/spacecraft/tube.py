"""The slew guard's obligations. Each bound has the name that docs/slew-guard.md gives it.

All are exact in fractions. The search reads the same formulas in floats.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from safehold_offline.check.spacecraft.allowances import LONGEST_ARC, SlewAllowances
from safehold_offline.check.spacecraft.design import Inequality, SlewDesign
from safehold_offline.check.spacecraft.geometry import HALF_ULP, Geometry
from safehold_offline.check.spacecraft.guard import budget_of, strongest_command
from safehold_offline.check.spacecraft.quaternions import LENGTH_SLACK, truncation
from safehold_offline.check.spacecraft.response import Response
from safehold_offline.check.spacecraft.watch import WatchBounds
from safehold_offline.model.rational import PI, UNIT_ERROR, Exact, cos_down
from safehold_offline.model.spacecraft import Cone, Spacecraft

_Inequalities = Iterator[Inequality]


@dataclass(frozen=True, eq=False)
class Tube:
    craft: Spacecraft
    geometry: Geometry
    design: SlewDesign
    rounding: SlewAllowances
    response: Response

    # What an armed board knows.

    def at_most(self, bound: Fraction) -> Fraction:
        return self._sensed.at_most(bound)

    def reads(self, length: Fraction) -> Fraction:
        return self._sensed.reads(length)

    @cached_property
    def _sensed(self) -> WatchBounds:
        """For those of the watch's bounds that do not depend on the motion."""
        nothing = (Fraction(0),) * 3
        return WatchBounds(
            self.craft, self.geometry, self.design.watch, self.rounding.watch, *nothing
        )

    @cached_property
    def span(self) -> Fraction:
        """From a sample to the end of its command."""
        return self.craft.period + self.craft.latency

    @cached_property
    def estimate(self) -> Fraction:
        """The estimated momentum, with no alarm."""
        design = self.design
        return self.at_most(
            design.momentum_alarm + design.momentum_slope * design.watch.slow + self.rounding.budget
        )

    @cached_property
    def momentum(self) -> Fraction:
        """The true one, from a period before such a sample to the end of its command."""
        return self.estimate + self._sensed.momentum_error + self.span * self.craft.outside_torque

    @cached_property
    def acceleration(self) -> Fraction:
        """Any that is commanded, as the board has it and as it is meant."""
        return self.at_most(self.design.acceleration) + self.rounding.acceleration

    @cached_property
    def motor_error(self) -> Fraction:
        """By how much a motor's command misses what is meant."""
        rounding, design = self.rounding, self.design
        null = rounding.null_torque + design.null_torque / design.null_knee * rounding.null_momentum
        share: Fraction = max(self.geometry.null_shares)
        return rounding.motors + share * null

    @cached_property
    def disturbance(self) -> Fraction:
        motors = 2 * len(self.craft.wheels) * self.motor_error
        return self.geometry.disturbance + motors + self.rounding.gyroscopic + self.rounding.damping

    @cached_property
    def rate_noise(self) -> Fraction:
        """In the predicted rate, beside the pending command's error of acceleration."""
        rounding = self.rounding
        return (
            self._sensed.rate_error
            + rounding.start_rate
            + self.craft.latency * rounding.acceleration
        )

    # Lemma "coupling".

    @cached_property
    def coupling(self) -> Fraction:
        return self.estimate / self.geometry.least_inertia

    @cached_property
    def _uncommanded(self) -> Fraction:
        craft, geometry, limit = self.craft, self.geometry, self.craft.rate_limit
        stale = self._sensed.momentum_error + self.span * (
            limit * self.momentum + craft.outside_torque
        )
        torque = self.disturbance + limit * stale + self.estimate * self.rate_noise
        rounded = (
            1 + geometry.mismatch + self.coupling * craft.period
        ) * self.rounding.acceleration
        return torque / geometry.least_inertia + geometry.frame_rate * limit + rounded

    @cached_property
    def worst_miss(self) -> Fraction:
        """By how much the acceleration can miss any command."""
        gain = self.geometry.mismatch + self.coupling * self.craft.period
        return (gain * self.acceleration + self._uncommanded) / (1 - self.coupling * self.span)

    def miss(self, commanded: Fraction) -> Fraction:
        craft, coupling = self.craft, self.coupling
        gain = self.geometry.mismatch + coupling * craft.period
        total = gain * commanded + self._uncommanded + coupling * craft.latency * self.worst_miss
        return total / (1 - coupling * craft.period)

    # Lemma "prediction".

    @cached_property
    def start_lag(self) -> Fraction:
        return self.rate_noise + self.craft.latency * self.worst_miss

    @cached_property
    def fastest(self) -> Fraction:
        """Any rate that the board measures or predicts."""
        return self.craft.rate_limit + self.start_lag

    @cached_property
    def turn_error(self) -> Fraction:
        """Of a quaternion that the board turns, once."""
        series = (1 + LENGTH_SLACK) * truncation(self.craft.period * self.fastest)
        return max(self.rounding.start, self.rounding.reference) + series

    @cached_property
    def start_error(self) -> Fraction:
        late = self.craft.latency
        moved = late * self.rate_noise + late**2 / 2 * self.worst_miss
        coning = late**3 / 4 * self.fastest * self.acceleration
        return self._sensed.attitude_error + moved + coning + 3 * self.turn_error

    # Lemma "reference".

    @cached_property
    def top_rate(self) -> Fraction:
        return self.at_most(self.design.top_rate)

    @cached_property
    def braking_periods(self) -> int:
        return math.ceil(self.top_rate / self.design.braking) + 1

    @cached_property
    def rate_drift(self) -> Fraction:
        return self.braking_periods * self.rounding.braked

    @cached_property
    def length_drift(self) -> Fraction:
        return self.rounding.watch.attitude + (self.braking_periods + 2) * self.turn_error

    @cached_property
    def off_arc(self) -> Fraction:
        period = self.craft.period
        rounded = (self.braking_periods + 1) * (period * self.rate_drift + 3 * self.turn_error)
        return self.acceleration * period**2 / 2 + rounded

    @cached_property
    def arc_terms(self) -> tuple[Fraction, Fraction]:
        """From a rate w, the reference turns by at most w (this w + that)."""
        return self.craft.period / self.design.braking / 2, 3 * self.craft.period / 2

    @cached_property
    def longest_arc(self) -> Fraction:
        return self.top_rate * (self.arc_terms[0] * self.top_rate + self.arc_terms[1])

    @cached_property
    def gibbs_gain(self) -> Fraction:
        """Above tan(angle / 2) / angle."""
        return 1 / (2 - self.longest_arc**2 / 4)

    # Lemmas "slip", "error loop" and "between samples".

    @cached_property
    def slip(self) -> Fraction:
        design, period = self.design, self.craft.period
        coning = period**2 / 4 * self.fastest * self.acceleration
        carried = design.error * (self.craft.rate_limit + (design.lag + coning) / 2)
        return design.error**2 / 4 * design.lag + coning + carried + 3 * self.turn_error / period

    @cached_property
    def following(self) -> Fraction:
        """The acceleration that the fallback commands."""
        braking = (self.design.braking + self.rounding.braked) / self.craft.period
        return braking + self.design.feedback + self.rounding.acceleration

    @cached_property
    def error_noise(self) -> Fraction:
        """In the attitude's error, as the board has it."""
        scaled = 3 * self.length_drift * (self.design.error + self.start_error)
        return self.start_error + scaled + 2 * self.rounding.half_error

    @cached_property
    def causes(self) -> Exact:
        """As in `Response`."""
        design = self.design
        noise = design.kp * self.error_noise + design.kd * (self.rate_noise + self.rounding.lag)
        first = self.start_error, self.start_lag, self.worst_miss
        return np.array([*first, self.miss(self.following), self.slip, noise])

    @cached_property
    def early(self) -> Exact:
        """The three errors, in each period up to the horizon."""
        return np.asarray(self.response.sums @ self.causes)

    @cached_property
    def late(self) -> Exact:
        """In any later one."""
        caps = np.array([self.design.sampled_error, self.design.lag, self.design.feedback])
        return np.asarray(self.response.lasting @ self.causes + self.response.decay @ caps)

    @cached_property
    def between(self) -> Fraction:
        period = self.craft.period
        miss = max(self.worst_miss, self.miss(self.following))
        bowed = period**2 / 8 * (self.design.feedback + miss)
        return self.design.sampled_error + bowed + period / 2 * self.slip + 3 * self.turn_error

    @cached_property
    def radius(self) -> Fraction:
        """The angle between the body and the reference."""
        return self.design.error / (1 - self.design.error**2 / 4)

    @cached_property
    def margin(self) -> Fraction:
        """Between the body and the arc that was tested."""
        return self.radius + self.off_arc

    @cached_property
    def relative_limit(self) -> Fraction:
        return self.craft.rate_limit - self.geometry.frame_rate

    @cached_property
    def peak_rate(self) -> Fraction:
        """Against the reference frame."""
        lags = np.array([*self.early[1:, 1], self.design.lag])
        braked = np.arange(len(lags), dtype=lags.dtype) * np.array(self.design.braking)
        peak: Fraction = (np.maximum(self.top_rate - braked, 0) + lags).max()
        return peak + self.rate_drift

    # Lemmas "wheels" and "arc".

    @cached_property
    def gyroscopic(self) -> Fraction:
        return self.fastest * self.estimate + self.rounding.gyroscopic

    @cached_property
    def null_friction(self) -> Fraction:
        return self.geometry.null_friction + self.geometry.null_gain * self.motor_error

    def null_noise(self, rate: Fraction) -> Fraction:
        return self.geometry.null_error + self.geometry.null_slope * rate

    @cached_property
    def null_speed(self) -> Fraction:
        """How fast the null momentum changes."""
        return (
            self.at_most(2 * self.design.null_torque) + self.rounding.null_sent + self.null_friction
        )

    def null_kept(self, level: Fraction, rate: Fraction) -> _Inequalities:
        """At this level, it shrinks."""
        design, stale = self.design, self.null_noise(rate) + self.span * self.null_speed
        if len(self.geometry.null_coordinates):
            yield Inequality("null-knee", design.null_knee + stale, level)
            yield Inequality(
                "null-torque",
                (self.null_friction / design.null_torque) ** 2 + (stale / level) ** 2,
                Fraction(1),
            )
            yield Inequality("null-range", level + stale, Fraction(10**5))

    def wheel_speeds(
        self, momentum: Fraction, body: Fraction, null: Fraction, rate: Fraction
    ) -> Exact:
        """With so much momentum in all, in the body and in the null space."""
        geometry, spins = self.geometry, np.array([wheel.inertia for wheel in self.craft.wheels])
        stored = geometry.shares * (momentum + body + geometry.skewed_momentum)
        return np.asarray((stored + geometry.null_shares * null) / spins + rate)

    def motor_torques(self, acceleration: Fraction) -> Exact:
        geometry = self.geometry
        body = geometry.acceleration_shares * acceleration + geometry.shares * self.gyroscopic
        return np.asarray(body + geometry.null_shares * self.design.null_torque + self.motor_error)

    def direction_error(self, cone: Cone) -> Fraction:
        """As the board has it."""
        return cone.direction_error + 3 * HALF_ULP + 3 * self.rounding.direction

    def angle_kept(self, cone: Cone) -> Fraction:
        """Between the cone's measured direction and the tested arc."""
        moved = cone.direction_rate * (self.span + self.design.oldest * self.craft.period)
        return cone.clearance + self.direction_error(cone) + moved + self.margin + 4 * UNIT_ERROR

    @cached_property
    def cosine_error(self) -> Fraction:
        rounding = self.rounding
        unit = 5 * (rounding.watch.attitude + self.turn_error) + rounding.direction + 3 * UNIT_ERROR
        return rounding.arc + 2 * rounding.avoided + unit

    @cached_property
    def watched(self) -> WatchBounds:
        """Whether or not the board is armed."""
        strongest = strongest_command(self.craft, self.geometry, self.design) * (1 + 2 * HALF_ULP)
        commanded = self.at_most(strongest) + self.rounding.acceleration
        motion = self.momentum, commanded, self.disturbance
        return WatchBounds(
            self.craft, self.geometry, self.design.watch, self.rounding.watch, *motion
        )

    # The obligations, by claim. Those of `tube` come first, as the others' formulas need them.

    def tube(self) -> _Inequalities:
        craft, design, one = self.craft, self.design, Fraction(1)
        yield Inequality("coupling", self.coupling * self.span, one)
        yield Inequality("prediction", self.start_lag, craft.rate_limit)
        yield Inequality("slow", self.at_most(design.watch.slow), 2 * craft.rate_limit)
        yield Inequality("turn", 2 * craft.period * craft.rate_limit, one)
        yield Inequality("sizes", self.acceleration, 2 * design.acceleration)
        yield Inequality("sizes", self.rounding.budget, design.momentum_alarm / 2)
        yield Inequality(
            "drift", self.rate_drift, min(design.braking / 2, LENGTH_SLACK * design.top_rate)
        )
        yield Inequality("length", self.length_drift, LENGTH_SLACK)
        yield Inequality("rest", self.rounding.at_rest, Fraction(1, 2**200))
        yield Inequality("following", self.following, design.acceleration)
        yield Inequality("own-acceleration", design.own_acceleration, design.acceleration)
        most = np.maximum(self.early.max(axis=0), self.late)
        yield Inequality("sampled-error", most[0], design.sampled_error)
        yield Inequality("lag", most[1], design.lag)
        yield Inequality("feedback", most[2], design.feedback)
        yield Inequality("between-samples", self.between, design.error)
        yield Inequality("narrow", design.error + self.start_error, one / 2)

    def rate(self) -> _Inequalities:
        yield Inequality("rate", self.peak_rate, self.relative_limit)

    def torque(self) -> _Inequalities:
        most = max(self.following, self.at_most(self.design.own_acceleration))
        for wheel, torque in zip(self.craft.wheels, self.motor_torques(most), strict=True):
            yield Inequality("torque", torque, wheel.max_torque * (1 - 2 * HALF_ULP))
            yield Inequality("torque-size", Fraction(1, 10**12), wheel.max_torque)

    def wheels(self) -> _Inequalities:
        limit, null = self.craft.rate_limit, self.design.null_most
        yield from self.null_kept(null, limit)
        speeds = self.wheel_speeds(self.momentum, self.geometry.most_inertia * limit, null, limit)
        for wheel, speed in zip(self.craft.wheels, speeds, strict=True):
            yield Inequality("wheel-speed", speed, wheel.max_speed * (1 - 2 * HALF_ULP))

    def cone(self, index: int) -> _Inequalities:
        design, own, angle = (
            self.design,
            self.design.cones[index],
            self.angle_kept(self.craft.cones[index]),
        )
        yield Inequality("arc-length", self.longest_arc, LONGEST_ARC)
        yield Inequality("arc-slope", self.gibbs_gain * self.arc_terms[0], design.arc_slope)
        yield Inequality("arc-base", self.gibbs_gain * self.arc_terms[1], design.arc_base)
        yield Inequality(
            "arc-size",
            self.top_rate * (design.arc_slope * self.top_rate + design.arc_base),
            Fraction(3, 4),
        )
        yield Inequality("oldest", self.braking_periods, design.oldest)
        yield Inequality("oldest", design.oldest, 2**22)
        yield Inequality("room", angle, PI[0])
        yield Inequality("cone", max(own.hard, own.soft) - 1 + self.cosine_error, cos_down(angle))

    def arming(self) -> _Inequalities:
        design, late = self.design, self.craft.latency
        rate = self.at_most(design.arming_rate) + self.start_lag
        yield Inequality("arming-rate", rate, self.relative_limit)
        yield Inequality("arming-turn", self.start_error + late * rate, self.margin)
        if len(self.geometry.null_coordinates):
            measured = self.at_most(design.null_arming) + self.rounding.null_momentum
            null = measured + self.null_noise(self.craft.rate_limit) + late * self.null_speed
            yield Inequality("arming-null", null, design.null_most)

    def quiet(self) -> _Inequalities:
        """No alarm is raised while the assumptions hold, and the time left is not overstated."""
        craft, design, geometry, rounding = self.craft, self.design, self.geometry, self.rounding
        share, error = rounding.watch.length_share, rounding.watch.length_error
        slope = geometry.momentum_slope * (1 + share) / (1 - share)
        yield Inequality("budget-slope", slope, design.momentum_slope)
        estimate = budget_of(craft, design) + geometry.momentum_error + rounding.watch.momentum
        room = rounding.budget + 2 * share * self.estimate + (1 + 2 * slope) * error
        yield Inequality("budget", self.reads(estimate) + room, design.momentum_alarm)
        yield Inequality(
            "rate-alarm", self.reads(craft.rate_limit + geometry.rate_error), design.watch.slow
        )
        yield Inequality(
            "error-alarm", 2 * self.reads((design.error + self.error_noise) / 2), design.error_alarm
        )
        yield Inequality(
            "lag-alarm", self.reads(design.lag + self.start_lag + rounding.lag), design.lag_alarm
        )
        yield from self.watched.inequalities()
        for cone, own in zip(craft.cones, design.cones, strict=True):
            if isinstance(cone.direction, str):
                step = cone.direction_rate * craft.period + rounding.direction_filter
                drift = 2 * self.direction_error(cone) + step / own.pull + step
                yield Inequality("direction-drift", self.reads(drift), own.drift)
                yield Inequality("direction-shares", max(own.pull, own.drift), Fraction(1))
