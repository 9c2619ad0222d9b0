"""The steps of a program that are not linear, and the value to split to straighten each."""

import math
from typing import NamedTuple

import numpy as np

from safehold_offline.check.engine.bounds import Space
from safehold_offline.check.engine.program import INPUT, KINK, LINEAR, STEP, Program
from safehold_offline.model.compiled import kernel
from safehold_offline.model.obligation import Flags, Indices, Reals

_LEAST_GAP = 16  # times the engine's own rounding


class Bends(NamedTuple):
    step: Indices
    source: Indices  # a value of the graph, of which the step's operand is a multiple plus a number
    corner: Reals  # the source's value at a kink; NaN for a curve
    named: Flags  # by step, whether it is a value of the graph


def find_bends(program: Program) -> Bends:
    """A proof can split only the values of the graph, and not the steps between them."""
    named = np.isin(np.arange(len(program.kind)), program.step_of_value)
    constant = (program.kind == LINEAR) & (np.diff(program.first) == 0)
    found = []
    for step in np.flatnonzero(~np.isin(program.kind, (INPUT, LINEAR, STEP))):
        for x in program.operand[program.first[step] : program.first[step + 1]]:
            corner = 0.0 if program.kind[step] == KINK else math.nan
            while not named[x] and program.kind[x] == LINEAR:
                terms = slice(program.first[x], program.first[x + 1])
                operands, weights = program.operand[terms], program.weight[terms]
                fixed = constant[operands]
                if (~fixed).sum() != 1 or not weights[~fixed][0]:
                    break
                offset = program.bias[x] + weights[fixed] @ program.bias[operands[fixed]]
                x, corner = operands[~fixed][0], (corner - offset) / weights[~fixed][0]
            if named[x]:
                found.append((step, x, corner))
    steps, sources, corners = np.array(found, float).reshape(-1, 3).T
    return Bends(steps.astype(np.int32), sources.astype(np.int32), corners.copy(), named)


@kernel
def choose_bend(
    program: Program, bends: Bends, space: Space, lane: int, weights: Reals
) -> tuple[int, float, float]:
    """The step to cut (or -1) and where, and what all the bends add to the bound at most.

    `weights` are those on each step's lines.
    """
    best, best_at, best_loss, total = -1, 0.0, 0.0, 0.0
    for k in range(len(bends.step)):
        i, source, corner = bends.step[k], bends.source[k], bends.corner[k]
        low, high = space.lower[source, lane], space.upper[source, lane]
        at = (low + high) / 2 if math.isnan(corner) else corner
        gap = space.offset_above[i, lane] - space.offset_below[i, lane]
        if low < at < high and gap > _LEAST_GAP * program.slack * space.terms[i, lane]:
            # Below a ReLU of the graph any slope may be chosen, so nothing is lost there.
            free_below = bends.named[i] and not math.isnan(corner)
            loss = gap * ((max(weights[i], 0.0) if free_below else abs(weights[i])) + 1e-9)
            total += loss
            if loss > best_loss:
                best, best_at, best_loss = source, at, loss
    return best, best_at, total
