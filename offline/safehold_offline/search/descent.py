"""Finds a row for each goal of many pieces at once, by gradient descent on the checker's bound.

The unknowns are the multipliers of the values that were cut and the slopes below open ReLUs, as in
Wang et al., Beta-CROWN (NeurIPS 2021). At best the result equals that of the linear program, at a
small share of its cost.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from safehold_offline.check.engine.bounds import (
    LANES,
    REMAINDER,
    Space,
    backward,
    clear_weights,
    forward,
)
from safehold_offline.check.engine.program import INPUT, KINK, LINEAR, PRODUCT, Program
from safehold_offline.check.engine.splits import (
    Problem,
    Tree,
    least_at_violation,
    load_pieces,
    settled_by_ranges,
)
from safehold_offline.model.compiled import kernel
from safehold_offline.model.obligation import Flags, Indices, Reals
from safehold_offline.search.bends import Bends, choose_bend

_WEIGHT_RATE, _SLOPE_RATE, _DECAY = 0.1, 0.3, 0.92
_MOMENTUM, _MEMORY = 0.5, 0.95  # Adam's two averages
_POINT_MEMORY = 0.8
_WEIGHT, _SLOPE = range(2)  # the kinds of unknown


class Pieces(NamedTuple):
    """Open pieces, and what is known of them. The first index is the piece."""

    number: Indices
    root: Indices
    depth: Indices
    # By goal and step, the rows so far. They start as the parent's.
    weights: Reals
    slopes: Reals  # NaN for the engine's own
    excess: Reals  # by goal, how far the row is from closing it; negative once it does
    # For the worst goal: a likely violation, and the cut that should help it most.
    point: Reals
    step: Indices  # -1 if no cut looks useful
    threshold: Reals

    @classmethod
    def at(cls, numbers: Indices, roots: Indices, program: Program, goals: int) -> "Pieces":
        count = len(roots)
        rows = (count, goals, len(program.kind))
        return cls(
            *(numbers, roots, np.zeros(count, np.int32)),
            *(np.zeros(rows), np.full(rows, np.nan), np.zeros((count, goals))),
            *(np.zeros((count, program.inputs)), np.zeros(count, np.int32), np.zeros(count)),
        )

    def take(self, which: Flags | NDArray[np.intp] | slice) -> "Pieces":
        return Pieces._make(array[which] for array in self)


class Scratch(NamedTuple):
    """By step and lane, unless said otherwise."""

    is_cut: Flags
    floor: Reals  # of each value, at a violation
    reach: Reals  # half the width of its affine form's range
    rate: Reals  # first by kind; zero for an unknown that stays as it is
    weights: Reals
    best_weights: Reals
    usual_slopes: Reals
    best_slopes: Reals
    pace: Reals  # Adam's two averages, first by kind
    power: Reals
    values: Reals  # where the relaxed sum is greatest
    mean_values: Reals  # of the inputs, over the last rounds
    has_weight: Flags  # by step: in some lane
    has_slope: Flags
    excess: Reals  # by lane
    best_excess: Reals
    worst_excess: Reals
    is_open: Flags

    @classmethod
    def empty(cls, steps: int) -> "Scratch":
        floor, reach, weights, best, usual, slopes, values, mean = np.zeros((8, steps, LANES))
        rate, pace, power = np.zeros((3, 2, steps, LANES))
        has_weight, has_slope = np.zeros((2, steps), np.bool_)
        excess, best_excess, worst_excess = np.zeros((3, LANES))
        return cls(
            *(np.zeros((steps, LANES), np.bool_), floor, reach, rate, weights, best, usual, slopes),
            *(pace, power, values, mean, has_weight, has_slope),
            *(excess, best_excess, worst_excess, np.zeros(LANES, np.bool_)),
        )


class Workspace(NamedTuple):
    """An obligation as the engine takes it, and room to work on it."""

    program: Program
    problem: Problem
    bends: Bends
    space: Space
    scratch: Scratch
    deep: bool


@kernel
def sift(work: Workspace, tree: Tree, numbers: Indices, settled: Flags) -> None:
    """Clear `settled` for each piece that needs a row, going by one forward pass."""
    program, problem, _, space, _, deep = work
    for start in range(0, len(numbers), LANES):
        load_pieces(problem, space, tree, numbers[start : start + LANES])
        forward(program, space, deep)
        for lane in range(min(LANES, len(numbers) - start)):
            for goal in range(len(problem.goal_first) - 1):
                settled[start + lane] &= settled_by_ranges(problem, space, goal, lane)


@kernel
def descend(work: Workspace, tree: Tree, pieces: Pieces, rounds: int) -> None:
    """Improve each piece's rows. With no rounds, only see whether they close it."""
    program, problem, _, space, scratch, deep = work
    steps = len(program.kind)
    for start in range(0, len(pieces.number), LANES):
        lanes = min(LANES, len(pieces.number) - start)
        load_pieces(problem, space, tree, pieces.number[start : start + lanes])
        for i in range(program.inputs, steps):
            for lane in range(LANES):
                low, high = space.lower[i, lane], space.upper[i, lane]
                scratch.is_cut[i, lane] = low > problem.floor[i] or high < math.inf
        forward(program, space, deep)
        for i in range(steps):
            for lane in range(LANES):
                scratch.usual_slopes[i, lane] = space.slope_below[i, lane]
                scratch.reach[i, lane] = space.spread[i, REMAINDER, lane]
            for j in range(program.inputs):
                for lane in range(LANES):
                    scratch.reach[i, lane] += abs(space.form[i, j, lane])
        for lane in range(lanes):
            scratch.worst_excess[lane], pieces.step[start + lane] = -1.0, -1
        for goal in range(len(problem.goal_first) - 1):
            if _open_lanes(work, pieces, start, lanes, goal):
                _take_rows(work, pieces, start, goal, rounds)
                _improve(program, space, scratch, rounds)
                _judge_rows(work, pieces, start, goal)


@kernel
def _open_lanes(work: Workspace, pieces: Pieces, start: int, lanes: int, goal: int) -> bool:
    """Mark the lanes in which this goal needs a row, and say whether there is one."""
    _, problem, _, space, scratch, _ = work
    any_open = False
    for lane in range(LANES):
        scratch.is_open[lane] = False
        if lane < lanes:
            settled = settled_by_ranges(problem, space, goal, lane)
            pieces.excess[start + lane, goal] = -math.inf if settled else math.inf
            scratch.is_open[lane] = not settled and space.defined[lane] == len(problem.floor)
            any_open |= scratch.is_open[lane]
    return any_open


@kernel
def _clear_rows(space: Space, scratch: Scratch) -> None:
    for i in range(len(scratch.weights)):
        scratch.has_weight[i] = scratch.has_slope[i] = False
        for lane in range(LANES):
            scratch.floor[i, lane], scratch.weights[i, lane] = space.lower[i, lane], 0.0
            space.slope_below[i, lane] = scratch.usual_slopes[i, lane]
            for kind in range(2):
                scratch.rate[kind, i, lane] = 0.0
                scratch.pace[kind, i, lane] = scratch.power[kind, i, lane] = 0.0


@kernel
def _take_rows(work: Workspace, pieces: Pieces, start: int, goal: int, rounds: int) -> None:
    """Load the rows so far, and choose which of their entries may move."""
    program, problem, bends, space, scratch, _ = work
    steps = len(program.kind)
    goal_steps = problem.goal_step[problem.goal_first[goal] : problem.goal_first[goal + 1]]
    _clear_rows(space, scratch)
    for lane in range(LANES):
        if not scratch.is_open[lane]:
            continue
        weights, slopes = pieces.weights[start + lane][goal], pieces.slopes[start + lane][goal]
        # A row may be scaled at will, so one of the goal's values keeps its weight.
        anchor, best, unit = -1, -math.inf, 0.0
        for i in goal_steps:
            scratch.floor[i, lane] = max(space.lower[i, lane], 0.0)
            reach = scratch.reach[i, lane]
            score = weights[i] * reach if weights[i] > 0 else -space.upper[i, lane] / reach
            if score > best:
                anchor, best = i, score
        if anchor >= 0 and rounds:
            if weights[anchor] <= 0:
                weights[anchor] = 1.0
            unit = _WEIGHT_RATE * weights[anchor] * scratch.reach[anchor, lane]
            for i in goal_steps:
                scratch.rate[_WEIGHT, i, lane] = unit / scratch.reach[i, lane]
        for i in range(program.inputs, steps):
            if scratch.is_cut[i, lane] or weights[i] != 0:
                scratch.rate[_WEIGHT, i, lane] = unit / scratch.reach[i, lane]
            scratch.weights[i, lane] = weights[i]
            scratch.has_weight[i] |= weights[i] != 0 or scratch.rate[_WEIGHT, i, lane] != 0
            if program.kind[i] == KINK and bends.named[i]:
                x = program.operand[program.first[i]]
                if space.lower[x, lane] < 0 < space.upper[x, lane]:
                    scratch.rate[_SLOPE, i, lane], scratch.has_slope[i] = _SLOPE_RATE, True
                elif rounds:
                    continue
                if not math.isnan(slopes[i]):
                    space.slope_below[i, lane] = min(max(slopes[i], program.bias[i]), 1.0)
        if anchor >= 0:
            scratch.rate[_WEIGHT, anchor, lane] = 0.0


@kernel
def _improve(program: Program, space: Space, scratch: Scratch, rounds: int) -> None:
    """Leaves the best multipliers and slopes in place, and `space` as their backward pass does."""
    steps = len(program.kind)
    for lane in range(LANES):
        scratch.best_excess[lane] = math.inf
    for done in range(rounds):
        _bound(program, space, scratch)
        still_open = False
        for i in range(program.inputs, steps):
            if done == 0 or scratch.has_weight[i] or scratch.has_slope[i]:
                for lane in range(LANES):
                    if done == 0 or scratch.excess[lane] < scratch.best_excess[lane]:
                        scratch.best_weights[i, lane] = scratch.weights[i, lane]
                        scratch.best_slopes[i, lane] = space.slope_below[i, lane]
        for lane in range(LANES):
            if scratch.excess[lane] < scratch.best_excess[lane]:
                scratch.best_excess[lane] = scratch.excess[lane]
            still_open |= scratch.is_open[lane] and scratch.best_excess[lane] >= 0
        if not still_open:
            break
        _find_values(program, space, scratch, max(1 - _POINT_MEMORY, 1 / (done + 1)))
        _move(program, space, scratch, done)
    for i in range(program.inputs, steps if rounds else 0):
        for lane in range(LANES):
            scratch.weights[i, lane] = scratch.best_weights[i, lane]
            space.slope_below[i, lane] = scratch.best_slopes[i, lane]
    _bound(program, space, scratch)
    if not rounds:
        _find_values(program, space, scratch, 1.0)


@kernel
def _bound(program: Program, space: Space, scratch: Scratch) -> None:
    top = len(program.kind) - 1
    clear_weights(space, top)
    for lane in range(LANES):
        scratch.excess[lane] = 0.0
    for i in range(program.inputs, top + 1):
        if scratch.has_weight[i]:
            for lane in range(LANES):
                w = space.weight[i, lane] = scratch.weights[i, lane]
                scratch.excess[lane] -= w * (
                    scratch.floor[i, lane] if w > 0 else space.upper[i, lane]
                )
    backward(program, space, top)
    for lane in range(LANES):
        scratch.excess[lane] += space.bound[lane]


@kernel
def _find_values(program: Program, space: Space, scratch: Scratch, share: float) -> None:
    """Each step on the line that the backward pass chose for it. This is the bound's gradient."""
    values = scratch.values
    for i in range(len(program.kind)):
        for lane in range(LANES):
            rising = space.weight[i, lane] > 0
            values[i, lane] = space.offset_above[i, lane] if rising else space.offset_below[i, lane]
        if program.kind[i] == LINEAR:
            for term in range(program.first[i], program.first[i + 1]):
                x, slope = program.operand[term], program.weight[term]
                for lane in range(LANES):
                    values[i, lane] += slope * values[x, lane]
        elif program.kind[i] != INPUT:
            x = program.operand[program.first[i]]
            for lane in range(LANES):
                rising = space.weight[i, lane] > 0
                slope = space.slope_above[i, lane] if rising else space.slope_below[i, lane]
                values[i, lane] += slope * values[x, lane]
            if program.kind[i] == PRODUCT:
                y = program.operand[program.first[i] + 1]
                for lane in range(LANES):
                    values[i, lane] += space.slope_second[i, lane] * values[y, lane]
    for i in range(program.inputs):
        for lane in range(LANES):
            earlier = scratch.mean_values[i, lane] if share < 1 else 0.0
            scratch.mean_values[i, lane] = share * values[i, lane] + (1 - share) * earlier


@kernel
def _move(program: Program, space: Space, scratch: Scratch, done: int) -> None:
    """One step of Adam."""
    size = _DECAY**done * math.sqrt(1 - _MEMORY ** (done + 1)) / (1 - _MOMENTUM ** (done + 1))
    for i in range(program.inputs, len(program.kind)):
        if scratch.has_weight[i]:
            for lane in range(LANES):
                w, value = scratch.weights[i, lane], scratch.values[i, lane]
                below, above = value - scratch.floor[i, lane], value - space.upper[i, lane]
                gradient = below if w > 0 else above if w < 0 else min(below, 0.0) + max(above, 0.0)
                moved = w - size * _adam(scratch, _WEIGHT, i, lane, gradient)
                scratch.weights[i, lane] = moved if moved * w >= 0 else 0.0
        if scratch.has_slope[i]:
            x = program.operand[program.first[i]]
            for lane in range(LANES):
                gradient = min(space.weight[i, lane], 0.0) * scratch.values[x, lane]
                moved = space.slope_below[i, lane]
                moved -= size * _adam(scratch, _SLOPE, i, lane, gradient)
                space.slope_below[i, lane] = min(max(moved, program.bias[i]), 1.0)


@kernel
def _adam(scratch: Scratch, kind: int, i: int, lane: int, gradient: float) -> float:
    pace: float = _MOMENTUM * scratch.pace[kind, i, lane] + (1 - _MOMENTUM) * gradient
    power = _MEMORY * scratch.power[kind, i, lane] + (1 - _MEMORY) * gradient * gradient
    scratch.pace[kind, i, lane], scratch.power[kind, i, lane] = pace, power
    rate: float = scratch.rate[kind, i, lane]
    return rate * pace / math.sqrt(power + 1e-300)


@kernel
def _judge_rows(work: Workspace, pieces: Pieces, start: int, goal: int) -> None:
    """Store the rows, and put them to the checker's own test."""
    program, problem, bends, space, scratch, _ = work
    for lane in range(LANES):
        if not scratch.is_open[lane]:
            continue
        piece, least = start + lane, 0.0
        for i in range(len(program.kind) - 1, program.inputs - 1, -1):
            w = pieces.weights[piece, goal, i] = scratch.weights[i, lane]
            if w != 0:
                least += least_at_violation(program, problem, space, goal, lane, i, w)
            slope = space.slope_below[i, lane]
            used = space.weight[i, lane] < 0 and slope != scratch.usual_slopes[i, lane]
            pieces.slopes[piece, goal, i] = slope if used and bends.named[i] else math.nan
        excess = space.bound[lane] - least
        pieces.excess[piece, goal] = excess = excess if math.isfinite(excess) else math.inf
        if excess >= 0 and excess > scratch.worst_excess[lane]:
            scratch.worst_excess[lane] = excess
            for j in range(program.inputs):
                value = scratch.mean_values[j, lane]
                pieces.point[piece, j] = min(max(value, space.lower[j, lane]), space.upper[j, lane])
            step, at, loss = choose_bend(program, bends, space, lane, space.weight[:, lane])
            # If all the bends together cannot account for the excess, descent has not converged.
            pieces.step[piece], pieces.threshold[piece] = (step if loss > excess else -1), at
