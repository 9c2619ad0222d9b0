"""Settles a claim of certainty about a bounded time: a proof, a run that fails, or why not."""

import logging

from numpy.random import Generator

from safehold_offline.jobs import Deadline, Workers
from safehold_offline.jobs.workers import TIMED_OUT
from safehold_offline.model.certificates import Reach
from safehold_offline.model.system import System
from safehold_offline.model.verdict import Rejected, Unknown
from safehold_offline.reach.falsifier import falsify_bounded
from safehold_offline.reach.growth import Growth, growth_of
from safehold_offline.reach.search import ReachSearch
from safehold_offline.search.run import Run

_log = logging.getLogger("safehold")

_BRIEFLY = 2.0  # seconds of splitting, within which most true claims are proved
_ROUNDS = 12


class BoundedSearch:
    """Unless it is `finished`, `run` may be called again, to go on."""

    def __init__(
        self, system: System, rng: Generator, threads: int = 1, cluster: Workers | None = None
    ) -> None:
        self.system, self.rng, self.finished = system, rng, False
        self._refusal: Unknown | None = None
        try:
            self.search = ReachSearch(system, threads, cluster)
            self.search.compile()
        except Rejected as error:
            self.finished, self._refusal = True, Unknown(str(error))

    def run(self, deadline: Deadline) -> Reach | Run | Growth | Unknown:
        """Leaves time to check a proof, which takes less than it did to find."""
        _log.info("Carrying the initial set through %d steps", self.system.horizon)
        try:
            return self._refusal or self._run(deadline)
        except Rejected as error:
            self.finished = True
            return Unknown(str(error))

    def _run(self, deadline: Deadline) -> Reach | Run | Growth | Unknown:
        system, splitting = self.system, deadline.share(0.65)
        pause = splitting.within(_BRIEFLY)
        while True:
            found, pause = self.search.run(splitting, pause), Deadline()
            if isinstance(found, Reach):
                return found
            self.finished, last = found.hopeless, found.hopeless or splitting.passed
            part, rounds = deadline.share(0.6 if last else 0.1), _ROUNDS if last else 2
            if run := falsify_bounded(system, part, self.rng, rounds, found.start):
                return run
            if last:
                return growth_of(system, found, deadline.share(0.8), self.rng) or TIMED_OUT
