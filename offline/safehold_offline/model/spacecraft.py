"""A spacecraft, as its mission describes it. Units are SI, and angles are in radians.

Each bound that was given in degrees is rounded the safe way.
"""

from dataclasses import dataclass
from fractions import Fraction

from safehold_offline.model.rational import Exact, exact
from safehold_runtime.signals import Signal

Vector = tuple[Fraction, ...]
MILLI = Fraction(1, 1000)


@dataclass(frozen=True)
class ReactionWheel:
    name: str
    axis: Vector  # of length 1, as are all directions here, to within `UNIT_ERROR`
    inertia: Fraction
    max_torque: Fraction
    max_speed: Fraction
    torque_error: Fraction
    speed_error: Fraction
    alignment_error: Fraction
    viscous_friction: Fraction = Fraction(0)  # for each rad/s; a hold's board compensates it


@dataclass(frozen=True)
class Cone:
    """The body's `axis` stays further than `clearance` from `side` times the direction."""

    name: str
    axis: Vector
    direction: Vector | str  # a name: it comes with each sample
    side: int  # 1 for a keep-out cone, -1 for a keep-in cone
    clearance: Fraction
    angle_deg: Fraction  # as stated
    direction_error: Fraction
    direction_rate: Fraction


@dataclass(frozen=True)
class FineHold:
    """Tighter limits, which hold while the network drives and the torques are within these."""

    hold: Fraction
    rate_limit: Fraction
    outside_torque: Fraction
    torque_error: Fraction  # of each wheel


@dataclass(frozen=True)
class Spacecraft:
    period: Fraction
    latency: Fraction  # from the instant of a sample until its command acts; at most a period
    inertia: tuple[Vector, ...]  # with the wheels locked
    inertia_error: Fraction
    outside_torque: Fraction
    momentum_budget: Fraction | None
    attitude_error: Fraction
    rate_error: Fraction
    orbit_rate: Vector  # at which the reference frame turns
    wheels: tuple[ReactionWheel, ...]
    rate_limit: Fraction
    cones: tuple[Cone, ...]
    policy_every: int = 1  # periods
    hold: Fraction | None = None  # from the target, about each axis; in place of cones
    fine: FineHold | None = None

    @property
    def axes(self) -> Exact:
        """A column for each wheel."""
        return exact(wheel.axis for wheel in self.wheels).T

    @property
    def body_inertia(self) -> Exact:
        """Without the wheels' spin."""
        spins = exact(wheel.inertia for wheel in self.wheels)
        return exact(exact(self.inertia) - self.axes * spins @ self.axes.T)

    @property
    def cutoff_speeds(self) -> Exact:
        """A wheel that reads faster may reach its limit under the commands that are yet to act."""
        ahead = self.period + self.latency
        gains = (ahead * (x.max_torque + x.torque_error) / x.inertia for x in self.wheels)
        pairs = zip(self.wheels, gains, strict=True)
        return exact(max(x.max_speed - x.speed_error - gain, x.max_speed / 2) for x, gain in pairs)

    @property
    def directions(self) -> tuple[str, ...]:
        """The names of those that come with each sample, in its order."""
        return tuple(dict.fromkeys(x.direction for x in self.cones if isinstance(x.direction, str)))

    @property
    def states(self) -> tuple[Signal, ...]:
        """Of a sample."""
        parts = [("attitude", "wxyz", ""), ("rate", "xyz", "rad/s"), ("target", "wxyz", "")]
        parts += [(name, "xyz", "") for name in self.directions]
        return tuple(Signal(f"{name}.{x}", unit) for name, axes, unit in parts for x in axes)
