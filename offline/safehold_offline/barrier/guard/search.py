"""Finds a loop's guard: both barriers, the levels and the successor test, with their proofs."""

import logging
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from safehold_offline.barrier.ellipsoid import Ellipsoid, enlarged, fit_ellipsoid
from safehold_offline.barrier.falsifier import falsify
from safehold_offline.barrier.guard.admission import at_rest
from safehold_offline.barrier.guard.successor import (
    command_test,
    no_successor_test,
    successor_tests,
)
from safehold_offline.barrier.sampling import directions, extremes, sample
from safehold_offline.barrier.subjects import loop_subject
from safehold_offline.barrier.synthesis import Certified, attempt, prove_barrier, synthesize
from safehold_offline.barrier.task import Means, Task, avoiding_undefined, danger_graph
from safehold_offline.check.claims.guard import (
    CONDITIONS,
    FINE,
    HARD,
    Condition,
    LoopCase,
    fallback_claim,
    fine_limits_claim,
    hard_limits_claim,
    nominal_claim,
    past_limits,
)
from safehold_offline.check.engine.statement import level as level_of
from safehold_offline.check.loop import network_commands
from safehold_offline.jobs import Deadline
from safehold_offline.model.barrier import Barrier
from safehold_offline.model.builder import Value, call
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.mission import Limits, MissionLoop
from safehold_offline.model.obligation import Obligation, Reals, SplitProof
from safehold_offline.model.system import support
from safehold_offline.model.verdict import Candidate, Refuted, Unknown
from safehold_offline.search.prover import Untried
from safehold_offline.search.run import Run
from safehold_offline.search.split import MAX_LEAVES
from safehold_runtime.plan import Guard, Levels
from safehold_runtime.signals import Ranges

_log = logging.getLogger("safehold")

LoopVerdict = Candidate[SplitProof] | Refuted[Run] | Unknown

_BISECTIONS = 6
_BOXES_A_TRY = 100_000  # for a level that would be nice to have
# A network's reach in one period is scaled within these, by so many bisections.
_LEAST_GROWTH, _MOST_GROWTH, _GROWTHS = 0.25, 8.0, 4
_SPARE = 0.01  # in radii: the margin that an ellipsoid keeps, for a quick proof
_NOISE_ROOM = 2.5  # a test on y has to allow for noise on the way in and on the way out
_FAULTS_TRIED = 16
# Room around the initial set, in what a network and a fault can do in a period.
_ROOMS_TO_REST = (1.0, 2.0, 4.0)
_SECONDS_TO_ADMIT = 120.0
_NO_ROOM = Unknown(
    "no outer set was found that holds all that a fault can do in one period from the inner set. "
    "Try tighter fine limits, narrower network limits or wider hard limits"
)


@dataclass(frozen=True, eq=False)
class LoopResult:
    verdicts: dict[Condition, LoopVerdict]
    case: LoopCase | None = None  # None if there is no barrier
    shapes: dict[str, str] = field(default_factory=dict)  # of the outer and the inner barrier

    @property
    def proves_all(self) -> bool:
        return all(isinstance(verdict, Candidate) for verdict in self.verdicts.values())


def find_guard(
    loop: MissionLoop, deadline: Deadline, seed: int, *, maximise: bool = True
) -> LoopResult:
    """Unless it is to maximise the sets, it only settles whether every claim can be proved."""
    return _GuardSearch(loop, deadline, seed, maximise).run()


class _GuardSearch:
    def __init__(self, loop: MissionLoop, deadline: Deadline, seed: int, maximise: bool) -> None:
        self.maximise, self.may_train = maximise, True
        self.loop, self.deadline, self.rng = loop, deadline, np.random.default_rng(seed)
        self.noise = support(loop.system.sensor_noise)
        self.drawn_in_fault = self.noise * network_commands(loop, fault=True) * loop.fault
        self.verdicts: dict[Condition, LoopVerdict] = {}
        self.shapes: dict[str, str] = {}
        starts = sample(loop.system.initial, 128, self.rng)
        room = _NOISE_ROOM * self.noise.outer()[1]
        middle = starts.mean(axis=0)
        self.starts = starts + room * np.sign(starts - middle)

    def run(self) -> LoopResult:
        loop, case = self.loop, None
        if run := falsify(loop_subject(loop, loop.hard), None, self.deadline, self.rng):
            self.verdicts["fallback"] = Refuted(run)
        elif loop.fine:
            case = self._guard_for_both(loop.fine)
        else:
            case = self._guard_for_hard()
        failed = [kind for kind, one in self.verdicts.items() if not isinstance(one, Candidate)]
        untried = Untried(f"not tried, as {loop.name}.{failed[0] if failed else ''} is not proved")
        owed = CONDITIONS if loop.fine else HARD
        return LoopResult({x: self.verdicts.get(x, untried) for x in owed}, case, self.shapes)

    def _guard_for_hard(self) -> LoopCase | None:
        """If a network could not hold the initial set at rest, larger outer sets are tried."""
        resting = at_rest(self.loop)
        case = self._guard_any_network(self.starts, resting)
        if self.loop.hard.suggested or not (case and self.maximise and self._has_proved(HARD)):
            return case
        best = case, self.verdicts, self.shapes
        whole, self.deadline = self.deadline, self.deadline.share(0.7).within(_SECONDS_TO_ADMIT)
        for room in _ROOMS_TO_REST:
            if not (refused := _share_refused(best[0], resting)) or self.deadline.passed:
                break
            _log.info(
                "%s: the guard keeps the network out of part of the initial set", self.loop.name
            )
            self.verdicts, self.shapes = {}, {}
            case = self._guard_any_network(self._around(resting, room), resting)
            if not (case and self._has_proved(HARD)):
                break
            if _share_refused(case, resting) < refused:
                best = case, self.verdicts, self.shapes
        (case, self.verdicts, self.shapes), self.deadline = best, whole
        return case

    def _around(self, resting: Reals, room: float) -> Reals:
        """The starts, and so many times as far from rest as a period can take the state."""
        loop, size = self.loop, len(self.loop.states)
        given = extremes(len(resting), self.drawn_in_fault, self.rng)
        given[:, :size] += resting[:, :size]
        moved = np.nan_to_num(evaluate_ideal(loop.system.plant, given) - resting[:, :size])
        return np.concatenate((self.starts, resting[:, :size] + room * moved))

    def _guard_for_both(self, limits: Limits) -> LoopCase | None:
        """The outer set is fitted around the inner one, or failing that, the other way round."""
        first = self._find_inner(limits)
        if not (first and self._has_proved(FINE)):
            return first
        of_first, centre = dict(self.verdicts), first.inner_frame.centre
        inner, quiet = Barrier(first.guard.inner, first.inner_frame), first.guard.levels.quiet
        shapes = dict(self.shapes)
        reach = self._after_hand_over(self._members(inner, quiet), centre)

        def around_inner() -> LoopCase | None:
            self.verdicts, self.shapes = dict(of_first), dict(shapes)
            outer = self._find_outer(reach)
            return self._joined(first, outer) if outer else None

        def within_outer() -> LoopCase | None:
            self.verdicts = {}
            near_starts = centre + 1.5 * (self.starts - centre)
            outer = self._find_outer(self._after_hand_over(near_starts, centre))
            second = self._find_inner(limits, outer) if outer else None
            return self._joined(second, outer) if second and outer else None

        # Ellipsoids take seconds, and networks minutes.
        self.may_train = False
        case = around_inner() or within_outer()
        self.may_train = True
        case = case or (around_inner() if self.loop.hard.barrier == "auto" else None)
        if case is None:
            self.verdicts = {**of_first, "quiet": _NO_ROOM}
        return case or first

    def _joined(self, inner: LoopCase, outer: Barrier) -> LoopCase | None:
        if not self._has_proved(FINE):
            return None
        case = self._with_outer(inner, outer)
        self._prove(case, "hand-over")
        return case if self._has_proved(HARD) else None

    def _find_inner(self, limits: Limits, outer: Barrier | None = None) -> LoopCase | None:
        """With an outer barrier, a fault must not lead from the inner set out of that one's."""
        _log.info("%s: searching for the inner barrier", self.loop.name)
        claims = fine_limits_claim, nominal_claim
        task = self._task(limits, self.starts, claims, outer)
        if (inner := self._barrier("inner", "nominal", limits, task)) is None:
            return None
        case = self._bare_case(inner)
        case = self._loosest(case, "entry", "entry", self._level_at_start(inner), 1.0)
        case = self._tightest(case, "quiet", "quiet")
        self._prove(case, "engage")
        for test in successor_tests(self.loop, self._members(inner, 1.0), self.rng):
            case = replace(case, guard=replace(case.guard, successor=test))
            if self._prove(case, "successor"):
                break
        return case

    def _find_outer(self, inside: Reals) -> Barrier | None:
        _log.info("%s: searching for the outer barrier", self.loop.name)
        claims = hard_limits_claim, fallback_claim
        task = self._task(self.loop.hard, inside, claims)
        return self._barrier("outer", "fallback", self.loop.hard, task)

    def _with_outer(self, case: LoopCase, outer: Barrier) -> LoopCase:
        case = replace(case, guard=replace(case.guard, outer=outer.graph), outer_frame=outer.frame)
        case = self._loosest(case, "arm", "arm", self._level_at_start(outer), 1.0)
        case = self._tightest(case, "domain", "breach")
        self._prove(case, "start")
        return case

    def _has_proved(self, kinds: Iterable[Condition]) -> bool:
        return all(isinstance(self.verdicts.get(kind), Candidate) for kind in kinds)

    def _guard_any_network(self, inside: Reals, resting: Reals) -> LoopCase | None:
        if (outer := self._find_outer(inside)) is None:
            return None
        case = self._with_outer(self._bare_case(outer), outer)
        members = self._members(outer, 1.0)
        least = float(evaluate_ideal(outer.graph, members).min())
        test = command_test(self.loop, outer.graph, members, self.rng)
        case = replace(case, guard=replace(case.guard, inner=test))
        case = self._loosest(case, "hand-over", "quiet", least + 0.02 * (1 - least), 1.0)
        quiet = case.guard.levels.quiet
        self.shapes["inner"] = self.shapes["outer"]
        # Hard does not rest on the entry level. Its gap below `quiet` only prevents chatter.
        needed = float(evaluate_ideal(test, resting).max()) + 0.02 * (quiet - least)
        return _with_level(case, "entry", min(quiet, max(least + 0.8 * (quiet - least), needed)))

    def _task(
        self,
        limits: Limits,
        inside: Reals,
        claims: tuple[Callable[[MissionLoop, Barrier], Obligation], ...],
        outer: Barrier | None = None,
    ) -> Task:
        loop, system = self.loop, self.loop.system
        unsafe = system.unsafe if limits is loop.hard else None

        def dangers(state: Value) -> list[Value]:
            escapes = self._escapes(outer, state) if outer else []
            return [past_limits(limits, unsafe, state), *escapes]

        def obligations(barrier: Barrier) -> list[Obligation]:
            return [claim(loop, barrier) for claim in claims]

        period, danger = loop_subject(loop, limits).period, danger_graph(system.domain, dangers)
        return avoiding_undefined(
            Task(system.states, period, system.domain, danger, inside, obligations)
        )

    def _escapes(self, outer: Barrier, state: Value) -> list[Value]:
        """Above 0 if an extreme command and fault lead from near this state to the set's edge."""
        drawn = self.drawn_in_fault
        corners = self.rng.permutation(np.unique(extremes(64, drawn, self.rng), axis=0))
        size, plant, calm = len(state), self.loop.system.plant, np.mean(drawn.inner(), axis=0)
        given = np.vstack((calm, corners[:_FAULTS_TRIED]))
        given[:, :size] = self.starts.mean(axis=0) + _NOISE_ROOM * given[:, :size]
        # Each is taken to push every state alike, which spares all but one copy of the plant.
        first, *pushed = evaluate_ideal(plant, given)
        after = call(plant, state, state.builder.constant(calm[size:], exact=True))
        return [level_of(outer, after + np.nan_to_num(one - first)) - 0.93 for one in pushed]

    def _barrier(self, which: str, kind: Condition, limits: Limits, task: Task) -> Barrier | None:
        subject = loop_subject(self.loop, limits)
        if run := falsify(subject, None, self.deadline, self.rng):
            self.verdicts[kind] = Refuted(run)
            return None
        # With fine limits, time is kept back so that Hard can be proved even if Fine cannot.
        deadline = self.deadline.share(0.4 if self.loop.fine else 0.9)
        verdict = self._synthesized(task, limits, deadline)
        if not isinstance(verdict, Candidate):
            run = falsify(subject, None, self.deadline, self.rng, effort=3)
            self.verdicts[kind] = Refuted(run) if run else verdict
            return None
        for one in CONDITIONS:
            if proof := verdict.proof.proofs.get(self.loop.name + "." + one):
                self.verdicts[one] = Candidate(proof)
        self.shapes[which] = verdict.proof.shape
        return verdict.proof.barrier

    def _synthesized(
        self, task: Task, limits: Limits, deadline: Deadline
    ) -> Candidate[Certified] | Unknown:
        if frame := limits.suggested:
            barrier = Ellipsoid(frame, 0.0).barrier()
            verdict = prove_barrier(task, barrier, "quadratic", Means(deadline, self.rng))
            if isinstance(verdict, Candidate):
                return verdict
        start = fit_ellipsoid(task, deadline, self.rng, 1.0 if self.loop.fine else 3 * _SPARE)
        if self.maximise and limits is self.loop.hard:
            start = start if self.loop.fine else self._largest_ellipsoid(task, start, deadline)
            # The board arms only inside the outer set, so that should be as large as it can.
            if limits.barrier in ("auto", "quadratic") and (large := enlarged(task, start)):
                part = Means(deadline.share(1 / 4), self.rng)
                verdict = prove_barrier(task, large.barrier(), "quadratic", part, _BOXES_A_TRY)
                if isinstance(verdict, Candidate):
                    return verdict
        shape = "quadratic" if limits.barrier == "auto" and not self.may_train else limits.barrier
        return synthesize(task, start, shape, Means(deadline, self.rng))

    def _largest_ellipsoid(self, task: Task, best: Ellipsoid, deadline: Deadline) -> Ellipsoid:
        """The ellipsoid that holds the most of where a network can go, which widens the guard."""
        drawn = network_commands(self.loop, fault=True) * self.loop.fault
        given = np.column_stack((task.inside, extremes(len(task.inside), drawn, self.rng)))
        reached = evaluate_ideal(self.loop.system.plant, given) - best.frame.centre
        centre, held, beyond_reach = best.frame.centre, 0.0, _MOST_GROWTH
        for _ in range(_GROWTHS if best.margin > _SPARE else 0):
            scale = math.sqrt(max(held, _LEAST_GROWTH) * beyond_reach)
            wider = replace(task, inside=np.concatenate((task.inside, centre + scale * reached)))
            found = fit_ellipsoid(wider, deadline, self.rng, 2 * _SPARE, best.frame)
            if found.margin > _SPARE:
                best, held = found, scale
            else:
                beyond_reach = scale
        return best

    def _bare_case(self, barrier: Barrier) -> LoopCase:
        """With this barrier as both, and no level chosen yet."""
        lower, upper = (self.loop.system.domain + self.noise).outer()
        spare = (upper - lower) / 1024 + np.maximum(-lower, upper) * 2.0**-20
        box = Ranges((lower - spare).astype(np.float32), (upper + spare).astype(np.float32))
        passes = no_successor_test(self.loop)
        guard = Guard(box, barrier.graph, barrier.graph, Levels(1.0, 1.0, 1.0, 1.0), passes)
        return LoopCase(self.loop, guard, barrier.frame, barrier.frame)

    def _level_at_start(self, barrier: Barrier) -> float:
        measured = sample(self.loop.system.initial + self.noise, 2048, self.rng)
        level = float(evaluate_ideal(barrier.graph, measured).max())
        return level + 0.02 * abs(1 - level)

    def _members(self, barrier: Barrier, level: float) -> Reals:
        """States at which the barrier is at most this level, many of them near its edge."""
        size = len(self.loop.states)
        rays = directions(512 * size, size, self.rng) @ barrier.frame.axes.T
        states = barrier.frame.centre + np.linspace(0, 2.5, 126)[:, None, None] * rays
        within = evaluate_ideal(barrier.graph, states)[..., 0] <= level
        at_edge = within & ~np.roll(within, -1, axis=0)
        chosen = at_edge | (within & (self.rng.random(within.shape) < 0.02))
        return np.concatenate((self.starts, states[chosen]))

    def _after_hand_over(self, measured: Reals, centre: Reals) -> Reals:
        """The starts, and where a fault can take these states in the network's last period."""
        loop, measured = self.loop, np.tile(measured, (4, 1))
        given = extremes(len(measured), self.drawn_in_fault, self.rng)
        given[:, : len(self.noise)] += measured
        after = evaluate_ideal(loop.system.plant, given)
        after = after[np.isfinite(after).all(axis=1)]
        return np.concatenate((self.starts, centre + 1.03 * (after - centre)))

    def _prove(self, case: LoopCase, kind: Condition, *, optional: bool = False) -> bool:
        """An optional proof is tried only briefly, and its failure is not recorded."""
        obligation, means = CONDITIONS[kind].obligation(case), Means(self.deadline, self.rng)
        most = _BOXES_A_TRY if optional else MAX_LEAVES
        verdict = attempt(obligation, self.loop.system.states, means, most)
        if isinstance(verdict, Candidate) or not optional:
            self.verdicts[kind] = verdict
        return isinstance(verdict, Candidate)

    def _loosest(
        self, case: LoopCase, kind: Condition, level: str, needed: float, hoped: float
    ) -> LoopCase:
        """Prove the claim with the level at `needed`, and move that towards `hoped` if it can."""
        at = partial(_with_level, case, level)
        if not self._prove(at(needed), kind):
            return at(needed)
        for _ in range(_BISECTIONS if self.maximise else 3):
            middle = (needed + hoped) / 2
            holds = self._prove(at(middle), kind, optional=True)
            needed, hoped = (middle, hoped) if holds else (needed, middle)
        return at(needed)

    def _tightest(self, case: LoopCase, kind: Condition, level: str) -> LoopCase:
        """A level just above all that the board can compute for a state in the set."""
        for exponent in range(-3, 12):
            if self._prove(_with_level(case, level, 1 + 2.0**exponent), kind):
                return self._loosest(case, kind, level, 1 + 2.0**exponent, 1.0)
        return case


def _share_refused(case: LoopCase, resting: Reals) -> float:
    return 1 - float(np.mean(evaluate_ideal(case.guard.inner, resting) <= case.guard.levels.entry))


def _with_level(case: LoopCase, name: str, level: float) -> LoopCase:
    levels = replace(case.guard.levels, **{name: float(np.float32(level))})
    return replace(case, guard=replace(case.guard, levels=levels))
