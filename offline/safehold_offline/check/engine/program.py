"""Rewrites a graph as a list of scalar steps, of the few kinds that the engine can bound.

All float32 rounding ends up in LINEAR steps, as an error that may take any value within
`relative * (|bias| + sum of |weight * operand|) + absolute`.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from safehold_offline.model.obligation import Indices, Reals
from safehold_runtime import functions
from safehold_runtime.graph import Graph, Node, Op

INPUT, LINEAR, KINK, PRODUCT, STEP, SQUARE, RECIPROCAL, SQRT, EXP, SIN, TANH = range(11)

# A step whose terms may reach its limit is treated as undefined.
EXACT_LIMIT = 1e60
_FLOAT32_LIMIT = 1.7e38  # half the greatest float32, which leaves room for the rounding itself
_UNIT_ROUNDOFF = 2.0**-24
UNDERFLOW = 2.0**-149


@dataclass(frozen=True, eq=False)
class Loose(Node):
    """A sum, product, quotient or root that may err by this much more than a board's does."""

    relative: float = 0.0
    absolute: float = 0.0
    operand_limit: float = math.inf  # it is undefined if 1, or any operand, may reach this


def rounding_error(roundings: int) -> float:
    """Higham, Accuracy and Stability of Numerical Algorithms, section 3.1: any order will do."""
    worst = roundings * _UNIT_ROUNDOFF
    return worst / (1 - worst) if worst < 0.25 else math.inf


class Program(NamedTuple):
    """Step `i` has the terms `first[i]` to `first[i + 1]`. The inputs are the first steps."""

    inputs: int
    kind: Indices
    first: Indices
    operand: Indices
    weight: Reals
    bias: Reals  # of a KINK, its slope left of 0; right of 0 the slope is 1
    relative: Reals
    absolute: Reals
    limit: Reals
    never_negative: NDArray[np.bool_]
    step_of_value: Indices  # for each of the graph's values, numbered as in `Graph.offsets`
    slack: float  # covers the engine's own rounding, relative to the size of a step's terms


def lower_graph(graph: Graph) -> Program:
    steps = _Steps()
    values = [[steps.add(INPUT, [], []) for _ in range(graph.inputs)]]
    for node in graph.nodes[1:]:
        given = [values[operand] for operand in node.operands]
        if isinstance(node, Loose) and not node.exact:
            values.append(steps.loose_node(node, given))
        else:
            values.append(steps.node(node, given))
    kind, operands, weights, bias, relative, absolute, limit = zip(*steps.rows, strict=True)
    operand = np.concatenate(operands)
    sizes = [len(row) for row in operands]
    # No sum in the engine has more terms than this. Each addition errs by 2**-53 at most, so the
    # slack is eight times what sums need. The constant covers single operations and libm.
    longest_sum = len(kind) + max(sizes) + np.bincount(operand, minlength=1).max() + 256
    return Program(
        inputs=graph.inputs,
        kind=np.array(kind, np.int32),
        first=np.cumsum([0, *sizes], dtype=np.int32),
        operand=operand,
        weight=np.concatenate(weights),
        bias=np.array(bias, np.float64),
        relative=np.array(relative),
        absolute=np.array(absolute),
        limit=np.array(limit),
        never_negative=np.array(steps.never_negative),
        step_of_value=np.concatenate(values, dtype=np.int32),
        slack=float(longest_sum * 2.0**-50),
    )


class _Steps:
    def __init__(self) -> None:
        self.rows: list[tuple[int, Indices, Reals, float, float, float, float]] = []
        self.never_negative: list[bool] = []
        self.constants: dict[int, float] = {}

    def add(
        self,
        kind: int,
        operands: list[int] | Indices,
        weights: list[float] | Reals,
        bias: float = 0.0,
        relative: float = 0.0,
        absolute: float = 0.0,
        limit: float = EXACT_LIMIT,
    ) -> int:
        row = np.asarray(operands, np.int32), np.asarray(weights, np.float64)
        self.rows.append((kind, *row, bias, relative, absolute, limit))
        # Rounding keeps signs. Knowing them exactly lets sqrt(x**2 + y**2) be defined at zero.
        self.never_negative.append(
            kind in (KINK, STEP, SQUARE, SQRT, EXP)
            or (
                kind in (LINEAR, PRODUCT)
                and bias >= 0
                and absolute < functions.ABSOLUTE_ERROR
                and all(w >= 0 and self.never_negative[j] for j, w in zip(*row, strict=True))
            )
        )
        return len(self.rows) - 1

    def linear(
        self,
        operands: list[int] | Indices,
        weights: list[float] | Reals,
        bias: float = 0.0,
        roundings: int = 0,
    ) -> int:
        """A sum in which no term is rounded to float32 more than `roundings` times."""
        if not roundings:
            return self.add(LINEAR, operands, weights, bias)
        relative, absolute = rounding_error(roundings), roundings * UNDERFLOW
        return self.add(LINEAR, operands, weights, bias, relative, absolute, _FLOAT32_LIMIT)

    def unary(self, kind: int, x: int, bias: float = 0.0) -> int:
        return self.add(kind, [x], [1.0], bias)

    def node(self, node: Node, operands: list[list[int]]) -> list[int]:
        if node.op is Op.CONSTANT:
            numbers = {self.linear([], [], float(number)): float(number) for number in node.data}
            self.constants |= numbers
            return list(numbers)
        if node.op is Op.GATHER:
            laid_out = [step for operand in operands for step in operand]
            return [laid_out[position] for position in node.data]
        if node.op is Op.DENSE:
            x = np.array(operands[0], np.int32)
            return [self._dense_row(x, row, node.exact) for row in node.data]
        return [self._element(node.op, node.exact, *one) for one in zip(*operands, strict=True)]

    def loose_node(self, node: Loose, operands: list[list[int]]) -> list[int]:
        if node.operand_limit < math.inf:
            # Nothing reads this step. If it may reach its limit, all later ones are undefined.
            every = np.unique(np.concatenate(operands))
            self.add(LINEAR, every, np.ones(len(every)), 1.0, limit=node.operand_limit)
        results = self.node(node, operands)
        for step in results:  # each is the LINEAR step that holds the rounding
            kind, terms, weights, bias, relative, absolute, limit = self.rows[step]
            relative += node.relative * (1 + relative)
            self.rows[step] = kind, terms, weights, bias, relative, absolute + node.absolute, limit
        return results

    def _dense_row(self, x: Indices, row: Reals, exact: bool) -> int:
        # A zero weight times a finite number adds nothing, and rounds nothing.
        used = np.flatnonzero(row[:-1])
        roundings = 0 if exact else int(np.count_nonzero(row))
        return self.linear(x[used], row[used], float(row[-1]), roundings)

    def _element(self, op: Op, exact: bool, a: int, b: int = -1, c: int = -1) -> int:
        once = int(not exact)
        match op:
            case Op.ADD | Op.SUB:
                return self.linear([a, b], [1.0, 1.0 if op is Op.ADD else -1.0], roundings=once)
            case Op.MUL:
                return self._product(a, b, once)
            case Op.DIV if self.constants.get(b) and math.isfinite(1 / self.constants[b]):
                return self.linear([a], [1 / self.constants[b]], roundings=once)
            case Op.DIV:
                return self._product(a, self.unary(RECIPROCAL, b), once)
            case Op.MIN | Op.MAX:
                # Building on the constant, if there is one, keeps the range of a clip tight.
                a, b = (b, a) if a in self.constants else (a, b)
                side = 1.0 if op is Op.MAX else -1.0
                excess = self.unary(KINK, self.linear([a, b], [side, -side]))
                return self.linear([b, excess], [1.0, side])
            case Op.LESS | Op.LESS_EQUAL:
                return self.unary(STEP, self.linear([b, a], [1.0, -1.0]))
            case Op.WHERE:
                chosen = self.unary(STEP, self.linear([a], [1.0], -0.5))
                change = self._product(chosen, self.linear([b, c], [1.0, -1.0]), 0)
                return self.linear([c, change], [1.0, 1.0])
            case Op.NEG:
                return self.linear([a], [-1.0])
            case Op.ABS | Op.RELU:
                return self.unary(KINK, a, -1.0 if op is Op.ABS else 0.0)
            case Op.CAST:
                return self._rounded(a, once)
            case Op.SQRT:
                return self._rounded(self.unary(SQRT, a), once)
            case Op.EXP:
                return self._exp(a, exact)
            case Op.SIN | Op.COS:
                if not exact:
                    a = self.add(LINEAR, [a], [1.0], limit=functions.TRIG_LIMIT)
                angle = a if op is Op.SIN else self.linear([a], [1.0], math.pi / 2)
                return self._approximated(self.unary(SIN, angle), exact)
            case Op.TANH:
                return self._approximated(self.unary(TANH, a), exact)
            case Op.SIGMOID:
                half = self.unary(TANH, self.linear([a], [0.5]))
                error = 0.0 if exact else functions.ABSOLUTE_ERROR
                return self.add(LINEAR, [half], [0.5], 0.5, absolute=error)
            case _:
                raise ValueError(f"{op.name} is not an elementwise operation")

    def _product(self, a: int, b: int, roundings: int) -> int:
        a, b = (b, a) if a in self.constants else (a, b)
        if b in self.constants:
            return self.linear([a], [self.constants[b]], roundings=roundings)
        product = self.unary(SQUARE, a) if a == b else self.add(PRODUCT, [a, b], [1.0, 1.0])
        return self._rounded(product, roundings)

    def _rounded(self, x: int, roundings: int) -> int:
        return self.linear([x], [1.0], roundings=roundings) if roundings else x

    def _approximated(self, x: int, exact: bool) -> int:
        return x if exact else self.add(LINEAR, [x], [1.0], absolute=functions.ABSOLUTE_ERROR)

    def _exp(self, x: int, exact: bool) -> int:
        power = self.unary(EXP, x)
        if exact:
            return power
        errors = functions.EXP_RELATIVE_ERROR, functions.EXP_ABSOLUTE_ERROR
        return self.add(LINEAR, [power], [1.0], 0.0, *errors, math.exp(functions.EXP_LIMIT - 0.5))
