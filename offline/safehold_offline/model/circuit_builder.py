"""Builds circuits gate by gate, folding constants and sharing equal gates."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

from safehold_runtime.circuit import FALSE, TRUE, Circuit, Latch


def negate(literal: int) -> int:
    return literal ^ 1


class CircuitBuilder:
    """Deals in literals of its own, which `finish` renumbers."""

    def __init__(self) -> None:
        self.operands: list[tuple[int, ...]] = [()]  # by variable; empty unless it is a gate
        self._gates: dict[tuple[int, int], int] = {}

    def fresh(self, count: int) -> list[int]:
        """Literals that are to become inputs or latches."""
        first = len(self.operands)
        self.operands += [()] * count
        return list(range(2 * first, 2 * (first + count), 2))

    def both(self, left: int, right: int) -> int:
        if left > right:
            left, right = right, left
        if left == FALSE or left == right ^ 1:
            return FALSE
        if left in (TRUE, right):
            return right
        pair = left, right
        if pair not in self._gates:
            self._gates[pair] = 2 * len(self.operands)
            self.operands.append(pair)
        return self._gates[pair]

    def either(self, left: int, right: int) -> int:
        return negate(self.both(negate(left), negate(right)))

    def all(self, literals: Iterable[int]) -> int:
        return reduce(self.both, literals, TRUE)

    def any(self, literals: Iterable[int]) -> int:
        return reduce(self.either, literals, FALSE)

    def choose(self, condition: int, then: int, otherwise: int) -> int:
        if then == otherwise:
            return then
        return self.either(self.both(condition, then), self.both(negate(condition), otherwise))

    def differ(self, left: int, right: int) -> int:
        return self.choose(left, negate(right), right)

    def copy(self, circuit: Circuit, inputs: Sequence[int], state: Sequence[int] = ()) -> list[int]:
        """Wire in a circuit's gates. Returns our literal for each of its literals."""
        if len(inputs) != circuit.inputs or len(state) != len(circuit.latches):
            raise ValueError("wrong number of latches or inputs")
        ours = [FALSE, TRUE]
        for literal in (*inputs, *state):
            ours += (literal, literal ^ 1)
        for left, right in circuit.gates:
            literal = self.both(ours[left], ours[right])
            ours += (literal, literal ^ 1)
        return ours

    def finish(
        self,
        inputs: Sequence[int],
        latches: Mapping[int, Latch] | None = None,
        outputs: Sequence[int] = (),
        bad: Sequence[int] = (),
        constraints: Sequence[int] = (),
    ) -> Circuit:
        """The circuit with these inputs and latches, in this order, less any unused gates."""
        latches = latches or {}
        roots = (*outputs, *bad, *constraints, *(latch.next for latch in latches.values()))
        used = {literal >> 1 for literal in roots}
        for variable in reversed(range(len(self.operands))):
            if variable in used:
                used.update(literal >> 1 for literal in self.operands[variable])
        gates = [variable for variable in sorted(used) if self.operands[variable]]
        order = (0, *(literal >> 1 for literal in (*inputs, *latches)), *gates)
        number = {variable: position for position, variable in enumerate(order)}

        def renamed(literal: int) -> int:
            return 2 * number[literal >> 1] + (literal & 1)

        pairs = (self.operands[variable] for variable in gates)
        return Circuit(
            len(inputs),
            tuple(Latch(renamed(latch.next), latch.reset) for latch in latches.values()),
            tuple((renamed(left), renamed(right)) for left, right in pairs),
            tuple(map(renamed, outputs)),
            tuple(map(renamed, bad)),
            tuple(map(renamed, constraints)),
        )
