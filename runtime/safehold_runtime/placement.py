"""Where a graph's values lie in a microcontroller's scratch memory."""

from collections.abc import Sequence

import numpy as np

from safehold_runtime.graph import Graph

MAX_SPANS = 1 << 22  # nodes from each operand to its reader, in all, which a board has to check


def starts_of(graph: Graph) -> tuple[int, ...]:
    """In a compact graph, each node takes the first room that no later node still reads."""
    if not graph.compact or _spans(graph) > MAX_SPANS:
        return graph.offsets[:-1]
    starts: list[int] = []
    live: list[tuple[int, int, int]] = []  # each a start, an end and the last reader
    for index, (node, last) in enumerate(zip(graph.nodes, _last_readers(graph), strict=True)):
        live, start = sorted(one for one in live if one[2] >= index), 0
        for taken, end, _ in live:
            if taken - start >= node.width:
                break
            start = end
        starts.append(start)
        live.append((start, start + node.width, last))
    return tuple(starts)


def values_needed(graph: Graph) -> int:
    return max(start + x.width for start, x in zip(starts_of(graph), graph.nodes, strict=True))


def keeps_operands(graph: Graph, starts: Sequence[int], room: int) -> bool:
    """Whether no node lies on the input, or on a value that is still to be read."""
    first = np.array(starts, np.int64)
    ends = first + [node.width for node in graph.nodes]
    if first[0] or ends.max() > room or _spans(graph) > MAX_SPANS:
        return False
    meanwhile = (slice(n + 1, last + 1) for n, last in enumerate(_last_readers(graph)))
    return not any(
        ((first[x] < ends[n]) & (first[n] < ends[x])).any() for n, x in enumerate(meanwhile)
    )


def _last_readers(graph: Graph) -> list[int]:
    last = list(range(len(graph.nodes)))
    for index, node in enumerate(graph.nodes):
        for operand in (0, *node.operands):
            last[operand] = index
    return last


def _spans(graph: Graph) -> int:
    return sum(index - x for index, node in enumerate(graph.nodes) for x in node.operands)
