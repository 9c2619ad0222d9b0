"""Chooses a mission's allowances: each about as small as its claim can be proved with."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np
from numpy.random import Generator

from safehold_offline.barrier.commands import sent_by
from safehold_offline.barrier.sampling import sample
from safehold_offline.check.claims.allowances import pending_claim, tachometer_claim
from safehold_offline.check.claims.claim import SplitClaim
from safehold_offline.check.loop import command_error, times_greatest_command
from safehold_offline.jobs import Deadline, Workers
from safehold_offline.model.box import Box
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.mission import ROUNDING, Allowances, Mission, MissionLoop
from safehold_offline.model.obligation import Obligation, Reals
from safehold_offline.model.verdict import Candidate, Refuted, Unknown
from safehold_offline.read.allowances import encode_allowances, with_stored_allowances
from safehold_offline.read.mission_head import MissionFiles
from safehold_offline.search.prover import SplitProver
from safehold_offline.search.split import Stuck, prove

_SAMPLES = 4096
_BOXES_A_TRY = 20_000
_WIDENINGS = (1.02, 1.1, 1.5, 4.0)
# Of the way from what the fallback sends in the initial set, to its limits.
_SHARES = [2 ** (-half / 2) for half in range(24, 0, -1)]


def provers(claims: Sequence[SplitClaim], files: MissionFiles) -> Iterator["AllowanceProver"]:
    return (AllowanceProver([claim], files.mission) for claim in claims)


class AllowanceProver(SplitProver[SplitClaim]):
    def explain(self, failure: Refuted[Reals] | Stuck) -> Unknown:
        """The bound is ours, so its failure refutes nothing that the mission says."""
        return Unknown(failure.reason if isinstance(failure, Stuck) else "no bound was found")


def with_allowances(mission: Mission, workers: Workers, deadline: Deadline, seed: int) -> Mission:
    """The mission that all searches start from."""
    if not mission.has_allowances:
        return mission
    (found,) = workers.map([partial(find_allowances, mission, deadline, seed)], deadline)
    return mission if isinstance(found, Unknown) else with_stored_allowances(mission, found)


def find_allowances(mission: Mission, deadline: Deadline, seed: int) -> bytes:
    """As the evidence keeps them. Their claims are proved later, like any other."""
    rng = np.random.default_rng(seed)
    if mission.tachometer:
        mission = _with_speed_errors(mission, deadline, rng)
    loops = (_with_pending(x, deadline, rng) if x.delayed_plant else x for x in mission.loops)
    return encode_allowances(replace(mission, loops=tuple(loops)))


def _with_speed_errors(mission: Mission, deadline: Deadline, rng: Generator) -> Mission:
    claim = tachometer_claim(mission)
    points = sample(Box.between(claim.lower, claim.upper), _SAMPLES, rng)
    # A goal is strict, so even a command that no speed moves needs some room.
    least = [x for one in mission.loops for x in times_greatest_command(one, ROUNDING).upper]
    missed = np.abs(evaluate_ideal(claim.graph, points)[:, : 2 * len(least)])
    worst = np.nan_to_num(missed, posinf=0).max(axis=0).reshape(2, -1)
    cuts = np.cumsum([len(loop.commands) for loop in mission.loops])[:-1]
    for widening in _WIDENINGS:
        by_loop = np.split(
            np.minimum(widening * worst + np.array(least, float), 1e30), cuts, axis=1
        )
        loops = (
            replace(loop, allowances=Allowances(_exact(nominal), _exact(fault)))
            for loop, (nominal, fault) in zip(mission.loops, by_loop, strict=True)
        )
        mission = replace(mission, loops=tuple(loops))
        if _holds(tachometer_claim(mission), deadline):
            break
    return mission


def _with_pending(loop: MissionLoop, deadline: Deadline, rng: Generator) -> MissionLoop:
    lower, upper = (Box.from_floats(loop.fallback.limits) + command_error(loop, fault=True)).outer()
    usual = sent_by(loop, loop.fallback, loop.system.initial, rng)
    usual = usual.astype(float) if len(usual) else np.array([lower, upper])
    low, high = usual.min(axis=0), usual.max(axis=0)

    def allowing(pending: Box) -> MissionLoop:
        return replace(loop, allowances=replace(loop.allowances, pending=pending))

    tries = [
        allowing(Box.between(low + x * (lower - low), high + x * (upper - high))) for x in _SHARES
    ]
    first = bisect_left(tries, True, key=lambda one: _holds(pending_claim(one), deadline))
    return tries[first] if first < len(tries) else allowing(Box.between(lower, upper))


def _holds(claim: Obligation, deadline: Deadline) -> bool:
    return isinstance(prove(claim, deadline, max_leaves=_BOXES_A_TRY), Candidate)


def _exact(numbers: Reals) -> tuple[Fraction, ...]:
    return tuple(map(Fraction, numbers.tolist()))
