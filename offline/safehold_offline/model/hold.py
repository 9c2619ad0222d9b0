"""The numbers that a search chooses for a hold. The claims of docs/hold.md bear each one out.

Each body axis is a loop, in degrees and mNm. A `Vector` has a number for each axis.
"""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from safehold_offline.model.rational import DEGREE, Exact, exact, inverse
from safehold_offline.model.spacecraft import MILLI, Spacecraft, Vector

AXES = "xyz"
UNIT = DEGREE[0]  # the loops' degree, which is rational


@dataclass(frozen=True)
class Envelope:
    """For one guarantee: the loops' limits, and what holds while all are within them."""

    angle: Vector
    rate: Vector
    push: Vector  # above the rate's derivative, less the commanded acceleration
    slip: Vector  # above the angle's derivative, less the rate


@dataclass(frozen=True)
class HoldDesign:
    budget: Fraction  # of momentum in Nms, unless the mission states one
    momentum: Fraction  # the true one, while the board is armed
    angle_noise: Fraction
    rate_noise: Fraction
    hard: Envelope
    fine: Envelope | None
    initial_angle: Vector
    initial_rate: Vector
    network_limit: Vector
    fallback_limit: Vector
    gains: tuple[Vector, Vector, Vector]  # the fallback's: on angle, rate and last command
    slew_angle: Vector  # the fallback takes no error to be larger, which limits its rate
    # By wheel: its motor's torque for each command, and for each torque in the null space.
    shares: tuple[Vector, ...]
    null_shares: tuple[tuple[Fraction, ...], ...]
    # By spare wheel: that torque for each wheel's speed, and the most of it.
    null_gains: tuple[tuple[Fraction, ...], ...]
    null_limits: tuple[Fraction, ...]

    @property
    def command_limit(self) -> Exact:
        return exact(map(max, self.network_limit, self.fallback_limit))

    def commanded(self, craft: Spacecraft, rounding: Fraction, *, fine: bool) -> Exact:
        """The greatest acceleration, with the actuator stage's rounding."""
        # With latency, the fallback's last command still acts after the network has taken over.
        most = exact(self.network_limit) if fine and not craft.latency else self.command_limit
        return exact((most + self.command_limit * rounding) * authority(craft))

    def stage(self, craft: Spacecraft) -> Exact:
        """Float32s. Commands, wheels' speeds, torques in the null space -> motors' torques."""
        viscous = exact(Fraction(float(np.float32(x))) for x in _viscous_mNm(craft))
        return np.hstack((exact(self.shares), np.diag(viscous), exact(self.null_shares)))


def authority(craft: Spacecraft) -> Exact:
    """The acceleration that each loop's command stands for, for each mNm."""
    return exact(MILLI / UNIT / craft.body_inertia.diagonal())


def applied(craft: Spacecraft) -> Exact:
    """Motors' torques, wheels' speeds -> the loops' commands.

    A command is the torque that would give its axis the same acceleration, were it alone.
    """
    inertia = craft.body_inertia
    reaction = -np.diag(inertia.diagonal()) @ inverse(inertia) @ craft.axes
    return np.hstack((reaction, -reaction * _viscous_mNm(craft)))


def _viscous_mNm(craft: Spacecraft) -> Exact:
    return exact(wheel.viscous_friction / MILLI for wheel in craft.wheels)


# Lemma "sampling". Accelerations are in deg/s^2.


def drift(craft: Spacecraft, push: Exact, slip: Exact) -> Exact:
    """How far a period's last angle can be from the one that the mean push would give."""
    return push * craft.period**2 / 4 + slip * craft.period  # type: ignore[no-any-return]


def strays(craft: Spacecraft, commanded: Exact, push: Exact, slip: Exact) -> tuple[Exact, Exact]:
    """How far the angle and the rate can be from the line between their samples."""
    period, late = craft.period, craft.latency
    switched = commanded * 2 * late * (period - late) / period
    return (commanded + push) * period**2 / 8 + slip * period / 2, push * period / 2 + switched
