"""The steps of a program that are not linear, and the value to split to straighten each."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from safehold_offline.check.program import INPUT, KINK, LINEAR, STEP, Program
from safehold_offline.model.obligation import Indices, Reals


class Bends(NamedTuple):
    step: Indices
    source: Indices  # a value of the graph, of which the step's operand is a multiple plus a number
    corner: Reals  # the source's value at a kink; NaN for a curve


def find_bends(program: Program, named: NDArray[np.bool_]) -> Bends:
    """`named` marks the steps that are values of the graph. A proof can split only those."""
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
    return Bends(steps.astype(np.int32), sources.astype(np.int32), corners)
