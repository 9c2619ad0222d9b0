"""Bounds the exact run from one start with given draws, which a simulation only comes near.

Rounding can decide a comparison, or grow from nothing at an unstable point. So each state is held
in a zonotope, `centre + generators @ e` for any e within ±1. A box would grow at every turn of a
stable loop.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from safehold_offline.check.engine.bounds import forward
from safehold_offline.check.engine.program import lower_graph
from safehold_offline.check.engine.workspace import CENTRE, REMAINDER, make_workspace
from safehold_offline.model.obligation import Reals
from safehold_runtime.graph import Graph, Node, Op, compute

_CHOICES = {Op.MIN, Op.MAX, Op.LESS, Op.LESS_EQUAL}
# Of short operands, a result that is short in float64 was not rounded.
_PLAIN = {Op.ADD, Op.SUB, Op.NEG, Op.ABS, Op.SQRT, Op.CAST, Op.CONSTANT}


class Known(NamedTuple):
    """Bounds on some values. Both are the value itself where it is known exactly."""

    lower: Reals
    upper: Reals

    @property
    def exact(self) -> Reals:
        """NaN for the others."""
        return np.where(self.lower == self.upper, self.lower, np.nan)


class Encloser:
    """The engine on one small box at a time.

    The engine pads every result and takes a tie both ways, which would lose a counter, a mode,
    `sign(0)` or `sqrt(0)`. So it is told which values are exact.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.program = lower_graph(graph)
        self.outputs = self.program.of_value[-graph.outputs :]
        self.work = make_workspace(self.program)
        self._chooses = any(node.op in _CHOICES for node in graph.nodes)
        anything = Known(*np.outer((-1, 1), np.full(graph.offsets[-1], np.inf)))
        # Along most runs, which inputs are exact soon stops changing.
        self._exact_without_bounds = lru_cache(16)(
            lambda given: _exact_values(graph, np.frombuffer(given), anything)
        )

    def enclose(self, inputs: Known) -> Known | None:
        """None if some value may be undefined."""
        program, work, operations = self.program, self.work, self.program.of_value
        given = _if_short(inputs.exact)
        exact = self._exact_without_bounds(given.tobytes())
        while True:
            work.lower[:], work.upper[:] = program.floor[:, None], np.inf
            known = ~np.isnan(exact)
            for ends, end in zip((work.lower, work.upper), inputs, strict=True):
                ends[: program.inputs] = end[:, None]
                ends[operations[known]] = exact[known, None]
            forward(program, work)
            defined = operations < work.defined[0]
            bounds = Known(
                np.where(defined, work.lower[operations, 0], -np.inf),
                np.where(defined, work.upper[operations, 0], np.inf),
            )
            # Bounds show which side of a choice is taken, and that may make more values exact.
            if self._chooses:
                exact = np.fmax(exact, _exact_values(self.graph, given, bounds))
            if np.isnan(exact[~known]).all():
                break
        if work.defined[0] < len(program.opcode):
            return None
        return Known(*(ends[-self.graph.outputs :] for ends in bounds))

    def lines(self) -> tuple[Reals, Reals, Reals]:
        """Of the last outputs: centres, slopes across each input's radius, and what is left."""
        form, inputs = self.work.form[self.outputs, :, 0], self.program.inputs
        left = self.work.spread[self.outputs, REMAINDER, 0]
        return form[:, CENTRE], form[:, :inputs], left


def enclose_run(
    step: Encloser,
    start: Reals,
    drawn: Reals,
    start_error: Reals | float = 0.0,
    draw_error: Reals | float = 0.0,
) -> Iterator[Known]:
    """Each state, for any rounding of the controller. Ends where one may be undefined.

    The start and each draw are known only to within these errors.
    """
    size, slack = len(start), step.program.slack
    centre, exact = start, _if_short(np.where(start_error, np.nan, start))
    generators, error = np.empty((size, 0)), np.zeros(size) + start_error
    for number in range(len(drawn) + 1):
        generators = np.hstack((generators, np.diag(error + slack * np.abs(centre) + 1e-100)))
        radius = np.abs(generators).sum(axis=1) * (1 + 1e-9)
        state = _around(centre, radius, exact)
        yield state
        if number == len(drawn):
            return
        draw = _around(
            drawn[number], draw_error, _if_short(np.where(draw_error, np.nan, drawn[number]))
        )
        if (after := step.enclose(Known(*np.hstack((state, draw))))) is None:
            return
        # The box's ends were rounded, so its middle and its radius are not quite ours.
        misfit = 8 * np.spacing(np.abs(centre) + radius) / radius + slack
        (centre, slopes, error), exact = step.lines(), after.exact
        by_state, by_draw = slopes[:, :size], slopes[:, size:]
        generators = by_state / radius @ generators
        error += np.abs(by_state) @ misfit + np.abs(by_draw).sum(axis=1)


def _around(centre: Reals, radius: Reals | float, exact: Reals) -> Known:
    """One float wider, since a range such as [0.1, 0.1] holds no float."""
    ends = np.nextafter(centre - radius, -np.inf), np.nextafter(centre + radius, np.inf)
    return Known(*np.where(np.isnan(exact), ends, exact))


@np.errstate(all="ignore")
def _exact_values(graph: Graph, inputs: Reals, bounds: Known) -> Reals:
    """All values laid end to end, with NaN for each that rounding may have touched."""
    values, parts = [inputs], [slice(*ends) for ends in pairwise(graph.offsets)]
    for node in graph.nodes[1:]:
        operands = [values[operand] for operand in node.operands]
        ranges = (Known(bounds.lower[parts[i]], bounds.upper[parts[i]]) for i in node.operands)
        values.append(_exact_value(node, operands, ranges))
    return np.concatenate(values)


def _exact_value(node: Node, operands: list[Reals], ranges: Iterator[Known]) -> Reals:
    if node.op is Op.GATHER:
        return np.asarray(compute(node, operands))
    if node.op in _PLAIN:
        return _if_short(compute(node, operands))
    if node.op is Op.WHERE:
        return np.where(np.isnan(operands[0]), np.nan, compute(node, operands))
    if node.op in (Op.MUL, Op.DIV):
        either_zero = (operands[0] == 0) | (operands[1] == 0)
        return np.where(either_zero, 0.0, _if_short(compute(node, operands)))
    if node.op in _CHOICES:
        (a, b), (of_a, of_b) = operands, ranges
        is_less, is_greater = of_a.upper < of_b.lower, of_a.lower > of_b.upper
        if_less, if_greater = {Op.MIN: (a, b), Op.MAX: (b, a)}.get(node.op, (1.0, 0.0))
        otherwise = np.where(np.isnan(a + b), np.nan, compute(node, operands))
        return np.where(is_less, if_less, np.where(is_greater, if_greater, otherwise))
    return np.full(node.width, np.nan)


def _if_short(numbers: Reals) -> Reals:
    """Multiples of 1/256 below 65,536, and NaN for the rest.

    Float32 holds these, and float64 their sums and products. No constant becomes one by rounding:
    see `model.box.as_float`.
    """
    numbers = np.asarray(numbers, np.float64)
    return np.where((numbers * 256 % 1 == 0) & (np.abs(numbers) < 65536), numbers, np.nan)
