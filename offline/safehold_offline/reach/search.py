"""Halves the initial set until each part passes, a level at a time, on threads or a cluster."""

import logging
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np

from safehold_offline.check.reach.carrier import Carrier, Job, Outcome
from safehold_offline.check.reach.carry import ASTRAY, HALTED, OUTSIDE, PASSED, UNSAFE
from safehold_offline.check.reach.rule import MAX_LEAVES, any_noise
from safehold_offline.jobs import Deadline, Workers
from safehold_offline.model.certificates import Effort, Reach
from safehold_offline.model.obligation import Reals
from safehold_offline.model.system import System
from safehold_offline.model.verdict import TooLarge, Unknown
from safehold_offline.reach.moves import Part, halting, harder

_log = logging.getLogger("safehold")

_GENERATORS_A_STATE = 24
_NEIGHBOURS = 16  # open parts that follow the move which was best for one of them
_LEAST_GAIN = 0.05
_PATIENCE = 6  # doublings of the effort, for a single start


@dataclass(frozen=True, eq=False)
class Stalled:
    """A part that did not pass."""

    start: Reals
    effort: Effort
    hopeless: bool  # it is a single start, so that halving cannot help


class ReachSearch:
    """`run` may be called again, to go on. Raises Rejected if the system is past a limit."""

    def __init__(self, system: System, threads: int = 1, cluster: Workers | None = None) -> None:
        self.system, self.cluster = system, cluster
        self.carrier, self.drawn = Carrier(system, threads), any_noise(system)
        self.root = Part.whole(system, _GENERATORS_A_STATE * len(system.states))
        self.waiting, self.leaves, self.carried = [self.root], 1, 0
        self._deadline, self._worst = Deadline(), (self.root.start, self.root.effort)
        self._outcomes: dict[Part, Outcome] = {}  # of those that are waiting, as far as is known

    def compile(self) -> None:
        """The first use takes seconds, which should not count against a share of the time."""
        self.carrier.halt[0] = True
        self.carrier.each([Job(self.root.start, self.root.effort, self.drawn)])

    def run(self, deadline: Deadline, pause: Deadline = Deadline()) -> Reach | Stalled:  # noqa: B008
        """After `pause` it stops between two levels, which loses no work."""
        self._deadline = deadline
        with halting(self.carrier, deadline):
            while True:
                new = [part for part in self.waiting if part not in self._outcomes]
                outcomes = self._examine([(part.start, part.effort) for part in new])
                known = self._outcomes | dict(zip(new, outcomes, strict=True))
                failed = [(x, known[x]) for x in self.waiting if known[x].code != PASSED]
                self._outcomes = {part: one for part, one in failed if one.code != HALTED}
                self.waiting = [part for part, _ in failed]
                if not failed:
                    return Reach(*self.root.laid_out())
                if self._outcomes:
                    worst = min(self._outcomes, key=lambda x: self._progress(known[x]))
                    self._worst = worst.start, worst.effort
                if self.leaves + len(failed) > MAX_LEAVES:
                    raise TooLarge(f"the initial set would need more than {MAX_LEAVES:,} boxes")
                if pause.passed or deadline.passed or len(self._outcomes) < len(failed):
                    return Stalled(*self._worst, False)
                if stalled := self._probe(worst):
                    return stalled
                for part in self.waiting:
                    if not part.moves(self.system):
                        return Stalled(part.start, part.effort, True)
                self._refine()

    def _probe(self, part: Part) -> Stalled | None:
        """Whether even its centre fails. If that takes more effort, the part is given it."""
        efforts = [part.effort]
        for _ in range(_PATIENCE):
            outcomes = self._examine([(part.centre, one) for one in efforts])
            effort, outcome = max(
                zip(efforts, outcomes, strict=True), key=lambda x: self._progress(x[1])
            )
            if outcome.code in (PASSED, HALTED):
                part.effort = effort
                return None
            if not (efforts := harder(self.system, effort)):
                break
        return Stalled(part.centre, effort, True)

    def _refine(self) -> None:
        parts, system = self.waiting, self.system
        groups = [parts[n : n + _NEIGHBOURS] for n in range(0, len(parts), _NEIGHBOURS)]
        leaders = [group[len(group) // 2] for group in groups]
        choices = [leader.moves(system) for leader in leaders]
        trials = [
            x.trial(move) for x, moves in zip(leaders, choices, strict=True) for move in moves
        ]
        outcomes = iter(self._examine(trials))
        if self.carrier.halt[0] or self._deadline.passed:
            return
        self.waiting = []
        for group, leader, moves in zip(groups, leaders, choices, strict=True):
            scores = [self._progress(next(outcomes)) for _ in moves]
            step, closeness = self._progress(self._outcomes[leader])
            # Chasing small gains could halve one side for ever, so the widest then has its turn.
            gains = max(scores) > (step, closeness * (1 - _LEAST_GAIN))
            move = moves[scores.index(max(scores)) if gains else 0]
            for part in group:
                open_to_it = part.moves(system)
                self.waiting += part.make(move if move in open_to_it else open_to_it[0])
        self.leaves, self._outcomes = self.leaves + len(self.waiting) - len(parts), {}
        if len(self.waiting) > 64:
            _log.info("  %d of %d boxes are open", len(self.waiting), self.leaves)

    def _progress(self, outcome: Outcome) -> tuple[float, float]:
        if outcome.code == PASSED:
            return np.inf, 0.0
        size, (lower, upper) = len(self.system.states), self.system.domain.inner()
        low, high = outcome.seen[-1] if len(outcome.seen) else np.zeros((2, size + 2))
        excess = {
            UNSAFE: high[size],
            ASTRAY: -low[size + 1],
            OUTSIDE: (np.maximum(lower - low[:size], high[:size] - upper) / (upper - lower)).max(),
        }.get(outcome.code, 1e30 * ((high - low)[:size] / (upper - lower)).sum())
        return outcome.step, -float(excess)

    def _examine(self, boxes: list[tuple[Reals, Effort]]) -> list[Outcome]:
        jobs = [Job(start, effort, self.drawn) for start, effort in boxes]
        self.carried += len(jobs)
        if not self.cluster or len(jobs) < 2 * self.carrier.threads:
            return self.carrier.each(jobs)
        size = -(-len(jobs) // (4 * self.cluster.count))
        shares = [jobs[n : n + size] for n in range(0, len(jobs), size)]
        sent = [partial(_carried, self.system, share) for share in shares]
        answers = zip(shares, self.cluster.map(sent, self._deadline), strict=True)
        # What a cluster fails to do is done here. All of it is checked here later.
        return list(
            chain(*(self.carrier.each(x) if isinstance(y, Unknown) else y for x, y in answers))
        )


def _carried(system: System, jobs: list[Job]) -> list[Outcome]:
    return Carrier(system).each(jobs)
