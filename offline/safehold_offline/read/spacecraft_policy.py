"""What a spacecraft's policy observes, and the torque that it asks for."""

from collections.abc import Mapping, Sequence

import numpy as np

from safehold_offline.model.builder import Builder, Value
from safehold_offline.model.spacecraft import Spacecraft
from safehold_offline.read.expression import Scope
from safehold_offline.read.policy import PolicyFile
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Graph, Op

GREATEST_TORQUE_MNM = 1e6  # a greater one is scaled down to this, and keeps its direction

# Row n of the product of a quaternion's conjugate with another has these of the second's
# components, and these signs.
_PARTNERS = np.array([[0, 1, 2, 3], [1, 0, 3, 2], [2, 3, 0, 1], [3, 2, 1, 0]])
_SIGNS = np.array([[1, 1, 1, 1], [1, -1, -1, 1], [1, 1, -1, -1], [1, -1, 1, -1]])


def policy_graph(policy: PolicyFile, craft: Spacecraft, torque_mNm: list[str]) -> Graph:
    """As `Plan.policy` has it with no loops. The action ends with the torque wanted on the body."""
    *carried, channels = policy.own_inputs
    widths = 4, 3, 4, 3 * len(craft.directions), len(craft.wheels), *carried, 3, channels
    builder, (attitude, rate, target, named, speeds, *own) = Builder.with_parts(*widths)
    del own[2]  # the last torque
    attitude = normalised(attitude)
    error = conjugate_times(normalised(target), attitude)
    vectors = {"attitude": shorter_way(attitude), "error": shorter_way(error), "rate": rate}
    for index, name in enumerate(craft.directions):
        vectors[name] = in_body(attitude, normalised(named[3 * index : 3 * index + 3]))
    for cone in craft.cones:
        if cone.name in craft.directions and cone.name != cone.direction:
            problem = f"{cone.name!r} names a cone, and another cone's direction"
            raise InputError(policy.path, problem, "Rename one.", "limits")
        vectors[cone.name] = (
            vectors[cone.direction]
            if isinstance(cone.direction, str)
            else in_body(attitude, builder.constant(np.array(cone.direction), exact=False))
        )
    names = {f"{wheel.name}.speed": speeds[n] for n, wheel in enumerate(craft.wheels)}
    memory, action = observed_action(policy, vectors, names, own)
    torque = wanted_torque(policy, action, torque_mNm)
    size = builder.largest(builder.apply(Op.ABS, torque, exact=False), exact=False)
    excess = builder.dense(size, 1 / GREATEST_TORQUE_MNM, exact=False)
    scaled = builder.apply(
        Op.DIV, torque, builder.apply(Op.MAX, excess, 1, exact=False), exact=False
    )
    return builder.finish(builder.join([memory, action, scaled]))


def observed_action(
    policy: PolicyFile,
    vectors: Mapping[str, Value],
    names: Mapping[str, Value],
    own: Sequence[Value],
) -> tuple[Value, Value]:
    """Observations may read the components of `vectors`, the other `names`, and `own_inputs`."""
    memory, last, channels = own
    scope, table = Scope(policy.path, last.builder, exact=False), policy.table
    for name, vector in vectors.items():
        scope.names |= {f"{name}.{x}": vector[n] for n, x in enumerate("wxyz"[-len(vector) :])}
    scope.names |= {f"last.{table.action[n]}": last[n] for n in range(len(last))} | dict(names)
    scope.names |= {name: channels[n] for n, name in enumerate(policy.channels)}
    seen = scope.vector("policy.observation", table.observation, list(table.observation))
    return policy.act(seen, memory)


def wanted_torque(policy: PolicyFile, action: Value, torque_mNm: list[str]) -> Value:
    scope = Scope(policy.path, action.builder, exact=False)
    scope.define_elements(policy.table.action, action, "policy.action")
    texts = enumerate(torque_mNm, 1)
    return action.builder.join([scope.number(x, f"policy.torque_mNm[{n}]") for n, x in texts])


def normalised(x: Value) -> Value:
    builder = x.builder
    square = builder.dense(builder.apply(Op.MUL, x, x, exact=False), np.ones(len(x)), exact=False)
    return builder.apply(Op.DIV, x, builder.apply(Op.SQRT, square, exact=False), exact=False)


def shorter_way(q: Value) -> Value:
    """With w >= 0."""
    builder = q.builder
    negative = builder.apply(Op.LESS, q[0], 0, exact=False)
    return builder.apply(Op.MUL, q, builder.dense(negative, -2, 1, exact=False), exact=False)


def conjugate_times(a: Value, b: Value) -> Value:
    builder = a.builder
    products = builder.apply(
        Op.MUL, a[[0, 1, 2, 3] * 4], b[_PARTNERS.ravel().tolist()], exact=False
    )
    return builder.dense(products, np.kron(np.eye(4), np.ones(4)) * _SIGNS.ravel(), exact=False)


def in_body(attitude: Value, direction: Value) -> Value:
    """q* s q, as (s* q)* q, since the conjugate of a vector is its opposite."""
    builder = attitude.builder
    pure = builder.join([builder.constant(0, exact=False), direction])
    return conjugate_times(conjugate_times(pure, attitude), attitude)[1:]
