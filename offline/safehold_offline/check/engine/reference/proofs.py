"""Checks split proofs leaf by leaf, and encloses boxes one by one for the probability rules."""

import math
from collections.abc import Sequence
from itertools import islice, pairwise

import numpy as np

from safehold_offline.check.engine.program import RELU, Operation, Program, lower_graph
from safehold_offline.check.engine.reference.box import Bounds, Range
from safehold_offline.check.engine.workspace import when_to_tighten
from safehold_offline.model.obligation import MAX_DEPTH, Obligation, Reals, SplitProof, Tree
from safehold_offline.model.verdict import Damaged, Mismatched, NotShown, TooLarge

Conditions = list[tuple[int, Range]]  # each of these values of the graph is within its range


def check_forest(obligation: Obligation, lower: Reals, upper: Reals, proof: SplitProof) -> None:
    """Raises Rejected unless the obligation holds on the box of each row of `lower` and `upper`."""
    if not ((obligation.lower <= lower) & (upper <= obligation.upper)).all():
        raise Mismatched(f"a box reaches outside that of {obligation.name}")
    program, first_output = lower_graph(obligation.graph), obligation.graph.offsets[-2]
    operations, of_value = operations_of(program), program.of_value.tolist()
    premises = [(first_output + p, Range(-math.inf, 0.0)) for p in obligation.premises]
    goals = [[of_value[first_output + p] for p in goal] for goal in obligation.goals]
    if not is_well_formed(proof, len(lower), len(goals), [operations[i] for i in of_value]):
        raise Damaged(f"the proof of {obligation.name} is not a split tree for it")
    counts, values, weights = (iter(array.tolist()) for array in proof.multipliers)
    entries = zip(values, weights, strict=True)
    tighten = when_to_tighten(program).tolist() if proof.wide else None
    for root, splits in leaves(proof.tree, obligation.name):
        ranges = first_ranges(program, lower[root], upper[root])
        for value, within in premises + splits:
            ranges[of_value[value]] &= within
        bounds = Bounds(operations, ranges, program.slack, proof.refine, tighten)
        for goal in goals:
            given = list(islice(entries, next(counts)))
            multipliers = [(of_value[value], weight) for value, weight in given if value >= 0]
            slopes = {of_value[-1 - value]: slope for value, slope in given if value < 0}
            # The slack allows for sums of up to one weight and one slope an operation.
            short = len(given) <= 2 * len(operations)
            if not (settled(bounds, goal) or (short and closes(bounds, goal, multipliers, slopes))):
                box = ", ".join(f"{a:.6g} to {b:.6g}" for a, b in ranges[: program.inputs])
                raise NotShown(f"{obligation.name} is not shown to hold for inputs {box}")


def is_well_formed(proof: SplitProof, boxes: int, goals: int, by_value: list[Operation]) -> bool:
    tree, (counts, values, weights) = proof.tree, (x.tolist() for x in proof.multipliers)
    relus = {-1 - value for value, operation in enumerate(by_value) if operation.opcode == RELU}
    return (
        tree.roots == boxes
        and len(tree.parent) == len(tree.value) == len(tree.threshold)
        and all(0 <= value < len(by_value) for value in tree.value)
        and all(map(math.isfinite, [*tree.threshold, *weights]))
        and len(counts) == (boxes + len(tree.parent)) * goals
        and all(count >= 0 for count in counts)
        and sum(counts) == len(values) == len(weights)
        and all(0 <= value < len(by_value) or value in relus for value in values)
    )


def leaves(tree: Tree, name: str) -> list[tuple[int, Conditions]]:
    """Each leaf's root and splits. A split replaces a leaf by two that cover it, so all do."""
    found: dict[int, tuple[int, Conditions]] = {root: (root, []) for root in range(tree.roots)}
    splits = zip(tree.parent.tolist(), tree.value.tolist(), tree.threshold.tolist(), strict=True)
    for k, (parent, value, threshold) in enumerate(splits):
        if parent not in found:
            raise Damaged(f"the proof of {name} is not a split tree for it")
        root, path = found.pop(parent)
        if len(path) == MAX_DEPTH:
            raise TooLarge(f"the proof of {name} is more than {MAX_DEPTH} splits deep")
        found[tree.roots + 2 * k] = root, [*path, (value, Range(-math.inf, threshold))]
        found[tree.roots + 2 * k + 1] = root, [*path, (value, Range(threshold, math.inf))]
    return list(found.values())


def settled(bounds: Bounds, goal: list[int]) -> bool:
    """By the ranges alone."""
    return bounds.empty or (bounds.all_defined and any(bounds.ranges[i].high < 0 for i in goal))


def closes(
    bounds: Bounds, goal: list[int], multipliers: list[tuple[int, float]], slopes: dict[int, float]
) -> bool:
    """Whether the weighted sum is everywhere below the least that it could be at a violation."""
    least = 0.0
    for i, weight in reversed(multipliers):
        if i >= len(bounds.forms):
            return False
        low, high = bounds.ranges[i]
        # A point at which some value is undefined is a violation whatever the goal's values are.
        if i in goal and bounds.all_defined:
            low = max(low, 0.0)
        pad = 2 * bounds.slack * abs(weight) * bounds.forms[i].size
        least += weight * (low if weight > 0 else high) - pad
    return bounds.backward(multipliers, slopes)[0] < least < math.inf


def enclose(
    program: Program, outputs: list[int], lower: Reals, upper: Reals, found: Sequence[Reals]
) -> None:
    """Fill in `lines.Enclosures`, for each box in which every value is defined."""
    operations, (least, greatest, lines) = operations_of(program), found
    relus = [i for i, operation in enumerate(operations) if operation.opcode == RELU]
    lined, sides = lines.shape[:2]
    for box, ends in enumerate(zip(lower.T, upper.T, strict=True)):
        bounds = Bounds(operations, first_ranges(program, *ends), program.slack)
        if not bounds.all_defined:
            continue
        for k, i in enumerate(outputs):
            least[k, box], greatest[k, box] = bounds.ranges[i]
        # With every operation between parallel lines, the two lines of an output are parallel too.
        chords = {i: bounds.relaxations[i].above.slopes[0] for i in relus if sides == 2}
        for k, side in np.ndindex(lined, sides):
            lines[k, side, :, box] = bounds.line_above(outputs[k], -1.0 if side else 1.0, chords)


def first_ranges(program: Program, lower: Reals, upper: Reals) -> list[Range]:
    others = (Range(floor, math.inf) for floor in program.floor[program.inputs :].tolist())
    return [*map(Range, lower.tolist(), upper.tolist()), *others]


def operations_of(program: Program) -> list[Operation]:
    terms = [slice(*ends) for ends in pairwise(program.first)]
    operands = (program.operand[own].tolist() for own in terms)
    weights = (program.weight[own].tolist() for own in terms)
    numbers = program.bias, program.relative, program.absolute, program.limit
    columns = program.opcode.tolist(), operands, weights, *(x.tolist() for x in numbers)
    return list(map(Operation._make, zip(*columns, strict=True)))
