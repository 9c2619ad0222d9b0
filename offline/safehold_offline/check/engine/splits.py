"""Checks a split proof: the pieces cover the box, and each leaf holds no violation."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from safehold_offline.check.engine.bounds import (
    LANES,
    SIZE,
    Space,
    backward,
    clear_weights,
    forward,
    make_space,
)
from safehold_offline.check.engine.program import KINK, Program, lower_graph
from safehold_offline.model.compiled import kernel
from safehold_offline.model.obligation import Indices, Obligation, Reals, SplitProof
from safehold_offline.model.proof_file import decode_proof
from safehold_offline.model.verdict import Damaged, NotShown, Proved, TooLarge

MAX_DEPTH = 2000
_LEAVES_A_CALL = 8 * LANES  # Python gets to see Ctrl-C between calls


class Problem(NamedTuple):
    """An obligation in terms of a program's steps."""

    floor: Reals  # each step's range at a point of the box where the premises hold
    ceiling: Reals
    goal_first: Indices  # goal g has the steps `goal_step[goal_first[g] : goal_first[g + 1]]`
    goal_step: Indices


class Tree(NamedTuple):
    parent: Indices
    step: Indices
    threshold: Reals


class Rows(NamedTuple):
    first: NDArray[np.int64]
    step: Indices  # or -1 - step, to give the lower slope of a KINK
    weight: Reals


def pose(obligation: Obligation) -> tuple[Program, Problem]:
    program = lower_graph(obligation.graph)
    outputs = program.step_of_value[-obligation.graph.outputs :]
    floor = np.where(program.never_negative, 0.0, -np.inf)
    ceiling = np.full(len(floor), np.inf)
    floor[: program.inputs], ceiling[: program.inputs] = obligation.lower, obligation.upper
    premises = outputs[list(obligation.premises)]
    ceiling[premises] = np.minimum(ceiling[premises], 0.0)
    goal_first = np.cumsum([0, *map(len, obligation.goals)], dtype=np.int32)
    goal_step = outputs[[position for goal in obligation.goals for position in goal]]
    return program, Problem(floor, ceiling, goal_first, goal_step)


def check_split_proof(obligation: Obligation, proof: SplitProof) -> Proved[SplitProof]:
    """Raises Rejected unless the proof shows that the obligation holds."""
    check_pieces(obligation, proof, leaves_of(obligation, proof))
    return Proved(proof)


def check_stored_proof(obligation: Obligation, stored: bytes) -> Proved[bytes]:
    check_split_proof(obligation, decode_proof(stored))
    return Proved(stored)


def check_pieces(obligation: Obligation, proof: SplitProof, leaves: Indices) -> None:
    """Raises Rejected unless the rows close these pieces. What they cover is for the caller."""
    program, problem = pose(obligation)
    steps = program.step_of_value
    hint = proof.entry_value < 0
    entry_step = steps[np.where(hint, -1 - proof.entry_value, proof.entry_value)]
    if (program.kind[entry_step[hint]] != KINK).any():
        raise Damaged(f"the proof of {obligation.name} gives a slope for a value that has none")
    tree = Tree(proof.parent, steps[proof.value], proof.threshold)
    first = np.concatenate(([0], np.cumsum(proof.row_size, dtype=np.int64)))
    rows = Rows(first, np.where(hint, -1 - entry_step, entry_step), proof.entry_weight)
    space, slopes = make_space(program), np.empty((len(program.kind), LANES))
    for start in range(0, len(leaves), _LEAVES_A_CALL):
        batch = leaves[start : start + _LEAVES_A_CALL]
        lane = _open_lane(program, problem, space, slopes, tree, rows, batch, start, proof.deep)
        if lane >= 0:
            inputs = slice(program.inputs), lane
            ranges = zip(space.lower[inputs], space.upper[inputs], strict=True)
            box = ", ".join(f"{low:.6g} to {high:.6g}" for low, high in ranges)
            raise NotShown(f"{obligation.name} is not shown to hold for inputs {box}")


def leaves_of(obligation: Obligation, proof: SplitProof) -> Indices:
    """The leaves in rising order, once it is clear that the arrays make a tree."""
    splits, values = len(proof.parent), obligation.graph.offsets[-1]
    uncut = np.ones(2 * splits + 1, dtype=np.bool_)
    sound = (
        len(proof.value) == len(proof.threshold) == splits
        and ((proof.parent >= 0) & (proof.parent <= 2 * np.arange(splits))).all()
        and ((proof.value >= 0) & (proof.value < values)).all()
        and np.isfinite(proof.threshold).all()
        and len(proof.row_size) == proof.leaves * len(obligation.goals)
        and (proof.row_size >= 0).all()
        and proof.row_size.sum(dtype=np.int64) == len(proof.entry_value) == len(proof.entry_weight)
        and ((proof.entry_value >= -values) & (proof.entry_value < values)).all()
        and np.isfinite(proof.entry_weight).all()
    )
    if sound:
        uncut[proof.parent] = False
    if not sound or uncut.sum() != proof.leaves:
        raise Damaged(f"the proof of {obligation.name} is not a split tree for it")
    if _depth(proof.parent, np.zeros(len(uncut), np.int32)) > MAX_DEPTH:
        raise TooLarge(f"the proof of {obligation.name} is more than {MAX_DEPTH} splits deep")
    return np.flatnonzero(uncut).astype(np.int32)


@kernel
def _depth(parent: Indices, depths: Indices) -> int:
    deepest = 0
    for k in range(len(parent)):
        depths[2 * k + 1] = depths[2 * k + 2] = depths[parent[k]] + 1
        deepest = max(deepest, depths[2 * k + 1])
    return deepest


@kernel
def load_pieces(problem: Problem, space: Space, tree: Tree, pieces: Indices) -> None:
    """Set each lane's ranges to those of a piece. Spare lanes repeat the last piece."""
    for i in range(len(problem.floor)):
        for lane in range(LANES):
            space.lower[i, lane], space.upper[i, lane] = problem.floor[i], problem.ceiling[i]
    for lane in range(LANES):
        piece = pieces[min(lane, len(pieces) - 1)]
        while piece > 0:
            k = (piece - 1) // 2
            i = tree.step[k]
            if piece == 2 * k + 1:
                space.upper[i, lane] = min(space.upper[i, lane], tree.threshold[k])
            else:
                space.lower[i, lane] = max(space.lower[i, lane], tree.threshold[k])
            piece = tree.parent[k]


@kernel
def settled_by_ranges(problem: Problem, space: Space, goal: int, lane: int) -> bool:
    if space.empty[lane]:
        return True
    if space.defined[lane] == len(problem.floor):
        for k in range(problem.goal_first[goal], problem.goal_first[goal + 1]):
            if space.upper[problem.goal_step[k], lane] < 0:
                return True
    return False


@kernel
def least_at_violation(
    program: Program, problem: Problem, space: Space, goal: int, lane: int, i: int, weight: float
) -> float:
    """A lower bound on `weight * step` wherever this lane's piece violates the goal."""
    if i >= space.defined[lane]:
        return -math.inf
    low = space.lower[i, lane]
    # A point at which some value is undefined is a violation whatever the goal's values are.
    if space.defined[lane] == len(problem.floor):
        for k in range(problem.goal_first[goal], problem.goal_first[goal + 1]):
            if problem.goal_step[k] == i:
                low = max(low, 0.0)
    least: float = weight * (low if weight > 0 else space.upper[i, lane])
    pad: float = 2 * program.slack * abs(weight) * space.spread[i, SIZE, lane]
    return least - pad


@kernel
def _open_lane(
    program: Program,
    problem: Problem,
    space: Space,
    slopes: Reals,
    tree: Tree,
    rows: Rows,
    leaves: Indices,
    first_leaf: int,
    deep: bool,
) -> int:
    """The lane of `space` that holds a leaf which the rows fail to close, or -1."""
    goals, top = len(problem.goal_first) - 1, len(program.kind) - 1
    for start in range(0, len(leaves), LANES):
        pieces = leaves[start : start + LANES]
        load_pieces(problem, space, tree, pieces)
        forward(program, space, deep)
        for goal in range(goals):
            first_row = (first_leaf + start) * goals + goal
            clear_weights(space, top)
            for lane in range(len(pieces)):
                _enter_row(program, space, slopes, rows, first_row + lane * goals, lane)
            backward(program, space, top)
            for lane in range(len(pieces)):
                row = first_row + lane * goals
                least = 0.0
                for entry in range(rows.first[row + 1] - 1, rows.first[row] - 1, -1):
                    i, weight = rows.step[entry], rows.weight[entry]
                    if i >= 0:
                        least += least_at_violation(program, problem, space, goal, lane, i, weight)
                    else:
                        space.slope_below[-1 - i, lane] = slopes[-1 - i, lane]
                # The slack allows for sums of up to one entry a step.
                short = rows.first[row + 1] - rows.first[row] <= 2 * len(program.kind)
                closed = short and space.bound[lane] < least < math.inf
                if not (closed or settled_by_ranges(problem, space, goal, lane)):
                    return lane
    return -1


@kernel
def _enter_row(
    program: Program, space: Space, slopes: Reals, rows: Rows, row: int, lane: int
) -> None:
    """Set the lane's weights and slopes, keeping in `slopes` the ones that they replace."""
    for entry in range(rows.first[row], rows.first[row + 1]):
        i, weight = rows.step[entry], rows.weight[entry]
        if i >= 0:
            space.weight[i, lane] += weight
        else:
            kink = -1 - i
            slopes[kink, lane] = space.slope_below[kink, lane]
            space.slope_below[kink, lane] = min(max(weight, program.bias[kink]), 1.0)
