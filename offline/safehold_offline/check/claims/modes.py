"""The mode logic keeps the safety case's rules, and the bundle's bars are its bars."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from safehold_offline.check.circuit.bars import BARS_RULE, check_bars
from safehold_offline.check.circuit.modes import RULES, check_modes
from safehold_offline.check.claims.claim import Claim, Parts
from safehold_offline.model.flight_plan import Synthesized
from safehold_offline.model.mission import Mission
from safehold_offline.model.verdict import Mismatched
from safehold_runtime.bundle import read_bars, read_invariant, write_bars
from safehold_runtime.circuit import Circuit
from safehold_runtime.packed import write_circuit
from safehold_runtime.plan import Bars
from safehold_runtime.sections import Reader, written


def claims(mission: Mission) -> Iterator[Claim]:
    yield Modes("modes", "hard")


def modes_parts(invariant: Circuit, bars: Bars | None) -> Parts:
    parts = {"invariant": written(write_circuit, invariant)}
    return parts | ({"bars": written(write_bars, bars)} if bars else {})


@dataclass(frozen=True)
class Modes(Claim):
    owes_bars: bool = True

    checker = "invariant"

    def sentence(self, mission: Mission) -> str:
        if not mission.controls:
            return "The mode logic stays among the states that the board takes for legal."
        rules = "; ".join((*RULES.values(), BARS_RULE))
        return f"For all inputs, commands and wheel verdicts: {rules}."

    def assumes(self) -> Sequence[str]:
        return ("board",)

    def check(self, mission: Mission, parts: Parts) -> str:
        invariant, bars = self._decoded(mission, parts)
        check_modes(mission.modes, invariant)
        if bars and not mission.controls:
            if bars.lifts:
                raise Mismatched("the bundle has bars, and no network to bar")
        elif bars:
            check_bars(mission.modes, invariant, bars, mission.mode_counters)
        return "exact"

    def files(self) -> dict[str, str]:
        return {}

    def flown(self, aboard: Synthesized) -> Parts:
        return modes_parts(aboard.invariant, aboard.bars)

    def stow(self, mission: Mission, parts: Parts, aboard: Synthesized) -> None:
        aboard.invariant, aboard.bars = self._decoded(mission, parts)

    def as_of(self, evidence_format: int) -> Self:
        return replace(self, owes_bars=evidence_format > 1)

    def _decoded(self, mission: Mission, parts: Parts) -> tuple[Circuit, Bars | None]:
        invariant = read_invariant(Reader(parts["invariant"]), mission.modes.circuit)
        has_bars = self.owes_bars or "bars" in parts
        return invariant, read_bars(Reader(parts["bars"]), mission.modes) if has_bars else None
