"""What `certify` concluded, for the command line and the report."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from safehold_offline.barrier.guard.advice import Advice
from safehold_offline.check.claims.claim import Claim
from safehold_offline.check.claims.guard import LoopCase
from safehold_offline.check.folder import BUNDLE
from safehold_offline.model.mission import Mission
from safehold_offline.model.verdict import overall
from safehold_offline.report.junit import Case
from safehold_runtime.needs import Needs
from safehold_runtime.verdict import Word

if TYPE_CHECKING:
    from safehold_offline.report.figures import SlewFigures
    from safehold_offline.report.hold import HoldFigures


@dataclass(frozen=True)
class Outcome:
    claim: Claim
    verdict: Word
    detail: str = ""  # the counterexample, or why it is unknown
    opinion: str = ""  # Marabou's, where it was asked
    cached: bool = False  # it was not searched for again; a proof has been checked again
    tried: bool = True  # or else another claim failed first
    margin: float | None = None  # see `estimate_margin`
    room: str = ""  # what the checker knows of the margin
    note: str = ""  # the search's own, which nothing checks


class FoundGuard(NamedTuple):
    case: LoopCase
    outer_shape: str
    inner_shape: str


@dataclass(frozen=True, eq=False)
class Certification:
    mission: Mission
    outcomes: list[Outcome]
    loops: dict[int, FoundGuard]
    folder: Path
    hashes: dict[str, str] = field(default_factory=dict)  # SHA-256, by what is hashed
    needs: Needs | None = None  # of a board
    advice: Sequence[Advice] = ()
    warnings: Sequence[str] = ()  # sentences, with no full stop
    recorded_pairs: int = 0  # that the policy was compared with
    inputs: dict[str, str] = field(default_factory=dict)  # SHA-256, by file
    seed: int = 0
    properties: Sequence[str] = ()  # of the mode file, as written there
    mode_assumptions: Sequence[str] = ()  # likewise
    slew: "SlewFigures | None" = None  # if a slew guard is proved
    hold: "HoldFigures | None" = None  # if a hold is proved

    @property
    def verdict(self) -> Word:
        return overall(one.verdict for one in self.outcomes if one.claim.required)

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def bundle(self) -> Path | None:
        """If one was signed."""
        return self.folder / BUNDLE if BUNDLE in self.hashes else None

    @property
    def lacks_fine(self) -> bool:
        """The mission has fine limits, and they are not guaranteed."""
        return self.verdict_on("fine") not in (None, Word.PROVED)

    def cases(self) -> list[Case]:
        return [
            Case(
                f"{self.mission.name}.{one.claim.group}",
                one.claim.name,
                None if one.verdict is Word.PROVED else f"{one.verdict}: {one.detail}",
                one.claim.required,
                one.opinion,
            )
            for one in self.outcomes
        ]

    def verdict_on(self, group: str) -> Word | None:
        """None if the mission makes no claim in this group."""
        words = [one.verdict for one in self.outcomes if one.claim.group == group]
        if not words:
            return None
        # Fine rests on Hard's claims as well.
        unfounded = group == "fine" and self.verdict_on("hard") is not Word.PROVED
        return overall([*words, Word.UNKNOWN] if unfounded else words)
