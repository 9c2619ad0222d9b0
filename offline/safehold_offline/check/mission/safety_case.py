"""The claims about a mission's loops and actuators. `docs/safety-case.md` adds them up.

s is the state, y = float32(s + n) its measurement and F the plant. O and I are the outer and inner
sets. O(y) and I(y) are the barriers as the board computes them, and Y is the guard's box.
Everything that flies is taken from the plan, and only the plant and limits from the mission.
"""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from safehold_offline.check.engine.statement import (
    Statement,
    StateSet,
    Step,
    beyond,
    clipped,
    next_float32,
    sensed,
)
from safehold_offline.model.barrier import Barrier, Frame
from safehold_offline.model.box import Box
from safehold_offline.model.builder import Builder, Value, call, joined
from safehold_offline.model.mission import ROUNDING, Limits, Mission, MissionLoop
from safehold_offline.model.obligation import Obligation
from safehold_offline.model.system import support
from safehold_runtime.graph import Graph, Op
from safehold_runtime.plan import Actuators, Controller, Guard, Ranges, Wheel


@dataclass(frozen=True, eq=False)
class LoopCase:
    """One loop's claims. Each method bears its claim's name."""

    loop: MissionLoop
    guard: Guard
    outer_frame: Frame
    inner_frame: Frame

    def start(self) -> Obligation:
        """s in the initial set => the arm test passes. Without it, Hard could be vacuous."""
        return self._passes_at_start("start", self.guard.outer, self.guard.levels.arm)

    def arm(self) -> Obligation:
        """y in Y and O(y) <= arm => s in O."""
        return self._test_implies("arm", self._outer, self.guard.levels.arm)

    def domain(self) -> Obligation:
        """s in O => y in Y and in the sensors' range, and O(y) <= breach."""
        statement, (s, n) = self._outer.for_every_member(self._noise)
        y = sensed(s, n)
        statement.show_within(y, self.loop.sensor_range)
        self._show_passes(statement, y, self.guard.outer, self.guard.levels.breach)
        return statement.obligation(self._name("domain"), s)

    def fallback(self) -> Obligation:
        """s in O => F(s, fallback(y)) in O, over the fault range."""
        return fallback_claim(self.loop, self._outer.barrier)

    def hand_over(self) -> Obligation:
        """s in O and I(y) <= quiet => F(s, u) in O, over the fault range, for any network's u.

        Without the Fine guarantee, I reads u too.
        """
        loop = self.loop
        statement, (s, n, u, error, d) = self._outer.for_every_member(
            self._noise,
            Box.from_floats(loop.network.limits),
            command_error(loop, fault=True),
            loop.fault,
        )
        tested = [sensed(s, n)] if loop.fine else [sensed(s, n), u]
        statement.assume(call(self.guard.inner, *tested) - self.guard.levels.quiet)
        self._outer.show_member(statement, call(loop.system.plant, s, u + error, d))
        return statement.obligation(self._name("hand-over"), s)

    def hard_limits(self) -> Obligation:
        """s in O => s is not unsafe, and is within the hard limits until the next sample."""
        return hard_limits_claim(self.loop, self._outer.barrier)

    def engage(self) -> Obligation:
        """s in the initial set => the entry test passes. Without it, Fine could be vacuous."""
        return self._passes_at_start("engage", self.guard.inner, self.guard.levels.entry)

    def entry(self) -> Obligation:
        """y in Y and I(y) <= entry => s in I."""
        return self._test_implies("entry", self._inner, self.guard.levels.entry)

    def nominal(self) -> Obligation:
        """s in I => the network's output is finite and F(s, network(y)) in I, when nominal."""
        return nominal_claim(self.loop, self._inner.barrier)

    def quiet(self) -> Obligation:
        """s in I => y in Y and I(y) <= quiet."""
        statement, (s, n) = self._inner.for_every_member(self._noise)
        self._show_passes(statement, sensed(s, n), self.guard.inner, self.guard.levels.quiet)
        return statement.obligation(self._name("quiet"), s)

    def successor(self) -> Obligation:
        """s in I => the next measurement passes the successor test, when nominal."""
        statement, (s, n, u, error, d, next_n) = self._inner.for_every_member(
            self._noise,
            Box.from_floats(self.loop.network.limits),
            command_error(self.loop, fault=False),
            nominal_range(self.loop),
            self._noise,
        )
        next_y = sensed(call(self.loop.system.plant, s, u + error, d), next_n)
        statement.show_at_most(call(self.guard.successor, sensed(s, n), u, next_y), 0.0)
        return statement.obligation(self._name("successor"), s)

    def fine_limits(self) -> Obligation:
        """s in I => s is within the fine limits until the next sample."""
        return fine_limits_claim(self.loop, self._inner.barrier)

    @property
    def _outer(self) -> StateSet:
        return StateSet(Barrier(self.guard.outer, self.outer_frame), self.loop.system.domain)

    @property
    def _inner(self) -> StateSet:
        return StateSet(Barrier(self.guard.inner, self.inner_frame), self.loop.system.domain)

    @property
    def _noise(self) -> Box:
        return support(self.loop.system.sensor_noise)

    def _name(self, claim: str) -> str:
        return f"{self.loop.name}.{claim}"

    def _show_passes(self, statement: Statement, y: Value, barrier: Graph, level: float) -> None:
        statement.show_within(y, self.guard.box)
        statement.show_at_most(call(barrier, y), level)

    def _passes_at_start(self, claim: str, barrier: Graph, level: float) -> Obligation:
        statement = Statement(self.loop.system.initial, self._noise)
        s, n = statement.variables
        self._show_passes(statement, sensed(s, n), barrier, level)
        return statement.obligation(self._name(claim), s)

    def _test_implies(self, claim: str, states: StateSet, level: float) -> Obligation:
        # Every real s + n that rounds to a float32 in Y lies between Y's neighbours.
        box = self.guard.box
        ends = (map(Fraction, next_float32(*end)) for end in ((box.lower, -1), (box.upper, 1)))
        statement = Statement(Box.of(zip(*ends, strict=True)), self._noise)
        noisy, n = statement.variables
        statement.assume(call(states.barrier.graph, statement.builder.cast(noisy)) - level)
        s = noisy - n
        states.show_member(statement, s)
        return statement.obligation(self._name(claim), s)


HARD_CLAIMS: dict[str, Callable[[LoopCase], Obligation]] = {
    "start": LoopCase.start,
    "arm": LoopCase.arm,
    "domain": LoopCase.domain,
    "fallback": LoopCase.fallback,
    "hand-over": LoopCase.hand_over,
    "hard-limits": LoopCase.hard_limits,
}
FINE_CLAIMS: dict[str, Callable[[LoopCase], Obligation]] = {
    "engage": LoopCase.engage,
    "entry": LoopCase.entry,
    "nominal": LoopCase.nominal,
    "quiet": LoopCase.quiet,
    "successor": LoopCase.successor,
    "fine-limits": LoopCase.fine_limits,
}
GUARD_CLAIMS = HARD_CLAIMS | FINE_CLAIMS


# The claims about one barrier alone stand apart, since a search tries them before it has a guard.


def fallback_claim(loop: MissionLoop, outer: Barrier) -> Obligation:
    step = controlled_step(loop, loop.fallback, fault=True)
    return StateSet(outer, loop.system.domain).stays_inside(f"{loop.name}.fallback", step)


def nominal_claim(loop: MissionLoop, inner: Barrier) -> Obligation:
    step = controlled_step(loop, loop.network, fault=False)
    return StateSet(inner, loop.system.domain).stays_inside(f"{loop.name}.nominal", step)


def hard_limits_claim(loop: MissionLoop, outer: Barrier) -> Obligation:
    return _limits_claim(loop, "hard-limits", outer, loop.hard, loop.system.unsafe)


def fine_limits_claim(loop: MissionLoop, inner: Barrier) -> Obligation:
    if loop.fine is None:
        raise ValueError(f"loop {loop.name} has no fine limits")
    return _limits_claim(loop, "fine-limits", inner, loop.fine, None)


def _limits_claim(
    loop: MissionLoop, claim: str, barrier: Barrier, limits: Limits, unsafe: Graph | None
) -> Obligation:
    statement, (s,) = StateSet(barrier, loop.system.domain).for_every_member()
    statement.show(past_limits(limits, unsafe, s))
    return statement.obligation(f"{loop.name}.{claim}", s)


def past_limits(limits: Limits, unsafe: Graph | None, s: Value) -> Value:
    """Values that are all below 0 if s is safe, with room for what happens between samples."""
    limited = s[list(limits.limited)]
    stray = call(limits.between_samples, s)
    parts = [beyond(limits.box, limited + stray), beyond(limits.box, limited - stray)]
    return joined(*parts, call(unsafe, s)) if unsafe else joined(*parts)


def motor_claim(mission: Mission, actuators: Actuators, wheels: tuple[Wheel, ...]) -> Obligation:
    """Each signal is within its limits, and gives the commands meant at the measured speeds."""
    commands = Box.of(pair for loop in mission.loops for pair in loop.command_range.ranges)
    errors = Box.of(
        x for loop in mission.loops for x in times_greatest_command(loop, ROUNDING).ranges
    )
    statement = Statement(commands, Box.from_floats(speed_limits(wheels)))
    u, speeds = statement.variables
    signals = call(actuators.graph, u, speeds)
    limits = mission.actuator_limits.as_float32()
    # A limit of 0 holds by construction: the actuator stage ends in a clip there.
    for values, ends in ((signals, limits.upper), (-signals, -limits.lower)):
        if proved := np.flatnonzero(ends).tolist():
            statement.show_at_most(values[proved], ends[proved])
    missed = call(mission.applied, signals, speeds) - u
    statement.show(statement.builder.apply(Op.ABS, missed, exact=True) - errors.inner()[1])
    return statement.obligation("motor", statement.builder.input)


def controlled_step(loop: MissionLoop, controller: Controller, *, fault: bool) -> Step:
    """What is drawn is the sensor noise, the disturbances and the actuator stage's error."""
    disturbances = loop.fault if fault else nominal_range(loop)
    drawn = support(loop.system.sensor_noise), disturbances, command_error(loop, fault=fault)
    builder, (s, n, d, error) = Builder.with_parts(len(loop.states), *map(len, drawn))
    u = clipped(call(controller.graph, sensed(s, n)), controller.limits) + error
    return Step(builder.finish(call(loop.system.plant, s, u, d)), drawn[0] * drawn[1] * drawn[2])


def network_commands(loop: MissionLoop, *, fault: bool) -> Box:
    """All that the plant can be given while a network drives."""
    return Box.from_floats(loop.network.limits) + command_error(loop, fault=fault)


def nominal_range(loop: MissionLoop) -> Box:
    return support(loop.system.disturbances.values())


def speed_limits(wheels: tuple[Wheel, ...]) -> Ranges:
    fastest = np.array([wheel.speed_limit_rad_s for wheel in wheels], np.float32)
    return Ranges(-fastest, fastest)


def command_error(loop: MissionLoop, *, fault: bool) -> Box:
    """What the plant gets, less the command: the bounds of `motor` and `tachometer`, added."""
    by_speed = loop.allowances.fault_error if fault else loop.allowances.nominal_error
    return times_greatest_command(loop, loop.rounding) + Box.of((-x, x) for x in by_speed)


def times_greatest_command(loop: MissionLoop, factor: Fraction) -> Box:
    """A range about 0 for each command. It has some width even if the command is always 0."""
    sizes = (max(-low, high, Fraction(1, 10**30)) for low, high in loop.command_range.ranges)
    return Box.of((-size * factor, size * factor) for size in sizes)
