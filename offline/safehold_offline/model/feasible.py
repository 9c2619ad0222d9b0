"""Whether linear constraints can hold together, decided exactly.

This is the general simplex method of Dutertre and de Moura (A Fast Linear-Arithmetic Solver for
DPLL(T), 2006). Taking the least variable at each choice (Bland's rule) makes it end.
"""

from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction

from safehold_offline.model.property import Constraint

# (a, b) stands for a + b * d, where d is above 0 and as small as need be. So x > 1 is x >= (1, 1).
_Number = tuple[Fraction, Fraction]
_Row = dict[int, Fraction]
_ZERO = Fraction(0), Fraction(0)


def feasible(constraints: Iterable[Constraint]) -> bool:
    lower: dict[int, _Number] = {}
    upper: dict[int, _Number] = {}
    rows: dict[int, _Row] = {}  # each basic variable, as a sum of the others
    for one in constraints:
        if not one.weights:
            if not one.holds([]):
                return False
            continue
        if len(one.weights) == 1:
            ((variable, weight),) = one.weights.items()
        else:  # a new variable stands for the sum
            variable, weight = -1 - len(rows), Fraction(1)
            rows[variable] = dict(one.weights)
        ends, tighter = (lower, max) if weight > 0 else (upper, min)
        end = -one.constant / weight, one.strict / weight
        ends[variable] = tighter(end, ends.get(variable, end))
    if any(low > upper.get(variable, low) for variable, low in lower.items()):
        return False
    # Variables that are not basic stay within their bounds.
    values = defaultdict(lambda: _ZERO, upper | lower)
    for basic, row in rows.items():
        values[basic] = _ZERO
        for variable, weight in row.items():
            values[basic] = _plus(values[basic], weight, values[variable])
    while True:
        for basic in sorted(rows):
            value = values[basic]
            target = max(value, lower.get(basic, value))
            target = min(target, upper.get(basic, target))
            if target != value:
                break
        else:
            return True
        ahead, behind = (upper, lower) if target > value else (lower, upper)
        free = [
            variable
            for variable, weight in rows[basic].items()
            if values[variable] != (ahead if weight > 0 else behind).get(variable)
        ]
        if not free:
            return False
        _pivot(rows, basic, min(free))
        change, values[basic] = _plus(target, Fraction(-1), value), target
        for variable, row in rows.items():
            values[variable] = _plus(values[variable], row.get(basic, Fraction(0)), change)


def _pivot(rows: dict[int, _Row], leaving: int, entering: int) -> None:
    """Solve the leaving variable's row for the entering one, and put that in the other rows."""
    solved = rows.pop(leaving) | {leaving: Fraction(-1)}
    divisor = -solved.pop(entering)
    solved = {variable: weight / divisor for variable, weight in solved.items()}
    for row in rows.values():
        if factor := row.pop(entering, None):
            for variable, weight in solved.items():
                row[variable] = row.get(variable, 0) + factor * weight
                if not row[variable]:
                    del row[variable]
    rows[entering] = solved


def _plus(a: _Number, factor: Fraction, b: _Number) -> _Number:
    return a[0] + factor * b[0], a[1] + factor * b[1]
