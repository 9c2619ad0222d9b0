"""Bounds the float32 error of a sparse graph's values, from the graph itself.

Some values are *given*: whatever a board has there is taken as exact, within a stated size. The
*ideal* of any later value is what real arithmetic and the constants as meant would make of those.
"""

import math
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

from safehold_offline.model.rational import root_up
from safehold_offline.model.scalars import Built
from safehold_offline.model.verdict import NotShown
from safehold_runtime.sparse import SparseNode, SparseOp

# Each has room for the few float64 roundings with which it is applied.
_ROUNDING = 2.0**-24 * (1 + 2.0**-20)
_UNDERFLOW = 2.0**-149
_UP = 1 + 2.0**-40
_LARGEST = 3e38


class Enclosure(NamedTuple):
    """Both values lie from `low` to `high`, and |flown - ideal| <= share |ideal| + error."""

    low: float
    high: float
    share: float = 0.0
    error: float = 0.0

    @property
    def size(self) -> float:
        return max(-self.low, self.high)

    @property
    def total(self) -> float:
        return (self.error + self.share * self.size) * _UP


_ZERO, _ONE = Enclosure(0, 0), Enclosure(1, 1)


class Rounding:
    def __init__(self, built: Built) -> None:
        self._built = built
        pairs = zip(built.meant, built.graph.constants.tolist(), strict=True)
        self._constants = dict(enumerate(_constant(*pair) for pair in pairs))

    def require_finite(self) -> None:
        """Of every value, whatever the inputs."""
        graph, radii = self._built.graph, self._built.ranges.upper.tolist()
        given = {at: Enclosure(-x, x) for at, x in enumerate(radii, len(graph.constants))}
        known = self._constants | given
        if not all(one.size < _LARGEST for one in known.values()):
            raise NotShown("a number of the guard is too large for a float32")
        for position, node in enumerate(graph.nodes, graph.first_node):
            known[position] = _enclose(node, known)._replace(share=0.0, error=0.0)

    def error(self, name: str, group: int | None = None, /, **sizes: Fraction) -> Fraction:
        """The length of the error in a named vector, or the longest in each so many values."""
        totals = [Fraction(one.total) for one in self._named(name, sizes)]
        parts = (
            totals[at : at + (group or len(totals))]
            for at in range(0, len(totals), group or len(totals) or 1)
        )
        return max(
            (root_up(sum((x * x for x in part), Fraction(0))) for part in parts),
            default=Fraction(0),
        )

    def relative(self, name: str, ideal: Fraction, **sizes: Fraction) -> Fraction:
        """As `error`, where the ideal vector is known to be no longer than this."""
        found = self._named(name, sizes)
        share = max((Fraction(one.share) for one in found), default=Fraction(0))
        return share * ideal + sum(Fraction(one.error) for one in found)

    def of_lengths(self) -> tuple[Fraction, Fraction]:
        """The share and the error that hold for the length of every vector, given the vector."""
        found = [
            self._follow([length], dict.fromkeys(parts, Enclosure(-1e18, 1e18)))[0]
            for length, parts in self._built.lengths
        ]
        return Fraction(max(one.share for one in found)), Fraction(max(one.error for one in found))

    def _named(self, name: str, sizes: Mapping[str, Fraction]) -> list[Enclosure]:
        positions, given = self._built.positions, dict[int, Enclosure]()
        for key, size in sizes.items():
            radius = float(size) * _UP
            for at in positions.get(key, ()):  # with two names, the wider bound is safe
                given[at] = max(
                    Enclosure(-radius, radius), given.get(at, _ZERO), key=lambda x: x.high
                )
        return self._follow(positions.get(name, ()), given)

    def _follow(self, wanted: Iterable[int], given: dict[int, Enclosure]) -> list[Enclosure]:
        graph, known = self._built.graph, given | self._constants
        needed, waiting = set(), list(wanted)
        while waiting:
            if (position := waiting.pop()) not in known and position not in needed:
                if position < graph.first_node:
                    raise ValueError("a value depends on an input that is not given")
                needed.add(position)
                waiting += graph.nodes[position - graph.first_node].operands
        for position in sorted(needed):
            known[position] = _enclose(graph.nodes[position - graph.first_node], known)
        return [known[position] for position in wanted]


def _constant(meant: Fraction, flown: float) -> Enclosure:
    if not math.isfinite(flown) or meant == flown:
        return Enclosure(flown, flown)
    ends = flown, float(meant) * _UP, float(meant) / _UP
    return Enclosure(min(ends), max(ends), float(abs(Fraction(flown) / meant - 1)) * _UP)


def _enclose(node: SparseNode, known: Mapping[int, Enclosure]) -> Enclosure:
    if node.op is SparseOp.SUM:
        terms = [_product(known[a], known[b], square=a == b) for a, b in node.pairs]
        terms += (_negated(_product(known[a], known[b], square=a == b)) for a, b in node.minus)
        return reduce(_sum, terms)
    a, b, *choices = (known[position] for position in node.operands)
    match node.op:
        case SparseOp.DIV:
            return _product(a, _reciprocal(b), square=False)
        case SparseOp.SQRT:
            return _root(a)
        case SparseOp.MAX:
            return _greater(a, b)
        case SparseOp.MIN:
            return _lesser(a, b)
        case SparseOp.CLIP:
            return _lesser(_greater(a, _negated(b)), b)
    lows, highs, shares, errors = zip(*choices, strict=True)
    if a.total or b.total:  # the board may choose otherwise than the ideal
        return Enclosure(min(lows), max(highs), 0.0, (max(highs) - min(lows)) * _UP)
    return Enclosure(min(lows), max(highs), max(shares), max(errors))


def _rounded(low: float, high: float, share: float, error: float) -> Enclosure:
    """Rounding keeps a sign."""
    below = low - abs(low) * _ROUNDING - _UNDERFLOW
    above = high + abs(high) * _ROUNDING + _UNDERFLOW
    if not max(-below, above) < _LARGEST:
        raise NotShown("a value of the guard may overflow")
    return Enclosure(
        max(below, 0.0) if low >= 0 else below,
        min(above, 0.0) if high <= 0 else above,
        (share + _ROUNDING + share * _ROUNDING) * _UP,
        (error * (1 + _ROUNDING) + _UNDERFLOW) * _UP,
    )


def _negated(a: Enclosure) -> Enclosure:
    return Enclosure(-a.high, -a.low, a.share, a.error)


def _product(a: Enclosure, b: Enclosure, *, square: bool) -> Enclosure:
    if not (a.size and b.size):
        return _ZERO
    if _ONE in (a, b):
        return a if b == _ONE else b
    ends = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    share = a.share + b.share + a.share * b.share
    error = a.error * b.size + b.error * a.size * (1 + a.share)
    return _rounded(max(min(ends), 0.0) if square else min(ends), max(ends), share, error)


def _sum(a: Enclosure, b: Enclosure) -> Enclosure:
    if not (a.size and b.size):
        return a if a.size else b
    low, high = a.low + b.low, a.high + b.high
    if min(a.low, b.low) >= 0 or max(a.high, b.high) <= 0:
        return _rounded(low, high, max(a.share, b.share), a.error + b.error)
    return _rounded(low, high, 0.0, a.total + b.total)


def _reciprocal(a: Enclosure) -> Enclosure:
    """Not rounded, as it is only a step in bounding a quotient."""
    if a.low <= 0:
        raise NotShown("the guard may divide by zero")
    if a == _ONE:
        return a
    share = (a.share + a.error / a.low) * _UP
    low, high = 1 / a.high / _UP, _UP / a.low
    if share > 1 / 2:
        return Enclosure(low, high, 0.0, high)
    return Enclosure(low, high, share / (1 - share) * _UP)


def _root(a: Enclosure) -> Enclosure:
    if a.low < 0:
        raise NotShown("the guard may take the root of a negative number")
    share, error = (a.share, a.error) if a.share < 1 else (0.0, a.total)
    error = min(math.sqrt(error), error / math.sqrt(a.low)) if a.low else math.sqrt(error)
    return _rounded(math.sqrt(a.low), math.sqrt(a.high), share / (2 - share), error)


def _greater(a: Enclosure, b: Enclosure) -> Enclosure:
    low, high = max(a.low, b.low), max(a.high, b.high)
    if (min(a.low, b.low) >= 0 or _ZERO in (a, b)) and max(a.share, b.share) < 1:
        return Enclosure(low, high, max(a.share, b.share), max(a.error, b.error))
    return Enclosure(low, high, 0.0, max(a.total, b.total))


def _lesser(a: Enclosure, b: Enclosure) -> Enclosure:
    return _negated(_greater(_negated(a), _negated(b)))
