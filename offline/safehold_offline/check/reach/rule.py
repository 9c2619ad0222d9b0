"""The `reach` rule: the leaves cover the initial set, and each passes, whatever is drawn."""

import numpy as np

from safehold_offline.check.engine.halving import leaves
from safehold_offline.check.reach.carrier import Carrier, Job
from safehold_offline.check.reach.carry import PASSED
from safehold_offline.model.certificates import Effort, Reach, Sampled
from safehold_offline.model.obligation import Reals
from safehold_offline.model.system import System, support
from safehold_offline.model.verdict import Damaged, NotShown, TooLarge
from safehold_offline.model.words import point_in_words

MAX_LEAVES = 1 << 20


def check_reach(system: System, reach: Reach, threads: int = 1) -> None:
    """Raises Rejected unless no run fails."""
    if not all(noise.bounded for noise in system.noises):
        raise NotShown("normal noise has no bound, so no reachable set can cover it")
    drawn = any_noise(system)
    jobs = [Job(start, effort, drawn) for start, effort in parts(system, reach)]
    for job, outcome in zip(jobs, Carrier(system, threads).each(jobs), strict=True):
        if outcome.code != PASSED:
            where = point_in_words(system.states, job.start.mean(axis=0))
            raise NotShown(f"from near {where}, failure is not ruled out at step {outcome.step}")


def any_noise(system: System) -> Reals:
    return np.array([support(system.noises).outer()])


def parts(system: System, certificate: Reach | Sampled) -> list[tuple[Reals, Effort]]:
    if not system.domain.contains(system.initial):
        raise NotShown("the initial set reaches outside the domain")
    if len(certificate.cuts) >= 2 * MAX_LEAVES:
        raise TooLarge(f"a certificate cuts the initial set into more than {MAX_LEAVES:,} boxes")
    starts = np.stack(leaves(system.initial, certificate.cuts), axis=1)
    if certificate.efforts.shape != (len(starts), 2):
        raise Damaged("a certificate does not say how to carry each of its boxes")
    return list(zip(starts, map(Effort._make, certificate.efforts.tolist()), strict=True))
