"""Incremental SAT solvers that count their work.

Engines share time by this count and never by the clock, so a seed fixes the answer.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from pysat.solvers import Minisat22

from safehold_offline.dar.system import Cube, Region, Union, in_order

# Rough costs, in units of one propagation.
CALL_COST = 300
CLAUSE_COST = 10
_RETIRED_BEFORE_REBUILD = 500


@dataclass
class Meter:
    work: int = 0


class Solver:
    """MiniSat, with variables up to `reserved` left to the caller."""

    def __init__(self, meter: Meter, reserved: int, clauses: Iterable[Sequence[int]] = ()) -> None:
        self._meter, self._reserved = meter, reserved
        self._base = list(clauses)
        self._rebuild()

    def _rebuild(self) -> None:
        self._sat = Minisat22(bootstrap_with=self._base)
        self._meter.work += CLAUSE_COST * len(self._base)
        self._propagations = 0
        self._switch = 0
        self.top = self._reserved

    def fresh(self) -> int:
        self._reserved = self.top = self.top + 1
        return self.top

    def add(self, clause: Sequence[int]) -> None:
        self._base.append(clause)
        self._sat.add_clause(clause)
        self._meter.work += CLAUSE_COST

    def solve(self, assumptions: list[int], unless: Sequence[int] | None = None) -> bool:
        """`unless` is a clause that holds for this call only."""
        if self._switch:
            self._sat.add_clause([-self._switch])
            self._switch = 0
        if unless is not None:
            if self.top - self._reserved > _RETIRED_BEFORE_REBUILD:
                self._rebuild()
            self._switch = self.top = self.top + 1
            self._sat.add_clause([-self._switch, *unless])
            assumptions = [self._switch, *assumptions]
        satisfiable: bool = self._sat.solve(assumptions)
        propagations = self._sat.accum_stats()["propagations"]
        self._meter.work += CALL_COST + propagations - self._propagations
        self._propagations = propagations
        return satisfiable

    def core(self) -> set[int]:
        return set(self._sat.get_core() or ())

    def model(self, *variables: range) -> list[list[int]]:
        """The true literal of each variable. One that the solver never met is false."""
        model = self._sat.get_model()
        model += range(-len(model) - 1, -max(one.stop for one in variables), -1)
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
