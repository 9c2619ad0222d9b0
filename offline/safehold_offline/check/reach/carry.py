"""Carries a box of starts through a loop's horizon, and judges the set at every step."""

from typing import NamedTuple

from safehold_offline.check.reach.affine import (
    CENTRE,
    HIGH,
    LOW,
    LOWER,
    RADIUS,
    TINY,
    UPPER,
    Forms,
    Zonotope,
    enclose,
)
from safehold_offline.check.reach.stage import Stage
from safehold_offline.check.reach.zonotope import advance
from safehold_offline.model.compiled import kernel, subroutine
from safehold_offline.model.obligation import Flags, Reals

# How a box ends. All but the first only say what could not be ruled out.
PASSED, OUTSIDE, UNSAFE, ASTRAY, UNDEFINED, NO_TUBE, HALTED = range(7)
_PICARD_ROUNDS = 12


class Course(NamedTuple):
    """The zonotope's dimensions are the states, and then the commands and disturbances."""

    # Each draws the sensor noise and the disturbances. The judge watches what is *seen*: the
    # states, the margin of `unsafe` and that of the goal.
    judge: Stage
    control: Stage
    # If exact, it draws an instant and the strays. It watches what is seen in the tube, and then
    # how fast runs stray.
    substep: Stage
    rough: Stage  # the same to first order, for where a root has no derivative
    exact: bool
    substeps: int
    horizon: int
    domain: Reals  # lower and upper ends, rounded inward
    goal_first: int
    goal_last: int
    goal_once: bool
    generators: int


class Memory(NamedTuple):
    zonotope: Zonotope
    forms: Forms
    spare: Reals
    tube: Reals  # the ranges that an exact substep draws from
    halt: Flags  # one flag, which another thread may raise


@kernel
def carry(
    course: Course, memory: Memory, start: Reals, drawn: Reals, seen: Reals, persist: bool
) -> tuple[int, int, int]:
    """The outcome, its step, and how many ranges were put in `seen`.

    `start` has two rows of ends, and so has `drawn` for each step. Its last serves all later ones.
    `seen` gets two rows for each sample. If exact, each substep adds its tube, and then its end.
    Its last entry is written over. With `persist`, only a set that is lost ends the run.
    """
    zonotope, forms, size = memory.zonotope, memory.forms, start.shape[1]
    _begin(memory, start)
    outcome, count = PASSED, 0
    for step in range(course.horizon + 1):
        ranges = drawn[min(step, len(drawn) - 1)]
        for part in range(course.substeps + 1):
            if memory.halt[0]:
                return HALTED, step, count
            if part == 0 or (course.exact and part > 1):
                if not enclose(course.judge, zonotope, ranges, forms):
                    return UNDEFINED, step + (part > 0), count
                now = seen[min(count, len(seen) - 1)]
                count += 1
                # The caller has compared the initial set with the domain, exactly.
                found = _judged(course, course.judge, forms, now, step + part > 0)
                if part == 0 and found == PASSED and course.goal_first <= step <= course.goal_last:
                    arrived = now[0, size + 1] > 0
                    if course.goal_once and arrived:
                        return outcome, step, count
                    if not (arrived or (course.goal_once and step < course.goal_last)):
                        found = ASTRAY
                outcome = outcome or found
                if (outcome and not persist) or step == course.horizon:
                    return outcome, step + (part > 0), count
            stage, longest = course.substep if part else course.control, 0
            if part and course.exact:
                longest = _picard(stage, memory, size)
                if not longest:
                    stage = course.rough
                    _forget_strays(memory.tube)
                    longest = _picard(stage, memory, size)
                if not longest:
                    return NO_TUBE, step + 1, count
                found = _judged(course, stage, forms, seen[min(count, len(seen) - 1)], True)
                outcome, count = outcome or found, count + 1
                if outcome and not persist:
                    return outcome, step + 1, count
            else:
                longest = enclose(stage, zonotope, ranges, forms)
                if not longest:
                    return UNDEFINED, step + 1, count
            carried = stage.carried[:size] if part == course.substeps else stage.carried
            advance(zonotope, carried, forms, longest, course.generators, memory.spare)
    return HALTED, course.horizon, count


@subroutine
def _begin(memory: Memory, start: Reals) -> None:
    box, generators, size = memory.zonotope.box, memory.zonotope.generators, start.shape[1]
    for j in range(len(generators)):
        low, high = (start[0, j], start[1, j]) if j < size else (0.0, 0.0)
        radius = (high - low) / 2 + memory.forms.slack * (abs(low) + abs(high)) + TINY
        box[CENTRE, j], box[LOWER, j], box[UPPER, j] = (low + high) / 2, low, high
        box[RADIUS, j] = radius if j < size else 0.0
        for k in range(size):
            generators[j, k] = radius if j == k else 0.0
    memory.zonotope.used[0] = size
    _forget_strays(memory.tube)


@subroutine
def _forget_strays(tube: Reals) -> None:
    tube[0, 0], tube[1, 0] = 0.0, 1.0
    for j in range(1, tube.shape[1]):
        tube[0, j], tube[1, j] = -TINY, TINY


@subroutine
def _judged(course: Course, stage: Stage, forms: Forms, now: Reals, with_domain: bool) -> int:
    size = course.domain.shape[1]
    for j in range(size + 2):
        now[0, j], now[1, j] = (
            forms.facts[stage.watched[j], LOW],
            forms.facts[stage.watched[j], HIGH],
        )
    if not now[1, size] < 0:
        return UNSAFE
    for j in range(size if with_domain else 0):
        if not (course.domain[0, j] <= now[0, j] and now[1, j] <= course.domain[1, j]):
            return OUTSIDE
    return PASSED


@subroutine
def _picard(stage: Stage, memory: Memory, size: int) -> int:
    """As `enclose`, with strays that no run leaves. The last substep's are the first guess."""
    tube, facts = memory.tube, memory.forms.facts
    for _ in range(_PICARD_ROUNDS):
        longest = enclose(stage, memory.zonotope, tube, memory.forms)
        if not longest:
            return 0
        holds = True
        for j in range(size):
            x = stage.watched[size + 2 + j]
            low, high = min(facts[x, LOW], 0.0), max(facts[x, HIGH], 0.0)
            holds &= tube[0, 1 + j] < low and high < tube[1, 1 + j]
            room = (high - low) / 4 + TINY
            tube[0, 1 + j], tube[1, 1 + j] = low - room, high + room
        if holds:
            return longest
    return 0
