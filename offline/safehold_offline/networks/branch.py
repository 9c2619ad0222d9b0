"""Branch and bound on ReLUs, for obligations with too many inputs to split the box.

Each piece is relaxed by the checker's own engine and solved as a linear program. Its duals close
it, or point to the ReLU or curve whose relaxation costs most.
"""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from safehold_offline.check.bounds import (
    LANES,
    backward,
    clear_weights,
    forward,
    make_space,
)
from safehold_offline.check.splits import (
    MAX_DEPTH,
    Tree,
    least_at_violation,
    load_pieces,
    pose,
    settled_by_ranges,
)
from safehold_offline.jobs import TIMED_OUT, Deadline
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.obligation import Obligation, Reals, SplitProof
from safehold_offline.model.verdict import Proved, Refuted, Unknown
from safehold_offline.networks.bends import find_bends
from safehold_offline.networks.relaxation import EMPTY_ROW, Optimum, Relaxation, Row

C = TypeVar("C")

TOO_CLOSE = Unknown("the property is within rounding error of failing, or a value may overflow")
_NARROWEST = 2.0**-24  # share of an input's range
_LEAST_GAP = 16  # times the engine's own rounding
_TIGHTENING_SLACK = 1e-3  # share of a value's range


@dataclass(frozen=True)
class _Cut:
    step: int
    threshold: float
    depth: float = np.inf
    suspect: Reals | None = None


def prove_by_branching(
    obligation: Obligation, deadline: Deadline, replay: Callable[[Reals], C | None]
) -> Proved[SplitProof] | Refuted[C] | Unknown:
    """`replay` is shown each input that looks like a violation, and confirms it or gives None."""
    search = _Search(obligation, deadline)
    # The pieces nearest to a violation go first, so that a counterexample turns up early.
    waiting = [(0.0, piece) for piece in search.tighten()]
    while waiting:
        batch = [heapq.heappop(waiting)[1] for _ in range(min(LANES, len(waiting)))]
        search.load(batch)
        for lane, piece in enumerate(batch):
            cut = search.close(piece, lane)
            if deadline.passed:
                return TIMED_OUT
            if cut is None:
                continue
            if cut.suspect is not None and (found := replay(cut.suspect)) is not None:
                return Refuted(found)
            if cut.step < 0 or search.depths[piece] >= MAX_DEPTH:
                return TOO_CLOSE
            for child in search.split(piece, cut):
                heapq.heappush(waiting, (-cut.depth, child))
    return Proved(search.proof())


class _Search:
    def __init__(self, obligation: Obligation, deadline: Deadline) -> None:
        self.obligation, self.deadline = obligation, deadline
        self.program, self.problem = pose(obligation)
        self.space = make_space(self.program)
        self.relaxation = Relaxation(self.program)
        self.bends = find_bends(self.program, self.relaxation.value_of_step >= 0)
        self.parent: list[int] = []
        self.step: list[int] = []
        self.threshold: list[float] = []
        self.depths = [0]
        # By piece. A piece that is still open has its parent's, which often close a goal again.
        self.rows = {0: [EMPTY_ROW] * len(obligation.goals)}

    def load(self, pieces: list[int]) -> None:
        indices = np.array(self.parent, np.int32), np.array(self.step, np.int32)
        tree = Tree(*indices, np.array(self.threshold, float))
        load_pieces(self.problem, self.space, tree, np.array(pieces, np.int32))
        forward(self.program, self.space, True)

    def split(self, piece: int, cut: _Cut) -> tuple[int, int]:
        below, above = len(self.depths), len(self.depths) + 1
        self.parent.append(piece)
        self.step.append(cut.step)
        self.threshold.append(cut.threshold)
        self.depths += [self.depths[piece] + 1] * 2
        rows = self.rows.pop(piece)
        self.rows[below], self.rows[above] = rows, rows.copy()
        return below, above

    def tighten(self) -> list[int]:
        """Cut off the part of each ReLU's range that the premises rule out; give all the pieces.

        The engine takes ranges from the box alone, and a relaxation is only as good as its range.
        """
        pieces, piece = [], 0
        before_kinks = self.bends.source[np.isfinite(self.bends.corner)]
        for x in before_kinks[: MAX_DEPTH // 4] if self.obligation.premises else ():
            for sign in (1.0, -1.0):
                self.load([piece])
                low, high = self.space.lower[x, 0], self.space.upper[x, 0]
                if not (low < 0 < high and self._defined(0)) or self.space.empty[0]:
                    break
                self.relaxation.load(self.space, 0)
                best = self.relaxation.maximise(
                    np.array([x]), np.array([sign]), self.deadline.remaining
                )
                if best is not None:
                    end = sign * (best.depth + _TIGHTENING_SLACK * (high - low))
                    if low < end < high:
                        piece, outside = self.split(piece, _Cut(x, end))[:: int(sign)]
                        self.rows[outside] = [best.row] * len(self.obligation.goals)
                        pieces.append(outside)
        return sorted([*pieces, piece])

    def close(self, piece: int, lane: int) -> _Cut | None:
        """Find rows that close every goal of the piece, or say where to cut it."""
        rows, loaded = self.rows[piece], False
        for goal, row in enumerate(rows):
            if settled_by_ranges(self.problem, self.space, goal, lane):
                rows[goal] = EMPTY_ROW
                continue
            if not self._defined(lane):
                return _Cut(*self._across_input(lane))
            if self._closes(row, goal, lane):
                continue
            if not loaded:
                self.relaxation.load(self.space, lane)
                loaded = True
            steps = self.problem.goal_step[slice(*self.problem.goal_first[goal : goal + 2])]
            best = self.relaxation.maximise(steps, np.ones(len(steps)), self.deadline.remaining)
            if best is not None and best.depth < 0 and self._closes(best.row, goal, lane):
                rows[goal] = best.row
                continue
            return self._choose_cut(lane, goal, best)
        return None

    def proof(self) -> SplitProof:
        rows = [row for piece in sorted(self.rows) for row in self.rows[piece]]
        steps = np.concatenate([row.steps for row in [EMPTY_ROW, *rows]])
        value = self.relaxation.value_of_step
        named = value[np.where(steps < 0, -1 - steps, steps)]
        return SplitProof(
            parent=np.array(self.parent, np.int32),
            value=value[np.array(self.step, int)],
            threshold=np.array(self.threshold, float),
            row_size=np.array([len(row.steps) for row in rows], np.int32),
            entry_value=np.where(steps < 0, -1 - named, named),
            entry_weight=np.concatenate([row.weights for row in [EMPTY_ROW, *rows]]),
            deep=True,
        )

    def _defined(self, lane: int) -> bool:
        return bool(self.space.defined[lane] == len(self.program.kind))

    def _closes(self, row: Row, goal: int, lane: int) -> bool:
        """The checker's own test."""
        program, space, top = self.program, self.space, len(self.program.kind) - 1
        hint = row.steps < 0
        kinks = -1 - row.steps[hint]
        usual = space.slope_below[kinks, lane]
        clear_weights(space, top)
        space.weight[row.steps[~hint], lane] = row.weights[~hint]
        space.slope_below[kinks, lane] = np.clip(row.weights[hint], program.bias[kinks], 1.0)
        backward(program, space, top)
        space.slope_below[kinks, lane] = usual
        least = sum(
            least_at_violation(program, self.problem, space, goal, lane, step, weight)
            for step, weight in zip(row.steps[~hint][::-1], row.weights[~hint][::-1], strict=True)
        )
        return bool(space.bound[lane] < least)

    def _choose_cut(self, lane: int, goal: int, best: Optimum | None) -> _Cut:
        step, source, corner = self.bends
        space = self.space
        low, high = space.lower[source, lane], space.upper[source, lane]
        at = np.where(np.isfinite(corner), corner, (low + high) / 2)
        gap = space.offset_above[step, lane] - space.offset_below[step, lane]
        worth_cutting = gap > _LEAST_GAP * self.program.slack * space.terms[step, lane]
        looseness = np.where((low < at) & (at < high) & worth_cutting, gap, 0)
        inputs = self.program.inputs
        if best is None or not np.isfinite(best.depth):
            if looseness.any():
                return _Cut(source[looseness.argmax()], at[looseness.argmax()])
            return _Cut(*self._across_input(lane))
        point = np.clip(best.steps[:inputs], self.obligation.lower, self.obligation.upper)
        values = evaluate_ideal(self.obligation.graph, point)[list(self.obligation.goals[goal])]
        suspect = point if (values >= -1e-6).all() else None
        # Below a ReLU of the graph the program has both its lines, and so loses nothing.
        exact_below = np.isfinite(corner) & (self.relaxation.value_of_step[step] >= 0)
        weights = best.line_weights[step]
        cost = looseness * (np.where(exact_below, np.maximum(weights, 0), np.abs(weights)) + 1e-9)
        if cost.any():
            return _Cut(source[cost.argmax()], at[cost.argmax()], best.depth, suspect)
        # With no bend left, a smaller box still tightens products and the rounding error.
        return _Cut(*self._across_input(lane), best.depth, point)

    def _across_input(self, lane: int) -> tuple[int, float]:
        """The middle of the input that has been cut least, or -1 if all are cut too fine."""
        inputs = self.program.inputs
        low, high = self.space.lower[:inputs, lane], self.space.upper[:inputs, lane]
        middle = (low + high) / 2
        whole = self.obligation.upper - self.obligation.lower
        share = np.where((low < middle) & (middle < high), high - low, 0) / np.where(
            whole, whole, 1
        )
        widest = int(share.argmax())
        return (widest if share[widest] > _NARROWEST else -1), middle[widest]
