"""The certificates of a system: of certain safety, and of bounds on the probability of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from safehold_offline.model.barrier import Barrier, Frame
from safehold_offline.model.obligation import SplitProof

MAX_K = 8

Side = Literal["lower", "upper"]
Bytes = NDArray[np.uint8]
# A noise partition says into how many equal cells each random input is cut.
Counts = NDArray[np.uint16]

SKIPPED = 0  # in a partition: the block is given the worst value, unexamined
# Cuts are a split tree that only halves: by node, as `Tree` numbers them, the axis or LEAF.
LEAF = 255


def even_cuts(axes: int, depth: int) -> Bytes:
    """Halve every box along each axis in turn."""
    by_level = np.array([*(level % axes for level in range(depth)), LEAF], np.uint8)
    return by_level.repeat(2 ** np.arange(depth + 1))


@dataclass(frozen=True, eq=False)
class Invariant:
    """A set that k states in a row cannot leave. A core is one, with k = 1, that holds no start."""

    barrier: Barrier
    k: int
    proofs: Mapping[str, SplitProof]  # by the obligation's name


@dataclass(frozen=True, eq=False)
class Table:
    """Where to lay the tables of the stepwise rule. The checker works out their values."""

    frame: Frame  # in which the grid starts at 0, and cells are 1 wide
    blocks: tuple[int, ...]  # along each of the frame's axes
    block_cells: int  # along each side of a block
    partitions: Counts  # by block and random input
    deviations: int  # how far the cells of normal noise reach
    # Noise cells whose successors spread over the first n of these widths, in cells of the grid,
    # are pooled in bins that are 2**n wide.
    bins: tuple[float, ...]
    steps: int
    core: Invariant | None = None


@dataclass(frozen=True, eq=False)
class Drift:
    """A function U of the state with `E U(k steps later) <= a U + b`."""

    rule: str
    k: int
    logarithm: Barrier  # of U, and the frame in which the states are cut into boxes
    floor: float  # the logarithm is raised to at least this, by the rules that have a floor
    a: float
    b: float
    cuts: Bytes  # of the box in the frame that covers the domain
    partitions: Counts  # by leaf and random input
    deviations: int  # how far the cells of normal noise reach
    start_cuts: Bytes  # of the initial set, over which U is bounded
    core: Invariant | None = None


@dataclass(frozen=True, eq=False)
class Pinned:
    """An upper bound for one choice of the `range` disturbances. It can only refute."""

    upper_ends: tuple[bool, ...]
    certificate: Table | Drift


class Effort(NamedTuple):
    generators: int  # the most that a zonotope keeps
    substeps: int  # of an exact flow, in a period


@dataclass(frozen=True, eq=False)
class Reach:
    """How to cut the initial set, so that each part can be carried through the horizon."""

    cuts: Bytes
    efforts: Counts  # by leaf


@dataclass(frozen=True, eq=False)
class Sampled:
    """As `Reach`, for so many runs of noise. The checker draws them, and counts those that pass."""

    cuts: Bytes
    efforts: Counts
    runs: int


@dataclass(frozen=True, eq=False)
class EncodedChernoff:
    data: bytes  # for `model/chernoff.py`, which only those who meet one need load


Certificate = Invariant | Table | Drift | Pinned | Reach | Sampled | EncodedChernoff


def rule_of(certificate: Certificate) -> str:
    match certificate:
        case Invariant(k=k):
            return "invariant" if k == 1 else "k-step-invariant"
        case Table():
            return "stepwise"
        case Drift(rule=rule):
            return rule
        case Pinned(certificate=inner):
            return rule_of(inner)
        case Reach():
            return "reach"
        case Sampled():
            return "statistical"
        case EncodedChernoff():
            return "chernoff"


@dataclass(frozen=True)
class Bounds:
    """On the probability of no failure, whatever the `range` disturbances do."""

    lower: Fraction = Fraction(0)  # from every start
    upper: Fraction = Fraction(1)  # from every start
    least_upper: Fraction = Fraction(1)  # from `worst_start`
    worst_start: tuple[Fraction, ...] | None = None
    likely: Fraction = Fraction(0)  # like `lower`, but statistical, and so never a proof

    def __and__(self, other: "Bounds") -> "Bounds":
        worst = min(self, other, key=lambda bounds: bounds.least_upper)
        lower, upper = max(self.lower, other.lower), min(self.upper, other.upper)
        if lower > min(upper, worst.least_upper):
            raise RuntimeError("a certified lower bound is above a certified upper bound")
        return Bounds(
            lower, upper, worst.least_upper, worst.worst_start, max(self.likely, other.likely)
        )
