"""Looks at subdomains of a box: finds multipliers that close them, or else the input to split."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from safehold_offline.check.engine.bounds import backward, clear_weights, forward
from safehold_offline.check.engine.lines import line_above
from safehold_offline.check.engine.program import INPUT, LINEAR, RELU, Program
from safehold_offline.check.engine.splits import (
    Problem,
    least_at_violation,
    load_subdomains,
    settled_by_ranges,
)
from safehold_offline.check.engine.workspace import LANES, Workspace
from safehold_offline.model.compiled import kernel, subroutine
from safehold_offline.model.obligation import Indices, Reals, Tree

# A linear dependence costs no precision, so it counts for little when choosing what to split.
_LINEAR_SHARE = 0.02
_BLAME_SHARE = 0.5  # beside the votes of the unstable ReLUs


class Examined(NamedTuple):
    """The first index is the subdomain."""

    excess: Reals  # how far the worst goal is from closing; negative once all are closed
    weights: Reals  # by goal and constraint: the premises, and then that goal's values
    split: Indices
    lower: Reals
    upper: Reals
    corner: Reals  # where the worst goal's linear bound is greatest

    @classmethod
    def empty(cls, nodes: int, inputs: int, goals: int, constraints: int) -> "Examined":
        lower, upper, corner = np.empty((3, nodes, inputs))
        weights = np.zeros((nodes, goals, constraints))
        return cls(np.empty(nodes), weights, np.zeros(nodes, np.int32), lower, upper, corner)

    def part(self, which: slice) -> "Examined":
        return Examined._make(array[which] for array in self)


class Scratch(NamedTuple):
    # By constraint, written as `expression >= 0`: a line above that expression, as coefficients of
    # the inputs (each scaled to run from -1 to 1) and then a constant.
    lines: Reals
    operations: Indices  # by constraint
    total: Reals  # a weighted sum of one lane's lines
    blame: Reals  # by input and lane
    votes: Reals
    is_open: NDArray[np.bool_]  # by lane

    @classmethod
    def empty(cls, inputs: int, constraints: int) -> "Scratch":
        return cls(
            np.zeros((constraints, inputs + 1, LANES)),
            np.zeros(constraints, np.int32),
            np.zeros(inputs + 1),
            np.zeros((inputs, LANES)),
            np.zeros((inputs, LANES)),
            np.zeros(LANES, np.bool_),
        )


@kernel
def examine(
    program: Program,
    problem: Problem,
    premises: Indices,
    work: Workspace,
    scratch: Scratch,
    tree: Tree,
    nodes: Indices,
    found: Examined,
) -> None:
    for start in range(0, len(nodes), LANES):
        lanes = min(LANES, len(nodes) - start)
        load_subdomains(program, problem, work, tree, nodes[start : start + lanes])
        for lane in range(lanes):
            found.excess[start + lane] = -1.0
            for j in range(program.inputs):
                found.lower[start + lane, j] = work.lower[j, lane]
                found.upper[start + lane, j] = work.upper[j, lane]
        forward(program, work)
        premises_done = False
        for goal in range(len(problem.goal_first) - 1):
            any_open = False
            for lane in range(LANES):
                scratch.is_open[lane] = lane < lanes and not settled_by_ranges(
                    problem, work, goal, lane
                )
                any_open |= scratch.is_open[lane]
            if not any_open:
                continue
            if not premises_done:
                for c in range(len(premises)):
                    _find_line(program, work, scratch, c, premises[c], -1.0)
                premises_done = True
            _try_goal(program, problem, len(premises), work, scratch, goal, start, found)


@subroutine
def _try_goal(
    program: Program,
    problem: Problem,
    premises: int,
    work: Workspace,
    scratch: Scratch,
    goal: int,
    start: int,
    found: Examined,
) -> None:
    count, top = premises, len(program.opcode) - 1
    for k in range(problem.goal_first[goal], problem.goal_first[goal + 1]):
        _find_line(program, work, scratch, count, problem.goal_operation[k], 1.0)
        count += 1
    clear_weights(work, top)
    for lane in range(LANES):
        if scratch.is_open[lane] and work.defined[lane] > top and count > 0:
            weights = found.weights[start + lane][goal]
            _choose_multipliers(scratch, lane, premises if count > premises else 0, count, weights)
            for c in range(count):
                # Short numbers make for smaller proofs.
                weights[c] = np.float32(-weights[c] if c < premises else weights[c])
                work.weight[scratch.operations[c], lane] += weights[c]
    backward(program, work, top)
    _assign_blame(program, work, scratch.blame)
    if work.refine:
        _add_votes(program, work, scratch.blame, scratch.votes)
    for lane in range(LANES):
        if not scratch.is_open[lane]:
            continue
        at, least = start + lane, 0.0
        for c in range(count - 1, -1, -1):
            i, weight = scratch.operations[c], found.weights[at, goal, c]
            if weight != 0:
                least += least_at_violation(program, problem, work, goal, lane, i, weight)
        excess = work.bound[lane] - least
        if work.defined[lane] <= top or not math.isfinite(excess):
            excess = math.inf
        if excess >= 0 and excess > found.excess[at]:
            found.excess[at] = excess
            found.split[at] = _input_to_split(program, problem, work, scratch.blame, lane)
            for j in range(program.inputs):
                rising = work.weight[j, lane] > 0
                found.corner[at, j] = found.upper[at, j] if rising else found.lower[at, j]


@subroutine
def _find_line(
    program: Program, work: Workspace, scratch: Scratch, c: int, i: int, sign: float
) -> None:
    inputs = program.inputs
    scratch.operations[c] = i
    can_fail = sign > 0
    for lane in range(LANES):
        can_fail |= work.upper[i, lane] >= 0 and not work.empty[lane]
    if not can_fail:
        # A premise that holds throughout is of no use.
        for lane in range(LANES):
            for j in range(inputs + 1):
                scratch.lines[c, j, lane] = math.inf if j == inputs else 0.0
        return
    line_above(program, work, i, sign, scratch.lines[c])


@subroutine
def _choose_multipliers(
    scratch: Scratch, lane: int, first_anchor: int, count: int, weights: Reals
) -> None:
    """Make the maximum of the weighted lines small, by descent on one weight at a time."""
    lines, total = scratch.lines, scratch.total
    inputs = len(total) - 1
    # The anchor, with weight 1, is the constraint that is nearest to impossible by itself.
    anchor, nearest = first_anchor, math.inf
    for c in range(first_anchor, count):
        reach = 1e-300
        for j in range(inputs):
            reach += abs(lines[c, j, lane])
        if lines[c, inputs, lane] / reach < nearest:
            anchor, nearest = c, lines[c, inputs, lane] / reach
    weights[anchor] = 1.0
    for j in range(inputs + 1):
        total[j] = lines[anchor, j, lane]
    # The most helpful one goes first: descent cannot swap a weight for that of a parallel line.
    first, lowest = 0, math.inf
    for c in range(count if count > 2 else 0):
        if c != anchor and math.isfinite(lines[c, inputs, lane]):
            height = _best_change(lines, total, c, lane, 0.0)[1]
            if height < lowest:
                first, lowest = c, height
    for turn in range(count if count <= 2 else 3 * count):
        c = (first + turn) % count
        if c != anchor and math.isfinite(lines[c, inputs, lane]):
            change = _best_change(lines, total, c, lane, -weights[c])[0]
            weights[c] += change
            for j in range(inputs + 1):
                total[j] += change * lines[c, j, lane]


@subroutine
def _best_change(
    lines: Reals, total: Reals, c: int, lane: int, least: float
) -> tuple[float, float]:
    """The maximum is convex and piecewise linear in the change, so try each breakpoint."""
    inputs = len(total) - 1
    best, best_height = 0.0, math.inf
    for k in range(inputs + 1):
        change = least if k == inputs else -total[k] / lines[c, k, lane]
        if least <= change < 1e30:
            height = change * lines[c, inputs, lane]
            for j in range(inputs):
                height += abs(total[j] + change * lines[c, j, lane])
            if height <= best_height:
                best, best_height = change, height
    return best, best_height


@subroutine
def _assign_blame(program: Program, work: Workspace, blame: Reals) -> None:
    """Share each relaxation's error among the inputs, by how much they move its operands."""
    inputs = program.inputs
    for j in range(inputs):
        for lane in range(LANES):
            blame[j, lane] = _LINEAR_SHARE * abs(work.weight[j, lane] * work.form[j, j, lane])
    # Only the forward pass reads `terms`, so here it serves as scratch.
    for i in range(inputs, len(program.opcode)):
        if program.opcode[i] == LINEAR:
            continue
        for term in range(program.first[i], program.first[i + 1]):
            x = program.operand[term]
            for lane in range(LANES):
                work.terms[i, lane] = 1e-300
            for j in range(inputs):
                for lane in range(LANES):
                    work.terms[i, lane] += abs(work.form[x, j, lane])
            for lane in range(LANES):
                gap = work.offset_above[i, lane] - work.offset_below[i, lane]
                work.terms[i, lane] = abs(work.weight[i, lane]) * gap / work.terms[i, lane]
            for j in range(inputs):
                for lane in range(LANES):
                    blame[j, lane] += work.terms[i, lane] * abs(work.form[x, j, lane])


@subroutine
def _add_votes(program: Program, work: Workspace, blame: Reals, votes: Reals) -> None:
    """Each unstable ReLU shares one vote among the inputs that move it.

    In a deep network even one with no weight does harm, as it loosens the ranges of those behind.
    """
    inputs = program.inputs
    for lane in range(LANES):
        for j in range(inputs):
            votes[j, lane] = 0.0
        unstable, blamed = 0, 1e-300
        for i in range(inputs, work.defined[lane]):
            x = program.operand[program.first[i]] if program.opcode[i] == RELU else -1
            if x >= 0 and work.lower[x, lane] < 0 < work.upper[x, lane]:
                unstable, reach = unstable + 1, 1e-300
                for j in range(inputs):
                    reach += abs(work.form[x, j, lane])
                for j in range(inputs):
                    votes[j, lane] += abs(work.form[x, j, lane]) / reach
        for j in range(inputs):
            blamed += blame[j, lane]
        for j in range(inputs if unstable else 0):
            blame[j, lane] = _BLAME_SHARE * blame[j, lane] / blamed + votes[j, lane] / unstable


@subroutine
def _input_to_split(
    program: Program, problem: Problem, work: Workspace, blame: Reals, lane: int
) -> int:
    undefined = work.defined[lane]
    if undefined < len(program.opcode) and program.opcode[undefined] != INPUT:
        for j in range(program.inputs):
            blame[j, lane] = 0.0
            for term in range(program.first[undefined], program.first[undefined + 1]):
                blame[j, lane] += abs(work.form[program.operand[term], j, lane])
    best, best_score, widest, widest_share = 0, 0.0, 0, 0.0
    for j in range(program.inputs):
        share = 2 * work.form[j, j, lane] / (problem.ceiling[j] - problem.floor[j])
        if blame[j, lane] > best_score:
            best, best_score = j, blame[j, lane]
        if share > widest_share:
            widest, widest_share = j, share
    # Blame can miss an input that acts only through a flat relaxation, so none falls far behind.
    share = 2 * work.form[best, best, lane] / (problem.ceiling[best] - problem.floor[best])
    return best if best_score > 0 and share > 2.0**-16 * widest_share else widest
