"""Checks an inductive invariant on the original circuit.

An invariant is a circuit with one input for each latch, no latches and one output. It proves a
property by k-induction, where k is its depth and mostly 0, if these obligations hold:

    reset:  it holds in every reset state
    step:   where it and the constraints hold, it holds after the step
    base:   no run from reset that keeps the constraints is bad in its first k steps
    safe:   where it and the constraints hold for k + 1 steps, and the first k are not bad, nor
            is the last
"""

from collections.abc import Sequence

from pysat.solvers import Cadical153, pysolvers

from safehold_offline.model.circuits import Property
from safehold_offline.model.verdict import Damaged, Mismatched, NotShown, Proved, TooLarge
from safehold_runtime.circuit import Circuit

_MOST_SIGNALS_UNROLLED = 2_000_000


def check_property(claim: Property, invariant: Circuit, depth: int = 0) -> Proved[Circuit]:
    check_invariant(claim, invariant, depth)
    if claim.circuit.constraints and not can_start(claim.circuit):
        raise NotShown("no input meets the assumptions, so the property says nothing")
    return Proved(invariant)


def check_invariant(claim: Property, invariant: Circuit, depth: int = 0) -> None:
    circuit = claim.circuit
    if invariant.inputs != len(circuit.latches):
        raise Mismatched("the invariant is for a circuit with another number of latches")
    if invariant.latches or invariant.bad or invariant.constraints or len(invariant.outputs) != 1:
        raise Damaged("an invariant has one output, and no latches, properties or constraints")
    if not 0 <= depth * (circuit.variables + invariant.variables) <= _MOST_SIGNALS_UNROLLED:
        raise TooLarge(f"the circuit is too large for induction over {depth} steps")
    with Cadical153() as solver:
        formula = _Formula(solver)
        state = [formula.fresh() for _ in circuit.latches]
        reset = _at_reset(circuit, state)
        holds = formula.encode(invariant, state)[invariant.outputs[0]]
        if formula.satisfiable([*reset, -holds]):
            raise NotShown("the invariant does not hold at reset")
        so_far: list[int] = []  # only assumed, since a later step must not bind an earlier one
        for step in range(depth + 1):
            inputs = [formula.fresh() for _ in range(circuit.inputs)]
            signal = formula.encode(circuit, inputs + state)
            so_far += [holds, *(signal[literal] for literal in circuit.constraints)]
            state = [signal[latch.next] for latch in circuit.latches]
            holds = formula.encode(invariant, state)[invariant.outputs[0]]
            if step == 0 and formula.satisfiable([*so_far, -holds]):
                raise NotShown("the invariant is not kept by every step")
            if step < depth and formula.satisfiable([*reset, *so_far, signal[claim.bad]]):
                raise NotShown(f"a run violates {claim.name} in step {step}")
            if step == depth and formula.satisfiable([*so_far, signal[claim.bad]]):
                raise NotShown(f"the invariant does not rule out a violation of {claim.name}")
            so_far.append(-signal[claim.bad])


def can_start(circuit: Circuit) -> bool:
    """Whether some input meets the constraints at reset. If not, every property is vacuous."""
    with Cadical153() as solver:
        formula = _Formula(solver)
        leaves = [formula.fresh() for _ in range(circuit.inputs + len(circuit.latches))]
        signal = formula.encode(circuit, leaves)
        allowed = [signal[literal] for literal in circuit.constraints]
        return formula.satisfiable([*_at_reset(circuit, leaves[circuit.inputs :]), *allowed])


def _at_reset(circuit: Circuit, state: Sequence[int]) -> list[int]:
    return [
        variable if latch.reset else -variable
        for variable, latch in zip(state, circuit.latches, strict=True)
        if latch.reset is not None
    ]


class _Formula:
    """Gates as clauses. The solver's variable 1 is true."""

    def __init__(self, solver: Cadical153) -> None:
        self._solver = solver
        self._variables = 1
        solver.add_clause([1])

    def fresh(self) -> int:
        self._variables += 1
        return self._variables

    def encode(self, circuit: Circuit, leaves: Sequence[int]) -> list[int]:
        """The solver's literal for each of the circuit's, given those of inputs and latches."""
        signal = [-1, 1]
        for leaf in leaves:
            signal += (leaf, -leaf)
        for left, right in circuit.gates:
            gate = self.fresh()
            self._solver.add_clause([-gate, signal[left]])
            self._solver.add_clause([-gate, signal[right]])
            self._solver.add_clause([gate, -signal[left], -signal[right]])
            signal += (gate, -gate)
        return signal

    def satisfiable(self, assumptions: list[int]) -> bool:
        try:
            return self._solver.solve(assumptions) is not False
        except pysolvers.error as error:  # how python-sat reports Ctrl-C
            raise KeyboardInterrupt from error
