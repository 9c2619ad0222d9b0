"""Looks for a run that fails, by simulating many under extreme and lasting pushes."""

import logging
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from safehold_offline.barrier.enclosure import Encloser, enclose_run
from safehold_offline.barrier.sampling import sample, spread_over
from safehold_offline.check.engine.statement import Period
from safehold_offline.jobs import Deadline
from safehold_offline.model.box import Box
from safehold_offline.model.ideal import evaluate_as_flown, evaluate_ideal
from safehold_offline.model.obligation import Reals
from safehold_offline.model.words import point_in_words
from safehold_offline.search.run import Run
from safehold_runtime.graph import Graph

_log = logging.getLogger("safehold")

_RUNS = 512
_STEPS = 400
_CLEARLY = 1e-9  # past a limit by less, a run is not worth a replay
_HOPELESS = 1000  # how loosely a state is bounded, in widths of the domain


@dataclass(frozen=True, eq=False)
class Subject:
    """A loop to falsify, and the names in which to tell of it."""

    period: Period
    initial: Box
    chosen: Box  # what a run may draw. That leaves out what `step` only allows for
    rounding: Reals  # by draw: what may be added to it, whether that helps the run to fail or not
    spread: Reals  # by state: likewise, for the start
    danger: Graph  # state -> values, the domain's first; a run fails when one is above 0
    dangers: tuple[str, ...]  # what it means when each is
    command: Graph | None  # the step's input -> what the controller commands
    columns: tuple[str, ...]  # the states, the commands, and what is drawn

    @cached_property
    def enclosers(self) -> tuple[Encloser, Encloser]:
        return Encloser(self.period.graph), Encloser(self.danger)


def falsify(
    subject: Subject, horizon: int | None, deadline: Deadline, rng: Generator, effort: int = 1
) -> Run | None:
    """The shortest failing run found. Effort multiplies both the runs and their length."""
    starts = sample(subject.initial, _RUNS * effort, rng)
    corners = starts[: len(starts) - _RUNS * effort]
    starts[::2] = corners[rng.integers(len(corners), size=len(starts[::2]))]
    starts = np.concatenate((corners, starts))
    pushes = rng.choice((-1, 1), (len(starts), len(subject.chosen))).astype(np.int8)
    restlessness = 0.5 ** rng.uniform(1, 9, (len(starts), 1))
    # In half of the runs all pushes turn together, which is what drives a resonance.
    together = rng.random((len(starts), 1)) < 0.5
    states, steps = starts, min(horizon or _STEPS * effort, _STEPS * effort)
    history = np.empty((steps, *pushes.shape), np.int8)
    worst, due, wait = np.zeros(len(starts)), 0, 1
    for step in range(steps + 1):
        worst = np.fmax(worst, evaluate_ideal(subject.danger, states).max(axis=1))
        if worst.max() > _CLEARLY and (step >= due or step == steps):
            # The furthest runs are often alike, and so is what stands in their way.
            others = rng.permutation(np.flatnonzero(worst > _CLEARLY))[:3]
            for run in dict.fromkeys((worst.argmax(), *others)):
                drawn = spread_over(subject.chosen, history[:step, run].astype(np.float64))
                if replayed := replay(subject, starts[run], drawn):
                    return replayed
                if deadline.passed:
                    return None
            if wait == 1:
                _log.info("  a run fails at step %d, but an allowance may be the cause", step)
            # Where rounding is the cause, a replay at every step would take all of the time.
            worst[:], due, wait = 0, step + wait, 2 * wait
        if step == steps or deadline.passed:
            break
        history[step] = pushes
        drawn = spread_over(subject.chosen, pushes.astype(np.float64))
        states = evaluate_ideal(subject.period.graph, np.column_stack((states, drawn)))
        luck = np.where(together, rng.random(together.shape), rng.random(pushes.shape))
        pushes = np.where(luck < restlessness, -pushes, pushes)
    return None


def undefined_at(subject: Subject, rng: Generator) -> str | None:
    """Words for a start from which the next state is not a number, if one is easily found."""
    starts = sample(subject.initial, _RUNS, rng)
    lower, upper = subject.initial.inner()
    # Divisors are most often zero where a state is.
    starts = np.vstack((np.clip(0.0, lower, upper), (lower + upper) / 2, starts))
    calm = spread_over(subject.chosen, np.zeros((len(starts), len(subject.chosen))))
    after = evaluate_ideal(subject.period.graph, np.column_stack((starts, calm)))
    for start in starts[~np.isfinite(after).all(axis=1)][:1]:
        where = point_in_words(subject.columns, start)
        return f"the next state meets a division by zero, a negative root or an overflow at {where}"
    return None


def replay(subject: Subject, start: Reals, drawn: Reals) -> Run | None:
    """The run as a board would fly it, if it fails with the exact plant and for any rounding."""
    if (failure := _certain_failure(subject, start, drawn)) is None:
        return None
    (steps, danger), state = failure, start
    rows: list[list[float]] = []
    for draw in drawn[:steps]:
        given = np.concatenate((state, draw))
        command = evaluate_as_flown(subject.command, given) if subject.command else np.empty(0)
        rows.append(np.concatenate((state, command, draw)).tolist())
        state = evaluate_as_flown(subject.period.graph, given)
    return Run(danger, subject.columns, [*rows, state.tolist()])


def _off_box(box: Box) -> Reals:
    """How far `box.inner()` can be outside a range that holds no float, as [0.1, 0.1]."""
    ends = box.inner()[0].tolist()
    missed = [not low <= end <= high for end, (low, high) in zip(ends, box.ranges, strict=True)]
    return np.where(missed, np.spacing(np.abs(ends)), 0.0)


def _certain_failure(subject: Subject, start: Reals, drawn: Reals) -> tuple[int, str] | None:
    step, danger = subject.enclosers
    errors = _off_box(subject.initial) + subject.spread, _off_box(subject.chosen) + subject.rounding
    for number, state in enumerate(enclose_run(step, start, drawn, *errors)):
        if (excess := danger.enclose(state)) is None:
            continue
        if excess.lower.max() > 0:
            return number, subject.dangers[excess.lower.argmax()]
        if (excess.upper - excess.lower)[: len(start)].max() > _HOPELESS:
            break
    return None
