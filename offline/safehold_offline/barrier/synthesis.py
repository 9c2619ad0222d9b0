"""Finds a barrier and its proofs: an ellipsoid first, and then ReLU networks by counterexample."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from safehold_offline.barrier.ellipsoid import Ellipsoid
from safehold_offline.barrier.task import Means, Task
from safehold_offline.jobs.workers import TIMED_OUT
from safehold_offline.model.barrier import Barrier
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.mission import Shape
from safehold_offline.model.obligation import Obligation, Reals, SplitProof
from safehold_offline.model.verdict import Candidate, Refuted, Unknown
from safehold_offline.model.words import point_in_words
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
    task: Task, ellipsoid: Ellipsoid, shape: Shape, means: Means
) -> Candidate[Certified] | Unknown:
    _log.info("  the best ellipsoid has a margin of %.2g", ellipsoid.margin)
    failure = Unknown("no ellipsoid holds the starting states, avoids danger and is never left")
    if shape in ("auto", "quadratic") and ellipsoid.margin > 0:
        verdict = prove_barrier(task, ellipsoid.barrier(), "quadratic", means)
        if isinstance(verdict, Candidate):
            return verdict
        failure = verdict
    if means.deadline.passed:
        return TIMED_OUT
    return failure if shape == "quadratic" else _train(task, ellipsoid, shape, means)


def attempt(
    obligation: Obligation, names: Sequence[str], means: Means, max_leaves: int = MAX_LEAVES
) -> Candidate[SplitProof] | Failed:
    """Prove a `Statement`'s obligation, whose subject has these names, or say where it fails."""
    verdict = prove(obligation, means.deadline, max_leaves=max_leaves, threads=means.threads)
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
    task: Task, barrier: Barrier, shape: str, means: Means, max_leaves: int = MAX_LEAVES
) -> Candidate[Certified] | Failed:
    proofs = {}
    for obligation in task.obligations(barrier):
        verdict = attempt(obligation, task.states, means, max_leaves)
        if not isinstance(verdict, Candidate):
            return verdict
        proofs[obligation.name] = verdict.proof
    _log.info("  proved a %s barrier, in %d boxes", shape, sum(p.leaves for p in proofs.values()))
    return Candidate(Certified(barrier, shape, proofs))


def _train(
    task: Task, start: Ellipsoid, shape: Shape, means: Means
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
        trainer, tries = Trainer(task, start, layout, means.rng), 0
        for number in range(1, _ROUNDS + 1):
            if means.deadline.passed:
                return Unknown(f"{TIMED_OUT.reason}; until then, {failure.reason}")
            if number % _ROUNDS_A_RATE == 0:
                trainer.slow_down()
            if not trainer.round():
                continue
            max_leaves = min(MAX_LEAVES, 20_000 * 10 ** (size - 1))
            verdict = prove_barrier(task, trainer.barrier(), name, means, max_leaves)
            if isinstance(verdict, Candidate):
                return verdict
            failure = Unknown(f"for the last barrier tried, {verdict.reason}")
            trainer.learn_from(verdict.states, must_hold_them=verdict.name == "initial")
            if (tries := tries + 1) == _MAX_PROOF_TRIES:
                break
    return failure
