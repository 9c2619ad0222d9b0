"""A property of a network, as the inputs and outputs that would break it. Numbers are exact."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:  # it needs numpy
    from safehold_offline.model.box import Box

Arithmetic = Literal["float32", "real"]


@dataclass(frozen=True, eq=False)
class Constraint:
    """`constant + sum of weight * variable` is at least 0, or above 0 if strict.

    Variables are numbered with the network's inputs first, and then its outputs.
    """

    weights: Mapping[int, Fraction]  # none is zero
    constant: Fraction
    strict: bool

    def value(self, variables: Sequence[Fraction]) -> Fraction:
        return sum((w * variables[i] for i, w in self.weights.items()), self.constant)

    def holds(self, variables: Sequence[Fraction]) -> bool:
        value = self.value(variables)
        return value > 0 if self.strict else value >= 0


@dataclass(frozen=True, eq=False)
class Case:
    """An input in the box that meets all the constraints is a counterexample."""

    box: "Box"
    constraints: tuple[Constraint, ...]  # those that the box does not already imply


@dataclass(frozen=True)
class Declared:
    """A tensor, as VNN-LIB 2 declares it."""

    name: str
    kind: str
    shape: tuple[int, ...]
    first: int  # its first variable


@dataclass(frozen=True, eq=False)
class Property:
    """Holds if no case has a counterexample. There is at least one, and no box is empty."""

    cases: tuple[Case, ...]
    # What its file calls the variables: one by one in VNN-LIB 1, and as tensors in VNN-LIB 2.
    names: Mapping[int, str] = field(default_factory=dict)
    tensors: tuple[Declared, ...] = ()


@dataclass(frozen=True)
class Counterexample:
    inputs: tuple[Fraction, ...]
    outputs: tuple[float, ...]
