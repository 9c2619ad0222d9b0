"""Commands that the guard tries. The proof rests on their tests, and on nothing in here."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from safehold_offline.check.spacecraft.design import ConeDesign, SlewDesign
from safehold_offline.check.spacecraft.geometry import Geometry
from safehold_offline.model.rational import Exact, adjugate, cross, exact, unit
from safehold_offline.model.scalars import Scalar, ScalarBuilder, Scalars
from safehold_offline.model.spacecraft import MILLI, Spacecraft

NEARLY = Fraction(99, 100)  # of a limit, so that rounding fails no test
_ALL_BUT = 1 - Fraction(1, 2**12)
_NUDGE = Fraction(
    1, 1000
)  # so that there is a way out from the very middle of a cone, and round it
# Seconds in which a slide takes up an excess of rate. Any faster, it would pass the attitude's
# noise on to the motors.
_SETTLING = Fraction(1, 2)
_WISHED = Fraction(3, 4)  # the share of a slide's acceleration that may go the policy's way
_SINGULAR = Fraction(1, 10**4)  # keeps the allocation finite when too few wheels are left


class View(NamedTuple):
    """A cone, as the body sees it when this period's command starts to act."""

    design: ConeDesign
    axis: Exact
    avoided: Scalars
    cosine: Scalar
    inward: Scalars  # axis x avoided: a turn about this brings the two together


def scaled_into_limits(
    builder: ScalarBuilder,
    craft: Spacecraft,
    geometry: Geometry,
    design: SlewDesign,
    torque_mNm: Scalars,
    gyroscopic: Scalars,
) -> Scalars:
    """The acceleration that the policy's torque gives, once it is scaled down as a whole."""
    spare = (
        exact(x.max_torque for x in craft.wheels) * _ALL_BUT
        - geometry.null_shares * design.null_torque
    )
    loads = builder.lets((geometry.allocation.T * MILLI / spare).T @ torque_mNm)
    wanted = builder.lets(geometry.inverse_inertia * MILLI @ torque_mNm)
    lost = builder.lets(geometry.inverse_inertia @ gyroscopic)
    room = builder.greatest(
        design.acceleration * _ALL_BUT - builder.length(lost), design.acceleration / 100
    )
    excess = builder.length(wanted) / room
    scale = 1 / builder.greatest(1, builder.greatest(*loads), -builder.least(*loads), excess)
    return np.asarray(wanted * scale - lost)


def lead_time(design: SlewDesign, period: Fraction) -> Fraction:
    """For how long a slide allows the present rate to go on, before the fallback would brake."""
    reach = period * design.own_acceleration
    return 2 * (design.arc_slope * reach + design.arc_base) + max(_SETTLING, period) - period


class Slider:
    """Bends a wanted rate so that it nears no cone faster than the fallback could brake."""

    def __init__(
        self,
        builder: ScalarBuilder,
        design: SlewDesign,
        period: Fraction,
        rate: Scalars,
        views: list[View],
    ) -> None:
        self._builder, self._rate, self._top = builder, rate, design.top_rate
        self._reach = NEARLY * period * design.own_acceleration
        size = builder.length(rate)
        seconds = builder.let(2 * design.arc_slope * size + lead_time(design, period))
        share = period / max(_SETTLING, period)
        self._walls = []
        for view in views:
            aside = cross(
                view.axis, exact(np.eye(3, dtype=int).tolist())[np.argmin(abs(view.axis))]
            )
            # In no plane of symmetry.
            aside = unit(aside + cross(view.axis, aside) * Fraction(3, 4))
            normal = builder.lets(view.inward + _NUDGE * aside)
            bend = (view.avoided @ rate) * (view.axis @ rate) - view.cosine * (rate @ rate)
            room = ((view.design.slide - 1) - view.cosine) / seconds
            allowed = room - seconds * (builder.greatest(bend, 0) * Fraction(1, 2))
            # Half-way through the hysteresis, it gives up being gentle.
            firm = ((view.design.soft + view.design.hard) / 2 - 1 - view.cosine) / seconds
            most = builder.least(share * allowed + (1 - share) * (rate @ normal), firm)
            self._walls.append((normal, most, builder.greatest(normal @ normal, _NUDGE**2)))

    def objection(self, wanted: Scalars) -> Scalar:
        """Above 0 if a slide would change this rate."""
        excesses = (wanted @ normal - most for normal, most, _ in self._walls)
        return self._builder.greatest(*excesses, self._builder.length(wanted) - NEARLY * self._top)

    def slide(self, wanted: Scalars) -> Scalars:
        """The wish is cut down first, so that it cannot crowd out the push from a cone."""
        builder = self._builder
        modest = builder.lets(self._rate + builder.trim(wanted - self._rate, _WISHED * self._reach))
        return self.within_reach(self.along_cones(modest, NEARLY * self._top), "slide")

    def along_cones(self, wanted: Scalars, fastest: Fraction) -> Scalars:
        builder = self._builder
        for normal, most, square in self._walls:
            push = builder.greatest(wanted @ normal - most, 0) / square
            wanted = builder.lets(wanted - builder.least(push, self._top / _NUDGE) * normal)
        return builder.lets(builder.trim(wanted, fastest))

    def within_reach(self, wanted: Scalars, name: str) -> Scalars:
        """The rate at the period's end, on the way to the one wanted."""
        builder = self._builder
        step = builder.name(
            f"{name}_step",
            builder.trim(builder.name(f"{name}_gap", wanted - self._rate), self._reach),
        )
        return np.asarray(self._rate + step)


def among_the_powered(
    builder: ScalarBuilder, craft: Spacecraft, geometry: Geometry, torque: Scalars, powered: Scalars
) -> Scalars:
    """The least motor torques in mNm that give the body this one, scaled into their limits."""
    axes, limits = geometry.axes, exact(wheel.max_torque for wheel in craft.wheels)
    weights = (limits / max(limits)) ** 2
    entries = [
        [axes[i] * axes[j] * weights @ powered + _SINGULAR * (i == j) for j in range(3)]
        for i in range(3)
    ]
    gram = np.array([builder.lets(row) for row in entries])
    cofactors = adjugate(gram)
    cofactors = np.array(
        [builder.lets(cofactors[min(i, j), max(i, j)] for j in range(3)) for i in range(3)]
    )
    # Still to be divided by the determinant.
    loads = builder.lets(
        builder.lets((axes * weights / limits).T @ builder.lets(cofactors @ torque)) * powered
    )
    divisor = builder.greatest(
        gram[0] @ cofactors[0], builder.greatest(*loads), -builder.least(*loads), _SINGULAR**3
    )
    return np.asarray(-limits / MILLI * builder.lets(loads * (1 / divisor)))
