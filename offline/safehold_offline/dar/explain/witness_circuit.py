"""Turns proofs into one circuit whose properties are inductive, as Certifaiger wants them.

A proof by k-induction needs the last k - 1 steps, so further latches remember those (after Yu,
Biere and Heljanko, CAV 2021). The model's own inputs and latches come first, unchanged.
"""

from collections.abc import Sequence

from safehold_offline.model.circuit_builder import CircuitBuilder, negate
from safehold_runtime.circuit import TRUE, Circuit, Latch


def witness_circuit(model: Circuit, invariants: Sequence[Circuit], depth: int) -> Circuit:
    gates = CircuitBuilder()
    inputs, state = gates.fresh(model.inputs), gates.fresh(len(model.latches))
    now = gates.copy(model, inputs, state)
    latches = {
        literal: Latch(now[latch.next], latch.reset)
        for literal, latch in zip(state, model.latches, strict=True)
    }

    def inside(state: list[int]) -> int:
        return gates.all(gates.copy(one, state)[one.outputs[0]] for one in invariants)

    def good(signal: list[int]) -> int:
        return negate(gates.any(signal[literal] for literal in model.bad))

    def delayed(literals: list[int]) -> list[int]:
        copies = gates.fresh(len(literals))
        latches.update(zip(copies, map(Latch, literals), strict=True))
        return copies

    holds = [inside(state), good(now) if depth else TRUE]
    happened, given = TRUE, inputs
    for _ in range(depth - 1):
        later, later_happened = state, happened
        (happened,), given, state = delayed([happened]), delayed(given), delayed(state)
        then = gates.copy(model, given, state)
        pairs = list(zip(model.latches, later, strict=True))
        stepped = [negate(gates.differ(then[latch.next], one)) for latch, one in pairs]
        stepped += [then[literal] for literal in model.constraints]
        stepped += [later_happened, inside(state), good(then)]
        reset = [one ^ (not latch.reset) for latch, one in pairs if latch.reset is not None]
        # Either a good step led to the later state, or the run began no earlier than there.
        began = gates.either(negate(later_happened), gates.all(reset))
        holds.append(gates.choose(happened, gates.all(stepped), began))
    broken = negate(gates.all(holds))
    bad = [gates.either(now[literal], broken) for literal in model.bad]
    return gates.finish(inputs, latches, (), bad, [now[one] for one in model.constraints])
