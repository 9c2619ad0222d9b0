"""The report's words on a spacecraft that slews, in the units of its mission's file."""

from collections.abc import Iterable, Iterator
from fractions import Fraction

from safehold_offline.check.claims.claim import Assumption
from safehold_offline.model.rational import DEGREE
from safehold_offline.model.spacecraft import MILLI, Cone, Spacecraft, Vector
from safehold_offline.report.figures import SlewFigures
from safehold_runtime.events import REPEATS

LIVE = Assumption(
    "live",
    f"To stay armed, a noisy attitude does not repeat for {REPEATS} periods.",
    "Yes: it takes the sensor to be frozen, and disarms.",
)


def limits(craft: Spacecraft) -> list[str]:
    torque = each((wheel.max_torque for wheel in craft.wheels), MILLI)
    speed = each((wheel.max_speed for wheel in craft.wheels), Fraction(1))
    return [
        *map(_cone, craft.cones),
        f"The body turns at less than {degrees(craft.rate_limit)}°/s.",
        f"No wheel is asked for over {torque} mNm, or reaches {speed} rad/s.",
    ]


def _cone(cone: Cone) -> str:
    angle, direction = f"{float(cone.angle_deg):g}°", cone.direction
    where = f"more than {angle} from" if cone.side > 0 else f"within {angle} of"
    named = direction if isinstance(direction, str) else _vector(direction)
    return f"{cone.name}: the body's axis {_vector(cone.axis)} stays {where} {named}."


def findings(figures: SlewFigures) -> Iterator[str]:
    """What the user did not state, and needs to know."""
    free = f"The policy is free up to {figures.top_rate_deg_s:g}°/s"
    if nearest := max(figures.free_beyond_deg.values(), default=None):
        free += f", and may come to rest {nearest:g}° from a cone"
    yield f"{free}."
    if figures.recovery_from_deg_s is not None:
        yield (
            f"Disarmed, the board damps {figures.recovery_from_deg_s:g}°/s within "
            f"{figures.recovery_within_s:g} s, and can then arm if it is clear of the cones."
        )
    budget = f"The momentum budget is {figures.momentum_budget_mNms:g} mNms."
    if largest := figures.largest_inertia_error:
        budget += f" An inertia error of up to {largest:.0%} would prove too, if certified so."
    yield budget


def described(craft: Spacecraft) -> list[Assumption]:
    """Those that a spacecraft's description states, whatever its limits."""
    wheels = craft.wheels
    torque_error = each((wheel.torque_error for wheel in wheels), MILLI)
    speed_error = each((wheel.speed_error for wheel in wheels), Fraction(1))
    skews = each((wheel.alignment_error for wheel in wheels), DEGREE[1])
    aligned = f"within {skews}° of" if any(x.alignment_error for x in wheels) else "on"
    late = f"{float(craft.latency):g} s after its sample" if craft.latency else "at once"
    frame = f" The frame turns at {_vector(craft.orbit_rate, DEGREE[0])}°/s." * any(
        craft.orbit_rate
    )
    found = [
        (
            "sample",
            f"A sample comes every {float(craft.period):g} s. All of these hold from power-on.",
            "Yes: it disarms.",
        ),
        ("latency", f"A command acts {late}.", "In part: it disarms on a sample that is too old."),
        (
            "sensors",
            f"Readings are good to {degrees(craft.attitude_error)}°, "
            f"{degrees(craft.rate_error)}°/s and, for wheels, {speed_error} rad/s.{frame}",
            "In part: it disarms if the attitude freezes, jumps or drifts against the gyro, or the "
            "gyro sticks. A steady bias, or a drift as slow as the gyro's, goes unseen.",
        ),
        (
            "inertia",
            f"The inertia is within {float(100 * craft.inertia_error):g}% of the stated one, and "
            "each wheel's is exact.",
            "No. It disarms once it sees the body leave its tube.",
        ),
        (
            "torques",
            f"Outside torque, with any dumping, is at most {float(craft.outside_torque / MILLI):g} "
            f"mNm, and each motor errs by at most {torque_error} mNm.",
            "No. It disarms once it sees the body leave its tube.",
        ),
        ("wheels", f"All wheels are powered, and {aligned} their axes.", "For power, yes."),
    ]
    return [Assumption(*one) for one in found]


def assumptions(craft: Spacecraft, figures: SlewFigures | None) -> list[Assumption]:
    found = described(craft)
    sources = {
        f"{x.direction if isinstance(x.direction, str) else x.name} is known to "
        f"{degrees(x.direction_error)}° and moves at most {degrees(x.direction_rate)}°/s"
        for x in craft.cones
        if x.direction_error or isinstance(x.direction, str)
    }
    if sources:
        watched = "In part: it disarms if a supplied one jumps, or moves twice as fast."
        found.append(Assumption("directions", f"Direction {'; '.join(sorted(sources))}.", watched))
    if figures:
        text = f"To stay armed, total momentum is within {figures.momentum_budget_mNms:g} mNms."
        found.append(Assumption("budget", text, "Yes. It reports the time left, and then disarms."))
    found.append(LIVE)
    if figures and figures.recovery_from_deg_s is not None:
        text = "Recovery starts with no alarm, the motors idle or damping"
        if null := figures.recovery_null_mNms:
            text += f", and up to {null:g} mNms cancelling among the wheels"
        found.append(Assumption("recovery", f"{text}.", "No."))
    return found


def not_covered(craft: Spacecraft, figures: SlewFigures | None) -> list[str]:
    said = [
        "Any limit while the board is disarmed, as at power-on or with a dead wheel. It then "
        "does its best to damp its rates and leave the cones.",
        "That the policy reaches its target, or how well it points.",
        "Flexing, sloshing and whatever else a rigid body leaves out.",
        "Dumping momentum, which is for your own software.",
    ]
    if figures and figures.latch_lasts_s:
        said.append(
            "Staying armed near a moving cone. The board backs away, and disarms before the cone "
            f"is reached if no path has passed for {figures.latch_lasts_s:g} s."
        )
    return said


def degrees(radians: Fraction) -> str:
    return f"{float(radians / DEGREE[0]):g}"


def each(values: Iterable[Fraction], unit: Fraction) -> str:
    """One figure, or one for each wheel."""
    texts = [f"{float(value / unit):g}" for value in values]
    return texts[0] if len(set(texts)) == 1 else f"its own of {', '.join(texts)}"


def _vector(vector: Vector, unit: Fraction = Fraction(1)) -> str:
    return f"[{', '.join(f'{round(float(x / unit), 4) + 0:g}' for x in vector)}]"
