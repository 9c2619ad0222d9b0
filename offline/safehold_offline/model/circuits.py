"""Circuits as their users see them: named signals, properties and runs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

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
class Probe:
    """Something that the author of a mode file must have meant to be possible."""

    kind: Literal["mode", "transition", "premise"]
    subject: str  # the mode's name, the transition's number, or the property's name
    happens: Property  # broken by just the runs in which it happens; its meaning is the warning


@dataclass(frozen=True)
class Arrow:
    """A transition, as its author wrote it."""

    sources: tuple[str, ...]  # empty: any mode
    target: str
    label: str


@dataclass(frozen=True)
class Design:
    """What a circuit file or a mode file says."""

    circuit: Circuit
    legend: Legend
    properties: tuple[Property, ...]  # their circuits have the same inputs and latches
    # Only a mode file has these, and no proof depends on them.
    arrows: tuple[Arrow, ...] = ()
    probes: tuple[Probe, ...] = ()
    assumptions: tuple[str, ...] = ()  # the circuit's constraints, in the user's words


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


def to_aiger(circuit: Circuit, binary: bool = False, symbols: Iterable[str] = ()) -> bytes:
    """As AIGER 1.9. A symbol is a line such as "i0 start"."""
    roots = circuit.outputs, circuit.bad, circuit.constraints
    counts = [circuit.variables - 1, circuit.inputs, len(circuit.latches)]
    counts += [len(circuit.outputs), len(circuit.gates)]
    if circuit.bad or circuit.constraints:
        counts += [len(circuit.bad), len(circuit.constraints)]
    rows: list[Sequence[object]] = [("aig" if binary else "aag", *counts)]
    if not binary:
        rows += [(circuit.input_literal(index),) for index in range(circuit.inputs)]
    for index, latch in enumerate(circuit.latches):
        literal = circuit.latch_literal(index)
        row = literal, latch.next, literal if latch.reset is None else int(latch.reset)
        rows.append(row[1:] if binary else row)
    rows += [(literal,) for section in roots for literal in section]
    packed = bytearray()
    for number, pair in enumerate(circuit.gates, circuit.first_gate):
        if binary:
            packed.extend(_seven_bits_a_byte(2 * number - max(pair)))
            packed.extend(_seven_bits_a_byte(max(pair) - min(pair)))
        else:
            rows.append((2 * number, *pair))
    text = "".join(" ".join(map(str, row)) + "\n" for row in rows)
    return text.encode() + packed + "".join(f"{line}\n" for line in symbols).encode()


def _seven_bits_a_byte(number: int) -> Iterator[int]:
    while number >= 0x80:
        yield 0x80 | number & 0x7F
        number >>= 7
    yield number
