"""The operations of a program that are not linear, and the value to split to tighten each."""

import math
from typing import NamedTuple

import numpy as np

from safehold_offline.check.engine.program import HEAVISIDE, INPUT, LINEAR, RELU, Program
from safehold_offline.check.engine.workspace import Workspace
from safehold_offline.model.compiled import kernel
from safehold_offline.model.obligation import Flags, Indices, Reals

_LEAST_GAP = 16  # times the engine's own rounding


class Nonlinear(NamedTuple):
    operation: Indices
    source: Indices  # a value of the graph, of which the operand is a multiple plus a number
    breakpoint: Reals  # the source's value where a ReLU switches; NaN for a curve
    named: Flags  # by operation, whether it is a value of the graph


def find_nonlinear(program: Program) -> Nonlinear:
    """A proof can split only the values of the graph, and not the operations between them."""
    named = np.isin(np.arange(len(program.opcode)), program.of_value)
    constant = (program.opcode == LINEAR) & (np.diff(program.first) == 0)
    found = []
    for i in np.flatnonzero(~np.isin(program.opcode, (INPUT, LINEAR, HEAVISIDE))):
        for x in program.operand[program.first[i] : program.first[i + 1]]:
            at = 0.0 if program.opcode[i] == RELU else math.nan
            while not named[x] and program.opcode[x] == LINEAR:
                terms = slice(program.first[x], program.first[x + 1])
                operands, weights = program.operand[terms], program.weight[terms]
                fixed = constant[operands]
                if (~fixed).sum() != 1 or not weights[~fixed][0]:
                    break
                offset = program.bias[x] + weights[fixed] @ program.bias[operands[fixed]]
                x, at = operands[~fixed][0], (at - offset) / weights[~fixed][0]
            if named[x]:
                found.append((i, x, at))
    operations, sources, points = np.array(found, float).reshape(-1, 3).T
    return Nonlinear(operations.astype(np.int32), sources.astype(np.int32), points.copy(), named)


@kernel
def choose_split(
    program: Program, nonlinear: Nonlinear, work: Workspace, lane: int, weights: Reals
) -> tuple[int, float, float]:
    """The operation to cut (or -1) and where, and the most that all relaxations add to the bound.

    `weights` are those on each operation's lines.
    """
    best, best_at, best_loss, total = -1, 0.0, 0.0, 0.0
    for k, i in enumerate(nonlinear.operation):
        source, point = nonlinear.source[k], nonlinear.breakpoint[k]
        low, high = work.lower[source, lane], work.upper[source, lane]
        at = (low + high) / 2 if math.isnan(point) else point
        gap = work.offset_above[i, lane] - work.offset_below[i, lane]
        if low < at < high and gap > _LEAST_GAP * program.slack * work.terms[i, lane]:
            # Below a ReLU of the graph any slope may be chosen, so nothing is lost there.
            free_below = nonlinear.named[i] and not math.isnan(point)
            loss = gap * ((max(weights[i], 0.0) if free_below else abs(weights[i])) + 1e-9)
            total += loss
            if loss > best_loss:
                best, best_at, best_loss = source, at, loss
    return best, best_at, total
