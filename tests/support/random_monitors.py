"""Random plans with users' classifiers, slow monitors and derived friction."""

from dataclasses import replace

import numpy as np

from safehold_runtime import layout
from safehold_runtime.circuit import TRUE, Circuit
from safehold_runtime.classifier import FEATURE_COUNT, Classifier, Region
from safehold_runtime.plan import NO_ACTUATORS, Reading
from safehold_runtime.signals import Signal, signal_widths
from support.plans import affine, within
from support.random_plans import random_modes, random_plan, random_policy, sized_graph
from support.random_shields import KINDS as SHIELDS
from support.random_shields import random_shielded

HOSTS = ("alone", "loops", "shield")


def random_classifier(rng, name, plan):
    modelled = [n for n, wheel in enumerate(plan.wheels) if wheel.model]
    wheel = int(rng.choice(modelled)) if modelled and rng.random() < 0.5 else None
    window, every = (1, 1) if wheel is not None else rng.integers(1, 4, 2).tolist()
    channels = len(layout.states(plan)) + 2 * len(plan.wheels)
    count = rng.integers(1, 5)
    sources = rng.integers(channels, size=count)
    if wheel is not None:
        sources = np.append(rng.integers(9, size=count), rng.integers(9, FEATURE_COUNT, 2))
    inputs, classes = window * len(sources), int(rng.choice([2, 3, 16]))
    network = affine(rng.normal(size=(classes, inputs)), rng.normal(size=classes))
    if rng.random() < 0.3:
        network = sized_graph(rng, inputs, classes)
    regions = tuple(
        Region(within(*rng.choice([1, 1e4, 1e4], inputs)), affine(rng.normal(size=inputs), -1))
        if rng.random() < 0.8
        else None
        for _ in range(classes)
    )
    names = tuple(f"class{n}" for n in range(classes))
    return Classifier(name, names, wheel, tuple(sources.tolist()), window, every, network, regions)


def _sensed(rng, wheel):
    every, reading = int(rng.integers(1, 4)), Reading(rng.integers(3))
    gain, inertia = np.float32([1 / every, 1e-3 * rng.random()]).tolist() if reading else (0, 0)
    model = wheel.model if rng.random() < 0.8 else None
    return replace(wheel, model=model, every=every, reading=reading, gain=gain, inertia=inertia)


def random_monitoring(rng, host, wheels=None):
    if host == "shield":
        plan = random_shielded(rng, SHIELDS[rng.integers(len(SHIELDS))])
    else:
        plan = random_plan(rng, 1, wheels, features=0 if host == "alone" else None)
    if host == "alone":
        plan = replace(plan, loops=(), actuators=NO_ACTUATORS, fine=False)
    channels = tuple(Signal(f"channel{n}") for n in range(rng.integers(not plan.wheels, 3)))
    plan = replace(plan, channels=channels, wheels=tuple(_sensed(rng, x) for x in plan.wheels))
    names = [f"monitor{n}" for n in range(rng.integers(not plan.wheels, 3))]
    plan = replace(plan, classifiers=tuple(random_classifier(rng, name, plan) for name in names))
    if plan.policy:
        memory, senses = (
            int(rng.integers(4)),
            tuple(rng.permutation(len(channels))[: rng.integers(3)].tolist()),
        )
        policy = random_policy(
            rng, plan.policy.inputs + memory + len(senses), plan.policy.outputs + memory
        )
        plan = replace(plan, policy=policy, memory=memory, senses=senses)
    modes = random_modes(rng, sum(signal_widths([x.name for x in plan.wheels], names).values()))
    invariant = Circuit(len(modes.circuit.latches), outputs=(TRUE,))
    return replace(plan, modes=modes, invariant=invariant, bars=None)
