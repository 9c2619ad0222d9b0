"""Shares flights out among boards: in this process, in workers, or on a cluster."""

import logging
import math
import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from safehold_offline.jobs import Deadline, Workers
from safehold_offline.model.verdict import Unknown
from safehold_sim.flying.progress import EVERY_S
from safehold_sim.remote import PackedRig
from safehold_sim.results.outcome import Outcome
from safehold_sim.rig import Flight, Rig

_PERIODS_A_BATCH = 4000  # enough to make up for starting a board
_log = logging.getLogger("safehold")


def fly_all(
    flights: Sequence[Flight], rig: Rig, workers: Workers, done: dict[str, Outcome]
) -> None:
    """Each outcome goes into `done` as it comes, so that an interruption does not lose it."""
    if workers.local is workers and min(workers.count, len(flights)) == 1:
        flying = rig.fly_in_turn(flights)
    else:
        flying = _in_batches(flights, rig, workers)
    failed, due = 0, time.monotonic() + EVERY_S
    with closing(flying) as outcomes:
        for outcome in outcomes:
            done[outcome.name] = outcome
            failed += bool(outcome.failures)
            if rig.brief and (time.monotonic() >= due or len(done) == len(flights)):
                due = time.monotonic() + EVERY_S
                _log.info(f"Flown {len(done):,} of {len(flights):,} runs; {failed:,} failed")


def first_unlike(
    flights: Sequence[Flight], rig: Rig, workers: Workers, done: Mapping[str, Outcome]
) -> str | None:
    """Flies a few of a cluster's runs again here, and names one that comes out otherwise."""
    rig = replace(rig, out=rig.scratch / "audit", brief=True)
    for position in workers.audit(len(flights)):
        theirs = done[flights[position][0].name]
        if theirs.finished:  # a run that was cut short has failed already, and may not repeat
            _log.info("Flying %s again here, to check the cluster", theirs.name)
            (ours,) = rig.fly([flights[position]])
            if (ours.digest, ours.failures) != (theirs.digest, theirs.failures):
                return theirs.name
    return None


def _in_batches(
    flights: Sequence[Flight], rig: Rig, workers: Workers
) -> Generator[Outcome, None, None]:
    batches = _batches(flights, workers.count)
    if workers.local is workers:
        jobs = [partial(rig.fly, batch) for batch in batches]
        for position, outcomes in workers.run(jobs, Deadline()):
            batch = batches[position]
            yield from _lost(batch, outcomes) if isinstance(outcomes, Unknown) else outcomes
        return
    packed = PackedRig.of(rig, flights[0][0])
    for position, flown in workers.run([partial(packed.fly, one) for one in batches], Deadline()):
        if isinstance(flown, Unknown):
            yield from _lost(batches[position], flown)
        else:
            yield from (packed.unpack(*pair) for pair in zip(batches[position], flown, strict=True))


def _lost(batch: Sequence[Flight], why: Unknown) -> list[Outcome]:
    return [replace(outcome, failures=(why.reason,)) for _, outcome in batch]


def _batches(flights: Sequence[Flight], workers: int) -> list[list[Flight]]:
    """Each is flown on one board. The flights are dealt out in turn, the longest first."""
    periods = sum(trial.periods for trial, _ in flights)
    count = min(len(flights), workers * math.ceil(periods / _PERIODS_A_BATCH / workers))
    ordered = sorted(flights, key=lambda flight: -flight[0].periods)
    return [ordered[first::count] for first in range(count)]
