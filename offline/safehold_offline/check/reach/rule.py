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
_MAX_WORK = 1 << 32  # substeps, over all boxes and runs
_AT_ONCE = 512


def check_reach(system: System, reach: Reach, threads: int = 1) -> None:
    """Raises Rejected unless no run fails."""
    if not all(noise.bounded for noise in system.noises):
        raise NotShown("normal noise has no bound, so no reachable set can cover it")
    drawn = any_noise(system)
    jobs = [Job(start, effort, drawn) for start, effort in parts(system, reach)]
    carrier = Carrier(system, threads)
    for first in range(0, len(jobs), _AT_ONCE):
        some = jobs[first : first + _AT_ONCE]
        for job, (code, step, _) in zip(some, carrier.each(some), strict=True):
            if code != PASSED:
                where = point_in_words(system.states, job.start.mean(axis=0))
                raise NotShown(f"from near {where}, failure is not ruled out at step {step}")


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
    runs = certificate.runs if isinstance(certificate, Sampled) else 1
    if (
        runs * (system.horizon or 0) * int(certificate.efforts[:, 1].sum(dtype=np.int64))
        > _MAX_WORK
    ):
        raise TooLarge(f"a certificate would take more than {_MAX_WORK:,} substeps to check")
    return list(zip(starts, map(Effort._make, certificate.efforts.tolist()), strict=True))
