"""What follows from a spacecraft's description alone, exactly or rounded the safe way."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

import numpy as np

from safehold_offline.model.rational import (
    UNIT_ERROR,
    Exact,
    eigenvalue_bounds,
    exact,
    inverse,
    length,
    root_up,
    spread,
)
from safehold_offline.model.spacecraft import Spacecraft
from safehold_offline.model.verdict import NotShown

HALF_ULP = Fraction(1, 2**24)  # the share by which a reading is rounded on its way to the board


@dataclass(frozen=True, eq=False)
class Geometry:
    """J is the body's true inertia, Jn the nominal one, and A has a column for each wheel."""

    axes: Exact
    inertia: Exact  # Jn
    inverse_inertia: Exact
    allocation: Exact  # B, with A B = I
    null_basis: Exact  # N, with a column for each spare wheel
    null_coordinates: Exact  # C, with N C = I - B A

    least_nominal: Fraction  # below Jn's eigenvalues
    least_inertia: Fraction  # below J's
    most_inertia: Fraction  # above J's
    inertia_share: Fraction  # J is within this share of Jn, as quadratic forms
    mismatch: Fraction  # above |J^-1 Jn - I|
    frame_rate: Fraction  # above that of the reference frame
    # With a float32's rounding.
    attitude_error: Fraction
    rate_error: Fraction
    # The estimated momentum errs by this, and by the next times the measured rate.
    momentum_error: Fraction
    momentum_slope: Fraction
    disturbance: Fraction  # on the body: outside torque, friction and misalignment
    skewed_momentum: Fraction  # that misaligned wheels hold where it is not thought to be
    null_friction: Fraction  # above |C friction|
    null_error: Fraction  # of the estimate of C h; and again, this much for each rad/s of the body
    null_slope: Fraction
    null_gain: Fraction  # above |C x| for x within 1 of 0
    # By wheel, above the length of its row of B, of B Jn and of N.
    shares: Exact
    acceleration_shares: Exact
    null_shares: Exact


@lru_cache(maxsize=8)
def geometry_of(craft: Spacecraft) -> Geometry:
    axes, inertia, wheels = craft.axes, craft.body_inertia, craft.wheels
    spins, torques, speeds, frictions, tachometers, skews = exact(
        (x.inertia, x.max_torque, x.max_speed, x.torque_error, x.speed_error, x.alignment_error)
        for x in wheels
    ).T
    skews, tachometers = skews + UNIT_ERROR, tachometers + HALF_ULP * (speeds + tachometers)
    # A stronger wheel gets more of the work.
    weighted = axes * torques * spins * speeds
    allocation = weighted.T @ inverse(weighted @ axes.T)
    basis = exact(_null_vectors(axes)).reshape(-1, len(wheels))
    rest = np.eye(len(wheels), dtype=int) - allocation @ axes
    coordinates = exact(one @ rest / (one @ one) for one in basis).reshape(basis.shape)

    (least, most), (_, locked) = map(eigenvalue_bounds, (inertia, exact(craft.inertia)))
    # The locked inertia is the body's and the spin's, and the spin's axes may be skewed.
    error = craft.inertia_error
    spun: Fraction = error * sum(spins) * (1 + 3 * UNIT_ERROR) + 2 * spins @ skews
    if not least or (share := error + spun / least) >= 1:
        raise NotShown("the wheels' spin may be all of the spacecraft's inertia")
    frame_rate = length(exact(craft.orbit_rate)) * (1 + UNIT_ERROR)
    rate_error = craft.rate_error + 2 * HALF_ULP * (craft.rate_limit + craft.rate_error)
    rate_error += UNIT_ERROR * frame_rate
    skewed = skews @ (spins * (speeds + craft.rate_limit))
    return Geometry(
        axes=axes,
        inertia=inertia,
        inverse_inertia=inverse(inertia),
        allocation=allocation,
        null_basis=basis.T,
        null_coordinates=coordinates,
        least_nominal=least,
        least_inertia=(1 - share) * least,
        most_inertia=(1 + share) * most,
        inertia_share=share,
        mismatch=share / (1 - share) * root_up(most / least),
        frame_rate=frame_rate,
        attitude_error=craft.attitude_error + 3 * HALF_ULP,
        rate_error=rate_error,
        momentum_error=(1 + error) * locked * rate_error
        + spread(axes, spins * tachometers)
        + skewed,
        momentum_slope=error * locked,
        disturbance=craft.outside_torque + spread(axes, frictions) + skews @ (torques + frictions),
        skewed_momentum=skewed,
        null_friction=spread(coordinates, frictions),
        null_error=spread(coordinates, spins * tachometers),
        null_slope=spread(coordinates, spins),
        null_gain=spread(coordinates, [Fraction(1)] * len(wheels)),
        shares=exact(map(length, allocation)),
        acceleration_shares=exact(map(length, allocation @ inertia)),
        null_shares=exact(map(length, basis.T)),
    )


def _null_vectors(axes: Exact) -> Iterator[Exact]:
    """Orthogonal, exactly in the null space, and of about length 1: Gram-Schmidt, with pivoting."""
    rest = np.eye(axes.shape[1], dtype=int) - axes.T @ inverse(axes @ axes.T) @ axes
    for _ in range(axes.shape[1] - 3):
        vector = rest[int(np.argmax(rest.diagonal()))]
        rest = rest - np.outer(vector, vector) / (vector @ vector)
        yield vector * Fraction(round(2**20 / length(vector)), 2**20)
