"""The baseline for the checker: plain intervals on a uniform grid, compiled, with no rounding."""

import math
import time

import numpy as np
from numba import njit

from safehold_offline.check.engine.curves import curve
from safehold_offline.check.engine.program import (
    HEAVISIDE,
    INPUT,
    LINEAR,
    PRODUCT,
    RELU,
    lower_graph,
)
from safehold_offline.model.obligation import Obligation

_SAMPLE = 100_000
_MOST_CELLS = 2e7  # a finer grid's time is worked out from the sample's


def seconds_on_a_grid(obligation: Obligation, states: int) -> tuple[float, float, bool]:
    """For the coarsest grid that passes: seconds, cells, and whether all of them were run.

    The search for that grid is not timed.
    """
    program = lower_graph(obligation.graph)
    outputs = program.of_value[-obligation.graph.outputs :]
    goals = np.array([[outputs[one] for one in (goal * 8)[:8]] for goal in obligation.goals])
    posed = program, outputs[list(obligation.premises)], goals, obligation.lower, obligation.upper
    noisy = obligation.lower[states:] < obligation.upper[states:]
    sides = np.unique(np.geomspace(4, 2**14, 37).astype(int))
    grids = [
        np.array([side] * states + [*np.where(noisy, 2**n, 1)]) for side in sides for n in range(5)
    ]
    for grid in sorted(grids, key=lambda grid: grid.prod(dtype=float)):
        cells, began = grid.prod(dtype=float), time.process_time()
        if not _passes(*posed, grid, _SAMPLE, True):
            continue
        if cells > _MOST_CELLS:
            return (time.process_time() - began) * cells / _SAMPLE, cells, False
        began = time.process_time()
        if _passes(*posed, grid, int(cells), False):
            return time.process_time() - began, cells, True
    return math.inf, math.inf, False


@njit
def _passes(program, premises, goals, lower, upper, grid, count, at_random):
    low, high = np.empty(len(program.opcode)), np.empty(len(program.opcode))
    for cell in range(count):
        rest = cell
        for j in range(len(grid)):
            index = np.random.randint(grid[j]) if at_random else rest % grid[j]
            rest //= grid[j]
            width = (upper[j] - lower[j]) / grid[j]
            low[j], high[j] = lower[j] + index * width, lower[j] + (index + 1) * width
        done, is_excluded = 0, False
        for premise in premises:
            _enclose(program, low, high, done, premise + 1)
            done, is_excluded = max(done, premise + 1), is_excluded or low[premise] > 0
        if is_excluded:
            continue
        _enclose(program, low, high, done, len(low))
        for goal in goals:
            if not high[goal].min() < 0:
                return False
    return True


@njit
def _enclose(program, low, high, start, end):
    for i in range(start, end):
        opcode, first = program.opcode[i], program.first[i]
        if opcode == INPUT:
            continue
        if opcode == LINEAR:
            least = greatest = program.bias[i]
            for term in range(first, program.first[i + 1]):
                x, weight = program.operand[term], program.weight[term]
                least += min(weight * low[x], weight * high[x])
                greatest += max(weight * low[x], weight * high[x])
            low[i], high[i] = least, greatest
            continue
        a, b = low[program.operand[first]], high[program.operand[first]]
        if opcode == RELU:
            ends = max(a, program.bias[i] * a), max(b, program.bias[i] * b)
            low[i], high[i] = 0.0 if a < 0 < b else min(ends), max(ends)
        elif opcode == PRODUCT:
            c, d = low[program.operand[first + 1]], high[program.operand[first + 1]]
            low[i], high[i] = min(a * c, a * d, b * c, b * d), max(a * c, a * d, b * c, b * d)
        elif opcode == HEAVISIDE:
            low[i], high[i] = a > 0, b >= 0
        else:
            low[i], high[i] = curve(opcode, a, b)[2:4]
