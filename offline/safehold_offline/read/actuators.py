"""Reads an actuator stage that a mission writes out, or allocates to its wheels."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from pathlib import Path

import numpy as np

from safehold_offline.model.box import Box
from safehold_offline.model.builder import Value, graph_of
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.mission import MissionLoop, qualified
from safehold_offline.read.expression import Scope
from safehold_offline.read.mission_file import ActuatorTable, AllocationTable, MissionFile
from safehold_offline.read.stage import Stage
from safehold_runtime.errors import InputError
from safehold_runtime.functions import Floats
from safehold_runtime.graph import Graph
from safehold_runtime.signals import Signal

Matrix = list[list[Fraction]]


class StageReader:
    def __init__(self, path: Path, file: MissionFile, loops: Sequence[MissionLoop]) -> None:
        self.path, self.file, self.loops, self.wheels = path, file, loops, list(file.wheel)
        owned = [(loop.name, command.name) for loop in loops for command in loop.commands]
        self.full_names, self.names = list(map(".".join, owned)), qualified(owned)

    def stage(self) -> Stage:
        if table := self.file.allocation:
            return self.allocated(
                table, self.axes(table, [x.axis for x in self.file.wheel.values()])
            )
        return self.written(self.file.actuator, [x.applied for x in self.file.loop.values()])

    def written(
        self, actuators: Mapping[str, ActuatorTable], applied: Sequence[Mapping[str, str]]
    ) -> Stage:
        sending = self._scope(self.names, exact=False)
        sending.names |= {name: sending.builder.input[n] for n, name in enumerate(self.full_names)}
        sent = [sending.number(a.command, f"actuator.{n}.command") for n, a in actuators.items()]
        receiving = self._scope(list(actuators), exact=True)
        for loop, table in zip(self.loops, applied, strict=True):
            if not table:
                example = f'{{ {loop.commands[0].name} = "25 * {next(iter(actuators))}" }}'
                remedy = f"Say what command the plant gets from the actuators, as in {example}."
                raise InputError(self.path, "this is missing", remedy, f"loop.{loop.name}.applied")
        received = [
            receiving.vector(f"loop.{loop.name}.applied", table, loop.system.commands)
            for loop, table in zip(self.loops, applied, strict=True)
        ]
        signals = [Signal(name, one.unit) for name, one in actuators.items()]
        limits = Box.of(one.limits for one in actuators.values())
        return Stage(signals, limits, _graph(sent), _graph(received))

    def axes(self, table: AllocationTable, given: Sequence[Sequence[Fraction]]) -> Matrix:
        """By wheel, and by command in the loops' order."""
        full = dict(zip(self.names, self.full_names, strict=True))
        order = [full.get(name, name) for name in table.commands]
        if sorted(order) != sorted(self.full_names):
            remedy = f"List each of these once: {', '.join(self.full_names)}."
            raise InputError(self.path, "is not the loops' commands", remedy, "allocation.commands")
        for wheel, axis in zip(self.wheels, given, strict=True):
            if len(axis) != len(order):
                problem, remedy = f"needs {len(order)} numbers", "Give one for each command."
                raise InputError(self.path, problem, remedy, f"wheel.{wheel}.axis")
        return [[axis[order.index(name)] for name in self.full_names] for axis in given]

    def allocated(self, table: AllocationTable, axes: Matrix) -> Stage:
        """The least motor torques, by sum of squares, whose reactions are the commands."""
        count, columns = len(self.wheels), [list(column) for column in zip(*axes, strict=True)]
        gram = [
            [sum(a[i] * a[j] for a in axes) for j in range(len(columns))]
            for i in range(len(columns))
        ]
        shares = _solved([list(map(Fraction, row)) for row in gram], columns) if axes else None
        if shares is None or max(abs(x) for row in shares for x in row) > 1e6:
            problem, remedy = "the wheels cannot give every command", "Check each wheel's axis."
            raise InputError(self.path, problem, remedy, "allocation")
        forward, onto = float(table.feed_forward) * np.eye(count), np.array(columns, float)
        sending = np.hstack((-np.array(shares, float).T, forward))
        receiving = np.hstack((-onto, onto @ forward))
        return Stage(
            [Signal(f"motor_{wheel}", table.unit) for wheel in self.wheels],
            Box.of([table.limits] * count),
            graph_of(lambda x: x.builder.dense(x, sending, exact=False), len(columns) + count),
            graph_of(lambda x: x.builder.dense(x, receiving, exact=True), 2 * count),
            tuple(tuple(map(float, axis)) for axis in axes),
        )

    def _scope(self, names: list[str], *, exact: bool) -> Scope:
        speeds = [f"{wheel}.speed" for wheel in self.wheels]
        return Scope.over(self.path, names + speeds, exact=exact)


def applied_at_rest(stage: Stage, signals: Floats) -> list[float]:
    speeds = [0] * (stage.applied.inputs - len(signals))
    return list(map(float, np.nan_to_num(evaluate_ideal(stage.applied, [*signals, *speeds]))))


def _graph(values: list[Value]) -> Graph:
    builder = values[0].builder
    return builder.finish(builder.join(values))


def _solved(gram: Matrix, right: Matrix) -> Matrix | None:
    """In fractions, so that every machine makes the same bundle. A zero pivot means singular."""
    rows = [left + more for left, more in zip(gram, right, strict=True)]
    for i in range(len(rows)):
        if not rows[i][i]:
            return None
        pivot = [x / rows[i][i] for x in rows[i]]
        rows = [[x - row[i] * p for x, p in zip(row, pivot, strict=True)] for row in rows]
        rows[i] = pivot
    return [row[len(rows) :] for row in rows]
