"""Looks for a run that fails in bounded time, by breeding those that come nearest.

A run is shown only if its reachable set fails for certain, and so for any rounding.
"""

import numpy as np
from numpy.random import Generator

from safehold_offline.check.reach.carrier import MAX_STEPS, MAX_SUBSTEPS, Carrier, Job, own_substeps
from safehold_offline.jobs import Deadline
from safehold_offline.model.box import Box
from safehold_offline.model.certificates import Effort
from safehold_offline.model.ideal import evaluate_as_flown
from safehold_offline.model.obligation import Reals
from safehold_offline.model.system import System, support
from safehold_offline.reach.moves import Part, halting
from safehold_offline.reach.simulation import SPELLS, Runs
from safehold_offline.search.run import UNSAFE, Run, columns_of, edges

_POPULATION = 384
_PARENTS = 8  # for each kind of failure


def falsify_bounded(
    system: System, deadline: Deadline, rng: Generator, rounds: int, near: Reals | None = None
) -> Run | None:
    """`near` is a box of starts under suspicion."""
    runs, whole = Runs(system), np.array(system.initial.inner())
    starts, pushes = runs.random(whole, _POPULATION, rng)
    if near is not None:
        starts[::3] = runs.random(near.clip(*whole), _POPULATION // 3, rng)[0]
        # A horizon may be too long to simulate, but not to carry one start through.
        if found := replay(runs, starts[0], 0 * pushes[0], deadline):
            return found
    for size in np.geomspace(0.3, 0.003, rounds):
        for margins in runs.margins(starts, pushes):  # noqa: B007 (the last are wanted)
            if deadline.passed:
                return None
        best = np.argsort(-margins, axis=1, kind="stable")[:, :_PARENTS]
        for kind, run in enumerate(best[:, 0]):
            if margins[kind, run] > 0 and (
                found := replay(runs, starts[run], pushes[run], deadline)
            ):
                return found
        parents = np.resize(best[np.isfinite(margins).any(axis=1)], _POPULATION)
        starts, pushes, children = starts[parents], pushes[parents], slice(best.size, None)
        moved = rng.normal(size=starts[children].shape) * size * (whole[1] - whole[0])
        starts[children] = (starts[children] + moved * (rng.random(moved.shape) < 0.6)).clip(*whole)
        # One noise is turned to an end of its range, for a stretch of spells.
        for child in pushes[children]:
            first, last = np.sort(rng.integers(SPELLS, size=2))
            child[first : last + 1, rng.integers(child.shape[1])] = rng.choice((-1, 1))
    return None


def replay(runs: Runs, start: Reals, pushes: Reals, deadline: Deadline) -> Run | None:
    system, horizon, carrier = runs.system, runs.horizon, Carrier(runs.system)
    drawn, size = runs.drawn(pushes, np.arange(horizon + 1.0)), len(start)
    # What a proof only allows for is not ours to choose, so the run must fail with all of it.
    allowed = np.array([noise.allowance for noise in system.noises])
    box, ranges = _around(start, system.initial), _around(drawn, runs.chosen).swapaxes(0, 1).copy()
    box[:, allowed[:size]] = np.array(system.initial.outer())[:, allowed[:size]]
    ranges[..., allowed] = np.array(support(x for x in system.noises if x.allowance).outer())
    generators, most = (
        Part.whole(system, 256).effort.generators,
        min(MAX_SUBSTEPS, MAX_STEPS // horizon),
    )
    with halting(carrier, deadline):
        for times in (1, 4, 16) if system.exact else (1,):
            substeps = min(times * own_substeps(system), most)
            (outcome,) = carrier.each([Job(box, Effort(generators, substeps), ranges)], whole=True)
            # Tubes are left out, since no run is known to be at any one place in them.
            seen, instants = (outcome.seen[::2], substeps) if system.exact else (outcome.seen, 1)
            if failure := _certain_failure(system, seen, instants):
                number, words = failure
                states = seen[: number + 1, :, :size].mean(axis=1)
                states[0] = box.mean(axis=0).clip(*system.initial.inner())
                return _run(runs, states, drawn, instants, words)
    return None


def _around(points: Reals, box: Box) -> Reals:
    """Their ends. A range such as [0.1, 0.1] holds no float, so its points are a float wide."""
    return np.clip([np.nextafter(points, end) for end in (-np.inf, np.inf)], *box.outer())


def _certain_failure(system: System, seen: Reals, instants: int) -> tuple[int, str] | None:
    size, goal, (lower, upper) = len(system.states), system.goal, system.domain.outer()
    words = *edges(system.states, system.domain, "the domain's end"), UNSAFE
    for number, (low, high) in enumerate(seen):
        failed = np.hstack((low[:size] > upper, high[:size] < lower, low[size] > 0))
        if failed.any():
            return number, words[failed.argmax()]
        step, between = divmod(number, instants)
        if goal and not between and goal.first <= step <= goal.last:
            outside = high[size + 1] < 0
            if goal.once and not outside:
                return None
            if outside and (step == goal.last or not goal.once):
                return (
                    number,
                    f"the goal ({goal.text}) {'has never held' if goal.once else 'fails'}",
                )
    return None


def _run(runs: Runs, states: Reals, drawn: Reals, instants: int, words: str) -> Run:
    rows = []
    for state, draw in zip(states[:-1:instants], drawn, strict=False):
        given = np.concatenate((state, draw[: len(state)]))
        command = evaluate_as_flown(runs.controller, given) if runs.controller else ()
        rows.append([*state.tolist(), *map(float, command), *draw.tolist()])
    late = (len(states) - 1) % instants / instants
    return Run(words, columns_of(runs.system), [*rows, states[-1].tolist()], late or 1)
