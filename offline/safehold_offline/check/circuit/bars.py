"""The bars of a mode circuit, worked out from the circuit alone.

A set of commands *blocks* a state if no run from it without those commands has the network drive
after a step. A *bar* is a least set that blocks the state. So is a least set, if it is not empty,
that blocks it in runs with no fault: a mode that any disarming leaves is a bar all the same.

The obligation is that, wherever the invariant holds, the bundle's bars are exactly these.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import reduce

from safehold_offline.check.circuit.bdd import Diagrams
from safehold_offline.model.circuits import cone
from safehold_offline.model.verdict import Mismatched, NotShown, TooLarge
from safehold_runtime.circuit import FALSE, TRUE, Circuit, Latch
from safehold_runtime.plan import MAX_BARS, Bars, ModeLogic
from safehold_runtime.signals import BOARD_SIGNALS

BARS_RULE = "the board keeps a bar wherever the network cannot drive again without a command"

BUDGETS = (200_000, 2_000_000)  # operations on diagrams, for each order of the variables

_TESTS = list(BOARD_SIGNALS).index("command")  # each of them is one bit
_COMMAND_BITS = range(_TESTS, _TESTS + BOARD_SIGNALS["command"])
_USABLE, _BREACH = map(list(BOARD_SIGNALS).index, ("usable", "breach"))


def check_bars(
    logic: ModeLogic, invariant: Circuit, bars: Bars, counters: Sequence[range] = ()
) -> None:
    """The invariant has passed `check_modes`."""
    if bars.circuit.inputs != len(logic.circuit.latches) or bars.circuit.latches:
        raise Mismatched("the bars are for a circuit with another number of latches")
    with within_reach():
        derived = derive(logic, invariant, counters)
        sets = derived.sets
        stated = sets.of(bars.circuit, derived.latches, bars.circuit.outputs)
        if len(stated) != len(bars.lifts) or sorted(bars.lifts) != sorted(derived.bars):
            raise NotShown("the bundle's bars are not lifted by the commands that lift them")
        for codes, holds in zip(bars.lifts, stated, strict=True):
            if sets.both(derived.inside, holds) != sets.both(derived.inside, derived.bars[codes]):
                names = " or ".join(logic.command_names[code] for code in codes) or "no command"
                raise NotShown(f"the bundle is wrong about the bar that {names} lifts")


@contextmanager
def within_reach() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise TooLarge(
            "the mode logic has too many latches for its bars to be worked out"
        ) from None


def derive(logic: ModeLogic, invariant: Circuit, counters: Sequence[range]) -> "Derivation":
    """`counters` has each one's latches. They bear on the effort, and not on the answer.

    Counters that are compared need their bits of like weight together, and others need them apart.
    """
    apart = list(range(len(logic.circuit.latches)))
    weight = {latch: 1 + place for bits in counters for place, latch in enumerate(bits)}
    together = sorted(apart, key=lambda latch: weight.get(latch, 0))
    orders = [apart, together] if len(counters) > 1 else [apart]
    *first, last = ((order, budget) for budget in BUDGETS for order in orders)
    for attempt in first:
        with suppress(TooLarge):
            return Derivation(logic, invariant, *attempt)
    return Derivation(logic, invariant, *last)


def _input_levels(circuit: Circuit, following: dict[int, int]) -> list[float]:
    """A wheel's inputs go just before the simplest latch that reads them."""
    one_step = replace(circuit, latches=(Latch(FALSE),) * len(circuit.latches))
    reads = {level: cone(one_step, [literal]) for level, literal in following.items()}
    levels: list[float] = list(range(circuit.inputs))
    for bit in range(_COMMAND_BITS.stop, circuit.inputs):
        if readers := [(len(read), level) for level, read in reads.items() if bit + 1 in read]:
            levels[bit] = min(readers)[1] - (bit + 1) / (2 * circuit.inputs + 2)
    return levels


class Derivation:
    """`bars` has the states in which each holds, by the codes of its commands.

    The variables are the inputs, the latches, and for each command whether it may be sent. Any
    order of them is right; ours puts each beside the latch that it moves, to keep diagrams small.
    """

    def __init__(self, logic: ModeLogic, invariant: Circuit, order: list[int], budget: int) -> None:
        sets = self.sets = Diagrams(budget)
        circuit = logic.circuit
        self.levels = [circuit.inputs + order.index(n) for n in range(len(circuit.latches))]
        self.latches = list(map(sets.variable, self.levels))
        (self.inside,) = sets.of(invariant, self.latches, invariant.outputs)

        # Only these latches bear on the network.
        heeded = cone(circuit, [circuit.latch_literal(logic.network)])
        latches = [n for n in order if circuit.latch_literal(n) >> 1 in heeded]
        levels = [self.levels[n] for n in latches]
        literals = [circuit.latches[n].next for n in latches]
        self._inputs = _input_levels(circuit, dict(zip(levels, literals, strict=True)))
        leaves = [*map(sets.variable, self._inputs), *self.latches]
        self._next: dict[float, int] = dict(
            zip(levels, sets.of(circuit, leaves, literals), strict=True)
        )
        self._driving = self.latches[logic.network]
        self._all_well = {n: int(n < _TESTS and n != _BREACH) for n in self._inputs}

        codes = range(1, len(logic.command_names))
        self._may_send = {code: self._level_for(code, len(codes)) for code in codes}
        allowed = TRUE
        for code, level in self._may_send.items():
            sent = reduce(
                sets.both, (self._is(bit, code >> n & 1) for n, bit in enumerate(_COMMAND_BITS))
            )
            allowed = sets.both(allowed, sets.choose(sent, sets.variable(level), TRUE))
        no_fault = sets.both(self._is(_USABLE, 1), self._is(_BREACH, 0))
        some = sets.negate(reduce(sets.both, map(sets.variable, self._may_send.values()), TRUE))
        least = sets.either(
            self._least_blocking(allowed),
            sets.both(some, self._least_blocking(sets.both(allowed, no_fault))),
        )
        self.bars = dict(self._each_bar(least))

    def _is(self, level: float, value: int) -> int:
        variable = self.sets.variable(level)
        return variable if value else self.sets.negate(variable)

    def _under(self, inputs: dict[float, int]) -> dict[float, int]:
        return {level: self.sets.substitute(one, inputs) for level, one in self._next.items()}

    def _level_for(self, code: int, count: int) -> float:
        idle: dict[float, int] = dict.fromkeys(self._inputs, FALSE)
        sent = idle | {bit: code >> n & 1 for n, bit in enumerate(_COMMAND_BITS)}
        without, obeyed = self._under(idle), self._under(sent)
        moved = (level for level in self._next if without[level] != obeyed[level])
        return max(moved, default=self.levels[0]) + code / (2 * count + 2)

    def _can_drive(self, allowed: int) -> int:
        """The least Z with: Z(s) if an allowed input leads to the network driving, or into Z."""
        sets, reached, inputs = self.sets, FALSE, set(self._inputs)
        again = self._all_well
        while True:
            # A short cut, which adds only states of Z: the same input, period after period.
            repeated = self._comes_to(sets.either(self._driving, reached), again)
            reached = sets.either(reached, sets.both(sets.substitute(allowed, again), repeated))
            after = sets.substitute(sets.either(self._driving, reached), self._next)
            new = sets.both(sets.negate(reached), sets.both(allowed, after))
            if new == FALSE:
                return reached
            reached, example = sets.either(reached, sets.exists(inputs, new)), sets.example(new)
            again = {n: example.get(n, usual) for n, usual in self._all_well.items()}

    def _comes_to(self, goal: int, inputs: dict[float, int]) -> int:
        """Where one or more periods with these inputs lead to the goal.

        Each round doubles their number, so a long counter takes few. `leap` is the state after
        that many, and is right wherever the goal has not been met on the way.
        """
        sets, leap = self.sets, self._under(inputs)
        met = sets.substitute(goal, leap)
        while (more := sets.either(met, sets.substitute(met, leap))) != met:
            leap = {n: sets.simplified(x, sets.negate(met)) for n, x in leap.items()}
            leap = {n: sets.substitute(x, leap) for n, x in leap.items()}
            met = more
        return met

    def _least_blocking(self, allowed: int) -> int:
        """The commands that may not be sent block the state, and no fewer do."""
        sets, can_drive = self.sets, self._can_drive(allowed)
        least = sets.negate(can_drive)
        for level in self._may_send.values():
            needed = sets.substitute(can_drive, {level: TRUE})
            least = sets.both(least, sets.either(sets.variable(level), needed))
        return least

    def _each_bar(self, least: int) -> Iterator[tuple[tuple[int, ...], int]]:
        sets = self.sets
        occurs = sets.exists(set(self.levels), sets.both(self.inside, least))
        choices: list[tuple[tuple[int, ...], int]] = [((), occurs)] if occurs != FALSE else []
        for code, level in self._may_send.items():
            choices = [
                (codes if may else (*codes, code), rest)
                for codes, function in choices
                for may in (FALSE, TRUE)
                if (rest := sets.substitute(function, {level: may})) != FALSE
            ]
            if len(choices) > MAX_BARS:
                raise TooLarge(f"the mode logic has more than {MAX_BARS} bars")
        for codes, _ in choices:
            chosen = {level: int(code not in codes) for code, level in self._may_send.items()}
            yield codes, sets.substitute(least, chosen)
