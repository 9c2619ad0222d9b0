"""Finds latches that are constant, or always equal or opposite to another (van Eijk).

Every latch starts as a suspect. Classes of suspects are split, first by random runs and then by
counterexamples to induction, until one step from a state that respects them respects them too.
"""

import random
from collections.abc import Sequence

from pysat.solvers import Minisat22

from safehold_offline.dar.engine.clauses import gate_clauses, solver_literal
from safehold_offline.dar.engine.simulation import ALL_RUNS, at_reset, noise, settle
from safehold_offline.model.circuit_builder import CircuitBuilder
from safehold_runtime.circuit import FALSE, Circuit

_QUIET_STEPS = 8
_MOST_EVALUATIONS = 3_000_000  # of a gate
_MOST_CONFLICTS = 20_000
_MOST_STEPS = 2000
_STEPS_A_QUESTION = 10  # what a question to the solver counts for

Twins = dict[int, int]  # for a latch's literal: a constant, or a literal of an earlier latch


def find_twins(circuit: Circuit) -> Twins:
    """They hold at reset and are kept by any step, whatever the constraints."""
    chance = random.Random(0)
    resets = {circuit.latch_literal(i): one.reset for i, one in enumerate(circuit.latches)}
    twins = {latch: int(reset) for latch, reset in resets.items() if reset is not None}
    state = at_reset(chance, circuit)
    budget = min(_MOST_STEPS, _MOST_EVALUATIONS // circuit.variables)
    inputs = noise(chance, circuit.inputs)
    quiet = 0
    while twins and budget > 0:
        if quiet < _QUIET_STEPS:
            values = settle(circuit, state, inputs)
            state = [values[latch.next] for latch in circuit.latches]
            inputs = noise(chance, circuit.inputs)
            split = _split(twins, dict(zip(resets, state, strict=True)))
            quiet = quiet + 1 if split == twins else 0
            twins = split
            budget -= 1
            continue
        found = _counterexample(circuit, twins)
        if isinstance(found, bool):
            return twins if found else {}
        state, inputs = found
        quiet = _QUIET_STEPS - 2
        budget -= _STEPS_A_QUESTION
    return {}


def merged(twins: Twins, circuit: Circuit, state: Sequence[int]) -> list[int]:
    """A builder's literals for the latches, with each twin replaced."""
    ours = {circuit.latch_literal(index): literal for index, literal in enumerate(state)}
    leaders = [twins.get(latch, latch) for latch in ours]
    ours[FALSE] = FALSE
    return [ours[leader & ~1] ^ (leader & 1) for leader in leaders]


def _split(twins: Twins, values: dict[int, int]) -> Twins:
    """The first latch to leave a class in some way leads all that leave it in that way."""
    split: Twins = {}
    leaders: dict[tuple[int, int], int] = {}
    for latch, twin in twins.items():
        leader, opposite = twin & ~1, twin & 1
        value = values[latch] ^ (ALL_RUNS * opposite)
        if value == values.get(leader, 0):
            split[latch] = twin
        elif (leader, value) in leaders:
            split[latch] = leaders[leader, value] ^ opposite
        else:
            leaders[leader, value] = latch ^ opposite
    return split


def _counterexample(circuit: Circuit, twins: Twins) -> tuple[list[int], list[int]] | bool:
    """A state and inputs that part two twins; or whether it is shown that there are none."""
    gates = CircuitBuilder()
    inputs, free = gates.fresh(circuit.inputs), gates.fresh(len(circuit.latches))
    state = merged(twins, circuit, free)
    ours = gates.copy(circuit, inputs, state)
    after = [ours[latch.next] for latch in circuit.latches]
    parted = gates.any(map(gates.differ, after, merged(twins, circuit, after)))
    question = gates.finish([*inputs, *free], outputs=[parted])
    with Minisat22(bootstrap_with=[[-1], [solver_literal(question.outputs[0])]]) as solver:
        for variable, pair in enumerate(question.gates, question.first_gate):
            solver.append_formula(gate_clauses(2 * variable, *pair))
        solver.conf_budget(_MOST_CONFLICTS)
        if not (answer := solver.solve_limited()):
            return answer is False
        true = set(solver.get_model())

    def values(literals: list[int]) -> list[int]:
        return [ALL_RUNS * ((solver_literal(one & ~1) in true) ^ (one & 1)) for one in literals]

    return values(state), values(inputs)
