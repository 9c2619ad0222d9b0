"""Decides whether a system is safe for certain: by a failing run, or by an invariant."""

import logging
from functools import partial

import numpy as np

from safehold_offline.barrier.falsifier import Run, Subject, edges, falsify
from safehold_offline.barrier.synthesis import Certified, synthesize
from safehold_offline.barrier.task import Task, danger_graph, sample
from safehold_offline.check.invariant_rule import closed_loop, invariant_obligations
from safehold_offline.check.statement import Step, call, sensed
from safehold_offline.jobs import Deadline
from safehold_offline.model.box import Box
from safehold_offline.model.builder import Builder
from safehold_offline.model.mission import Shape
from safehold_offline.model.system import System
from safehold_offline.model.verdict import Proved, Refuted, Unknown

_log = logging.getLogger("safehold")

_DEVIATIONS = 6  # how far out the falsifier draws normal noise


def decide_certain(
    system: System, shape: Shape, deadline: Deadline, seed: int, threads: int = 1
) -> Proved[Certified] | Refuted[Run] | Unknown:
    rng, subject = np.random.default_rng(seed), system_subject(system)
    _log.info("Simulating runs under extreme noise")
    if run := falsify(subject, system.horizon, deadline, rng):
        return Refuted(run)
    verdict: Proved[Certified] | Unknown
    if not all(noise.bounded for noise in system.noises):
        verdict = Unknown("normal noise has no bound, so no invariant can cover it")
    elif not system.domain.contains(system.initial):
        verdict = Unknown("the initial set reaches just outside the domain")
    else:
        _log.info("Searching for a barrier")
        inside = sample(system.initial, 128, rng)
        obligations = partial(invariant_obligations, system)
        task = Task(system.states, subject.step, system.domain, subject.danger, inside, obligations)
        verdict = synthesize(task, shape, deadline.within(0.9 * deadline.remaining), rng, threads)
    if isinstance(verdict, Unknown) and (run := falsify(subject, system.horizon, deadline, rng, 4)):
        return Refuted(run)
    return verdict


def system_subject(system: System) -> Subject:
    reach = [(noise, 1 if noise.bounded else _DEVIATIONS) for noise in system.noises]
    drawn = Box.of((noise.lower * times, noise.upper * times) for noise, times in reach)
    size, unsafe = len(system.states), system.unsafe
    builder, (state, noise, _) = Builder.with_parts(size, size, len(system.disturbances))
    return Subject(
        step=Step(closed_loop(system), drawn),
        initial=system.initial,
        danger=danger_graph(system.domain, lambda s: [call(unsafe.margin, s)] if unsafe else []),
        dangers=(*edges(system.states, system.domain, "the domain's end"), "the state is unsafe"),
        command=system.controller and builder.finish(call(system.controller, sensed(state, noise))),
        columns=(
            *system.states,
            *system.commands,
            *(f"{name} noise" for name in system.states),
            *system.disturbances,
        ),
    )
