"""What every family's claims have in common, and the check of one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal, NamedTuple, NoReturn, Self

from safehold_offline.check.engine.splits import check_stored_proof
from safehold_offline.model.cores import cores
from safehold_offline.model.flight_plan import Synthesized
from safehold_offline.model.mission import Group, Mission
from safehold_offline.model.obligation import Obligation
from safehold_offline.model.verdict import Absent, Checked, Proved, Refused, Rejected
from safehold_runtime.refusal import BundleRefused

# Evidence, by name. A prover returns it and the cache keeps it. In a build, the parts that fly are
# in the bundle and the others are files.
Parts = Mapping[str, bytes]

GROUPS: dict[Literal["hard"] | Group, str] = {
    "hard": "For Hard",
    "fine": "For Fine, with all of those for Hard",
    "recovery": "Recovery, while disarmed",
    "properties": "The mode file's properties",
    "regions": "Classifiers' regions",
    "probability": "Probabilities, under other noise",
    "arrival": "Arrival and recovery, within a time",
}
# What a claim about a period of flight assumes, besides a range of disturbances.
IN_FLIGHT = ("noise", "tachometer", "plant", "sample", "live", "latency", "set-point")


class Assumption(NamedTuple):
    name: str
    text: str
    watched: str  # by the board?


AS_SAMPLED = Assumption(
    "as sampled",
    "For claims of probability and arrival, the loop moves as its system file says. That is shown "
    "to cover the continuous plant and the tachometers' errors only within the certified sets.",
    "No.",
)


@dataclass(frozen=True)
class Claim(ABC):
    name: str
    group: Literal["hard"] | Group
    _: KW_ONLY
    part: str = "proof"  # tells it from others that share its evidence
    # `mission_claims` fills these in.
    family: str = ""
    required: bool = True
    proof_file: str = ""

    checker: ClassVar[str]
    otherwise: ClassVar[str] = ""  # what Hard assumes, if older evidence lacks the claim

    @abstractmethod
    def sentence(self, mission: Mission) -> str: ...

    @abstractmethod
    def assumes(self) -> Sequence[str]:
        """The names of the assumptions under which the sentence is true of a flight."""

    @abstractmethod
    def check(self, mission: Mission, parts: Parts) -> str:
        """Raises Rejected unless the parts prove it. Returns what is known of its margin, or a
        sentence with a figure that the search chose, which `check` then prints."""

    def own_assumptions(self, mission: Mission) -> Sequence[Assumption]:
        """Those that the report lists only for this claim's sake."""
        return ()

    def files(self) -> dict[str, str]:
        """The file that holds each of its parts that does not fly."""
        return {self.part: self.proof_file}

    def flown(self, aboard: Synthesized) -> Parts:
        """Its parts that fly."""
        return {}

    def stow(self, mission: Mission, parts: Parts, aboard: Synthesized) -> None:  # noqa: B027
        """The inverse of `flown`."""

    def relied_on(self, aboard: Synthesized) -> bool:
        """Whether a board acts on it, even if the mission does not require it."""
        return self.group == "fine" and aboard.fine

    def as_of(self, evidence_format: int) -> Self | None:
        return self


class SplitClaim(Claim):
    """One obligation, with a split tree for its proof."""

    checker = "split tree"
    margin: ClassVar[str] = ""  # or why there is none to estimate

    @abstractmethod
    def obligation(self, mission: Mission, parts: Parts) -> Obligation: ...

    def check(self, mission: Mission, parts: Parts) -> str:
        check_stored_proof(self.obligation(mission, parts), parts[self.part], cores())
        return self.margin

    def about_a_network(self) -> bool:
        """With no plant in it, so that Marabou can be asked too."""
        return False


class Demanded(dict[str, bytes]):
    def __missing__(self, name: str) -> NoReturn:
        raise Absent(f"its evidence has no {name}")


def check_claim(claim: Claim, mission: Mission, parts: Parts) -> Checked:
    try:
        return Checked(claim.name, Proved(claim.check(mission, Demanded(parts))))
    except BundleRefused as error:
        return Checked(claim.name, Refused(str(error)))
    except Rejected as rejection:
        return Checked(claim.name, rejection)
