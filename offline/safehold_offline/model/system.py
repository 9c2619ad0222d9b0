"""A closed loop, as a system file describes it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, SupportsFloat

from safehold_offline.model.box import Box
from safehold_runtime.graph import Graph
from safehold_runtime.plan import Signal


@dataclass(frozen=True)
class Noise:
    """Drawn afresh each step. `range` is any value from `lower` to `upper`, the worst case."""

    law: Literal["uniform", "triangular", "normal", "range"]
    lower: Fraction  # for `normal`, one standard deviation below and above the mean
    upper: Fraction
    # A bound that a proof allows for, and that need not be reached. No refutation may choose it.
    allowance: bool = False

    @property
    def bounded(self) -> bool:
        return self.law != "normal" or self.lower == self.upper

    @property
    def adversarial(self) -> bool:
        """A refutation may hold it at any value of its range."""
        return self.law == "range" and not self.allowance


NO_NOISE = Noise("uniform", Fraction(0), Fraction(0))


def point_in_words(names: Iterable[str], values: Iterable[SupportsFloat], digits: int = 4) -> str:
    """Such as "angle = 0.1, rate = 0". Names past the last value are left out."""
    return ", ".join(f"{n} = {float(x):.{digits}g}" for n, x in zip(names, values, strict=False))


def ranges_in_words(signals: Iterable[Signal], *boxes: Box) -> str:
    """Such as "angle ±0.1 rad, rate 0 to 1". Of two boxes, the first is Hard's."""

    def one(signal: Signal, low: float, high: float) -> str:
        span = f"±{high:g}" if low == -high else f"{low:g} to {high:g}"
        return f"{signal.name} {span} {signal.unit}".rstrip()

    named = list(signals)
    worst, *usual = dict.fromkeys(
        ", ".join(one(x, *map(float, ends)) for x, ends in zip(named, box.ranges, strict=True))
        for box in boxes
    )
    return f"{worst} for Hard; {usual[0]} for Fine and for probabilities" if usual else worst


def support(noises: Iterable[Noise]) -> Box:
    """Every value that these can take. Raises ValueError if there is no such box."""
    noises = list(noises)
    if not all(noise.bounded for noise in noises):
        raise ValueError("normal noise has no bound")
    return Box.of((noise.lower, noise.upper) for noise in noises)


@dataclass(frozen=True, eq=False)
class System:
    states: tuple[str, ...]
    domain: Box  # a run that leaves it fails
    initial: Box
    sensor_noise: tuple[Noise, ...]  # one a state
    disturbances: Mapping[str, Noise]
    commands: tuple[str, ...]  # the controller's outputs
    controller: Graph | None  # float32: the sensed state -> the commands
    plant: Graph  # exact: the state, the commands, the disturbances -> the next state
    unsafe: Graph | None  # exact: the state -> at least 0 if it is unsafe, at most 0 if it is not
    unsafe_text: str  # as its author wrote it
    probability: Fraction
    horizon: int | None  # None: forever

    @property
    def noises(self) -> tuple[Noise, ...]:
        """All that is drawn in one step: the sensor noise, and then the disturbances."""
        return *self.sensor_noise, *self.disturbances.values()
