"""The sensor watch: its graph, and the proof that sound sensors raise no alarm.

The attitude is compared with two that the gyro has carried forward: the last reading that was new,
and a filter's, which remembers far longer. The rate is compared with the torque sent, for as long
as it reads the same. docs/slew-guard.md has the lemmas.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from safehold_offline.check.spacecraft.design import Inequality, WatchDesign
from safehold_offline.check.spacecraft.geometry import Geometry
from safehold_offline.check.spacecraft.quaternions import (
    LENGTH_SLACK,
    in_body,
    increment,
    truncation,
    turned,
)
from safehold_offline.check.spacecraft.rounding import Rounding
from safehold_offline.model.rational import cross, exact
from safehold_offline.model.scalars import Scalar, ScalarBuilder, Scalars
from safehold_offline.model.spacecraft import MILLI, Spacecraft
from safehold_runtime.events import JITTERS, REPEATS, Finding

FASTEST = Fraction(100)  # rad/s: a measured rate is clipped to this
FARTHEST = Fraction(10**15)  # and each value of a direction to this
UNIT_TOLERANCE = Fraction(1, 50)  # a quaternion further from length 1 is no attitude
_WIDEST = Fraction(1, 20)  # a tolerance that has grown to this starts again
_QUATERNION = 1 + 4 * _WIDEST  # the size of any that is carried forward


class Remembered(NamedTuple):
    """What the watch carries. Flags are 0 or 1."""

    attitude: Scalars  # as last measured
    rate: Scalars
    relative: Scalars
    torque: Scalars  # on the body, of the command before the last
    anchor: Scalars
    filtered: Scalars
    impulse: Scalars
    tolerance: Scalar
    primed: Scalar  # the last sample was one to compare with
    frozen: Scalar
    drifted: Scalar
    stuck: Scalar
    jitters: Scalar
    repeats: Scalar

    @classmethod
    def inputs(cls, builder: ScalarBuilder) -> "Remembered":
        widths = 4, 3, 3, 3, 4, 4, 3
        radii = 2, FASTEST, FASTEST, 10**6, 2, 2, 10**6
        named = zip(cls._fields, widths, radii, strict=False)
        vectors = [builder.inputs(f"last_{name}", width, radius) for name, width, radius in named]
        scalars = [*builder.inputs("last_tolerance", 1, 1), *builder.inputs("last_flags", 4, 1)]
        return cls._make((*vectors, *scalars, *builder.inputs("last_counts", 2, 2 * JITTERS)))


class Sample:
    """The next inputs of a shield's graph, and what all of it needs of them."""

    def __init__(self, builder: ScalarBuilder, craft: Spacecraft, geometry: Geometry) -> None:
        wheels, name = craft.wheels, builder.name
        self.sent = builder.inputs("sent", len(wheels), [2 * x.max_torque / MILLI for x in wheels])
        raw = builder.inputs("raw_attitude", 4, 2)
        self.rate = builder.inputs("rate", 3, FASTEST)
        self.raw_target = builder.inputs("raw_target", 4, 2)
        self.raw_directions = {
            x: builder.inputs("raw_direction", 3, FARTHEST) for x in craft.directions
        }
        self.speeds = builder.inputs(
            "speeds", len(wheels), [2 * (x.max_speed + x.speed_error) for x in wheels]
        )
        self.powered = builder.inputs("powered", len(wheels), 1)
        (self.continues,) = builder.inputs("continues", 1, 1)

        attitude, self.lost = normalised(builder, raw)
        self.attitude = name("attitude", attitude)
        self.frame_rate = builder.lets(in_body(builder, self.attitude, exact(craft.orbit_rate)))
        self.relative = name("relative", self.rate - self.frame_rate)
        self.rate_size = builder.length(self.rate)
        spins = geometry.axes * exact(wheel.inertia for wheel in wheels)
        self.momentum = name("momentum", exact(craft.inertia) @ self.rate + spins @ self.speeds)
        self.torque = name("torque", -MILLI * geometry.axes @ self.sent)
        self.gyroscopic = builder.lets(cross(self.rate, self.momentum))


def normalised(builder: ScalarBuilder, raw: Scalars) -> tuple[Scalars, Scalar]:
    """And a value that is above 0 if it is far from length 1."""
    size = builder.length(raw)
    off = builder.greatest(size - (1 + UNIT_TOLERANCE), (1 - UNIT_TOLERANCE) - size)
    return raw * (1 / builder.greatest(size, Fraction(1, 2))), off


def watch(
    builder: ScalarBuilder,
    craft: Spacecraft,
    geometry: Geometry,
    design: WatchDesign,
    last: Remembered,
    now: Sample,
    excess: Scalar | int,
) -> dict[Finding, Scalar]:
    """Names what it carries "carried". It is off while `excess` is above 0, or the rate is high."""
    period, late, name, flag = craft.period, craft.latency, builder.name, builder.if_at_most
    off = builder.greatest(now.rate_size - design.slow, now.lost, excess)
    primed = flag(off, 0, now.continues, 0)
    on = builder.let(primed * last.primed)

    # The trapezoid rule, and what the change of command within the period adds to it.
    change = (
        late
        * (period - late)
        / 4
        * geometry.inverse_inertia
        @ builder.lets(last.torque - now.torque)
    )
    half_turn = builder.clip(period / 4 * last.relative + period / 4 * now.relative + change, 1)
    step = increment(builder, name("half_turn", half_turn))
    anchor, filtered = (name("ahead", turned(q, step)) for q in (last.anchor, last.filtered))
    short, long = (name("residual", _towards(builder, q, now.attitude)) for q in (anchor, filtered))

    moved = builder.length(now.attitude - last.attitude)
    same = flag(moved, 0, 1, 0)
    (tolerance,) = name("tolerance", [last.tolerance + design.growth])
    jumped = flag(builder.length(short), tolerance, 0, on)
    size = builder.length(long)
    drifted = flag(size, flag(last.drifted, 0, design.drift, design.drift / 2), 0, on)
    # Noise shows as a change that the turn does not explain. A slow or coarse sensor repeats.
    jitter = flag(moved, 2 * builder.length(half_turn) + design.tolerance / 100, 0, 1)
    jitters = flag(moved, 0, last.jitters, flag(last.repeats, 0, last.jitters + jitter, 0))
    repeats = builder.let(same * (last.repeats + 1))
    silent = flag(REPEATS, repeats, flag(JITTERS, jitters, 1, 0), 0)
    frozen = flag(last.frozen + jumped + drifted + silent, 0, 0, same)

    # Past its bound the filter moves no faster, so an alarm lasts until the gyro could explain it.
    pull = flag(frozen, 0, design.pull * (design.drift / builder.greatest(size, design.drift)), 0)
    (pull,) = name("pull", [pull])
    pulled = name("pulled", filtered + pull * long)
    renew = flag(tolerance, _WIDEST, 1 - same * on, 1)

    acted = late * last.torque + (period - late) * now.torque - period * now.gyroscopic
    impulse = name("impulse", (1 - design.leak) * last.impulse + acted)
    steady = flag(builder.length(now.rate - last.rate), 0, 1, 0)
    counted = builder.let(steady * on)
    # With the attitude frozen too, the whole sample is.
    pushed = flag(builder.length(impulse), design.impulse, silent, counted)
    stuck = flag(last.stuck + pushed, 0, 0, steady)

    carried = Remembered(
        *(now.attitude, now.rate, now.relative, now.torque),
        builder.select(renew, anchor, now.attitude),
        builder.select(on, now.attitude, pulled),
        impulse * counted,
        flag(renew, 0, tolerance, design.tolerance),
        *(primed, frozen, drifted, stuck, jitters, repeats),
    )
    name("carried", [x for one in carried for x in ([one] if isinstance(one, Scalar) else one)])
    return {
        Finding.ATTITUDE_LOST: now.lost,
        Finding.ATTITUDE_FROZEN: frozen,
        Finding.ATTITUDE_JUMPED: flag(frozen, 0, jumped, 0),
        Finding.ATTITUDE_DRIFTED: flag(frozen + jumped, 0, drifted, 0),
        Finding.SENSOR_STUCK: stuck,
    }


def _towards(builder: ScalarBuilder, q: Scalars, reading: Scalars) -> Scalars:
    """To whichever sign of the reading is nearer."""
    (sign,) = builder.name("sign", [builder.if_at_most(0, q @ reading, 1, -1)])
    return builder.lets(sign * reading - q)


@dataclass(frozen=True)
class WatchAllowances:
    """Bounds on float32 errors, each of the value with its name, given those before it."""

    length_share: Fraction
    length_error: Fraction
    attitude: Fraction
    relative: Fraction
    momentum: Fraction
    half_turn: Fraction
    ahead: Fraction
    residual: Fraction
    tolerance: Fraction
    pulled: Fraction
    impulse: Fraction

    @classmethod
    def of(
        cls, rounding: Rounding, craft: Spacecraft, geometry: Geometry, design: WatchDesign
    ) -> "WatchAllowances":
        error, one, rate = rounding.error, 1 + LENGTH_SLACK, 2 * design.slow
        speed = 2 * max(wheel.max_speed + wheel.speed_error for wheel in craft.wheels)
        torque = 2 * sum(wheel.max_torque for wheel in craft.wheels)
        momentum = 2 * (
            exact(craft.inertia).trace() * rate + speed * sum(x.inertia for x in craft.wheels)
        )
        rounded = error("torque", sent=torque / MILLI)
        torques = {"torque": Fraction(torque), "last_torque": Fraction(torque)}
        switching = craft.period**2 * rounded / geometry.least_nominal
        return cls(
            *rounding.of_lengths(),
            rounding.relative("attitude", Fraction(1), raw_attitude=Fraction(2)),
            error("relative", attitude=one, rate=rate),
            error("momentum", rate=rate, speeds=speed),
            error("half_turn", relative=2 * rate, last_relative=2 * rate, **torques) + switching,
            error(
                "ahead",
                4,
                half_turn=craft.period * rate,
                last_anchor=_QUATERNION,
                last_filtered=_QUATERNION,
            ),
            error("residual", 4, ahead=_QUATERNION, attitude=one, sign=Fraction(1)),
            error("tolerance", last_tolerance=_WIDEST),
            error("pulled", ahead=_QUATERNION, residual=4 * _WIDEST, pull=Fraction(1)),
            error(
                "impulse", last_impulse=2 * design.impulse, rate=rate, momentum=momentum, **torques
            )
            + craft.period * rounded,
        )


@dataclass(frozen=True, eq=False)
class WatchBounds:
    """For a period at whose ends the watch is on. The rest is the caller's to show."""

    craft: Spacecraft
    geometry: Geometry
    design: WatchDesign
    rounding: WatchAllowances
    momentum: Fraction  # the total is at most this
    commanded: Fraction  # and Jn^-1 times the torque sent, at most this
    disturbance: Fraction  # the rest of the torque on the body

    def at_most(self, bound: Fraction) -> Fraction:
        """The length of a vector for which the board computes at most this."""
        return (bound + self.rounding.length_error) / (1 - self.rounding.length_share)

    def reads(self, length: Fraction) -> Fraction:
        """The most that the board computes for a vector of this length."""
        return length * (1 + self.rounding.length_share) + self.rounding.length_error

    @cached_property
    def attitude_error(self) -> Fraction:
        """Once the board has normalised it."""
        return self.geometry.attitude_error + 3 * self.rounding.attitude

    @cached_property
    def rate_error(self) -> Fraction:
        """Of the rate against the reference frame."""
        turned = self.attitude_error + 5 * self.rounding.attitude
        return self.geometry.rate_error + self.geometry.frame_rate * turned + self.rounding.relative

    @cached_property
    def momentum_error(self) -> Fraction:
        slope, rate = self.geometry.momentum_slope, self.at_most(self.design.slow)
        return self.geometry.momentum_error + slope * rate + self.rounding.momentum

    @cached_property
    def coupling(self) -> Fraction:
        return self.craft.period * self.momentum / self.geometry.least_inertia / 2

    @cached_property
    def _pushed(self) -> Fraction:
        geometry = self.geometry
        return (1 + geometry.mismatch) * self.commanded + self.disturbance / geometry.least_inertia

    @cached_property
    def rate(self) -> Fraction:
        """Throughout the period."""
        sampled = self.at_most(self.design.slow) + self.geometry.rate_error
        return (sampled + self.craft.period * self._pushed / 2) / (1 - self.coupling)

    @cached_property
    def acceleration(self) -> Fraction:
        return self._pushed + self.rate * self.momentum / self.geometry.least_inertia

    @cached_property
    def _precession(self) -> Fraction:
        """How fast the momentum changes, as the body sees it."""
        return self.rate * self.momentum + self.craft.outside_torque

    @cached_property
    def step(self) -> Fraction:
        """What carrying an attitude through a period adds to its error, as a quaternion."""
        geometry, period, late = self.geometry, self.craft.period, self.craft.latency
        rate, turning = self.rate + geometry.frame_rate, self.rate * geometry.frame_rate
        varying = self.acceleration * self.momentum + self.rate * self._precession
        unsteady = (self.disturbance + period / 2 * varying) / geometry.least_inertia + turning
        angle = period * self.rate_error + period**2 / 4 * unsteady
        angle += late * (period - late) * geometry.mismatch * self.commanded
        angle += period**3 / 12 * rate * (self.acceleration + turning)  # coning
        series = truncation(period * rate + angle + 2 * self.rounding.half_turn)
        return angle / 2 + self.rounding.half_turn + _QUATERNION * series + self.rounding.ahead

    @cached_property
    def noise(self) -> Fraction:
        """Of a measured quaternion."""
        return self.geometry.attitude_error / 2 + self.rounding.attitude

    @cached_property
    def unexplained(self) -> Fraction:
        """The impulse that a period may hold, beside what the board reckons."""
        period, rate = self.craft.period, self.at_most(self.design.slow)
        torque = self.disturbance + rate * (self.momentum_error + period * self._precession)
        torque += (self.geometry.rate_error + period * self.acceleration / 2) * self.momentum
        alike = self.geometry.most_inertia * self.at_most(Fraction(0))
        return period * torque + self.rounding.impulse + 2 * alike

    def inequalities(self) -> Iterator[Inequality]:
        design, rounding, geometry = self.design, self.rounding, self.geometry
        yield Inequality("watch-coupling", self.coupling, Fraction(1))
        # Then a half turn is within the size that its allowance supposes, and no clip acts.
        rate = self.rate + geometry.frame_rate + self.rate_error
        yield Inequality("watch-rate", rate + self.craft.period * self.commanded, 4 * design.slow)
        yield Inequality("watch-turn", self.craft.period * design.slow, Fraction(1, 4))
        yield Inequality(
            "watch-tolerance", self.reads(2 * self.noise + rounding.residual), design.tolerance
        )
        yield Inequality("watch-growth", self.reads(self.step) + rounding.tolerance, design.growth)
        added = self.step + rounding.pulled + rounding.residual
        drift = 2 * self.noise + added / design.pull + self.step + rounding.residual
        yield Inequality("watch-drift", self.reads(drift), design.drift)
        widest = max(design.tolerance, design.growth, design.drift / 2)
        yield Inequality("watch-width", widest, _WIDEST)
        yield Inequality("watch-shares", max(design.pull, design.leak), Fraction(1))
        impulse = 2 * geometry.most_inertia * geometry.rate_error + self.unexplained / design.leak
        yield Inequality("watch-impulse", self.reads(impulse), design.impulse)
        yield Inequality(
            "watch-range",
            max(design.impulse, 2 * sum(x.max_torque for x in self.craft.wheels)),
            Fraction(10**5),
        )
