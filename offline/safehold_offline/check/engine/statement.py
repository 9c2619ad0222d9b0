"""The vocabulary in which claims about a closed loop are written down."""

from dataclasses import dataclass

import numpy as np

from safehold_offline.model.barrier import Barrier
from safehold_offline.model.box import Box
from safehold_offline.model.builder import Builder, Value, call, over_reals
from safehold_offline.model.obligation import Obligation, Reals
from safehold_runtime.functions import Floats
from safehold_runtime.graph import Graph
from safehold_runtime.signals import Ranges


class Statement:
    """For all values of the variables, one in each box: if what is assumed, then what is shown."""

    def __init__(self, *boxes: Box) -> None:
        self.builder, self.variables = Builder.with_parts(*map(len, boxes))
        self._box = Box.of(pair for box in boxes for pair in box.ranges)
        self._premises: list[Value] = []
        self._goals: list[Value] = []

    def assume(self, value: Value) -> None:
        """Every element is at most 0."""
        self._premises.append(self.builder.largest(value, exact=True))

    def show(self, value: Value) -> None:
        """Every element is below 0."""
        self._goals.append(value)

    def show_at_most(self, float32s: Value, limit: Floats | float) -> None:
        """A float32 that is below the next one up is at most this one."""
        self.show(float32s - next_float32(limit, +1))

    def show_within(self, float32s: Value, ranges: Ranges) -> None:
        self.show_at_most(float32s, ranges.upper)
        self.show_at_most(-float32s, -ranges.lower)

    def obligation(self, name: str, subject: Value) -> Obligation:
        """The subject is the graph's first output, so that a violation can be told of."""
        first_goal = len(subject) + len(self._premises)
        output = self.builder.join([subject, *self._premises, *self._goals])
        return Obligation(
            name,
            self.builder.finish(output),
            *self._box.outer(),
            premises=tuple(range(len(subject), first_goal)),
            goals=tuple((position,) for position in range(first_goal, len(output))),
        )


@dataclass(frozen=True, eq=False)
class Period:
    """One period of a closed loop."""

    graph: Graph  # the state, and then what is drawn -> the next state
    drawn: Box  # all that can be drawn in a period


@dataclass(frozen=True, eq=False)
class StateSet:
    """The states of the domain that are not in `without`, and where the barrier is at most 1."""

    barrier: Barrier
    domain: Box
    without: Graph | None = None

    def for_every_member(self, *others: Box) -> tuple[Statement, list[Value]]:
        """A statement about a state in the set and these other variables, and their values."""
        statement = Statement(self.barrier.frame.covering(self.domain), *others)
        z, *rest = statement.variables
        state = self.barrier.frame.state_at(z)
        for excess in self.excesses(state):
            statement.assume(excess)
        return statement, [state, *rest]

    def show_member(self, statement: Statement, state: Value) -> None:
        for excess in self.excesses(state):
            statement.show(excess)

    def excesses(self, state: Value) -> list[Value]:
        """All at most 0 for a member; if all are below 0, it is a member. The domain's is first."""
        excesses = [beyond(self.domain, state), level(self.barrier, state) - 1.0]
        return [*excesses, call(self.without, state)] if self.without else excesses

    def stays_inside(self, name: str, period: Period) -> Obligation:
        statement, (state, drawn) = self.for_every_member(period.drawn)
        self.show_member(statement, call(period.graph, state, drawn))
        return statement.obligation(name, state)


def level(barrier: Barrier, state: Value) -> Value:
    """With no rounding, as the barrier's set is defined."""
    return call(over_reals(barrier.graph), state)


def sensed(state: Value, noise: Value) -> Value:
    """The measurement that a controller is given."""
    return state.builder.cast(state + noise)


def clipped(x: Value, ranges: Ranges) -> Value:
    return x.builder.clip(x, ranges.lower, ranges.upper, exact=True)


def beyond(box: Box, x: Value) -> Value:
    """How far x is above each upper end and below each lower end, in widths of the box."""
    lower, upper = (np.array(ends, dtype=np.float64) for ends in (box.lower, box.upper))
    # Powers of two, which scale exactly.
    scale = np.ldexp(1.0, -np.frexp(upper - lower)[1])
    weights = np.vstack((np.diag(scale), -np.diag(scale)))
    return x.builder.dense(x, weights, np.concatenate((-upper * scale, lower * scale)), exact=True)


def next_float32(numbers: Floats | float, direction: int) -> Reals:
    """The neighbouring float32s; beyond the greatest, 2**128."""
    with np.errstate(over="ignore"):
        neighbours = np.nextafter(np.asarray(numbers, np.float32), np.float32(direction * np.inf))
    return np.clip(neighbours.astype(np.float64), -(2.0**128), 2.0**128)
