"""Writes a circuit as AIGER."""

from collections.abc import Iterable, Iterator, Sequence

from safehold_runtime.circuit import Circuit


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
