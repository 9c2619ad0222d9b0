"""Reads AIGER 1.9, ASCII or binary. Of liveness properties, only the names are kept."""

import io
import re
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from safehold_offline.model.circuits import Design, Field, Legend, Property
from safehold_offline.read.sources import Source
from safehold_runtime.circuit import Circuit, Latch
from safehold_runtime.console import printable
from safehold_runtime.errors import InputError

MAX_AIGER_BYTES = 64 << 20
MAX_SIGNALS = 2_000_000  # inputs, latches, gates, outputs, properties and constraints together
_MAX_LINE_BYTES = 4096
_AGAIN = "Export or copy the circuit again."


def read_aiger(source: Source) -> Design:
    """The outputs are the properties of a file that has no others."""
    parser = _Parser(source.read(MAX_AIGER_BYTES), source.path)
    read = parser.circuit()
    symbols = parser.symbols(read)
    if parser.justice and not read.bad:
        remedy = "State them as safety properties, such as a response within a bound."
        raise InputError(source.path, "has only liveness properties, which are not checked", remedy)
    kind, bad = ("b", read.bad) if read.bad else ("o", read.outputs)
    circuit = Circuit(read.inputs, read.latches, read.gates, (), bad, read.constraints)

    def names(letter: str, count: int) -> list[str]:
        return [symbols.get(f"{letter}{index}", f"{letter}{index}") for index in range(count)]

    def fields(letter: str, count: int) -> tuple[Field, ...]:
        return tuple(Field(name, range(i, i + 1)) for i, name in enumerate(names(letter, count)))

    legend = Legend(fields("i", circuit.inputs), fields("l", len(circuit.latches)))
    named = zip(names(kind, len(bad)), bad, strict=True)
    properties = tuple(Property(name, circuit, one) for name, one in named)
    return Design(circuit, legend, properties, liveness=tuple(names("j", parser.justice)))


def parse_aiger(data: bytes, path: Path) -> Circuit:
    parser = _Parser(data, path)
    circuit = parser.circuit()
    parser.symbols(circuit)
    if parser.justice or parser.fairness:
        raise InputError(path, "has liveness (justice or fairness), which it cannot have", _AGAIN)
    return circuit


class _Parser:
    def __init__(self, data: bytes, path: Path) -> None:
        self._stream = io.BytesIO(data.removeprefix(b"\xef\xbb\xbf"))
        self._size, self._path = len(data), path
        self._line = 0
        self._ended = True  # the last line read has its line end
        self._highest = 0  # literal
        self.justice = self.fairness = 0  # how many

    def circuit(self) -> Circuit:
        binary, (_, inputs, latches, outputs, gates, bad, constraints) = self._header()
        if binary:
            input_literals: Sequence[int] = range(2, 2 * inputs + 2, 2)
            first = 2 * (1 + inputs)
            latch_rows = [[first + 2 * i, *self._row("latch", 1, 2)] for i in range(latches)]
        else:
            input_literals = self._literals("input", inputs)
            latch_rows = [self._row("latch", 2, 3) for _ in range(latches)]
        roots = [
            self._literals("output", outputs),
            self._literals("property", bad),
            self._literals("constraint", constraints),
        ]
        sizes = [self._numbers(self._words(), "justice", 1, 1)[0] for _ in range(self.justice)]
        self._literals("liveness", sum(sizes) + self.fairness)  # no safety property depends on them
        leaves = [*input_literals, *(row[0] for row in latch_rows)]
        if binary:
            pairs = self._binary_gates(1 + inputs + latches, gates)
            number = {variable: variable for variable in range(1 + len(leaves) + gates)}
        else:
            rows = [self._row("gate", 3, 3) for _ in range(gates)]
            number, pairs = self._in_order(leaves, rows)

        def renamed(literal: int) -> int:
            if literal >> 1 not in number:
                raise InputError(self._path, f"uses literal {literal} but never defines it", _AGAIN)
            return 2 * number[literal >> 1] + (literal & 1)

        return Circuit(
            inputs,
            tuple(Latch(renamed(row[1]), self._reset(row)) for row in latch_rows),
            tuple(pairs if binary else ((renamed(one), renamed(other)) for one, other in pairs)),
            *(tuple(map(renamed, section)) for section in roots),
        )

    def symbols(self, circuit: Circuit) -> dict[str, str]:
        """Names by position, such as "i0". This reads the rest of the file."""
        counts = {"i": circuit.inputs, "l": len(circuit.latches), "o": len(circuit.outputs)}
        counts |= {"b": len(circuit.bad), "c": len(circuit.constraints)}
        counts |= {"j": self.justice, "f": self.fairness}
        names = {}
        for raw in self._stream:
            line = raw.decode(errors="backslashreplace").strip()
            found = re.fullmatch(r"([ilobcjf])([0-9]{1,9})(?:\s+(.*))?", line)
            if found and int(found[2]) < counts[found[1]]:
                if found[3]:
                    names[f"{found[1]}{int(found[2])}"] = printable(found[3][:200])
            elif not found and line.startswith("c"):  # the comments, where ABC puts binary data
                break
            elif line:
                problem = f"has {line[:40]!r} after its gates, which the header does not allow for"
                raise InputError(self._path, problem, _AGAIN)
        return names

    def _header(self) -> tuple[bool, list[int]]:
        words = self._words()
        if words[:1] not in ([b"aag"], [b"aig"]):
            remedy = "Give an uncompressed AIGER file, or a mode file whose name ends in .toml."
            raise InputError(self._path, "does not start with 'aag' or 'aig'", remedy)
        counts = [*self._numbers(words[1:], "header", 5, 9), 0, 0, 0, 0][:9]
        variables, inputs, latches, _, gates, _, _, self.justice, self.fairness = counts
        if sum(counts[1:]) > MAX_SIGNALS:
            problem = f"the header claims {sum(counts[1:]):,} signals; the limit is {MAX_SIGNALS:,}"
            raise self._error(problem, "Cut the circuit down to what its properties need.")
        binary = words[0] == b"aig"
        defined = inputs + latches + gates
        if variables < defined or (binary and variables > defined):
            raise self._error("the header's first number does not fit its other counts")
        if 2 * (sum(counts[1:]) - inputs) > self._size:
            raise self._error("the file is cut short: it cannot hold what its header claims")
        self._highest = 2 * variables + 1
        return binary, counts[:7]

    def _words(self) -> list[bytes]:
        """The next line that is not empty."""
        while line := self._stream.readline(_MAX_LINE_BYTES):
            self._line += 1
            self._ended = line[-1:].isspace()
            if len(line) == _MAX_LINE_BYTES and self._line > 1:
                raise self._error("this line is too long")
            if words := line.split():
                return words
        raise InputError(self._path, "is cut short" if self._line else "is empty", _AGAIN)

    def _numbers(self, words: list[bytes], what: str, fewest: int, most: int) -> list[int]:
        if not fewest <= len(words) <= most or not all(w.isdigit() and len(w) < 19 for w in words):
            count = str(most) if fewest == most else f"{fewest} to {most}"
            raise self._error(f"the {what} line here needs {count} whole number(s)")
        return list(map(int, words))

    def _row(self, what: str, fewest: int, most: int) -> list[int]:
        row = self._numbers(self._words(), what, fewest, most)
        if max(row) > self._highest:
            raise self._error(f"literal {max(row)} is beyond the header's last variable")
        if not self._ended and 0 < 10 * row[-1] <= self._highest:
            problem = "this line has no end, so its last number may be cut short"
            raise self._error(problem, "If the file is whole, add a line end.")
        return row

    def _literals(self, what: str, count: int) -> list[int]:
        return [self._row(what, 1, 1)[0] for _ in range(count)]

    def _reset(self, row: list[int]) -> bool | None:
        literal, _, reset = (*row, 0)[:3]
        if reset not in (0, 1, literal):
            remedy = "A latch resets to 0, to 1, or to its own literal for either."
            raise InputError(self._path, f"resets latch {literal} to literal {reset}", remedy)
        return None if reset == literal else reset == 1

    def _binary_gates(self, first: int, count: int) -> list[tuple[int, int]]:
        pairs = []
        for variable in range(first, first + count):
            left = 2 * variable - self._difference()
            right = left - self._difference()
            if left == 2 * variable or right < 0:
                raise InputError(self._path, f"has a damaged gate, {2 * variable}", _AGAIN)
            pairs.append((left, right))
        return pairs

    def _difference(self) -> int:
        """Seven bits a byte, lowest first; the top bit says that more follow."""
        value = 0
        for shift in range(0, 35, 7):
            byte = self._stream.read(1)
            if not byte:
                raise InputError(self._path, "is cut short among its gates", _AGAIN)
            value |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                return value
        raise InputError(self._path, "has a damaged gate", _AGAIN)

    def _in_order(
        self, leaves: list[int], rows: list[list[int]]
    ) -> tuple[dict[int, int], list[tuple[int, int]]]:
        """A new number for each variable, and the gates, each after those that it reads."""
        defined = {0}
        for literal in (*leaves, *(row[0] for row in rows)):
            if literal & 1 or literal >> 1 in defined:
                problem = f"defines literal {literal}, which is odd, constant or already defined"
                raise InputError(self._path, problem, _AGAIN)
            defined.add(literal >> 1)
        gates = {literal >> 1: (left, right) for literal, left, right in rows}
        order = sorted(gates)
        if any(max(pair) >> 1 >= variable for variable, pair in gates.items()):
            reads = {
                v: [one >> 1 for one in pair if one >> 1 in gates] for v, pair in gates.items()
            }
            try:
                order = list(TopologicalSorter(reads).static_order())
            except CycleError as error:
                problem = f"is cyclic: gate {2 * error.args[1][0]} depends on itself"
                raise InputError(self._path, problem, "Break the loop with a latch.") from error
        variables = (0, *(literal >> 1 for literal in leaves), *order)
        return {old: new for new, old in enumerate(variables)}, [gates[one] for one in order]

    def _error(self, problem: str, remedy: str = _AGAIN) -> InputError:
        return InputError(self._path, problem, remedy, f"line {self._line}")
