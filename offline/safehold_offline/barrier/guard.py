"""Finds a loop's guard: both barriers, the levels and the successor test, with their proofs."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from safehold_offline.barrier.ellipsoid import Ellipsoid, fit_ellipsoid
from safehold_offline.barrier.falsifier import Run, falsify
from safehold_offline.barrier.sampling import directions, extremes, sample
from safehold_offline.barrier.subjects import loop_subject
from safehold_offline.barrier.successor import command_test, no_successor_test, successor_tests
from safehold_offline.barrier.synthesis import Certified, accepted, attempt, synthesize
from safehold_offline.barrier.task import Task, danger_graph
from safehold_offline.check import safety_case
from safehold_offline.check.safety_case import FINE_CLAIMS, GUARD_CLAIMS, HARD_CLAIMS, LoopCase
from safehold_offline.jobs import Deadline
from safehold_offline.model.barrier import Barrier
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.mission import Limits, MissionLoop
from safehold_offline.model.obligation import Obligation, Reals, SplitProof
from safehold_offline.model.system import support
from safehold_offline.model.verdict import Proved, Refuted, Unknown
from safehold_runtime.plan import Guard, Levels, Ranges

_log = logging.getLogger("safehold")

LoopVerdict = Proved[SplitProof] | Refuted[Run] | Unknown

_BISECTIONS = 6
_BOXES_A_TRY = 100_000  # for a level that would be nice to have
# A network's reach in one period is scaled within these, by so many bisections.
_LEAST_GROWTH, _MOST_GROWTH, _GROWTHS = 0.25, 8.0, 4
_SPARE = 0.01  # in radii: the margin that an ellipsoid keeps, for a quick proof
_NOISE_ROOM = 2.5  # a test on y has to allow for noise on the way in and on the way out


class Untried(Unknown):
    """Another claim failed first, and that one's verdict says why."""


@dataclass(frozen=True, eq=False)
class LoopResult:
    verdicts: dict[str, LoopVerdict]  # by kind of claim
    case: LoopCase | None = None  # None if there is no outer barrier
    shapes: dict[str, str] = field(default_factory=dict)  # of the outer and the inner barrier
    abandoned: LoopCase | None = None  # what Fine's verdicts are about, if that does not fly


def find_guard(
    loop: MissionLoop, deadline: Deadline, seed: int, *, generous: bool = True
) -> LoopResult:
    """If Fine cannot be had, the outer barrier serves as both, and any network can fly under it.

    Unless it is generous, the search only settles whether there is a guard.
    """
    return _GuardSearch(loop, deadline, seed, generous).run()


class _GuardSearch:
    def __init__(self, loop: MissionLoop, deadline: Deadline, seed: int, generous: bool) -> None:
        self.generous = generous
        self.loop, self.deadline, self.rng = loop, deadline, np.random.default_rng(seed)
        self.noise = support(loop.system.sensor_noise)
        self.verdicts: dict[str, LoopVerdict] = {}
        self.shapes: dict[str, str] = {}
        self.inner_case: LoopCase | None = None
        starts = sample(loop.system.initial, 128, self.rng)
        room = _NOISE_ROOM * self.noise.outer()[1]
        middle = starts.mean(axis=0)
        self.starts = starts + room * np.sign(starts - middle)

    def run(self) -> LoopResult:
        loop, case = self.loop, None
        if run := falsify(loop_subject(loop, loop.hard), None, self.deadline, self.rng):
            self.verdicts["fallback"] = Refuted(run)
        elif loop.fine and (with_inner := self._find_inner(loop.fine)):
            case = self._find_outer(with_inner)
            if case is None or not self._prove(case, "hand-over"):
                self._give_up_fine()
                case = None
        abandoned = None if case else self.inner_case
        if case is None and not isinstance(self.verdicts.get("fallback"), Refuted):
            case = self._find_outer(None)
        failed = [kind for kind, one in self.verdicts.items() if not isinstance(one, Proved)]
        untried = Untried(f"not tried, as {loop.name}.{failed[0] if failed else ''} is not proved")
        kinds = GUARD_CLAIMS if loop.fine else HARD_CLAIMS
        verdicts = {kind: self.verdicts.get(kind, untried) for kind in kinds}
        # A report shows these even if no plan can be packed, so they meet the checker here too.
        for kind, verdict in verdicts.items():
            about = (abandoned or case) if kind in FINE_CLAIMS else case
            if isinstance(verdict, Proved) and about:
                verdicts[kind] = accepted(kinds[kind](about), verdict.proof)
        return LoopResult(verdicts, case, self.shapes, abandoned)

    def _find_inner(self, limits: Limits) -> LoopCase | None:
        _log.info("%s: searching for the inner barrier", self.loop.name)
        claims = safety_case.fine_limits_claim, safety_case.nominal_claim
        inner = self._barrier("inner", "nominal", limits, self.starts, claims)
        if inner is None:
            return None
        case = self._bare_case(inner)
        case = self._loosest(case, "entry", "entry", self._level_at_start(inner), 1.0)
        case = self._tightest(case, "quiet", "quiet")
        self._prove(case, "engage")
        for test in successor_tests(self.loop, self._members(inner, 1.0), self.rng):
            case = replace(case, guard=replace(case.guard, successor=test))
            if self._prove(case, "successor"):
                break
        self.inner_case = case
        proved = all(isinstance(self.verdicts.get(kind), Proved) for kind in FINE_CLAIMS)
        return case if proved else None

    def _find_outer(self, with_inner: LoopCase | None) -> LoopCase | None:
        _log.info("%s: searching for the outer barrier", self.loop.name)
        inside = self.starts
        if with_inner:
            inside = np.concatenate((inside, self._after_hand_over(with_inner)))
        claims = safety_case.hard_limits_claim, safety_case.fallback_claim
        outer = self._barrier("outer", "fallback", self.loop.hard, inside, claims)
        if outer is None:
            return None
        case, at_start = self._bare_case(outer), self._level_at_start(outer)
        if with_inner:
            guard = replace(with_inner.guard, outer=outer.graph)
            case = replace(with_inner, guard=guard, outer_frame=outer.frame)
        case = self._loosest(case, "arm", "arm", at_start, 1.0)
        case = self._tightest(case, "domain", "breach")
        self._prove(case, "start")
        return case if with_inner else self._guard_any_network(case, outer)

    def _give_up_fine(self) -> None:
        self.verdicts = {kind: self.verdicts[kind] for kind in FINE_CLAIMS}
        self.verdicts["quiet"] = Unknown(
            "no outer set was found that holds all that a fault can do in one period from the "
            "inner set. Try tighter fine limits, narrower network limits or wider hard limits"
        )

    def _guard_any_network(self, case: LoopCase, outer: Barrier) -> LoopCase:
        members = self._members(outer, 1.0)
        least = float(evaluate_ideal(outer.graph, members).min())
        if self.loop.fine is None:
            test = command_test(self.loop, outer.graph, members, self.rng)
            case = replace(case, guard=replace(case.guard, inner=test))
        case = self._loosest(case, "hand-over", "quiet", least + 0.02 * (1 - least), 1.0)
        quiet = case.guard.levels.quiet
        self.shapes["inner"] = self.shapes["outer"]
        return _with_level(case, "entry", least + 0.8 * (quiet - least))

    def _barrier(
        self,
        which: str,
        kind: str,
        limits: Limits,
        inside: Reals,
        claims: tuple[Callable[[MissionLoop, Barrier], Obligation], ...],
    ) -> Barrier | None:
        loop, subject = self.loop, loop_subject(self.loop, limits)
        if run := falsify(subject, None, self.deadline, self.rng):
            self.verdicts[kind] = Refuted(run)
            return None
        unsafe, domain = loop.system.unsafe if limits is loop.hard else None, loop.system.domain
        danger = danger_graph(domain, lambda s: [safety_case.past_limits(limits, unsafe, s)])
        task = Task(
            loop.system.states,
            subject.step,
            domain,
            danger,
            inside,
            lambda barrier: [claim(loop, barrier) for claim in claims],
        )
        # Half of the time is kept back, so that Hard can be proved even if Fine cannot.
        deadline = self.deadline.share(0.5 if which == "inner" else 0.9)
        start = None
        if loop.fine is None:
            start = fit_ellipsoid(task, deadline, self.rng, 3 * _SPARE)
            start = self._roomiest(task, start, deadline) if self.generous else start
        verdict: Proved[Certified] | Unknown = synthesize(
            task, limits.barrier, deadline, self.rng, start=start
        )
        if not isinstance(verdict, Proved):
            run = falsify(subject, None, self.deadline, self.rng, effort=3)
            self.verdicts[kind] = Refuted(run) if run else verdict
            return None
        for name, proof in verdict.proof.proofs.items():
            self.verdicts[name.partition(".")[2]] = Proved(proof)
        self.shapes[which] = verdict.proof.shape
        return verdict.proof.barrier

    def _roomiest(self, task: Task, best: Ellipsoid, deadline: Deadline) -> Ellipsoid:
        """The ellipsoid that holds the most of where a network can go, which widens the guard."""
        drawn = safety_case.network_commands(self.loop) * self.loop.fault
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

    def _after_hand_over(self, case: LoopCase) -> Reals:
        """Where a fault can take the state in the network's last period."""
        loop, inner = self.loop, Barrier(case.guard.inner, case.inner_frame)
        measured = np.tile(self._members(inner, case.guard.levels.quiet), (4, 1))
        drawn = self.noise * safety_case.network_commands(loop) * loop.fault
        given = extremes(len(measured), drawn, self.rng)
        given[:, : len(self.noise)] += measured
        after = evaluate_ideal(loop.system.plant, given)
        return np.asarray(inner.frame.centre + 1.03 * (after - inner.frame.centre))

    def _prove(self, case: LoopCase, kind: str) -> bool:
        obligation = GUARD_CLAIMS[kind](case)
        self.verdicts[kind] = attempt(obligation, self.loop.system.states, self.deadline)
        return isinstance(self.verdicts[kind], Proved)

    def _loosest(
        self, case: LoopCase, kind: str, level: str, needed: float, hoped: float
    ) -> LoopCase:
        """Prove the claim with the level at `needed`, and move that towards `hoped` if it can."""
        at = partial(_with_level, case, level)
        if not self._prove(at(needed), kind):
            return at(needed)
        for _ in range(_BISECTIONS if self.generous else 3):
            middle = (needed + hoped) / 2
            obligation = GUARD_CLAIMS[kind](at(middle))
            verdict = attempt(obligation, self.loop.system.states, self.deadline, _BOXES_A_TRY)
            if isinstance(verdict, Proved):
                needed, self.verdicts[kind] = middle, verdict
            else:
                hoped = middle
        return at(needed)

    def _tightest(self, case: LoopCase, kind: str, level: str) -> LoopCase:
        """A level just above all that the board can compute for a state in the set."""
        for power in range(-3, 12):
            if self._prove(_with_level(case, level, 1 + 2.0**power), kind):
                return self._loosest(case, kind, level, 1 + 2.0**power, 1.0)
        return case


def _with_level(case: LoopCase, name: str, level: float) -> LoopCase:
    levels = replace(case.guard.levels, **{name: float(np.float32(level))})
    return replace(case, guard=replace(case.guard, levels=levels))
