"""Cuts a plant after whatever depends on the commands alone, such as a saturation.

The values that cross the cut are its *efforts*. A plant is often nearly linear in those, though
it is far from linear in the commands.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from safehold_offline.model.builder import Builder, Value, call, graph_of
from safehold_offline.model.obligation import Flags
from safehold_offline.model.ode import Integrated, stepped
from safehold_offline.model.system import System
from safehold_runtime.graph import Graph, Node, Op


class Cut(NamedTuple):
    """`plant(state, command, disturbance)` is `rest(state, efforts(command), disturbance)`."""

    efforts: tuple[Graph, ...]  # each gives one value
    rest: Graph


def cut_plant(system: System) -> Cut:
    plant = system.plant
    if not isinstance(plant, Integrated):
        return _cut(plant, system)
    # Commands are held over the period, so all the stages of an integrator share their efforts.
    efforts, rate = _cut(plant.derivative, system)

    def rest(state: Value, held: Value) -> Value:
        h = plant.period / plant.substeps
        for _ in range(plant.substeps):
            state = stepped(lambda at: call(rate, at, held), state, plant.method, h)
        return state

    return Cut(efforts, graph_of(rest, rate.outputs, rate.inputs - rate.outputs))


def _cut(plant: Graph, system: System) -> Cut:
    size, commands = len(system.states), len(system.commands)
    is_command = np.zeros(plant.inputs, np.bool_)
    is_command[size : size + commands] = True
    reads = _reads(plant)
    cut = [
        index
        for index, node in enumerate(plant.nodes)
        if node.width == 1
        and reads[index].any()
        and not reads[index][:, ~is_command].any()
        and not _is_linear(node, [reads[operand].any() for operand in node.operands])
    ]

    def candidates(command: Value) -> Value:
        """The commands and the nodes cut, none of which reads the zeros."""
        builder = command.builder
        places = np.where(is_command, np.arange(plant.inputs) - size, commands)
        given = builder.gather([command, builder.constant(0, exact=True)], places)
        values = _copied(plant, given, {})
        return builder.join([command, *(values[index] for index in cut)])

    def rest(state: Value, given: Value, disturbance: Value) -> Value:
        inputs = state.builder.join([state, given[:commands], disturbance])
        known = {index: given[commands + place] for place, index in enumerate(cut)}
        return _copied(plant, inputs, known)[-1]

    count, disturbances = commands + len(cut), len(system.disturbances)
    whole = graph_of(rest, size, count, disturbances)
    used = np.flatnonzero(_reads(whole)[-1][:, size : size + count].any(axis=0)).tolist() or [0]

    def rest_of_used(state: Value, efforts: Value, disturbance: Value) -> Value:
        # No output depends on the other candidates, so any number can stand for them.
        places = [used.index(k) if k in used else 0 for k in range(count)]
        return call(whole, state, efforts[places], disturbance)

    return Cut(
        tuple(graph_of(lambda command, k=k: candidates(command)[k], commands) for k in used),
        graph_of(rest_of_used, size, len(used), disturbances),
    )


def _copied(graph: Graph, inputs: Value, known: dict[int, Value]) -> list[Value]:
    """Each node's value at these inputs, but with some of the values given."""
    builder: Builder = inputs.builder
    values = [inputs]
    for index, node in enumerate(graph.nodes[1:], 1):
        if index in known:
            values.append(known[index])
        else:
            operands = tuple(values[operand].node for operand in node.operands)
            builder.nodes.append(replace(node, operands=operands))
            values.append(Value(builder, len(builder.nodes) - 1))
    return values


def _reads(graph: Graph) -> list[Flags]:
    """For each node, by element and input: whether the one may depend on the other."""
    reads = [np.eye(graph.inputs, dtype=np.bool_)]
    for node in graph.nodes[1:]:
        operands = [reads[operand] for operand in node.operands]
        if node.op is Op.CONSTANT:
            reads.append(np.zeros((node.width, graph.inputs), np.bool_))
        elif node.op is Op.GATHER:
            reads.append(np.concatenate(operands)[node.data])
        elif node.op is Op.DENSE:
            reads.append(np.tile(operands[0].any(axis=0), (node.width, 1)))
        else:
            reads.append(np.any(operands, axis=0))
    return reads


def _is_linear(node: Node, varies: list[np.bool_]) -> bool:
    if node.op is Op.MUL:
        return not all(varies)
    if node.op is Op.DIV:
        return not varies[1]
    return node.op in (Op.INPUT, Op.GATHER, Op.DENSE, Op.ADD, Op.SUB, Op.NEG)
