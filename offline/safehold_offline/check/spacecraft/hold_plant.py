"""What the described spacecraft adds to each loop of a hold. docs/hold.md has the lemmas.

All is exact in fractions, and the search reads the same formulas in floats. Arguments and results
by axis are in the loops' units.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import product

import numpy as np

from safehold_offline.check.spacecraft.design import Inequality
from safehold_offline.check.spacecraft.geometry import HALF_ULP, Geometry, geometry_of
from safehold_offline.model.hold import UNIT, Envelope, HoldDesign, applied
from safehold_offline.model.mission import ROUNDING
from safehold_offline.model.rational import UNIT_ERROR, Exact, exact, length, root_up, spread
from safehold_offline.model.spacecraft import MILLI, Spacecraft


def uncompensated(craft: Spacecraft) -> Spacecraft:
    """With all of each wheel's friction as its error."""
    wheels = (
        replace(x, torque_error=x.torque_error + x.viscous_friction * x.max_speed)
        for x in craft.wheels
    )
    return replace(craft, wheels=tuple(wheels))


def when_nominal(craft: Spacecraft) -> Spacecraft:
    """With Fine's limits and torques."""
    if (fine := craft.fine) is None:
        raise ValueError("the spacecraft has no fine limits")
    wheels = (replace(x, torque_error=min(x.torque_error, fine.torque_error)) for x in craft.wheels)
    return replace(
        craft,
        wheels=tuple(wheels),
        outside_torque=fine.outside_torque,
        rate_limit=fine.rate_limit,
        hold=fine.hold,
    )


def wheel_errors(craft: Spacecraft, *, fine: bool) -> Exact:
    """Lemma "wheels": each one's net torque, less what `motor` counts as its motor's."""
    whole = uncompensated(craft)
    geometry, age = geometry_of(whole), craft.period + craft.latency
    torques = exact(x.max_torque + x.torque_error for x in whole.wheels)
    # The gyroscopic torque does no work, so this holds before the board arms, too.
    spun_up = age * (sum(torques) + craft.outside_torque)
    body = (geometry.most_inertia * craft.rate_limit + spun_up) / geometry.least_inertia
    errors = []
    for wheel, torque in zip((when_nominal(craft) if fine else craft).wheels, torques, strict=True):
        reading = wheel.speed_error + HALF_ULP * (wheel.max_speed + wheel.speed_error)
        stale = reading + age * torque / wheel.inertia + 2 * body
        errors.append(wheel.torque_error + wheel.viscous_friction * stale)
    return exact(errors)


@dataclass(frozen=True, eq=False)
class Coupling:
    """G is the inverse of the nominal inertia Jn, and g one of its rows."""

    geometry: Geometry
    errors: Exact  # see `wheel_errors`
    undirected: Fraction  # the outside torque, and that of misaligned wheels

    @classmethod
    def of(cls, craft: Spacecraft, *, fine: bool) -> "Coupling":
        whole = uncompensated(craft)
        skewed = sum(
            (x.alignment_error + UNIT_ERROR) * (x.max_torque + x.torque_error) for x in whole.wheels
        )
        outside = (when_nominal(craft) if fine else craft).outside_torque
        return cls(geometry_of(whole), wheel_errors(craft, fine=fine), outside + skewed)

    @cached_property
    def _steady(self) -> tuple[Exact, Fraction]:
        """Above |g d| for each g, and above |d|, for the torque d that is not gyroscopic."""
        inverse, axes = self.geometry.inverse_inertia, self.geometry.axes
        along = abs(inverse @ axes) @ self.errors + exact(map(length, inverse)) * self.undirected
        return along, spread(axes, self.errors) + self.undirected

    def push(self, momentum: Fraction, rates: Exact, commanded: Exact) -> Exact:
        """Lemma "push". Each rate and commanded acceleration is within these."""
        geometry, (along, steady) = self.geometry, self._steady
        inverse, frame = geometry.inverse_inertia, geometry.frame_rate
        rates, commanded = rates * UNIT, commanded * UNIT
        turned = exact(spread(_crossing(g), rates) + length(g) * frame for g in inverse)
        # The torque's size, as G measures it.
        unmeant = steady + momentum * (length(rates) + frame)
        corners = (commanded * np.array((1, *signs)) for signs in product((1, -1), repeat=2))
        size = root_up(max(x @ geometry.inertia @ x for x in corners))
        size += root_up(unmeant**2 / geometry.least_nominal)
        mismatch = geometry.inertia_share / (1 - geometry.inertia_share)
        missed = exact(map(root_up, inverse.diagonal())) * mismatch * size
        return np.asarray((along + turned * momentum + missed + length(rates) * frame) / UNIT)


def slip(angles: Exact, rates: Exact) -> Exact:
    """Lemma "slip". Each angle and rate is within these."""
    angles = angles * UNIT
    crossed = np.array(
        [angles[n - 2] * rates[n - 1] + angles[n - 1] * rates[n - 2] for n in range(3)]
    )
    return np.asarray(crossed / 2 + angles @ angles / 16 * length(rates))


def _crossing(vector: Exact) -> Exact:
    x, y, z = vector
    return exact([[0, -z, y], [z, 0, -x], [-y, x, 0]])


def _envelope(design: HoldDesign, *, fine: bool) -> Envelope:
    if (within := design.fine if fine else design.hard) is None:
        raise ValueError("the design has no fine limits")
    return within


def plant(craft: Spacecraft, design: HoldDesign, *, fine: bool) -> Iterator[Inequality]:
    """Within their limits, the loops' disturbances cover all that their plants leave out."""
    within = _envelope(design, fine=fine)
    angles, rates = exact(within.angle), exact(within.rate)
    commanded = design.commanded(craft, ROUNDING, fine=fine)
    pushes = Coupling.of(craft, fine=fine).push(design.momentum, rates, commanded)
    for index, slipped in enumerate(slip(angles, rates)):
        yield Inequality("push", pushes[index], within.push[index])
        yield Inequality("slip", slipped, within.slip[index])


def limits(craft: Spacecraft, design: HoldDesign, *, fine: bool) -> Iterator[Inequality]:
    """The loops' limits are within the stated ones."""
    within, stated = _envelope(design, fine=fine), when_nominal(craft) if fine else craft
    yield Inequality("angle", max(within.angle) * UNIT, stated.hold or 0)
    frame = geometry_of(uncompensated(craft)).frame_rate
    yield Inequality("rate", length(exact(within.rate)) * UNIT + frame, stated.rate_limit)


def motor(craft: Spacecraft, design: HoldDesign) -> Iterator[Inequality]:
    """Each motor is within its limit, and the body gets the commands to within `ROUNDING`.

    That is for any torque in the null space within its clip, at the measured wheel speeds.
    """
    stage, received, count = design.stage(craft), applied(craft), len(craft.wheels)
    commands = design.command_limit
    # The board clips each speed to a limit that is less than this.
    speeds = exact((x.max_speed + x.speed_error) * (1 + 8 * HALF_ULP) for x in craft.wheels)
    radii = np.concatenate((commands, speeds, exact(design.null_limits)))
    sizes = abs(stage) @ radii
    # A term is rounded as a product, and in each sum. It may also underflow.
    rounded = sizes * (stage.shape[1] + 2) * HALF_ULP + Fraction(stage.shape[1], 2**149)
    for wheel, torque in zip(craft.wheels, sizes + rounded, strict=True):
        yield Inequality("motor-limit", torque * MILLI, wheel.max_torque)
    got = received[:, :count] @ stage
    got[:, : 3 + count] += np.hstack((-np.eye(3, dtype=int), received[:, count:]))
    missed = abs(got) @ radii + abs(received[:, :count]) @ rounded
    for error, most in zip(missed, commands, strict=True):
        yield Inequality("motor-error", error, ROUNDING * most)
    for gains in design.null_gains:
        yield Inequality("null-range", abs(exact(gains)) @ speeds, 10**30)
