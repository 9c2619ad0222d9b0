"""Dual Approximated Reachability (Vizel, Grumberg and Shoham, TACAS 2013).

Between rounds, with both sequences running from 0 to n:

    every successor of F[i] is in F[i + 1], and every predecessor of B[j] is in B[j + 1];
    F[i] and B[n - i] are disjoint.

A round extends both by one, which rules out failing runs of n + 1 steps.
"""

from collections import Counter
from collections.abc import Generator

from safehold_offline.dar.backward import Backward
from safehold_offline.dar.forward import Forward
from safehold_offline.dar.sat import Meter
from safehold_offline.dar.system import System
from safehold_offline.dar.unrolling import Unrolling
from safehold_offline.model.circuits import Trace
from safehold_runtime.circuit import Circuit


class Dar:
    """Its generators yield often, so that the caller can share time and keep a deadline."""

    def __init__(
        self,
        system: System,
        unrolling: Unrolling,
        meter: Meter,
        seed: int = 0,
        published_order: bool = False,
    ) -> None:
        self._system, self._unrolling = system, unrolling
        self._published_order = published_order
        self.forward = Forward(system, meter, seed)
        self.backward = Backward(system, meter)
        self.events: Counter[str] = Counter()  # kinds of strengthening, and of fixpoint

    def search(self) -> Generator[None, None, Circuit | Trace]:
        while (answer := (yield from self.round())) is None:
            yield
        return answer

    def round(self) -> Generator[None, None, Circuit | Trace | None]:
        """Returns an invariant, a shortest failing run, or None if another round is needed."""
        forward, backward = self.forward, self.backward
        n = forward.last
        forward.extend()
        backward.extend()

        gap = yield from self._local_gap(n)
        self.events["global" if gap is None else "local"] += 1
        if gap is None:
            found = yield from self._global_gap(n)
            if isinstance(found, Trace):
                return found
            gap = found

        # Each interpolant makes the next query unsatisfiable, so the order matters.
        for k in range(gap, n + 1):
            yield from forward.interpolate(k + 1, backward.regions[n - k])
        for k in range(gap, -1, -1):
            backward.interpolate(forward.excluded(k), n - k)
            yield

        if (level := (yield from forward.push())) is not None:
            self.events["forward fixpoint"] += 1
            return self._system.invariant([[frozenset(forward.excluded(level))]])
        if (level := backward.fixpoint()) is not None:
            self.events["backward fixpoint"] += 1
            return self._system.invariant(backward.regions[:level])
        return None

    def _local_gap(self, n: int) -> Generator[None, None, int | None]:
        """The last i with no step from F[i] into B[n - i]."""
        for i in range(n, -1, -1):
            if not self.backward.steps_into(self.forward.excluded(i), n - i):
                return i
            yield
        return None

    def _global_gap(self, n: int) -> Generator[None, None, int | Trace]:
        """An i such that no real run of i + 1 steps ends in B[n - i].

        The paper takes the first. By default we take the last, i = n: an early B[j] is coarse,
        and blocking it costs many rounds.
        """
        if self._published_order:
            for i in range(1, n):
                if not (yield from self._unrolling.reaches(i + 1, self.backward.regions[n - i])):
                    return i
        while self._unrolling.cleared <= n:
            if trace := self._unrolling.deepen():
                return trace
            yield
        return n
