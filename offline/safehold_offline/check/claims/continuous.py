"""The claims that carry each loop's proofs over to the coupled plant in continuous time.

A loop has a position q and a velocity v. F is its sampled plant and T the period. Its disturbances
are p (held), a (which absorbs what moves v) and b (which absorbs what is left of q). "Low" and
"high" are the ends of a disturbance's range. `docs/safety-case.md` gives the argument.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from safehold_offline.check.claims.claim import Claim, Parts, SplitClaim
from safehold_offline.check.engine.statement import Statement, clipped
from safehold_offline.check.loop import nominal_range, speed_limits
from safehold_offline.model.box import Box
from safehold_offline.model.builder import Value, call, joined
from safehold_offline.model.continuous import Continuous, Regime
from safehold_offline.model.mission import Limits, Mission
from safehold_offline.model.obligation import Obligation

_PREFIXES: dict[Literal["hard", "fine"], str] = {"hard": "", "fine": "fine-"}


def claims(mission: Mission) -> Iterator[Claim]:
    for group, prefix in _PREFIXES.items():
        if group == "hard" or all(loop.fine for loop in mission.loops):
            for index, loop in enumerate(mission.loops):
                yield Coupling(f"{loop.name}.{prefix}coupling", group, index)
                yield Gap(f"{loop.name}.{prefix}gap", group, index)
            for index, wheel in enumerate(mission.wheels):
                yield Acceleration(f"{wheel.name}.{prefix}acceleration", group, index)


@dataclass(frozen=True)
class ContinuousClaim(SplitClaim):
    index: int  # of its loop, or its wheel

    @abstractmethod
    def pose(self, case: "ContinuousCase") -> "Posed": ...

    def case(self, mission: Mission) -> "ContinuousCase":
        if mission.continuous is None:
            raise ValueError(f"mission {mission.name} has no continuous plant")
        return ContinuousCase(self.name, mission, mission.continuous, self.group == "fine")

    def obligation(self, mission: Mission, parts: Parts) -> Obligation:
        return self.pose(self.case(mission)).obligation

    @property
    def regime(self) -> str:
        return "nominal" if self.group == "fine" else "fault"


class Coupling(ContinuousClaim):
    def sentence(self, mission: Mission) -> str:
        return (
            f"With every loop within its {self.group} limits, all that the other loops, the wheels "
            f"and the outside do to this one lies within its own {self.regime} range, at every "
            "instant."
        )

    def assumes(self) -> Sequence[str]:
        return self.regime, "plant", "wheels", "latency"

    def pose(self, case: "ContinuousCase") -> "Posed":
        return case.coupling(self.index)


class Gap(ContinuousClaim):
    def sentence(self, mission: Mission) -> str:
        return (
            "Every continuous motion under that coupling ends a period where the sampled plant "
            f"can, and on the way strays no more than the {self.group} limits allow for."
        )

    def assumes(self) -> Sequence[str]:
        return ()

    def pose(self, case: "ContinuousCase") -> "Posed":
        return case.gap(self.index)


class Acceleration(ContinuousClaim):
    def sentence(self, mission: Mission) -> str:
        bound = f"its {self.regime} bound, on which the coupling rests"
        return f"The wheel's speed changes no faster than {bound}."

    def assumes(self) -> Sequence[str]:
        return self.regime, "plant", "wheels"

    def pose(self, case: "ContinuousCase") -> "Posed":
        return case.acceleration(self.index)


@dataclass(frozen=True, eq=False)
class Posed:
    obligation: Obligation
    variables: tuple[str, ...]  # in words, one an input


@dataclass(frozen=True, eq=False)
class _Instant:
    """Any moment of any period, with every loop within its limits."""

    statement: Statement
    variables: tuple[str, ...]
    states: Value
    commands: list[Value]  # one a loop
    disturbances: list[Value]  # each loop's own
    derivatives: Value
    others: list[Value]


@dataclass(frozen=True, eq=False)
class ContinuousCase:
    """Each public method bears its claim's name."""

    name: str
    mission: Mission
    plant: Continuous
    fine: bool  # nominal disturbances, the network's commands and the fine limits

    def coupling(self, index: int) -> Posed:
        """F_v(a low) < v(0) + T v'(t) < F_v(a high), and |q'(t) - v(t)| < slip."""
        loop, limits, slip = (
            self.mission.loops[index],
            self._limits(index).box,
            self._regime.slips[index],
        )
        now = self._instant(limits)
        (start,), statement = now.others, now.statement
        position, velocity = now.states[2 * index], now.states[2 * index + 1]
        slowest, fastest = self._velocities(
            index, start, now.commands[index], now.disturbances[index]
        )
        # The state is no further from the sample's than these same bounds have let it get.
        low, high = limits.ranges[1]
        travel, room = self._times_period(max(-low, high) + slip), float((high - low) / 1024)
        statement.assume(joined(position - start[0], start[0] - position) - travel)
        ends, builder = joined(start[1], slowest, fastest), statement.builder
        statement.assume(velocity - builder.largest(ends, exact=True) - room)
        statement.assume(-velocity - builder.largest(-ends, exact=True) - room)
        reached = start[1] + now.derivatives[2 * index + 1] * self._times_period(1)
        statement.show(slowest - reached)
        statement.show(reached - fastest)
        _show_smaller(statement, now.derivatives[2 * index] - velocity, float(slip))
        at_start = (f"{loop.name}.{name} at the sample" for name in loop.system.states)
        return self._posed(statement, (*now.variables, *at_start))

    def acceleration(self, index: int) -> Posed:
        """A wheel's speed changes more slowly than the bound that `_instant` relies on."""
        now = self._instant()
        rate = now.derivatives[len(now.states) + index]
        _show_smaller(now.statement, rate, float(self._regime.accelerations[index]))
        return self._posed(now.statement, now.variables)

    def gap(self, index: int) -> Posed:
        """Every motion that `coupling` allows ends at some F(s, u, d), and strays little before."""
        loop, limits, own = self.mission.loops[index], self._limits(index), self._own(index)
        b = self.plant.absorbers[index].position
        statement = Statement(limits.box, self._commands(index), own)
        s, u, d = statement.variables
        slowest, fastest = self._velocities(index, s, u, d)
        spread = fastest - slowest
        slip = self._regime.slips[index]

        # q(T) - T v(T) / 2 is within `wander` of q + T v / 2, whatever the mean acceleration.
        def surplus(end: Fraction) -> Value:
            after = call(loop.system.plant, s, u, _replaced(d, b, end))
            return after[0] - s[0] - (after[1] + s[1]) * self._times_period(Fraction(1, 2))

        wander = spread * self._times_period(Fraction(1, 8)) + self._times_period(slip)
        statement.show(surplus(own.lower[b]) + wander)
        statement.show(wander - surplus(own.upper[b]))

        # How far each state can be from the straight line between its two samples.
        allowed = call(limits.between_samples, s)
        for change in (fastest - s[1], s[1] - slowest):
            bow = change * self._times_period(Fraction(1, 8))
            statement.show(bow - allowed[0] + self._times_period(slip / 2))
        statement.show(spread * 0.25 - allowed[1])

        # As the subject, F is shown to be defined, and so continuous, for every a and b.
        names = (*loop.system.states, *loop.system.commands, *loop.system.disturbances)
        subject = call(loop.system.plant, s, u, d)
        return Posed(statement.obligation(self.name, subject), names)

    def _instant(self, *others: Box) -> _Instant:
        loops, plant, regime = self.mission.loops, self.plant, self._regime
        each, wheels = range(len(loops)), self.mission.wheels
        fastest = speed_limits(wheels)
        # The actuators were set from speeds that were measured up to a period and the latency ago.
        # The latency can reach back to before the network took over, and so into the fault range.
        period, latency = self.mission.period_s, self.mission.latency.total_s
        rates = zip(regime.accelerations, plant.fault.accelerations, plant.speed_noise, strict=True)
        lags = [rate * period + wider * latency + noise for rate, wider, noise in rates]
        statement = Statement(
            Box.of(pair for n in each for pair in self._limits(n).box.ranges),
            Box.from_floats(fastest),
            Box.about_zero(lags),
            regime.disturbances,
            *map(self._commands, each),
            *map(self._own, each),
            *others,
        )
        states, speeds, lag, outside, *rest = statement.variables
        commands, own = rest[: len(loops)], rest[len(loops) : 2 * len(loops)]
        builder = statement.builder
        measured = [clipped(builder.cast(speeds + lag), fastest)] if wheels else []
        signals = call(self.mission.actuators.stage, *commands, *measured)
        held = [d[n] for d, one in zip(own, plant.absorbers, strict=True) for n in one.held]
        variables = (
            *(f"{x.name}.{name}" for x in loops for name in x.system.states),
            *(f"{wheel.name}.speed" for wheel in wheels),
            *(f"{wheel.name}.speed's error as measured" for wheel in wheels),
            *plant.disturbances,
            *(f"{x.name}.{name}" for x in loops for name in x.system.commands),
            *(f"{x.name}.{name}" for x in loops for name in x.system.disturbances),
        )
        derivatives = call(plant.derivative, states, speeds, signals, *held, outside)
        return _Instant(
            statement, variables, states, commands, own, derivatives, rest[2 * len(loops) :]
        )

    def _velocities(self, index: int, s: Value, u: Value, d: Value) -> tuple[Value, Value]:
        """F_v with a low, and with a high."""
        plant, own = self.mission.loops[index].system.plant, self._own(index)
        a = self.plant.absorbers[index].velocity
        low, high = (call(plant, s, u, _replaced(d, a, end))[1] for end in own.ranges[a])
        return low, high

    @property
    def _regime(self) -> Regime:
        return self.plant.nominal if self.fine else self.plant.fault

    def _times_period(self, factor: Fraction | int) -> float:
        return float(factor * self.mission.period_s)

    def _limits(self, index: int) -> Limits:
        loop = self.mission.loops[index]
        if (limits := loop.fine if self.fine else loop.hard) is None:
            raise ValueError(f"loop {loop.name} has no fine limits")
        return limits

    def _commands(self, index: int) -> Box:
        loop = self.mission.loops[index]
        # With latency, the fallback's last command still acts after the network has taken over.
        is_network = self.fine and not loop.delayed_plant
        return Box.from_floats(loop.network.limits) if is_network else loop.command_range

    def _own(self, index: int) -> Box:
        loop = self.mission.loops[index]
        return nominal_range(loop) if self.fine else loop.fault

    def _posed(self, statement: Statement, names: Iterable[str]) -> Posed:
        return Posed(statement.obligation(self.name, statement.builder.input), tuple(names))


def _replaced(values: Value, position: int, by: Fraction) -> Value:
    builder, order = values.builder, list(range(len(values)))
    order[position] = len(values)
    return builder.gather([values, builder.constant(float(by), exact=True)], order)


def _show_smaller(statement: Statement, value: Value, size: float) -> None:
    statement.show(value - size)
    statement.show(-value - size)
