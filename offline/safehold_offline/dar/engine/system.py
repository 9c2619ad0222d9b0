"""One property as a transition system in which failure is a state.

The circuit is simplified first. A last latch, `err`, remembers that the bad signal rose, and a step
is allowed if `err` is set or the constraints hold. So sets of states mention only latches, and
constraints bind up to the failing step and no further.
"""

from collections.abc import Iterable, Sequence

from safehold_offline.dar.engine.clauses import define, solver_literal
from safehold_offline.dar.engine.simplify import simplify
from safehold_offline.dar.engine.states import (
    Cube,
    Invariant,
    Limit,
    Pattern,
    Region,
    States,
    in_order,
)
from safehold_offline.model.circuit_builder import CircuitBuilder
from safehold_offline.model.circuits import Property, Trace
from safehold_runtime.circuit import Circuit, Latch


def _with_err(circuit: Circuit) -> Circuit:
    gates = CircuitBuilder()
    inputs, state = gates.fresh(circuit.inputs), gates.fresh(len(circuit.latches))
    (err,) = gates.fresh(1)
    ours = gates.copy(circuit, inputs, state)
    latches = {
        literal: Latch(ours[latch.next], latch.reset)
        for literal, latch in zip(state, circuit.latches, strict=True)
    }
    latches[err] = Latch(gates.either(err, ours[circuit.bad[0]]))
    allowed = gates.either(err, ours[circuit.constraints[0]])
    return gates.finish(inputs, latches, constraints=[allowed])


class System:
    def __init__(self, claim: Property, limits: tuple[Limit, ...] = ()) -> None:
        """The limits must be inductive: they are taken as further constraints."""
        self.original, self._limits = claim.circuit, limits
        self._part = simplify(claim, limits)
        self._inputs, self._latches = self._part.inputs, self._part.latches
        self.circuit = circuit = _with_err(self._part.circuit)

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
        self.gates = define(circuit, (*circuit.constraints, *(one.next for one in circuit.latches)))

    def meets_reset(self, cube: Iterable[int]) -> bool:
        return self.off_reset.isdisjoint(cube)

    def states(self, region: Region) -> States:
        """The region where `err` is not set, in the original circuit's latches."""
        first = self.latches.start

        def pattern(cube: Cube) -> Pattern:
            literals = sorted(cube - {-self.err}, key=abs)
            return {self._latches[abs(literal) - first]: literal > 0 for literal in literals}

        return [
            [pattern(one) for one in in_order(union) if self.err not in one] for union in region
        ]

    def invariant(self, excluded: Iterable[Region]) -> Invariant:
        """The original circuit's invariant: equivalent latches agree, and none of these holds."""
        states = [[list(self._part.unequal)], *map(self.states, excluded)]
        return Invariant(len(self.original.latches), states, self._limits)

    def trace(self, start: Sequence[bool], steps: Iterable[Sequence[bool]]) -> Trace:
        """A run of this system as one of the original circuit."""
        original = self.original
        state = dict(zip(self._latches, start[:-1], strict=True))
        given = (dict(zip(self._inputs, step, strict=True)) for step in steps)
        return Trace(
            tuple(state.get(i, bool(latch.reset)) for i, latch in enumerate(original.latches)),
            tuple(tuple(step.get(i, False) for i in range(original.inputs)) for step in given),
        )
