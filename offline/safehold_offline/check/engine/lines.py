"""Uses of the engine that the probability rules share: ranges of many boxes, and lines."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from safehold_offline.check.engine.bounds import (
    LANES,
    Space,
    backward,
    clear_weights,
    forward,
    make_space,
)
from safehold_offline.check.engine.program import Program, lower_graph
from safehold_offline.model.compiled import kernel
from safehold_offline.model.obligation import Indices, Reals
from safehold_runtime.graph import Graph


def lowered(graph: Graph) -> tuple[Program, Indices]:
    """The program, and the steps that are the graph's outputs."""
    program = lower_graph(graph)
    return program, program.step_of_value[-graph.outputs :]


def output_ranges(graph: Graph, lower: Reals, upper: Reals) -> tuple[Reals, Reals]:
    """By box and output. Both ends are infinite where some value may be undefined."""
    program, outputs = lowered(graph)
    least, greatest = np.empty((2, len(lower), len(outputs)))
    boxes = np.ascontiguousarray(lower), np.ascontiguousarray(upper)
    _ranges(program, make_space(program), outputs, *boxes, least, greatest)
    return least, greatest


def in_shares(
    job: Callable[[slice], None], costs: NDArray[np.int64], share: float, threads: int
) -> None:
    """Run the job on consecutive slices that cover the items, each costing about `share`."""
    total = np.cumsum(costs)
    marks = np.searchsorted(total, np.arange(share, costs.sum(), share)) + 1
    ends = np.unique([0, *marks, len(costs)]).tolist()
    pool = ThreadPoolExecutor(threads)
    try:
        list(pool.map(job, [slice(*pair) for pair in pairwise(ends)]))
    finally:
        pool.shutdown(cancel_futures=True)  # or Ctrl-C would wait for them all


@kernel
def forget_ranges(program: Program, space: Space) -> None:
    for i in range(program.inputs, len(program.kind)):
        floor = 0.0 if program.never_negative[i] else -np.inf
        for lane in range(LANES):
            space.lower[i, lane], space.upper[i, lane] = floor, np.inf


@kernel
def line_above(program: Program, space: Space, step: int, sign: float, line: Reals) -> None:
    """A line above `sign * step`: a slope for each input's e, from -1 to 1, and then a constant."""
    inputs = program.inputs
    clear_weights(space, max(step, inputs - 1))
    for lane in range(LANES):
        space.weight[step, lane] = sign
    backward(program, space, step)
    for lane in range(LANES):
        line[inputs, lane] = space.bound[lane] + program.slack * abs(space.bound[lane])
    for j in range(inputs):
        for lane in range(LANES):
            line[j, lane] = space.weight[j, lane] * space.form[j, j, lane]
            line[inputs, lane] -= abs(line[j, lane]) * (1 - program.slack)


@kernel
def _ranges(
    program: Program,
    space: Space,
    outputs: Indices,
    lower: Reals,
    upper: Reals,
    least: Reals,
    greatest: Reals,
) -> None:
    for start in range(0, len(lower), LANES):
        forget_ranges(program, space)
        for lane in range(LANES):
            box = min(start + lane, len(lower) - 1)
            for j in range(program.inputs):
                space.lower[j, lane], space.upper[j, lane] = lower[box, j], upper[box, j]
        forward(program, space, False)
        for lane in range(min(LANES, len(lower) - start)):
            known = space.defined[lane] == len(program.kind)
            for k in range(len(outputs)):
                least[start + lane, k] = space.lower[outputs[k], lane] if known else -np.inf
                greatest[start + lane, k] = space.upper[outputs[k], lane] if known else np.inf
