"""Restates constraints on a Softmax or ArgMax tail as constraints on the scores before it.

Bounding a tail's operations loses the fact that it keeps the scores' order. Whatever meets a
constraint also meets its restatement, so a proof that nothing meets the latter is enough.
"""

from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property

from safehold_offline.model.builder import Value
from safehold_offline.model.property import Case, Constraint
from safehold_runtime.graph import Op

# A float32 softmax of n scores is within `relative_error(n) * p + ABSOLUTE_ERROR` of the true p.
ABSOLUTE_ERROR = Fraction(1, 2**120)
# For a score no further than this below the greatest, that is under 1.01 times the relative part.
_RESOLVED_GAP = 60.0


def relative_error(scores: int) -> Fraction:
    """Above and below the line, a subtraction (84 roundings at most) and an exp; then the sum."""
    return Fraction(1, 2**15) + Fraction(scores, 2**23)


def before_arg_max(cases: tuple[Case, ...], inputs: int, scores: int) -> Iterator[Case]:
    """A case for each index that the output could be: no score exceeds the one at that index."""
    one, zero = Fraction(1), Fraction(0)
    leads = [
        tuple(
            Constraint({inputs + index: one, inputs + rival: -one}, zero, strict=False)
            for rival in range(scores)
            if rival != index
        )
        for index in range(scores)
    ]
    for case in cases:
        for index in range(scores):
            filled = [_with_value(one, inputs, index) for one in case.constraints]
            if all(one.weights or one.holds([]) for one in filled):
                yield Case(case.box, (*(one for one in filled if one.weights), *leads[index]))


def _with_value(one: Constraint, variable: int, value: int) -> Constraint:
    others = {index: weight for index, weight in one.weights.items() if index != variable}
    return Constraint(others, one.constant + one.weights.get(variable, 0) * value, one.strict)


class Softmax:
    """Gives values that are at least 0 wherever constraints on the softmax of `scores` hold."""

    def __init__(self, scores: Value, *, rounded: bool) -> None:
        self._scores, self._builder, self._rounded = scores, scores.builder, rounded

    def restate(self, weights: dict[int, Fraction], constant: Fraction) -> Value:
        """For `constant + sum of weight * probability >= 0`."""
        count = len(self._scores)
        relative = relative_error(count) * self._rounded
        if len(weights) == 2 and constant == sum(weights.values()) == 0:
            lesser, greater = sorted(weights, key=weights.__getitem__)
            lead = self._scores[greater] - self._scores[lesser]
            if not self._rounded:
                return lead
            # Two probabilities that underflow are equal, whatever their scores.
            underflow = self._relu(self._greatest - self._scores[greater] - _RESOLVED_GAP)
            return lead + float(3 * relative) + underflow
        # Probabilities add up to 1, so the constant can be shared out and the divisor dropped.
        constant += ABSOLUTE_ERROR * self._rounded * sum(map(abs, weights.values()))
        each = (weights.get(index, Fraction(0)) for index in range(count))
        factors = [float(weight + relative * abs(weight) + constant) for weight in each]
        return self._builder.dense(self._exponentials, factors, exact=True)

    @cached_property
    def _greatest(self) -> Value:
        """Built from ReLUs, at which a proof can split."""
        x = self._scores
        while len(x) > 1:
            half = len(x) // 2
            pairs = x[:half] + self._relu(x[half : 2 * half] - x[:half])
            x = self._builder.join([pairs, x[2 * half :]])
        return x

    @cached_property
    def _exponentials(self) -> Value:
        # The ReLU changes nothing, and tells the engine that no exponent is positive.
        gaps = self._relu(self._greatest - self._scores)
        return self._builder.apply(Op.EXP, -gaps, exact=True)

    def _relu(self, x: Value) -> Value:
        return self._builder.apply(Op.RELU, x, exact=True)
