"""Reads a mission's policy: one network for all loops, with all that surrounded it in training."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from safehold_offline.model.builder import Value
from safehold_offline.model.mission import MissionLoop
from safehold_offline.read.expression import Scope, require_name
from safehold_offline.read.mission_file import PolicyTable
from safehold_offline.read.onnx import load_model, read_onnx
from safehold_offline.read.sources import Source
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Graph, Op


@dataclass(frozen=True, eq=False)
class PolicyFile:
    path: Path  # of the mission
    table: PolicyTable
    source: Source  # the ONNX file
    output: str
    network: Graph

    def act(self, observation: Value) -> Value:
        x, builder = observation, observation.builder
        if scaling := self.table.normalise:
            x = builder.apply(Op.SUB, x, list(map(float, scaling.mean)), exact=False)
            gains = [1 / math.sqrt(variance + scaling.epsilon) for variance in scaling.variance]
            x = builder.apply(Op.MUL, x, gains, exact=False)
            if scaling.clip is not None:
                x = builder.clip(x, -float(scaling.clip), float(scaling.clip), exact=False)
        action = builder.embed(self.network, x)
        if ends := self.table.clip:
            return builder.clip(action, float(ends[0]), float(ends[1]), exact=False)
        return action

    def graph(
        self, loops: Sequence[MissionLoop], wheels: Sequence[str], setpoint: Sequence[str]
    ) -> Graph:
        """As `Plan.policy` has it."""
        names = [
            *(f"{loop.name}.{state.name}" for loop in loops for state in loop.states),
            *(f"{loop.name}.last_{command.name}" for loop in loops for command in loop.commands),
            *(f"{wheel}.speed" for wheel in wheels),
            *(f"setpoint.{name}" for name in setpoint),
            *(f"last.{name}" for name in self.table.action),
        ]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(self.path, f"{twice[0]!r} means two things", "Rename one.", "policy")
        scope, table = Scope.over(self.path, names, exact=False), self.table.observation
        return scope.builder.finish(
            self.act(scope.vector("policy.observation", table, list(table)))
        )


def read_policy(mission: Source, table: PolicyTable) -> PolicyFile:
    path, source = mission.path, mission.beside(table.network)
    for name in (*table.observation, *table.action):
        require_name(path, name, "policy")
    output = _chosen_output(path, table, load_model(source).outputs)
    network = read_onnx(source, output)
    counts = [
        ("observation", len(table.observation), network.inputs, "inputs"),
        ("action", len(table.action), network.outputs, f"values in {output!r}"),
    ]
    if scaling := table.normalise:
        counts += [
            ("normalise.mean", len(scaling.mean), network.inputs, "inputs"),
            ("normalise.variance", len(scaling.variance), network.inputs, "inputs"),
        ]
        if not all(variance + scaling.epsilon for variance in scaling.variance):
            raise InputError(path, "divides by zero", "Give an epsilon.", "policy.normalise")
    for key, listed, width, what in counts:
        if listed != width:
            problem = f"lists {listed}, but {table.network} has {width} {what}"
            remedy = "List one for each, in the network's order."
            raise InputError(path, problem, remedy, f"policy.{key}")
    return PolicyFile(path, table, source, output, network)


def _chosen_output(path: Path, table: PolicyTable, outputs: tuple[str, ...]) -> str:
    choices: dict[int | str | None, str] = {name: name for name in outputs}
    choices |= dict(enumerate(outputs, 1)) | ({None: outputs[0]} if len(outputs) == 1 else {})
    if table.output not in choices:
        problem = f"has to say which output of {table.network} is the action"
        remedy = f"Give its number, from 1, or its name: {', '.join(map(repr, outputs))}."
        raise InputError(path, problem, remedy, "policy.output")
    return choices[table.output]
