"""Finds latches that never leave their reset value, by ternary simulation to a fixpoint.

It takes linear time and no solver, so it goes before the other simplifications.
"""

from collections import defaultdict

from safehold_offline.dar.engine.equivalences import Equivalences
from safehold_runtime.circuit import Circuit


def find_constants(circuit: Circuit, among: set[int]) -> Equivalences:
    """Of the latches among these variables, which must be a cone of influence."""
    first_latch, first_gate = 1 + circuit.inputs, circuit.first_gate
    readers: defaultdict[int, list[int]] = defaultdict(list)  # gate variables, by literal
    takers: defaultdict[int, list[int]] = defaultdict(list)  # latch literals, by their next value
    rising = [1]
    for variable in among:
        literal = 2 * variable
        if variable >= first_gate:
            for operand in circuit.gates[variable - first_gate]:
                readers[operand].append(variable)
        elif variable >= first_latch:
            latch = circuit.latches[variable - first_latch]
            takers[latch.next].append(literal)
            takers[latch.next ^ 1].append(literal ^ 1)
            rising += [literal + (not on) for on in (False, True) if latch.reset in (on, None)]
        elif variable:
            rising += (literal, literal ^ 1)

    may_hold = bytearray(2 * circuit.variables)
    while rising:
        if not may_hold[literal := rising.pop()]:
            may_hold[literal] = True
            rising += takers.get(literal, ())
            for gate in readers.get(literal ^ 1, ()):
                rising.append(2 * gate + 1)
            for gate in readers.get(literal, ()):
                left, right = circuit.gates[gate - first_gate]
                if may_hold[left] and may_hold[right]:
                    rising.append(2 * gate)
    latches = (2 * variable for variable in range(first_latch, first_gate) if variable in among)
    return {one: may_hold[one] for one in latches if may_hold[one] != may_hold[one ^ 1]}
