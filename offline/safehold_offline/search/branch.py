"""Branch and bound on ReLUs and curves, for obligations with too many inputs to split the box.

Each piece is relaxed by the checker's own engine. Descent closes most pieces, or points to the bend
whose relaxation costs most. Where it does neither, the piece is solved as a linear program.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from safehold_offline.check.engine.bounds import LANES, forward, make_space
from safehold_offline.check.engine.forest import carve
from safehold_offline.check.engine.program import INPUT, LINEAR, Program
from safehold_offline.check.engine.splits import MAX_DEPTH, load_pieces, pose
from safehold_offline.jobs import Deadline
from safehold_offline.jobs.workers import TIMED_OUT
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.obligation import Flags, Indices, Obligation, Reals, SplitProof
from safehold_offline.model.verdict import Candidate, Refuted, Unknown
from safehold_offline.search.bends import choose_bend, find_bends
from safehold_offline.search.descent import Pieces, Scratch, Workspace, descend, sift
from safehold_offline.search.forest import NO_SPLITS, Forest
from safehold_offline.search.relaxation import Optimum, Relaxation

C = TypeVar("C")
# Given the boxes' positions and a likely violation in each, says which boxes are now refuted.
Refute = Callable[[Indices, Reals], Flags]

TOO_CLOSE = Unknown("the property is within rounding error of failing, or a value may overflow")
MAX_ENTRIES = 20_000_000  # in a proof's rows, at 12 bytes each
TOO_LARGE = Unknown(f"the proof would have more than {MAX_ENTRIES:,} multipliers")

_ROUNDS = 12
_MOST_PREMISES = 8  # with more, descent seldom converges
_ROW_CELLS_A_BATCH = 1 << 17
_NARROWEST = 2.0**-24  # share of an input's range
_DEEPEST = MAX_DEPTH - 32  # leaves room for the splits that tell boxes apart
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


def prove_by_branching(
    obligation: Obligation, deadline: Deadline, replay: Callable[[Reals], C | None]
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

    outcome = _Search(obligation, None, refute, deadline).run()
    if outcome.proof:
        return Candidate(outcome.proof)
    return Refuted(found[0]) if found else outcome.doubt or TOO_CLOSE


def prove_on_boxes(
    obligation: Obligation, lower: Reals, upper: Reals, refute: Refute, deadline: Deadline
) -> Outcome:
    """Decide the obligation on the box of each row of `lower` and `upper`."""
    return _Search(obligation, (lower, upper), refute, deadline).run()


class _Search:
    def __init__(
        self,
        obligation: Obligation,
        boxes: tuple[Reals, Reals] | None,
        refute: Refute,
        deadline: Deadline,
    ) -> None:
        self.obligation, self.refute, self.deadline = obligation, refute, deadline
        self.program, self.problem = pose(obligation)
        self.space, self.bends = make_space(self.program), find_bends(self.program)
        scratch, deep = Scratch.empty(len(self.program.kind)), _has_hidden_bends(self.program)
        self.work = Workspace(self.program, self.problem, self.bends, self.space, scratch, deep)
        self.relaxation = Relaxation(self.program)
        self.rounds = _ROUNDS if len(obligation.premises) <= _MOST_PREMISES else 0
        carved, roots = carve(*boxes, 0) if boxes else (NO_SPLITS, np.zeros(1, np.int32))
        self.forest = Forest(self.program, carved, np.ascontiguousarray(roots))
        self.alive = np.ones(len(roots), np.bool_)
        self.doubt: Unknown | None = None

    def run(self) -> Outcome:
        goals = len(self.obligation.goals)
        size = LANES * max(1, _ROW_CELLS_A_BATCH // (LANES * goals * len(self.program.kind)))
        roots = self._unsettled_roots(goals)
        # Depth first, so that few pieces wait.
        waiting = [roots] if self.rounds or len(self.alive) > 1 else self._tighten(roots)
        while waiting:
            if self.deadline.passed or self.forest.entries > MAX_ENTRIES:
                for pieces in waiting:
                    self._give_up(pieces.root, TIMED_OUT if self.deadline.passed else TOO_LARGE)
                break
            pieces = _pop(waiting, size)
            pieces = self._examine(pieces.take(self.alive[pieces.root]))
            if len(pieces.number):
                # Those nearest to a violation go first, so that a counterexample turns up early.
                waiting.append(self.forest.split(pieces.take(pieces.excess.max(axis=1).argsort())))
        proof = self.forest.proof(self.alive, self.work.deep) if self.alive.any() else None
        return Outcome(self.alive, proof, self.doubt)

    def _unsettled_roots(self, goals: int) -> Pieces:
        """Most of many boxes need no row. Setting those aside lets the others fill the lanes."""
        numbers = self.forest.roots
        settled = np.full(len(numbers), len(numbers) > 1)
        if settled.any():
            sift(self.work, self.forest.tree, numbers, settled)
        done, left = (np.flatnonzero(which).astype(np.int32) for which in (settled, ~settled))
        self.forest.close_without_rows(done, goals)
        return Pieces.at(numbers[left], left, self.program, goals)

    def _examine(self, pieces: Pieces) -> Pieces:
        """Those that are still to be cut."""
        pieces = self._try_points(self._descend(pieces, self.rounds))
        is_hard = pieces.step < 0 if self.rounds else np.ones(len(pieces.step), np.bool_)
        if is_hard.any():
            pieces = _joined([pieces.take(~is_hard), self._solve(pieces.take(is_hard))])
        self._give_up(pieces.root[(pieces.step < 0) | (pieces.depth >= _DEEPEST)], TOO_CLOSE)
        return pieces.take(self.alive[pieces.root])

    def _descend(self, pieces: Pieces, rounds: int) -> Pieces:
        """Those that stay open."""
        descend(self.work, self.forest.tree, pieces, rounds)
        closed = np.asarray((pieces.excess < 0).all(axis=1))
        self.forest.close(pieces.take(closed))
        return pieces.take(~closed)

    def _try_points(self, pieces: Pieces) -> Pieces:
        if len(pieces.number):
            self.alive[pieces.root[self.refute(pieces.root, pieces.point)]] = False
        return pieces.take(self.alive[pieces.root])

    def _give_up(self, roots: Indices, doubt: Unknown) -> None:
        if self.alive[roots].any():
            self.doubt = TIMED_OUT if self.deadline.passed else doubt
            self.alive[roots] = False

    def _load(self, numbers: Indices) -> None:
        load_pieces(self.problem, self.space, self.forest.tree, numbers)
        forward(self.program, self.space, self.work.deep)

    def _solve(self, pieces: Pieces) -> Pieces:
        """By linear programs. Gives those that stay open, each with its cut."""
        for index in range(len(pieces.number)):
            if index % LANES == 0:
                self._load(pieces.number[index : index + LANES])
            if self.alive[pieces.root[index]] and not self.deadline.passed:
                self._solve_one(pieces.take(slice(index, index + 1)), index % LANES)
        # The checker's test may still fail a row that the solver is content with.
        tested = pieces._replace(step=pieces.step.copy(), threshold=pieces.threshold.copy())
        return pieces.take(np.isin(pieces.number, self._descend(tested, 0).number))

    def _solve_one(self, piece: Pieces, lane: int) -> None:
        piece.step[0], piece.threshold[0] = self._across_input(lane)
        if self.space.defined[lane] < len(self.program.kind):
            return
        self.relaxation.load(self.space, lane)
        best, excess = None, piece.excess[0]
        for goal in np.argsort(-excess)[: np.count_nonzero(excess >= 0)]:
            steps = self.problem.goal_step[slice(*self.problem.goal_first[goal : goal + 2])]
            best = self.relaxation.maximise(steps, np.ones(len(steps)), self.deadline.remaining)
            if best is not None:
                piece.weights[0, goal], piece.slopes[0, goal] = best.weights, best.slopes
            if best is None or best.depth >= 0:
                break
        self._choose_cut(piece, lane, best)

    def _choose_cut(self, piece: Pieces, lane: int, best: Optimum | None) -> None:
        weights = best.line_weights if best else np.zeros(len(self.program.kind))
        step, at, _ = choose_bend(self.program, self.bends, self.space, lane, weights)
        # With no bend left, a smaller box still tightens the rounding error.
        if step >= 0:
            piece.step[0], piece.threshold[0] = step, at
        if best and best.depth > -_NEAR:
            inputs = self.program.inputs
            ends = self.space.lower[:inputs, lane], self.space.upper[:inputs, lane]
            piece.point[0] = np.clip(best.steps[:inputs], *ends)
            self._try_points(piece)

    def _across_input(self, lane: int) -> tuple[int, float]:
        """The middle of the input that has been cut least, or -1 if all are cut too fine."""
        inputs = self.program.inputs
        low, high = self.space.lower[:inputs, lane], self.space.upper[:inputs, lane]
        middle, whole = (low + high) / 2, self.obligation.upper - self.obligation.lower
        width = np.where((low < middle) & (middle < high), high - low, 0)
        share = width / np.where(whole, whole, 1)
        widest = int(share.argmax())
        return (widest if share[widest] > _NARROWEST else -1), middle[widest]

    def _tighten(self, piece: Pieces) -> list[Pieces]:
        """Cut off the part of each ReLU's range that the premises rule out; give all the pieces.

        The engine takes ranges from the box alone, and a relaxation is only as good as its range.
        """
        pieces, space = [], self.space
        for x in self.bends.source[np.isfinite(self.bends.corner)][: MAX_DEPTH // 4]:
            for sign in (1, -1):
                self._load(piece.number)
                low, high = space.lower[x, 0], space.upper[x, 0]
                if not low < 0 < high or space.empty[0] or space.defined[0] < len(space.lower):
                    break
                self.relaxation.load(space, 0)
                aim = np.array([x]), np.array([float(sign)])
                if (best := self.relaxation.maximise(*aim, self.deadline.remaining)) is None:
                    continue
                end = sign * (best.depth + _TIGHTENING_SLACK * (high - low))
                if low < end < high:
                    piece.step[0], piece.threshold[0] = x, end
                    halves = self.forest.split(piece)
                    piece, outside = (halves.take(slice(k, k + 1)) for k in (0, 1)[::sign])
                    outside.weights[:], outside.slopes[:] = best.weights, best.slopes
                    pieces.append(outside)
        return [*pieces, piece]


def _has_hidden_bends(program: Program) -> bool:
    """Whether a bend's operand depends on another bend. Only then do backward passes narrow it."""
    bent = np.zeros(len(program.kind), np.bool_)
    for i, kind in enumerate(program.kind):
        behind = bent[program.operand[program.first[i] : program.first[i + 1]]].any()
        if behind and kind != LINEAR:
            return True
        bent[i] = behind or kind not in (INPUT, LINEAR)
    return False


def _pop(waiting: list[Pieces], count: int) -> Pieces:
    parts = []
    while waiting and count > 0:
        last = waiting.pop()
        if len(last.number) > count:
            waiting.append(last.take(slice(-count)))
        parts.append(last.take(slice(-count, None)))
        count -= len(last.number)
    return _joined(parts)


def _joined(parts: list[Pieces]) -> Pieces:
    return Pieces._make(map(np.concatenate, zip(*parts, strict=True)))
