"""Proves a mission's claims of arrival and recovery."""

from collections.abc import Iterator, Sequence

import numpy as np

from safehold_offline.check.claims.arrival import ArrivalClaim
from safehold_offline.jobs import Deadline
from safehold_offline.model.certificates import Reach
from safehold_offline.model.system import System
from safehold_offline.model.verdict import Refuted, Unknown
from safehold_offline.reach.bounded import BoundedSearch
from safehold_offline.reach.growth import Growth
from safehold_offline.read.certificates import encode_certificates
from safehold_offline.read.mission_head import MissionFiles
from safehold_offline.search.prover import Counterexample, Failure, Found, Prover, Untried
from safehold_offline.search.run import Run
from safehold_runtime.refusal import BundleRefused


def provers(claims: Sequence[ArrivalClaim], files: MissionFiles) -> Iterator["ArrivalProver"]:
    return (ArrivalProver([claim], files.mission) for claim in claims)


class ArrivalProver(Prover[ArrivalClaim]):
    def builds_on(self) -> str | None:
        (claim,) = self.claims
        loop = self.mission.loops[claim.loop]
        return None if loop.arrivals[claim.number].goal else f"{loop.name}.arm"

    def content(self) -> object:
        return self._system

    def search(self, deadline: Deadline, seed: int) -> Found | Failure:
        if (system := self._system) is None:
            return Untried("there is no arm test, as the loop's guard was not found")
        with np.errstate(all="ignore"):
            found = BoundedSearch(system, np.random.default_rng(seed)).run(deadline)
        match found:
            case Reach():
                return Found({"proof": encode_certificates([found])})
            case Run():
                return Refuted(Counterexample(found.text(), {".csv": found.csv()}))
            case Growth():
                return Unknown(f"{found.text}. {found.advice}")
        return found

    @property
    def _system(self) -> System | None:
        if self.builds_on() and "guard" not in self.given:
            return None
        try:
            return self.claims[0].system(self.mission, self.given)
        except BundleRefused:  # the guard's own claims say what is wrong with it
            return None
