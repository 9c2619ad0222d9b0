"""Dual Approximated Reachability (Vizel, Grumberg and Shoham, TACAS 2013).

Between rounds, with both sequences running from 0 to n:

    every successor of F[i] is in F[i + 1], and every predecessor of B[j] is in B[j + 1];
    F[i] and B[n - i] are disjoint.

A round extends both by one, which rules out failing runs of n + 1 steps.
"""

from collections.abc import Generator
from typing import Literal

from safehold_offline.dar.engine.backward import Backward
from safehold_offline.dar.engine.forward import Forward
from safehold_offline.dar.engine.sat import Meter
from safehold_offline.dar.engine.states import Invariant
from safehold_offline.dar.engine.system import System
from safehold_offline.dar.engine.unrolling import Unrolling
from safehold_offline.model.circuits import Trace

_BLOCKING_SHARE = 4  # of the work of the global test, for one share of the unrolling
_FIXPOINT_RATION = 30  # units of all work, for one of the backward fixpoint test
_FREE_FIXPOINT_WORK = 100_000


class Dar:
    """Its generators yield often, so that the caller can share time and keep a deadline."""

    def __init__(
        self, system: System, unrolling: Unrolling, seed: int, published_order: bool
    ) -> None:
        self.system, self._unrolling = system, unrolling
        self._published_order = published_order
        self.meter = Meter()
        self.forward = Forward(system, self.meter, seed)
        self.backward = Backward(system, self.meter)
        self._fixpoint_work = -_FREE_FIXPOINT_WORK
        self.cleared = 0  # no run of up to this many steps reaches `err`
        self._looks_ahead = True
        self.strengthening: Literal["local", "global"] | None = None  # in the last round
        self.fixpoint: Literal["forward", "backward"] | None = None

    def round(self) -> Generator[Trace | None, None, Invariant | Trace | None]:
        """Returns an invariant, a shortest failing run, or None if another round is needed.

        It may once yield a failing run that it found ahead of its round; shorter ones may exist.
        """
        forward, backward = self.forward, self.backward
        n = forward.last
        forward.extend()
        backward.extend()

        gap = yield from self._local_gap(n)
        self.strengthening = "global" if gap is None else "local"
        if gap is None:
            found = yield from (self._first_gap(n) if self._published_order else self._last_gap(n))
            if isinstance(found, Trace):
                return found
            gap = found
        self.cleared = n + 1

        # Each interpolant makes the next query unsatisfiable, so the order matters.
        for k in range(gap, n + 1):
            yield from forward.interpolate(k + 1, backward.regions[n - k])
        for k in range(gap, -1, -1):
            backward.interpolate(forward.excluded(k), n - k)
            yield None

        if (level := (yield from forward.propagate())) is not None:
            self.fixpoint = "forward"
            return self.system.invariant([[frozenset(forward.excluded(level))]])
        if (level := self._backward_fixpoint()) is not None:
            self.fixpoint = "backward"
            return self.system.invariant(backward.regions[:level])
        return None

    def _backward_fixpoint(self) -> int | None:
        """This test is costly and seldom succeeds first, so by default it is rationed."""
        before = self.meter.work
        if not self._published_order and before < _FIXPOINT_RATION * self._fixpoint_work:
            return None
        level = self.backward.fixpoint()
        self._fixpoint_work += self.meter.work - before
        return level

    def _local_gap(self, n: int) -> Generator[None, None, int | None]:
        """The last i with no step from F[i] into B[n - i]."""
        for i in range(n, -1, -1):
            if not self.backward.steps_into(self.forward.excluded(i), n - i):
                return i
            yield
        return None

    def _first_gap(self, n: int) -> Generator[None, None, int | Trace]:
        """The paper's global test: the first i such that no run of i + 1 steps ends in B[n - i]."""
        for i in range(1, n):
            if not (yield from self._unrolling.reaches(i + 1, self.backward.regions[n - i])):
                return i
        while self._unrolling.cleared <= n:
            if trace := self._unrolling.deepen():
                return trace
            yield
        return n

    def _last_gap(self, n: int) -> Generator[Trace | None, None, int | Trace]:
        """The global test for i = n alone: an early B[j] is coarse, and blocking it costs rounds.

        Building the sequence interpolant decides this test too, and mostly sooner than the
        unrolling does, so the two take turns.
        """
        unrolling, blocking = self._unrolling, self._block_failure(n + 1)
        while True:
            behind = _BLOCKING_SHARE * unrolling.meter.work < self.meter.work
            if behind and unrolling.cleared <= n and not unrolling.full:
                if trace := unrolling.deepen():
                    return trace
                yield None
            else:
                try:
                    yield next(blocking)
                except StopIteration as stop:
                    return stop.value or n

    def _block_failure(self, steps: int) -> Generator[Trace | None, None, Trace | None]:
        failed = frozenset([self.system.err])
        if self._looks_ahead:
            trace = yield from self.forward.block(failed, steps, look_ahead=True)
            if trace is None or len(trace.inputs) == steps:
                return trace
            self._looks_ahead = False
            yield trace
        return (yield from self.forward.block(failed, steps))
