"""Merges gates that are constant, equal or opposite in every state (SAT sweeping, or fraiging).

Random simulation sorts the gates into classes. The circuit is then built again in order, and a
gate gives way to the first of its class if a solver shows that they agree. The solver's
counterexamples are simulated in batches, which splits the classes.
"""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from safehold_offline.dar.engine.clauses import GrowingDefinitions, solver_literal
from safehold_offline.dar.engine.sat import Meter, Solver
from safehold_offline.dar.engine.simulation import Runs
from safehold_offline.model.circuit_builder import CircuitBuilder
from safehold_runtime.circuit import FALSE, TRUE, Circuit, Latch

_FEWEST_GATES = 1000
_LEAST_SAVING = 0.15  # of the gates, as simulation foretells it
_RUNS = 4096
_BATCH = 64  # counterexamples
_MOST_CONFLICTS = 100  # a question: what is hard here would be hard again for the checker
_MOST_WORK = 15_000_000  # about a second and a half
# Signals that are seldom true look constant, so simulation can promise much too much.
_FIRST_WORK, _WORK_A_MERGE = 2_500_000, 3000
_SIMULATION_COST = 6  # of a gate


def swept_if_worthwhile(circuit: Circuit) -> Circuit:
    if len(circuit.gates) < _FEWEST_GATES:
        return circuit
    sweep = Sweep(circuit)
    return sweep.result() if sweep.candidates > _LEAST_SAVING * len(circuit.gates) else circuit


class Sweep:
    def __init__(self, circuit: Circuit, runs: int = _RUNS) -> None:
        self._circuit, self._meter = circuit, Meter()
        self._gates = gates = CircuitBuilder()
        self._leaves = gates.fresh(circuit.first_gate - 1)
        self._ours = list(range(2 * circuit.first_gate))  # our literal for each of the circuit's
        self._solver = Solver(self._meter, circuit.first_gate + 1, GrowingDefinitions(gates))
        self._counterexamples: list[list[int]] = []
        self._implications: defaultdict[int, set[int]] = defaultdict(set)  # that are proved
        self._grouped: set[int] = set()
        self._budget = _FIRST_WORK

        chance, side_by_side = random.Random(0), Runs.fitting(circuit, runs)
        values = self._settle(side_by_side, side_by_side.draw(chance, len(self._leaves)))
        # Each variable's literal that is false in the first run, so that opposites share a class.
        self._low = [literal | values[literal] & 1 for literal in range(0, len(values), 2)]
        self._first = [0] * circuit.variables  # of each variable's class
        self._members: defaultdict[int, list[int]] = defaultdict(list)  # the others, by the first
        self._split(values)

    @property
    def candidates(self) -> int:
        return sum(map(len, self._members.values()))

    def result(self) -> Circuit:
        """It has the same inputs and latches, and its roots have the same values."""
        circuit, ours = self._circuit, self._ours
        for variable, (left, right) in enumerate(circuit.gates, circuit.first_gate):
            size = len(self._gates.operands)
            literal = self._merged(variable, ours[left], ours[right])
            if literal < 2 * size:
                self._budget = min(self._budget + _WORK_A_MERGE, _MOST_WORK)
            ours += (literal, literal ^ 1)
        inputs, state = self._leaves[: circuit.inputs], self._leaves[circuit.inputs :]
        latches: list[Latch] = [replace(one, next=ours[one.next]) for one in circuit.latches]
        roots = circuit.outputs, circuit.bad, circuit.constraints
        return self._gates.finish(
            inputs,
            dict(zip(state, latches, strict=True)),
            *([ours[literal] for literal in section] for section in roots),
        )

    def _merged(self, variable: int, left: int, right: int) -> int:
        first = self._first[variable]
        if first == variable:
            return self._gates.both(left, right)
        equal = self._ours[self._low[first]] ^ self._low[variable] & 1
        if equal in (left, right) and equal != TRUE:
            if self._absorbs(first, equal, left ^ right ^ equal):
                return equal
            return self._gates.both(left, right)
        gate = self._gates.both(left, right)
        agree = gate == equal or (self._implies(gate, [equal]) and self._implies(equal, [gate]))
        return equal if agree else gate

    def _absorbs(self, first: int, kept: int, other: int) -> bool:
        """Whether `kept and other` is `kept`.

        A priority chain, such as a mode file's transitions, makes long classes of such gates. One
        question about all their other operands is far cheaper than one about each.
        """
        implied = self._implications[kept]
        if other not in implied and kept not in self._grouped:
            self._grouped.add(kept)
            circuit, ours = self._circuit, self._ours
            gates = (one for one in self._members[first] if 2 * one >= len(ours))
            others = [
                ours[operand]
                for gate in gates
                if ours[self._low[first]] ^ self._low[gate] & 1 == kept
                for operand in circuit.gates[gate - circuit.first_gate]
                if operand < len(ours)
            ]
            if self._implies(kept, others):
                implied.update(others)
        return other in implied or self._implies(kept, [other])

    def _implies(self, premise: int, conclusions: Sequence[int]) -> bool:
        """False also if that is hard to tell."""
        if premise == FALSE or all(one in (TRUE, premise) for one in conclusions):
            return True
        if self._meter.work > self._budget:
            return False
        solver = self._solver
        given = solver.signal(solver_literal(premise))
        denied = solver.signals([-solver_literal(one) for one in conclusions])
        if len(denied) == 1:
            answer = solver.attempt(_MOST_CONFLICTS, [given, *denied])
        else:
            answer = solver.attempt(_MOST_CONFLICTS + len(denied), [given], denied)
        if answer:
            self._counterexamples += solver.model(range(2, 2 + len(self._leaves)))
            if len(self._counterexamples) == _BATCH:
                self._simulate_counterexamples()
        return answer is False

    def _simulate_counterexamples(self) -> None:
        leaves = [
            sum(1 << run for run, literal in enumerate(column) if literal > 0)
            for column in zip(*self._counterexamples, strict=True)
        ]
        self._split(self._settle(Runs(_BATCH), leaves))
        self._counterexamples.clear()
        self._meter.work += _SIMULATION_COST * self._circuit.variables + _BATCH * len(leaves)

    def _settle(self, runs: Runs, leaves: list[int]) -> list[int]:
        inputs = self._circuit.inputs
        return runs.settle(self._circuit, leaves[inputs:], leaves[:inputs])

    def _split(self, values: list[int]) -> None:
        firsts: dict[tuple[int, int], int] = {}
        self._members.clear()
        for variable, literal in enumerate(self._low):
            first = firsts.setdefault((self._first[variable], values[literal]), variable)
            self._first[variable] = first
            if first != variable:
                self._members[first].append(variable)
