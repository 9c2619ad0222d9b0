"""Forward interpolants, which need no proof from the solver.

They are built by blocking cubes of the target, each generalised as far as induction relative to
the frame before allows (as in Bradley's IC3).
"""

import heapq
from collections.abc import Generator
from dataclasses import dataclass
from itertools import count

from safehold_offline.dar.engine.frames import Frames
from safehold_offline.dar.engine.sat import Regions, Solver, outside
from safehold_offline.dar.engine.states import Cube, Region, in_order
from safehold_offline.model.circuits import Trace


@dataclass(frozen=True)
class _Obligation:
    """A proof obligation: a cube to block, as these inputs take all of it into the next one."""

    cube: Cube
    inputs: list[int]
    then: "_Obligation | None"


class Forward(Frames):
    def interpolate(self, level: int, target: Region) -> Generator[None, None, None]:
        """Strengthen F[level] until it avoids a region that no run of that length reaches.

        Where F[level - 1] has a step into the region, the levels before are strengthened too,
        which makes the result a sequence interpolant.
        """
        system = self._system
        meeting = Solver(self._meter, system.latches.stop)
        for cube in self.excluded(level):
            meeting.add(outside(cube))
        inside = Regions(meeting).inside(target)
        unions = [sorted(in_order(union), key=len) for union in target]
        while meeting.solve(inside):
            state = frozenset(meeting.model(system.latches)[0])
            parts = (next(cube for cube in union if cube <= state) for union in unions)
            goal = frozenset().union(*parts)
            yield from self.block(goal, level)
            if (cover := self.subsuming(goal, level)) is None:
                raise RuntimeError("a region that no run reaches leads back to reset")
            meeting.add(outside(cover[0]))

    def block(
        self, cube: Cube, top: int, look_ahead: bool = False
    ) -> Generator[None, None, Trace | None]:
        """Exclude the cube from F[top], or return a run from reset into it.

        To look ahead is to try each blocked cube again a level higher (Eén, Mishchenko and
        Brayton). That finds deep failures early, but the run can have more than `top` steps.
        """
        system, latest_first = self._system, count(0, -1)
        waiting = [(top, next(latest_first), _Obligation(cube, [], None))]
        while waiting:
            yield
            level, _, goal = waiting[0]
            if cover := self.subsuming(goal.cube, level):
                level = cover[1]
            elif general := self.unreachable(goal.cube, level):
                level = self._generalise(general, level)
            else:
                inputs, state = self.step_found(level)
                before = _Obligation(self.lifted(inputs, state, goal.cube), inputs, goal)
                if system.meets_reset(before.cube):
                    return self._trace(before)
                heapq.heappush(waiting, (level - 1, next(latest_first), before))
                continue
            heapq.heappop(waiting)
            if look_ahead and level + 1 < top:
                heapq.heappush(waiting, (level + 1, next(latest_first), goal))
        return None

    def propagate(self) -> Generator[None, None, int | None]:
        """Move each clause as far up as it holds. Returns a level equal to the next, if any."""
        for level in range(1, self.last):
            cubes = self.cubes[level]
            for cube in sorted(cubes, key=len):
                if cube not in cubes or (
                    (state := cubes[cube]) and not self.subsuming(state, level)
                ):
                    continue
                if general := self.unreachable(cube, level + 1, from_outside=False):
                    self.keep(general, level + 1, known_up_to=level if general == cube else 0)
                else:
                    cubes[cube] = frozenset(self.step_found(level + 1)[1])
                yield
            if not cubes:
                return level
        return None

    def _generalise(self, cube: Cube, level: int) -> int:
        """Keep an unreachable cube, generalised and as high as it goes. Returns that level."""
        for literal in reversed(self.most_used_first(cube)):
            if literal in cube and not self._system.meets_reset(rest := cube - {literal}):
                cube = self.unreachable(rest, level) or cube
        while level < self.last and (general := self.unreachable(cube, level + 1)):
            cube, level = general, level + 1
        self.keep(cube, level)
        self.note_use(cube)
        return level

    def _trace(self, goal: _Obligation) -> Trace:
        system = self._system
        start = goal.cube.union(system.reset)
        steps = []
        while goal.then:
            steps.append([literal > 0 for literal in goal.inputs])
            goal = goal.then
        return system.trace([variable in start for variable in system.latches], steps)
