"""The parts into which a search cuts the initial set, and what it can do to one that fails."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from safehold_offline.check.reach.carrier import (
    MAX_GENERATORS,
    MAX_STEPS,
    MAX_SUBSTEPS,
    Carrier,
    least_generators,
    own_substeps,
)
from safehold_offline.jobs import Deadline
from safehold_offline.model.certificates import LEAF, Bytes, Counts, Effort
from safehold_offline.model.obligation import MAX_DEPTH, Reals
from safehold_offline.model.system import System

Move = int | Effort  # halve along this axis, or try harder

_LEAST_SHARE = 2.0**-30  # of the initial set's width, below which halving is no use


@dataclass(eq=False)
class Part:
    start: Reals  # lower and upper ends
    effort: Effort
    depth: int = 0
    axis: int = LEAF
    halves: list["Part"] = field(default_factory=list)

    @classmethod
    def whole(cls, system: System, generators: int) -> "Part":
        generators = max(generators, 2 * least_generators(system))
        return cls(np.array(system.initial.outer()), Effort(generators, own_substeps(system)))

    @property
    def centre(self) -> Reals:
        return np.tile(self.start.mean(axis=0), (2, 1))

    def moves(self, system: System) -> list[Move]:
        """The relatively widest side first, since the first of equals is taken."""
        widths, whole = (np.subtract(*ends[::-1]) for ends in (self.start, system.initial.outer()))
        lower, upper = system.initial.inner()
        shares = np.where(upper > lower, widths / np.maximum(whole, 1e-300), 0)
        axes = [int(j) for j in np.argsort(-shares, kind="stable") if shares[j] > _LEAST_SHARE]
        return [*axes * (self.depth < MAX_DEPTH), *harder(system, self.effort)]

    def trial(self, move: Move) -> tuple[Reals, Effort]:
        """What the move would leave, but centred, so that no move gains by where it looks."""
        if isinstance(move, Effort):
            return self.start, move
        start = self.start.copy()
        start[:, move] = (start[:, move] + self.centre[:, move]) / 2
        return start, self.effort

    def make(self, move: Move) -> list["Part"]:
        """Returns the parts that are then to be examined."""
        if isinstance(move, Effort):
            self.effort = move
            return [self]
        self.axis = move
        self.halves = [Part(self.start.copy(), self.effort, self.depth + 1) for _ in range(2)]
        middle = (self.start[0, move] + self.start[1, move]) / 2
        self.halves[0].start[1, move] = self.halves[1].start[0, move] = middle
        return self.halves

    def laid_out(self) -> tuple[Bytes, Counts]:
        """A certificate's cuts and efforts."""
        nodes = [self]
        for node in nodes:
            nodes += node.halves
        efforts = [node.effort for node in nodes if not node.halves]
        return np.array([node.axis for node in nodes], np.uint8), np.array(efforts, np.uint16)


def harder(system: System, effort: Effort) -> list[Effort]:
    generators, substeps = effort
    most = min(MAX_SUBSTEPS, MAX_STEPS // (system.horizon or 1)) if system.exact else 0
    finer = [Effort(generators, 2 * substeps)] * (2 * substeps <= most)
    return finer + [Effort(2 * generators, substeps)] * (2 * generators <= MAX_GENERATORS)


@contextmanager
def halting(carrier: Carrier, deadline: Deadline) -> Iterator[None]:
    """Compiled code reads no clock, so a timer stops it."""
    carrier.halt[0] = False
    timer = threading.Timer(min(deadline.remaining, 1e9), carrier.halt.fill, [True])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
