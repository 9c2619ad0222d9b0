"""Rewrites a graph as a list of scalar operations, of the few kinds that the engine can bound.

All float32 rounding ends up in LINEAR operations, as an error that may take any value within
`relative * (|bias| + sum of |weight * operand|) + absolute`.
"""

import math
from array import array
from collections.abc import Sequence
from functools import singledispatch
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from safehold_offline.model.obligation import Indices, Reals
from safehold_runtime import functions
from safehold_runtime.graph import Graph, Node, Op

OPCODES = 13
INPUT, LINEAR, RELU, PRODUCT, HEAVISIDE = range(5)
SQUARE, RECIPROCAL, SQRT, EXP, SIN, TANH, LOG, ERF = range(5, OPCODES)

UNDERFLOW = 2.0**-149
_FLOAT32_LIMIT = 1.7e38  # half the greatest float32, which leaves room for the rounding itself
_EXP_LIMIT = math.exp(functions.EXP_LIMIT - 0.5)
_LOG_LIMIT = -2 * math.log(2 * functions.LOG_LEAST)  # for a result's terms and its size together


def rounding_error(roundings: int) -> float:
    """Higham, Accuracy and Stability of Numerical Algorithms, section 3.1: any order will do."""
    worst = roundings * 2.0**-24
    return worst / (1 - worst) if worst < 0.25 else math.inf


class Operation(NamedTuple):
    opcode: int
    operands: Sequence[int] = ()
    weights: Sequence[float] = ()
    bias: float = 0.0  # of a RELU, its slope left of 0; right of 0 the slope is 1
    relative: float = 0.0
    absolute: float = 0.0
    limit: float = 1e60  # if its terms may reach this, it is treated as undefined


class Program(NamedTuple):
    """Operations as arrays, inputs first. Number `i` has terms `first[i]` to `first[i + 1]`."""

    opcode: Indices
    operand: Indices
    weight: Reals
    bias: Reals
    relative: Reals
    absolute: Reals
    limit: Reals
    first: Indices
    floor: Reals  # 0 for a result that is never negative, and else -inf
    of_value: Indices  # the operation for each of the graph's values, as in `Graph.offsets`
    inputs: int
    slack: float  # covers the engine's own rounding, relative to the size of an operation's terms


def lower_graph(graph: Graph) -> Program:
    out = Lowering()
    values = out.lower(graph, [out.add(Operation(INPUT)) for _ in range(graph.inputs)])
    return program_of(out, list(chain(*values)))


def program_of(out: "Lowering", of_value: list[int]) -> Program:
    opcode, operands, weights, *numbers = zip(*out.operations, strict=True)
    bias, relative, absolute, limit = np.array(numbers, np.float64)
    operand, sizes = _joined(operands, "i"), list(map(len, operands))
    # No sum in the engine has more terms than this. Each addition errs by 2**-53 at most, so the
    # slack is eight times what sums need. The constant covers single operations and libm.
    longest_sum = len(opcode) + max(sizes) + np.bincount(operand, minlength=1).max() + 256
    return Program(
        np.array(opcode, np.int32),
        operand,
        _joined(weights, "d"),
        *(bias, relative, absolute, limit),
        first=np.cumsum([0, *sizes], dtype=np.int32),
        floor=np.where(out.never_negative, 0.0, -np.inf),
        of_value=np.array(of_value, np.int32),
        inputs=opcode.count(INPUT),
        slack=float(longest_sum * 2.0**-50),
    )


def _joined(parts: Sequence[Sequence[Any]], kind: Literal["i", "d"]) -> NDArray[Any]:
    whole: array[Any] = array(kind)
    for part in parts:
        whole.extend(part)
    return np.frombuffer(whole, kind)


@singledispatch
def lower_node(node: Node, operands: list[list[int]], out: "Lowering") -> list[int]:
    """Add the node's operations, and return those that are its elements."""
    if node.op is Op.CONSTANT:
        numbers = {out.linear([], [], number): number for number in map(float, node.data)}
        out.constants |= numbers
        return list(numbers)
    if node.op is Op.GATHER:
        laid_out = list(chain(*operands)) if operands[1:] else operands[0]
        return [laid_out[position] for position in node.data.tolist()]
    if node.op is Op.DENSE:
        x = np.array(operands[0], np.int32)
        return [out.dense_row(x, row, node.exact) for row in node.data]
    return [out.element(node.op, node.exact, *one) for one in zip(*operands, strict=True)]


class Lowering:
    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self.never_negative: list[bool] = []
        self.constants: dict[int, float] = {}

    def lower(self, graph: Graph, inputs: list[int]) -> list[list[int]]:
        """The operations that are each node's elements."""
        values = [inputs]
        for node in graph.nodes[1:]:
            values.append(lower_node(node, [values[operand] for operand in node.operands], self))
        return values

    def add(self, new: Operation) -> int:
        self.operations.append(new)
        terms = zip(new.operands, new.weights, strict=True)
        # Rounding keeps signs. Knowing them exactly lets sqrt(x**2 + y**2) be defined at zero.
        self.never_negative.append(
            new.opcode in (RELU, HEAVISIDE, SQUARE, SQRT, EXP)
            or (
                new.opcode in (LINEAR, PRODUCT)
                and new.bias >= 0
                and new.absolute < functions.ABSOLUTE_ERROR
                and all(weight >= 0 and self.never_negative[x] for x, weight in terms)
            )
        )
        return len(self.operations) - 1

    def linear(
        self,
        operands: Sequence[int],
        weights: Sequence[float],
        bias: float = 0.0,
        roundings: int = 0,
    ) -> int:
        """A sum in which no term is rounded to float32 more than `roundings` times."""
        errors = rounding_error(roundings), roundings * UNDERFLOW, _FLOAT32_LIMIT
        return self.add(Operation(LINEAR, operands, weights, bias, *errors if roundings else ()))

    def unary(self, opcode: int, x: int, **numbers: float) -> int:
        return self.add(Operation(opcode, [x], [1.0], **numbers))

    def dense_row(self, x: Indices, row: Reals, exact: bool) -> int:
        # A zero weight times a finite number adds nothing, and rounds nothing.
        (used,) = row[:-1].nonzero()
        roundings = 0 if exact else int(np.count_nonzero(row))
        # Lists of Python's numbers would take five times the memory.
        terms = array("i", x[used].tobytes()), array("d", row[used].astype(np.float64).tobytes())
        return self.linear(*terms, float(row[-1]), roundings)

    def element(self, op: Op, exact: bool, a: int, b: int = -1, c: int = -1) -> int:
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
                excess = self.unary(RELU, self.linear([a, b], [side, -side]))
                return self.linear([b, excess], [1.0, side])
            case Op.LESS | Op.LESS_EQUAL:
                return self.unary(HEAVISIDE, self.linear([b, a], [1.0, -1.0]))
            case Op.WHERE:
                chosen = self.unary(HEAVISIDE, self.linear([a], [1.0], -0.5))
                change = self._product(chosen, self.linear([b, c], [1.0, -1.0]), 0)
                return self.linear([c, change], [1.0, 1.0])
            case Op.NEG:
                return self.linear([a], [-1.0])
            case Op.ABS | Op.RELU:
                return self.unary(RELU, a, bias=-1.0 if op is Op.ABS else 0.0)
            case Op.CAST:
                return self._rounded(a, once)
            case Op.SQRT:
                return self._rounded(self.unary(SQRT, a), once)
            case Op.EXP:
                errors = functions.EXP_RELATIVE_ERROR, functions.EXP_ABSOLUTE_ERROR, _EXP_LIMIT
                x = self.unary(EXP, a)
                return x if exact else self.add(Operation(LINEAR, [x], [1.0], 0.0, *errors))
            case Op.SIN | Op.COS:
                if not exact:
                    a = self.unary(LINEAR, a, limit=functions.TRIG_LIMIT)
                angle = a if op is Op.SIN else self.linear([a], [1.0], math.pi / 2)
                return self._approximated(self.unary(SIN, angle), exact)
            case Op.TANH:
                return self._approximated(self.unary(TANH, a), exact)
            case Op.LOG:
                errors = functions.LOG_RELATIVE_ERROR, functions.ABSOLUTE_ERROR, _LOG_LIMIT
                x = self.unary(LOG, a)
                return x if exact else self.add(Operation(LINEAR, [x], [1.0], 0.0, *errors))
            case Op.ERF:
                return self._approximated(self.unary(ERF, a), exact)
            case Op.SIGMOID:
                half = self.unary(TANH, self.linear([a], [0.5]))
                error = 0.0 if exact else functions.ABSOLUTE_ERROR
                return self.add(Operation(LINEAR, [half], [0.5], 0.5, absolute=error))
            case _:
                raise ValueError(f"{op.name} is not an elementwise operation")

    def _product(self, a: int, b: int, roundings: int) -> int:
        a, b = (b, a) if a in self.constants else (a, b)
        if b in self.constants:
            return self.linear([a], [self.constants[b]], roundings=roundings)
        if a == b:
            return self._rounded(self.unary(SQUARE, a), roundings)
        return self._rounded(self.add(Operation(PRODUCT, [a, b], [1.0, 1.0])), roundings)

    def _rounded(self, x: int, roundings: int) -> int:
        return self.linear([x], [1.0], roundings=roundings) if roundings else x

    def _approximated(self, x: int, exact: bool) -> int:
        return x if exact else self.unary(LINEAR, x, absolute=functions.ABSOLUTE_ERROR)
