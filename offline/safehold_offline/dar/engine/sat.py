"""Incremental SAT solvers that count their work.

Engines share time by this count and never by the clock, so a seed fixes the answer.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from pysat.solvers import Minisat22

from safehold_offline.dar.engine.clauses import Definition
from safehold_offline.dar.engine.states import Cube, Region, Union, in_order

# Rough costs, in units of one propagation.
CALL_COST = 300
CLAUSE_COST = 20


@dataclass
class Meter:
    work: int = 0


class Solver:
    """MiniSat over a circuit's inputs and latches, which are the variables below `leaves`.

    A gate is loaded when it is first asked for: a model costs time for each variable that the
    solver has, and most questions concern a small cone.
    """

    def __init__(
        self, meter: Meter, leaves: int, gates: Mapping[int, Definition] | None = None
    ) -> None:
        self._meter, self._gates = meter, {} if gates is None else gates
        self._sat = Minisat22(bootstrap_with=[[-1], [leaves, -leaves]])  # declares them all
        self._ours = {literal: literal for literal in range(1 - leaves, leaves)}
        self._propagations = 0
        self._activation = 0  # the literal that the last call's temporary clause depends on
        self.top = leaves
        self.retired = 0  # clauses that held for one call

    def fresh(self) -> int:
        self.top += 1
        return self.top

    def signal(self, literal: int) -> int:
        """This solver's literal for one of the circuit's."""
        ours = self._ours
        if literal not in ours:
            loaded: list[Sequence[int]] = []
            waiting = [abs(literal)]
            while waiting:
                gate = waiting.pop()
                if gate not in ours:
                    self.top += 1
                    ours[gate], ours[-gate] = self.top, -self.top
                    definition = self._gates[gate]
                    loaded += definition.clauses
                    waiting += definition.reads
            add, rename = self._sat.add_clause, ours.__getitem__
            for clause in loaded:
                add(map(rename, clause))
            self._meter.work += CLAUSE_COST * len(loaded)
        return ours[literal]

    def signals(self, literals: Sequence[int]) -> list[int]:
        try:
            return list(map(self._ours.__getitem__, literals))
        except KeyError:
            return list(map(self.signal, literals))

    def add(self, clause: Iterable[int]) -> None:
        self._sat.add_clause(clause)
        self._meter.work += CLAUSE_COST

    def solve(self, assumptions: list[int], temporary: Sequence[int] | None = None) -> bool:
        """`temporary` is a clause that holds for this call only."""
        satisfiable: bool = self._sat.solve(self._assuming(assumptions, temporary))
        self._count_call()
        return satisfiable

    def attempt(
        self, conflicts: int, assumptions: list[int], temporary: Sequence[int] | None = None
    ) -> bool | None:
        """As `solve`, or None if so many conflicts do not decide it."""
        self._sat.conf_budget(conflicts)
        answer: bool | None = self._sat.solve_limited(self._assuming(assumptions, temporary))
        self._count_call()
        return answer

    def _assuming(self, assumptions: list[int], temporary: Sequence[int] | None) -> list[int]:
        if self._activation:
            self._sat.add_clause([-self._activation])
            self._activation = 0
        if temporary is None:
            return assumptions
        self._activation = self.fresh()
        self.retired += 1
        self._sat.add_clause([-self._activation, *temporary])
        return [self._activation, *assumptions]

    def _count_call(self) -> None:
        propagations = self._sat.accum_stats()["propagations"]
        self._meter.work += CALL_COST + propagations - self._propagations
        self._propagations = propagations

    def core(self) -> set[int]:
        return set(self._sat.get_core() or ())

    def model(self, *variables: range) -> list[list[int]]:
        """The true literal of each of these leaves."""
        model = self._sat.get_model()
        return [model[one.start - 1 : one.stop - 1] for one in variables]


class Regions:
    """Gives a solver literals that put a state, or its successor, inside a region."""

    def __init__(self, solver: Solver, rename: Callable[[int], int] = int) -> None:
        self._solver, self._rename = solver, rename
        self._cubes: dict[Cube, int] = {}
        self._unions: dict[Union, int] = {}

    def inside(self, region: Region) -> list[int]:
        for union in region:
            if union not in self._unions:
                members = [self._cube(cube) for cube in in_order(union)]
                self._unions[union] = self._solver.fresh()
                self._solver.add([-self._unions[union], *members])
        return [self._unions[union] for union in region]

    def _cube(self, cube: Cube) -> int:
        if cube not in self._cubes:
            self._cubes[cube] = self._solver.fresh()
            for literal in sorted(cube):
                self._solver.add([-self._cubes[cube], self._rename(literal)])
        return self._cubes[cube]


def outside(cube: Cube) -> list[int]:
    """The clause that excludes a cube."""
    return [-literal for literal in sorted(cube)]
