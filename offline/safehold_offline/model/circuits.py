"""Circuits as their users see them: named signals, properties and runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from safehold_runtime.circuit import Circuit


@dataclass(frozen=True)
class Field:
    """Neighbouring inputs or latches that hold one value, least significant bit first."""

    name: str
    bits: range
    values: Sequence[bool | int | str] = range(2)  # by code

    def decode(self, vector: Sequence[bool]) -> bool | int | str:
        """A code past the last value stands for the first."""
        code = sum(vector[bit] << place for place, bit in enumerate(self.bits))
        return self.values[code if code < len(self.values) else 0]


@dataclass(frozen=True)
class Legend:
    inputs: tuple[Field, ...]
    state: tuple[Field, ...]


@dataclass(frozen=True)
class Property:
    """No run from reset raises `bad` while the constraints hold, up to and in that step."""

    name: str
    circuit: Circuit
    bad: int  # a literal
    meaning: str = ""  # in the user's words


@dataclass(frozen=True)
class Design:
    """What a circuit file or a mode file says."""

    circuit: Circuit
    legend: Legend
    properties: tuple[Property, ...]  # their circuits have the same inputs and latches
    assumptions: tuple[str, ...] = ()  # a mode file's constraints, in the user's words
    liveness: tuple[str, ...] = ()  # the names of a circuit's justice properties, left unchecked

    is_mode_file: ClassVar[bool] = False


@dataclass(frozen=True)
class Trace:
    """A run: every latch at the start, and every input at each step."""

    start: tuple[bool, ...]
    inputs: tuple[tuple[bool, ...], ...]

    @property
    def depth(self) -> int:
        """The last step, counting from 0."""
        return len(self.inputs) - 1


def cone(circuit: Circuit, literals: Iterable[int]) -> set[int]:
    """The variables that can influence these literals, over any number of steps."""
    first_latch, first_gate = 1 + circuit.inputs, circuit.first_gate
    found: set[int] = set()
    waiting = list(literals)
    while waiting:
        variable = waiting.pop() >> 1
        if variable not in found:
            found.add(variable)
            if variable >= first_gate:
                waiting += circuit.gates[variable - first_gate]
            elif variable >= first_latch:
                waiting.append(circuit.latches[variable - first_latch].next)
    return found
