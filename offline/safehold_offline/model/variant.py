"""A system file's system, changed as `safehold barrier`'s options ask."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction

from safehold_offline.model.box import Box
from safehold_offline.model.system import Noise, System

ALL_SENSORS = "sensor_noise"


@dataclass(frozen=True)
class Variant:
    start: Mapping[str, Fraction] = field(default_factory=dict)  # states that start at one value
    scales: Mapping[str, Fraction] = field(default_factory=dict)  # by `scalable` name

    def of(self, system: System) -> System:
        def varied(noise: Noise, *names: str) -> Noise:
            factor = Fraction(math.prod(self.scales.get(name, 1) for name in names))
            lower, upper = scaled((noise.lower, noise.upper), factor)
            return replace(noise, lower=lower, upper=upper)

        initial = dict(zip(system.states, system.initial.ranges, strict=True))
        initial |= {name: (value, value) for name, value in self.start.items() if name in initial}
        sensors = zip(system.states, system.sensor_noise, strict=True)
        return replace(
            system,
            initial=Box.of(initial.values()),
            sensor_noise=tuple(varied(noise, name, ALL_SENSORS) for name, noise in sensors),
            disturbances={name: varied(noise, name) for name, noise in system.disturbances.items()},
        )

    def describe(self) -> str:
        """Words to follow a claim, or none."""
        words = [f"starting at {name} = {float(x):g}" for name, x in self.start.items()]
        words += [
            f"with the noise {name} scaled by {float(x):g}" for name, x in self.scales.items()
        ]
        return "".join(f", {part}" for part in words)


def scalable(system: System) -> list[str]:
    """A state stands for its sensor's noise."""
    sensors = zip(system.states, system.sensor_noise, strict=True)
    noisy = [name for name, noise in sensors if noise.lower < noise.upper]
    varying = [name for name, noise in system.disturbances.items() if noise.lower < noise.upper]
    return [*noisy, *varying, *([ALL_SENSORS] if noisy else [])]


def pinned(system: System, upper_ends: tuple[bool, ...]) -> System:
    """The system with each `range` disturbance, in order, held at one of its ends."""
    ends, held = list(upper_ends), dict(system.disturbances)
    for name, noise in system.disturbances.items():
        if noise.adversarial and ends:
            value = noise.upper if ends.pop(0) else noise.lower
            held[name] = Noise("range", value, value)
    return replace(system, disturbances=held)


def scaled(
    ends: tuple[Fraction, Fraction], factor: Fraction, about: Fraction | None = None
) -> tuple[Fraction, Fraction]:
    """A range, made wider or narrower about a point, by default its middle."""
    about = (ends[0] + ends[1]) / 2 if about is None else about
    return about + factor * (ends[0] - about), about + factor * (ends[1] - about)
