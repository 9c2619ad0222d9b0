"""Finds multipliers for many subdomains at once, by gradient descent on the checker's bound.

The unknowns are the multipliers of the values that were cut and the slopes below unstable ReLUs,
as in Wang et al., Beta-CROWN (NeurIPS 2021). At best the result equals that of the linear program,
at a small share of its cost.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from safehold_offline.check.engine.bounds import backward, clear_weights, forward
from safehold_offline.check.engine.program import LINEAR, RELU, Program
from safehold_offline.check.engine.splits import (
    Problem,
    least_at_violation,
    load_subdomains,
    settled_by_ranges,
)
from safehold_offline.check.engine.workspace import REMAINDER, Workspace, lanes
from safehold_offline.model.compiled import kernel, subroutine
from safehold_offline.model.obligation import Flags, Indices, Reals, Tree
from safehold_offline.search.nonlinear import Nonlinear, choose_split
from safehold_offline.search.tree import GrowingTree

_WEIGHT_RATE, _SLOPE_RATE, _DECAY = 0.1, 0.3, 0.92
_BETA_1, _BETA_2 = 0.5, 0.95  # Adam's
_POINT_MEMORY = 0.8
_WEIGHT, _SLOPE = range(2)  # the kinds of unknown


def values_of(program: Program) -> Indices:
    """By operation, a value of the graph that it is, if it is any."""
    operations, values = np.unique(program.of_value, return_index=True)
    found = np.zeros(len(program.opcode), np.int32)
    found[operations] = values
    return found


class Subdomains(NamedTuple):
    """Open nodes of the tree, and what is known of them. The first index is the subdomain."""

    node: Indices
    # By goal and operation, the multipliers and slopes so far. They start as the parent's.
    weights: Reals
    slopes: Reals  # NaN for the engine's own
    excess: Reals  # by goal, how far those are from closing it; negative once they do
    # For the worst goal: a likely violation, and the cut that should help it most.
    point: Reals
    operation: Indices  # -1 if no cut looks useful
    threshold: Reals

    @classmethod
    def at(cls, nodes: Indices, program: Program, goals: int) -> "Subdomains":
        count, shape = len(nodes), (len(nodes), goals, len(program.opcode))
        by_goal = np.zeros(shape), np.full(shape, np.nan), np.zeros((count, goals))
        point = np.zeros((count, program.inputs))
        return cls(nodes, *by_goal, point, np.zeros(count, np.int32), np.zeros(count))

    def close(self, tree: GrowingTree, value_of: Indices) -> None:
        """Make them leaves, with the multipliers and slopes that they have."""
        used = np.dstack((self.weights != 0, ~np.isnan(self.slopes)))
        used &= np.isfinite(self.excess)[:, :, None]  # the other goals are settled by ranges
        entries = np.dstack((self.weights, self.slopes))
        tree.close(self.node, np.append(value_of, -1 - value_of), entries, used)

    def take(self, which: Flags | NDArray[np.intp] | slice) -> "Subdomains":
        return Subdomains._make(array[which] for array in self)


class Scratch(NamedTuple):
    """By operation and lane, unless said otherwise."""

    floor: Reals  # of each value, at a violation
    reach: Reals  # half the width of its affine form's range
    weights: Reals
    best_weights: Reals
    best_slopes: Reals
    values: Reals  # where the relaxed sum is greatest
    mean_values: Reals  # of the inputs, over the last rounds
    rate: Reals  # first by kind, as are Adam's moments; zero for an unknown that stays as it is
    first_moment: Reals
    second_moment: Reals
    excess: Reals  # by lane
    best_excess: Reals
    worst_excess: Reals
    is_open: Flags
    is_cut: Flags
    has_weight: Flags  # by operation: in some lane
    has_slope: Flags

    @classmethod
    def empty(cls, count: int, boxes: int) -> "Scratch":
        reals = *np.zeros((7, count, boxes)), *np.zeros((3, 2, count, boxes)), *np.zeros((3, boxes))
        flags = (np.zeros(shape, np.bool_) for shape in (boxes, (count, boxes), count, count))
        return cls._make((*reals, *flags))


class Posed(NamedTuple):
    """An obligation as the engine takes it, and room to work on it."""

    program: Program
    problem: Problem
    nonlinear: Nonlinear
    work: Workspace
    scratch: Scratch


@kernel
def sift(problem: Problem, work: Workspace, settled: Flags) -> None:
    """After a forward pass: clear `settled` for each lane in which a goal needs multipliers."""
    for lane in range(len(settled)):
        for goal in range(len(problem.goal_first) - 1):
            settled[lane] &= settled_by_ranges(problem, work, goal, lane)


@kernel
def descend(posed: Posed, tree: Tree, batch: Subdomains, rounds: int, loaded: bool) -> None:
    """Improve each subdomain's multipliers. With no rounds, only see whether they close it.

    If `loaded`, the lanes hold the batch's forward pass already, and `is_cut` is the caller's.
    """
    program, problem, _, work, scratch = posed
    count = len(program.opcode)
    for start in range(0, len(batch.node), lanes(work)):
        used = min(lanes(work), len(batch.node) - start)
        if not loaded:
            load_subdomains(program, problem, work, tree, batch.node[start : start + used])
            for i in range(program.inputs, count):
                for lane in range(lanes(work)):
                    low, high = work.lower[i, lane], work.upper[i, lane]
                    scratch.is_cut[i, lane] = low > problem.floor[i] or high < math.inf
            forward(program, work)
        for i in range(count):
            for lane in range(lanes(work)):
                scratch.reach[i, lane] = work.spread[i, REMAINDER, lane]
            for j in range(work.form.shape[1] - 2):
                for lane in range(lanes(work)):
                    scratch.reach[i, lane] += abs(work.form[i, j, lane])
        for lane in range(used):
            scratch.worst_excess[lane], batch.operation[start + lane] = -1.0, -1
        for goal in range(len(problem.goal_first) - 1):
            if _open_lanes(posed, batch, start, used, goal):
                _load_multipliers(posed, batch, start, goal, rounds)
                _improve(program, work, scratch, rounds)
                _judge(posed, batch, start, goal)


@subroutine
def _open_lanes(posed: Posed, batch: Subdomains, start: int, used: int, goal: int) -> bool:
    """Mark the lanes in which this goal needs multipliers, and say whether there is one."""
    _, problem, _, work, scratch = posed
    any_open = False
    for lane in range(lanes(work)):
        scratch.is_open[lane] = False
        if lane < used:
            settled = settled_by_ranges(problem, work, goal, lane)
            batch.excess[start + lane, goal] = -math.inf if settled else math.inf
            scratch.is_open[lane] = not settled and work.defined[lane] == len(problem.floor)
            any_open |= scratch.is_open[lane]
    return any_open


@subroutine
def _reset(program: Program, work: Workspace, scratch: Scratch) -> None:
    for i in range(len(scratch.weights)):
        scratch.has_weight[i] = scratch.has_slope[i] = False
        for lane in range(lanes(work)):
            scratch.floor[i, lane], scratch.weights[i, lane] = work.lower[i, lane], 0.0
            if program.opcode[i] == RELU:
                work.slope_below[i, 0, lane] = work.usual_slope[i, lane]
            for kind in range(2):
                scratch.rate[kind, i, lane] = 0.0
                scratch.first_moment[kind, i, lane] = scratch.second_moment[kind, i, lane] = 0.0


@subroutine
def _load_multipliers(posed: Posed, batch: Subdomains, start: int, goal: int, rounds: int) -> None:
    """Load the multipliers and slopes so far, and choose which may move."""
    program, problem, nonlinear, work, scratch = posed
    count = len(program.opcode)
    own = problem.goal_operation[problem.goal_first[goal] : problem.goal_first[goal + 1]]
    _reset(program, work, scratch)
    for lane in range(lanes(work)):
        if not scratch.is_open[lane]:
            continue
        weights, slopes = batch.weights[start + lane][goal], batch.slopes[start + lane][goal]
        # Multipliers may be scaled at will, so one of the goal's values keeps its weight.
        anchor, best, unit = -1, -math.inf, 0.0
        for i in own:
            scratch.floor[i, lane] = max(work.lower[i, lane], 0.0)
            reach = scratch.reach[i, lane]
            score = weights[i] * reach if weights[i] > 0 else -work.upper[i, lane] / reach
            if score > best:
                anchor, best = i, score
        if anchor >= 0 and rounds:
            if weights[anchor] <= 0:
                weights[anchor] = 1.0
            unit = _WEIGHT_RATE * weights[anchor] * scratch.reach[anchor, lane]
            for i in own:
                scratch.rate[_WEIGHT, i, lane] = unit / scratch.reach[i, lane]
        for i in range(program.inputs, count):
            if scratch.is_cut[i, lane] or weights[i] != 0:
                scratch.rate[_WEIGHT, i, lane] = unit / scratch.reach[i, lane]
            scratch.weights[i, lane] = weights[i]
            scratch.has_weight[i] |= weights[i] != 0 or scratch.rate[_WEIGHT, i, lane] != 0
            if program.opcode[i] == RELU and nonlinear.named[i]:
                x = program.operand[program.first[i]]
                if work.lower[x, lane] < 0 < work.upper[x, lane]:
                    scratch.rate[_SLOPE, i, lane], scratch.has_slope[i] = _SLOPE_RATE, True
                elif rounds:
                    continue
                if not math.isnan(slopes[i]):
                    work.slope_below[i, 0, lane] = min(max(slopes[i], program.bias[i]), 1.0)
        if anchor >= 0:
            scratch.rate[_WEIGHT, anchor, lane] = 0.0


@subroutine
def _improve(program: Program, work: Workspace, scratch: Scratch, rounds: int) -> None:
    """Leaves the best multipliers and slopes in place, and `work` as their backward pass does."""
    count = len(program.opcode)
    for lane in range(lanes(work)):
        scratch.best_excess[lane] = math.inf
    for done in range(rounds):
        _bound(program, work, scratch)
        still_open = False
        for i in range(program.inputs, count):
            if done == 0 or scratch.has_weight[i] or scratch.has_slope[i]:
                for lane in range(lanes(work)):
                    if done == 0 or scratch.excess[lane] < scratch.best_excess[lane]:
                        scratch.best_weights[i, lane] = scratch.weights[i, lane]
                        scratch.best_slopes[i, lane] = work.slope_below[i, 0, lane]
        for lane in range(lanes(work)):
            if scratch.excess[lane] < scratch.best_excess[lane]:
                scratch.best_excess[lane] = scratch.excess[lane]
            still_open |= scratch.is_open[lane] and scratch.best_excess[lane] >= 0
        if not still_open:
            break
        _find_values(program, work, scratch, max(1 - _POINT_MEMORY, 1 / (done + 1)))
        _move(program, work, scratch, done)
    for i in range(program.inputs, count if rounds else 0):
        for lane in range(lanes(work)):
            scratch.weights[i, lane] = scratch.best_weights[i, lane]
            work.slope_below[i, 0, lane] = scratch.best_slopes[i, lane]
    _bound(program, work, scratch)
    if not rounds:
        _find_values(program, work, scratch, 1.0)


@subroutine
def _bound(program: Program, work: Workspace, scratch: Scratch) -> None:
    top = len(program.opcode) - 1
    clear_weights(work, top)
    for lane in range(lanes(work)):
        scratch.excess[lane] = 0.0
    for i in range(program.inputs, top + 1):
        if scratch.has_weight[i]:
            for lane in range(lanes(work)):
                w = work.weight[i, lane] = scratch.weights[i, lane]
                scratch.excess[lane] -= w * (
                    scratch.floor[i, lane] if w > 0 else work.upper[i, lane]
                )
    backward(program, work, top)
    for lane in range(lanes(work)):
        scratch.excess[lane] += work.bound[lane]


@subroutine
def _find_values(program: Program, work: Workspace, scratch: Scratch, share: float) -> None:
    """Each result on the line that the backward pass chose. This is the bound's gradient."""
    values = scratch.values
    for i in range(len(program.opcode)):
        for lane in range(lanes(work)):
            rising = work.weight[i, lane] > 0
            values[i, lane] = work.offset_above[i, lane] if rising else work.offset_below[i, lane]
        for n, term in enumerate(range(program.first[i], program.first[i + 1])):
            x, slope = program.operand[term], program.weight[term]
            if program.opcode[i] == LINEAR:
                for lane in range(lanes(work)):
                    values[i, lane] += slope * values[x, lane]
            else:
                for lane in range(lanes(work)):
                    above, below = work.slope_above[i, n, lane], work.slope_below[i, n, lane]
                    slope = above if work.weight[i, lane] > 0 else below
                    values[i, lane] += slope * values[x, lane]
    for i in range(program.inputs):
        for lane in range(lanes(work)):
            earlier = scratch.mean_values[i, lane] if share < 1 else 0.0
            scratch.mean_values[i, lane] = share * values[i, lane] + (1 - share) * earlier


@subroutine
def _move(program: Program, work: Workspace, scratch: Scratch, done: int) -> None:
    """One step of Adam."""
    size = _DECAY**done * math.sqrt(1 - _BETA_2 ** (done + 1)) / (1 - _BETA_1 ** (done + 1))
    for i in range(program.inputs, len(program.opcode)):
        if scratch.has_weight[i]:
            for lane in range(lanes(work)):
                w, value = scratch.weights[i, lane], scratch.values[i, lane]
                below, above = value - scratch.floor[i, lane], value - work.upper[i, lane]
                gradient = below if w > 0 else above if w < 0 else min(below, 0.0) + max(above, 0.0)
                moved = w - size * _adam(scratch, _WEIGHT, i, lane, gradient)
                scratch.weights[i, lane] = moved if moved * w >= 0 else 0.0
        if scratch.has_slope[i]:
            x = program.operand[program.first[i]]
            for lane in range(lanes(work)):
                gradient = min(work.weight[i, lane], 0.0) * scratch.values[x, lane]
                moved = work.slope_below[i, 0, lane]
                moved -= size * _adam(scratch, _SLOPE, i, lane, gradient)
                work.slope_below[i, 0, lane] = min(max(moved, program.bias[i]), 1.0)


@subroutine
def _adam(scratch: Scratch, kind: int, i: int, lane: int, gradient: float) -> float:
    first = _BETA_1 * scratch.first_moment[kind, i, lane] + (1 - _BETA_1) * gradient
    second = _BETA_2 * scratch.second_moment[kind, i, lane] + (1 - _BETA_2) * gradient * gradient
    scratch.first_moment[kind, i, lane], scratch.second_moment[kind, i, lane] = first, second
    return float(scratch.rate[kind, i, lane] * first / math.sqrt(second + 1e-300))


@subroutine
def _judge(posed: Posed, batch: Subdomains, start: int, goal: int) -> None:
    """Store the multipliers, and put them to the checker's own test."""
    program, problem, nonlinear, work, scratch = posed
    for lane in range(lanes(work)):
        if not scratch.is_open[lane]:
            continue
        at, least = start + lane, 0.0
        for i in range(len(program.opcode) - 1, program.inputs - 1, -1):
            w = batch.weights[at, goal, i] = scratch.weights[i, lane]
            if w != 0:
                least += least_at_violation(program, problem, work, goal, lane, i, w)
            slope = work.slope_below[i, 0, lane]
            used = work.weight[i, lane] < 0 and slope != work.usual_slope[i, lane]
            free = program.opcode[i] == RELU and nonlinear.named[i]
            batch.slopes[at, goal, i] = slope if used and free else math.nan
        excess = work.bound[lane] - least
        batch.excess[at, goal] = excess = excess if math.isfinite(excess) else math.inf
        if excess >= 0 and excess > scratch.worst_excess[lane]:
            scratch.worst_excess[lane] = excess
            for j in range(program.inputs):
                value = scratch.mean_values[j, lane]
                batch.point[at, j] = min(max(value, work.lower[j, lane]), work.upper[j, lane])
            x, point, loss = choose_split(program, nonlinear, work, lane, work.weight[:, lane])
            # If all relaxations together cannot account for the excess, descent has not converged.
            hopeful = loss > excess or lanes(work) == 1  # a wide one is too large to solve instead
            batch.operation[at], batch.threshold[at] = (x if hopeful else -1), point
