"""A circuit's gates as few clauses over few variables.

Each gate starts as Tseitin's three clauses. One is then resolved into the gates that read it
wherever that adds no clause (Eén and Biere's variable elimination). Unlike a solver's own
preprocessing, this leaves every variable defined by earlier ones, so a cone can be loaded alone.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from safehold_offline.model.circuit_builder import CircuitBuilder
from safehold_runtime.circuit import Circuit

_MOST_READERS = 6
_LONGEST_CLAUSE = 24
_MOST_CLAUSES = 40

_Clauses = list[frozenset[int]]


@dataclass(frozen=True)
class Definition:
    reads: tuple[int, ...]  # variables
    clauses: Sequence[Sequence[int]]


def solver_literal(literal: int) -> int:
    """Circuit variable v is solver variable v + 1, so solver variable 1 is false."""
    variable = (literal >> 1) + 1
    return -variable if literal & 1 else variable


def gate_clauses(gate: int, left: int, right: int) -> list[list[int]]:
    gate, left, right = solver_literal(gate), solver_literal(left), solver_literal(right)
    return [[-gate, left], [-gate, right], [gate, -left, -right]]


class GrowingDefinitions(dict[int, Definition]):
    """Of the gates of a circuit that is still being built."""

    def __init__(self, gates: CircuitBuilder) -> None:
        self._gates = gates

    def __missing__(self, variable: int) -> Definition:
        operands = self._gates.operands[variable - 1]
        reads = tuple(abs(solver_literal(literal)) for literal in operands)
        self[variable] = Definition(reads, gate_clauses(2 * (variable - 1), *operands))
        return self[variable]


def define(circuit: Circuit, wanted: Iterable[int]) -> dict[int, Definition]:
    """By solver variable, for the gates among these circuit literals and what they need."""
    kept = {abs(solver_literal(literal)) for literal in wanted}
    clauses: dict[int, _Clauses] = {}
    readers: defaultdict[int, set[int]] = defaultdict(set)
    for variable, pair in enumerate(circuit.gates, circuit.first_gate):
        own = map(frozenset, gate_clauses(2 * variable, *pair))
        # `x and not x` gives a tautology, from which resolution would not remove x.
        clauses[variable + 1] = [one for one in own if len(set(map(abs, one))) == len(one)]
        for literal in pair:
            readers[(literal >> 1) + 1].add(variable + 1)

    # Gates with one reader go first: they make up the multiplexers and wide gates.
    for most_readers in (1, _MOST_READERS):
        for gate in list(clauses):
            if gate in kept or len(readers[gate]) > most_readers:
                continue
            if (merged := _merged(gate, clauses, readers[gate])) is not None:
                for variable in _reads(gate, clauses.pop(gate)):
                    readers[variable].discard(gate)
                    readers[variable].update(merged)
                clauses |= merged
    return {
        gate: Definition(_reads(gate, own), tuple(tuple(sorted(clause)) for clause in own))
        for gate, own in clauses.items()
    }


def _reads(gate: int, clauses: _Clauses) -> tuple[int, ...]:
    return tuple(sorted(set(map(abs, frozenset().union(*clauses))) - {gate}))


def _merged(
    gate: int, clauses: dict[int, _Clauses], readers: set[int]
) -> dict[int, _Clauses] | None:
    """Each reader's clauses without this gate, unless they would be more than before."""
    own = clauses[gate]
    rests = {sign: [one - {-sign} for one in own if -sign in one] for sign in (gate, -gate)}
    room, merged = len(own), {}
    for reader in readers & clauses.keys():
        result: _Clauses = []
        resolvents = []
        for clause in clauses[reader]:
            if gate not in clause and -gate not in clause:
                result.append(clause)
                continue
            sign = gate if gate in clause else -gate
            remainder = clause - {sign}
            opposed = {-literal for literal in remainder}
            resolvents += [remainder | rest for rest in rests[sign] if opposed.isdisjoint(rest)]
        if len(result) + len(resolvents) > _MOST_CLAUSES:
            return None
        for clause in sorted(resolvents, key=len):
            if len(clause) > _LONGEST_CLAUSE:
                return None
            if not any(map(clause.issuperset, result)):
                result.append(clause)
        room -= len(result) - len(clauses[reader])
        if room < 0:
            return None
        merged[reader] = result
    return merged
