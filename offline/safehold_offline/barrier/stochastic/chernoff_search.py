"""Finds Chernoff certificates: fits one with a margin, tries the checker's sweep, and halves it.

A smaller margin gives a better bound, and costs smaller boxes.
"""

import logging
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction
from itertools import islice

import numpy as np

from safehold_offline.barrier.sampling import some_of
from safehold_offline.barrier.stochastic.chernoff_training import Trainer
from safehold_offline.barrier.stochastic.sensed_grids import needs_tables, tabulated
from safehold_offline.barrier.stochastic.simulation import Simulator
from safehold_offline.barrier.task import Means
from safehold_offline.check.stochastic.chernoff import (
    CELLS_A_SHARE,
    MAX_WORK,
    DriftCheck,
    chernoff_bounds,
    first_cells,
    uncontained,
)
from safehold_offline.check.stochastic.chernoff_step import Step
from safehold_offline.jobs import Deadline
from safehold_offline.jobs.workers import TIMED_OUT
from safehold_offline.model.barrier import Frame
from safehold_offline.model.chernoff import MAX_STATES, Chernoff, Relaxation
from safehold_offline.model.clock import clock
from safehold_offline.model.obligation import Reals
from safehold_offline.model.verdict import Rejected, TooLarge, Unknown
from safehold_offline.model.words import point_in_words

_log = logging.getLogger("safehold")

_RUNS = 400
_TERMS_A_STATE = 16
_MARGINS = tuple(0.128 / 2**k for k in range(9))
_FIRST_MARGIN = 3  # its place among those
_WORTH_PROVING = 0.8  # the greatest risk
_WORTH_IMPROVING = 0.97  # the greatest ratio to the last risk
_REPAIRS = 12
_FIRST_CELLS = 1500  # about a tenth of those that the checker will start from
_PROBED_CELLS = 128
_COARSE, _FINE = 0.05, 0.6  # shares of the largest tables
_GRAIN = 2.0**-50  # constants are multiples of it, so that a + b is exact


class _Costly(Unknown):
    """The certificate may well hold, but its sweep would take too long."""


def search_chernoff(simulator: Simulator, means: Means) -> Iterator[Chernoff | Unknown]:
    """Ever better certificates, each of which the checker's sweep has passed; then why no more."""
    system = simulator.system
    if system.horizon is None:
        yield Unknown("a Chernoff certificate needs a horizon")
    elif len(system.states) > MAX_STATES:
        yield Unknown(f"a Chernoff certificate is for at most {MAX_STATES} states")
    elif means.deadline.passed:
        yield TIMED_OUT
    elif isinstance(visited := _visited(simulator, means), Unknown):
        yield visited
    else:
        try:
            yield from _Search(simulator, visited, means).certificates()
        except Rejected as error:
            yield Unknown(str(error))
        except np.linalg.LinAlgError:
            yield Unknown("the fit of a Chernoff certificate broke down")


@np.errstate(all="ignore")
def _visited(simulator: Simulator, means: Means) -> Reals | Unknown:
    starts = simulator.starts(_RUNS, means.rng)
    if not (simulator.danger(starts) < 0).all():
        return Unknown("some starts have failed already, or are on the edge of failing")
    runs = list(simulator.runs(starts, simulator.steps, means.rng))
    if (share := runs[-1][1].mean()) < 0.6:
        return Unknown(f"only {share:.0%} of runs are safe, too few for a Chernoff certificate")
    visited = some_of(np.concatenate([states[alive] for states, alive in runs]), 20_000, means.rng)
    between = (visited + means.rng.permutation(visited)) / 2
    if (simulator.danger(between) > 0).mean() > 0.01:
        return Unknown("runs pass around failed states, and a Chernoff certificate's set is convex")
    return visited


class _Search:
    @np.errstate(all="ignore")
    def __init__(self, simulator: Simulator, visited: Reals, means: Means) -> None:
        self.system, self.means, self.visited = simulator.system, means, visited
        self.deadline, self.rng, system = means.deadline, means.rng, simulator.system
        # A certificate need not be much better than the claim, and a steeper one is dearer.
        self.enough = float(np.clip(float(1 - system.probability) / 10, 1e-9, 1e-3))
        normal = sum(not noise.bounded for noise in system.noises) * (system.horizon or 1)
        tails = ((k, normal * math.erfc(k / math.sqrt(2))) for k in range(4, 8))
        self.deviations = next((k for k, tail in tails if tail < self.enough / 10), 8)
        self.table_seconds, (low, high) = 0.0, system.domain.outer()
        self.tabled = needs_tables(simulator, visited, self.deviations, self.rng)
        middle, reach = visited.mean(axis=0), 2 * np.ptp(visited, axis=0) + 0.02 * (high - low)
        ends = np.maximum(low, middle - reach), np.minimum(high, middle + reach)
        terms = _TERMS_A_STATE * len(system.states)
        _log.info("  fitting a Chernoff certificate of %d terms", terms)
        step = self._step(ends, _COARSE)
        self.trainer = Trainer(simulator, step, ends, visited, terms, self.rng)
        self.trainer.fit.enough = self.enough

    def certificates(self) -> Iterator[Chernoff | Unknown]:
        fit, place, best, costly = self.trainer.fit, _FIRST_MARGIN, math.inf, len(_MARGINS)
        self._train(_MARGINS[place], 0.3, 10)
        why: Unknown = Unknown("no Chernoff certificate was found that gives a useful bound")
        while 0 <= place < costly and not self.deadline.passed:
            before = fit.risk()
            self._train(_MARGINS[place], 0.1, 14)
            _log.info("  with a margin of %g, it may give %.4f", fit.margin, 1 - fit.risk())
            if fit.risk() > min(_WORTH_PROVING, _WORTH_IMPROVING * best):
                if place > _FIRST_MARGIN + 1 and fit.risk() > max(0.99 * before, min(1, best)):
                    break
                place += 1
                continue
            if self.tabled and best < math.inf and self.share < _FINE:
                self._refine_tables()
            found = self._prove()
            if isinstance(found, Chernoff):
                risk = 1 - float(chernoff_bounds(self.system, found, self.system.horizon).lower)
                if risk < best:
                    best, why = risk, Unknown("more training brought no better certificate")
                    yield found
                if best < self.enough:
                    break
                place += 1
            elif isinstance(found, _Costly):
                if best < math.inf:
                    why = Unknown("there was no time to check a better Chernoff certificate")
                    break
                why, costly, place = found, place, place - 1
            else:
                why, place = found, place + 1
        yield TIMED_OUT if self.deadline.passed else why

    def _step(self, ends: tuple[Reals, Reals], share: float, states: Reals | None = None) -> Step:
        began, self.share, how = clock.now(), share, Relaxation(self.deviations)
        if self.tabled:
            states = self.visited if states is None else states
            how = tabulated(self.system, states, ends, share, self.deviations, self.rng)
            _log.info("  tabulating the controller on %d nodes", sum(x.nodes for x in how.grids))
        step = Step(self.system, how, self.means.threads)
        self.table_seconds = clock.now() - began
        return step

    @np.errstate(all="ignore")
    def _refine_tables(self) -> None:
        """Finer ones, for no more than the states that have turned out to matter."""
        if self.table_seconds * _FINE / _COARSE > self.deadline.remaining / 5:
            return
        rim, (low, high) = self.trainer.rim(20_000), self.trainer.ends
        spare = 0.15 * np.ptp(rim, axis=0)
        ends = np.maximum(low, rim.min(axis=0) - spare), np.minimum(high, rim.max(axis=0) + spare)
        self.trainer.use(self._step(ends, _FINE, np.vstack((rim, self.visited))), ends)
        self._train(self.trainer.fit.margin, 0.05, 10)

    @np.errstate(all="ignore")
    def _train(self, margin: float, greed: float, rounds: int) -> None:
        self.trainer.fit.margin = margin
        for one in np.geomspace(greed, min(2 * margin, 0.02), rounds):
            if not self.deadline.passed:
                self.trainer.round(float(one))

    @np.errstate(all="ignore")
    def _prove(self) -> Chernoff | Unknown:
        trainer, fit = self.trainer, self.trainer.fit
        greed, states = min(2 * fit.margin, 0.02), trainer.fit.centre[None]
        for _ in range(_REPAIRS):
            for _ in range(12):
                if self.deadline.passed:
                    return TIMED_OUT
                trainer.round(greed, steps=3)
                if trainer.worst < fit.margin / 2 and trainer.least_failed > 0:
                    break
                greed *= 0.8
            if fit.risk() > 0.95:
                break
            try:
                found = self._sweep(self._draft())
            except TooLarge as error:
                return _Costly(str(error))
            if not isinstance(found, np.ndarray):
                return found
            _log.debug("  %d states are left open", len(states := found))
            trainer.learn_from(states)
        where = point_in_words(self.system.states, states[0])
        return Unknown(f"no Chernoff certificate was found that holds near {where}")

    def _draft(self) -> Chernoff:
        """In a frame where the terms are about as steep along each axis."""
        fit, rim = self.trainer.fit, self.trainer.rim(2000)
        (slopes, offsets), shares = fit.terms(), fit.log_u(rim)[1]
        used = np.maximum(shares.max(axis=0), fit.log_u(self.trainer.pool.states)[1].max(axis=0))
        steepness = (slopes.T * shares.mean(axis=0)) @ slopes
        axes = np.linalg.cholesky(
            np.linalg.inv(steepness + np.linalg.inv(np.atleast_2d(np.cov(rim.T))) / 10)
        )
        size, spread = len(axes), np.atleast_2d(np.cov(np.linalg.solve(axes, rim.T)))
        ball = (math.pi * size) ** (size / 2) / math.gamma(size / 2 + 1)
        volume = ball * math.sqrt(np.linalg.det(spread))
        frame = Frame(axes * (volume / min(_FIRST_CELLS, 4**size)) ** (1 / size), fit.centre)
        kept = used > 1e-3 * fit.margin
        draft = Chernoff(slopes[kept], offsets[kept], 1, 0, frame, self.trainer.step.how)
        return self._with(draft, *fit.constants())

    def _with(self, draft: Chernoff, a: float, b: float) -> Chernoff:
        b = math.ceil((b + self.trainer.step.tail) / _GRAIN) * _GRAIN
        return replace(draft, a=max(math.ceil(a / _GRAIN) * _GRAIN, 1 - b), b=b)

    def _sweep(self, draft: Chernoff) -> Chernoff | Unknown | Reals:
        """The certificate, with its constants raised if that is all it needs; or open states."""
        system, threads = self.system, self.means.threads
        risk = 1 - chernoff_bounds(system, draft, system.horizon).lower
        for _ in range(3):
            if not (failed := list(islice(uncontained(system, draft), 20))):
                break
            # A multiple of U meets the same condition, with that multiple of b, on a smaller set.
            draft = self._with(
                replace(draft, offsets=draft.offsets + 0.01), draft.a, draft.b * 1.01
            )
        else:
            return np.concatenate([some_of(states, 20, self.rng) for states in failed])
        lower, upper = first_cells(system, draft)
        order, began = self.rng.permutation(len(lower)), clock.now()
        # The first shares are small, since they are to tell how long all the others will take.
        marks = [*range(8, _PROBED_CELLS, 8), *range(_PROBED_CELLS, len(order), CELLS_A_SHARE)]
        waiting, done, work = np.split(order, marks)[::-1], 0, 0.0
        with ThreadPoolExecutor(threads) as pool:
            while waiting:
                parts, waiting = waiting[-8:], waiting[:-8]
                check, cells = DriftCheck(draft, self.trainer.step), sum(map(len, parts))
                # Far more than its due, if the whole is to be done in time.
                until = self.deadline.share(min(0.5, 4 * cells / (len(order) - done + 1) + 0.03))
                jobs = [(check, lower[part], upper[part], until) for part in parts]
                found = list(pool.map(lambda job: _open_states(*job), jobs))
                if len(states := np.concatenate(found)):
                    draft = self._with(draft, *self.trainer.constants_for(states, draft.a, draft.b))
                    if not self._is_near(draft, risk):
                        return states
                    waiting += parts
                    continue
                done, work = done + cells, work + check.work
                scale, spent = len(order) / max(done, 1), clock.now() - began
                # The caller has to do it all again.
                needed = spent * (2.2 * scale - 1) + 1.2 * self.table_seconds
                late = done >= _PROBED_CELLS and spent > 1 and needed > self.deadline.remaining
                if until.passed or late or work * scale > MAX_WORK / 2:
                    _log.info("  checking that would take about %.0f s", spent * scale)
                    return _Costly("a Chernoff certificate was found, but is too slow to check")
        _log.info("  its sweep took %.0f s", clock.now() - began)
        return draft

    def _is_near(self, draft: Chernoff, risk: Fraction) -> bool:
        if not (draft.a < 2 and draft.b < 1):
            return False
        now = 1 - chernoff_bounds(self.system, draft, self.system.horizon).lower
        return now < min(1.05 * risk, 0.99)


@np.errstate(all="ignore")
def _open_states(check: DriftCheck, lower: Reals, upper: Reals, until: Deadline) -> Reals:
    for states in check.open_states(lower, upper):
        if len(states) or until.passed:
            return states[:: len(states) // 50 + 1]
    return lower[:0]
