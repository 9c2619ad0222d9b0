"""What was found for a spacecraft's guard, in its mission's units, each rounded the safe way."""

import math
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from fractions import Fraction

from safehold_offline.check.spacecraft.guard import budget_of
from safehold_offline.check.spacecraft.recovery import Recovery
from safehold_offline.check.spacecraft.steering import NEARLY, lead_time
from safehold_offline.check.spacecraft.tube import Tube
from safehold_offline.model.rational import DEGREE
from safehold_offline.model.spacecraft import MILLI

_UP, _DOWN = Context(3, ROUND_CEILING), Context(3, ROUND_FLOOR)


@dataclass(frozen=True)
class SlewFigures:
    top_rate_deg_s: float  # that the guard lets a policy reach
    top_acceleration_deg_s2: float
    braking_deg_s2: float
    lead_s: float  # at its rate, the body must be this much further from a cone than it brakes in
    tube_deg: float
    free_beyond_deg: dict[str, float]  # by cone: the policy may rest this far from its edge
    momentum_budget_mNms: float
    null_momentum_mNms: float | None  # at which the board arms; None with three wheels
    latch_lasts_s: float | None  # None if no cone moves
    largest_inertia_error: float | None
    # None if recovery is not proved.
    recovery_from_deg_s: float | None
    recovery_within_s: float | None
    recovery_null_mNms: float | None


def slew_figures(tube: Tube, *, recovers: bool, inertia_percent: int | None) -> SlewFigures:
    craft, design, spare = tube.craft, tube.design, len(tube.craft.wheels) > 3
    moving = any(cone.direction_rate for cone in craft.cones)
    free = {
        cone.name: up(Fraction(math.acos(own.slide - 1) - cone.clearance) / DEGREE[0])
        for cone, own in zip(craft.cones, design.cones, strict=True)
    }
    budget = budget_of(craft, design) / MILLI
    return SlewFigures(
        top_rate_deg_s=down(NEARLY * design.top_rate / DEGREE[1]),
        top_acceleration_deg_s2=down(design.acceleration / DEGREE[1]),
        braking_deg_s2=down(design.braking / craft.period / DEGREE[1]),
        lead_s=up(lead_time(design, craft.period)),
        tube_deg=up(tube.margin / DEGREE[0]),
        free_beyond_deg=free,
        momentum_budget_mNms=float(budget) if craft.momentum_budget else down(budget),
        null_momentum_mNms=down(design.null_arming / MILLI) if spare else None,
        latch_lasts_s=down(int(design.oldest) * craft.period) if moving else None,
        largest_inertia_error=inertia_percent and inertia_percent / 100,
        recovery_from_deg_s=down(design.recovery_rate / DEGREE[1]) if recovers else None,
        recovery_within_s=up(Recovery(tube).seconds) if recovers else None,
        recovery_null_mNms=down(Recovery(tube).first_null / MILLI * Fraction(999, 1000))
        if recovers and spare
        else None,
    )


def up(x: Fraction) -> float:
    return float(_UP.divide(x.numerator, x.denominator))


def down(x: Fraction) -> float:
    return float(_DOWN.divide(x.numerator, x.denominator))
