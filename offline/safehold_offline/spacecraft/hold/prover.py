"""The prover of a hold's own claims. The search for its design has already tried most of them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

from safehold_offline.check.claims.claim import check_claim
from safehold_offline.check.claims.hold import HoldClaim
from safehold_offline.check.spacecraft.design import decode
from safehold_offline.check.spacecraft.hold_front import Front, FrontDesign
from safehold_offline.jobs import Deadline
from safehold_offline.model.spacecraft import Spacecraft
from safehold_offline.model.verdict import Unknown
from safehold_offline.read.mission_head import MissionFiles
from safehold_offline.search.prover import Failure, Found, Prover, Untried
from safehold_offline.spacecraft.hold.derive import has_guards
from safehold_offline.spacecraft.hold.search import Held, find_hold, front_design
from safehold_offline.spacecraft.prover import INERTIA_LIMIT
from safehold_runtime.sections import written
from safehold_runtime.shield import write_shield


def provers(claims: Sequence[HoldClaim], files: MissionFiles) -> Iterator["HoldProver"]:
    """Hard's and Fine's claims have parts of the same names."""
    for group in dict.fromkeys(claim.group for claim in claims):
        yield HoldProver([claim for claim in claims if claim.group == group], files.mission)


class HoldProver(Prover[HoldClaim]):
    def content(self) -> object:
        return self.mission.spacecraft, self.mission.hold, self.claims[0].group

    def search(self, deadline: Deadline, seed: int) -> Found | Failure:
        craft, hold, parts = self.mission.spacecraft, self.mission.hold, dict[str, bytes]()
        if not (craft and hold):
            return Untried("no loops were found")
        if self.claims[0].group == "hard":
            design = front_design(craft, hold)
            shield = Front(craft, decode(FrontDesign, design)).shield
            parts = {"design": design, "shield": written(write_shield, shield)}
            if percent := largest_inertia_error(craft, deadline.share(0.25)):
                parts[INERTIA_LIMIT] = str(percent).encode()
        checked = ((x.part, check_claim(x, self.mission, parts).failure) for x in self.claims)
        return Found(parts, {part: Unknown(why) for part, why in checked if why})


def largest_inertia_error(craft: Spacecraft, deadline: Deadline) -> int | None:
    """For Hard, in whole percent, by bisection. Only the last design has its guards proved."""
    proves, fails, last = math.floor(100 * craft.inertia_error), 100, None
    while fails - proves > 1 and not deadline.passed:
        middle = min((proves + fails) // 2, proves + 8)
        tried = replace(craft, inertia_error=Fraction(middle, 100), fine=None)
        if isinstance(held := find_hold(tried, deadline, best=False), Held):
            proves, last = middle, (tried, held)
        else:
            fails = middle
    return proves if last and has_guards(*last, deadline) else None
