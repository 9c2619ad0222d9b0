"""One property as a transition system in which failure is a state.

Only the cone of the property and of every constraint is kept, and one of each class of equivalent
latches. A last latch, `err`, remembers that the bad signal rose, and a step is allowed if `err` is
set or the constraints hold. So sets of states mention only latches, and constraints bind up to
the failing step and no further.
"""

from collections.abc import Iterable, Sequence

from safehold_offline.dar.engine.clauses import define, solver_literal
from safehold_offline.dar.engine.equivalences import Equivalences, find_equivalences, merged
from safehold_offline.dar.engine.states import Invariant, Limit, Pattern, States
from safehold_offline.model.circuit_builder import CircuitBuilder
from safehold_offline.model.circuits import Property, Trace, cone
from safehold_runtime.circuit import FALSE, TRUE, Circuit, Latch

Cube = frozenset[int]  # the states that satisfy all of these solver literals, each of a latch
Union = frozenset[Cube]
Region = Sequence[Union]  # the states that lie in all of the unions


def in_order(cubes: Iterable[Cube]) -> list[Cube]:
    return sorted(cubes, key=sorted)


def _cone_of_influence(
    circuit: Circuit, bad: int, equivalences: Equivalences, limits: Sequence[Limit] = ()
) -> tuple[Circuit, list[int], list[int]]:
    """The cone of `bad` and the constraints, with the indices of the inputs and latches in it."""
    gates = CircuitBuilder()
    inputs, state = gates.fresh(circuit.inputs), gates.fresh(len(circuit.latches))
    ours = gates.copy(circuit, inputs, merged(equivalences, circuit, state))
    latches = [Latch(ours[latch.next], latch.reset) for latch in circuit.latches]
    allowed = [ours[literal] for literal in circuit.constraints]
    allowed += [limit.literal(gates, state) for limit in limits]
    roots = [ours[bad]], [gates.all(allowed)]
    whole = gates.finish(inputs, dict(zip(state, latches, strict=True)), (), *roots)
    needed = cone(whole, (*whole.bad, *whole.constraints))
    kept_inputs = [i for i in range(whole.inputs) if whole.input_literal(i) >> 1 in needed]
    kept_latches = [i for i in range(len(state)) if whole.latch_literal(i) >> 1 in needed]
    part = gates.finish(
        [inputs[i] for i in kept_inputs], {state[i]: latches[i] for i in kept_latches}, (), *roots
    )
    return part, kept_inputs, kept_latches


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
        self._original, self._limits = claim.circuit, limits
        self._cone, cone_inputs, self._cone_latches = _cone_of_influence(
            claim.circuit, claim.bad, {}, limits
        )
        self._equivalences = find_equivalences(self._cone)
        reduced, inputs, latches = _cone_of_influence(
            self._cone, self._cone.bad[0], self._equivalences
        )
        self._inputs = [cone_inputs[i] for i in inputs]
        self._latches = [self._cone_latches[i] for i in latches]
        self.circuit = circuit = _with_err(reduced)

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
        index = {self._cone.latch_literal(i): one for i, one in enumerate(self._cone_latches)}
        unequal: list[Pattern] = []
        for latch, equal in self._equivalences.items():
            if equal in (FALSE, TRUE):
                unequal.append({index[latch]: equal == FALSE})
            else:
                opposite = bool(equal & 1)
                unequal += [
                    {index[equal & ~1]: on, index[latch]: on == opposite} for on in (False, True)
                ]
        states = [[unequal], *map(self.states, excluded)]
        return Invariant(len(self._original.latches), states, self._limits)

    def trace(self, start: Sequence[bool], steps: Iterable[Sequence[bool]]) -> Trace:
        """A run of this system as one of the original circuit."""
        original = self._original
        state = dict(zip(self._latches, start[:-1], strict=True))
        given = (dict(zip(self._inputs, step, strict=True)) for step in steps)
        return Trace(
            tuple(state.get(i, bool(latch.reset)) for i, latch in enumerate(original.latches)),
            tuple(tuple(step.get(i, False) for i in range(original.inputs)) for step in given),
        )
