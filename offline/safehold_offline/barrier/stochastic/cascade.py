"""Tries the rules in turn and keeps the best bounds: certain safety first, then probabilities.

Every bound here is one that the checker has computed, from the certificate as it will be stored.
"""

import itertools
import logging
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_
from typing import Any

import numpy as np

from safehold_offline.barrier.falsifier import falsify, undefined_at
from safehold_offline.barrier.stochastic.certain import find_core, find_invariant
from safehold_offline.barrier.stochastic.request import Request
from safehold_offline.barrier.stochastic.simulation import Simulator
from safehold_offline.barrier.stochastic.tabulate import RESOLUTIONS, Tabulator
from safehold_offline.barrier.subjects import system_subject
from safehold_offline.barrier.task import Means
from safehold_offline.check.stochastic.barrier import check_certificate, verdict_of
from safehold_offline.check.stochastic.drift_rules import RULES
from safehold_offline.check.stochastic.expectation import MAX_DRIFT_STATES
from safehold_offline.check.stochastic.stepwise_rule import Tabled, check_table
from safehold_offline.jobs import Deadline, workers_for
from safehold_offline.jobs.workers import TIMED_OUT, Workers, hand_in
from safehold_offline.model.certificates import (
    Bounds,
    Certificate,
    Drift,
    EncodedChernoff,
    Invariant,
    Pinned,
    Reach,
    Table,
    rule_of,
)
from safehold_offline.model.clock import clock
from safehold_offline.model.system import System
from safehold_offline.model.variant import pinned
from safehold_offline.model.verdict import Rejected, Unknown
from safehold_offline.reach.bounded import BoundedSearch
from safehold_offline.reach.growth import Growth
from safehold_offline.reach.statistical import search_sampled
from safehold_offline.read.certificates import decode_certificates, encode_certificates
from safehold_offline.search.run import Run
from safehold_runtime.verdict import Word

_log = logging.getLogger("safehold")

SIMULATED_RUNS = 256
_FIRST_SECONDS = 20  # for reachable sets, before barriers have their turn
_GROWTH = 2.2  # the least by which a table takes longer than the one before


@dataclass(frozen=True, eq=False)
class Finding:
    certificate: Certificate
    bounds: Bounds
    tabled: Tabled | None = None


@dataclass(frozen=True, eq=False)
class Findings:
    best: tuple[Finding, ...] = ()  # for the lower, upper, least upper and statistical bounds
    run: Run | None = None  # one that fails
    obstacle: str = TIMED_OUT.reason  # why there is nothing better
    safe_share: float | None = None  # of SIMULATED_RUNS from the worst start
    undefined: bool = False  # the obstacle is in the plant's expressions
    coreless: bool = False  # a core was looked for in vain
    growth: Growth | None = None  # of a reachable set that did not pass

    @property
    def bounds(self) -> Bounds:
        return reduce(and_, (finding.bounds for finding in self.best), Bounds())

    @property
    def refuting(self) -> Certificate:
        """The one with the least upper bound from any start."""
        return min(self.best, key=lambda one: one.bounds.least_upper).certificate

    def refuted_by_run(self, system: System) -> bool:
        """A run that has failed at its start does so whatever is drawn."""
        return self.run is not None and (system.probability == 1 or self.run.fails_at_start)

    def verdict(self, system: System) -> Word:
        return Word.REFUTED if self.refuted_by_run(system) else verdict_of(system, self.bounds)

    def including(self, new: Finding) -> "Findings":
        known = (*self.best, new)
        bounds = (one.bounds for one in known)
        doubts = [(1 - x.lower, x.upper, x.least_upper, 1 - x.likely) for x in bounds]
        best = (known[each.index(min(each))] for each in zip(*doubts, strict=True) if min(each) < 1)
        return replace(self, best=tuple(dict.fromkeys(best)))


def run_cascade(
    system: System,
    request: Request,
    deadline: Deadline,
    seed: int,
    threads: int = 1,
    report: Callable[[Findings], None] = hand_in,
) -> Findings:
    means = Means(deadline, np.random.default_rng(seed), threads)
    cascade = _Cascade(system, request, means, report)
    address = request.scheduler
    with (
        np.errstate(all="ignore"),
        workers_for(1, address, deadline) if address else nullcontext() as cluster,
    ):
        cascade.run(cluster)
    return cascade.findings


class _Cascade:
    def __init__(
        self, system: System, request: Request, means: Means, report: Callable[[Findings], None]
    ) -> None:
        self.system, self.request, self.means, self.report = system, request, means, report
        self.deadline, self.rng = means.deadline, means.rng
        self.simulator, self.findings = Simulator(system), Findings()

    @property
    def done(self) -> bool:
        if self.deadline.passed or self.findings.bounds.lower == 1:
            return True
        return not self.request.tighten and self.findings.verdict(self.system) is not Word.UNKNOWN

    def run(self, cluster: Workers | None) -> None:
        system, request, subject = self.system, self.request, system_subject(self.system)
        if not system.exact:
            _log.info("Simulating runs under extreme noise")
            self._note(run=falsify(subject, system.horizon, self.deadline, self.rng))
        if self.done or (self.findings.run and self.findings.run.fails_at_start):
            return
        if where := undefined_at(subject, self.rng):
            self._note(obstacle=where, undefined=True)
            return
        alone, certain = request.wants_only_sets(system), system.probability == 1
        sets = None
        if request.wants_reach(system) and not self.findings.run:
            sets = BoundedSearch(system, self.rng, self.means.threads, cluster)
            brief = self.deadline.share(0.25).within(_FIRST_SECONDS)
            self._try_sets(sets, self.deadline if alone and certain else brief)
        if system.confidence or alone:
            self._try_statistics(self.deadline.share(0.95 if alone else 0.6))
        if alone or self.done:
            return
        may_bound = request.wants_bounds(system)
        resumes = sets is not None and not sets.finished
        if request.wants_invariant and not self.findings.run:
            share = 0.25 if not certain else 0.4 if resumes else 0.7 if may_bound else 0.95
            part = self.means.share(share)
            self._offer(find_invariant(system, request.steps, request.network_shape, part))
            if not self.done:
                self._note(run=falsify(subject, system.horizon, self.deadline, self.rng, 4))
        if sets and resumes and certain and not self.done:
            self._try_sets(sets, self.deadline.share(0.6 if may_bound else 1))
        if may_bound and not self.done:
            self._try_bounds()
        elif self.findings.run:
            self._note(obstacle="some runs fail, so there is no invariant")

    def _try_sets(self, sets: BoundedSearch, deadline: Deadline) -> None:
        match found := sets.run(deadline):
            case Run():
                self._note(run=found, obstacle="some runs fail")
            case Growth():
                self._note(growth=found, obstacle=found.text)
            case Reach() | Unknown():
                self._offer(found)

    def _try_statistics(self, deadline: Deadline) -> None:
        if self.done or not self.request.wants_statistics(self.system):
            return
        _log.info("Carrying the initial set through runs of noise, for a statistical bound")
        try:
            for found, share in search_sampled(self.system, deadline, self.means.threads):
                if self.findings.safe_share is None or self.request.wants_only_sets(self.system):
                    self._note(safe_share=share)
                self._offer(found)
                if self.findings.bounds.likely >= self.system.probability:
                    break
        except Rejected as error:
            self._note(obstacle=str(error))
            return
        if self.request.wants_only_sets(self.system):
            self._note(obstacle="no proved bound reaches the claim")

    def _try_bounds(self) -> None:
        system, request, simulator = self.system, self.request, self.simulator
        starts = simulator.starts(min(2 ** len(system.states), 16) + 1, self.rng)
        shares = simulator.safe_shares(starts, SIMULATED_RUNS, self.rng)[-1]
        self._note(safe_share=float(shares.min()))
        _log.info("In simulation, %.3f to %.3f of runs do not fail", shares.min(), shares.max())
        core = None
        if request.wants_core and (system.horizon != simulator.steps or request.rule in RULES):
            found = find_core(simulator, self.means.share(0.3))
            if isinstance(found, Unknown):
                self._note(obstacle=f"no core was found ({found.reason})", coreless=True)
            else:
                core = found
        doubtful = shares.min() < system.probability
        free = any(noise.adversarial for noise in simulator.noises)
        if doubtful and free and request.rule is None:
            self._try_pinned()
        rules = request.rules(system, core is not None, doubtful)
        # Only to be mentioned, so it may not delay a table's proof, nor wait for a network's.
        late = request.wants_table(system)
        if not (system.confidence or late):
            self._try_statistics(self.deadline.share(0.15).within(2 * _FIRST_SECONDS))
        if request.wants_chernoff(system):
            # Networks have the rest, for an upper bound or for a set that is not convex.
            self._try_chernoff(self.means.share(1 if not rules else 0.6 if doubtful else 0.9))
            if self.findings.bounds.lower > 0 and not request.tighten:
                # A network has the same condition to meet, and is far looser at these sizes.
                rules = [rule for rule in rules if rule != "exponential-lower"]
        self._try_certificates(simulator, rules, core, self.means)
        if late and not system.confidence:
            self._try_statistics(self.deadline.within(2 * _FIRST_SECONDS))

    def _try_chernoff(self, means: Means) -> None:
        # Imported late, since most systems are settled without it.
        from safehold_offline.barrier.stochastic.chernoff_search import search_chernoff

        if self.done:
            return
        for found in search_chernoff(self.simulator, means):
            self._offer(found if isinstance(found, Unknown) else EncodedChernoff(found.encode()))
            if self.done:
                return

    def _try_pinned(self) -> None:
        """Try to refute the claim with the disturbances held at their worst ends."""
        starts = self.simulator.starts(64, self.rng)
        ranges = [n for n in self.system.disturbances.values() if n.adversarial]
        choices = itertools.islice(itertools.product((False, True), repeat=len(ranges)), 16)
        simulators = {ends: Simulator(pinned(self.system, ends)) for ends in choices}
        shares = {
            ends: one.safe_shares(starts, 4, self.rng)[-1].mean()
            for ends, one in simulators.items()
        }
        ends = min(shares, key=lambda ends: shares[ends])
        part = self.means.share(0.3)
        self._try_certificates(simulators[ends], ["discounted-upper"], None, part, ends)

    def _try_certificates(
        self,
        simulator: Simulator,
        rules: list[str],
        core: Invariant | None,
        means: Means,
        ends: tuple[bool, ...] | None = None,
    ) -> None:
        """Tables, or else networks for these rules. `ends` are those that the simulator holds."""
        if self.request.wants_table(self.system):
            found: Iterator[Table | Drift | Unknown] = self._tables(simulator, core, means.deadline)
        else:
            found = self._networks(simulator, rules, core, means)
        for one in found:
            self._offer(one if ends is None or isinstance(one, Unknown) else Pinned(ends, one))

    def _tables(
        self, simulator: Simulator, core: Invariant | None, deadline: Deadline
    ) -> Iterator[Table | Unknown]:
        tabulator, took = Tabulator(simulator, core, self.rng), 0.0
        for number, resolution in enumerate(RESOLUTIONS):
            # The first one's time is mostly that of loading compiled code.
            if self.done or (took * _GROWTH > deadline.remaining and number != 1):
                return
            began = clock.now()
            table = tabulator.table(resolution)
            side = table.blocks[0] * table.block_cells
            _log.info("Tabulating %d steps, %d cells a side", table.steps, side)
            yield table
            took = clock.now() - began
        yield Unknown("the finest table has been tried")

    def _networks(
        self, simulator: Simulator, rules: list[str], core: Invariant | None, means: Means
    ) -> Iterator[Drift | Unknown]:
        if len(self.system.states) > MAX_DRIFT_STATES:
            yield Unknown(f"probabilities are bounded for at most {MAX_DRIFT_STATES} states")
            return
        if not rules:
            return
        # Imported late, since torch takes seconds to load.
        from safehold_offline.barrier.stochastic.drift_search import search_drift
        from safehold_offline.barrier.stochastic.drift_training import Goal

        request = self.request
        for position, rule in enumerate(rules):
            k = (request.k or 2) if RULES[rule].takes_k else 1
            goal = Goal(rule, k, core if RULES[rule].takes_core else None, request.guided)
            part = means.share(0.85 if position == len(rules) - 1 else 0.6)
            if self.done:
                return
            for found in search_drift(simulator, goal, request.network_shape, part):
                yield found
                if self.done:
                    return
            if not part.deadline.passed and self.findings.obstacle == TIMED_OUT.reason:
                yield Unknown("more training brought no better certificate")

    def _offer(self, found: Certificate | Unknown) -> None:
        if isinstance(found, Unknown):
            self._note(obstacle=found.reason)
            return
        try:
            finding = self._checked(found)
        except Rejected as error:
            self._note(obstacle=f"the checker rejected a certificate: {error}")
            return
        self.findings, bounds = self.findings.including(finding), finding.bounds
        lower = max(bounds.lower, bounds.likely)
        _log.info("  the %s rule gives %.4f to %.4f", rule_of(found), lower, bounds.upper)
        self.report(self.findings)

    def _checked(self, found: Certificate) -> Finding:
        (stored,) = decode_certificates(encode_certificates([found]), len(self.system.states))
        if isinstance(stored, Table):
            tabled = check_table(self.system, stored, self.means.threads)
            return Finding(stored, tabled.bounds, tabled)
        return Finding(stored, check_certificate(self.system, stored, self.means.threads))

    def _note(self, **news: Any) -> None:
        self.findings = replace(self.findings, **news)
        self.report(self.findings)
