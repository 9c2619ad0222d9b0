"""Whether linear constraints can hold together, decided exactly.

This is the general simplex method of Dutertre and de Moura (A Fast Linear-Arithmetic Solver for
DPLL(T), 2006). Taking the least variable at each choice (Bland's rule) makes it end.
"""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from safehold_offline.model.property import Constraint

# (a, b) stands for a + b * d, where d is above 0 and as small as need be. So x > 1 is x >= (1, 1).
_Number = tuple[Fraction, Fraction]
_Row = dict[int, Fraction]
_ZERO = Fraction(0), Fraction(0)
_FEW_TERMS = 32
_REFLECTIONS = 5000


def feasible(constraints: Sequence[Constraint]) -> bool:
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

    def within(variable: int, value: _Number) -> _Number:
        value = max(value, lower.get(variable, value))
        return min(value, upper.get(variable, value))

    # Variables that are not basic stay within their bounds. Any such start gives the same answer.
    guess = _guess(constraints) if sum(map(len, rows.values())) > _FEW_TERMS else {}
    values = {i: within(i, guess.get(i, _ZERO)) for row in rows.values() for i in row}
    for basic, row in rows.items():
        values[basic] = _ZERO
        for variable, weight in row.items():
            values[basic] = _plus(values[basic], weight, values[variable])
    while broken := [basic for basic in rows if within(basic, values[basic]) != values[basic]]:
        basic = min(broken)
        value, target = values[basic], within(basic, values[basic])
        ahead, behind = (upper, lower) if target > value else (lower, upper)
        free = [
            variable
            for variable, weight in rows[basic].items()
            if values[variable] != (ahead if weight > 0 else behind).get(variable)
        ]
        if not free:
            return False
        _pivot(rows, basic, min(free))
        change, values[basic] = _plus(target, -1, value), target
        for variable, row in rows.items():
            values[variable] = _plus(values[variable], row.get(basic, 0), change)
    return True


def _guess(constraints: Sequence[Constraint]) -> dict[int, _Number]:
    """Pivots on many fractions are slow, so first reflect a point in each broken plane."""
    planes = [one for one in constraints if one.weights]
    row, variable, weight = zip(
        *((k, i, float(w)) for k, one in enumerate(planes) for i, w in one.weights.items()),
        strict=True,
    )
    rows, variables, weights = np.array(row), np.array(variable), np.array(weight)
    constants = np.array([one.constant for one in planes], float)
    point = np.zeros(variables.max() + 1)
    with np.errstate(all="ignore"):
        norms = np.sqrt(np.bincount(rows, weights**2))
        for _ in range(_REFLECTIONS):
            room = (np.bincount(rows, weights * point[variables]) + constants) / norms
            if not room[worst := np.argmin(room)] < 0:
                break
            terms = rows == worst
            point[variables[terms]] -= 2 * room[worst] * weights[terms] / norms[worst]
    return {i: (Fraction(np.nan_to_num(point[i])), Fraction(0)) for i in set(variable)}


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


def _plus(a: _Number, factor: Fraction | int, b: _Number) -> _Number:
    return a[0] + factor * b[0], a[1] + factor * b[1]
