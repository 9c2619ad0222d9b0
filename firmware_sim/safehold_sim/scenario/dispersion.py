"""Draws the values that a scenario leaves to chance, such as `{ uniform = [0, 20] }`."""

import math
from decimal import Decimal
from pathlib import Path
from typing import Any

from numpy.random import Generator

from safehold_runtime.errors import InputError

_LAWS = {
    "uniform": "[least, most]",
    "normal": "[mean, standard deviation]",
    "one_of": "a list of the choices",
}
_DEEPEST = 12  # deeper than any key of a scenario


class Draw:
    """One run's. `drawn` has each value, by its place in the file."""

    def __init__(self, path: Path, random: Generator) -> None:
        self._path, self._random = path, random
        self.drawn: dict[str, object] = {}

    def settle(self, value: Any, place: str = "", depth: int = 0) -> Any:
        if depth > _DEEPEST:
            return value
        if isinstance(value, list):
            return [self.settle(x, f"{place}[{n}]", depth + 1) for n, x in enumerate(value, 1)]
        if not isinstance(value, dict):
            return value
        if len(value) == 1 and (law := next(iter(value))) in _LAWS:
            chosen = self._draw(law, value[law], place)
            self.drawn[place] = float(chosen) if isinstance(chosen, Decimal) else chosen
            return chosen
        return {
            key: self.settle(x, f"{place}.{key}" if place else key, depth + 1)
            for key, x in value.items()
        }

    def _draw(self, law: str, given: Any, place: str) -> Any:
        values = given if isinstance(given, list) else []
        if law == "one_of" and values and all(isinstance(x, str | int | Decimal) for x in values):
            return values[self._random.integers(len(values))]
        if len(values) == 2 and all(type(x) in (int, Decimal) for x in values):
            a, b = (float(Decimal(x)) for x in values)
            if law == "uniform" and 0 <= b - a < math.inf:
                return float(self._random.uniform(a, b))
            if law == "normal" and b >= 0:
                return float(self._random.normal(a, b))
        raise InputError(self._path, "cannot be drawn", f"Give {_LAWS[law]}.", f"{place}.{law}")
