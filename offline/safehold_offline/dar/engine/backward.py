"""The backward sequence: B[j] holds every state from which j steps can reach `err`.

Each B[j] is an intersection of unions of cubes. An interpolant is read from an unsatisfiable
core: of the cubes that a forward set excludes, those needed to rule out a step into B[j].
"""

from collections.abc import Sequence

from safehold_offline.dar.engine.sat import Meter, Regions, Solver, outside
from safehold_offline.dar.engine.states import Cube, Union, in_order
from safehold_offline.dar.engine.system import System

_SPARE_VARIABLES = 2000


class Backward:
    def __init__(self, system: System, meter: Meter) -> None:
        self._system, self._meter = system, meter
        self.regions: list[list[Union]] = [[frozenset([frozenset([system.err])])]]
        self._rebuild()

    def _rebuild(self) -> None:
        system = self._system
        self._solver = solver = Solver(self._meter, system.latches.stop, system.gates)
        solver.add([solver.signal(system.allowed)])
        self._successor = Regions(solver, lambda literal: solver.signal(system.next[literal]))
        self._activations: dict[Cube, int] = {}
        self._top_when_new: int | None = None

    def extend(self) -> None:
        self.regions.append([])
        # Cubes and unions that have since been replaced slow every call.
        if self._top_when_new is None:
            self._top_when_new = self._solver.top
        elif self._solver.top > 2 * self._top_when_new + _SPARE_VARIABLES:
            self._rebuild()

    def steps_into(self, excluded: Sequence[Cube], level: int) -> bool:
        """Whether a state outside these cubes has a successor in B[level]."""
        for cube in excluded:
            if cube not in self._activations:
                self._activations[cube] = self._solver.fresh()
                self._solver.add([-self._activations[cube], *outside(cube)])
        active = [self._activations[cube] for cube in excluded]
        return self._solver.solve(self._successor.inside(self.regions[level]) + active)

    def interpolate(self, excluded: Sequence[Cube], level: int) -> None:
        """Confine B[level + 1] to these cubes, outside which no step enters B[level]."""
        if self.steps_into(excluded, level):
            raise RuntimeError("a step joins two sets that were shown to be apart")
        core = self._solver.core()
        union = frozenset(cube for cube in excluded if self._activations[cube] in core)
        region = self.regions[level + 1]
        if not any(other <= union for other in region):
            region[:] = [*(other for other in region if not union <= other), union]

    def fixpoint(self) -> int | None:
        """A level that lies within the union of those before it, if there is one."""
        solver = Solver(self._meter, self._system.latches.stop)
        regions = Regions(solver)
        leaves: dict[Union, int] = {}
        for level, region in enumerate(self.regions):
            if not solver.solve(regions.inside(region)):
                return level
            for union in region:
                if union not in leaves:
                    leaves[union] = solver.fresh()
                    for cube in in_order(union):
                        solver.add([-leaves[union], *outside(cube)])
            solver.add([leaves[union] for union in region])
        return None
