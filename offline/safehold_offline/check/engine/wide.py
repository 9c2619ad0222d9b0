"""What the forward pass does in place of affine forms, where those would take too much memory.

Ranges go by interval arithmetic, and are narrowed by backward passes of their own (CROWN). A pass
visits only the operations that its range depends on, so a convolution's costs little.
"""

import math
from typing import Any

from safehold_offline.check.engine.program import LINEAR, Program
from safehold_offline.check.engine.workspace import (
    ALWAYS,
    CENTRE,
    IF_UNSTABLE,
    LANES,
    RANGE_MIDDLE,
    RANGE_RADIUS,
    REMAINDER,
    SIZE,
    TINY,
    Passes,
    Workspace,
    narrow,
)
from safehold_offline.model.compiled import subroutine


@subroutine
def tighten(work: Workspace, program: Program, i: int) -> None:
    """Follows each operation. A range waits for others to share its passes, until it is read."""
    passes: Any = work.passes
    waiting, when = passes.waiting, passes.when[i]
    if i == 0 or work.defined[0] <= i or work.empty[0]:
        waiting[0] = 0
    if work.defined[0] <= i or work.empty[0]:
        return
    _range_as_form(program, work, i)
    if when == ALWAYS or (when == IF_UNSTABLE and work.lower[i, 0] < 0 < work.upper[i, 0]):
        waiting[0] += 1
        waiting[waiting[0]] = i
    if waiting[0]:
        due = waiting[0] == len(waiting) - 1 or i + 1 == len(program.opcode)
        for term in range(program.first[i + 1], program.first[i + 1 if due else i + 2]):
            due |= program.operand[term] >= waiting[1]
        if due:
            _narrow_waiting(program, work, passes)


@subroutine
def _range_as_form(program: Program, work: Workspace, i: int) -> None:
    low, high = work.lower[i, 0], work.upper[i, 0]
    middle, radius = (low + high) / 2, (high - low) / 2
    remainder = radius + program.slack * (abs(low) + abs(high))
    work.form[i, CENTRE, 0] = work.form[i, RANGE_MIDDLE, 0] = middle
    work.spread[i, RANGE_RADIUS, 0], work.spread[i, REMAINDER, 0] = radius, remainder
    work.spread[i, SIZE, 0] = abs(middle) + remainder


@subroutine
def _narrow_waiting(program: Program, work: Workspace, passes: Passes) -> None:
    waiting, bound = passes.waiting[1 : 1 + passes.waiting[0]], passes.bound
    for n, i in enumerate(waiting):
        passes.weight[i, 2 * n], passes.weight[i, 2 * n + 1], passes.weighted[i] = 1.0, -1.0, True
    for k in range(LANES):
        bound[k] = TINY
    for i in range(waiting[-1], -1, -1):
        if passes.weighted[i]:
            _replace_by_lines(program, work, passes, i)
    for n, i in enumerate(waiting):
        pad = program.slack * work.spread[i, SIZE, 0]
        above, below = bound[2 * n] + pad, bound[2 * n + 1] + pad
        low, high = (
            -below if math.isfinite(below) else -math.inf,
            above if math.isfinite(above) else math.inf,
        )
        narrow(work, i, 0, low, high)
        work.empty[0] |= work.lower[i, 0] > work.upper[i, 0]
        _range_as_form(program, work, i)
    passes.waiting[0] = 0


@subroutine
def _replace_by_lines(program: Program, work: Workspace, passes: Passes, i: int) -> None:
    """One step of `bounds.backward`, for LANES sums over the one box."""
    weight, above, below = passes.weight, work.offset_above[i, 0], work.offset_below[i, 0]
    for k in range(LANES):
        passes.bound[k] += weight[i, k] * (above if weight[i, k] > 0 else below)
    for n, term in enumerate(range(program.first[i], program.first[i + 1])):
        x = program.operand[term]
        if program.opcode[i] == LINEAR:
            slope, passes.weighted[x] = program.weight[term], True
            for k in range(LANES):
                weight[x, k] += slope * weight[i, k]
        else:
            above, below = work.slope_above[i, n, 0], work.slope_below[i, n, 0]
            passes.weighted[x] |= above != 0 or below != 0
            for k in range(LANES if above != 0 or below != 0 else 0):
                weight[x, k] += weight[i, k] * (above if weight[i, k] > 0 else below)
    passes.weighted[i] = False
    for k in range(LANES):
        weight[i, k] = 0.0
