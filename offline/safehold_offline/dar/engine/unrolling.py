"""Real runs from reset, unrolled one step at a time: bounded model checking.

The engines share one unrolling, so DAR's global test and the base case of k-induction are free at
depths already searched. The inductive step has another, which starts anywhere.
"""

from collections.abc import Generator, Iterable

from pysat.solvers import Cadical195

from safehold_offline.dar.engine.clauses import Definition
from safehold_offline.dar.engine.sat import CALL_COST, CLAUSE_COST, Meter
from safehold_offline.dar.engine.states import Region, in_order
from safehold_offline.dar.engine.system import System
from safehold_offline.model.circuits import Trace

# CaDiCaL cannot be interrupted through python-sat, so it works in slices.
_CONFLICTS_A_SLICE = 2000
_PROPAGATION_COST = 2
_SIGNAL_COST = 10
_MOST_CLAUSES = 3_000_000  # keeps it to some hundreds of megabytes
_CLAUSES_A_SIGNAL = 2  # in memory
_FALSE, _TRUE = 1, -1


class Unrolling:
    def __init__(self, system: System, meter: Meter | None = None, from_reset: bool = True) -> None:
        self._system, self.meter = system, meter or Meter()
        self._sat = Cadical195(bootstrap_with=[[_TRUE]])
        self._top = _FALSE
        self._size = self._propagations = 0
        # For each step, our literal for those of the system that a question has needed so far.
        self._steps = [{_FALSE: _FALSE, _TRUE: _TRUE}]
        for literal in system.reset if from_reset else [-system.err]:
            self._steps[0] |= {literal: _TRUE, -literal: _FALSE}
        self._allowed = [_TRUE]  # by number of steps: implies that all of them kept the constraints
        self.cleared = 0  # no run of up to this many steps reaches `err`

    @property
    def full(self) -> bool:
        return self._size > _MOST_CLAUSES

    def deepen(self, by: int = 1) -> Trace | None:
        """Spend one slice on runs of up to so many more steps than are cleared.

        A run that it returns has all those steps, and may fail before the last.
        """
        steps, err = self.cleared + by, self._system.err
        fails = [self._lasting(steps), self._signal(steps, err)]
        answer = self._attempt(fails)
        if answer:
            return self._trace(steps)
        if answer is False:
            self._add(-literal for literal in fails)
            self._steps[steps] |= {err: _FALSE, -err: _TRUE}
            self.cleared = steps
        return None

    def fails_only_after(self, steps: int) -> bool | None:
        """Whether a run can fail just after so many good steps, or None if one slice cannot tell.

        From now on every run has that many good steps, so ask in rising order.
        """
        err = self._system.err
        self._add([-self._signal(steps, err)])
        self._steps[steps] |= {err: _FALSE, -err: _TRUE}
        self._add([self._lasting(steps + 1)])
        return self._attempt([self._signal(steps + 1, err)])

    def reaches(self, steps: int, region: Region) -> Generator[None, None, bool]:
        """Whether a run of exactly this many steps can end in the region."""
        question, inside = self._fresh(), [self._lasting(steps)]
        for union in region:
            cubes = in_order(union)
            members = [self._implying([self._signal(steps, one) for one in c]) for c in cubes]
            self._add([-question, *members])
        while (answer := self._attempt([question, *inside])) is None:
            yield
        self._add([-question])
        return answer

    def can_last(self, steps: int) -> bool | None:
        """Whether any run keeps the constraints for this long, or None if one slice cannot tell."""
        return self._attempt([self._lasting(steps)])

    def _lasting(self, steps: int) -> int:
        while (step := len(self._allowed) - 1) < steps:
            allowed = self._signal(step, self._system.allowed)
            self._allowed.append(self._implying([self._allowed[-1], allowed]))
        return self._allowed[steps]

    def _implying(self, literals: list[int]) -> int:
        if all(literal == _TRUE for literal in literals):
            return _TRUE
        activation = self._fresh()
        for literal in literals:
            self._add([-activation, literal])
        return activation

    def _signal(self, step: int, literal: int) -> int:
        """Our literal for one of the system's in that step. This encodes its cone."""
        system, steps = self._system, self._steps
        steps += [{_FALSE: _FALSE, _TRUE: _TRUE} for _ in range(len(steps), step + 1)]
        waiting = [(step, abs(literal))]
        while waiting:
            time, variable = waiting[-1]
            ours = steps[time]
            if variable in ours:
                waiting.pop()
                continue
            if definition := system.gates.get(variable):
                if missing := [(time, one) for one in definition.reads if one not in ours]:
                    waiting += missing
                    continue
                value = self._gate(variable, definition, ours)
            elif time and variable in system.next:
                if (source := system.next[variable]) not in steps[time - 1]:
                    waiting.append((time - 1, abs(source)))
                    continue
                value = steps[time - 1][source]
            else:
                value = self._fresh()
            ours[variable], ours[-variable] = value, -value
            self._size += _CLAUSES_A_SIGNAL
            self.meter.work += _SIGNAL_COST
        return steps[step][literal]

    def _gate(self, variable: int, definition: Definition, ours: dict[int, int]) -> int:
        """A gate that constants reduce to a constant, or to one of its inputs, needs no clause."""
        gate = ours[variable] = self._top + 1
        ours[-variable] = -gate
        renamed = (set(map(ours.__getitem__, clause)) for clause in definition.clauses)
        clauses = [clause - {_FALSE} for clause in renamed if _TRUE not in clause]
        self.meter.work += CLAUSE_COST * len(definition.clauses)
        if {gate} in clauses or {-gate} in clauses:
            return _TRUE if {gate} in clauses else _FALSE
        match clauses:
            case [one, other] if len(one) == 2 and other == {-literal for literal in one}:
                return ((one if -gate in one else other) - {-gate}).pop()
        for clause in clauses:
            self._add(clause)
        return self._fresh()

    def _fresh(self) -> int:
        self._top += 1
        return self._top

    def _add(self, clause: Iterable[int]) -> None:
        self._sat.add_clause(clause)
        self._size += 1
        self.meter.work += CLAUSE_COST

    def _attempt(self, assumptions: list[int]) -> bool | None:
        """Whether these can all be true, or None if the slice ran out."""
        self.meter.work += CALL_COST
        if _FALSE in assumptions:
            return False
        self._sat.conf_budget(_CONFLICTS_A_SLICE)
        answer: bool | None = self._sat.solve_limited(assumptions)
        propagations = self._sat.accum_stats()["propagations"]
        self.meter.work += _PROPAGATION_COST * (propagations - self._propagations)
        self._propagations = propagations
        return answer

    def _trace(self, steps: int) -> Trace:
        system, model = self._system, set(self._sat.get_model())

        def values(step: int, variables: range) -> list[bool]:
            """A variable that the solver never met is false."""
            literals = (self._steps[step].get(variable, _FALSE) for variable in variables)
            return [(abs(literal) in model) == (literal > 0) for literal in literals]

        inputs = (values(step, system.inputs) for step in range(steps))
        return system.trace(values(0, system.latches), inputs)
