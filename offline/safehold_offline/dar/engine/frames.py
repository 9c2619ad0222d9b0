"""The forward sequence's frames: F[k] has every state that k steps or fewer can reach.

F[0] is the reset states. A later F[k] is the states outside every cube kept at level k or above.
"""

import random

from safehold_offline.dar.engine.sat import Meter, Solver, outside
from safehold_offline.dar.engine.states import Cube
from safehold_offline.dar.engine.system import System

_RETIRED_BEFORE_REBUILD = 1000
_MOST_SOLVERS = 100  # each reserves some megabytes
_CUBES_A_UNIT = 2  # of work, when looking through them


class Frames:
    def __init__(self, system: System, meter: Meter, seed: int) -> None:
        self._system, self._meter = system, meter
        # With each cube, the state that last kept it from moving up a level.
        self.cubes: list[dict[Cube, Cube | None]] = [{}]
        self._solvers: dict[int, Solver] = {}
        self._lifter = self._blank_solver()
        chance = random.Random(seed)
        self._use: dict[int, float] = {}  # by literal: in how many learned cubes its latch was
        for variable in system.latches:
            self._use[variable] = self._use[-variable] = chance.random()

    @property
    def last(self) -> int:
        return len(self.cubes) - 1

    def extend(self) -> None:
        self.cubes.append({})

    def excluded(self, level: int) -> list[Cube]:
        """The cubes whose union is the complement of F[level]."""
        if level == 0:
            return [frozenset([-literal]) for literal in self._system.reset]
        return [cube for cubes in self.cubes[level:] for cube in cubes]

    def subsuming(self, cube: Cube, level: int) -> tuple[Cube, int] | None:
        """A kept cube that holds this one, with its level, which is this or a higher one."""
        for higher in range(self.last, level - 1, -1):
            self._meter.work += len(self.cubes[higher]) // _CUBES_A_UNIT
            if general := next(filter(cube.issuperset, self.cubes[higher]), None):
                return general, higher
        return None

    def keep(self, cube: Cube, level: int, known_up_to: int = 0) -> None:
        for cubes in self.cubes[max(known_up_to, 1) : level + 1]:
            self._meter.work += len(cubes) // _CUBES_A_UNIT
            for subsumed in list(filter(cube.issubset, cubes)):
                del cubes[subsumed]
        self.cubes[level][cube] = None
        clause = outside(cube)
        for lower, solver in self._solvers.items():
            if known_up_to < lower <= level:
                solver.add(clause)

    def note_use(self, cube: Cube) -> None:
        for literal in cube:
            self._use[literal] = self._use[-literal] = self._use[literal] + 1

    def most_used_first(self, literals: Cube | list[int]) -> list[int]:
        """Cores favour early assumptions, so this order makes cubes resemble each other."""
        return sorted(literals, key=self._use.__getitem__, reverse=True)

    def unreachable(self, cube: Cube, level: int, from_outside: bool = True) -> Cube | None:
        """If no step from F[level - 1] enters the cube, the part of it that shows this."""
        system, solver = self._system, self._solver(level - 1)
        ordered = self.most_used_first(cube)
        after = solver.signals(list(map(system.next.__getitem__, ordered)))
        if solver.solve(after, [-literal for literal in ordered] if from_outside else None):
            return None
        core = solver.core()
        needed = frozenset(
            [one for one, image in zip(ordered, after, strict=True) if image in core]
        )
        if system.meets_reset(needed):
            needed |= {next(literal for literal in ordered if literal in system.off_reset)}
        return needed

    def step_found(self, level: int) -> list[list[int]]:
        """The inputs and the state of the step that `unreachable` has just found."""
        return self._solvers[level - 1].model(self._system.inputs, self._system.latches)

    def lifted(self, inputs: list[int], state: list[int], cube: Cube) -> Cube:
        """The predecessor, lifted to the states that the same inputs also take into the cube."""
        system = self._system
        if self._lifter.retired > _RETIRED_BEFORE_REBUILD:
            self._lifter = self._blank_solver()
        # This solver must not assert the constraints: it shows that they hold in a whole cube.
        arrives = self._lifter.signals([system.allowed, *(system.next[one] for one in cube)])
        if self._lifter.solve(inputs + self.most_used_first(state), [-one for one in arrives]):
            raise RuntimeError("a predecessor does not lead to its successor")
        return frozenset(self._lifter.core().intersection(state))

    def _solver(self, level: int) -> Solver:
        """For steps from F[level]. Starting afresh sheds spent clauses and gates."""
        solver = self._solvers.get(level)
        if solver is None or solver.retired > _RETIRED_BEFORE_REBUILD:
            if solver is None and len(self._solvers) == _MOST_SOLVERS:
                del self._solvers[min(self._solvers)]
            solver = self._solvers[level] = self._blank_solver()
            solver.add([solver.signal(self._system.allowed)])
            for cube in self.excluded(level):
                solver.add(outside(cube))
        return solver

    def _blank_solver(self) -> Solver:
        return Solver(self._meter, self._system.latches.stop, self._system.gates)
