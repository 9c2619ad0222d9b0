"""Reduced, ordered binary decision diagrams (Bryant, 1986). Equal functions are equal numbers."""

import math
from collections.abc import Container, Mapping, Sequence

from safehold_offline.model.verdict import TooLarge
from safehold_runtime.circuit import FALSE, TRUE, Circuit


class Diagrams:
    """A function is an index into `nodes`. Lower variables are nearer the root."""

    def __init__(self, most_operations: int) -> None:
        self._most_operations = most_operations
        # A variable, and the function where it is false and where it is true.
        self.nodes: list[tuple[float, int, int]] = [(math.inf, one, one) for one in (FALSE, TRUE)]
        self._unique: dict[tuple[float, int, int], int] = {}
        self._chosen: dict[tuple[int, int, int], int] = {}

    def variable(self, level: float) -> int:
        return self._node(level, FALSE, TRUE)

    def choose(self, condition: int, then: int, otherwise: int) -> int:
        if condition == TRUE or then == otherwise:
            return then
        if condition == FALSE:
            return otherwise
        if then == TRUE and otherwise == FALSE:
            return condition
        key = condition, then, otherwise
        if key not in self._chosen:
            if len(self._chosen) >= self._most_operations:
                raise TooLarge("the mode logic is too large for its bars to be worked out")
            a, b, c = self.nodes[condition], self.nodes[then], self.nodes[otherwise]
            level = min(a[0], b[0], c[0])
            _, a0, a1 = a if a[0] == level else (level, condition, condition)
            _, b0, b1 = b if b[0] == level else (level, then, then)
            _, c0, c1 = c if c[0] == level else (level, otherwise, otherwise)
            self._chosen[key] = self._node(level, self.choose(a0, b0, c0), self.choose(a1, b1, c1))
        return self._chosen[key]

    def both(self, left: int, right: int) -> int:
        return self.choose(left, right, FALSE)

    def either(self, left: int, right: int) -> int:
        return self.choose(left, TRUE, right)

    def negate(self, function: int) -> int:
        return self.choose(function, FALSE, TRUE)

    def substitute(self, function: int, values: Mapping[float, int]) -> int:
        """With functions in place of these variables, all at once."""
        done = {FALSE: FALSE, TRUE: TRUE}

        def walk(one: int) -> int:
            if one not in done:
                level, low, high = self.nodes[one]
                condition = values[level] if level in values else self.variable(level)
                done[one] = self.choose(condition, walk(high), walk(low))
            return done[one]

        return walk(function)

    def exists(self, levels: Container[float], function: int) -> int:
        done = {FALSE: FALSE, TRUE: TRUE}

        def walk(one: int) -> int:
            if one not in done:
                level, low, high = self.nodes[one]
                low, high = walk(low), walk(high)
                done[one] = (
                    self.either(low, high) if level in levels else self._node(level, low, high)
                )
            return done[one]

        return walk(function)

    def simplified(self, function: int, care: int) -> int:
        """The same wherever `care` holds, and as a rule smaller (Coudert and Madre's restrict)."""
        done: dict[tuple[int, int], int] = {}

        def walk(one: int, where: int) -> int:
            if one in (FALSE, TRUE) or where in (FALSE, TRUE):
                return one
            if (one, where) not in done:
                (level, low, high), (top, off, on) = self.nodes[one], self.nodes[where]
                if top > level:
                    off = on = where
                if top < level:
                    result = walk(one, self.either(off, on))
                elif FALSE in (off, on):
                    result = walk(high, on) if off == FALSE else walk(low, off)
                else:
                    result = self._node(level, walk(low, off), walk(high, on))
                done[one, where] = result
            return done[one, where]

        return walk(function, care)

    def example(self, function: int) -> dict[float, int]:
        """Values under which a function that is not FALSE is true. Any will do for the rest."""
        values: dict[float, int] = {}
        while function != TRUE:
            level, low, high = self.nodes[function]
            values[level], function = (TRUE, high) if low == FALSE else (FALSE, low)
        return values

    def of(self, circuit: Circuit, leaves: Sequence[int], literals: Sequence[int]) -> list[int]:
        """The functions of these literals, given those of the inputs and latches."""
        needed = {literal >> 1 for literal in literals}
        for variable, pair in reversed(list(enumerate(circuit.gates, circuit.first_gate))):
            if variable in needed:
                needed.update(literal >> 1 for literal in pair)
        functions = dict(enumerate((FALSE, *leaves)))

        def of(literal: int) -> int:
            return self.negate(functions[literal >> 1]) if literal & 1 else functions[literal >> 1]

        for variable, (left, right) in enumerate(circuit.gates, circuit.first_gate):
            if variable in needed:
                functions[variable] = self.both(of(left), of(right))
        return list(map(of, literals))

    def _node(self, level: float, low: int, high: int) -> int:
        if low == high:
            return low
        key = level, low, high
        if key not in self._unique:
            self._unique[key] = len(self.nodes)
            self.nodes.append(key)
        return self._unique[key]
