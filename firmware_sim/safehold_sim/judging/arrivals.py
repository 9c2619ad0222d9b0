"""Whether a described spacecraft reached each of its targets, how soon, and who drove it there."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from safehold_runtime.events import Driver
from safehold_sim.flying.record import Run
from safehold_sim.flying.track import Track


@dataclass(frozen=True)
class Arrival:
    from_s: float  # the target was set
    until_s: float  # the next one was, or the run ended
    angle_deg: float | None  # to go, at first
    took_s: float | None  # until the error stayed within `arrival_deg`; None if it never did
    unguarded_took_s: float | None
    network_share: float  # of that time


def arrivals(run: Run) -> tuple[Arrival, ...]:
    """For each target that the scenario sets, or else for holding the first attitude."""
    trial, periods = run.trial, len(run.periods)
    if not (trial.truth and run.track.motion):
        return ()
    time_s, driving = trial.build.time_s, run.driven_by(Driver.NETWORK)
    errors, near_deg = run.track.motion.errors_deg, trial.scenario.expect.arrival_deg
    firsts = [period for period in trial.truth.targets if period < periods]
    if len(firsts) > 1 and trial.truth.targets[0] == trial.truth.start[:4]:
        del firsts[0]

    def away(track: Track | None) -> list[bool]:
        return (~(track.motion.errors_deg <= near_deg)).tolist() if track and track.motion else []

    def took(flags: list[bool]) -> int | None:
        count = int(np.flatnonzero(flags).max(initial=-1)) + 1
        return None if count == len(flags) else count

    found, guarded, unguarded = [], away(run.track), away(run.unguarded)
    for first, end in pairwise([*firsts, periods]):
        counts = took(guarded[first:end]), took(unguarded[first:end])
        seconds = (None if count is None else time_s(count) for count in counts)
        angle = float(errors[first]) if math.isfinite(errors[first]) else None
        share = float(driving[first : first + counts[0] if counts[0] else end].mean())
        found.append(
            Arrival(time_s(first), time_s(end), angle, next(seconds), next(seconds), share)
        )
    return tuple(found)


def missed_arrivals(run: Run) -> Iterator[str]:
    expect = run.trial.scenario.expect
    (least_s, most_s), slower = expect.arrives_in_s or (0, math.inf), expect.slower_than_unguarded
    judged = expect.arrives_in_s or expect.slew_network_share or slower is not None
    for one in (every := arrivals(run) if judged else ()):
        slew, took_s, alone_s = f"the slew from {one.from_s:g} s", one.took_s, one.unguarded_took_s
        if took_s is None:
            # A target may be replaced on the way to it, before its time is up.
            if one is every[-1] or one.until_s - one.from_s > most_s:
                yield f"{slew} did not end within {expect.arrival_deg:g}° of its target"
            continue
        if not least_s <= took_s <= most_s:
            yield f"{slew} took {took_s:g} s, but expected {least_s:g} to {most_s:g} s"
        if slower is not None and alone_s is None:
            yield f"unguarded, {slew} never arrived, so there is no time to compare with"
        elif slower is not None and alone_s is not None and took_s > (1 + slower) * alone_s:
            more = f"over {100 * slower:g}% more than {alone_s:g} s unguarded"
            yield f"{slew} took {took_s:g} s, {more}"
        low, high = expect.slew_network_share or (0, 1)
        if not low <= one.network_share <= high:
            share = f"{one.network_share:.2%} of {slew}"
            yield f"the network drove {share}, but expected {low:.2%} to {high:.2%}"
