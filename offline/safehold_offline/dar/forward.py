"""The forward sequence: F[k] holds every state that k steps or fewer can reach.

F[0] is the reset states. A later F[k] is the states outside every cube kept at level k or above.
Interpolants need no proof from the solver: they are built by blocking cubes of the target, each
made as wide as induction relative to the level before allows (as in Bradley's IC3).
"""

import random
from collections.abc import Generator, Iterator

from safehold_offline.dar.sat import Meter, Regions, Solver, outside
from safehold_offline.dar.system import Cube, Region, System, in_order


class Forward:
    def __init__(self, system: System, meter: Meter, seed: int) -> None:
        self._system, self._meter = system, meter
        self._levels: list[list[Cube]] = [[]]
        self._solvers = [self._stepper()]
        for literal in system.reset:
            self._solvers[0].add([literal])
        # This one must not assert the constraints: it shows that they hold in a whole cube.
        self._widener = Solver(meter, system.variables, system.clauses)
        chance = random.Random(seed)
        self._use = {variable: chance.random() for variable in system.latches}

    @property
    def last(self) -> int:
        return len(self._levels) - 1

    def extend(self) -> None:
        self._levels.append([])
        self._solvers.append(self._stepper())

    def excluded(self, level: int) -> list[Cube]:
        """The cubes whose union is the complement of F[level]."""
        if level == 0:
            return [frozenset([-literal]) for literal in self._system.reset]
        return [cube for cubes in self._levels[level:] for cube in cubes]

    def interpolate(self, level: int, target: Region) -> Iterator[None]:
        """Strengthen F[level] until it avoids a region that no run of that length reaches.

        Where F[level - 1] has a step into the region, the levels before are strengthened too,
        which makes the result a sequence interpolant.
        """
        system = self._system
        meeting = Solver(self._meter, system.latches.stop, map(outside, self.excluded(level)))
        inside = Regions(meeting).inside(target)
        unions = [sorted(in_order(union), key=len) for union in target]
        while meeting.solve(inside):
            state = frozenset(meeting.model(system.latches)[0])
            parts = (next(cube for cube in union if cube <= state) for union in unions)
            blocked = yield from self._block(frozenset().union(*parts), level)
            meeting.add(outside(blocked))

    def push(self) -> Generator[None, None, int | None]:
        """Move each clause as far up as it holds. Returns a level equal to the next, if any."""
        for level in range(1, self.last):
            for cube in list(self._levels[level]):
                if cube in self._levels[level] and not self._solvers[level].solve(
                    self._after(cube)
                ):
                    self._keep(cube, level + 1, known_up_to=level)
            if not self._levels[level]:
                return level
            yield
        return None

    def _block(self, goal: Cube, goal_level: int) -> Generator[None, None, Cube]:
        """Returns the cube, the goal or a wider one, that is now excluded at that level."""
        waiting = [(goal, goal_level)]
        while True:
            cube, level = waiting[-1]
            if self._system.meets_reset(cube) or level == 0:
                raise RuntimeError("a region that no run reaches leads back to reset")
            wider = self._unreachable(cube, level)
            if wider is None:
                waiting.append((self._predecessors(cube, level), level - 1))
            else:
                wider = self._generalise(wider, level)
                while level < self.last and (wider_still := self._unreachable(wider, level + 1)):
                    wider, level = wider_still, level + 1
                self._keep(wider, level)
                waiting.pop()
                if not waiting:
                    return wider
            yield

    def _unreachable(self, cube: Cube, level: int) -> Cube | None:
        """If no step from F[level - 1] enters the cube, the part of it that shows this."""
        system, solver = self._system, self._solvers[level - 1]
        if solver.solve(self._after(cube), unless=outside(cube)):
            return None
        core = solver.core()
        needed = frozenset(literal for literal in cube if system.next[literal] in core)
        if system.meets_reset(needed):
            needed |= {max(cube & system.off_reset, key=self._usefulness)}
        return needed

    def _generalise(self, cube: Cube, level: int) -> Cube:
        for literal in sorted(cube, key=self._usefulness):
            if literal in cube and not self._system.meets_reset(wider := cube - {literal}):
                cube = self._unreachable(wider, level) or cube
        return cube

    def _predecessors(self, cube: Cube, level: int) -> Cube:
        """Widen the predecessor just found to states that the same inputs also take there."""
        system = self._system
        inputs, state = self._solvers[level - 1].model(system.inputs, system.latches)
        state.sort(key=self._usefulness, reverse=True)
        misses = [-system.allowed, *(-literal for literal in self._after(cube))]
        if self._widener.solve(inputs + state, unless=misses):
            raise RuntimeError("a predecessor does not lead to its successor")
        return frozenset(self._widener.core().intersection(state))

    def _keep(self, cube: Cube, level: int, known_up_to: int = 0) -> None:
        for lower in range(max(known_up_to, 1), level + 1):
            self._levels[lower] = [other for other in self._levels[lower] if not cube <= other]
        self._levels[level].append(cube)
        clause = outside(cube)
        for solver in self._solvers[known_up_to + 1 : level + 1]:
            solver.add(clause)
        if not known_up_to:
            for literal in cube:
                self._use[abs(literal)] += 1

    def _after(self, cube: Cube) -> list[int]:
        """Cores favour early assumptions, so the most used latches come first."""
        ordered = sorted(cube, key=self._usefulness, reverse=True)
        return [self._system.next[literal] for literal in ordered]

    def _usefulness(self, literal: int) -> float:
        return self._use[abs(literal)]

    def _stepper(self) -> Solver:
        system = self._system
        return Solver(self._meter, system.variables, [*system.clauses, [system.allowed]])
