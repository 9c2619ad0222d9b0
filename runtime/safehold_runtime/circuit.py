"""And-inverter circuits, numbered as in binary AIGER.

Variable 0 is the constant false; then come the inputs, the latches and the gates. A literal is
twice its variable, plus one if it is negated.
"""

from collections.abc import Sequence
from dataclasses import dataclass

FALSE = 0
TRUE = 1


@dataclass(frozen=True)
class Latch:
    next: int
    reset: bool | None = False  # None: it may start at either value


@dataclass(frozen=True)
class Circuit:
    """Raises ValueError unless every literal exists and each gate reads only earlier variables."""

    inputs: int
    latches: tuple[Latch, ...] = ()
    gates: tuple[tuple[int, int], ...] = ()
    outputs: tuple[int, ...] = ()
    bad: tuple[int, ...] = ()
    constraints: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        for variable, (left, right) in enumerate(self.gates, self.first_gate):
            if not (0 <= left < 2 * variable and 0 <= right < 2 * variable):
                raise ValueError(f"gate {2 * variable} reads a signal that is not defined yet")
        roots = (*self.outputs, *self.bad, *self.constraints, *(one.next for one in self.latches))
        if self.inputs < 0 or not all(0 <= literal < 2 * self.variables for literal in roots):
            raise ValueError("the circuit names a signal that it does not have")

    @property
    def first_gate(self) -> int:
        return 1 + self.inputs + len(self.latches)

    @property
    def variables(self) -> int:
        return self.first_gate + len(self.gates)

    def input_literal(self, index: int) -> int:
        return 2 * (1 + index)

    def latch_literal(self, index: int) -> int:
        return 2 * (1 + self.inputs + index)

    def settle(self, state: Sequence[bool], inputs: Sequence[bool]) -> list[bool]:
        """The value of every literal, indexed by literal."""
        if len(state) != len(self.latches) or len(inputs) != self.inputs:
            raise ValueError("wrong number of latches or inputs")
        values = [False, True]
        for value in (*inputs, *state):
            values += (value, not value)
        for left, right in self.gates:
            value = values[left] and values[right]
            values += (value, not value)
        return values

    def step(self, state: Sequence[bool], inputs: Sequence[bool]) -> tuple[bool, ...]:
        values = self.settle(state, inputs)
        return tuple(values[latch.next] for latch in self.latches)
