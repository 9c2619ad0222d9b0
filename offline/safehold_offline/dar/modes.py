"""Proves that a mission's mode logic keeps the safety case's rules, and works out its bars."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from safehold_offline.check.circuit.modes import check_modes, mode_rules
from safehold_offline.check.claims.modes import Modes, modes_parts
from safehold_offline.dar.bars import find_bars
from safehold_offline.dar.engine.clauses import define, solver_literal
from safehold_offline.dar.engine.decide import Strategy, decide
from safehold_offline.dar.engine.sat import Meter, Solver, outside
from safehold_offline.dar.engine.states import Cube, Invariant, Pattern
from safehold_offline.dar.explain.trace import explain
from safehold_offline.jobs import Deadline
from safehold_offline.model.modes import FlightModes
from safehold_offline.model.verdict import Candidate, Proved, Refuted, Rejected, Unknown
from safehold_offline.read.mission_head import MissionFiles
from safehold_offline.search.prover import Counterexample, Failure, Found, Prover
from safehold_runtime.circuit import Circuit
from safehold_runtime.plan import Bars


def provers(claims: Sequence[Modes], files: MissionFiles) -> Iterator["ModesProver"]:
    yield ModesProver(claims, files.mission, files.modes)


@dataclass(frozen=True, eq=False)
class ModesProver(Prover[Modes]):
    modes: FlightModes

    def content(self) -> object:
        return self.modes.logic, self.modes.controls

    def search(self, deadline: Deadline, seed: int) -> Found | Failure:
        found = find_invariant(self.modes, deadline, seed)
        if not isinstance(found, Candidate):
            return found
        if not self.modes.controls:
            return Found(modes_parts(found.proof, Bars(Circuit(found.proof.inputs), ())))
        try:
            bars = find_bars(self.modes.logic, found.proof, self.modes.counters)
        except Rejected as error:
            return Unknown(str(error))
        return Found(modes_parts(found.proof, bars))


def find_invariant(
    modes: FlightModes, deadline: Deadline, seed: int = 0
) -> Candidate[Circuit] | Failure:
    """The board uses the invariant to notice corrupted state. So it always says which codes are
    legal and how the outputs follow from the mode, even where the rules need no such thing.
    """
    circuit = modes.logic.circuit
    excluded = [[_never_reached(circuit, list(_suspect_patterns(modes)))]]
    invariant = Invariant(len(circuit.latches), excluded).circuit()
    with suppress(Rejected):
        check_modes(modes.logic, invariant)
        return Candidate(invariant)

    for rule in mode_rules(modes.logic):
        match decide(rule, deadline, Strategy(seed)).verdict:
            case Proved(part):
                excluded += part.excluded
            case Refuted(trace):
                return Refuted(Counterexample(explain(rule, trace, modes.design.legend)))
            case Unknown(reason):
                return Unknown(f"{rule.name}: {reason}")
    return Candidate(Invariant(len(circuit.latches), excluded).circuit())


def _suspect_patterns(modes: FlightModes) -> Iterator[Pattern]:
    """Codes past a variable's last value, and each mode with each value of the board's outputs."""
    logic = modes.logic
    for field in modes.design.legend.state:
        last = len(field.values) - 1
        ones = [bit for place, bit in enumerate(field.bits) if last >> place & 1]
        for bit in field.bits:
            if bit not in ones:
                yield dict.fromkeys([*(one for one in ones if one > bit), bit], True)
    yield {logic.network: True, logic.fallback: True}
    for code in range(len(logic.mode_names)):
        mode = {bit: bool(code >> place & 1) for place, bit in enumerate(logic.mode)}
        for output in (logic.armed, logic.network, logic.fallback):
            yield from (mode | {output: value} for value in (False, True))


def _never_reached(circuit: Circuit, patterns: list[Pattern]) -> list[Pattern]:
    """The largest subset whose absence is inductive (Flanagan and Leino's Houdini)."""
    now = [circuit.latch_literal(index) for index in range(len(circuit.latches))]
    after = [latch.next for latch in circuit.latches]
    solver = Solver(Meter(), circuit.first_gate + 1, define(circuit, after))

    def cube(pattern: Pattern, literals: list[int]) -> Cube:
        chosen = [solver_literal(literals[i] ^ (not on)) for i, on in pattern.items()]
        return frozenset(solver.signals(chosen))

    kept: dict[int, Pattern] = {}  # by the literal that excludes it from the present state
    for pattern in patterns:
        if any(circuit.latches[index].reset != value for index, value in pattern.items()):
            switch = solver.fresh()
            solver.add([-switch, *outside(cube(pattern, now))])
            kept[switch] = pattern
    while reached := [
        switch for switch, one in kept.items() if solver.solve([*kept, *sorted(cube(one, after))])
    ]:
        for switch in reached:
            del kept[switch]
    return list(kept.values())
