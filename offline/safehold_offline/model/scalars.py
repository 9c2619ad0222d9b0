"""Builds sparse graphs from arithmetic on scalars, and on numpy arrays of them.

A scalar is a sum of products that has no node yet. It gets one when it is used other than in a sum,
or by `let`. Constants are exact here, and fly as the nearest float32.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from safehold_runtime.signals import Ranges
from safehold_runtime.sparse import SparseGraph, SparseNode, SparseOp

Scalars = NDArray[Any]  # of `Scalar`, and perhaps of numbers


class _Value(NamedTuple):
    number: int  # in the order of making


_Atom = _Value | Fraction
_Term = tuple[int, _Atom, _Atom]  # a sign and two factors; a constant comes first
_ONE = Fraction(1)


@dataclass(frozen=True, eq=False)
class Scalar:
    builder: "ScalarBuilder"
    terms: tuple[_Term, ...]

    def __add__(self, other: Any) -> "Scalar":
        if isinstance(other, np.ndarray):
            return NotImplemented
        return Scalar(self.builder, self.terms + self.builder.scalar(other).terms)

    def __neg__(self) -> "Scalar":
        return Scalar(self.builder, tuple((-sign, a, b) for sign, a, b in self.terms))

    def __sub__(self, other: Any) -> "Scalar":
        return self.__add__(-other)

    def __rsub__(self, other: Any) -> "Scalar":
        return (-self).__add__(other)

    def __mul__(self, other: Any) -> "Scalar":
        if isinstance(other, np.ndarray):
            return NotImplemented
        builder, other = self.builder, self.builder.scalar(other)
        if not (self.terms and other.terms):
            return Scalar(builder, ())
        (sign, a), (other_sign, b) = builder.factor(self), builder.factor(other)
        a, b = (b, a) if isinstance(b, Fraction) else (a, b)
        if isinstance(a, Fraction) and isinstance(b, Fraction):
            a, b = _ONE, a * b
        return Scalar(builder, ((sign * other_sign, a, b),))

    def __truediv__(self, other: Any) -> "Scalar":
        return self.builder.apply(SparseOp.DIV, self, other)

    def __rtruediv__(self, other: Any) -> "Scalar":
        return self.builder.apply(SparseOp.DIV, other, self)

    __radd__, __rmul__ = __add__, __mul__


@dataclass(frozen=True, eq=False)
class Built:
    graph: SparseGraph
    meant: tuple[Fraction, ...]  # the constants, exactly
    ranges: Ranges  # of the inputs
    lengths: list[tuple[int, tuple[int, ...]]]  # each vector's, and its components
    positions: dict[str, tuple[int, ...]]  # of what was named


class ScalarBuilder:
    def __init__(self) -> None:
        self._made: dict[_Value, tuple[SparseOp, tuple[Any, ...]]] = {}
        self._known: dict[tuple[SparseOp, tuple[Any, ...]], _Value] = {}
        self._radii: dict[_Value, Fraction] = {}
        self._lengths: list[tuple[_Atom, list[_Atom]]] = []
        self._named: dict[str, list[_Atom]] = {}

    def inputs(self, name: str, count: int, radius: Any) -> Scalars:
        """The graph's next inputs, which a board clips to within this of 0."""
        values = [self._next(n) for n in range(count)]
        self._radii |= dict(zip(values, np.broadcast_to(radius, count), strict=True))
        return self.name(name, [self._of(value) for value in values])

    def name(self, name: str, values: Iterable[Any]) -> Scalars:
        """Adds these to the values that have this name. Each gets a position."""
        atoms = [self._atom(one) for one in values]
        self._named.setdefault(name, []).extend(atoms)
        return np.array([self._of(atom) for atom in atoms], object)

    def scalar(self, value: Any) -> Scalar:
        if isinstance(value, Scalar):
            return value
        if isinstance(value, float):
            raise TypeError("constants are exact")
        sign = 1 if value > 0 else -1
        return Scalar(self, ((sign, _ONE, abs(Fraction(value))),) if value else ())

    def let(self, value: Any) -> Scalar:
        return self._of(self._atom(value))

    def lets(self, values: Iterable[Any]) -> Scalars:
        return np.array([self.let(one) for one in values], object)

    def factor(self, value: Scalar) -> tuple[int, _Atom]:
        """A sign, and what it multiplies."""
        match value.terms:
            case ((sign, first, atom),) if first == _ONE:
                return sign, atom
        return 1, self._atom(value)

    def apply(self, op: SparseOp, *operands: Any) -> Scalar:
        return self._of(self._node(op, tuple(map(self._atom, operands))))

    def greatest(self, *values: Any) -> Scalar:
        return self.scalar(reduce(lambda a, b: self.apply(SparseOp.MAX, a, b), values))

    def least(self, *values: Any) -> Scalar:
        return self.scalar(reduce(lambda a, b: self.apply(SparseOp.MIN, a, b), values))

    def clip(self, values: Iterable[Any], radius: Any) -> Scalars:
        listed = list(values)
        pairs = zip(listed, np.broadcast_to(radius, len(listed)), strict=True)
        return np.array([self.apply(SparseOp.CLIP, *pair) for pair in pairs], object)

    def if_at_most(self, value: Any, bound: Any, then: Any, otherwise: Any) -> Scalar:
        return self.apply(SparseOp.CHOOSE, value, bound, then, otherwise)

    def select(self, test: Any, passed: Iterable[Any], failed: Iterable[Any]) -> Scalars:
        """A test passes at 0 or below."""
        pairs = zip(passed, failed, strict=True)
        return np.array([self.if_at_most(test, 0, *pair) for pair in pairs], object)

    def root(self, square: Any) -> Scalar:
        return self.apply(SparseOp.SQRT, square, square)

    def length(self, vector: Iterable[Any]) -> Scalar:
        parts = self.lets(vector)
        result = self.root(parts @ parts)
        self._lengths.append((self._atom(result), [self._atom(one) for one in parts]))
        return result

    def trim(self, vector: Scalars, most: Any) -> Scalars:
        """Scaled down to this length, if it is longer."""
        parts = self.lets(vector)
        return np.asarray(parts * (most / self.greatest(self.length(parts), most)))

    def finish(self) -> Built:
        """The graph of all that was named."""
        needed: set[_Atom] = {atom for atoms in self._named.values() for atom in atoms}
        for value, (_, operands) in reversed(self._made.items()):
            needed.update(_atoms(operands) if value in needed else ())
        meant = sorted(atom for atom in needed if isinstance(atom, Fraction))
        nodes = [value for value in self._made if value in needed]
        atoms: list[_Atom] = [*meant, *self._radii, *nodes]
        place = {atom: n for n, atom in enumerate(atoms)}
        constants, radii = (_nearest(x) for x in (meant, list(self._radii.values())))
        graph = SparseGraph(constants, len(radii), tuple(self._placed(x, place) for x in nodes))
        return Built(
            graph,
            tuple(meant),
            Ranges(-radii, radii),
            [
                (place[x], tuple(map(place.__getitem__, parts)))
                for x, parts in self._lengths
                if x in needed
            ],
            {name: tuple(place[atom] for atom in atoms) for name, atoms in self._named.items()},
        )

    def _placed(self, value: _Value, place: dict[_Atom, int]) -> SparseNode:
        op, operands = self._made[value]
        if op is not SparseOp.SUM:
            at = [place[atom] for atom in operands]
            return SparseNode(op, tuple(zip(at[0::2], at[1::2], strict=True)))
        plus, minus = ([(place[a], place[b]) for s, a, b in operands if s == x] for x in (1, -1))
        return SparseNode(op, tuple(plus), tuple(minus))

    def _of(self, atom: _Atom) -> Scalar:
        return self.scalar(atom) if isinstance(atom, Fraction) else Scalar(self, ((1, _ONE, atom),))

    def _atom(self, value: Any) -> _Atom:
        terms = self.scalar(value).terms
        if all(isinstance(b, Fraction) for _, _, b in terms):
            return sum((sign * b for sign, _, b in terms if isinstance(b, Fraction)), Fraction(0))
        if len(terms) == 1 and terms[0][:2] == (1, _ONE):
            return terms[0][2]
        return self._node(SparseOp.SUM, terms)

    def _node(self, op: SparseOp, operands: tuple[Any, ...]) -> _Value:
        if (op, operands) not in self._known:
            value = self._known[op, operands] = self._next()
            self._made[value] = op, operands
        return self._known[op, operands]

    def _next(self, skipped: int = 0) -> _Value:
        return _Value(len(self._made) + len(self._radii) + skipped)


def _atoms(operands: Sequence[Any]) -> Iterable[_Atom]:
    return (x for one in operands for x in ((one,) if isinstance(one, _Atom) else one[1:]))


def _nearest(numbers: Sequence[Fraction]) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        return np.array([float(one) for one in numbers], np.float32)
