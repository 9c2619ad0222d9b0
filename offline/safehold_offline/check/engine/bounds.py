"""The bounding engine: encloses every step of a program over LANES boxes at once.

`forward` holds each step between two lines in its operands (its relaxation), and derives from
those an affine form in the inputs and a range. `backward` then bounds any weighted sum of steps
from above, by replacing each step with one of its lines until only inputs are left.

The caller may narrow any step's range beforehand. All results then speak only of the points at
which every step is within its range, and `empty` says that there is no such point.

Rounding. Each step has a `size`, at least its magnitude and that of its affine form, and its
terms add up in magnitude to some T. Whatever the engine computes about that step, in either pass,
is a sum of products that errs by less than `slack * T` (in the backward pass, times the step's
weight). So both lines and the range are moved outward by that much, plus TINY against underflow.
This also covers constants that are the nearest float64 to the number meant.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from safehold_offline.check.engine.curves import curve
from safehold_offline.check.engine.program import INPUT, KINK, LINEAR, PRODUCT, STEP, Program
from safehold_offline.model.compiled import kernel
from safehold_offline.model.obligation import Indices, Reals

LANES = 32
TINY = 1e-100

# Rows of `Space.form` after the inputs' coefficients, and rows of `Space.spread`.
CENTRE, RANGE_MIDDLE = range(2)
REMAINDER, RANGE_RADIUS, SIZE = range(3)


class Space(NamedTuple):
    """Working memory. The first index is the step and the last is the lane."""

    lower: Reals
    upper: Reals
    # A step is its centre + the sum of coefficient * e, give or take its remainder, where each
    # input's e runs from -1 to 1 across the box.
    form: Reals
    spread: Reals
    flat_form: Reals  # the same memory, one row a step
    flat_spread: Reals
    # With operands x and y, a step is at most slope_above * x + slope_second * y + offset_above.
    # A LINEAR step's slopes are its weights.
    slope_above: Reals
    slope_below: Reals  # of a KINK, any slope between its own two is valid here
    slope_second: Reals
    offset_above: Reals
    offset_below: Reals
    terms: Reals  # T
    weight: Reals  # the sum to bound in `backward`
    bound: Reals  # by lane, the result of `backward`
    defined: Indices  # by lane, how many leading steps are certainly defined and within limits
    empty: NDArray[np.bool_]  # by lane


def make_space(program: Program) -> Space:
    steps = len(program.kind)
    form, spread = np.zeros((steps, program.inputs + 2, LANES)), np.zeros((steps, 3, LANES))
    lower, upper, above, below, second, top, bottom, terms, weight = np.zeros((9, steps, LANES))
    return Space(
        *(lower, upper, form, spread, form.reshape(steps, -1), spread.reshape(steps, -1)),
        *(above, below, second, top, bottom, terms, weight),
        *(np.zeros(LANES), np.zeros(LANES, np.int32), np.zeros(LANES, np.bool_)),
    )


@kernel
def forward(program: Program, space: Space, deep: bool) -> None:
    """Enclose every step, starting from the ranges in `space`. The inputs' must be finite."""
    for lane in range(LANES):
        space.defined[lane] = len(program.kind)
        space.empty[lane] = False
    for i in range(len(program.kind)):
        kind = program.kind[i]
        for k in range(space.flat_form.shape[1]):
            space.flat_form[i, k] = 0.0
        for k in range(3 * LANES):
            space.flat_spread[i, k] = 0.0
        if kind == INPUT:
            _enclose_input(program, space, i)
        elif kind == LINEAR:
            _enclose_linear(program, space, i)
        else:
            x = program.operand[program.first[i]]
            if kind == KINK:
                if deep:
                    _narrow_across_zero(program, space, x)
                _relax_kink(program, space, i, x)
            elif kind == PRODUCT:
                y = program.operand[program.first[i] + 1]
                _relax_product(program, space, i, x, y)
                _add_form(space, i, y, space.slope_second)
            elif kind == STEP:
                _relax_step(program, space, i, x)
            else:
                _relax_curve(program, space, i, x)
            _add_form(space, i, x, space.slope_above)
        _conclude(program, space, i)


@kernel
def backward(program: Program, space: Space, top: int) -> None:
    """Bound from above the sum of `weight * step` over steps 0 to `top`.

    A lane's bound means something only if its weights are on defined steps. It is infinite if the
    arithmetic overflowed. The rounding of the given weights is the caller's to cover, by `slack *
    |weight| * size` for each. Afterwards `weight` holds what each step's line was multiplied by.
    """
    weight, bound = space.weight, space.bound
    for lane in range(LANES):
        bound[lane] = TINY
    for i in range(top, -1, -1):
        used = False
        for lane in range(LANES):
            used |= weight[i, lane] != 0
        if not used:
            continue
        for lane in range(LANES):
            w = weight[i, lane]
            bound[lane] += w * (
                space.offset_above[i, lane] if w > 0 else space.offset_below[i, lane]
            )
        if program.kind[i] == LINEAR:
            for term in range(program.first[i], program.first[i + 1]):
                x, slope = program.operand[term], program.weight[term]
                for lane in range(LANES):
                    weight[x, lane] += slope * weight[i, lane]
        elif program.kind[i] != INPUT:
            x = program.operand[program.first[i]]
            for lane in range(LANES):
                w = weight[i, lane]
                slope = space.slope_above[i, lane] if w > 0 else space.slope_below[i, lane]
                weight[x, lane] += w * slope
            if program.kind[i] == PRODUCT:
                y = program.operand[program.first[i] + 1]
                for lane in range(LANES):
                    weight[y, lane] += weight[i, lane] * space.slope_second[i, lane]
    for lane in range(LANES):
        if not math.isfinite(bound[lane]):
            bound[lane] = math.inf


@kernel
def clear_weights(space: Space, top: int) -> None:
    for i in range(top + 1):
        for lane in range(LANES):
            space.weight[i, lane] = 0.0


@kernel
def _enclose_input(program: Program, space: Space, i: int) -> None:
    for lane in range(LANES):
        low, high = space.lower[i, lane], space.upper[i, lane]
        space.terms[i, lane] = abs(low) + abs(high)
        pad = program.slack * space.terms[i, lane] + TINY
        space.offset_below[i, lane], space.offset_above[i, lane] = low - pad, high + pad
        space.form[i, i, lane] = (high - low) / 2


@kernel
def _enclose_linear(program: Program, space: Space, i: int) -> None:
    _add_terms(program, space.flat_form, i, False)
    _add_terms(program, space.flat_spread, i, True)
    bias, absolute = program.bias[i], program.absolute[i]
    rate = program.relative[i] + 2 * program.slack
    for lane in range(LANES):
        space.terms[i, lane] = space.spread[i, SIZE, lane] + abs(bias)
        error = rate * space.terms[i, lane] + 2 * TINY + absolute * (1 + program.slack)
        space.offset_below[i, lane], space.offset_above[i, lane] = bias - error, bias + error
        middle = space.form[i, program.inputs + RANGE_MIDDLE, lane] + bias
        radius = space.spread[i, RANGE_RADIUS, lane] + error
        _narrow(space, i, lane, middle - radius, middle + radius)


@kernel
def _add_terms(program: Program, rows: Reals, i: int, unsigned: bool) -> None:
    """Row `i` += the weighted rows of its operands. Most of the engine's time is spent here."""
    term, end = program.first[i], program.first[i + 1]
    while term + 4 <= end:
        a, b, c, d = program.operand[term : term + 4]
        p, q, r, s = program.weight[term : term + 4]
        if unsigned:
            p, q, r, s = abs(p), abs(q), abs(r), abs(s)
        for k in range(rows.shape[1]):
            rows[i, k] += (p * rows[a, k] + q * rows[b, k]) + (r * rows[c, k] + s * rows[d, k])
        term += 4
    for rest in range(term, end):
        a, p = program.operand[rest], program.weight[rest]
        if unsigned:
            p = abs(p)
        for k in range(rows.shape[1]):
            rows[i, k] += p * rows[a, k]


@kernel
def _relax_kink(program: Program, space: Space, i: int, x: int) -> None:
    left = program.bias[i]
    for lane in range(LANES):
        low, high = space.lower[x, lane], space.upper[x, lane]
        at_low, at_high = max(low, left * low), max(high, left * high)
        across = low < 0 < high
        chord = (at_high - at_low) / (high - low) if across else 1.0 if low >= 0 else left
        space.terms[i, lane] = 2 * space.spread[x, SIZE, lane]
        pad = program.slack * space.terms[i, lane] + TINY
        space.slope_above[i, lane] = chord
        space.slope_below[i, lane] = 1.0 if high > -low else left
        space.offset_above[i, lane] = max(at_low - chord * low, at_high - chord * high) + pad
        space.offset_below[i, lane] = -pad
        _narrow(space, i, lane, 0.0 if across else min(at_low, at_high), max(at_low, at_high))


@kernel
def _relax_product(program: Program, space: Space, i: int, x: int, y: int) -> None:
    """xy = my x + mx y - mx my + (x - mx)(y - my), about the middles mx and my."""
    for lane in range(LANES):
        xl, xu = space.lower[x, lane], space.upper[x, lane]
        yl, yu = space.lower[y, lane], space.upper[y, lane]
        mx, my = (xl + xu) / 2, (yl + yu) / 2
        space.terms[i, lane] = 4 * space.spread[x, SIZE, lane] * space.spread[y, SIZE, lane]
        pad = program.slack * space.terms[i, lane] + TINY
        error = (xu - xl) * (yu - yl) / 4 + pad
        space.slope_above[i, lane] = space.slope_below[i, lane] = my
        space.slope_second[i, lane] = mx
        space.offset_below[i, lane] = -mx * my - error
        space.offset_above[i, lane] = -mx * my + error
        corners = xl * yl, xl * yu, xu * yl, xu * yu
        _narrow(space, i, lane, min(corners) - pad, max(corners) + pad)


@kernel
def _relax_step(program: Program, space: Space, i: int, x: int) -> None:
    """1 if x is above 0, 0 if it is below, and either at 0."""
    for lane in range(LANES):
        low = 1.0 if space.lower[x, lane] > 0 or space.lower[i, lane] > 0 else 0.0
        high = 0.0 if space.upper[x, lane] < 0 or space.upper[i, lane] < 1 else 1.0
        space.terms[i, lane] = 1.0
        space.slope_above[i, lane] = space.slope_below[i, lane] = 0.0
        space.offset_below[i, lane] = low - program.slack
        space.offset_above[i, lane] = high + program.slack
        _narrow(space, i, lane, low, high)


@kernel
def _relax_curve(program: Program, space: Space, i: int, x: int) -> None:
    """A function strays from its chord by at most |f''| width^2 / 8."""
    for lane in range(LANES):
        low, high = space.lower[x, lane], space.upper[x, lane]
        at_low, at_high, least, greatest, least_bend, most_bend = curve(program.kind[i], low, high)
        width = high - low
        slope = (at_high - at_low) / width
        ends = at_low - slope * low, at_high - slope * high
        below = min(ends) - max(most_bend, 0.0) * width * width / 8
        above = max(ends) - min(least_bend, 0.0) * width * width / 8
        if not (math.isfinite(slope) and above - below < greatest - least):
            slope, below, above = 0.0, least, greatest
        size = abs(least) + abs(greatest)
        space.terms[i, lane] = size + 2 * abs(slope) * space.spread[x, SIZE, lane]
        pad = program.slack * space.terms[i, lane] + TINY
        space.slope_above[i, lane] = space.slope_below[i, lane] = slope
        space.offset_below[i, lane], space.offset_above[i, lane] = below - pad, above + pad
        _narrow(space, i, lane, least - pad, greatest + pad)


@kernel
def _add_form(space: Space, i: int, x: int, slope: Reals) -> None:
    for k in range(space.form.shape[1] - 1):
        for lane in range(LANES):
            space.form[i, k, lane] += slope[i, lane] * space.form[x, k, lane]
    for lane in range(LANES):
        space.spread[i, REMAINDER, lane] += abs(slope[i, lane]) * space.spread[x, REMAINDER, lane]


@kernel
def _conclude(program: Program, space: Space, i: int) -> None:
    """Add the offsets to the step's form, and narrow its range by that form."""
    form, spread, inputs = space.form, space.spread, program.inputs
    for lane in range(LANES):
        below, above = space.offset_below[i, lane], space.offset_above[i, lane]
        form[i, inputs + CENTRE, lane] += (below + above) / 2
        spread[i, REMAINDER, lane] += (above - below) / 2
    if i < inputs:
        # An input's width is in its coefficient, and only the padding is left over.
        for lane in range(LANES):
            spread[i, REMAINDER, lane] = program.slack * space.terms[i, lane] + TINY
    for lane in range(LANES):
        spread[i, SIZE, lane] = spread[i, REMAINDER, lane]
    for k in range(inputs):
        for lane in range(LANES):
            spread[i, SIZE, lane] += abs(form[i, k, lane])
    trouble, limit = False, program.limit[i]
    for lane in range(LANES):
        centre, reach = form[i, inputs + CENTRE, lane], spread[i, SIZE, lane]
        spread[i, SIZE, lane] = reach + abs(centre)
        reach += program.slack * spread[i, SIZE, lane]
        _narrow(space, i, lane, centre - reach, centre + reach)
    for lane in range(LANES):
        low, high = space.lower[i, lane], space.upper[i, lane]
        form[i, inputs + RANGE_MIDDLE, lane] = (low + high) / 2
        spread[i, RANGE_RADIUS, lane] = (high - low) / 2
        # Written so that NaN is trouble too.
        trouble |= not (low <= high) & (space.terms[i, lane] + spread[i, SIZE, lane] < limit)
    if trouble:
        _stop_lanes(program, space, i)


@kernel
def _stop_lanes(program: Program, space: Space, i: int) -> None:
    """Note the lanes in which this step is undefined or has no possible value."""
    for lane in range(LANES):
        if not space.terms[i, lane] + space.spread[i, SIZE, lane] < program.limit[i]:
            space.defined[lane] = min(space.defined[lane], i)
            # Other lanes may bound this step, and a zero weight must not meet NaN in this one.
            space.slope_above[i, lane] = space.slope_below[i, lane] = 0.0
            space.offset_above[i, lane] = space.offset_below[i, lane] = 0.0
            space.slope_second[i, lane] = 0.0
        elif i < space.defined[lane] and space.lower[i, lane] > space.upper[i, lane]:
            space.empty[lane] = True


@kernel
def _narrow(space: Space, i: int, lane: int, low: float, high: float) -> None:
    space.lower[i, lane] = low if low > space.lower[i, lane] else space.lower[i, lane]
    space.upper[i, lane] = high if high < space.upper[i, lane] else space.upper[i, lane]


@kernel
def _narrow_across_zero(program: Program, space: Space, x: int) -> None:
    """Bound step `x` by backward passes of its own, if its sign is open in some lane."""
    for sign in (1.0, -1.0):
        is_open = False
        for lane in range(LANES):
            is_open |= space.lower[x, lane] < 0 < space.upper[x, lane] and not space.empty[lane]
        if not is_open:
            return
        clear_weights(space, x)
        for lane in range(LANES):
            space.weight[x, lane] = sign
        backward(program, space, x)
        for lane in range(LANES):
            # A lane's result must not depend on which boxes happen to be in the other lanes.
            if not space.lower[x, lane] < 0 < space.upper[x, lane]:
                continue
            bound = space.bound[lane] + program.slack * space.spread[x, SIZE, lane]
            if sign > 0:
                _narrow(space, x, lane, -math.inf, bound)
            else:
                _narrow(space, x, lane, -bound, math.inf)
            if x < space.defined[lane] and space.lower[x, lane] > space.upper[x, lane]:
                space.empty[lane] = True
