"""The claims about each loop's guard. `docs/safety-case.md` adds them up to Hard and Fine.

s is the state, y = float32(s + n) its measurement and F the plant. O and I are the outer and inner
sets. O(y) and I(y) are the barriers as the board computes them, and Y is the guard's box.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Literal, NamedTuple

from safehold_offline.check.claims.claim import IN_FLIGHT, Claim, Parts, SplitClaim
from safehold_offline.check.engine.statement import (
    Statement,
    StateSet,
    beyond,
    next_float32,
    sensed,
)
from safehold_offline.check.loop import (
    command_error,
    controlled_period,
    nominal_range,
)
from safehold_offline.model.barrier import Barrier, Frame
from safehold_offline.model.box import Box
from safehold_offline.model.builder import Value, call, joined, widened
from safehold_offline.model.flight_plan import Synthesized
from safehold_offline.model.mission import Limits, Mission, MissionLoop
from safehold_offline.model.obligation import Obligation
from safehold_offline.model.system import support
from safehold_offline.model.verdict import Damaged, Mismatched
from safehold_runtime.bundle import read_guard, write_guard
from safehold_runtime.graph import Graph
from safehold_runtime.plan import Guard
from safehold_runtime.sections import Reader, written

Hard = Literal["start", "arm", "domain", "fallback", "hand-over", "hard-limits"]
Fine = Literal["engage", "entry", "nominal", "quiet", "successor", "fine-limits"]
Condition = Hard | Fine


def claims(mission: Mission) -> Iterator[Claim]:
    for index, loop in enumerate(mission.loops):
        for part in CONDITIONS if loop.fine else HARD:
            yield GuardClaim(
                f"{loop.name}.{part}", "hard" if part in HARD else "fine", index, part=part
            )


@dataclass(frozen=True)
class GuardClaim(SplitClaim):
    """A loop's claims share its guard, and the coordinates in which proofs split each set."""

    loop: int
    part: Condition = field(kw_only=True)

    def sentence(self, mission: Mission) -> str:
        pending = ", with any command that `pending` allows on its way"
        return CONDITIONS[self.part].sentence.format(pending * bool(mission.latency.total_us))

    def assumes(self) -> Sequence[str]:
        return CONDITIONS[self.part].assumes

    def obligation(self, mission: Mission, parts: Parts) -> Obligation:
        return CONDITIONS[self.part].obligation(self.case(mission, parts))

    def case(self, mission: Mission, parts: Parts) -> "LoopCase":
        loop, fine = mission.loops[self.loop], guards_fine(parts)
        if loop.delayed_plant:
            from safehold_offline.check.delay import augmented_with_delay

            loop = augmented_with_delay(loop)
        if (self.group == "fine" and not fine) or (fine and not loop.fine):
            raise Mismatched(f"the guard is one for {'Fine' if fine else 'Hard alone'}")
        y, u = len(loop.states), len(loop.commands)
        guard = read_guard(Reader(parts["guard"]), loop.name, y, u, tests_command=not fine)
        # Obligations leave an idle node out, but on a board it fails a test if it is not finite.
        for graph in (guard.outer, guard.inner, guard.successor):
            if len(widened(graph, 0).nodes) != len(graph.nodes):
                raise Damaged(f"the guard of {loop.name} computes a value that it does not use")
        frames = (Frame.decode(parts[which], y) for which in ("outer", "inner"))
        return LoopCase(loop if fine else replace(loop, fine=None), guard, *frames)

    def about_a_network(self) -> bool:
        return CONDITIONS[self.part].assumes == ("noise",)

    def files(self) -> dict[str, str]:
        frames = {which: f"loop{self.loop}-{which}.frame" for which in ("outer", "inner")}
        return super().files() | frames

    def flown(self, aboard: Synthesized) -> Parts:
        return guard_parts(aboard.guards[self.loop], fine=aboard.fine)

    def stow(self, mission: Mission, parts: Parts, aboard: Synthesized) -> None:
        aboard.guards[self.loop] = self.case(mission, parts).guard


def guard_parts(guard: Guard, *, fine: bool) -> dict[str, bytes]:
    return {"guard": written(write_guard, guard)} | ({"fine": b""} if fine else {})


def guards_fine(parts: Parts) -> bool:
    """If not, the guard tests the network's command."""
    return "fine" in parts


@dataclass(frozen=True, eq=False)
class LoopCase:
    """One loop's obligations. Each method bears its claim's name."""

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


class _Rule(NamedTuple):
    obligation: Callable[[LoopCase], Obligation]
    sentence: str
    assumes: tuple[str, ...] = ("noise",)


_FAULT, _NOMINAL = ("fault", *IN_FLIGHT), ("nominal", *IN_FLIGHT)
HARD: dict[Condition, _Rule] = {
    "start": _Rule(LoopCase.start, "From every state of the initial set, the arm test passes{}."),
    "arm": _Rule(LoopCase.arm, "When the arm test passes, the state is in the outer set."),
    "domain": _Rule(
        LoopCase.domain,
        "In the outer set, the measurement is within the guard's box and shows no breach.",
    ),
    "fallback": _Rule(LoopCase.fallback, "The fallback keeps the state in the outer set.", _FAULT),
    "hand-over": _Rule(
        LoopCase.hand_over,
        "No command of the network's that the guard lets through takes the state out of the outer "
        "set in one period.",
        _FAULT,
    ),
    "hard-limits": _Rule(
        LoopCase.hard_limits, "The outer set is strictly within the hard limits.", ("between",)
    ),
}
FINE: dict[Condition, _Rule] = {
    "engage": _Rule(
        LoopCase.engage, "From every state of the initial set, the entry test passes{}."
    ),
    "entry": _Rule(LoopCase.entry, "When the entry test passes, the state is in the inner set."),
    "nominal": _Rule(LoopCase.nominal, "The network keeps the state in the inner set.", _NOMINAL),
    "quiet": _Rule(LoopCase.quiet, "In the inner set, the guard's level test passes."),
    "successor": _Rule(
        LoopCase.successor, "In the inner set, the guard's successor test passes.", _NOMINAL
    ),
    "fine-limits": _Rule(
        LoopCase.fine_limits, "The inner set is strictly within the fine limits.", ("between",)
    ),
}
CONDITIONS = HARD | FINE


# The claims about one barrier alone stand apart, since a search tries them before it has a guard.


def fallback_claim(loop: MissionLoop, outer: Barrier) -> Obligation:
    period = controlled_period(loop, loop.fallback, fault=True)
    return StateSet(outer, loop.system.domain).stays_inside(f"{loop.name}.fallback", period)


def nominal_claim(loop: MissionLoop, inner: Barrier) -> Obligation:
    period = controlled_period(loop, loop.network, fault=False)
    return StateSet(inner, loop.system.domain).stays_inside(f"{loop.name}.nominal", period)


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
