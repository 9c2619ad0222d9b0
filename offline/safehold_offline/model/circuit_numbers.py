"""Whole numbers in a circuit. Sums widen, so nothing ever overflows."""

from collections.abc import Sequence
from dataclasses import dataclass

from safehold_offline.model.circuit_builder import CircuitBuilder, negate
from safehold_runtime.circuit import FALSE, TRUE


@dataclass(frozen=True)
class Number:
    bits: tuple[int, ...]  # literals in two's complement, least significant first

    @classmethod
    def constant(cls, value: int) -> "Number":
        return cls(tuple(TRUE if value >> i & 1 else FALSE for i in range(value.bit_length() + 1)))

    @classmethod
    def unsigned(cls, bits: Sequence[int]) -> "Number":
        return cls((*bits, FALSE))

    def in_width(self, width: int) -> tuple[int, ...]:
        """Its lowest bits, repeating the sign where it has too few."""
        return (self.bits + self.bits[-1:] * width)[:width]


def _pairs(left: Number, right: Number, spare: int = 0) -> list[tuple[int, int]]:
    width = max(len(left.bits), len(right.bits)) + spare
    return list(zip(left.in_width(width), right.in_width(width), strict=True))


def add(gates: CircuitBuilder, left: Number, right: Number, carry: int = FALSE) -> Number:
    bits = []
    for one, other in _pairs(left, right, spare=1):
        odd = gates.differ(one, other)
        bits.append(gates.differ(odd, carry))
        carry = gates.either(gates.both(one, other), gates.both(gates.either(one, other), carry))
    return Number(tuple(bits))


def subtract(gates: CircuitBuilder, left: Number, right: Number) -> Number:
    return add(gates, left, Number(tuple(map(negate, right.bits))), carry=TRUE)


def less(gates: CircuitBuilder, left: Number, right: Number) -> int:
    return subtract(gates, left, right).bits[-1]


def equal(gates: CircuitBuilder, left: Number, right: Number) -> int:
    return negate(gates.any(gates.differ(*pair) for pair in _pairs(left, right)))


def select(gates: CircuitBuilder, condition: int, then: Number, otherwise: Number) -> Number:
    return Number(tuple(gates.choose(condition, *pair) for pair in _pairs(then, otherwise)))


def saturate(gates: CircuitBuilder, value: Number, highest: int) -> Number:
    """The nearest value from 0 to `highest`."""
    zero, top = Number.constant(0), Number.constant(highest)
    capped = select(gates, less(gates, top, value), top, value)
    return select(gates, less(gates, value, zero), zero, capped)
