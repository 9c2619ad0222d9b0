"""Cuts a circuit down to what decides one property, and keeps the way back to the original."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from safehold_offline.dar.engine.constants import find_constants
from safehold_offline.dar.engine.equivalences import Equivalences, find_equivalences, merged
from safehold_offline.dar.engine.states import Limit, Pattern
from safehold_offline.dar.engine.sweeping import swept_if_worthwhile
from safehold_offline.model.circuit_builder import CircuitBuilder
from safehold_offline.model.circuits import Property, cone
from safehold_runtime.circuit import FALSE, TRUE, Circuit, Latch


@dataclass(frozen=True)
class Simplified:
    circuit: Circuit  # with one bad signal
    inputs: Sequence[int]  # the original's index of each
    latches: Sequence[int]
    unequal: Sequence[Pattern] = ()  # the original's states in which merged latches differ


def simplify(claim: Property, limits: Sequence[Limit] = ()) -> Simplified:
    """The cheaper steps go first. The limits must be inductive: they become constraints."""
    circuit = replace(claim.circuit, bad=(claim.bad,))
    part = Simplified(circuit, range(circuit.inputs), range(len(circuit.latches)))
    constants = find_constants(circuit, cone(circuit, (claim.bad, *circuit.constraints)))
    part = _merging(part, constants, limits)
    if (swept := swept_if_worthwhile(part.circuit)) is not part.circuit:
        part = _merging(replace(part, circuit=swept), {})
    equivalences = find_equivalences(part.circuit)
    return _merging(part, equivalences) if equivalences else part


def _merging(part: Simplified, equal: Equivalences, limits: Sequence[Limit] = ()) -> Simplified:
    """With one latch of each class, one constraint, and nothing outside the cone of influence."""
    circuit, gates = part.circuit, CircuitBuilder()
    inputs, state = gates.fresh(circuit.inputs), gates.fresh(len(circuit.latches))
    now = merged(equal, circuit, state)
    ours = gates.copy(circuit, inputs, now)
    latches = {
        literal: Latch(ours[latch.next], latch.reset)
        for literal, latch in zip(state, circuit.latches, strict=True)
    }
    allowed = [ours[literal] for literal in circuit.constraints]
    allowed += [limit.literal(gates, now) for limit in limits]
    roots = [ours[circuit.bad[0]]], [gates.all(allowed)]
    needed, waiting = set(), [*roots[0], *roots[1]]
    while waiting:
        if (literal := waiting.pop() & ~1) not in needed:
            needed.add(literal)
            latch = latches.get(literal)
            waiting += [latch.next] if latch else gates.operands[literal >> 1]
    kept_inputs = [index for index, literal in enumerate(inputs) if literal in needed]
    kept_latches = [index for index, literal in enumerate(state) if literal in needed]
    kept = {state[i]: latches[state[i]] for i in kept_latches}
    return Simplified(
        gates.finish([inputs[i] for i in kept_inputs], kept, (), *roots),
        [part.inputs[i] for i in kept_inputs],
        [part.latches[i] for i in kept_latches],
        [*part.unequal, *_unequal(part, equal)],
    )


def _unequal(part: Simplified, equivalences: Equivalences) -> list[Pattern]:
    index = {part.circuit.latch_literal(i): one for i, one in enumerate(part.latches)}
    patterns: list[Pattern] = []
    for latch, equal in equivalences.items():
        if equal in (FALSE, TRUE):
            patterns.append({index[latch]: equal == FALSE})
        else:
            opposite = bool(equal & 1)
            patterns += [
                {index[equal & ~1]: on, index[latch]: on == opposite} for on in (False, True)
            ]
    return patterns
