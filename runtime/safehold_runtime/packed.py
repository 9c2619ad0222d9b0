"""Graphs, circuits, signals and ranges as sections of a payload."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from safehold_runtime.circuit import Circuit, Latch
from safehold_runtime.functions import Floats
from safehold_runtime.graph import Graph, Node, Op, evaluate
from safehold_runtime.refusal import BundleRefused, Refusal, require
from safehold_runtime.sections import Reader, Writer
from safehold_runtime.signals import MAX_SIGNALS, Ranges, Signal

MAX_NODES = 4096
MAX_VALUES = 1 << 16  # that a graph computes, its input included
MAX_OPERAND_VALUES = 1 << 20  # that all nodes of a graph read
DENSE_AGAIN = 32  # in place of an opcode: a dense node with the last one's data
MAX_VARIABLES = 1 << 18  # of a circuit

# One known answer at each of these sizes of input, since a mission's units are its own.
_PROBE_SCALES = (0.01, 0.1, 1.0, 10.0)
_NODE_WORDS = 4  # operation, width, number of operands, where its values start


def write_graph(out: Writer, graph: Graph) -> None:
    require(graph.flyable, Refusal.BAD_GRAPH, "it has exact nodes")
    table: list[int] = []
    links: list[int] = []
    numbers: list[Floats] = []
    weights = None
    for node, start in zip(graph.nodes, _starts(graph), strict=True):
        again = node.shared and weights == (node.data.shape, node.data.tobytes())
        if node.op is Op.DENSE:
            weights = node.data.shape, node.data.tobytes()
        numbers += [node.data] * (node.op in (Op.CONSTANT, Op.DENSE) and not again)
        table += (DENSE_AGAIN if again else node.op, node.width, len(node.operands), start)
        links += (*node.operands, *(node.data.tolist() if node.op is Op.GATHER else ()))
    out.words(table)
    out.words(links)
    out.floats(*numbers)
    probes = _probes(graph.inputs)
    out.floats(probes)
    out.floats(evaluate(graph, probes))


def _starts(graph: Graph) -> tuple[int, ...]:
    if not graph.compact:
        return graph.offsets[:-1]
    from safehold_runtime.placement import starts_of

    return starts_of(graph)


def _probes(width: int) -> Floats:
    """Scattered by integer arithmetic, so that they are the same on every machine."""
    numbers = np.arange(1, len(_PROBE_SCALES) * width + 1).reshape(-1, width)
    scattered = numbers * 40503 % 65536 / 32768 - 1
    return np.asarray(scattered * np.array(_PROBE_SCALES)[:, None], dtype=np.float32)


def read_graph(source: Reader, name: str, inputs: int, outputs: int | None) -> Graph:
    table, links, numbers = source.words(), source.words(), source.floats()
    require(len(table) <= _NODE_WORDS * MAX_NODES, Refusal.TOO_LARGE, f"{name}: too many nodes")
    require(sum(table[1::_NODE_WORDS]) <= MAX_VALUES, Refusal.TOO_LARGE, f"{name}: too wide")
    try:
        graph = Graph(_nodes(table, links, numbers))
    except (ValueError, IndexError, OverflowError) as error:
        raise BundleRefused(Refusal.BAD_GRAPH, f"{name}: {error}") from error
    read = sum(graph.nodes[i].width for node in graph.nodes for i in node.operands)
    require(read <= MAX_OPERAND_VALUES, Refusal.TOO_LARGE, f"{name}: too many operands")
    starts = tuple(table[3::_NODE_WORDS])
    if starts != graph.offsets[:-1]:
        from safehold_runtime.placement import keeps_operands

        apart, graph = keeps_operands(graph, starts, MAX_VALUES), replace(graph, compact=True)
        require(apart, Refusal.BAD_GRAPH, f"{name}: misplaced values")
    require(
        (graph.inputs, graph.outputs) == (inputs, outputs or graph.outputs),
        Refusal.BAD_GRAPH,
        f"{name}: {graph.inputs} inputs and {graph.outputs} outputs do not fit the mission",
    )
    probes = source.floats(len(_PROBE_SCALES) * inputs).reshape(-1, inputs)
    answers = source.floats(len(probes) * graph.outputs, finite=False)
    require(evaluate(graph, probes).tobytes() == answers.tobytes(), Refusal.WRONG_ANSWER, name)
    return graph


def _nodes(table: list[int], links: list[int], numbers: Floats) -> tuple[Node, ...]:
    """Each node takes its share of the links and the numbers, in turn."""
    nodes: list[Node] = []
    link, number, weights = 0, 0, numbers[:0]
    for code, width, count, _ in _rows(table, _NODE_WORDS):
        again = code == DENSE_AGAIN
        node = Node(Op.DENSE if again else Op(code), width, tuple(links[link : link + count]))
        link += count
        if again:
            node = replace(node, data=weights, shared=True)
        elif node.op is Op.GATHER:
            node = replace(node, data=np.array(links[link : link + width], np.int32))
            link += width
        elif node.op is Op.CONSTANT:
            node = replace(node, data=numbers[number : number + width])
            number += width
        elif node.op is Op.DENSE:
            columns = nodes[node.operands[0]].width + 1
            size = width * columns
            weights = numbers[number : number + size].reshape(width, columns)
            node = replace(node, data=weights)
            number += size
        nodes.append(node)
    if (link, number) != (len(links), len(numbers)):
        raise ValueError("the nodes do not use exactly the data that is stored")
    return tuple(nodes)


def _rows(words: Sequence[int], width: int) -> list[tuple[int, ...]]:
    require(len(words) % width == 0, Refusal.BAD_SECTION, "wrong size")
    return list(zip(*(words[column::width] for column in range(width)), strict=True))


def write_circuit(out: Writer, circuit: Circuit) -> None:
    defined = all(latch.reset is not None for latch in circuit.latches)
    require(defined, Refusal.BAD_CIRCUIT, "a latch has no reset value")
    out.words([circuit.inputs])
    out.words(word for latch in circuit.latches for word in (latch.next, bool(latch.reset)))
    out.words(literal for gate in circuit.gates for literal in gate)
    out.words(circuit.outputs)
    out.words(circuit.bad)
    out.words(circuit.constraints)


def read_circuit(source: Reader, name: str, inputs: int) -> Circuit:
    require(source.words(1) == [inputs], Refusal.BAD_CIRCUIT, f"{name}: needs {inputs} inputs")
    latches, gates = _rows(source.words(), 2), _rows(source.words(), 2)
    outputs, bad, constraints = (tuple(source.words()) for _ in range(3))
    require(inputs + len(latches) + len(gates) < MAX_VARIABLES, Refusal.TOO_LARGE, name)
    require(all(reset <= 1 for _, reset in latches), Refusal.BAD_CIRCUIT, f"{name}: bad reset")
    try:
        return Circuit(
            inputs,
            tuple(Latch(following, bool(reset)) for following, reset in latches),
            tuple((left, right) for left, right in gates),
            outputs,
            bad,
            constraints,
        )
    except ValueError as error:
        raise BundleRefused(Refusal.BAD_CIRCUIT, f"{name}: {error}") from error


def write_signals(out: Writer, signals: Sequence[Signal]) -> None:
    out.texts(signal.name for signal in signals)
    out.texts(signal.unit for signal in signals)


def read_signals(source: Reader) -> tuple[Signal, ...]:
    names = source.texts()
    require(names, Refusal.BAD_VALUE, "a list of signals is empty")
    require(len(names) <= MAX_SIGNALS, Refusal.TOO_LARGE, f"more than {MAX_SIGNALS} signals")
    require_distinct(names)
    return tuple(map(Signal, names, source.texts(len(names))))


def write_ranges(out: Writer, ranges: Ranges) -> None:
    out.floats(ranges.lower)
    out.floats(ranges.upper)


def read_ranges(source: Reader, width: int) -> Ranges:
    lower, upper = source.floats(width), source.floats(width)
    require((lower <= upper).all(), Refusal.BAD_VALUE, "a range ends before it starts")
    return Ranges(lower, upper)


def require_distinct(names: Sequence[str]) -> None:
    require(len(set(names)) == len(names), Refusal.BAD_VALUE, "a name is used twice")
