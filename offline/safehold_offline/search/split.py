"""Searches for a split proof of an obligation, by halving inputs breadth first."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from safehold_offline.check.engine.program import RELU
from safehold_offline.check.engine.splits import pose
from safehold_offline.check.engine.workspace import LANES, make_workspaces
from safehold_offline.jobs import Deadline
from safehold_offline.jobs.workers import TIMED_OUT
from safehold_offline.model.cores import on_threads
from safehold_offline.model.ideal import evaluate_as_flown, evaluate_ideal
from safehold_offline.model.obligation import Indices, Obligation, Reals, SplitProof
from safehold_offline.model.verdict import Candidate, Refuted, Unknown
from safehold_offline.search import descent
from safehold_offline.search.examine import Examined, Scratch, examine
from safehold_offline.search.nonlinear import find_nonlinear
from safehold_offline.search.tree import GrowingTree

FEW_INPUTS = 8  # up to this many that can vary, cutting the box pays better than cutting at ReLUs
MAX_LEAVES = 8_000_000
_MAX_DEPTH = 400
_WORK_A_BATCH = 5e8  # in multiplications; the clock is read between batches
_TRIED_A_BATCH = 256
# With `refine`, descent on the slopes below ReLUs can leave a twentieth of the boxes.
_ROUNDS = 8
_NODES_BEFORE_DESCENT = 64  # a smaller search is over before that code would have loaded


@dataclass(frozen=True)
class Stuck(Unknown):
    """Neither a proof nor a violation. `points` are where the proof was furthest from closing."""

    points: Reals


def prove(
    obligation: Obligation,
    deadline: Deadline,
    *,
    refine: bool = False,
    max_leaves: int = MAX_LEAVES,
    threads: int = 1,
) -> Candidate[SplitProof] | Refuted[Reals] | Stuck:
    """A refutation is rows of inputs at which `violations` finds the obligation false.

    Only the deadline can make the result depend on the machine's speed or on `threads`.
    """
    examiner, tree, done = _Examiner(obligation, refine, threads), GrowingTree(), 0
    suspects = (obligation.lower + obligation.upper)[None] / 2
    for _ in range(_MAX_DEPTH):
        level, done = np.arange(done, tree.nodes, dtype=np.int32), tree.nodes
        for start in range(0, len(level), examiner.batch):
            if deadline.passed:
                return Stuck(TIMED_OUT.reason, suspects)
            nodes = level[start : start + examiner.batch]
            found = examiner.close_some(tree, nodes)
            is_open = found.excess >= 0
            axes = found.split[is_open]
            tree.split(nodes[is_open], axes, (found.lower + found.upper)[is_open, axes] / 2)
            if len(points := _worst_points(found)):
                suspects = points
                if len(bad := violations(obligation, points)):
                    return Refuted(bad)
            if tree.nodes > 2 * max_leaves:
                return Stuck(f"it needs more than {max_leaves:,} boxes", suspects)
        if done == tree.nodes:
            return Candidate(tree.proof(refine))
    return Stuck("the margin is too small to resolve", suspects)


def violations(obligation: Obligation, points: Reals) -> Reals:
    """The points at which the obligation is false, with exact nodes computed in float64."""
    for evaluate in (evaluate_ideal, evaluate_as_flown):  # the first is faster
        values = evaluate(obligation.graph, points)
        fails = np.zeros(len(points), dtype=np.bool_)
        for goal in obligation.goals:
            fails |= ~(values[:, list(goal)] < 0).any(axis=1)
        points = points[fails & (values[:, list(obligation.premises)] <= 0).all(axis=1)]
        if not len(points):
            break
    return points


def _worst_points(found: Examined) -> Reals:
    still_open = np.flatnonzero(found.excess >= 0)
    worst = still_open[np.argsort(-found.excess[still_open], kind="stable")[:_TRIED_A_BATCH]]
    middles = (found.lower[worst] + found.upper[worst]) / 2
    corners = found.corner[worst]
    # A corner often breaks a premise through one wide input, while being right about the noise.
    width = found.upper[worst] - found.lower[worst]
    uncut = width >= width.max(axis=0, initial=0.0)
    return np.concatenate((middles, corners, np.where(uncut, corners, middles)))


class _Examiner:
    def __init__(self, obligation: Obligation, refine: bool, threads: int) -> None:
        program, problem = pose(obligation, obligation.lower, obligation.upper)
        first_output, goals = obligation.graph.offsets[-2], obligation.goals
        premises = [first_output + position for position in obligation.premises]
        self.posed = program, problem, program.of_value[premises]
        constraints = len(premises) + max(map(len, goals), default=0)
        self.values = np.zeros((len(goals), constraints), np.int32)  # that may get a multiplier
        for values, goal in zip(self.values, goals, strict=True):
            values[: len(premises) + len(goal)] = premises + [first_output + p for p in goal]
        self.memory = [
            (work, Scratch.empty(program.inputs, constraints))
            for work in make_workspaces(program, refine, False, threads)
        ]
        passes = program.inputs + 5 + 2 * self.values.size + refine * len(program.opcode) // 2
        work = (len(program.operand) + 10 * len(program.opcode)) * passes
        least = 8 if refine else 1  # the threads wait for each other after each batch
        self.batch = 2 * LANES * int(np.clip(_WORK_A_BATCH / work / (2 * LANES), least, 256))
        self.descends = refine and RELU in program.opcode

    def close_some(self, tree: GrowingTree, nodes: Indices) -> Examined:
        """Make leaves of the nodes that can be closed. Those get a negative excess."""
        found = Examined.empty(len(nodes), self.posed[0].inputs, *self.values.shape)
        descending = self.descends and tree.nodes > _NODES_BEFORE_DESCENT
        # Descent goes on from the forward pass that the lanes hold.
        share = LANES * (1 if descending else -(-len(nodes) // (LANES * len(self.memory))))
        parts = [slice(start, start + share) for start in range(0, len(nodes), share)]
        posed = self._for_descent if descending else []

        def examine_part(thread: int, part: slice) -> descent.Subdomains | None:
            some = found.part(part)
            examine(*self.posed, *self.memory[thread], tree.tree, nodes[part], some)
            return self._descend(posed[thread], tree, nodes[part], some) if posed else None

        more = on_threads(examine_part, range(len(self.memory)), parts)
        closed = found.excess < 0
        weights = found.weights[closed]
        tree.close(nodes[closed], self.values, weights, weights != 0)
        for batch in filter(None, more):
            batch.close(tree, self._value_of)
            found.excess[batch.node - nodes[0]] = -1
        return found

    def _descend(
        self, posed: descent.Posed, tree: GrowingTree, nodes: Indices, found: Examined
    ) -> descent.Subdomains | None:
        """Those that only descent closes."""
        if not (is_open := found.excess >= 0).any():
            return None
        batch = descent.Subdomains.at(nodes, posed.program, len(self.values))
        for goal, operations in enumerate(posed.program.of_value[self.values]):
            np.add.at(batch.weights[:, goal].T, operations, found.weights[:, goal].T)
        descent.descend(posed, tree.tree, batch, _ROUNDS, True)
        return batch.take(is_open & (batch.excess < 0).all(axis=1))

    @cached_property
    def _for_descent(self) -> list[descent.Posed]:
        program, problem, _ = self.posed
        nonlinear, each = find_nonlinear(program), []
        for work, _ in self.memory:
            scratch = descent.Scratch.empty(len(program.opcode), LANES)
            scratch.is_cut[program.inputs :] = problem.ceiling[program.inputs :, None] < np.inf
            each.append(descent.Posed(program, problem, nonlinear, work, scratch))
        return each

    @cached_property
    def _value_of(self) -> Indices:
        return descent.values_of(self.posed[0])
