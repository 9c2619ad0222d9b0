"""Branch and bound on ReLUs and curves, for obligations with too many inputs to split the box.

Each subdomain is relaxed by the checker's own engine. Descent closes most, or points to the
relaxation that costs most. Where it does neither, the subdomain is solved as a linear program.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from safehold_offline.check.engine.bounds import forward
from safehold_offline.check.engine.program import INPUT, LINEAR, Program
from safehold_offline.check.engine.splits import load_subdomains, pose
from safehold_offline.check.engine.workspace import Workspace, lanes, make_workspaces
from safehold_offline.jobs import Deadline
from safehold_offline.jobs.workers import TIMED_OUT
from safehold_offline.model.cores import on_threads
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.obligation import (
    MAX_DEPTH,
    Flags,
    Indices,
    Obligation,
    Reals,
    SplitProof,
)
from safehold_offline.model.verdict import Candidate, Refuted, Unknown
from safehold_offline.search.descent import Posed, Scratch, Subdomains, descend, sift, values_of
from safehold_offline.search.nonlinear import choose_split, find_nonlinear
from safehold_offline.search.tree import GrowingTree
from safehold_runtime.graph import Graph

if TYPE_CHECKING:
    from safehold_offline.search.relaxation import Relaxation

C = TypeVar("C")
# Given the boxes' positions and a likely violation in each, says which boxes are now refuted.
Refute = Callable[[Indices, Reals], Flags]

TOO_CLOSE = Unknown("the property is within rounding error of failing, or a value may overflow")
MAX_ENTRIES = 20_000_000  # multipliers in a proof, at 12 bytes each
TOO_LARGE = Unknown(f"the proof would have more than {MAX_ENTRIES:,} multipliers")
TOO_DEEP = Unknown("the subdomains that wait to be proved would take too much memory")

# Affine forms take 256 bytes for each input and value, and the lanes 8,000 for each value.
_MOST_COEFFICIENTS, _MOST_VALUES = 4_000_000, 100_000
_MOST_WAITING_BYTES = 1 << 29
_ROUNDS = 12
_MOST_PREMISES = 8  # with more, descent seldom converges
_WEIGHTS_A_BATCH = 1 << 17
_NARROWEST = 2.0**-24  # share of an input's range
_TIGHTENING_SLACK = 1e-3  # share of a value's range
_NEAR = 1e-6
# A violation over the reals rules out a proof, even if it does not replay. After this many the
# search for one that does replay is given up too.
_MOST_FALSE_ALARMS = 64


@dataclass(frozen=True)
class Outcome:
    proved: Flags  # by box
    proof: SplitProof | None  # of those, for `check_forest`
    doubt: Unknown | None  # why some box is neither proved nor refuted


def is_wide(graph: Graph) -> bool:
    """Whether it is better bounded one box at a time, with no affine forms."""
    return graph.inputs * graph.offsets[-1] > _MOST_COEFFICIENTS or graph.offsets[-1] > _MOST_VALUES


def prove_by_branching(
    obligation: Obligation,
    deadline: Deadline,
    replay: Callable[[Reals], C | None],
    threads: int = 1,
) -> Candidate[SplitProof] | Refuted[C] | Unknown:
    """`replay` is shown each input that looks like a violation, and confirms it or gives None."""
    found: list[C] = []
    false_alarms = 0

    def refute(_: Indices, points: Reals) -> Flags:
        nonlocal false_alarms
        outputs = evaluate_ideal(obligation.graph, points)
        depths = np.max(
            [outputs[:, list(goal)].min(axis=1, initial=np.inf) for goal in obligation.goals],
            axis=0,
        )
        misses = outputs[:, list(obligation.premises)].max(axis=1, initial=0.0)
        best = np.lexsort((-depths, misses, ~(depths >= -_NEAR)))[0]
        if depths[best] >= -_NEAR and (one := replay(points[best].copy())) is not None:
            found.append(one)
        elif depths[best] >= 0 >= misses[best]:
            false_alarms += 1
        return np.full(len(points), bool(found) or false_alarms >= _MOST_FALSE_ALARMS)

    ends = obligation.lower, obligation.upper
    outcome = _Search(obligation, *ends, refute, deadline, threads=threads).run()
    if outcome.proof:
        return Candidate(outcome.proof)
    return Refuted(found[0]) if found else outcome.doubt or TOO_CLOSE


def prove_unsplit(obligation: Obligation) -> SplitProof | None:
    """By one wide bound, if the network is so large that an attack or a batch would cost more."""
    graph = obligation.graph
    if not (is_wide(graph) or graph.inputs * graph.offsets[-1] > _MOST_COEFFICIENTS // 8):
        return None
    ends = obligation.lower, obligation.upper
    return _Search(obligation, *ends, lambda x, _: x < 0, Deadline(), wide=True).unsplit()


def prove_on_boxes(
    obligation: Obligation, lower: Reals, upper: Reals, refute: Refute, deadline: Deadline
) -> Outcome:
    """Decide the obligation on the box of each row of `lower` and `upper`."""
    return _Search(obligation, lower, upper, refute, deadline).run()


class _Search:
    def __init__(
        self,
        obligation: Obligation,
        lower: Reals,
        upper: Reals,
        refute: Refute,
        deadline: Deadline,
        wide: bool = False,
        threads: int = 1,
    ) -> None:
        self.obligation, self.refute, self.deadline = obligation, refute, deadline
        self.program, self.problem = program, problem = pose(obligation, lower, upper)
        self.wide = wide = wide or is_wide(obligation.graph)
        works = make_workspaces(program, not wide and _has_hidden_layers(program), wide, threads)
        self.work = works[0]
        self.nonlinear, self.lanes = find_nonlinear(program), lanes(self.work)
        self.posed = [self._posed(work) for work in works]
        self.rounds = _ROUNDS if len(obligation.premises) <= _MOST_PREMISES or wide else 0
        self.value_of = values_of(program)
        self.tree = GrowingTree(len(problem.lower))
        self.alive = np.ones(len(problem.lower), np.bool_)  # by root
        self.doubt: Unknown | None = None

    def _posed(self, work: Workspace) -> Posed:
        scratch = Scratch.empty(len(self.program.opcode), self.lanes)
        return Posed(self.program, self.problem, self.nonlinear, work, scratch)

    @cached_property
    def relaxation(self) -> "Relaxation":
        from safehold_offline.search.relaxation import Relaxation  # few searches need HiGHS

        return Relaxation(self.program)

    def run(self) -> Outcome:
        goals = len(self.obligation.goals)
        size = self.lanes * max(
            1, _WEIGHTS_A_BATCH // (self.lanes * goals * len(self.program.opcode))
        )
        roots = self._unsettled_roots(goals)
        # Depth first, so that few subdomains wait.
        waiting = [roots] if self.rounds or len(self.alive) > 1 else self._tighten(roots)
        while waiting:
            too_deep = self.wide and sum(x.weights.nbytes for x in waiting) > _MOST_WAITING_BYTES
            if self.deadline.passed or self.tree.entries > MAX_ENTRIES or too_deep:
                for batch in waiting:
                    self._give_up(batch.node, TOO_DEEP if too_deep else TOO_LARGE)
                break
            batch = self._examine(self._living(_pop(waiting, size)))
            if len(batch.node):
                # Those nearest to a violation go first, so that a counterexample turns up early.
                waiting.append(self._split(batch.take(batch.excess.max(axis=1).argsort())))
        return Outcome(self.alive, self._proof() if self.alive.any() else None, self.doubt)

    def unsplit(self) -> SplitProof | None:
        roots = self._unsettled_roots(len(self.obligation.goals))
        return None if len(self._descend(roots, self.rounds).node) else self._proof()

    def _proof(self) -> SplitProof:
        return replace(self.tree.proof(self.work.refine, self.alive), wide=self.wide)

    def _unsettled_roots(self, goals: int) -> Subdomains:
        """Most of many boxes need no multipliers. Without them the others fill the lanes."""
        roots = np.arange(len(self.alive), dtype=np.int32)
        settled = np.full(len(roots), len(roots) > 1)
        for start in range(0, settled.sum(), self.lanes):
            self._load(roots[start : start + self.lanes])
            sift(self.problem, self.work, settled[start : start + self.lanes])
        none = np.zeros((settled.sum(), goals, 0))
        self.tree.close(roots[settled], roots[:0], none, none != 0)
        return Subdomains.at(roots[~settled], self.program, goals)

    def _examine(self, batch: Subdomains) -> Subdomains:
        """Those that are still to be cut."""
        batch = self._try_points(self._descend(batch, self.rounds))
        is_hard = (batch.operation < 0) | (not self.rounds)
        if is_hard.any():
            batch = _joined([batch.take(~is_hard), self._solve(batch.take(is_hard))])
        hopeless = (batch.operation < 0) | (self.tree.depth[batch.node] >= MAX_DEPTH)
        self._give_up(batch.node[hopeless], TOO_CLOSE)
        return self._living(batch)

    def _descend(self, batch: Subdomains, rounds: int) -> Subdomains:
        """Those that stay open."""
        share = self.lanes * max(1, -(-len(batch.node) // (self.lanes * len(self.posed))))
        parts = [batch.take(slice(n, n + share)) for n in range(0, len(batch.node), share)]
        on_threads(
            lambda x, part: descend(x, self.tree.tree, part, rounds, False), self.posed, parts
        )
        is_closed = np.asarray((batch.excess < 0).all(axis=1))
        batch.take(is_closed).close(self.tree, self.value_of)
        return batch.take(~is_closed)

    def _split(self, batch: Subdomains) -> Subdomains:
        halves = self.tree.split(batch.node, self.value_of[batch.operation], batch.threshold)
        return batch.take(np.arange(len(halves)) // 2)._replace(node=halves)

    def _living(self, batch: Subdomains) -> Subdomains:
        return batch.take(self.alive[self.tree.root[batch.node]])

    def _try_points(self, batch: Subdomains) -> Subdomains:
        if len(roots := self.tree.root[batch.node]):
            self.alive[roots[self.refute(roots, batch.point)]] = False
        return self._living(batch)

    def _give_up(self, nodes: Indices, doubt: Unknown) -> None:
        if self.alive[roots := self.tree.root[nodes]].any():
            self.doubt = TIMED_OUT if self.deadline.passed else doubt
            self.alive[roots] = False

    def _load(self, nodes: Indices) -> None:
        load_subdomains(self.program, self.problem, self.work, self.tree.tree, nodes)
        forward(self.program, self.work)

    def _solve(self, batch: Subdomains) -> Subdomains:
        """By linear programs. Gives those that stay open, each with its cut."""
        for index, root in enumerate(self.tree.root[batch.node]):
            if index % self.lanes == 0:
                self._load(batch.node[index : index + self.lanes])
            if self.alive[root] and not self.deadline.passed:
                self._solve_one(batch.take(slice(index, index + 1)), index % self.lanes)
        # The checker's test may still fail multipliers that the solver is content with.
        tested = batch._replace(operation=batch.operation.copy(), threshold=batch.threshold.copy())
        return batch.take(np.isin(batch.node, self._descend(tested, 0).node))

    def _solve_one(self, one: Subdomains, lane: int) -> None:
        program, work = self.program, self.work
        low, high = work.lower[: program.inputs, lane], work.upper[: program.inputs, lane]
        # With nothing nonlinear left to cut, a smaller box still tightens the rounding error.
        one.operation[0], one.threshold[0] = self._least_cut_input(low, high)
        if work.defined[lane] < len(program.opcode) or self.wide:
            return
        self.relaxation.load(work, lane)
        best, excess = None, one.excess[0]
        for goal in np.argsort(-excess)[: np.count_nonzero(excess >= 0)]:
            own = self.problem.goal_operation[slice(*self.problem.goal_first[goal : goal + 2])]
            best = self.relaxation.maximise(own, np.ones(len(own)), self.deadline.remaining)
            if best is not None:
                one.weights[0, goal], one.slopes[0, goal] = best.weights, best.slopes
            if best is None or best.depth >= 0:
                break
        # As a column, like those of the workspace, so that one compiled version serves both.
        weights = work.weight[:, lane]
        weights[:] = best.line_weights if best else 0
        x, at, _ = choose_split(program, self.nonlinear, work, lane, weights)
        if x >= 0:
            one.operation[0], one.threshold[0] = x, at
        if best and best.depth > -_NEAR:
            one.point[0] = np.clip(best.values[: program.inputs], low, high)
            self._try_points(one)

    def _least_cut_input(self, low: Reals, high: Reals) -> tuple[int, float]:
        """And its middle; or -1 if all are cut too fine."""
        middle, whole = (low + high) / 2, self.obligation.upper - self.obligation.lower
        width = np.where((low < middle) & (middle < high), high - low, 0)
        share = width / np.where(whole, whole, 1)
        widest = int(share.argmax())
        return (widest if share[widest] > _NARROWEST else -1), middle[widest]

    def _tighten(self, one: Subdomains) -> list[Subdomains]:
        """Cut off the part of each ReLU's range that the premises rule out; give all the parts.

        The engine takes ranges from the box alone, and a relaxation is only as good as its range.
        """
        parts, work = [], self.work
        for x in self.nonlinear.source[np.isfinite(self.nonlinear.breakpoint)][: MAX_DEPTH // 4]:
            for sign in (1, -1):
                self._load(one.node)
                low, high = work.lower[x, 0], work.upper[x, 0]
                if not low < 0 < high or work.empty[0] or work.defined[0] < len(work.lower):
                    break
                self.relaxation.load(work, 0)
                aim = np.array([x]), np.array([float(sign)])
                if (best := self.relaxation.maximise(*aim, self.deadline.remaining)) is None:
                    continue
                end = sign * (best.depth + _TIGHTENING_SLACK * (high - low))
                if low < end < high:
                    one.operation[0], one.threshold[0] = x, end
                    halves = self._split(one)
                    one, outside = (halves.take(slice(k, k + 1)) for k in (0, 1)[::sign])
                    outside.weights[:], outside.slopes[:] = best.weights, best.slopes
                    parts.append(outside)
        return [*parts, one]


def _has_hidden_layers(program: Program) -> bool:
    """Whether one nonlinear operation depends on another. Only then does refining narrow it."""
    nonlinear = np.zeros(len(program.opcode), np.bool_)
    for i, opcode in enumerate(program.opcode):
        behind = nonlinear[program.operand[program.first[i] : program.first[i + 1]]].any()
        if behind and opcode != LINEAR:
            return True
        nonlinear[i] = behind or opcode not in (INPUT, LINEAR)
    return False


def _pop(waiting: list[Subdomains], count: int) -> Subdomains:
    parts = []
    while waiting and count > 0:
        last = waiting.pop()
        if len(last.node) > count:
            waiting.append(last.take(slice(-count)))
        parts.append(last.take(slice(-count, None)))
        count -= len(last.node)
    return _joined(parts)


def _joined(parts: list[Subdomains]) -> Subdomains:
    return Subdomains._make(map(np.concatenate, zip(*parts, strict=True)))
