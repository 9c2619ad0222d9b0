"""A mission's claims of probability: one controller as it flies, under other noise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from safehold_offline.check.claims.claim import AS_SAMPLED, Assumption, Claim, Parts
from safehold_offline.check.delay import augmented_with_delay
from safehold_offline.check.loop import as_driven
from safehold_offline.check.stochastic.barrier import certified_bounds, rounded_down
from safehold_offline.model.box import Box
from safehold_offline.model.mission import Mission
from safehold_offline.model.system import Noise, System
from safehold_offline.model.verdict import NotShown
from safehold_offline.model.words import ranges_in_words
from safehold_runtime.signals import Signal


def claims(mission: Mission) -> Iterator[Claim]:
    for index, loop in enumerate(mission.loops):
        for number, chance in enumerate(loop.chances):
            name = f"probability:{loop.name}.{chance.name}"
            yield Probability(name, "probability", index, number)


@dataclass(frozen=True)
class Probability(Claim):
    loop: int
    chance: int

    checker = "probability"

    def sentence(self, mission: Mission) -> str:
        chance = mission.loops[self.loop].chances[self.chance]
        system = chance.system
        names = [f"{name} noise" for name in system.states] + list(system.disturbances)
        pending = ", once a command is on its way, whichever it is" * bool(mission.latency.total_us)
        when = f"within {system.horizon} periods" if system.horizon else "ever"
        return (
            f"Starting in the initial set{pending}, with "
            f"{'; '.join(map(_law, names, system.noises))}: the probability that "
            f"{system.unsafe_text} at some sample {when}, while the {chance.controller} still "
            f"drives, is at most {float(1 - system.probability):g}."
        )

    def assumes(self) -> Sequence[str]:
        return "tachometer", "plant", "sample", "latency", AS_SAMPLED.name

    def own_assumptions(self, mission: Mission) -> Sequence[Assumption]:
        return [AS_SAMPLED] * bool(mission.continuous)

    def check(self, mission: Mission, parts: Parts) -> str:
        """The proof is the certificates of `system`."""
        system = self.system(mission)
        lower = certified_bounds(system, parts["proof"], with_upper=False).lower
        if lower < system.probability:
            raise NotShown(f"the certificates show a probability of only {rounded_down(lower)}")
        return f"probability ≥ {rounded_down(lower)}"

    def system(self, mission: Mission) -> System:
        loop = augmented_with_delay(mission.loops[self.loop])
        return as_driven(loop, loop.chances[self.chance], fault=False)


def _law(name: str, noise: Noise) -> str:
    if noise.law == "normal":
        return f"{name} normal, with deviation {float(noise.upper):g}"
    span = ranges_in_words([Signal(name)], Box.of([(noise.lower, noise.upper)]))
    return f"{span}, {'at its worst' if noise.law == 'range' else noise.law}"
