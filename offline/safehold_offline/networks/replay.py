"""Turns a suspicious input into a counterexample to a property, or finds that it is none."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import islice
from typing import Any

import numpy as np

from safehold_offline.check.engine.lines import output_ranges
from safehold_offline.model.box import Box
from safehold_offline.model.builder import over_reals
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.obligation import Reals
from safehold_offline.model.property import Arithmetic, Case, Counterexample
from safehold_offline.networks.exact import evaluate_exactly, is_rational
from safehold_offline.networks.reference import Reference, wide_ranges
from safehold_offline.read.question import Question
from safehold_offline.read.sources import Source
from safehold_offline.search.branch import is_wide
from safehold_runtime.graph import Graph

_Point = tuple[Fraction, ...]
_Ranges = list[tuple[Fraction, Fraction]]
# Fractions are slow, so they are spent only on inputs that float64 finds this near to a violation.
_NEAR = 1e-9
_SAMPLES = 64


class Replay:
    """Float32 claims are replayed in onnxruntime, and real ones in fractions or intervals."""

    def __init__(self, source: Source, question: Question, arithmetic: Arithmetic) -> None:
        self._source, self._question = source, question
        self._network = over_reals(question.network.graph)
        self._reference = Reference(source, question.read) if arithmetic == "float32" else None
        self._cases: dict[Box, list[Case]] = {}
        for case in question.claim.cases:
            self._cases.setdefault(case.box, []).append(case)

    def __call__(self, point: Reals) -> Counterexample | None:
        if not np.isfinite(point).all():
            return None
        for box, cases in self._cases.items():
            low, high = box.outer()
            reach = 1e-6 * (np.abs(low) + np.abs(high)) + 1e-40
            if ((low - reach <= point) & (point <= high + reach)).all():
                for inputs in dict.fromkeys(_nearby(point, cases)):
                    outputs = self._outputs(inputs, cases)
                    if outputs and any(_meets(case, inputs, outputs) for case in cases):
                        return self._found(inputs, [float((a + b) / 2) for a, b in outputs])
        return None

    def sampled(self, seed: int) -> Iterator[Reals]:
        """Corners and random inputs at which onnxruntime nearly meets a case.

        An attack follows the exact network, and so misses a violation that rounding alone makes.
        """
        if not self._reference:
            return
        random = np.random.default_rng(seed)
        for box, cases in islice(self._cases.items(), _SAMPLES):
            low, high = box.outer()
            share = random.random((2 + _SAMPLES // len(self._cases), len(box)))
            share[:2] = [[0], [1]]
            points = (1 - share) * low + share * high
            with np.errstate(over="ignore"):
                outputs = self._reference(points)
            for point, output in zip(points, outputs.tolist(), strict=True):
                if any(_nearly_meets(case, [*point.tolist(), *output]) for case in cases):
                    yield point

    def _found(self, inputs: _Point, outputs: list[float]) -> Counterexample:
        """onnxruntime gives the outputs that the property does not read."""
        if self._question.drops:
            every = Reference(self._source)(np.array(inputs, float))[0].astype(float)
            every[list(self._question.places)] = outputs
            outputs = every.tolist()
        return Counterexample(inputs, tuple(outputs))

    def _outputs(self, inputs: _Point, cases: list[Case]) -> _Ranges | None:
        """A range that holds each output, unless it is undefined or plainly harmless."""
        point = np.array(inputs, float)
        with np.errstate(over="ignore"):
            if self._reference:
                rough = self._reference(point)[0].astype(float)
            else:
                rough = evaluate_ideal(self._network, point)
        if not np.isfinite(rough).all():
            return None
        if self._reference:
            return [(Fraction(y), Fraction(y)) for y in rough]
        variables = [*point, *rough]
        if not any(_nearly_meets(case, variables) for case in cases):
            return None
        if is_wide(self._network) or not is_rational(self._network):
            return _enclose(self._network, point)
        return [(y, y) for y in evaluate_exactly(self._network, inputs) or ()]


def _nearby(point: Reals, cases: list[Case]) -> Iterator[_Point]:
    """Inputs inside the box. Float32 ones come first, as any runtime takes those unchanged."""
    box = cases[0].box.ranges
    singles = tuple(_inside(x, *ends, np.float32) for x, ends in zip(point, box, strict=True))
    yield singles
    yield tuple(_inside(x, *ends, np.float64) for x, ends in zip(point, box, strict=True))
    for case in cases:
        # No rounded point may meet an equation such as "the inputs add up to 1": solve it.
        moved = list(singles)
        for one in case.constraints:
            if max(one.weights) < len(box) and not one.holds(moved):
                shortfall = one.value(moved)
                for i, weight in one.weights.items():
                    if box[i][0] <= moved[i] - shortfall / weight <= box[i][1]:
                        moved[i] -= shortfall / weight
                        break
        yield tuple(moved)


def _inside(x: float, low: Fraction, high: Fraction, kind: Any) -> Fraction:
    """The nearest number in the range, of this type if the range holds any."""
    exact = min(max(Fraction(x), low), high)
    with np.errstate(over="ignore"):
        nearest = kind(float(exact))
        for one in (nearest, *np.nextafter(nearest, kind([-np.inf, np.inf]))):
            if low <= float(one) <= high:
                return Fraction(float(one))
    return exact


def _nearly_meets(case: Case, variables: list[float]) -> bool:
    for one in case.constraints:
        terms = [float(one.constant), *(float(w) * variables[i] for i, w in one.weights.items())]
        if sum(terms) < -_NEAR * (1 + sum(map(abs, terms))):
            return False
    return True


def _meets(case: Case, inputs: _Point, outputs: _Ranges) -> bool:
    for one in case.constraints:
        worst = [ends[one.weights.get(len(inputs) + i, 0) < 0] for i, ends in enumerate(outputs)]
        if not one.holds([*inputs, *worst]):
            return False
    return True


def _enclose(graph: Graph, point: Reals) -> _Ranges | None:
    ends = (np.nextafter(point[None], end) for end in (-np.inf, np.inf))
    (least,), (greatest,) = (wide_ranges if is_wide(graph) else output_ranges)(graph, *ends)
    return Box.between(least, greatest).ranges if np.isfinite(least).all() else None
