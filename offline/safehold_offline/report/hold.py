"""The report's words on a spacecraft that holds an attitude, in the units of its mission's file."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction

from safehold_offline.check.claims.claim import Assumption
from safehold_offline.model.hold import HoldDesign
from safehold_offline.model.spacecraft import MILLI, Spacecraft
from safehold_offline.report.figures import down, up
from safehold_offline.report.spacecraft import LIVE, degrees, described, each


@dataclass(frozen=True)
class HoldFigures:
    """Each list is by axis."""

    rate_deg_s: list[float]  # the loops' own limits
    policy_torque_mNm: list[float]  # a greater one is scaled down
    fallback_torque_mNm: list[float]
    slew_rate_deg_s: list[float]  # the most that the fallback asks for
    momentum_budget_mNms: float
    largest_inertia_error: float | None


def hold_figures(craft: Spacecraft, design: HoldDesign, inertia_percent: int | None) -> HoldFigures:
    slews = zip(design.slew_angle, *design.gains[:2], strict=True)
    stated = craft.momentum_budget
    return HoldFigures(
        rate_deg_s=list(map(up, design.hard.rate)),
        policy_torque_mNm=_rounded(design.network_limit),
        fallback_torque_mNm=_rounded(design.fallback_limit),
        slew_rate_deg_s=_rounded(angle * kp / kd for angle, kp, kd in slews),
        momentum_budget_mNms=float(stated / MILLI) if stated else down(design.budget / MILLI),
        largest_inertia_error=inertia_percent and inertia_percent / 100,
    )


def limits(craft: Spacecraft) -> list[str]:
    torque = each((wheel.max_torque for wheel in craft.wheels), MILLI)
    return [*_within(craft.hold, craft.rate_limit), f"No motor is asked for over {torque} mNm."]


def fine_limits(craft: Spacecraft) -> list[str]:
    return _within(craft.fine.hold, craft.fine.rate_limit) if craft.fine else []


def _within(hold: Fraction | None, rate: Fraction) -> list[str]:
    return [
        f"The body stays within {degrees(hold or Fraction(0))}° of the target, about each axis.",
        f"It turns at less than {degrees(rate)}°/s.",
    ]


def findings(figures: HoldFigures) -> Iterator[str]:
    """What the user did not state, and needs to know."""
    yield (
        f"About x, y and z, the policy gets up to {_listed(figures.policy_torque_mNm)} mNm, and "
        f"the guard keeps the rates in the frame below {_listed(figures.rate_deg_s)}°/s."
    )
    budget = f"The momentum budget is {figures.momentum_budget_mNms:g} mNms."
    if largest := figures.largest_inertia_error:
        budget += f" An inertia error of up to {largest:.0%} would prove Hard too, if certified so."
    yield budget


def assumptions(craft: Spacecraft, figures: HoldFigures | None) -> list[Assumption]:
    found = {one.name: one for one in described(craft)}
    for name in ("inertia", "torques"):
        watched = "No. It disarms once it sees an axis leave its outer set."
        found[name] = found[name]._replace(watched=watched)
    text = found["wheels"].text
    speeds = (Fraction(math.floor(x)) if x > 10 else x for x in craft.cutoff_speeds)
    text += f" To stay armed, they read below {each(speeds, Fraction(1))} rad/s."
    if any(viscous := [wheel.viscous_friction for wheel in craft.wheels]):
        text += f" Their viscous friction is {each(viscous, MILLI)} mNm s/rad."
    found["wheels"] = Assumption("wheels", text, "For power, yes. For speed, before it saturates.")
    more = [
        (
            "set-point",
            "The target is valid, and does not change.",
            "Yes: it disarms, slews and arms again.",
        )
    ]
    if fine := craft.fine:
        text = (
            f"For Fine, outside torque is at most {float(fine.outside_torque / MILLI):g} mNm, and "
            f"each motor errs by at most {float(fine.torque_error / MILLI):g} mNm."
        )
        more.append(("nominal", text, "In part, one period late. A small excess can pass unseen."))
    if figures:
        text = f"To stay armed, total momentum is within {figures.momentum_budget_mNms:g} mNms."
        more.append(("budget", text, "Yes: it disarms."))
    return [*found.values(), *(Assumption(*one) for one in more), LIVE]


def not_covered(*, fine: bool) -> list[str]:
    return [
        "Any time at which the board is disarmed, as at power-on or on the way to a new target. It "
        "then does its best to damp its rates and turn to the target.",
        "That the policy ever drives" + ("." if fine else ", or how well it points."),
        "Flexing, sloshing and whatever else a rigid body leaves out.",
        "The wheels' speeds, and dumping momentum, which is for your own software.",
    ]


def _rounded(numbers: Iterable[Fraction]) -> list[float]:
    return [float(f"{float(one):.3g}") for one in numbers]


def _listed(numbers: list[float]) -> str:
    return f"{numbers[0]:g}, {numbers[1]:g} and {numbers[2]:g}"
