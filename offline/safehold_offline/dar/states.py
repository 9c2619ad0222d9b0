"""Sets of the original circuit's states, in a form that can be both checked and put in words."""

from dataclasses import dataclass

from safehold_offline.model.circuit_builder import CircuitBuilder, negate
from safehold_runtime.circuit import Circuit

Pattern = dict[int, bool]  # values of some latches, by index
States = list[list[Pattern]]  # those that match a pattern of every list


@dataclass(frozen=True)
class Invariant:
    latches: int
    excluded: list[States]  # it holds in every other state

    def circuit(self) -> Circuit:
        """As the checker takes it."""
        gates = CircuitBuilder()
        state = gates.fresh(self.latches)

        def matches(pattern: Pattern) -> int:
            return gates.all(state[i] if on else negate(state[i]) for i, on in pattern.items())

        broken = gates.any(
            gates.all(gates.any(map(matches, patterns)) for patterns in states)
            for states in self.excluded
        )
        return gates.finish(state, outputs=[negate(broken)])
