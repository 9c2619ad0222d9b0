"""The bounding engine: encloses every operation of a program over LANES boxes at once.

Each lane computes what `reference/box.py` does, bit for bit. That file explains the method, and
`docs/rounding.md` the padding. The caller may narrow any range beforehand. All results then speak
only of the points at which every operation is within its range.
"""

import math

from safehold_offline.check.engine.curves import curve
from safehold_offline.check.engine.program import HEAVISIDE, INPUT, LINEAR, PRODUCT, RELU, Program
from safehold_offline.check.engine.wide import tighten
from safehold_offline.check.engine.workspace import (
    CENTRE,
    RANGE_MIDDLE,
    RANGE_RADIUS,
    REMAINDER,
    SIZE,
    TINY,
    WideWorkspace,
    Workspace,
    lanes,
    narrow,
)
from safehold_offline.model.compiled import by_class, kernel, subroutine
from safehold_offline.model.obligation import Reals

_after = by_class(
    {
        Workspace: lambda work, program, i: None,
        WideWorkspace: lambda work, program, i: tighten(work, program, i),
    }
)


@kernel
def forward(program: Program, work: Workspace) -> None:
    """Relax every operation, and give it an affine form and a range. The inputs' must be finite."""
    for lane in range(lanes(work)):
        work.defined[lane], work.empty[lane] = len(program.opcode), False
    for i, opcode in enumerate(program.opcode):
        _add_terms(program, work.flat_form, i, True)
        _add_terms(program, work.flat_spread, i, False)
        if opcode == INPUT:
            _relax_input(program, work, i)
        elif opcode == LINEAR:
            _relax_linear(program, work, i)
        else:
            operands = program.operand[program.first[i] : program.first[i + 1]]
            if opcode == RELU:
                _relax_relu(program, work, i, operands[0])
            elif opcode == PRODUCT:
                _relax_product(program, work, i, operands[0], operands[1])
            elif opcode == HEAVISIDE:
                _relax_heaviside(program, work, i, operands[0])
            else:
                _relax_curve(program, work, i, operands[0])
            for n, x in enumerate(operands):
                _add_form(work, i, x, work.slope_above[i, n])
        _conclude(program, work, i)
        _after(work, program, i)


@kernel
def backward(program: Program, work: Workspace, top: int) -> None:
    """Bound from above the sum of `weight * result` over operations 0 to `top`.

    A lane's weights must be on defined operations. Their rounding is the caller's to cover, by
    `slack * |weight| * size` each. Afterwards `weight` holds what each line was multiplied by.
    """
    weight, bound = work.weight, work.bound
    for lane in range(lanes(work)):
        bound[lane] = TINY
    for i in range(top, -1, -1):
        used = False
        for lane in range(lanes(work)):
            used |= weight[i, lane] != 0
        if not used:
            continue
        for lane in range(lanes(work)):
            w = weight[i, lane]
            bound[lane] += w * (work.offset_above[i, lane] if w > 0 else work.offset_below[i, lane])
        for n, term in enumerate(range(program.first[i], program.first[i + 1])):
            x, slope = program.operand[term], program.weight[term]
            if program.opcode[i] == LINEAR:
                for lane in range(lanes(work)):
                    weight[x, lane] += slope * weight[i, lane]
            else:
                for lane in range(lanes(work)):
                    above, below = work.slope_above[i, n, lane], work.slope_below[i, n, lane]
                    weight[x, lane] += weight[i, lane] * (above if weight[i, lane] > 0 else below)
    for lane in range(lanes(work)):
        bound[lane] = bound[lane] if math.isfinite(bound[lane]) else math.inf


@subroutine
def clear_weights(work: Workspace, top: int) -> None:
    for i in range(top + 1):
        for lane in range(lanes(work)):
            work.weight[i, lane] = 0.0


@subroutine
def bound_one(program: Program, work: Workspace, i: int, sign: float) -> None:
    """The backward pass for `sign * result` alone."""
    clear_weights(work, max(i, program.inputs - 1))
    for lane in range(lanes(work)):
        work.weight[i, lane] = sign
    backward(program, work, i)


@subroutine
def _add_terms(program: Program, rows: Reals, i: int, signed: bool) -> None:
    """The weighted sum of a LINEAR operation's operands, or else 0. Most time is spent here."""
    for k in range(rows.shape[1]):
        rows[i, k] = 0.0
    term = program.first[i]
    end = program.first[i + 1] if program.opcode[i] == LINEAR else term
    while term + 4 <= end:
        a, b, c, d = program.operand[term : term + 4]
        p, q, r, s = program.weight[term : term + 4]
        if not signed:
            p, q, r, s = abs(p), abs(q), abs(r), abs(s)
        for k in range(rows.shape[1]):
            rows[i, k] += (p * rows[a, k] + q * rows[b, k]) + (r * rows[c, k] + s * rows[d, k])
        term += 4
    for rest in range(term, end):
        a, p = program.operand[rest], program.weight[rest] if signed else abs(program.weight[rest])
        for k in range(rows.shape[1]):
            rows[i, k] += p * rows[a, k]


@subroutine
def _add_form(work: Workspace, i: int, x: int, slope: Reals) -> None:
    for k in range(work.form.shape[1] - 1):
        for lane in range(lanes(work)):
            work.form[i, k, lane] += slope[lane] * work.form[x, k, lane]
    for lane in range(lanes(work)):
        work.spread[i, REMAINDER, lane] += abs(slope[lane]) * work.spread[x, REMAINDER, lane]


@subroutine
def _relax_input(program: Program, work: Workspace, i: int) -> None:
    for lane in range(lanes(work)):
        low, high = work.lower[i, lane], work.upper[i, lane]
        work.terms[i, lane] = abs(low) + abs(high)
        pad = program.slack * work.terms[i, lane] + TINY
        work.offset_below[i, lane], work.offset_above[i, lane] = low - pad, high + pad
        if i < work.form.shape[1] - 2:
            # Its width is in its coefficient, and only the padding is left over.
            work.form[i, i, lane], work.spread[i, REMAINDER, lane] = (high - low) / 2, pad


@subroutine
def _relax_linear(program: Program, work: Workspace, i: int) -> None:
    bias, absolute = program.bias[i], program.absolute[i]
    rate = program.relative[i] + 2 * program.slack
    for lane in range(lanes(work)):
        work.terms[i, lane] = work.spread[i, SIZE, lane] + abs(bias)
        error = rate * work.terms[i, lane] + 2 * TINY + absolute * (1 + program.slack)
        work.offset_below[i, lane], work.offset_above[i, lane] = bias - error, bias + error
        middle = work.form[i, RANGE_MIDDLE, lane] + bias
        radius = work.spread[i, RANGE_RADIUS, lane] + error
        narrow(work, i, lane, middle - radius, middle + radius)


@subroutine
def _relax_relu(program: Program, work: Workspace, i: int, x: int) -> None:
    if work.refine:
        _refine(program, work, x)
    left = program.bias[i]
    for lane in range(lanes(work)):
        low, high = work.lower[x, lane], work.upper[x, lane]
        at_low, at_high = max(low, left * low), max(high, left * high)
        unstable = low < 0 < high
        chord = (at_high - at_low) / (high - low) if unstable else 1.0 if low >= 0 else left
        work.terms[i, lane] = 2 * work.spread[x, SIZE, lane]
        pad = program.slack * work.terms[i, lane] + TINY
        work.slope_above[i, 0, lane] = chord
        work.slope_below[i, 0, lane] = work.usual_slope[i, lane] = 1.0 if high > -low else left
        work.offset_above[i, lane] = max(at_low - chord * low, at_high - chord * high) + pad
        work.offset_below[i, lane] = -pad
        narrow(work, i, lane, 0.0 if unstable else min(at_low, at_high), max(at_low, at_high))


@subroutine
def _relax_product(program: Program, work: Workspace, i: int, x: int, y: int) -> None:
    for lane in range(lanes(work)):
        xl, xu = work.lower[x, lane], work.upper[x, lane]
        yl, yu = work.lower[y, lane], work.upper[y, lane]
        mx, my = (xl + xu) / 2, (yl + yu) / 2
        work.terms[i, lane] = 4 * work.spread[x, SIZE, lane] * work.spread[y, SIZE, lane]
        pad = program.slack * work.terms[i, lane] + TINY
        error = (xu - xl) * (yu - yl) / 4 + pad
        work.slope_above[i, 0, lane] = work.slope_below[i, 0, lane] = my
        work.slope_above[i, 1, lane] = work.slope_below[i, 1, lane] = mx
        work.offset_below[i, lane], work.offset_above[i, lane] = -mx * my - error, -mx * my + error
        corners = xl * yl, xl * yu, xu * yl, xu * yu
        narrow(work, i, lane, min(corners) - pad, max(corners) + pad)


@subroutine
def _relax_heaviside(program: Program, work: Workspace, i: int, x: int) -> None:
    for lane in range(lanes(work)):
        low = 1.0 if work.lower[x, lane] > 0 or work.lower[i, lane] > 0 else 0.0
        high = 0.0 if work.upper[x, lane] < 0 or work.upper[i, lane] < 1 else 1.0
        work.terms[i, lane] = 1.0  # and its slopes stay 0
        work.offset_below[i, lane] = low - program.slack
        work.offset_above[i, lane] = high + program.slack
        narrow(work, i, lane, low, high)


@subroutine
def _relax_curve(program: Program, work: Workspace, i: int, x: int) -> None:
    for lane in range(lanes(work)):
        low, high = work.lower[x, lane], work.upper[x, lane]
        at_low, at_high, least, greatest, concave, convex = curve(program.opcode[i], low, high)
        width = high - low
        slope = (at_high - at_low) / width
        ends = at_low - slope * low, at_high - slope * high
        below = min(ends) - max(convex, 0.0) * width * width / 8
        above = max(ends) - min(concave, 0.0) * width * width / 8
        if not (math.isfinite(slope) and above - below < greatest - least):
            slope, below, above = 0.0, least, greatest
        size = abs(least) + abs(greatest)
        work.terms[i, lane] = size + 2 * abs(slope) * work.spread[x, SIZE, lane]
        pad = program.slack * work.terms[i, lane] + TINY
        work.slope_above[i, 0, lane] = work.slope_below[i, 0, lane] = slope
        work.offset_below[i, lane], work.offset_above[i, lane] = below - pad, above + pad
        narrow(work, i, lane, least - pad, greatest + pad)


@subroutine
def _conclude(program: Program, work: Workspace, i: int) -> None:
    """Add the offsets to the operation's form, narrow its range by that form, and judge it."""
    form, spread, coefficients = work.form, work.spread, work.form.shape[1] - 2
    for lane in range(lanes(work)):
        below, above = work.offset_below[i, lane], work.offset_above[i, lane]
        form[i, CENTRE, lane] += (below + above) / 2
        spread[i, REMAINDER, lane] += (above - below) / 2 if i >= coefficients else 0.0
        spread[i, SIZE, lane] = spread[i, REMAINDER, lane]
    for k in range(coefficients):
        for lane in range(lanes(work)):
            spread[i, SIZE, lane] += abs(form[i, k, lane])
    for lane in range(lanes(work)):
        centre, reach = form[i, CENTRE, lane], spread[i, SIZE, lane]
        spread[i, SIZE, lane] = reach + abs(centre)
        reach += program.slack * spread[i, SIZE, lane]
        narrow(work, i, lane, centre - reach, centre + reach)
    trouble, limit = False, program.limit[i]
    for lane in range(lanes(work)):
        low, high = work.lower[i, lane], work.upper[i, lane]
        form[i, RANGE_MIDDLE, lane] = (low + high) / 2
        spread[i, RANGE_RADIUS, lane] = (high - low) / 2
        # Written so that NaN is trouble too.
        trouble |= not (low <= high) & (work.terms[i, lane] + spread[i, SIZE, lane] < limit)
    for lane in range(lanes(work) if trouble else 0):
        if not work.terms[i, lane] + spread[i, SIZE, lane] < limit:
            work.defined[lane] = min(work.defined[lane], i)
            # Other lanes may bound this operation, and a zero weight must not meet NaN in this one.
            for n in range(2):
                work.slope_above[i, n, lane] = work.slope_below[i, n, lane] = 0.0
            work.offset_above[i, lane] = work.offset_below[i, lane] = 0.0
        work.empty[lane] |= i < work.defined[lane] and work.lower[i, lane] > work.upper[i, lane]


@subroutine
def _refine(program: Program, work: Workspace, x: int) -> None:
    for sign in (1.0, -1.0):
        unstable = False
        for lane in range(lanes(work)):
            unstable |= work.lower[x, lane] < 0 < work.upper[x, lane] and not work.empty[lane]
        if not unstable:
            return
        bound_one(program, work, x, sign)
        for lane in range(lanes(work)):
            # A lane's result must not depend on which boxes happen to be in the other lanes.
            if x < work.defined[lane] and work.lower[x, lane] < 0 < work.upper[x, lane]:
                bound = work.bound[lane] + program.slack * work.spread[x, SIZE, lane]
                low, high = (-math.inf, bound) if sign > 0 else (-bound, math.inf)
                narrow(work, x, lane, low, high)
                work.empty[lane] |= work.lower[x, lane] > work.upper[x, lane]
