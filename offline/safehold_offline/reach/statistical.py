"""Finds how to cut the initial set, and how many runs to make, for a statistical bound."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from safehold_offline.check.reach.carrier import Carrier
from safehold_offline.check.reach.statistical import RUNS, likely_bound, passes
from safehold_offline.jobs import Deadline
from safehold_offline.model.certificates import Effort, Sampled
from safehold_offline.model.obligation import Reals
from safehold_offline.model.system import System
from safehold_offline.reach.moves import Part, halting, harder

_log = logging.getLogger("safehold")

_GENERATORS_A_STATE = 8
_TRIAL_RUNS = 48
_MOST_LEAVES = 256
_Numbers = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class _Leaf:
    part: Part
    failed: _Numbers  # the runs that it does not pass


def search_sampled(
    system: System, deadline: Deadline, threads: int
) -> Iterator[tuple[Sampled, float]]:
    """Each that should meet the claim, or else the best, and the least share of runs that pass.

    Half of the time is left for checking.
    """
    carrier, patience = Carrier(system, threads), deadline.share(0.5)
    root = Part.whole(system, _GENERATORS_A_STATE * len(system.states))
    leaves, done, best = [_Leaf(root, np.empty(0, np.int64))], 0, None

    def failing(box: tuple[Reals, Effort], runs: _Numbers) -> _Numbers:
        return runs[~passes(carrier, *box, runs.tolist())]

    def refined(leaf: _Leaf) -> list[_Leaf]:
        """No leaves, if its failures are mostly the loop's own and not those of its set."""
        part, some = leaf.part, leaf.failed[:_TRIAL_RUNS]
        points = part.centre, *(np.array([end, end]) for end in part.start)
        moves, effort = part.moves(system), [*harder(system, part.effort), part.effort][0]
        if not moves or max(len(failing((x, effort), some)) for x in points) > 0.75 * len(some):
            return []
        move = min(moves, key=lambda move: len(failing(part.trial(move), some)))
        return [_Leaf(x, failing((x.start, x.effort), leaf.failed)) for x in part.make(move)]

    with halting(carrier, patience):
        for runs in RUNS:
            more, done = np.arange(done, runs), runs
            leaves = [
                _Leaf(x.part, np.append(x.failed, failing((x.part.start, x.part.effort), more)))
                for x in leaves
            ]
            while not patience.passed:
                worst = max(leaves, key=lambda leaf: len(leaf.failed))
                passed = runs - len(worst.failed)
                best = Sampled(*root.laid_out(), runs), passed / runs
                bound = likely_bound(system, passed, runs)
                _log.info("  %d of %d runs pass from all starts of the worst box", passed, runs)
                # Twice the runs cost no more than twice the boxes.
                soon = likely_bound(system, 2 * passed, 2 * runs) >= system.probability
                if (
                    soon
                    or len(leaves) >= _MOST_LEAVES
                    or not passed < runs
                    or not (new := refined(worst))
                ):
                    break
                leaves = [leaf for leaf in leaves if leaf is not worst] + new
            if patience.passed or best is None:
                break
            if bound >= system.probability:
                yield best
                best = None
            elif likely_bound(system, len(worst.failed), runs) > 1 - system.probability or (
                runs >= RUNS[2] and Fraction(passed, runs) <= system.probability
            ):
                break
    if best:
        yield best
