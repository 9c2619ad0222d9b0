"""Writes a mode circuit's bars as a circuit that a board can evaluate."""

from collections.abc import Sequence
from functools import cache

from safehold_offline.check.circuit.bars import derive, within_reach
from safehold_offline.model.circuit_builder import CircuitBuilder
from safehold_runtime.circuit import FALSE, TRUE, Circuit
from safehold_runtime.plan import Bars, ModeLogic


def find_bars(logic: ModeLogic, invariant: Circuit, counters: Sequence[range] = ()) -> Bars:
    """Raises `Rejected` if they are too many, or too hard to work out."""
    gates = CircuitBuilder()
    state = gates.fresh(len(logic.circuit.latches))

    @cache
    def literal(function: int) -> int:
        if function in (FALSE, TRUE):
            return function
        level, low, high = derived.sets.nodes[function]
        return gates.choose(state[derived.levels.index(int(level))], literal(high), literal(low))

    with within_reach():
        derived = derive(logic, invariant, counters)
        outputs = [literal(holds) for holds in derived.bars.values()]
    return Bars(gates.finish(state, outputs=outputs), tuple(derived.bars))
