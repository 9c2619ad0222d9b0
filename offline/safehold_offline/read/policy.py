"""Reads a mission's policy: one network for all loops, with all that surrounded it in training."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from safehold_offline.model.builder import Value
from safehold_offline.model.mission import Mission, MissionLoop
from safehold_offline.read.expression import Scope, require_name
from safehold_offline.read.mission_file import PolicyTable
from safehold_offline.read.policy_network import PolicyNetwork
from safehold_offline.read.sources import Source
from safehold_runtime.bundle import MAX_MEMORY
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Graph, Op


@dataclass(frozen=True, eq=False)
class PolicyFile:
    path: Path  # of the mission
    table: PolicyTable
    network: PolicyNetwork
    channels: dict[str, int]  # those that it reads, with their positions among the mission's

    @property
    def memory(self) -> int:
        """The earlier observations, whether there are any if that matters, and the state."""
        table = self.table
        earlier = (table.history - 1) * len(table.observation)
        return earlier + self._pads_with_first + self.network.state

    @property
    def own_inputs(self) -> tuple[int, int, int]:
        """The widths of its memory, its last action and its channels."""
        return self.memory, len(self.table.action), len(self.channels)

    @property
    def _pads_with_first(self) -> bool:
        return self.table.history > 1 and self.table.history_start == "first"

    def act(self, observation: Value, memory: Value) -> tuple[Value, Value]:
        """The next memory, and the action."""
        table, builder, width = self.table, observation.builder, len(observation)
        earlier, state = (
            memory[: (table.history - 1) * width],
            memory[len(memory) - self.network.state :],
        )
        x, begun = self._normalised(observation), []
        if self._pads_with_first:
            repeated = x[list(range(width)) * (table.history - 1)]
            earlier = builder.apply(Op.WHERE, memory[len(earlier)], earlier, repeated, exact=False)
            begun = [builder.constant(1, exact=False)]
        stack = builder.join([earlier, x])
        seen = self._normalised(stack) if table.history > 1 else stack
        outputs = builder.embed(self.network.graph, builder.join([seen, state]))
        action, state = outputs[: len(table.action)], outputs[len(table.action) :]
        if ends := table.clip:
            action = builder.clip(action, float(ends[0]), float(ends[1]), exact=False)
        return builder.join([stack[width:], *begun, state]), action

    def _normalised(self, x: Value) -> Value:
        """If the statistics are for as many values: one observation's, or a whole stack's."""
        builder, scaling = x.builder, self.table.normalise
        if scaling is None or len(scaling.mean) != len(x):
            return x
        x = builder.apply(Op.SUB, x, list(map(float, scaling.mean)), exact=False)
        gains = [1 / math.sqrt(variance + scaling.epsilon) for variance in scaling.variance]
        x = builder.apply(Op.MUL, x, gains, exact=False)
        if scaling.clip is not None:
            x = builder.clip(x, -float(scaling.clip), float(scaling.clip), exact=False)
        return x

    def graph(
        self, loops: Sequence[MissionLoop], wheels: Sequence[str], setpoint: Sequence[str]
    ) -> Graph:
        """As `Plan.policy` has it."""
        names = [
            *(f"{loop.name}.{state.name}" for loop in loops for state in loop.states),
            *(f"{loop.name}.last_{command.name}" for loop in loops for command in loop.commands),
            *(f"{wheel}.speed" for wheel in wheels),
            *(f"setpoint.{name}" for name in setpoint),
        ]
        first = len(names)
        names += (f"memory {n}" for n in range(self.memory))  # which no expression can name
        names += (*(f"last.{name}" for name in self.table.action), *self.channels)
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(self.path, f"{twice[0]!r} means two things", "Rename one.", "policy")
        scope, table = Scope.over(self.path, names, exact=False), self.table.observation
        observation, builder = scope.vector("policy.observation", table, list(table)), scope.builder
        return builder.finish(
            builder.join(self.act(observation, builder.input[first : first + self.memory]))
        )

    def flown_by(self, mission: Mission) -> Mission:
        return replace(mission, memory=self.memory, senses=tuple(self.channels.values()))


def read_policy(mission: Source, table: PolicyTable, channels: Sequence[str]) -> PolicyFile:
    path = mission.path
    for name in (*table.observation, *table.action):
        require_name(path, name, "policy")
    network = PolicyNetwork(path, mission.beside(table.network), table)
    if scaling := table.normalise:
        width = len(table.observation)
        fitting = len(scaling.mean) if len(scaling.mean) == width * table.history else width
        for key, listed in (("mean", scaling.mean), ("variance", scaling.variance)):
            if len(listed) != fitting:
                problem = (
                    f"lists {len(listed)}, but {table.network} has {width * table.history} inputs"
                )
                remedy = "List one for each, in the network's order."
                raise InputError(path, problem, remedy, f"policy.normalise.{key}")
        if not all(variance + scaling.epsilon for variance in scaling.variance):
            raise InputError(path, "divides by zero", "Give an epsilon.", "policy.normalise")
    words = set(re.findall(r"[\w.]+", " ".join(table.observation.values())))
    policy = PolicyFile(path, table, network, {x: n for n, x in enumerate(channels) if x in words})
    if policy.memory > MAX_MEMORY:
        problem = f"its history and state are {policy.memory:,} values, of at most {MAX_MEMORY:,}"
        raise InputError(path, problem, "Make them smaller.", "policy")
    return policy
