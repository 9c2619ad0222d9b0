"""The obligations of recovery: lemma "recovery" of docs/slew-guard.md."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from safehold_offline.check.spacecraft.design import Inequality
from safehold_offline.check.spacecraft.geometry import HALF_ULP
from safehold_offline.check.spacecraft.guard import budget_of
from safehold_offline.check.spacecraft.steering import NEARLY
from safehold_offline.check.spacecraft.tube import Tube
from safehold_offline.check.spacecraft.watch import FASTEST
from safehold_offline.model.rational import root_down, root_up


@dataclass(frozen=True, eq=False)
class Recovery:
    tube: Tube

    @cached_property
    def _push(self) -> Fraction:
        """All torque on the body but the gyroscopic, which does no work."""
        return self.tube.design.damping + self.tube.disturbance

    @cached_property
    def energy_rate(self) -> Fraction:
        """Twice the energy is at most the greatest inertia times the square of this."""
        tube, geometry = self.tube, self.tube.geometry
        mean = root_down(geometry.least_inertia * geometry.most_inertia)
        return tube.design.recovery_rate + tube.span * self._push / mean

    @cached_property
    def fastest(self) -> Fraction:
        geometry = self.tube.geometry
        return self.energy_rate * root_up(geometry.most_inertia / geometry.least_inertia)

    @cached_property
    def coupling(self) -> Fraction:
        tube = self.tube
        return tube.span * budget_of(tube.craft, tube.design) / tube.geometry.least_inertia

    @cached_property
    def staleness(self) -> Fraction:
        """The true rate's distance from a reading above the gate, as a share of that reading."""
        tube, rounding = self.tube, self.tube.rounding.watch
        gate = (tube.design.gate - rounding.length_error) / (1 + rounding.length_share)
        apart = tube.geometry.rate_error + tube.span * self._push / tube.geometry.least_inertia
        return (apart / gate + self.coupling + 2 * HALF_ULP) / (1 - self.coupling)

    @cached_property
    def braking(self) -> Fraction:
        """The energy falls by at least this torque times the rate."""
        return self.tube.design.damping * root_down(1 - self.staleness**2) - self.tube.disturbance

    @cached_property
    def seconds(self) -> Fraction:
        tube = self.tube
        stopping = tube.geometry.most_inertia * self.energy_rate / self.braking
        return tube.span + stopping + tube.craft.period

    @cached_property
    def first_null(self) -> Fraction:
        """The null momentum at the start. Nothing steers it until a command acts."""
        return self.tube.design.recovery_null - self.tube.craft.latency * self.tube.null_speed

    def inequalities(self) -> Iterator[Inequality]:
        tube, one = self.tube, Fraction(1)
        craft, design, geometry, rounding = tube.craft, tube.design, tube.geometry, tube.rounding
        yield Inequality("recovery-coupling", self.coupling, one)
        yield Inequality("recovery-knee", tube.reads(design.damping_knee), design.gate)
        yield Inequality("recovery-staleness", self.staleness, one)
        yield Inequality("recovery-braking", 0 * one, self.braking)
        yield Inequality("recovery-start", design.gate, design.recovery_rate)
        yield Inequality("recovery-range", self.fastest + geometry.rate_error, FASTEST / 2)

        # No command is clipped, or cut off.
        torques = geometry.shares * (design.damping + rounding.damping) + tube.motor_error
        torques += geometry.null_shares * design.null_torque
        body = geometry.most_inertia * self.energy_rate
        speeds = tube.wheel_speeds(
            budget_of(craft, design), body, design.recovery_null, self.fastest
        )
        yield from tube.null_kept(design.recovery_null, self.fastest)
        for wheel, torque, speed, cutoff in zip(
            craft.wheels, torques, speeds, craft.cutoff_speeds, strict=True
        ):
            yield Inequality("recovery-torque", torque, wheel.max_torque * (1 - 2 * HALF_ULP))
            yield Inequality(
                "recovery-speed", speed + wheel.speed_error, cutoff * (1 - 4 * HALF_ULP)
            )
            yield Inequality(
                "recovery-skew", speed + self.fastest, wheel.max_speed + craft.rate_limit
            )

        # At the gate, all of the arm test passes but that of the cones.
        gate = tube.at_most(design.gate)
        torque = design.damping + tube.disturbance - geometry.disturbance + gate * tube.estimate
        pending = torque / geometry.least_nominal + rounding.acceleration
        yield Inequality("recovery-pending", tube.reads(pending), design.acceleration)
        rate = gate + geometry.frame_rate + tube.rate_noise + craft.latency * pending
        yield Inequality("recovery-rate", tube.reads(rate), design.arming_rate)
        # The stop's rate lies between that and the retreat's, which is trimmed.
        ends = max(rate, design.exit_rate / NEARLY) / NEARLY
        yield Inequality("recovery-top", tube.reads(ends + rounding.stop), design.top_rate)
        change = (
            NEARLY * design.own_acceleration + rounding.stop / craft.period + rounding.acceleration
        )
        yield Inequality("recovery-stop", tube.reads(change), design.own_acceleration)
        if len(geometry.null_coordinates):
            yield Inequality("recovery-first-null", 0, self.first_null)
            null = design.recovery_null + tube.null_noise(craft.rate_limit) + rounding.null_momentum
            yield Inequality("recovery-null", tube.reads(null), design.null_arming)
            sent = design.null_torque + geometry.null_gain * tube.motor_error + rounding.null_sent
            yield Inequality("recovery-null-sent", tube.reads(sent), 2 * design.null_torque)
