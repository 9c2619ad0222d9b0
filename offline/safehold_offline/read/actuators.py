"""Reads a mission's actuator stage: what the board sends, and what the plants make of it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np

from safehold_offline.model.box import Box
from safehold_offline.model.builder import Builder, Value, graph_of
from safehold_offline.model.mission import MissionLoop, qualified
from safehold_offline.read.expression import Scope
from safehold_offline.read.fields import Exact, Formula, Range, for_each
from safehold_offline.read.toml import Table
from safehold_runtime.bundle import MAX_SIGNALS
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Graph, Op
from safehold_runtime.plan import Actuators, Ranges, Signal

Matrix = list[list[Fraction]]


class ActuatorTable(Table):
    command: Formula
    limits: Range
    unit: str = ""


class AllocationTable(Table):
    commands: list[str]
    limits: Range
    feed_forward: Exact = Fraction(0)
    unit: str = ""


@dataclass(frozen=True, eq=False)
class Stage:
    signals: list[Signal]
    limits: Box
    sent: Graph
    applied: Graph

    @property
    def depends_on_speed(self) -> bool:
        """Whether a wheel's speed can change what the plants make of the signals."""
        read = [np.arange(self.applied.inputs) >= len(self.signals)]
        for node in self.applied.nodes[1:]:
            operands = [read[operand] for operand in node.operands]
            if node.op is Op.GATHER:
                read.append(np.concatenate(operands)[node.data])
            elif node.op is Op.DENSE:
                read.append((node.data[:, :-1] != 0) @ operands[0])
            else:
                read.append(np.any([np.zeros(node.width, np.bool_), *operands], axis=0))
        return bool(read[-1].any())

    def actuators(self, path: Path, defaults: Mapping[str, Fraction]) -> Actuators:
        names = [signal.name for signal in self.signals]
        default = for_each(path, "default_command", defaults, names, Fraction(0))
        bounds = self.limits.as_float32()
        within = np.clip(np.array(default, np.float32), bounds.lower, bounds.upper)
        for name, value, sent in zip(names, default, within.tolist(), strict=True):
            # A limit is rounded inward, so a value at that limit moves by one float32.
            if not math.isclose(value, sent, rel_tol=2**-22):
                problem, remedy = (
                    f"{float(value):g} is outside its limits",
                    "Give a value within them.",
                )
                raise InputError(path, problem, remedy, f"default_command.{name}")
        return Actuators(tuple(self.signals), _held_at_zero(self.sent, bounds), within)


class StageReader:
    def __init__(self, path: Path, loops: Sequence[MissionLoop], wheels: Sequence[str]) -> None:
        self.path, self.loops, self.wheels = path, loops, wheels
        self.owned = [(loop.name, command) for loop in loops for command in loop.commands]
        if len(self.owned) > MAX_SIGNALS:
            raise InputError(path, f"has more than {MAX_SIGNALS} commands", "Split the mission.")
        self.full_names = [f"{loop}.{command.name}" for loop, command in self.owned]
        self.names = qualified([(loop, command.name) for loop, command in self.owned])

    def direct(self) -> Stage:
        signals = [Signal(n, c.unit) for n, (_, c) in zip(self.names, self.owned, strict=True)]
        limits = Box.of(pair for loop in self.loops for pair in loop.command_range.ranges)
        same = graph_of(lambda commands, _: commands, len(signals), len(self.wheels))
        return Stage(signals, limits, same, same)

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
        )

    def _scope(self, names: list[str], *, exact: bool) -> Scope:
        speeds = [f"{wheel}.speed" for wheel in self.wheels]
        return Scope.over(self.path, names + speeds, exact=exact)


def _held_at_zero(sent: Graph, limits: Ranges) -> Graph:
    """No bound on rounding keeps a signal from crossing a limit of 0, so the board clips there."""
    builder = Builder(sent.inputs)
    signals = builder.embed(sent, builder.input)
    for op, ends in ((Op.MAX, limits.lower), (Op.MIN, limits.upper)):
        if (ends == 0).any():
            held = builder.apply(op, signals, 0, exact=False)
            signals = builder.gather(
                [signals, held], np.arange(len(ends)) + len(ends) * (ends == 0)
            )
    return builder.finish(signals)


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
