"""The prover of the slew guard's claims."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

from safehold_offline.check.claims.claim import Parts, check_claim
from safehold_offline.check.claims.slew import SlewClaim, craft_of
from safehold_offline.check.spacecraft.checked import checked_tube
from safehold_offline.jobs import Deadline
from safehold_offline.model.spacecraft import Spacecraft
from safehold_offline.model.verdict import Unknown
from safehold_offline.read.mission_head import MissionFiles
from safehold_offline.search.prover import Failure, Found, Prover, Untried
from safehold_offline.spacecraft.search import Designed, find_design
from safehold_runtime.sections import written
from safehold_runtime.shield import write_shield

INERTIA_LIMIT = "largest inertia error"  # a part that is no evidence: a whole percentage


def provers(claims: Sequence[SlewClaim], files: MissionFiles) -> Iterator["SlewProver"]:
    yield SlewProver(claims, files.mission)


class SlewProver(Prover[SlewClaim]):
    def content(self) -> object:
        return self.mission.spacecraft, self.mission.modes.circuit

    def search(self, deadline: Deadline, seed: int) -> Found | Failure:
        craft = craft_of(self.mission)
        found = find_design(craft, deadline)
        if isinstance(found, Unknown):
            untried = Untried(f"{self.claims[0].name} is not proved")
            return Found({}, {x.part: untried for x in self.claims} | {self.claims[0].part: found})
        shield = written(write_shield, checked_tube(craft, found.design)[1])
        parts = {"design": found.design, "sample": found.sample, "shield": shield}
        checked = ((x.part, check_claim(x, self.mission, parts).failure) for x in self.claims)
        failures = {part: Unknown(why) for part, why in checked if why}
        if percent := largest_inertia_error(craft, deadline.share(0.8)):
            parts[INERTIA_LIMIT] = str(percent).encode()
        return Found(parts, failures)


def inertia_limit(parts: Parts) -> int | None:
    """It may come from a cache, which anyone can write."""
    digits = parts.get(INERTIA_LIMIT, b"")[:2]
    return int(digits) if digits.isdigit() else None


def largest_inertia_error(craft: Spacecraft, deadline: Deadline) -> int | None:
    """In whole percent, by bisection. The checker has accepted a design for it."""
    proves, fails = math.floor(100 * craft.inertia_error), 100
    while fails - proves > 1 and not deadline.passed:
        middle = min((proves + fails) // 2, proves + 16)
        tried = find_design(
            replace(craft, inertia_error=Fraction(middle, 100)), deadline, best=False
        )
        proves, fails = (middle, fails) if isinstance(tried, Designed) else (proves, middle)
    return None if deadline.passed or proves < 100 * craft.inertia_error else proves
