"""Draws what a system file leaves to chance."""

from collections.abc import Iterable, Mapping, Sequence

from numpy.random import Generator

from safehold_offline.model.system import Noise


class Dice:
    """A `range` is drawn uniformly: a scenario's faults are the way to try its worst case."""

    def __init__(
        self, noises: Iterable[Noise], random: Generator, script: Mapping[int, Sequence[float]] = {}
    ) -> None:
        """The `script` has the first rolls of some of them, by position."""
        self._random = random
        self._script = [(position, iter(values)) for position, values in script.items()]
        self._laws = [
            (one.law, float(one.lower + one.upper) / 2, float(one.upper - one.lower) / 2)
            for one in noises
        ]

    def roll(self) -> list[float]:
        rolled = [middle + radius * self._standard(law) for law, middle, radius in self._laws]
        for position, values in self._script:
            rolled[position] = next(values, rolled[position])
        return rolled

    def _standard(self, law: str) -> float:
        if law == "normal":
            return self._random.standard_normal()
        if law == "triangular":
            return self._random.triangular(-1, 0, 1)
        return 2 * self._random.random() - 1
