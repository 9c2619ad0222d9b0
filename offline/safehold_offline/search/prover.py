"""What `certify` asks of a family's prover: mission in, evidence or a counterexample out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, Self, TypeVar

from safehold_offline.check.claims.claim import Claim, Parts, SplitClaim
from safehold_offline.jobs import Deadline
from safehold_offline.model.mission import Mission
from safehold_offline.model.obligation import Reals
from safehold_offline.model.proof_file import encode_proof
from safehold_offline.model.verdict import Candidate, Damaged, Refuted, Unknown
from safehold_offline.search.split import Stuck, prove

C = TypeVar("C", bound=Claim)
S = TypeVar("S", bound=SplitClaim)

_MOST_LEAVES = 200_000


@dataclass(frozen=True)
class Counterexample:
    text: str
    files: Mapping[str, bytes] = field(default_factory=dict)  # by suffix
    stored: bytes | None = None  # for `Prover.replay`; without it, it is searched for each time
    at_start: bool = False  # no disturbance, noise or latency is to blame


class Untried(Unknown):
    """Another claim failed first, and that one's verdict says why."""


Failure = Refuted[Counterexample] | Unknown


@dataclass(frozen=True)
class Found:
    """Evidence for each claim that has no failure. The checker has yet to see it."""

    parts: Parts
    failures: Mapping[str, Failure] = field(default_factory=dict)  # by `Claim.part`


@dataclass(frozen=True, eq=False)
class Prover(ABC, Generic[C]):
    """One search, and one entry of the cache. It runs in a worker, perhaps on another machine."""

    claims: Sequence[C]
    mission: Mission
    # The evidence of the claim that it builds on.
    given: Parts = field(default_factory=dict, kw_only=True)

    def builds_on(self) -> str | None:
        """The name of a claim that has to be searched for first."""
        return None

    def completed(self, parts: Parts) -> Parts:
        """What it builds on is never taken from a cache's or a cluster's word for it."""
        if not self.builds_on():
            return parts
        own = {part for claim in self.claims for part in claim.files()}
        return {**self.given, **{part: parts[part] for part in own & parts.keys()}}

    @abstractmethod
    def content(self) -> object:
        """What the search depends on. A mistake here costs time, and never soundness."""

    @abstractmethod
    def search(self, deadline: Deadline, seed: int) -> Found | Failure:
        """A failure is that of all its claims."""

    def replay(self, claim: C, stored: bytes) -> Counterexample:
        """Raises Rejected unless it refutes the claim."""
        raise Damaged("no counterexample of this kind is ever stored")

    def for_hard_alone(self, found: Found) -> Self | None:
        """The search to make in this one's place, if what it found cannot fly without Fine."""
        return None


class SplitProver(Prover[S]):
    """The mission states the whole obligation, and only its proof has to be found."""

    @abstractmethod
    def explain(self, failure: Refuted[Reals] | Stuck) -> Failure: ...

    def content(self) -> object:
        return replace(self.claims[0].obligation(self.mission, {}), name="")

    def search(self, deadline: Deadline, seed: int) -> Found | Failure:
        obligation = self.claims[0].obligation(self.mission, {})
        result = prove(obligation, deadline, max_leaves=_MOST_LEAVES)
        if isinstance(result, Candidate):
            return Found({"proof": encode_proof(result.proof)})
        return self.explain(result)
