"""The engine on many boxes, as the probability rules use it: ranges of outputs, and lines."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from safehold_offline.check.engine.bounds import bound_one, forward
from safehold_offline.check.engine.program import RELU, Program, lower_graph
from safehold_offline.check.engine.splits import reference
from safehold_offline.check.engine.workspace import LANES, Workspace, make_workspace
from safehold_offline.model.compiled import kernel, subroutine
from safehold_offline.model.cores import on_threads
from safehold_offline.model.obligation import Indices, Reals
from safehold_runtime.graph import Graph

T = TypeVar("T")


class Enclosures(NamedTuple):
    """By output, and last by box. Where some value may be undefined, ranges are infinite."""

    least: Reals
    greatest: Reals
    # Then by side: a line above the output, and one above its negative. Each has a slope for each
    # input's e, which runs from -1 to 1 across the box, and a constant. NaN where undefined.
    lines: Reals


class Enclosing:
    """Encloses a graph's outputs, the first few of them also by lines on one side or on both."""

    def __init__(self, graph: Graph, lined: int = 0, sides: int = 1) -> None:
        self.program, self.shape = lower_graph(graph), (lined, sides, graph.inputs + 1)
        self.outputs = self.program.of_value[-graph.outputs :]

    def over(self, lower: Reals, upper: Reals) -> Enclosures:
        """The ends are by input and box."""
        lower, upper = (np.ascontiguousarray(ends, np.float64) for ends in (lower, upper))
        program, outputs, boxes = self.program, self.outputs, lower.shape[1]
        least, greatest = (np.full((len(outputs), boxes), end) for end in (-np.inf, np.inf))
        found = Enclosures(least, greatest, np.full((*self.shape, boxes), np.nan))
        if reference:
            reference[-1].enclose(program, outputs.tolist(), lower, upper, found)
        else:
            line = np.empty((program.inputs + 1, LANES))
            _enclose(program, make_workspace(program), outputs, lower, upper, line, found)
        return found


def output_ranges(graph: Graph, lower: Reals, upper: Reals) -> tuple[Reals, Reals]:
    """By box and output. Both ends are infinite where some value may be undefined."""
    least, greatest, _ = Enclosing(graph).over(lower.T, upper.T)
    return least.T, greatest.T


def in_shares(
    job: Callable[[slice], T], costs: NDArray[np.int64], share: float, threads: int
) -> list[T]:
    """Run the job on consecutive slices that cover the items, each costing about `share`."""
    marks = np.searchsorted(np.cumsum(costs), np.arange(share, costs.sum(), share)) + 1
    parts = [slice(*pair) for pair in pairwise(np.unique([0, *marks, len(costs)]).tolist())]
    return on_threads(lambda _, part: job(part), range(threads), parts)


@subroutine
def line_above(program: Program, work: Workspace, i: int, sign: float, line: Reals) -> None:
    """A line above `sign * result`, by lane, laid out as those of `Enclosures`."""
    inputs = program.inputs
    bound_one(program, work, i, sign)
    for lane in range(LANES):
        line[inputs, lane] = work.bound[lane] + program.slack * abs(work.bound[lane])
    for j in range(inputs):
        for lane in range(LANES):
            line[j, lane] = work.weight[j, lane] * work.form[j, j, lane]
            line[inputs, lane] -= abs(line[j, lane]) * (1 - program.slack)


@kernel
def _enclose(
    program: Program,
    work: Workspace,
    outputs: Indices,
    lower: Reals,
    upper: Reals,
    line: Reals,
    found: Enclosures,
) -> None:
    count, (lined, sides, _, boxes) = len(program.opcode), found.lines.shape
    for start in range(0, boxes, LANES):
        lanes = min(LANES, boxes - start)
        for i in range(program.inputs):
            for lane in range(LANES):
                box = start + min(lane, lanes - 1)
                work.lower[i, lane], work.upper[i, lane] = lower[i, box], upper[i, box]
        for i in range(program.inputs, count):
            floor = program.floor[i]
            for lane in range(LANES):
                work.lower[i, lane], work.upper[i, lane] = floor, np.inf
        forward(program, work)
        # With every operation between parallel lines, the two lines of an output are parallel too.
        for i in range(count if sides == 2 else 0):
            if program.opcode[i] == RELU:
                for lane in range(LANES):
                    chord = work.slope_above[i, 0, lane]
                    work.slope_below[i, 0, lane] = min(max(chord, program.bias[i]), 1.0)
        for k, i in enumerate(outputs):
            for lane in range(lanes):
                if work.defined[lane] == count:
                    found.least[k, start + lane] = work.lower[i, lane]
                    found.greatest[k, start + lane] = work.upper[i, lane]
            for side in range(sides if k < lined else 0):
                line_above(program, work, i, 1.0 - 2 * side, line)
                for j in range(len(line)):
                    for lane in range(lanes):
                        if work.defined[lane] == count:
                            found.lines[k, side, j, start + lane] = line[j, lane]
