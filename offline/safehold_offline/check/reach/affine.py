"""Affine arithmetic: encloses every operation of a stage, over one zonotope.

A result is its *form*, plus an error of at most OWN. A form is a centre, a slope for each of the
zonotope's dimensions, and a coefficient for each *symbol*: the error, scaled to ±1, of an earlier
operation that several read. The padding is that of `docs/rounding.md`.
"""

import math
from typing import NamedTuple

from safehold_offline.check.engine.curves import curve
from safehold_offline.check.engine.program import HEAVISIDE, INPUT, LINEAR, PRODUCT, RELU, SIN, TANH
from safehold_offline.check.reach.stage import GREATER, LESSER, Stage
from safehold_offline.model.compiled import inlined, subroutine
from safehold_offline.model.obligation import Indices, Reals

TINY = 1e-100
_WIDE = 0.1  # across less, a curve's curvature bounds it nearly as well as its tangents
_NEGLIGIBLE = 1e-9  # an error below this share of its result is not worth a symbol

# The columns of `Forms.facts`. SIZE bounds the result, and the magnitudes in its form added up.
# REACH bounds its distance from its centre, once `tighten` has run, and is negative before.
LOW, HIGH, SIZE, OWN, REACH = range(5)
# Those of `Forms.places`: where in the pool a form is, and where in others its error goes, or 0.
START, LENGTH, SYMBOL = range(3)
# The rows of `Zonotope.box`. Only RADIUS, the sum of the generators' magnitudes, is rounded inward.
CENTRE, RADIUS, LOWER, UPPER = range(4)


class Zonotope(NamedTuple):
    """The points `centre + generators @ e`, for e within ±1, that are from LOWER to UPPER."""

    box: Reals
    generators: Reals  # by dimension and generator, with room to spare
    used: Indices  # one number: how many generators there are
    leading: int  # how many keep their places, being the sides of the initial box


class Forms(NamedTuple):
    facts: Reals
    places: Indices
    pool: Reals
    scratch: Reals  # as long as a row of the generators
    slack: float


@subroutine
def enclose(stage: Stage, zonotope: Zonotope, drawn: Reals, forms: Forms) -> int:
    """The length of the longest form, or 0 if a result may be undefined. `drawn` is two rows."""
    program, facts, places, pool = stage.program, forms.facts, forms.places, forms.pool
    box, generators, count = zonotope.box, zonotope.generators, zonotope.used[0]
    dimensions, free = len(generators), 0
    longest = 1 + dimensions
    for i, opcode in enumerate(program.opcode):
        operands = program.operand[program.first[i] : program.first[i + 1]]
        slopes = program.weight[program.first[i] : program.first[i + 1]]
        length = 1 + dimensions if i < dimensions else 1
        for x in operands:
            length = max(length, places[x, LENGTH], places[x, SYMBOL] + 1)
        form = pool[free : free + length]
        for k in range(length):
            form[k] = 0.0
        places[i, START], places[i, LENGTH], places[i, SYMBOL] = free, length, 0
        free += length
        own = terms = 0.0
        if i < dimensions:
            form[1 + i], offset, terms = 1.0, box[CENTRE, i], box[RADIUS, i]
            error, low, high = 0.0, box[LOWER, i], box[UPPER, i]
        elif opcode == INPUT:
            low, high = drawn[0, i - dimensions], drawn[1, i - dimensions]
            offset, error = (low + high) / 2, (high - low) / 2
        elif opcode == LINEAR:
            offset = low = high = program.bias[i]
            magnitude = abs(offset)
            for n, x in enumerate(operands):
                at_low, at_high = slopes[n] * facts[x, LOW], slopes[n] * facts[x, HIGH]
                low, high = low + min(at_low, at_high), high + max(at_low, at_high)
                magnitude += max(abs(at_low), abs(at_high))
                terms += abs(slopes[n]) * facts[x, SIZE]
                own += _add_form(form, slopes[n], x, facts, places, pool)
            error = program.relative[i] * magnitude + program.absolute[i]
            low, high = low - error, high + error
        else:
            for x in operands:
                if facts[x, REACH] < 0:
                    tighten(
                        x, generators, count, box, facts, places, pool, forms.scratch, forms.slack
                    )
            x, y = operands[0], operands[-1]
            if opcode == PRODUCT:
                line = _product(x, y, generators, zonotope.leading, facts, places, pool)
            elif opcode in (GREATER, LESSER):
                line = _extreme(opcode == GREATER, operands[1], y, facts)
            else:
                line = _unary(opcode, program.bias[i], facts[x, LOW], facts[x, HIGH])
            by_x, by_y, offset, error, low, high, terms = line
            terms += abs(by_x) * facts[x, SIZE] + abs(by_y) * facts[y, SIZE]
            own += _add_form(form, by_x, x, facts, places, pool)
            own += _add_form(form, by_y, y, facts, places, pool)
            if opcode == RELU and terms == 0 and facts[x, HIGH] <= 0:
                # Exactly 0, so the next layer can pass it by.
                places[i, LENGTH] = 0
                facts[i, LOW] = facts[i, HIGH] = facts[i, SIZE] = facts[i, OWN] = 0.0
                facts[i, REACH] = -1.0
                continue
        terms += abs(offset) + error
        if not terms < program.limit[i] / 2:
            return 0
        pad = 2 * forms.slack * terms + TINY
        form[0] += offset
        facts[i, SIZE], facts[i, OWN], facts[i, REACH] = terms + pad, own + error + pad, -1.0
        is_range = opcode == INPUT or opcode in (GREATER, LESSER)  # not rounded
        low, high = (low, high) if is_range else (low - pad, high + pad)
        facts[i, LOW], facts[i, HIGH] = max(low, program.floor[i]), high
        if stage.shared[i] and facts[i, OWN] > _NEGLIGIBLE * terms:
            places[i, SYMBOL] = longest
            longest += 1
    for x in stage.watched:
        tighten(x, generators, count, box, facts, places, pool, forms.scratch, forms.slack)
    return longest


@inlined
def _add_form(
    form: Reals, slope: float, x: int, facts: Reals, places: Indices, pool: Reals
) -> float:
    """Returns the part of x's error that has no symbol."""
    if slope == 0:
        return 0.0
    other = pool[places[x, START] : places[x, START] + places[x, LENGTH]]
    for k in range(len(other)):
        form[k] += slope * other[k]
    if places[x, SYMBOL]:
        form[places[x, SYMBOL]] += slope * facts[x, OWN]
        return 0.0
    return float(abs(slope) * facts[x, OWN])


@subroutine
def tighten(
    x: int,
    generators: Reals,
    count: int,
    box: Reals,
    facts: Reals,
    places: Indices,
    pool: Reals,
    scratch: Reals,
    slack: float,
) -> None:
    """Narrow a result's range to that of its form over the zonotope."""
    form = pool[places[x, START] : places[x, START] + places[x, LENGTH]]
    centre, slopes = pool[places[x, START]], form[1 : 1 + len(generators)]
    local = magnitudes(form[1 + len(generators) :]) + facts[x, OWN]
    combine(scratch[:count], slopes, generators)
    size = abs(centre) + local
    for j, slope in enumerate(slopes):
        size += abs(slope) * box[RADIUS, j]
    reach = magnitudes(scratch[:count]) + local + slack * size + TINY
    facts[x, LOW] = max(facts[x, LOW], centre - reach)
    facts[x, HIGH] = min(facts[x, HIGH], centre + reach)
    facts[x, SIZE], facts[x, REACH] = size + 2 * (slack * size + TINY), reach


@inlined
def combine(row: Reals, slopes: Reals, generators: Reals) -> None:
    for k in range(len(row)):
        row[k] = 0.0
    for j, slope in enumerate(slopes):
        if slope != 0:
            for k in range(len(row)):
                row[k] += slope * generators[j, k]


@inlined
def magnitudes(row: Reals) -> float:
    """Their sum. Four running sums do not wait for each other."""
    a = b = c = d = 0.0
    for k in range(len(row) // 4):
        a, b = a + abs(row[4 * k]), b + abs(row[4 * k + 1])
        c, d = c + abs(row[4 * k + 2]), d + abs(row[4 * k + 3])
    for rest in row[len(row) // 4 * 4 :]:
        a += abs(rest)
    return (a + b) + (c + d)


# Each of these gives two slopes, an offset and an error; a range; and its terms, for the padding.
_Line = tuple[float, float, float, float, float, float, float]


@subroutine
def _product(
    x: int, y: int, generators: Reals, leading: int, facts: Reals, places: Indices, pool: Reals
) -> _Line:
    """The tangent plane at the centres. What it leaves has squares of e, which are from 0 to 1."""
    of_x = pool[places[x, START] : places[x, START] + places[x, LENGTH]][1 : 1 + len(generators)]
    of_y = pool[places[y, START] : places[y, START] + places[y, LENGTH]][1 : 1 + len(generators)]
    shift = saved = 0.0
    for k in range(leading):
        a = b = 0.0
        for j, slope in enumerate(of_x):
            a += slope * generators[j, k]
        for j, slope in enumerate(of_y):
            b += slope * generators[j, k]
        shift, saved = shift + a * b / 2, saved + abs(a * b) / 2
    cx, cy = pool[places[x, START]], pool[places[y, START]]
    error = facts[x, REACH] * facts[y, REACH] - saved
    xl, xu, yl, yu = facts[x, LOW], facts[x, HIGH], facts[y, LOW], facts[y, HIGH]
    corners = xl * yl, xl * yu, xu * yl, xu * yu
    terms = 4 * facts[x, SIZE] * facts[y, SIZE]
    return cy, cx, shift - cx * cy, error, min(corners), max(corners), terms


@inlined
def _extreme(greater: bool, a: int, b: int, facts: Reals) -> _Line:
    lows, highs = (facts[a, LOW], facts[b, LOW]), (facts[a, HIGH], facts[b, HIGH])
    low, high = (max(lows), max(highs)) if greater else (min(lows), min(highs))
    return 1.0, 0.0, 0.0, 0.0, low, high, 0.0


@subroutine
def _unary(opcode: int, left: float, low: float, high: float) -> _Line:
    if opcode == HEAVISIDE:
        least, greatest = 1.0 if low > 0 else 0.0, 0.0 if high < 0 else 1.0
        return 0.0, 0.0, (least + greatest) / 2, (greatest - least) / 2, least, greatest, 1.0
    if opcode == RELU:
        at_low, at_high = max(low, left * low), max(high, left * high)
        if not low < 0 < high:
            slope = 1.0 if low >= 0 else left
            return slope, 0.0, 0.0, 0.0, min(at_low, at_high), max(at_low, at_high), 0.0
        slope = min(max((at_high - at_low) / (high - low), left), 1.0)
        gap = max(at_low - slope * low, at_high - slope * high)
        return slope, 0.0, gap / 2, gap / 2, 0.0, max(at_low, at_high), high - low
    at_low, at_high, least, greatest, concave, convex = curve(opcode, low, high)
    width = high - low
    slope = (at_high - at_low) / width
    ends = at_low - slope * low, at_high - slope * high
    below = min(ends) - max(convex, 0.0) * width * width / 8
    above = max(ends) - min(concave, 0.0) * width * width / 8
    if width > _WIDE and (opcode == TANH or (opcode == SIN and max(-low, high) < 3)):
        above = min(above, max(*ends, _above_concave_half(opcode, slope, low, high)))
        below = max(below, min(*ends, -_above_concave_half(opcode, slope, -high, -low)))
    if not (math.isfinite(slope) and above - below < greatest - least):
        slope, below, above = 0.0, least, greatest
    terms = abs(least) + abs(greatest) + (4 * width if opcode in (SIN, TANH) else 0.0)
    return slope, 0.0, (below + above) / 2, (above - below) / 2, least, greatest, terms


@subroutine
def _above_concave_half(opcode: int, slope: float, low: float, high: float) -> float:
    """At least f(x) - slope * x, right of 0, where f is below each of its tangents.

    Left of 0 it is convex, and so greatest at an end. Any point of tangency would be sound.
    """
    if high <= 0:
        return -math.inf
    low, cosine = max(low, 0.0), min(max(slope, -1.0 if opcode == SIN else 1e-12), 1.0)
    best = math.acos(cosine) if opcode == SIN else math.atanh(math.sqrt(1 - cosine))
    x = min(max(best, low), high)
    value = math.sin(x) if opcode == SIN else math.tanh(x)
    tilt = (math.cos(x) if opcode == SIN else 1 - value * value) - slope
    return value - slope * x + max(tilt * (low - x), tilt * (high - x))
