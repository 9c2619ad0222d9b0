"""Bounds the exact run from one start with given draws, which a simulation only comes near.

Rounding can decide a comparison, or grow from nothing at an unstable point. So each state is held
in a zonotope, `centre + generators @ e` for any e within ±1. A box would grow at every turn of a
stable loop.
"""

from collections.abc import Iterator

import numpy as np

from safehold_offline.check.engine.bounds import CENTRE, REMAINDER, forward, make_space
from safehold_offline.check.engine.lines import lowered
from safehold_offline.model.obligation import Reals
from safehold_runtime.graph import Graph, Op, compute

_COMPARISONS = {Op.LESS, Op.LESS_EQUAL}
_KEEP_EXACT = {Op.ADD, Op.SUB, Op.MUL, Op.MIN, Op.MAX, Op.NEG, Op.ABS, Op.RELU, Op.CAST}


def enclose_run(step: Graph, start: Reals, drawn: Reals) -> Iterator[tuple[Reals, Reals]]:
    """A box around each state, for any rounding of the controller. Ends where one is undefined."""
    stepper, size = _Stepper(step), len(start)
    centre, exact, generators = start, _if_short(start), np.empty((size, 0))
    error = np.zeros(size)
    for number in range(len(drawn) + 1):
        error += stepper.program.slack * (np.abs(centre) + error) + 1e-100
        generators = np.hstack((generators, np.diag(error)))
        radius = np.abs(generators).sum(axis=1) * (1 + 1e-9)
        yield centre - radius, centre + radius
        if number == len(drawn):
            return
        middle, margin = np.append(centre, drawn[number]), np.pad(radius, (0, drawn.shape[1]))
        known = np.append(exact, _if_short(drawn[number]))
        if (found := stepper.advance(middle - margin, middle + margin, known)) is None:
            return
        centre, slopes, error, exact = found
        by_state, by_draw = slopes[:, :size], slopes[:, size:]
        generators = by_state / radius @ generators
        # The box's ends were rounded, so its middle is not quite the centre.
        off_centre = 4 * np.spacing(np.abs(middle[:size]) + radius) / radius
        error += np.abs(by_state) @ off_centre + np.abs(by_draw).sum(axis=1)


class _Stepper:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.program, self.outputs = lowered(graph)
        self.space = make_space(self.program)
        is_comparison = [node.op in _COMPARISONS for node in graph.nodes]
        self.compared = np.repeat(is_comparison, [node.width for node in graph.nodes])
        self.comparisons = self.program.step_of_value[self.compared]

    def advance(
        self, lower: Reals, upper: Reals, exact: Reals
    ) -> tuple[Reals, Reals, Reals, Reals] | None:
        """The next state's centre, its slopes across the box, the error left, and `exact` for it.

        The engine takes a tie both ways. One between exact values, as of a counter, a mode or
        `sign(0)`, is settled here, and that may in turn settle others.
        """
        program, space = self.program, self.space
        outcomes = np.full(len(self.compared), np.nan)
        while True:
            self._enclose(lower, upper, outcomes[self.compared])
            if space.defined[0] < len(program.kind):
                return None
            low, high = space.lower[self.comparisons, 0], space.upper[self.comparisons, 0]
            outcomes[self.compared] = np.where(low == high, low, np.nan)
            values = _exact_values(self.graph, exact, outcomes)
            if np.isnan(values[self.compared][low < high]).all():
                break
            outcomes = values
        form = space.form[self.outputs, :, 0]
        return (
            form[:, program.inputs + CENTRE],
            form[:, : program.inputs],
            space.spread[self.outputs, REMAINDER, 0],
            values[-self.graph.outputs :],
        )

    def _enclose(self, lower: Reals, upper: Reals, outcomes: Reals) -> None:
        program, space = self.program, self.space
        space.lower[:] = np.where(program.never_negative, 0.0, -np.inf)[:, None]
        space.upper[:] = np.inf
        space.lower[: program.inputs] = np.nextafter(lower, -np.inf)[:, None]
        space.upper[: program.inputs] = np.nextafter(upper, np.inf)[:, None]
        settled = ~np.isnan(outcomes)
        for ends in (space.lower, space.upper):
            ends[self.comparisons[settled]] = outcomes[settled, None]
        forward(program, space, False)


def _exact_values(graph: Graph, inputs: Reals, outcomes: Reals) -> Reals:
    """All values laid end to end, with NaN for each that rounding may have touched."""
    values = [inputs]
    for node, start in zip(graph.nodes[1:], graph.offsets[1:], strict=False):
        operands = [values[operand] for operand in node.operands]
        value = np.full(node.width, np.nan)
        if node.op in (Op.CONSTANT, Op.GATHER):
            value = compute(node, operands)
        elif node.op is Op.WHERE:
            value = np.where(np.isnan(operands[0]), np.nan, compute(node, operands))
        elif node.op in _COMPARISONS | _KEEP_EXACT:
            otherwise = outcomes[start : start + node.width] if node.op in _COMPARISONS else np.nan
            value = np.where(np.isnan(sum(operands)), otherwise, compute(node, operands))
        values.append(_if_short(value))
    return np.concatenate(values)


def _if_short(numbers: Reals) -> Reals:
    """Multiples of 1/256 below 65,536, and NaN for the rest.

    Float32 holds these, and float64 their sums and products. Such a constant is taken to be the
    very number that was written.
    """
    numbers = np.asarray(numbers, np.float64)
    return np.where((numbers * 256 % 1 == 0) & (np.abs(numbers) < 65536), numbers, np.nan)
