"""Random plans with a shield, a watch for stuck sensors, or wheels that have no model."""

from dataclasses import replace

import numpy as np

from safehold_runtime.events import ALARMS, Finding
from safehold_runtime.graph import Op
from safehold_runtime.shield import OUTCOMES, Drive, Shield
from safehold_runtime.signals import Ranges
from safehold_runtime.sparse import SparseGraph, SparseNode, SparseOp
from support.plans import affine
from support.random_plans import random_plan, random_policy, signals

KINDS = "drives", "measures", "watches"


def random_sparse(rng, inputs, nodes, risk=1.0):
    """With `risk`, some nodes divide, take roots or overflow."""
    constants = np.float32([0, -0.0, 1, *rng.normal(size=3), 3e30 if rng.random() < risk else 2])
    weights = np.array([6, risk / 2, risk / 4, 1, 1, 1, 2])
    made = []
    for known in range(len(constants) + inputs, len(constants) + inputs + nodes):
        op = SparseOp(rng.choice(len(weights), p=weights / weights.sum()))
        plus = int(rng.integers(4)) if op is SparseOp.SUM else 1 + (op is SparseOp.CHOOSE)
        minus = int(rng.integers(not plus, 3)) if op is SparseOp.SUM else 0
        pairs = tuple(map(tuple, rng.integers(known, size=(plus + minus, 2)).tolist()))
        made.append(SparseNode(op, pairs[:plus], pairs[plus:]))
    return SparseGraph(constants, inputs, tuple(made))


def random_shielded(rng, kind):
    plan = random_plan(rng, wheels=int(rng.integers(1, 3)))
    bare = [replace(one, model=None) if rng.random() < 0.7 else one for one in plan.wheels]
    plan = replace(plan, wheels=tuple(bare))
    measured = sum(len(loop.states) for loop in plan.loops)
    if kind == "watches":
        carried, seen = int(rng.integers(3)), measured + sum(len(x.commands) for x in plan.loops)
        weights = rng.normal(size=(carried + 1, carried + seen + 1)) * rng.choice([1, 1, 3e37])
        return replace(plan, watch=affine(weights, -1.5, then=Op.TANH))
    states, carried, own, commands = map(int, rng.integers(1, 5, 4))
    actuators, drives = len(plan.actuators.signals), kind == "drives"
    inputs = carried + actuators + states + 2 * len(bare) + 1 + drives * (own + commands + 1)
    graph = random_sparse(rng, inputs, 25, risk=0.1)

    def some(count):
        return tuple(rng.integers(graph.size, size=count).tolist())

    raised = rng.choice([*ALARMS, Finding.OUTSIDE_OUTER_SET], 2).tolist()
    radii = np.float32(rng.choice([0.5, 3, 3], inputs))
    alarms = tuple(zip(some(1), raised, strict=False))
    shield = Shield(
        signals(states), int(rng.integers(16)), Ranges(-radii, radii), graph, alarms, some(carried)
    )
    if not drives:
        return replace(plan, shield=replace(shield, measured=some(measured + len(plan.setpoint))))
    outcomes = tuple(some(own + actuators) for _ in range(OUTCOMES))
    drive = Drive(
        signals(commands), int(rng.integers(1, 4)), some(3), outcomes, signals(2), some(2)
    )
    actions = commands + int(rng.integers(2))
    return replace(
        plan,
        loops=(),
        setpoint=(),
        actuators=replace(plan.actuators, graph=None),
        policy=random_policy(rng, states + len(bare) + actions, actions),
        shield=replace(shield, drive=drive),
    )
