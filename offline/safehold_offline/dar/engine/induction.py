"""k-induction (Sheeran, Singh and Stålmarck), over the simplified circuit.

If no k good steps from any state lead to a failure, and no run from reset fails in its first k
steps, none ever does. Paths are not required to be simple, since the checker does not require it.
"""

from collections.abc import Generator
from dataclasses import replace

from safehold_offline.dar.engine.sat import Meter
from safehold_offline.dar.engine.states import Invariant
from safehold_offline.dar.engine.system import System
from safehold_offline.dar.engine.unrolling import Unrolling
from safehold_offline.model.circuits import Trace

# The checker unrolls the whole original circuit, and cannot take turns with the other engines.
_MOST_SIGNALS_CHECKED = 600_000
_DEEPEST = 200


def induct(
    system: System, base: Unrolling, meter: Meter
) -> Generator[None, None, Invariant | Trace | None]:
    """A failing run is a shortest one. Returns None if k grows too large."""
    anywhere, given = Unrolling(system, meter, from_reset=False), system.invariant([])
    size = system.original.variables + given.circuit().variables
    for depth in range(min(_DEEPEST, _MOST_SIGNALS_CHECKED // size) + 1):
        while (fails := anywhere.fails_only_after(depth)) is None:
            yield
        while base.cleared < depth and not base.full:
            if trace := base.deepen():
                return trace
            yield
        if base.cleared < depth:
            break
        if not fails:
            return replace(given, depth=depth)
        yield
    return None
