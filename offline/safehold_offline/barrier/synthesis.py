"""Finds a barrier and its proofs: an ellipsoid first, and then ReLU networks by counterexample."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from safehold_offline.barrier.ellipsoid import Ellipsoid, fit_ellipsoid
from safehold_offline.barrier.task import Task
from safehold_offline.jobs import Deadline
from safehold_offline.jobs.workers import TIMED_OUT
from safehold_offline.model.barrier import Barrier
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.mission import Shape
from safehold_offline.model.obligation import Obligation, Reals, SplitProof
from safehold_offline.model.system import point_in_words
from safehold_offline.model.verdict import Candidate, Refuted, Unknown
from safehold_offline.search.split import MAX_LEAVES, prove

_log = logging.getLogger("safehold")

_ROUNDS = 200
_ROUNDS_A_RATE = 25
_MAX_PROOF_TRIES = 30


@dataclass(frozen=True, eq=False)
class Certified:
    barrier: Barrier
    shape: str
    proofs: dict[str, SplitProof]  # by the obligation's name


@dataclass(frozen=True, eq=False)
class Failed(Unknown):
    """An obligation that was not proved, and the states at which it was not."""

    name: str
    states: Reals


def synthesize(
    task: Task,
    shape: Shape,
    deadline: Deadline,
    rng: Generator,
    threads: int = 1,
    start: Ellipsoid | None = None,
) -> Candidate[Certified] | Unknown:
    ellipsoid = start or fit_ellipsoid(task, deadline, rng)
    _log.info("  the best ellipsoid has a margin of %.2g", ellipsoid.margin)
    failure = Unknown("no ellipsoid holds the starting states, avoids danger and is never left")
    if shape in ("auto", "quadratic") and ellipsoid.margin > 0:
        verdict = prove_barrier(
            task, ellipsoid.barrier(), "quadratic", deadline, MAX_LEAVES, threads
        )
        if isinstance(verdict, Candidate):
            return verdict
        failure = verdict
    if shape != "quadratic" and not deadline.passed:
        return _train(task, ellipsoid, shape, deadline, rng, threads)
    return TIMED_OUT if deadline.passed else failure


def attempt(
    obligation: Obligation,
    names: Sequence[str],
    deadline: Deadline,
    max_leaves: int = MAX_LEAVES,
    threads: int = 1,
) -> Candidate[SplitProof] | Failed:
    """Prove a `Statement`'s obligation, whose subject has these names, or say where it fails."""
    verdict = prove(obligation, deadline, max_leaves=max_leaves, threads=threads)
    if isinstance(verdict, Candidate):
        return verdict
    points = verdict.counterexample if isinstance(verdict, Refuted) else verdict.points
    outputs = evaluate_ideal(obligation.graph, points)
    states = outputs[:, : len(names)]
    where = point_in_words(names, states[0])
    if not isinstance(verdict, Refuted):
        problem = f"is undecided near {where} ({verdict.reason})"
    elif np.isfinite(outputs[0]).all():
        problem = f"fails at {where}"
    else:
        problem = f"meets a division by zero, a negative root or an overflow at {where}"
    return Failed(f"{obligation.name} {problem}", obligation.name, states)


def prove_barrier(
    task: Task, barrier: Barrier, shape: str, deadline: Deadline, max_leaves: int, threads: int
) -> Candidate[Certified] | Failed:
    proofs = {}
    for obligation in task.obligations(barrier):
        verdict = attempt(obligation, task.states, deadline, max_leaves, threads)
        if not isinstance(verdict, Candidate):
            return verdict
        proofs[obligation.name] = verdict.proof
    _log.info("  proved a %s barrier, in %d boxes", shape, sum(p.leaves for p in proofs.values()))
    return Candidate(Certified(barrier, shape, proofs))


def _train(
    task: Task, start: Ellipsoid, shape: Shape, deadline: Deadline, rng: Generator, threads: int
) -> Candidate[Certified] | Unknown:
    # Imported late, since an ellipsoid often does and torch takes seconds to load.
    from safehold_offline.barrier.network import Layout
    from safehold_offline.barrier.training import Trainer

    size = len(task.states)
    shallow = Layout((16 * size,), with_quadratic=False, learning_rate=1e-3)
    deep = Layout((32, 32), with_quadratic=False, learning_rate=3e-3)
    mixed = Layout((32,), with_quadratic=True, learning_rate=3e-3)
    pure = [shallow, deep] if start.margin > 0 else [deep, shallow]
    layouts = {"relu": pure, "mixed": [mixed]}.get(shape, [*pure, mixed] if size <= 2 else [mixed])
    failure = Unknown("training found no barrier that even its own samples accept")
    for layout in layouts:
        name = layout.describe(size)
        _log.info("  training a %s barrier", name)
        trainer, tries = Trainer(task, start, layout, rng), 0
        for number in range(1, _ROUNDS + 1):
            if deadline.passed:
                return Unknown(f"{TIMED_OUT.reason}; until then, {failure.reason}")
            if number % _ROUNDS_A_RATE == 0:
                trainer.slow_down()
            if not trainer.round():
                continue
            max_leaves = min(MAX_LEAVES, 20_000 * 10 ** (size - 1))
            verdict = prove_barrier(task, trainer.barrier(), name, deadline, max_leaves, threads)
            if isinstance(verdict, Candidate):
                return verdict
            failure = Unknown(f"for the last barrier tried, {verdict.reason}")
            trainer.learn_from(verdict.states, must_hold_them=verdict.name == "initial")
            if (tries := tries + 1) == _MAX_PROOF_TRIES:
                break
    return failure
