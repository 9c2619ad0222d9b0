"""Searches for a split proof of an obligation, by halving inputs breadth first."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from safehold_offline.check.engine.bounds import LANES, make_space
from safehold_offline.check.engine.splits import Tree, pose
from safehold_offline.jobs import Deadline
from safehold_offline.jobs.workers import TIMED_OUT
from safehold_offline.model.ideal import evaluate_as_flown, evaluate_ideal
from safehold_offline.model.obligation import Indices, Obligation, Reals, SplitProof
from safehold_offline.model.verdict import Candidate, Refuted, Unknown
from safehold_offline.search.examine import Examined, Scratch, examine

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
    deep: bool = False,
    max_leaves: int = MAX_LEAVES,
    threads: int = 1,
) -> Candidate[SplitProof] | Refuted[Reals] | Stuck:
    """A refutation is rows of inputs at which `violations` finds the obligation false.

    Only the deadline can make the result depend on the machine's speed or on `threads`.
    """
    search = _Search(obligation, deep, threads)
    level = np.zeros(1, np.int32)
    suspects = (obligation.lower + obligation.upper)[None] / 2
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_MAX_DEPTH):
            first_new = search.pieces
            for start in range(0, len(level), search.batch):
                if deadline.passed:
                    return Stuck(TIMED_OUT.reason, suspects)
                pieces = level[start : start + search.batch]
                found = search.examine(pieces, pool)
                search.record(pieces, found)
                if len(points := _worst_points(found)):
                    suspects = points
                    if len(bad := violations(obligation, points)):
                        return Refuted(bad)
                if search.pieces > 2 * max_leaves:
                    return Stuck(f"it needs more than {max_leaves:,} boxes", suspects)
            level = np.arange(first_new, search.pieces, dtype=np.int32)
            if not len(level):
                return Candidate(search.proof())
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


class _Search:
    def __init__(self, obligation: Obligation, deep: bool, threads: int) -> None:
        self.deep = deep
        self.program, self.problem = pose(obligation)
        program, goals = self.program, obligation.goals
        first_output = obligation.graph.offsets[-2]
        premises = [first_output + position for position in obligation.premises]
        self.premises = program.step_of_value[premises]
        constraints = len(premises) + max(map(len, goals), default=0)
        self.values = np.zeros((len(goals), constraints), np.int32)
        for row, goal in zip(self.values, goals, strict=True):
            row[: len(premises) + len(goal)] = premises + [first_output + p for p in goal]
        self.memory = [
            (make_space(program), Scratch.empty(program.inputs, constraints))
            for _ in range(threads)
        ]
        passes = program.inputs + 5 + 2 * self.values.size + deep * len(program.kind) // 2
        work = (len(program.operand) + 10 * len(program.kind)) * passes
        self.batch = 2 * LANES * int(np.clip(_WORK_A_BATCH / work / (2 * LANES), 1, 256))
        self.splits = 0
        self.tree = Tree(np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0))
        self.rows: list[tuple[Indices, Indices, Reals]] = []

    @property
    def pieces(self) -> int:
        return 2 * self.splits + 1

    def examine(self, pieces: Indices, pool: ThreadPoolExecutor) -> Examined:
        found = Examined.empty(len(pieces), self.program.inputs, *self.values.shape)
        share = LANES * -(-len(pieces) // (LANES * len(self.memory)))

        def examine_share(thread: int) -> None:
            part = slice(thread * share, (thread + 1) * share)
            posed = self.program, self.problem, self.premises
            examine(
                *posed, *self.memory[thread], self.tree, pieces[part], self.deep, found.part(part)
            )

        others = [pool.submit(examine_share, n) for n in range(1, -(-len(pieces) // share))]
        examine_share(0)
        for other in others:
            other.result()
        return found

    def record(self, pieces: Indices, found: Examined) -> None:
        """Keep the closed pieces' multipliers, and split the others."""
        closed = found.excess < 0
        weights = found.weights[closed]
        used = weights != 0
        values = np.broadcast_to(self.values, weights.shape)[used]
        self.rows.append((used.sum(axis=2, dtype=np.int32).ravel(), values, weights[used]))
        cut = np.flatnonzero(~closed)
        axis = found.split[cut]
        end = self.splits + len(cut)
        if end > len(self.tree.parent):
            self.tree = Tree._make(np.resize(array, 2 * end) for array in self.tree)
        self.tree.parent[self.splits : end] = pieces[cut]
        self.tree.step[self.splits : end] = axis
        self.tree.threshold[self.splits : end] = (found.lower + found.upper)[cut, axis] / 2
        self.splits = end

    def proof(self) -> SplitProof:
        # Pieces were examined in rising order, which is the order that the rows must have.
        parent, value, threshold = Tree._make(array[: self.splits].copy() for array in self.tree)
        sizes, values, weights = map(np.concatenate, zip(*self.rows, strict=True))
        return SplitProof(parent, value, threshold, sizes, values, weights, self.deep)
