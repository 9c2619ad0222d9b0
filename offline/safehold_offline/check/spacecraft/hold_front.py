"""The graph in front of a hold's loops, and its obligations. docs/hold.md has the lemmas.

It watches the sensors and the momentum, and works out each loop's angle and rate from a sample.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from safehold_offline.check.spacecraft.design import Inequality, WatchDesign
from safehold_offline.check.spacecraft.geometry import HALF_ULP, geometry_of
from safehold_offline.check.spacecraft.hold_plant import uncompensated
from safehold_offline.check.spacecraft.quaternions import LENGTH_SLACK, conjugate, product
from safehold_offline.check.spacecraft.rounding import Rounding
from safehold_offline.check.spacecraft.watch import (
    Remembered,
    Sample,
    WatchAllowances,
    WatchBounds,
    normalised,
    watch,
)
from safehold_offline.model.hold import UNIT, HoldDesign
from safehold_offline.model.mission import ROUNDING
from safehold_offline.model.rational import exact, length, spread
from safehold_offline.model.scalars import Built, Scalar, ScalarBuilder, Scalars
from safehold_offline.model.spacecraft import Spacecraft
from safehold_runtime.events import Finding
from safehold_runtime.shield import Shield

WIDEST_ERROR = Fraction(1, 2)  # rad
_STRETCH = 1 + Fraction(1, 60)  # above 1 + tan(WIDEST_ERROR / 4)^2
_RATE_BITS = 0b1110000  # of a sample's states


@dataclass(frozen=True)
class FrontDesign:
    momentum_alarm: Fraction
    watch: WatchDesign


class Front:
    """Raises Rejected unless the graph is finite at any input."""

    def __init__(self, craft: Spacecraft, design: FrontDesign) -> None:
        # The watch reckons with the torque sent, of which viscous friction takes a part.
        self.craft, self.design = uncompensated(craft), design
        self.geometry = geometry_of(self.craft)
        built, findings = self._build()
        at = built.positions
        alarms = tuple(zip(at["alarms"], map(int, findings), strict=True))
        self.shield = Shield(
            craft.states,
            _RATE_BITS,
            built.ranges,
            built.graph,
            alarms,
            at["carried"],
            at["measured"],
        )
        self._rounding = Rounding(built)
        self._rounding.require_finite()
        self.allowances = WatchAllowances.of(
            self._rounding, self.craft, self.geometry, design.watch
        )

    def _build(self) -> tuple[Built, list[Finding]]:
        builder, craft, geometry, design = ScalarBuilder(), self.craft, self.geometry, self.design
        last = Remembered.inputs(builder)
        now = Sample(builder, craft, geometry)
        spent = builder.let(builder.length(now.momentum) - design.momentum_alarm)
        alarms = watch(builder, craft, geometry, design.watch, last, now, spent)
        target, no_target = normalised(builder, now.raw_target)
        alarms[Finding.ATTITUDE_LOST] = builder.greatest(now.lost, no_target)
        unsure = builder.greatest(*alarms.values())
        # At a higher rate the estimate of momentum means little, and the other alarm stands.
        alarms[Finding.BUDGET_SPENT] = builder.if_at_most(
            now.rate_size, design.watch.slow, spent, 0
        )
        alarms[Finding.OUTSIDE_BOX] = now.rate_size - design.watch.slow
        builder.name("alarms", alarms.values())

        apart = builder.name(
            "error", product(conjugate(builder.name("target", target)), now.attitude)
        )
        gain = builder.if_at_most(0, apart[0], 1, -1) / (
            1 + builder.greatest(apart[0], -apart[0], 0)
        )
        angles = builder.name("angle", apart[1:] * builder.let(4 / UNIT * gain))
        rates = builder.name("loop_rate", now.relative * (1 / UNIT))
        # With no attitude to trust, the fallback only damps. To damp a rate that is stuck would
        # only spin the wheels up.
        damped = builder.select(alarms[Finding.SENSOR_STUCK], now.rate * (1 / UNIT), [0] * 3)
        states = builder.select(unsure, angles, [0] * 3), builder.select(unsure, rates, damped)
        builder.name("measured", np.column_stack(states).ravel())
        builder.name("measured", now.raw_target * _sign(builder, now.raw_target))
        return builder.finish(), list(alarms)

    @cached_property
    def _sensed(self) -> WatchBounds:
        """For those of the watch's bounds that do not depend on the motion."""
        nothing = (Fraction(0),) * 3
        return WatchBounds(self.craft, self.geometry, self.design.watch, self.allowances, *nothing)

    @cached_property
    def angle_noise(self) -> Fraction:
        """Lemma "measurement"."""
        rounding, one = self._rounding, 1 + LENGTH_SLACK
        units = self.allowances.attitude + rounding.relative(
            "target", Fraction(1), raw_target=2 * one
        )
        off = units * one + rounding.error("error", attitude=one, target=one)
        turned = _STRETCH * (self.geometry.attitude_error + 3 * HALF_ULP) + 3 * off
        return turned / UNIT + rounding.relative("angle", 1 / UNIT, error=2 * one)

    @cached_property
    def rate_noise(self) -> Fraction:
        rounded = self._rounding.error("loop_rate", relative=4 * self.design.watch.slow)
        return self._sensed.rate_error / UNIT + rounded

    @cached_property
    def momentum(self) -> Fraction:
        """Lemma "momentum": the true one, from a sample with no alarm until its command ends."""
        sampled = self._sensed.at_most(self.design.momentum_alarm) + self._sensed.momentum_error
        return sampled + (self.craft.period + self.craft.latency) * self.craft.outside_torque

    def least_alarm(self, budget: Fraction) -> Fraction:
        return self._sensed.reads(budget + self._sensed.momentum_error)

    def watched(self, hold: HoldDesign) -> WatchBounds:
        """Whether or not the board is armed."""
        craft, geometry = self.craft, self.geometry
        commands = hold.commanded(craft, ROUNDING, fine=False)
        viscous = (2 * x.viscous_friction * (x.max_speed + x.speed_error) for x in craft.wheels)
        sent = length(commands) * UNIT + spread(geometry.inverse_inertia @ geometry.axes, viscous)
        motion = self.momentum, sent, geometry.disturbance
        return WatchBounds(craft, geometry, self.design.watch, self.allowances, *motion)

    # The obligations, by claim.

    def measurement(self, hold: HoldDesign) -> Iterator[Inequality]:
        for within in filter(None, (hold.hard, hold.fine)):
            widest = length(exact(within.angle)) + 2 * hold.angle_noise
            yield Inequality("narrow", widest * UNIT, WIDEST_ERROR)
        yield Inequality(
            "slow", self._sensed.at_most(self.design.watch.slow), 2 * self.craft.rate_limit
        )
        yield Inequality("frame", self.geometry.frame_rate, self.design.watch.slow)
        yield Inequality("angle-noise", self.angle_noise, hold.angle_noise)
        yield Inequality("rate-noise", self.rate_noise, hold.rate_noise)
        yield Inequality("momentum", self.momentum, hold.momentum)

    def quiet(self, hold: HoldDesign) -> Iterator[Inequality]:
        craft, design = self.craft, self.design
        budget = craft.momentum_budget or hold.budget
        yield Inequality("budget", self.least_alarm(budget), design.momentum_alarm)
        rate = length(exact(hold.hard.rate)) * UNIT + self.geometry.frame_rate
        fastest = self._sensed.reads(rate + self.geometry.rate_error)
        yield Inequality("rate-alarm", fastest, design.watch.slow)
        yield from self.watched(hold).inequalities()


def _sign(builder: ScalarBuilder, q: Scalars) -> Scalar:
    """Of the first part that is not 0, so that either sign of a target is the same set-point."""
    sign = builder.scalar(1)
    for part in reversed(q):
        sign = builder.if_at_most(part, 0, builder.if_at_most(0, part, sign, -1), 1)
    return sign
