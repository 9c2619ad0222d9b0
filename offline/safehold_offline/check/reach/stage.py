"""A stage is a program that takes one zonotope to the next: a controller, or a plant's substep."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from safehold_offline.check.engine.program import (
    INPUT,
    OPCODES,
    Lowering,
    Operation,
    Program,
    program_of,
)
from safehold_offline.model.obligation import Flags, Indices
from safehold_offline.model.verdict import TooLarge
from safehold_runtime.graph import Graph, Op

# The first operand, which is known to be the greater, or the lesser, of the other two.
GREATER, LESSER = OPCODES, OPCODES + 1
_MAX_OPERATIONS = 500_000


class Stage(NamedTuple):
    program: Program  # its first inputs are the zonotope's, and the others are drawn from ranges
    carried: Indices  # the operations that make the next zonotope
    watched: Indices  # those whose ranges are wanted
    shared: Flags  # by operation: more than one reads it. Soundness does not depend on this


class StageBuilder(Lowering):
    """Makes each exact function of the same operands once, so that its uses stay correlated."""

    def __init__(self) -> None:
        super().__init__()
        self._made: dict[tuple[int, ...], int] = {}

    def add(self, new: Operation) -> int:
        if len(self.operations) >= _MAX_OPERATIONS:
            raise TooLarge("the controller or the plant is too large for reachable sets")
        return super().add(new)

    def inputs(self, *counts: int) -> list[list[int]]:
        return [[self.add(Operation(INPUT)) for _ in range(count)] for count in counts]

    def embed(self, graph: Graph, *inputs: Sequence[int]) -> list[int]:
        if len(given := list(chain(*inputs))) != graph.inputs:
            raise ValueError(f"the graph takes {graph.inputs} inputs, not {len(given)}")
        return self.lower(graph, given)[-1]

    def element(self, op: Op, exact: bool, a: int, b: int = -1, c: int = -1) -> int:
        if exact and (op, a, b, c) in self._made:
            return self._made[op, a, b, c]
        result = super().element(op, exact, a, b, c)
        if op in (Op.MAX, Op.MIN):
            # Lines alone could not show that the greater of two negative numbers is negative.
            opcode, signed = GREATER if op is Op.MAX else LESSER, self.never_negative[result]
            result = self.add(Operation(opcode, [result, a, b], [1.0, 0.0, 0.0]))
            self.never_negative[result] = signed
        if exact:
            self._made[op, a, b, c] = result
        return result

    def finish(self, carried: Sequence[int], watched: Sequence[int] = ()) -> Stage:
        program = program_of(self, [])
        reads = np.array([*program.operand[program.weight != 0], *carried], np.int64)
        shared = np.bincount(reads, minlength=len(program.opcode)) > 1
        return Stage(program, np.array(carried, np.int32), np.array(watched, np.int32), shared)
