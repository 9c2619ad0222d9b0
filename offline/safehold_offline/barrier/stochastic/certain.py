"""Searches for what settles certain safety: a failing run, or an invariant. Also finds cores."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from safehold_offline.barrier.ellipsoid import fit_ellipsoid
from safehold_offline.barrier.sampling import sample
from safehold_offline.barrier.stochastic.k_step import synthesize_k_step
from safehold_offline.barrier.stochastic.simulation import Simulator
from safehold_offline.barrier.subjects import system_subject
from safehold_offline.barrier.synthesis import Certified, synthesize
from safehold_offline.barrier.task import Means, Task, avoiding_undefined
from safehold_offline.check.stochastic.invariant_rule import core_obligations, invariant_obligations
from safehold_offline.jobs.workers import TIMED_OUT
from safehold_offline.model.certificates import Invariant
from safehold_offline.model.mission import Shape
from safehold_offline.model.obligation import Reals
from safehold_offline.model.system import System
from safehold_offline.model.verdict import Candidate, Unknown

_log = logging.getLogger("safehold")

_UNBOUNDED = Unknown("normal noise has no bound, so no invariant can cover it")


def find_invariant(
    system: System, steps: Sequence[int], shape: Shape, means: Means
) -> Invariant | Unknown:
    """For one of these values of k. Ellipsoids are cheap, so each k has its turn at those first."""
    if not all(noise.bounded for noise in system.noises):
        return _UNBOUNDED
    if not system.domain.contains(system.initial):
        return Unknown("the initial set reaches just outside the domain")
    _log.info("Searching for a barrier")
    task = _task(system, sample(system.initial, 128, means.rng))
    start = fit_ellipsoid(task, means.deadline, means.rng)
    tries: list[tuple[int, Shape]] = [(k, shape) for k in steps]
    if shape == "auto":
        small = len(system.states) <= 2
        tries = [(k, "quadratic") for k in steps if small or k == steps[0]]
        tries += [(k, "auto") for k in steps[:2]]
    failure = TIMED_OUT
    for number, (k, one_shape) in enumerate(tries, 1):
        if means.deadline.passed:
            break
        part = means if number == len(tries) else means.share(0.7)
        posed = replace(task, obligations=partial(invariant_obligations, system, k=k))
        if k == 1:
            verdict = synthesize(posed, start, one_shape, part)
        else:
            verdict = synthesize_k_step(posed, k, start.frame, one_shape, part)
        if isinstance(verdict, Candidate):
            return _invariant(verdict.proof, k)
        if k == steps[0]:
            failure = verdict
    return failure


def find_core(simulator: Simulator, means: Means) -> Invariant | Unknown:
    """A set that is never left, around the states at which the runs that survive end up."""
    system, rng = simulator.system, means.rng
    if not all(noise.bounded for noise in system.noises):
        return _UNBOUNDED
    _log.info("Searching for a core that is safe forever")
    *_, (states, alive) = simulator.runs(simulator.starts(256, rng), simulator.steps, rng)
    if not alive.any():
        return Unknown("no simulated run survives, so there is no core to look for")
    task = replace(_task(system, states[alive]), obligations=partial(core_obligations, system))
    if task.dangerous(task.rollout(task.inside, 400, rng)).any():
        return Unknown("extreme noise can make even a settled run fail, so there is no core")
    verdict = synthesize(task, fit_ellipsoid(task, means.deadline, rng), "auto", means)
    return _invariant(verdict.proof, 1) if isinstance(verdict, Candidate) else verdict


def _invariant(found: Certified, k: int) -> Invariant:
    return Invariant(found.barrier, k, found.proofs)


def _task(system: System, inside: Reals) -> Task:
    subject, obligations = system_subject(system), partial(invariant_obligations, system)
    task = Task(system.states, subject.period, system.domain, subject.danger, inside, obligations)
    return avoiding_undefined(task)
