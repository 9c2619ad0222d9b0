"""Finds latches that are constant, or always equal or opposite to another (van Eijk).

All latches start in one candidate class. Classes are refined, first by random simulation and then
by counterexamples to induction, until one step from a state that respects them respects them too.
"""

import random
from collections.abc import Sequence

from pysat.solvers import Minisat22

from safehold_offline.dar.engine.clauses import gate_clauses, solver_literal
from safehold_offline.dar.engine.simulation import Runs
from safehold_offline.model.circuit_builder import CircuitBuilder
from safehold_runtime.circuit import FALSE, Circuit

_RUNS = Runs()
_QUIET_STEPS = 8
_MOST_EVALUATIONS = 3_000_000  # of a gate
_MOST_CONFLICTS = 20_000
_MOST_STEPS = 2000
_STEPS_A_QUESTION = 10  # what a question to the solver counts for

# For a latch's literal, its representative: a constant, or a literal of an earlier latch.
Equivalences = dict[int, int]


def find_equivalences(circuit: Circuit) -> Equivalences:
    """They hold at reset and are kept by any step, whatever the constraints."""
    chance = random.Random(0)
    resets = {circuit.latch_literal(i): one.reset for i, one in enumerate(circuit.latches)}
    equivalences = {latch: int(reset) for latch, reset in resets.items() if reset is not None}
    state = _RUNS.at_reset(chance, circuit)
    budget = min(_MOST_STEPS, _MOST_EVALUATIONS // circuit.variables)
    inputs = _RUNS.draw(chance, circuit.inputs)
    quiet = 0
    while equivalences and budget > 0:
        if quiet < _QUIET_STEPS:
            values = _RUNS.settle(circuit, state, inputs)
            state = [values[latch.next] for latch in circuit.latches]
            inputs = _RUNS.draw(chance, circuit.inputs)
            refined = _refined(equivalences, dict(zip(resets, state, strict=True)))
            quiet = quiet + 1 if refined == equivalences else 0
            equivalences = refined
            budget -= 1
            continue
        found = _counterexample(circuit, equivalences)
        if isinstance(found, bool):
            return equivalences if found else {}
        state, inputs = found
        quiet = _QUIET_STEPS - 2
        budget -= _STEPS_A_QUESTION
    return {}


def merged(equivalences: Equivalences, circuit: Circuit, state: Sequence[int]) -> list[int]:
    """A builder's literals for the latches, with each replaced by its representative."""
    ours = {circuit.latch_literal(index): literal for index, literal in enumerate(state)}
    representatives = [equivalences.get(latch, latch) for latch in ours]
    ours[FALSE] = FALSE
    return [ours[representative & ~1] ^ (representative & 1) for representative in representatives]


def _refined(equivalences: Equivalences, values: dict[int, int]) -> Equivalences:
    """The first latch to leave a class in some way represents all that leave it in that way."""
    refined: Equivalences = {}
    representatives: dict[tuple[int, int], int] = {}
    for latch, equal in equivalences.items():
        representative, opposite = equal & ~1, equal & 1
        value = values[latch] ^ (_RUNS.all * opposite)
        if value == values.get(representative, 0):
            refined[latch] = equal
        elif (representative, value) in representatives:
            refined[latch] = representatives[representative, value] ^ opposite
        else:
            representatives[representative, value] = latch ^ opposite
    return refined


def _counterexample(
    circuit: Circuit, equivalences: Equivalences
) -> tuple[list[int], list[int]] | bool:
    """A state and inputs that break an equivalence; or whether it is shown that none do."""
    gates = CircuitBuilder()
    inputs, free = gates.fresh(circuit.inputs), gates.fresh(len(circuit.latches))
    state = merged(equivalences, circuit, free)
    ours = gates.copy(circuit, inputs, state)
    after = [ours[latch.next] for latch in circuit.latches]
    broken = gates.any(map(gates.differ, after, merged(equivalences, circuit, after)))
    question = gates.finish([*inputs, *free], outputs=[broken])
    with Minisat22(bootstrap_with=[[-1], [solver_literal(question.outputs[0])]]) as solver:
        for variable, pair in enumerate(question.gates, question.first_gate):
            solver.append_formula(gate_clauses(2 * variable, *pair))
        solver.conf_budget(_MOST_CONFLICTS)
        if not (answer := solver.solve_limited()):
            return answer is False
        true = set(solver.get_model())

    def values(literals: list[int]) -> list[int]:
        return [_RUNS.all * ((solver_literal(one & ~1) in true) ^ (one & 1)) for one in literals]

    return values(state), values(inputs)
