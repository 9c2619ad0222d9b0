"""Checks a split proof: the leaves cover the box, and none of them holds a violation."""

import math
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from safehold_offline.check.engine import bounds
from safehold_offline.check.engine.program import RELU, Program, lower_graph
from safehold_offline.check.engine.tree import is_well_formed, leaves_of
from safehold_offline.check.engine.workspace import (
    LANES,
    SIZE,
    Workspace,
    lanes,
    make_workspaces,
    narrow,
)
from safehold_offline.model.compiled import kernel, subroutine
from safehold_offline.model.cores import on_threads
from safehold_offline.model.obligation import Indices, Obligation, Reals, SplitProof, Tree
from safehold_offline.model.proof_file import decode_proof
from safehold_offline.model.verdict import Damaged, Mismatched, NotShown, Proved

_BATCHES_A_CALL = 4  # Python gets to see Ctrl-C between calls
_MOST_SHOWN = 32  # inputs
reference: list[Any] = []  # holds the reference checker while `by_reference` is in force


class Problem(NamedTuple):
    """An obligation in terms of a program's operations."""

    lower: Reals  # by root and input
    upper: Reals
    floor: Reals  # each operation's range at a point of the obligation where the premises hold
    ceiling: Reals
    goal_first: Indices  # goal g has `goal_operation[goal_first[g] : goal_first[g + 1]]`
    goal_operation: Indices


class _Entries(NamedTuple):
    first: NDArray[np.int64]  # for each goal of each leaf
    is_slope: NDArray[np.bool_]
    operation: Indices
    weight: Reals


def pose(obligation: Obligation, lower: Reals, upper: Reals) -> tuple[Program, Problem]:
    program = lower_graph(obligation.graph)
    outputs = program.of_value[-obligation.graph.outputs :]
    floor, ceiling = program.floor.copy(), np.full(len(program.floor), np.inf)
    floor[: program.inputs], ceiling[: program.inputs] = obligation.lower, obligation.upper
    np.minimum.at(ceiling, outputs[list(obligation.premises)], 0.0)
    goal_first = np.cumsum([0, *map(len, obligation.goals)], dtype=np.int32)
    goals = outputs[[position for goal in obligation.goals for position in goal]]
    lower, upper = (np.array(ends, np.float64, order="C", ndmin=2) for ends in (lower, upper))
    return program, Problem(lower, upper, floor, ceiling, goal_first, goals)


def check_split_proof(obligation: Obligation, proof: SplitProof) -> Proved[SplitProof]:
    """Raises Rejected unless the proof shows that the obligation holds."""
    check_forest(obligation, obligation.lower[None], obligation.upper[None], proof)
    return Proved(proof)


def check_stored_proof(obligation: Obligation, stored: bytes, threads: int = 1) -> Proved[bytes]:
    ends = obligation.lower[None], obligation.upper[None]
    check_forest(obligation, *ends, decode_proof(stored), threads)
    return Proved(stored)


def check_forest(
    obligation: Obligation, lower: Reals, upper: Reals, proof: SplitProof, threads: int = 1
) -> None:
    """Raises Rejected unless the obligation holds on the box of each row of `lower` and `upper`."""
    if reference:
        reference[-1].check_forest(obligation, lower, upper, proof)
        return
    if not ((obligation.lower <= lower) & (upper <= obligation.upper)).all():
        raise Mismatched(f"a box reaches outside that of {obligation.name}")
    program, problem = pose(obligation, lower, upper)
    what, goals = f"the proof of {obligation.name}", len(obligation.goals)
    if not is_well_formed(proof, len(lower), goals, len(program.of_value)):
        raise Damaged(f"{what} is not a split tree for it")
    counts, value, weight = proof.multipliers
    is_slope, operation = value < 0, program.of_value[np.maximum(value, -1 - value)]
    if (program.opcode[operation[is_slope]] != RELU).any():
        raise Damaged(f"{what} gives a slope for a value that has none")
    leaves = leaves_of(proof.tree.parent, proof.tree.roots, what)
    first = np.append(0, np.cumsum(counts, dtype=np.int64))
    size = _BATCHES_A_CALL * (1 if proof.wide else LANES)
    starts = range(0, len(leaves), size)

    def check_batch(work: Workspace, start: int) -> None:
        batch = leaves[start : start + size]
        entries = _Entries(first[start * goals :], is_slope, operation, weight)
        if (lane := _open_lane(program, problem, work, proof.tree, batch, entries)) >= 0:
            ranges = zip(work.lower[: program.inputs, lane], work.upper[:, lane], strict=False)
            box = ", ".join(f"{low:.6g} to {high:.6g}" for low, high in islice(ranges, _MOST_SHOWN))
            raise NotShown(f"{obligation.name} is not shown to hold for inputs {box}")

    works = make_workspaces(program, proof.refine, proof.wide, min(threads, len(starts)))
    on_threads(check_batch, works, starts)


@kernel
def load_subdomains(
    program: Program, problem: Problem, work: Workspace, tree: Tree, nodes: Indices
) -> None:
    """Set each lane's ranges to those of a node. Spare lanes repeat the last node."""
    for i in range(len(problem.floor)):
        for lane in range(lanes(work)):
            work.lower[i, lane], work.upper[i, lane] = problem.floor[i], problem.ceiling[i]
    for lane in range(lanes(work)):
        node = nodes[min(lane, len(nodes) - 1)]
        while node >= tree.roots:
            k, above = divmod(node - tree.roots, 2)
            low, high = (tree.threshold[k], math.inf) if above else (-math.inf, tree.threshold[k])
            narrow(work, program.of_value[tree.value[k]], lane, low, high)
            node = tree.parent[k]
        for j in range(program.inputs):
            narrow(work, j, lane, problem.lower[node, j], problem.upper[node, j])


@subroutine
def settled_by_ranges(problem: Problem, work: Workspace, goal: int, lane: int) -> bool:
    holds = False
    for k in range(problem.goal_first[goal], problem.goal_first[goal + 1]):
        holds |= work.upper[problem.goal_operation[k], lane] < 0
    return bool(work.empty[lane] or (holds and work.defined[lane] == len(problem.floor)))


@subroutine
def least_at_violation(
    program: Program, problem: Problem, work: Workspace, goal: int, lane: int, i: int, weight: float
) -> float:
    """A lower bound on `weight * result` wherever this lane's subdomain violates the goal."""
    if i >= work.defined[lane]:
        return -math.inf
    low = work.lower[i, lane]
    # A point at which some value is undefined is a violation whatever the goal's values are.
    if work.defined[lane] == len(problem.floor):
        for k in range(problem.goal_first[goal], problem.goal_first[goal + 1]):
            if problem.goal_operation[k] == i:
                low = max(low, 0.0)
    pad: float = 2 * program.slack * abs(weight) * work.spread[i, SIZE, lane]
    return float(weight * (low if weight > 0 else work.upper[i, lane])) - pad


@kernel
def _open_lane(
    program: Program, problem: Problem, work: Workspace, tree: Tree, leaves: Indices, of: _Entries
) -> int:
    """The lane that holds a leaf which its multipliers fail to close, or -1."""
    goals, top = len(problem.goal_first) - 1, len(program.opcode) - 1
    for start in range(0, len(leaves), lanes(work)):
        nodes = leaves[start : start + lanes(work)]
        load_subdomains(program, problem, work, tree, nodes)
        bounds.forward(program, work)
        for goal in range(goals):
            bounds.clear_weights(work, top)
            for lane in range(len(nodes)):
                at = (start + lane) * goals + goal
                for entry in range(of.first[at], of.first[at + 1]):
                    i, weight = of.operation[entry], of.weight[entry]
                    if of.is_slope[entry]:
                        work.slope_below[i, 0, lane] = min(max(weight, program.bias[i]), 1.0)
                    else:
                        work.weight[i, lane] += weight
            bounds.backward(program, work, top)
            for lane in range(len(nodes)):
                at, least = (start + lane) * goals + goal, 0.0
                for entry in range(of.first[at + 1] - 1, of.first[at] - 1, -1):
                    i, weight = of.operation[entry], of.weight[entry]
                    if of.is_slope[entry]:
                        work.slope_below[i, 0, lane] = work.usual_slope[i, lane]
                    else:
                        least += least_at_violation(program, problem, work, goal, lane, i, weight)
                # The slack allows for sums of up to one weight and one slope an operation.
                short = of.first[at + 1] - of.first[at] <= 2 * len(program.opcode)
                closed = short and work.bound[lane] < least < math.inf
                if not (closed or settled_by_ranges(problem, work, goal, lane)):
                    return lane
    return -1
