"""Finds how far a mode file's counters, and their sums and differences, can go in each mode.

Clauses over bits cannot say briefly that a timer is never ahead of a counter, so DAR alone needs
a round for every value. This finds the least inductive bounds of that shape (octagons, after
Miné): starting from reset, it loosens them to admit each successor that a solver finds outside.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

from safehold_offline.dar.engine.clauses import GrowingDefinitions, solver_literal
from safehold_offline.dar.engine.sat import Meter, Solver
from safehold_offline.dar.engine.states import Limit
from safehold_offline.jobs import Deadline
from safehold_offline.model.circuit_builder import CircuitBuilder
from safehold_offline.model.circuits import Legend, Property, cone
from safehold_runtime.circuit import Circuit

_LONG_COUNTER = 16  # values
_MOST_BOUNDS = 20_000
_MOST_WORK = 60_000_000  # about six seconds
_BOUND_COST = 3
_RETIRED_BEFORE_REBUILD = 30

_Guard = tuple[tuple[int, bool], ...]
_Sum = tuple[tuple[int, range], ...]  # signs and counters


def has_long_counter(legend: Legend) -> bool:
    return any(
        isinstance(field.values, range) and len(field.values) > _LONG_COUNTER
        for field in legend.state
    )


def find_limits(claim: Property, legend: Legend, deadline: Deadline) -> tuple[Limit, ...]:
    """They hold at reset, and every allowed step keeps them. None are given if work runs out."""
    circuit, meter = claim.circuit, Meter()
    bounds = _Octagons(claim, legend)
    if not bounds.sums or bounds.size > _MOST_BOUNDS:
        return ()
    bounds.admit([bool(latch.reset) for latch in circuit.latches])
    steps = _Steps(circuit, meter)

    def spent() -> bool:
        return meter.work > _MOST_WORK or deadline.passed

    while not spent():
        limits = tuple(bounds.limits())
        meter.work += _BOUND_COST * bounds.size
        if (escape := steps.escape(limits)) is None:
            return limits
        # Whatever follows has to be admitted too, and holding the inputs runs a counter out.
        state, inputs = escape
        while not spent():
            values = circuit.settle(state, inputs)
            state = [values[latch.next] for latch in circuit.latches]
            meter.work += circuit.variables + bounds.size // bounds.modes
            if not all(values[one] for one in circuit.constraints) or not bounds.admit(state):
                break
    return ()


class _Octagons:
    """The greatest value yet of each sum: in each mode, and there with each other latch fixed."""

    def __init__(self, claim: Property, legend: Legend) -> None:
        circuit = claim.circuit
        needed = cone(circuit, (claim.bad, *circuit.constraints))
        fields = [
            field
            for field in legend.state
            if any(circuit.latch_literal(bit) >> 1 in needed for bit in field.bits)
        ]
        counters = [field.bits for field in fields if isinstance(field.values, range)]
        self._mode = [bit for field in fields if field.name == "mode" for bit in field.bits]
        placed = set(self._mode).union(*counters)
        self._others = [bit for field in fields for bit in field.bits if bit not in placed]
        self._counters = counters
        self.sums: list[_Sum] = [((sign, one),) for one in counters for sign in (1, -1)]
        for one, other in combinations(counters, 2):
            self.sums += [((a, one), (b, other)) for a in (1, -1) for b in (1, -1)]
        self.modes = 2 ** len(self._mode)
        self.size = self.modes * (1 + 2 * len(self._others)) * len(self.sums)
        self._greatest: dict[_Guard, list[int]] = {}

    def admit(self, state: Sequence[bool]) -> bool:
        """Whether any bound had to move."""
        count = {one: sum(state[bit] << i for i, bit in enumerate(one)) for one in self._counters}
        values = [sum(sign * count[counter] for sign, counter in one) for one in self.sums]
        mode = tuple((bit, state[bit]) for bit in self._mode)
        moved = False
        for guard in (mode, *((*mode, (bit, state[bit])) for bit in self._others)):
            before = self._greatest.get(guard)
            self._greatest[guard] = list(map(max, values, before or values))
            moved |= self._greatest[guard] != before
        return moved

    def limits(self) -> Iterator[Limit]:
        for code in range(self.modes):
            mode = tuple((bit, bool(code >> i & 1)) for i, bit in enumerate(self._mode))
            yield from self._limits_under(mode, None)
            if mode in self._greatest:
                for bit in self._others:
                    for value in (False, True):
                        guard = (*mode, (bit, value))
                        yield from self._limits_under(guard, self._greatest[mode])

    def _limits_under(self, guard: _Guard, known: list[int] | None) -> Iterator[Limit]:
        """The guard's limits, less those that follow from others."""
        if guard not in self._greatest:
            yield Limit(guard, (), -1)  # no state meets this, so the guard never holds
            return
        greatest = dict(zip(self.sums, self._greatest[guard], strict=True))
        for position, (parts, most) in enumerate(greatest.items()):
            if len(parts) > 1:
                implied = sum(greatest[(part,)] for part in parts)
            else:
                sign, counter = parts[0]
                implied = max(0, sign * (2 ** len(counter) - 1))
            if most < implied and (known is None or most < known[position]):
                yield Limit(guard, parts, most)


class _Steps:
    def __init__(self, circuit: Circuit, meter: Meter) -> None:
        self._gates = gates = CircuitBuilder()
        inputs, self._now = gates.fresh(circuit.inputs), gates.fresh(len(circuit.latches))
        ours = gates.copy(circuit, inputs, self._now)
        self._after = [ours[latch.next] for latch in circuit.latches]
        self._allowed = solver_literal(gates.all(ours[one] for one in circuit.constraints))
        self._inputs = range(2, 2 + circuit.inputs)
        self._latches = range(self._inputs.stop, circuit.first_gate + 1)
        self._meter, self._definitions = meter, GrowingDefinitions(gates)
        self._solver = Solver(meter, self._latches.stop, self._definitions)
        self._literals: dict[Limit, tuple[int, int]] = {}

    def escape(self, limits: Sequence[Limit]) -> tuple[list[bool], list[bool]] | None:
        """A state within the limits, and inputs that take it outside them."""
        for limit in limits:
            if limit not in self._literals:
                now, after = (limit.literal(self._gates, one) for one in (self._now, self._after))
                self._literals[limit] = solver_literal(now), solver_literal(after)
        if self._solver.retired > _RETIRED_BEFORE_REBUILD:
            self._solver = Solver(self._meter, self._latches.stop, self._definitions)
        solver = self._solver
        pairs = [solver.signals(self._literals[limit]) for limit in limits]
        inside = [solver.signal(self._allowed), *(now for now, _ in pairs)]
        if not solver.solve(inside, [-after for _, after in pairs]):
            return None
        state, inputs = solver.model(self._latches, self._inputs)
        return [literal > 0 for literal in state], [literal > 0 for literal in inputs]
