"""One property as a transition system in which failure is a state.

Only the cone of the property and of every constraint is kept. A last latch, `err`, remembers that
the bad signal rose, and a step is allowed if `err` is set or the constraints hold. So sets of
states mention only latches, and constraints bind up to the failing step and no further.
"""

from collections.abc import Iterable, Sequence

from safehold_offline.model.circuit_builder import CircuitBuilder, negate
from safehold_offline.model.circuits import Property, Trace, cone
from safehold_runtime.circuit import FALSE, Circuit, Latch

Cube = frozenset[int]  # the states that satisfy all of these solver literals, each of a latch
Union = frozenset[Cube]
Region = Sequence[Union]  # the states that lie in all of the unions


def solver_literal(literal: int) -> int:
    """Circuit variable v is solver variable v + 1, so solver variable 1 is false."""
    variable = (literal >> 1) + 1
    return -variable if literal & 1 else variable


def gate_clauses(gate: int, left: int, right: int) -> list[list[int]]:
    gate, left, right = solver_literal(gate), solver_literal(left), solver_literal(right)
    return [[-gate, left], [-gate, right], [gate, -left, -right]]


def in_order(cubes: Iterable[Cube]) -> list[Cube]:
    return sorted(cubes, key=sorted)


class System:
    def __init__(self, claim: Property) -> None:
        self._original = original = claim.circuit
        needed = cone(original, (claim.bad, *original.constraints))
        self._inputs = [i for i in range(original.inputs) if 1 + i in needed]
        self._latches = [
            i for i in range(len(original.latches)) if original.latch_literal(i) >> 1 in needed
        ]
        gates = CircuitBuilder()
        inputs, state = gates.fresh(original.inputs), gates.fresh(len(original.latches))
        (err,) = gates.fresh(1)
        ours = gates.copy(original, inputs, state)
        latches = {
            state[i]: Latch(ours[original.latches[i].next], original.latches[i].reset)
            for i in self._latches
        }
        latches[err] = Latch(gates.either(err, ours[claim.bad]))
        allowed = gates.either(err, gates.all(ours[one] for one in original.constraints))
        self.circuit = circuit = gates.finish(
            [inputs[i] for i in self._inputs], latches, constraints=[allowed]
        )

        self.variables = circuit.variables
        self.inputs = range(2, 2 + circuit.inputs)
        self.latches = range(self.inputs.stop, self.inputs.stop + len(circuit.latches))
        self.err = self.latches[-1]
        self.allowed = solver_literal(circuit.constraints[0])
        self.next: dict[int, int] = {}  # for each literal of a latch
        for variable, latch in zip(self.latches, circuit.latches, strict=True):
            self.next[variable] = solver_literal(latch.next)
            self.next[-variable] = -self.next[variable]
        self.reset = [
            variable if latch.reset else -variable
            for variable, latch in zip(self.latches, circuit.latches, strict=True)
            if latch.reset is not None
        ]
        self.off_reset = frozenset(-literal for literal in self.reset)
        self.clauses = [[-1]]
        for variable, pair in enumerate(circuit.gates, circuit.first_gate):
            self.clauses += gate_clauses(2 * variable, *pair)

    def meets_reset(self, cube: Iterable[int]) -> bool:
        return self.off_reset.isdisjoint(cube)

    def invariant(self, excluded: Iterable[Region]) -> Circuit:
        """The original circuit's invariant that says: in none of these regions."""
        gates = CircuitBuilder()
        state = gates.fresh(len(self._original.latches))
        kept = [*(state[index] for index in self._latches), FALSE]
        ours = dict(zip(self.latches, kept, strict=True))
        ours |= {-variable: negate(literal) for variable, literal in ours.items()}

        def inside(union: Union) -> int:
            cubes = (sorted(cube, key=abs) for cube in in_order(union))
            return gates.any(gates.all(ours[literal] for literal in cube) for cube in cubes)

        outside = negate(gates.any(gates.all(map(inside, region)) for region in excluded))
        return gates.finish(state, outputs=[outside])

    def trace(self, start: Sequence[bool], steps: Iterable[Sequence[bool]]) -> Trace:
        """A run of this system as one of the original circuit."""
        original = self._original
        state = dict(zip(self._latches, start[:-1], strict=True))
        given = (dict(zip(self._inputs, step, strict=True)) for step in steps)
        return Trace(
            tuple(state.get(i, bool(latch.reset)) for i, latch in enumerate(original.latches)),
            tuple(tuple(step.get(i, False) for i in range(original.inputs)) for step in given),
        )
