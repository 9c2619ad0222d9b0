"""The float32 allowances of the slew guard, derived from its graph."""

from dataclasses import dataclass
from fractions import Fraction

from safehold_offline.check.spacecraft.design import SlewDesign
from safehold_offline.check.spacecraft.geometry import geometry_of
from safehold_offline.check.spacecraft.quaternions import LENGTH_SLACK
from safehold_offline.check.spacecraft.rounding import Rounding
from safehold_offline.check.spacecraft.watch import FARTHEST, WatchAllowances
from safehold_offline.model.spacecraft import MILLI, Spacecraft

LONGEST_ARC = Fraction(1)  # rad
COEFFICIENT = Fraction(8)  # above those of an arc's quadratic


@dataclass(frozen=True)
class SlewAllowances:
    """Each bounds the length of an error in the values with its name, given those before them.

    The sizes that each supposes are among the obligations, or follow from them.
    """

    watch: WatchAllowances
    budget: Fraction
    direction: Fraction
    direction_filter: Fraction
    acceleration: Fraction  # of any that is commanded, or estimated at arming
    start_rate: Fraction
    start: Fraction
    gyroscopic: Fraction
    avoided: Fraction
    arc: Fraction  # in the cosine
    reference: Fraction
    at_rest: Fraction  # of the reference, once it has stopped
    braked: Fraction
    half_error: Fraction
    lag: Fraction
    null_momentum: Fraction
    null_sent: Fraction
    null_torque: Fraction
    motors: Fraction  # of each, in Nm
    damping: Fraction
    stop: Fraction  # in the change of rate

    @classmethod
    def of(cls, rounding: Rounding, craft: Spacecraft, design: SlewDesign) -> "SlewAllowances":
        geometry, error, relative = geometry_of(craft), rounding.error, rounding.relative
        one, rate, push = 1 + 2 * LENGTH_SLACK, 2 * craft.rate_limit, 2 * design.acceleration
        momentum = 2 * (design.momentum_alarm + design.momentum_slope * rate)
        speed = 2 * max(wheel.max_speed + wheel.speed_error for wheel in craft.wheels)
        sent = 2 * max(wheel.max_torque for wheel in craft.wheels) / MILLI
        null = 2 * design.null_torque
        top = min(rate, design.top_rate * one)
        return cls(
            watch=WatchAllowances.of(rounding, craft, geometry, design.watch),
            budget=sum(
                (error(x, momentum_size=momentum, rate_size=rate) for x in ("spent", "left")),
                Fraction(0),
            ),
            direction=relative("unit_direction", Fraction(1), raw_direction=FARTHEST),
            direction_filter=error(
                "direction_residual", 3, direction=one, last_direction=Fraction(2)
            )
            + error(
                "direction_pulled", 3, direction_residual=Fraction(3), last_direction=Fraction(2)
            ),
            acceleration=max(
                error("pushed", sent=sent),
                error("estimate", sent=sent, rate=rate, momentum=momentum),
                error("latched_acceleration", 3, end_rate=rate, start_rate=rate),
                error(
                    "following",
                    braked=rate,
                    latched_rates=rate,
                    half_error=one,
                    lag=rate,
                    gain=2 * design.kp,
                ),
            ),
            start_rate=max(
                error("start_rate", relative=rate, pending=push),
                error("inertial_rate", rate=rate, pending=push),
            ),
            start=error("start", attitude=one, clipped_relative=rate, start_rate=rate),
            gyroscopic=error("gyroscopic", inertial_rate=rate, momentum=momentum),
            avoided=error("avoided", 3, start=one, direction=one),
            arc=error("bernstein", 1, end_rate=top, avoided=one)
            + error("mean", 1, bernstein=COEFFICIENT),
            reference=error("reference", latched=one, latched_rates=rate),
            at_rest=error("reference", latched=one, latched_rates=Fraction(0)),
            braked=error("braked", latched_rates=top),
            half_error=error("half_error", reference=one, start=one),
            lag=error("lag", start_rate=rate, latched_rates=rate),
            null_momentum=error("null_momentum", speeds=speed),
            null_sent=error("null_sent", sent=sent),
            null_torque=relative("null_torque", design.null_torque, null_momentum=Fraction(10**6)),
            motors=MILLI
            * max(
                error("motors", 1, commanded=push, gyroscopic=rate * momentum, null_torque=null),
                error("damping_motors", 1, damping=2 * design.damping, null_torque=null),
            ),
            damping=relative(
                "damping", design.damping, excess_rate=Fraction(200), working=Fraction(1)
            ),
            stop=relative("stop_step", craft.period * push, stop_gap=4 * rate)
            + error("stop_rate", start_rate=rate, stop_step=craft.period * push),
        )
