"""Lays out a system's stages and their memory, and carries boxes through them."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from safehold_offline.check.engine.lines import in_shares
from safehold_offline.check.engine.program import SQRT
from safehold_offline.check.engine.splits import reference
from safehold_offline.check.engine.statement import sensed
from safehold_offline.check.reach.affine import Forms, Zonotope
from safehold_offline.check.reach.carry import UNDEFINED, Course, Memory, carry
from safehold_offline.check.reach.stage import Stage, StageBuilder
from safehold_offline.model.builder import Value, call, graph_of
from safehold_offline.model.certificates import Effort
from safehold_offline.model.obligation import Reals
from safehold_offline.model.ode import Integrated, stepped
from safehold_offline.model.system import System
from safehold_offline.model.verdict import Damaged, Mismatched, TooLarge

MAX_GENERATORS = 4096
MAX_SUBSTEPS = 1024
MAX_STEPS = 1_000_000  # substeps and all
_MAX_POOL = 1 << 26


class Outcome(NamedTuple):
    code: int  # as in `carry`
    step: int
    seen: Reals  # by instant: lower and upper ends of the states, `unsafe`'s margin and the goal's


class Job(NamedTuple):
    start: Reals  # lower and upper ends
    effort: Effort
    drawn: Reals  # likewise for `System.noises`, by step. The last serves all later steps


def own_substeps(system: System) -> int:
    return system.plant.substeps if isinstance(system.plant, Integrated) else 1


def least_generators(system: System) -> int:
    return 2 * len(system.states) + len(system.commands) + len(system.disturbances)


class Carrier:
    """Carries boxes through one system's horizon, on any number of threads."""

    def __init__(self, system: System, threads: int = 1) -> None:
        if system.horizon is None:
            raise Mismatched("reachable sets need a horizon")
        _require_few_steps(system.horizon)
        self.system, self.horizon, self.threads = system, system.horizon, threads
        self.halt = np.zeros(1, np.bool_)  # once raised, no box passes
        self._judge, self._control = _judge(system), _control(system)
        self._substep = lru_cache(8)(partial(_substeps, system))

    def each(self, jobs: Sequence[Job], *, whole: bool = False) -> list[Outcome]:
        """With what each saw last; or with all of it, past any failure, while there is a set."""

        def run(part: slice) -> list[Outcome]:
            prepared, outcomes = lru_cache(1)(self._prepared), []
            for start, effort, drawn in jobs[part]:
                course, memory = prepared(effort)
                instants = 1 + course.horizon * (2 * course.substeps if course.exact else 1)
                seen = np.full((instants if whole else 1, 2, start.shape[1] + 2), np.nan)
                given = course, memory, np.ascontiguousarray(start), drawn, seen, whole
                code, step, count = _interpreted(*given) if reference else carry(*given)
                outcomes.append(Outcome(code, step, seen[:count]))
            return outcomes

        share = np.clip(len(jobs) // (8 * self.threads), 1, 64)
        threads = self.threads if len(jobs) > 1 else 1
        return list(chain(*in_shares(run, np.ones(len(jobs), np.int64), share, threads)))

    def _prepared(self, effort: Effort) -> tuple[Course, Memory]:
        system, (generators, substeps) = self.system, effort
        if not (
            least_generators(system) <= generators <= MAX_GENERATORS
            and 0 < substeps <= MAX_SUBSTEPS
        ):
            raise Damaged("a certificate asks for too many generators or substeps, or too few")
        if not system.exact:
            substeps = own_substeps(system)
        _require_few_steps(self.horizon * substeps)
        goal, stages = system.goal, (self._judge, self._control, *self._substep(substeps))
        course = Course(
            *stages,
            system.exact,
            substeps,
            self.horizon,
            np.array(system.domain.inner()),
            *((goal.first, goal.last, goal.once) if goal else (0, -1, False)),
            generators,
        )
        size, dimensions = len(system.states), len(self._control.carried)
        operations = max(len(stage.shared) for stage in stages)
        pool = max(int((1 + dimensions + stage.shared.cumsum()).sum()) for stage in stages)
        if pool > _MAX_POOL:
            raise TooLarge("the controller or the plant is too large for reachable sets")
        width = generators + max(int(stage.shared.sum()) for stage in stages)
        slack = max(stage.program.slack for stage in stages) + (width + dimensions) * 2.0**-50
        count, places = np.zeros(1, np.int32), np.zeros((operations, 3), np.int32)
        return course, Memory(
            Zonotope(np.zeros((4, dimensions)), np.zeros((dimensions, generators)), count, size),
            Forms(np.zeros((operations, 5)), places, np.empty(pool), np.zeros(width), slack),
            np.zeros((dimensions + 1, width)),
            np.zeros((2, 1 + size)),
            self.halt,
        )


def _require_few_steps(count: int) -> None:
    if count > MAX_STEPS:
        raise TooLarge(f"reachable sets are carried for at most {MAX_STEPS:,} substeps in all")


def _inputs(system: System, out: StageBuilder, *drawn: int) -> list[list[int]]:
    return out.inputs(len(system.states), len(system.commands) + len(system.disturbances), *drawn)


def _margins(system: System, out: StageBuilder, state: list[int], noise: list[int]) -> list[int]:
    """With no noise, there is no sample, and so no goal."""
    unsafe = out.embed(system.unsafe, state) if system.unsafe else [out.linear([], [], -1.0)]
    goal = system.goal if noise else None
    return unsafe + (out.embed(goal.margin, state, noise) if goal else [out.linear([], [], 1.0)])


def _judge(system: System) -> Stage:
    out = StageBuilder()
    state, _, noise, _ = _inputs(system, out, len(system.states), len(system.disturbances))
    return out.finish([], state + _margins(system, out, state, noise))


def _control(system: System) -> Stage:
    out, size, commands = StageBuilder(), len(system.states), []
    state, _, noise, disturbances = _inputs(system, out, size, len(system.disturbances))
    if system.controller:
        commands = out.embed(
            system.controller, out.embed(graph_of(sensed, size, size), state, noise)
        )
    return out.finish(state + commands + disturbances)


def _substeps(system: System, substeps: int) -> tuple[Stage, Stage]:
    """As `Course.substep` and `Course.rough`."""
    stage = _substep(system, substeps)
    has_root = system.exact and SQRT in stage.program.opcode
    return stage, _substep(system, substeps, rough=True) if has_root else stage


def _substep(system: System, substeps: int, *, rough: bool = False) -> Stage:
    out, size, plant = StageBuilder(), len(system.states), system.plant
    if not isinstance(plant, Integrated):
        state, held = _inputs(system, out)
        return out.finish(out.embed(plant, state, held) + held)
    h = plant.period / substeps
    if plant.method == "exact":
        from safehold_offline.check.reach.flow import flow

        state, held, (instant,), stray = _inputs(system, out, 1, size)
        after, tube, strays = flow(out, plant.derivative, h, state, held, instant, stray, rough)
        return out.finish(after + held, tube + _margins(system, out, tube, []) + strays)

    def one(x: Value, held: Value) -> Value:
        return stepped(lambda at: call(plant.derivative, at, held), x, plant.method, h)

    state, held = _inputs(system, out)
    return out.finish(out.embed(graph_of(one, size, len(held)), state, held) + held)


def _interpreted(
    course: Course, memory: Memory, start: Reals, drawn: Reals, seen: Reals, persist: bool
) -> tuple[int, int, int]:
    """The same source, with no compiler."""
    try:
        with np.errstate(all="ignore"):
            return carry.__wrapped__(course, memory, start, drawn, seen, persist)  # type: ignore
    except (OverflowError, ZeroDivisionError):
        return UNDEFINED, 0, 0
