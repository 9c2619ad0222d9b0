"""Searches for a split proof of an obligation, by halving inputs breadth first."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from safehold_offline.check.engine.splits import pose
from safehold_offline.check.engine.workspace import LANES, make_workspace
from safehold_offline.jobs import Deadline
from safehold_offline.jobs.workers import TIMED_OUT
from safehold_offline.model.ideal import evaluate_as_flown, evaluate_ideal
from safehold_offline.model.obligation import Indices, Obligation, Reals, SplitProof, Tree
from safehold_offline.model.verdict import Candidate, Refuted, Unknown
from safehold_offline.search.examine import Examined, Scratch, examine
from safehold_offline.search.tree import GrowingTree

MAX_LEAVES = 8_000_000
_MAX_DEPTH = 400
_WORK_A_BATCH = 5e8  # in multiplications; the clock is read between batches
_TRIED_A_BATCH = 256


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
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_MAX_DEPTH):
            level, done = np.arange(done, tree.nodes, dtype=np.int32), tree.nodes
            for start in range(0, len(level), examiner.batch):
                if deadline.passed:
                    return Stuck(TIMED_OUT.reason, suspects)
                nodes = level[start : start + examiner.batch]
                found = examiner.examine(tree.tree, nodes, pool)
                closed = found.excess < 0
                weights, axes = found.weights[closed], found.split[~closed]
                tree.close(nodes[closed], examiner.values, weights, weights != 0)
                tree.split(nodes[~closed], axes, (found.lower + found.upper)[~closed, axes] / 2)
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
            (make_workspace(program, refine), Scratch.empty(program.inputs, constraints))
            for _ in range(threads)
        ]
        passes = program.inputs + 5 + 2 * self.values.size + refine * len(program.opcode) // 2
        work = (len(program.operand) + 10 * len(program.opcode)) * passes
        self.batch = 2 * LANES * int(np.clip(_WORK_A_BATCH / work / (2 * LANES), 1, 256))

    def examine(self, tree: Tree, nodes: Indices, pool: ThreadPoolExecutor) -> Examined:
        found = Examined.empty(len(nodes), self.posed[0].inputs, *self.values.shape)
        share = LANES * -(-len(nodes) // (LANES * len(self.memory)))

        def examine_share(thread: int) -> None:
            part = slice(thread * share, (thread + 1) * share)
            examine(*self.posed, *self.memory[thread], tree, nodes[part], found.part(part))

        others = [pool.submit(examine_share, n) for n in range(1, -(-len(nodes) // share))]
        examine_share(0)
        for other in others:
            other.result()
        return found
