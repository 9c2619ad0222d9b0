"""A hold's policy: one network for the whole body, or the same network for each axis."""

from dataclasses import dataclass

import numpy as np

from safehold_offline.model.builder import Builder, Value, call, joined
from safehold_offline.model.hold import AXES, UNIT
from safehold_offline.model.rational import inverse
from safehold_offline.model.spacecraft import Spacecraft, Vector
from safehold_offline.read.policy import PolicyFile
from safehold_offline.read.spacecraft_policy import (
    conjugate_times,
    in_body,
    normalised,
    observed_action,
    shorter_way,
    wanted_torque,
)
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Graph, Op


@dataclass(frozen=True, eq=False)
class HoldPolicy:
    each_axis: bool
    whole: Graph | None  # see `Plan.policy`
    # The commands before any limit: all three of the action, or each of its own loop's states.
    wanted: tuple[Graph, ...]

    def network(self, index: int, limits: Vector) -> Graph:
        """A whole policy's torque is scaled down into the limits, so it keeps its direction."""
        if self.each_axis:
            return self.wanted[index]
        builder = Builder(self.wanted[0].inputs)
        commands = call(self.wanted[0], builder.input)
        loads = builder.apply(Op.MUL, commands, [float(1 / x) for x in limits], exact=False)
        most = builder.largest(builder.apply(Op.ABS, loads, exact=False), exact=False)
        excess = builder.apply(Op.MAX, most, 1, exact=False)
        return builder.finish(builder.apply(Op.DIV, commands[index], excess, exact=False))


def hold_policy(
    policy: PolicyFile, craft: Spacecraft, torque_mNm: list[str], *, each_axis: bool
) -> HoldPolicy:
    inertia = craft.body_inertia
    if each_axis and (policy.memory or policy.channels):
        problem = "a network for each axis can have no history, state or channel"
        raise InputError(policy.path, problem, "Use one for the whole body.", "policy.each_axis")
    if each_axis:
        graphs = (_for_axis(policy, craft, torque_mNm, index) for index in range(3))
        return HoldPolicy(each_axis, None, tuple(graphs))
    builder = Builder(len(policy.table.action))
    torque = wanted_torque(policy, builder.input, torque_mNm)
    decoupled = (np.diag(inertia.diagonal()) @ inverse(inertia)).astype(float)
    commands = builder.finish(builder.dense(torque, decoupled, exact=False))
    return HoldPolicy(each_axis, _for_body(policy, craft), (commands,))


def _for_axis(policy: PolicyFile, craft: Spacecraft, torque_mNm: list[str], index: int) -> Graph:
    builder, (angle, rate) = Builder.with_parts(1, 1)
    inertia = builder.constant(float(craft.inertia[index][index]), exact=False)
    names = {"axis.angle": angle, "axis.rate": rate, "axis.inertia": inertia}
    _, action = observed_action(policy, {}, names, [builder.input[:0]] * 3)
    return builder.finish(wanted_torque(policy, action, torque_mNm)[index])


def _for_body(policy: PolicyFile, craft: Spacecraft) -> Graph:
    """It sees what it would in a slew, worked back from the loops' states, and those as well."""
    widths = 6, 3, len(craft.wheels), 4, *policy.own_inputs
    builder, (states, sent, speeds, target, *own) = Builder.with_parts(*widths)
    # With Rodrigues parameters p, the quaternion is along (1 - p.p, 2 p).
    twice = builder.apply(Op.MUL, states[0::2], float(UNIT / 2), exact=False)
    squares = builder.apply(Op.MUL, twice, twice, exact=False)
    error = normalised(joined(builder.dense(squares, [-0.25] * 3, 1, exact=False), twice))
    inverted = builder.apply(Op.MUL, normalised(target), [1, -1, -1, -1], exact=False)
    attitude = shorter_way(conjugate_times(inverted, error))
    rate = builder.apply(Op.MUL, states[1::2], float(UNIT), exact=False)
    if any(craft.orbit_rate):
        frame = in_body(attitude, builder.constant(np.array(craft.orbit_rate), exact=False))
        rate = builder.apply(Op.ADD, rate, frame, exact=False)
    names: dict[str, Value] = {f"{x.name}.speed": speeds[n] for n, x in enumerate(craft.wheels)}
    for n, axis in enumerate(AXES):
        of_loop = {"angle": states[2 * n], "rate": states[2 * n + 1], "last_u": sent[n]}
        names |= {f"{axis}.{name}": value for name, value in of_loop.items()}
    vectors = {"attitude": attitude, "error": error, "rate": rate}
    return builder.finish(builder.join(observed_action(policy, vectors, names, own)))
