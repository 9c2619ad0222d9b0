"""The engine's memory: for LANES boxes with affine forms, or for one box of a wide program."""

from typing import NamedTuple

import numpy as np

from safehold_offline.check.engine.program import LINEAR, RELU, Program
from safehold_offline.model.compiled import by_class, inlined
from safehold_offline.model.obligation import Flags, Indices, Reals

LANES = 32
TINY = 1e-100
_BYTES_FOR_THREADS = 1 << 30  # beyond the first

# A sum weighs the rows of `form` as they are, and those of `spread` by magnitude.
CENTRE, RANGE_MIDDLE = -2, -1  # of `form`, after a coefficient for each input
REMAINDER, RANGE_RADIUS, SIZE = range(3)


NEVER, IF_UNSTABLE, ALWAYS = range(3)  # when a wide program's range is tightened


class Passes(NamedTuple):
    """Room to tighten LANES / 2 of a wide program's ranges at once."""

    when: Indices  # by operation
    waiting: Indices  # how many operations do, and then those
    weight: Reals  # by operation and pass; zero between uses
    weighted: Flags  # by operation
    bound: Reals  # by pass


class Workspace(NamedTuple):
    """The first index is the operation and the last is the lane."""

    lower: Reals
    upper: Reals
    # A result is at most offset_above + the sum of slope_above * operand. A LINEAR operation's
    # slopes are its weights, and the others' are here, by operand.
    slope_above: Reals
    slope_below: Reals  # of a RELU, any slope between its own two is valid
    offset_above: Reals
    offset_below: Reals
    usual_slope: Reals  # the one that `forward` chose below a RELU
    terms: Reals
    weight: Reals  # the sum to bound in `backward`
    form: Reals
    spread: Reals
    flat_form: Reals  # the same two, with one row for each operation
    flat_spread: Reals
    bound: Reals  # by lane, the result of `backward`
    defined: Indices  # by lane, how many leading operations are certainly defined
    empty: Flags  # by lane: no point is within all the ranges
    refine: bool  # the bounds before each unstable RELU, by backward passes
    passes: Passes | None


class WideWorkspace(Workspace):
    """It has one lane, and its forms have no coefficients. So it grows only with the operations."""


def make_workspace(program: Program, refine: bool = False, *, wide: bool = False) -> Workspace:
    count, boxes, passes = len(program.opcode), 1 if wide else LANES, None
    shapes = (), (), (2,), (2,), (), (), (), (), (), (2 if wide else program.inputs + 2,), (3,)
    tables = [np.zeros((count, *shape, boxes)) for shape in shapes]
    tables += [table.reshape(count, -1) for table in tables[-2:]]
    by_lane = (np.zeros(boxes, kind) for kind in (np.float64, np.int32, np.bool_))
    if wide:
        room = np.zeros((count, LANES)), np.zeros(count, np.bool_), np.zeros(LANES)
        passes = Passes(when_to_tighten(program), np.zeros(1 + LANES // 2, np.int32), *room)
    return (WideWorkspace if wide else Workspace)._make((*tables, *by_lane, refine, passes))


def make_workspaces(program: Program, refine: bool, wide: bool, most: int) -> list[Workspace]:
    """One for each thread, as far as memory allows."""
    first = make_workspace(program, refine, wide=wide)
    arrays = (x for x in (*first, *(first.passes or ())) if isinstance(x, np.ndarray))
    size = sum(x.nbytes for x in arrays if x.flags.owndata)
    others = range(min(most - 1, _BYTES_FOR_THREADS // size))
    return [first, *(make_workspace(program, refine, wide=wide) for _ in others)]


def when_to_tighten(program: Program) -> Indices:
    """Any choice is sound. Intervals lose most in a sum of values that depend on earlier sums."""
    count, sizes = len(program.opcode), np.diff(program.first)
    reader = np.repeat(np.arange(count, dtype=np.int32), sizes)
    varying = (program.opcode != LINEAR) | (sizes > 0)
    sums = (program.opcode == LINEAR) & (np.bincount(reader, varying[program.operand], count) > 1)
    mixed = sums.copy()  # a sum, or a function of one
    for i in np.flatnonzero(~sums & (sizes > 0)).tolist():
        mixed[i] = any(mixed[x] for x in program.operand[program.first[i] : program.first[i + 1]])
    due = sums & (np.bincount(reader, mixed[program.operand], count) > 0)
    readers, relus = (
        np.bincount(program.operand, x, count) for x in (None, program.opcode[reader] == RELU)
    )
    return np.where(
        due, np.where((readers == relus) & (relus > 0), IF_UNSTABLE, ALWAYS), NEVER
    ).astype(np.int32)


# The compiler has to know this number, to use vector instructions with no loop around them.
lanes = by_class({Workspace: lambda work: LANES, WideWorkspace: lambda work: 1})


@inlined
def narrow(work: Workspace, i: int, lane: int, low: float, high: float) -> None:
    work.lower[i, lane] = low if low > work.lower[i, lane] else work.lower[i, lane]
    work.upper[i, lane] = high if high < work.upper[i, lane] else work.upper[i, lane]
