"""Sets of states: as solvers hold them, and as the checker and the user are given them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from safehold_offline.model.circuit_builder import CircuitBuilder, negate
from safehold_offline.model.circuit_numbers import Number, add, less, subtract
from safehold_runtime.circuit import Circuit

Pattern = dict[int, bool]  # values of some of the original circuit's latches, by index
States = list[list[Pattern]]  # those that match a pattern of every list

Cube = frozenset[int]  # the states that satisfy all of these solver literals, each of a latch
Union = frozenset[Cube]
Region = Sequence[Union]  # the states that lie in all of the unions


def in_order(cubes: Iterable[Cube]) -> list[Cube]:
    return sorted(cubes, key=sorted)


@dataclass(frozen=True)
class Limit:
    """Where some latches have these values, a sum of counters is at most so much."""

    guard: tuple[tuple[int, bool], ...]
    parts: tuple[tuple[int, range], ...]  # 1 or -1, and a counter's latches
    most: int

    def literal(self, gates: CircuitBuilder, state: Sequence[int]) -> int:
        total = Number.constant(0)
        for sign, counter in self.parts:
            value = Number.unsigned([state[bit] for bit in counter])
            total = (add if sign > 0 else subtract)(gates, total, value)
        over = less(gates, Number.constant(self.most), total)
        return negate(gates.both(_matches(gates, state, dict(self.guard)), over))


@dataclass(frozen=True)
class Invariant:
    latches: int
    excluded: list[States]  # it holds in every other state that keeps the limits
    limits: tuple[Limit, ...] = ()
    depth: int = 0  # the k of k-induction: it excludes a failure only after so many good steps

    def circuit(self) -> Circuit:
        """As the checker takes it."""
        gates = CircuitBuilder()
        state = gates.fresh(self.latches)
        matches = partial(_matches, gates, state)
        broken = gates.any(
            gates.all(gates.any(map(matches, patterns)) for patterns in states)
            for states in self.excluded
        )
        kept = gates.all(limit.literal(gates, state) for limit in self.limits)
        return gates.finish(state, outputs=[gates.both(negate(broken), kept)])


def _matches(gates: CircuitBuilder, state: Sequence[int], pattern: Pattern) -> int:
    return gates.all(state[i] if on else negate(state[i]) for i, on in pattern.items())
