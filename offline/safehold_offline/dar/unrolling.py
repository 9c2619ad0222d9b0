"""Real runs from reset, unrolled one step at a time: bounded model checking.

Both engines share one unrolling, so DAR's global test is free at depths already searched.
"""

from collections.abc import Generator, Sequence

from pysat.solvers import Cadical195

from safehold_offline.dar.clauses import gate_clauses, solver_literal
from safehold_offline.dar.sat import CALL_COST, CLAUSE_COST, Meter
from safehold_offline.dar.system import Region, System, in_order
from safehold_offline.model.circuit_builder import CircuitBuilder, negate
from safehold_offline.model.circuits import Trace
from safehold_runtime.circuit import FALSE, TRUE

# CaDiCaL cannot be interrupted through python-sat, so it works in slices.
_CONFLICTS_A_SLICE = 2000
_PROPAGATION_COST = 2
_GATE_COST = 8
_MOST_SIGNALS = 1_000_000  # keeps it to some hundreds of megabytes


class Unrolling:
    def __init__(self, system: System) -> None:
        self._system, self.meter = system, Meter()
        self._gates = CircuitBuilder()
        self._sat = Cadical195(bootstrap_with=[[-1]])
        self._encoded: set[int] = set()
        self._propagations = 0
        resets = (latch.reset for latch in system.circuit.latches)
        start = [self._gates.fresh(1)[0] if one is None else int(one) for one in resets]
        self._states = [start]
        self._inputs: list[list[int]] = []
        self._allowed = [TRUE]  # by number of steps: all of them kept the constraints
        self.cleared = 0  # no run of up to this many steps reaches `err`

    @property
    def full(self) -> bool:
        held = len(self._states) * (len(self._states[0]) + 10)
        return len(self._gates.operands) + held > _MOST_SIGNALS

    def deepen(self) -> Trace | None:
        """Spend one slice on the shortest length that is not cleared yet."""
        steps = self.cleared + 1
        fails = self._gates.both(self._state(steps)[-1], self._allowed[steps])
        answer = self._attempt(fails)
        if answer:
            return self._trace(steps)
        if answer is False:
            self._sat.add_clause([-solver_literal(fails)])
            self.cleared = steps
        return None

    def reaches(self, steps: int, region: Region) -> Generator[None, None, bool]:
        """Whether a run of exactly this many steps can end in the region."""
        gates = self._gates
        ours = dict(zip(self._system.latches, self._state(steps), strict=True))
        ours |= {-variable: negate(literal) for variable, literal in ours.items()}
        inside = gates.all(
            gates.any(gates.all(ours[one] for one in sorted(cube)) for cube in in_order(union))
            for union in region
        )
        while (answer := self._attempt(gates.both(inside, self._allowed[steps]))) is None:
            yield
        return answer

    def can_last(self, steps: int) -> bool | None:
        """Whether any run keeps the constraints for this long, or None if one slice cannot tell."""
        self._state(steps)
        return self._attempt(self._allowed[steps])

    def _state(self, steps: int) -> list[int]:
        circuit, gates = self._system.circuit, self._gates
        while len(self._states) <= steps:
            self._inputs.append(gates.fresh(circuit.inputs))
            ours = gates.copy(circuit, self._inputs[-1], self._states[-1])
            self._states.append([ours[latch.next] for latch in circuit.latches])
            self._allowed.append(gates.both(self._allowed[-1], ours[circuit.constraints[0]]))
            self.meter.work += _GATE_COST * circuit.variables
        return self._states[steps]

    def _attempt(self, literal: int) -> bool | None:
        """Whether the literal can be true, or None if the slice ran out."""
        self.meter.work += CALL_COST
        if literal == FALSE:
            return False
        self._encode(literal)
        self._sat.conf_budget(_CONFLICTS_A_SLICE)
        answer: bool | None = self._sat.solve_limited([solver_literal(literal)])
        propagations = self._sat.accum_stats()["propagations"]
        self.meter.work += _PROPAGATION_COST * (propagations - self._propagations)
        self._propagations = propagations
        return answer

    def _encode(self, literal: int) -> None:
        waiting = [literal]
        while waiting:
            variable = waiting.pop() >> 1
            operands = self._gates.operands[variable]
            if operands and variable not in self._encoded:
                self._encoded.add(variable)
                for clause in gate_clauses(2 * variable, *operands):
                    self._sat.add_clause(clause)
                self.meter.work += 5 * CLAUSE_COST
                waiting += operands

    def _trace(self, steps: int) -> Trace:
        true = set(self._sat.get_model())

        def values(literals: Sequence[int]) -> list[bool]:
            return [solver_literal(literal) in true for literal in literals]

        return self._system.trace(values(self._states[0]), map(values, self._inputs[:steps]))
