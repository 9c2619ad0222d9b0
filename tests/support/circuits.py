"""Random circuits, and what exhaustive enumeration says of them."""

import random
from itertools import combinations, product

from safehold_offline.model.circuit_builder import CircuitBuilder, negate
from safehold_offline.model.circuits import Property
from safehold_runtime.circuit import Circuit, Latch


def vectors(width):
    return list(product((False, True), repeat=width))


def random_property(seed):
    """Half are plain tangles; half are registers with feedback, whose runs are long."""
    chance = random.Random(seed)
    inputs, latches = chance.randint(0, 2), chance.randint(1, 6)
    first_gate = 1 + inputs + latches
    gates = []

    def gate(left, right):
        gates.append((left, right))
        return 2 * (first_gate + len(gates) - 1)

    def signal():
        return chance.randrange(2, 2 * (first_gate + len(gates)))

    def differ(one, other):
        return gate(gate(one, other) ^ 1, gate(one ^ 1, other ^ 1) ^ 1)

    for _ in range(chance.randint(0, 14)):
        gate(signal(), signal())
    state = [2 * (1 + inputs + index) for index in range(latches)]
    following = [signal() for _ in state]
    if seed % 2:
        following = [differ(state[-1], signal()) ^ chance.randint(0, 1), *state[:-1]]
        following = [differ(one, signal()) if chance.random() < 0.2 else one for one in following]
    bad = signal() if chance.random() < 0.3 else 1
    for literal in chance.sample(state, chance.randint((latches + 1) // 2, latches)):
        bad = gate(bad, literal ^ chance.randint(0, 1))
    constraints = [gate(signal(), signal()) ^ 1 for _ in range(chance.choice([0, 0, 1, 2]))]
    resets = [chance.choice([False] * 6 + [True] * 3 + [None]) for _ in state]
    circuit = Circuit(
        inputs, tuple(map(Latch, following, resets)), tuple(gates), (), (bad,), tuple(constraints)
    )
    return Property(f"random {seed}", circuit, bad)


def reset_states(circuit):
    choices = [(False, True) if one.reset is None else (one.reset,) for one in circuit.latches]
    return set(product(*choices))


def allowed_steps(circuit, state):
    """The value of every literal, and the next state, for each input that keeps the constraints."""
    for inputs in vectors(circuit.inputs):
        values = circuit.settle(state, inputs)
        if all(values[literal] for literal in circuit.constraints):
            yield values, tuple(values[latch.next] for latch in circuit.latches)


def reachable(circuit):
    seen, frontier = set(), reset_states(circuit)
    while frontier:
        seen |= frontier
        frontier = {
            after for state in frontier for _, after in allowed_steps(circuit, state)
        } - seen
    return seen


def pigeons(count):
    """Bad if they fit one hole fewer, which they never do; no SAT solver finds that out soon."""
    gates = CircuitBuilder()
    birds = [gates.fresh(count - 1) for _ in range(count)]
    pairs = (pair for hole in zip(*birds, strict=True) for pair in combinations(hole, 2))
    fits = gates.all([*map(gates.any, birds), *(negate(gates.both(*pair)) for pair in pairs)])
    return gates.finish([bit for bird in birds for bit in bird], bad=[fits])


def shortest_failure(claim):
    """The first step in which the property can be broken, or None."""
    frontier = reset_states(claim.circuit)
    seen, depth = set(frontier), 0
    while frontier:
        steps = [step for state in frontier for step in allowed_steps(claim.circuit, state)]
        if any(values[claim.bad] for values, _ in steps):
            return depth
        frontier = {following for _, following in steps} - seen
        seen |= frontier
        depth += 1
    return None


def holds(invariant, state):
    return invariant.settle((), state)[invariant.outputs[0]]


def proves_by_induction(invariant, claim, depth):
    circuit = claim.circuit
    inside = {state for state in vectors(len(circuit.latches)) if holds(invariant, state)}
    steps = {state: list(allowed_steps(circuit, state)) for state in inside}
    if not reset_states(circuit) <= inside or any(
        after not in inside for state in inside for _, after in steps[state]
    ):
        return False
    for _ in range(depth):
        inside = {after for one in inside for values, after in steps[one] if not values[claim.bad]}
    fails = any(values[claim.bad] for state in inside for values, _ in steps[state])
    return not fails and shortest_failure(claim) is None


def proves(invariant, claim):
    inside = {state for state in vectors(len(claim.circuit.latches)) if holds(invariant, state)}
    return reset_states(claim.circuit) <= inside and all(
        following in inside and not values[claim.bad]
        for state in inside
        for values, following in allowed_steps(claim.circuit, state)
    )
