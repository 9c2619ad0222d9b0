"""Bounds a program over one box. `docs/rounding.md` has a lemma for each function here.

Each operation is held between two lines in its operands: its relaxation. The forward pass derives
from those an affine form in the inputs (a zonotope) and a range. The backward pass bounds any
weighted sum of results from above, by replacing each with one of its lines (CROWN).

Sums are taken in the fast engine's order. Any order is sound, but this way the two agree bit for
bit, and so choose the same line below a ReLU whose range is symmetric up to rounding.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import safehold_offline.check.engine.program as opcodes
from safehold_offline.check.engine.program import Operation
from safehold_offline.check.engine.workspace import ALWAYS, IF_UNSTABLE

TINY = 1e-100  # covers underflow


class Range(NamedTuple):
    low: float
    high: float

    def __and__(self, other: "Range") -> "Range":
        return Range(max(self.low, other.low), min(self.high, other.high))


class Line(NamedTuple):
    slopes: Sequence[float]  # by operand
    offset: float


class Relaxation(NamedTuple):
    """The result is between the lines, and within the range.

    It is also above the line with the slopes of `above` and the offset of `below`.
    """

    below: Line
    above: Line
    range: Range
    terms: float  # T: at least the magnitudes of all that is added up about this operation


class Form(NamedTuple):
    """The result is within `remainder` of `centre + sum of coefficient * e`.

    Each input's e runs from -1 to 1 across the box.
    """

    coefficients: list[float]
    centre: float
    remainder: float
    size: float  # S: the magnitudes of all those, added up
    middle: float  # of its range when the form was made
    radius: float


class Bounds:
    """The forward pass. It speaks only of points at which every result is within its range."""

    def __init__(
        self,
        operations: Sequence[Operation],
        ranges: Iterable[Range],
        slack: float,
        refine: bool = False,
        tighten: Sequence[int] | None = None,
    ) -> None:
        """With `tighten`, as `wide.py` has it, forms have no coefficients."""
        self.operations, self.ranges, self.slack = operations, list(ranges), slack
        self.inputs = sum(one.opcode == opcodes.INPUT for one in operations) * (tighten is None)
        # Both lists end before the first operation that may be undefined.
        self.relaxations: list[Relaxation] = []
        self.forms: list[Form] = []
        self.empty = False  # there is no such point
        for i, operation in enumerate(operations):
            if refine and operation.opcode == opcodes.RELU:
                self.refine(operation.operands[0])
            if self.empty:
                break
            if len(self.forms) == i:
                self.enclose(i)
            if tighten and i < len(self.forms):
                self.tighten(i, tighten[i])

    @property
    def all_defined(self) -> bool:
        return len(self.forms) == len(self.operations)

    def enclose(self, i: int) -> None:
        if (relaxation := self.relax(i)) is None:
            return
        forms = [self.forms[x] for x in self.operations[i].operands]
        (slopes, above), below = relaxation.above, relaxation.below.offset
        centre = dot(slopes, [x.centre for x in forms]) + (below + above) / 2
        if i < self.inputs:
            low, high = self.ranges[i]
            coefficients = [(high - low) / 2 if j == i else 0.0 for j in range(self.inputs)]
            remainder = self.slack * relaxation.terms + TINY
        else:
            columns = ([x.coefficients[j] for x in forms] for j in range(self.inputs))
            coefficients = [dot(slopes, column) for column in columns]
            remainder = dot(map(abs, slopes), [x.remainder for x in forms]) + (above - below) / 2
        reach = remainder
        for coefficient in coefficients:
            reach += abs(coefficient)
        size = reach + abs(centre)
        if not relaxation.terms + size < self.operations[i].limit:  # which NaN fails too
            return
        reach += self.slack * size
        self.narrow(i, relaxation.range & Range(centre - reach, centre + reach))
        low, high = self.ranges[i]
        middle, radius = (low + high) / 2, (high - low) / 2
        self.relaxations.append(relaxation)
        self.forms.append(Form(coefficients, centre, remainder, size, middle, radius))

    def relax(self, i: int) -> Relaxation | None:
        """None if the operation may be undefined."""
        operation, slack = self.operations[i], self.slack
        ranges = [self.ranges[x] for x in operation.operands]
        forms = [self.forms[x] for x in operation.operands]
        match operation.opcode:
            case opcodes.INPUT:
                return relax_input(self.ranges[i], slack)
            case opcodes.LINEAR:
                return relax_linear(operation, forms, slack)
            case opcodes.RELU:
                return relax_relu(operation.bias, ranges[0], forms[0].size, slack)
            case opcodes.PRODUCT:
                terms = 4 * forms[0].size * forms[1].size
                return relax_product(ranges[0], ranges[1], terms, slack)
            case opcodes.HEAVISIDE:
                return relax_heaviside(ranges[0], self.ranges[i], slack)
            case smooth:
                shape = curve(smooth, *ranges[0])
                return relax_curve(shape, ranges[0], forms[0].size, slack) if shape else None

    def narrow(self, i: int, to: Range) -> None:
        self.ranges[i] &= to
        self.empty |= self.ranges[i].low > self.ranges[i].high

    def refine(self, x: int) -> None:
        """Narrow a ReLU's operand by backward passes of its own, while its sign is open."""
        for sign in (1.0, -1.0):
            if x < len(self.forms) and self.ranges[x].low < 0 < self.ranges[x].high:
                bound = self.backward([(x, sign)], {})[0] + self.slack * self.forms[x].size
                self.narrow(x, Range(-math.inf, bound) if sign > 0 else Range(-bound, math.inf))

    def tighten(self, i: int, when: int) -> None:
        """Make the range the form; and first narrow it by backward passes, if that is due."""
        self.range_as_form(i)
        if when == ALWAYS or (when == IF_UNSTABLE and self.ranges[i].low < 0 < self.ranges[i].high):
            pad = self.slack * self.forms[i].size
            above, below = (self.backward([(i, sign)], {})[0] + pad for sign in (1.0, -1.0))
            self.narrow(i, Range(-below, above))
            self.range_as_form(i)

    def range_as_form(self, i: int) -> None:
        low, high = self.ranges[i]
        middle, radius = (low + high) / 2, (high - low) / 2
        remainder = radius + self.slack * (abs(low) + abs(high))
        self.forms[i] = Form([], middle, remainder, abs(middle) + remainder, middle, radius)

    def backward(
        self, weighted: Iterable[tuple[int, float]], relu_slopes: Mapping[int, float]
    ) -> tuple[float, list[float]]:
        """A bound above the sum of `weight * result`, and the weight that reaches each input.

        The results must be defined. `relu_slopes` replace those of the lines below some ReLUs.
        """
        weights, bound = [0.0] * len(self.forms), TINY
        for i, weight in weighted:
            weights[i] += weight
        for i in reversed(range(len(weights))):
            if (weight := weights[i]) == 0:
                continue
            operation, relaxation = self.operations[i], self.relaxations[i]
            slopes, offset = relaxation.above if weight > 0 else relaxation.below
            if weight < 0 and i in relu_slopes:
                slopes = [min(max(relu_slopes[i], operation.bias), 1.0)]
            bound += weight * offset
            for x, slope in zip(operation.operands, slopes, strict=True):
                weights[x] += slope * weight
        return bound if math.isfinite(bound) else math.inf, weights[: self.inputs]

    def line_above(self, i: int, sign: float, relu_slopes: Mapping[int, float]) -> list[float]:
        """Above `sign * result`: a slope for each input's e, and then a constant."""
        bound, weights = self.backward([(i, sign)], relu_slopes)
        slopes = [weight * self.forms[j].coefficients[j] for j, weight in enumerate(weights)]
        constant = bound + self.slack * abs(bound)
        for slope in slopes:
            constant -= abs(slope) * (1 - self.slack)
        return [*slopes, constant]


def relax_input(own: Range, slack: float) -> Relaxation:
    terms = abs(own.low) + abs(own.high)
    pad = slack * terms + TINY
    return Relaxation(Line([], own.low - pad), Line([], own.high + pad), own, terms)


def relax_linear(operation: Operation, forms: list[Form], slack: float) -> Relaxation:
    weights, bias = operation.weights, operation.bias
    terms = dot(map(abs, weights), [x.size for x in forms]) + abs(bias)
    error = (operation.relative + 2 * slack) * terms + 2 * TINY + operation.absolute * (1 + slack)
    middle = dot(weights, [x.middle for x in forms]) + bias
    radius = dot(map(abs, weights), [x.radius for x in forms]) + error
    below, above = Line(weights, bias - error), Line(weights, bias + error)
    return Relaxation(below, above, Range(middle - radius, middle + radius), terms)


def relax_relu(left: float, x: Range, size: float, slack: float) -> Relaxation:
    """max(x, left * x) is below its chord, and above each line through 0 between its two sides."""
    low, high = x
    at_low, at_high = max(low, left * low), max(high, left * high)
    unstable = low < 0 < high
    chord = (at_high - at_low) / (high - low) if unstable else 1.0 if low >= 0 else left
    terms = 2 * size
    pad = slack * terms + TINY
    below = Line([1.0 if high > -low else left], -pad)
    above = Line([chord], max(at_low - chord * low, at_high - chord * high) + pad)
    least = 0.0 if unstable else min(at_low, at_high)
    return Relaxation(below, above, Range(least, max(at_low, at_high)), terms)


def relax_product(x: Range, y: Range, terms: float, slack: float) -> Relaxation:
    """xy = my x + mx y - mx my + (x - mx)(y - my), about the middles mx and my.

    The two planes are the means of McCormick's pairs.
    """
    mx, my = (x.low + x.high) / 2, (y.low + y.high) / 2
    pad = slack * terms + TINY
    error = (x.high - x.low) * (y.high - y.low) / 4 + pad
    below, above = Line([my, mx], -mx * my - error), Line([my, mx], -mx * my + error)
    corners = [a * b for a in x for b in y]
    return Relaxation(below, above, Range(min(corners) - pad, max(corners) + pad), terms)


def relax_heaviside(x: Range, own: Range, slack: float) -> Relaxation:
    """1 if x is above 0, 0 if it is below, and either at 0."""
    low = 1.0 if x.low > 0 or own.low > 0 else 0.0
    high = 0.0 if x.high < 0 or own.high < 1 else 1.0
    return Relaxation(Line([0.0], low - slack), Line([0.0], high + slack), Range(low, high), 1.0)


class Curve(NamedTuple):
    """A smooth function over a range."""

    at_low: float
    at_high: float
    values: Range
    curvature: Range


def relax_curve(f: Curve, x: Range, size: float, slack: float) -> Relaxation:
    """A function strays from its chord by at most |f''| width^2 / 8. Level lines may be nearer."""
    (least, greatest), width = f.values, x.high - x.low
    slope = (f.at_high - f.at_low) / width if width else math.nan
    ends = f.at_low - slope * x.low, f.at_high - slope * x.high
    below = min(ends) - max(f.curvature.high, 0.0) * width * width / 8
    above = max(ends) - min(f.curvature.low, 0.0) * width * width / 8
    if not (math.isfinite(slope) and above - below < greatest - least):
        slope, below, above = 0.0, least, greatest
    terms = abs(least) + abs(greatest) + 2 * abs(slope) * size
    pad = slack * terms + TINY
    lines = Line([slope], below - pad), Line([slope], above + pad)
    return Relaxation(*lines, Range(least - pad, greatest + pad), terms)


def curve(opcode: int, low: float, high: float) -> Curve | None:
    """None if the function may be undefined there, or overflow."""
    match opcode:
        case opcodes.SQUARE:
            a, b = low * low, high * high
            least = 0.0 if low < 0 < high else min(a, b)
            return Curve(a, b, Range(least, max(a, b)), Range(2.0, 2.0))
        case opcodes.EXP if high < 700:
            a, b = math.exp(low), math.exp(high)
            return Curve(a, b, Range(a, b), Range(a, b))
        case opcodes.RECIPROCAL if low > 0 or high < 0:
            a, b = 1 / low, 1 / high
            return Curve(a, b, Range(b, a), Range(2 * b * b * b, 2 * a * a * a))
        case opcodes.SQRT if low >= 0:
            a, b = math.sqrt(low), math.sqrt(high)
            return Curve(a, b, Range(a, b), Range(-0.25 / (low * a) if low * a else -math.inf, 0.0))
        case opcodes.SIN:
            a, b = math.sin(low), math.sin(high)
            least = -1.0 if may_hold(low, high, turns=-0.25) else min(a, b)
            greatest = 1.0 if may_hold(low, high, turns=0.25) else max(a, b)
            return Curve(a, b, Range(least, greatest), Range(-greatest, -least))
        case opcodes.LOG if low > 0:
            a, b = math.log(low), math.log(high)
            return Curve(
                a, b, Range(a, b), Range(-1 / (low * low) if low * low else -math.inf, 0.0)
            )
        case opcodes.ERF:
            # erf'' is -4 x exp(-x^2) / sqrt(pi), and is extreme, at -+0.96788, where x^2 = 1/2.
            a, b, peak = math.erf(low), math.erf(high), 0.5**0.5
            bends = [-4 / math.pi**0.5 * (x * math.exp(-x * x)) for x in (low, high)]
            least = -0.9679 if low <= peak <= high else min(bends)
            greatest = 0.9679 if low <= -peak <= high else max(bends)
            return Curve(a, b, Range(a, b), Range(least - 1e-13, greatest + 1e-13))
        case opcodes.TANH:
            # tanh'' is 2t^3 - 2t at t = tanh(x), and is extreme, at -+0.76980, where t^2 = 1/3.
            a, b, peak = math.tanh(low), math.tanh(high), 3**-0.5
            ends = 2 * a * (a * a - 1), 2 * b * (b * b - 1)
            least = -0.7699 if a <= peak <= b else min(ends)
            greatest = 0.7699 if a <= -peak <= b else max(ends)
            # Near |t| = 1 the formula cancels, so its error is absolute.
            return Curve(a, b, Range(a, b), Range(least - 1e-13, greatest + 1e-13))
    return None


def may_hold(low: float, high: float, turns: float) -> bool:
    """Whether the range may hold this angle, give or take whole turns."""
    if max(-low, high) >= 1e6:
        return True
    return math.floor(high / math.tau - turns + 1e-9) >= math.ceil(low / math.tau - turns - 1e-9)


def dot(weights: Iterable[float], values: Iterable[float]) -> float:
    """Four terms at a time, and then the rest."""
    terms = [weight * value for weight, value in zip(weights, values, strict=True)]
    total, rest = 0.0, len(terms) // 4 * 4
    for k in range(0, rest, 4):
        total += (terms[k] + terms[k + 1]) + (terms[k + 2] + terms[k + 3])
    for term in terms[rest:]:
        total += term
    return total
