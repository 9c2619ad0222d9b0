"""A closed loop, as a system file describes it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from safehold_offline.model.box import Box
from safehold_offline.model.ode import Integrated
from safehold_runtime.graph import Graph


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


def support(noises: Iterable[Noise]) -> Box:
    """Every value that these can take. Raises ValueError if there is no such box."""
    noises = list(noises)
    if not all(noise.bounded for noise in noises):
        raise ValueError("normal noise has no bound")
    return Box.of((noise.lower, noise.upper) for noise in noises)


@dataclass(frozen=True, eq=False)
class Goal:
    """A run fails if it is outside the goal at one of the steps from `first` to `last`."""

    margin: Graph  # the state and the sensor noise -> at least 0 inside, at most 0 outside
    text: str
    first: int
    last: int
    once: bool = False  # only if it is outside at all of them. Arriving then ends the run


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
    goal: Goal | None = None
    confidence: Fraction | None = None  # with which a statistical bound is accepted
    sha256: bytes = b""  # of its files, from which such a bound draws its noise

    @property
    def exact(self) -> bool:
        """The claim is about an ODE itself, at every instant."""
        return isinstance(self.plant, Integrated) and self.plant.method == "exact"

    @property
    def noises(self) -> tuple[Noise, ...]:
        """All that is drawn in one step: the sensor noise, and then the disturbances."""
        return *self.sensor_noise, *self.disturbances.values()
