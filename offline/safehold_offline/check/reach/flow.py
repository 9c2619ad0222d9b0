"""One substep of an ODE's exact flow: a Picard enclosure, and Taylor's formula on it."""

import math
from collections.abc import Mapping
from fractions import Fraction

from safehold_offline.check.engine.program import (
    EXP,
    HEAVISIDE,
    LINEAR,
    PRODUCT,
    RECIPROCAL,
    RELU,
    SIN,
    SQRT,
    SQUARE,
    TANH,
)
from safehold_offline.check.reach.stage import GREATER, LESSER, StageBuilder
from safehold_offline.model.box import as_float
from safehold_runtime.graph import Graph, Op

# Taylor's formula needs the derivative before its last to be absolutely continuous in time.
_SMOOTH_ORDER, _ORDER_PAST = 4, {RELU: 2, HEAVISIDE: 1}


def flow(
    out: StageBuilder,
    derivative: Graph,
    h: Fraction,
    start: list[int],
    held: list[int],
    instant: int,
    stray: list[int],
    rough: bool,
) -> tuple[list[int], list[int], list[int]]:
    """The state after a time h; the tube; and how fast a run in the tube strays, times h.

    The tube is the tangent at the start, at an `instant` from 0 to 1, plus a `stray`. If the
    strays' ranges hold 0 and all that is last returned, strictly, then no run leaves the tube.
    """
    at_start = _Series(out, derivative, start, held)
    tangent = at_start.derivative(1)
    tube = [
        out.linear([x, out.element(Op.MUL, True, instant, rate), off], [1.0, as_float(h), 1.0])
        for x, rate, off in zip(start, tangent, stray, strict=True)
    ]
    in_tube = _Series(out, derivative, tube, held)
    strays = [
        out.linear([there, here], [as_float(h), -as_float(h)])
        for there, here in zip(in_tube.derivative(1), tangent, strict=True)
    ]
    order = 1 if rough else min(at_start.order, in_tube.order)
    terms = [*map(at_start.derivative, range(order)), in_tube.derivative(order)]
    weights = [as_float(h**k / math.factorial(k)) for k in range(order + 1)]
    return [out.linear(list(each), weights) for each in zip(*terms, strict=True)], tube, strays


class _Series:
    """The derivatives in time of a run through a state, with the other inputs held."""

    def __init__(
        self, out: StageBuilder, derivative: Graph, state: list[int], held: list[int]
    ) -> None:
        # Copies, so that the rates of these operations are theirs alone.
        state = [out.linear([x], [1.0]) for x in state]
        self.out, self.done = out, len(out.operations)
        self.derivatives = [state, out.embed(derivative, state, held)]
        self.rates = dict(zip(*self.derivatives, strict=True))  # of all that changes
        self.order, moving = _SMOOTH_ORDER, set(state)
        for i in range(self.done, len(out.operations)):
            if moving.intersection(out.operations[i].operands):
                moving.add(i)
                self.order = min(self.order, _ORDER_PAST.get(out.operations[i].opcode, self.order))
        self.waiting = sorted(moving.difference(state))

    def derivative(self, order: int) -> list[int]:
        out = self.out
        while len(self.derivatives) <= order:
            made = len(out.operations)
            for i in self.waiting:
                if any(x in self.rates for x in out.operations[i].operands):
                    self.rates[i] = _rate(out, i, self.rates)
            self.waiting = list(range(made, len(out.operations)))
            last = self.derivatives[-1]
            self.derivatives.append(
                [self.rates[x] if x in self.rates else out.linear([], []) for x in last]
            )
        return self.derivatives[order]


def _rate(out: StageBuilder, i: int, rates: Mapping[int, int]) -> int:
    """Of an exact operation, by the chain rule. Operands that have no rate are constant."""

    def times(a: int, b: int) -> int:
        return out.element(Op.MUL, True, min(a, b), max(a, b))

    opcode, operands, weights, bias, *_ = out.operations[i]
    if opcode in (LINEAR, GREATER, LESSER):
        terms = [(rates[x], w) for x, w in zip(operands, weights, strict=True) if x in rates and w]
        return out.linear([x for x, _ in terms], [w for _, w in terms])
    if opcode == PRODUCT:
        halves = [times(rates[x], y) for x, y in (operands, operands[::-1]) if x in rates]
        return out.linear(halves, [1.0] * len(halves))
    (x,) = operands
    if opcode == SQUARE:
        return out.linear([times(x, rates[x])], [2.0])
    if opcode == RELU:
        slope = out.linear([out.unary(HEAVISIDE, x)], [1 - bias], bias)
    elif opcode == EXP:
        slope = i
    elif opcode == SIN:
        slope = out.element(Op.COS, True, x)
    elif opcode == TANH:
        slope = out.linear([times(i, i)], [-1.0], 1.0)
    elif opcode == RECIPROCAL:
        slope = out.linear([times(i, i)], [-1.0])
    elif opcode == SQRT:
        slope = out.linear([out.unary(RECIPROCAL, i)], [0.5])
    else:
        raise ValueError("a jump has no rate")
    return times(slope, rates[x])
