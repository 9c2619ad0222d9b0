"""Barrier certificates, and the coordinates in which their proofs split the state."""

import struct
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from safehold_offline.model.box import Box
from safehold_offline.model.builder import Value
from safehold_offline.model.obligation import Reals
from safehold_offline.model.verdict import Damaged, Mismatched
from safehold_runtime.graph import Graph
from safehold_runtime.packed import read_graph, write_graph
from safehold_runtime.sections import Reader, Writer

_FRAME_HEADER = struct.pack("<8sI", b"SHFRAME\0", 1)


@dataclass(frozen=True, eq=False)
class Frame:
    """`state = axes @ z + centre`. Boxes in z fit a tilted set far better than boxes of states."""

    axes: Reals  # lower triangular, with no zero on the diagonal
    centre: Reals

    def state_at(self, z: Value) -> Value:
        return z.builder.dense(z, self.axes, self.centre, exact=True)

    def inverse(self) -> list[list[Fraction]]:
        """Of the axes, exactly."""
        size = len(self.centre)
        inverse: list[list[Fraction]] = []
        for i, row in enumerate([Fraction(x) for x in row] for row in self.axes.tolist()):
            known = (sum(row[k] * inverse[k][j] for k in range(i)) for j in range(size))
            inverse.append([(int(i == j) - part) / row[i] for j, part in enumerate(known)])
        return inverse

    def covering(self, states: Box) -> Box:
        """A box of z that reaches every one of these states, in exact arithmetic."""
        centre = map(Fraction, self.centre.tolist())
        moved = [(low - c, high - c) for (low, high), c in zip(states.ranges, centre, strict=True)]
        ranges = []
        for row in self.inverse():
            terms = [sorted((w * low, w * high)) for w, (low, high) in zip(row, moved, strict=True)]
            ranges.append((Fraction(sum(t[0] for t in terms)), Fraction(sum(t[1] for t in terms))))
        if any(abs(end) > 1e50 for ends in ranges for end in ends):
            raise Damaged("a frame is too close to singular")
        return Box.of(ranges)

    def encode(self) -> bytes:
        return _FRAME_HEADER + np.vstack((self.axes, self.centre)).astype("<f8").tobytes()

    @classmethod
    def decode(cls, data: bytes, size: int) -> "Frame":
        body = data.removeprefix(_FRAME_HEADER)
        if len(body) == len(data) or len(body) != 8 * size * (size + 1):
            raise Mismatched("a frame is damaged, or is for another number of states")
        numbers = np.frombuffer(body, "<f8").reshape(size + 1, size)
        axes = numbers[:-1]
        if not np.isfinite(numbers).all() or np.triu(axes, 1).any() or not axes.diagonal().all():
            raise Damaged("a frame is not finite, lower triangular and invertible")
        return cls(axes, numbers[-1])


@dataclass(frozen=True, eq=False)
class Barrier:
    """Its set is the states of the domain where the graph, with no rounding, is at most 1."""

    graph: Graph  # float32: the state -> one value
    frame: Frame

    def encode(self) -> tuple[bytes, bytes]:
        """The graph as a bundle would hold it, and the frame."""
        out = Writer()
        write_graph(out, self.graph)
        return out.finish(), self.frame.encode()

    @classmethod
    def decode(cls, graph: bytes, frame: bytes, size: int) -> "Barrier":
        return cls(read_graph(Reader(graph), "the barrier", size, 1), Frame.decode(frame, size))
