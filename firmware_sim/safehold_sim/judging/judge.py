"""Compares a run with what its scenario expects. Each failure is a sentence."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from safehold_runtime.events import (
    DISARMING,
    Driver,
    Event,
    EventKind,
    Restart,
    in_words,
    mode_name,
)
from safehold_sim.flying.record import Run
from safehold_sim.flying.track import Track, limits_of, unsafe_in
from safehold_sim.judging.assumptions import Departure
from safehold_sim.judging.latency import misstated_latency
from safehold_sim.judging.phases import network_shares, percent, slewing, slews
from safehold_sim.judging.tried import without_effect
from safehold_sim.scenario.trial import Trial, state_names

_MOST_LISTED = 12


class Break(NamedTuple):
    step: int
    text: str  # which state, and when


def failures(trial: Trial, run: Run, unguarded: Track | None, left: list[Departure]) -> list[str]:
    if run.cut_short is not None:
        return [f"after {len(run.periods):,} steps, {run.cut_short}"]
    return [
        *_honesty(trial, run, left),
        *_limits(trial, run, unguarded),
        *_arming(trial, run),
        *without_effect(trial, run),
        *_counts(trial, run),
        *_shares(trial, run),
        *_slews(trial, run),
        *_modes(trial, run),
        *_verdicts(trial, run),
        *_events(trial, run),
        *_assumptions(trial, run, left),
    ]


def first_break(
    trial: Trial, track: Track, kind: Literal["hard", "fine"], during: ArrayLike = True
) -> Break | None:
    """Where a limit is first broken in the periods `during`."""
    mission, culprits = trial.build.mission, state_names(trial.build)
    outside = track.outside(limits_of(mission, kind))
    if kind == "hard":
        outside = np.hstack((outside, unsafe_in(mission, track.ends)))
        culprits = [*culprits, *(f"the unsafe set of {loop.name}" for loop in mission.loops)]
    for step, which in np.argwhere(outside & np.reshape(during, (-1, 1)))[:1].tolist():
        return Break(step, f"{culprits[which]} in the period from {trial.build.time_s(step):g} s")
    return None


def hard_limits_broken(trial: Trial, run: Run) -> bool:
    return first_break(trial, run.track, "hard", ~slewing(trial, run)) is not None


def least_margin(trial: Trial, run: Run) -> float | None:
    """The nearest that any state came to a hard limit: 1 midway between the two, and 0 at one."""
    (lower, upper), track = limits_of(trial.build.mission, "hard"), run.track
    with np.errstate(all="ignore"):
        margins = np.minimum(track.lowest - lower, upper - track.highest) / ((upper - lower) / 2)
    least = float(margins[~slewing(trial, run)][:, np.isfinite(lower)].min(initial=math.inf))
    return least if math.isfinite(least) else None


def _honesty(trial: Trial, run: Run, left: list[Departure]) -> Iterator[str]:
    """What fails a run whatever its scenario expects."""
    for step, report in run.reports():
        if report.armed and report.driver == Driver.DEFAULT:
            time_s = trial.build.time_s(step)
            yield f"the board claimed to be armed at {time_s:g} s, with no controller driving"
            break
    lower, upper = limits_of(trial.build.mission, "hard")
    ends = run.track.ends
    armed = np.array([one.armed for one in run.periods])
    within = ((lower < ends) & (ends < upper)).all(axis=1)
    broken = armed & (~within | unsafe_in(trial.build.mission, ends).any(axis=1))
    for time_s in map(trial.build.time_s, np.flatnonzero(broken)[:1]):
        if not any(one.time_s <= time_s and one.assumption != "nominal" for one in left):
            yield (
                f"a hard limit was broken at {time_s:g} s, with the board armed and no assumption "
                "seen to be left: this contradicts the certificate"
            )


def _assumptions(trial: Trial, run: Run, left: list[Departure]) -> Iterator[str]:
    expect = trial.scenario.expect
    if "latency" not in expect.leaves and (misstated := misstated_latency(trial, run)):
        yield f"{misstated}, so the proof does not cover this plant"
    for one in left:
        if expect.stays_within == "nominal" or (
            expect.stays_within and one.assumption != "nominal"
        ):
            yield f"the assumption {one.assumption!r} was left at {one.time_s:g} s: {one.detail}"
    for name in expect.leaves:
        if name not in (one.assumption for one in left):
            yield f"the assumption {name!r} was kept, but expected to be left"


def _limits(trial: Trial, run: Run, unguarded: Track | None) -> Iterator[str]:
    expect = trial.scenario.expect
    armed = ~slewing(trial, run)
    if expect.hard_limits == "hold while armed":
        armed = np.array([one.armed for one in run.periods])
    driving = [one.network_drives for one in run.periods]
    hard = first_break(trial, run.track, "hard", armed)
    if hard and not run.periods[hard.step].armed:
        why = _why_disarmed(trial, run, hard.step)
        hard = hard._replace(text=f"{hard.text}, while disarmed ({why}) and so with no guarantee")
    found = {
        "the hard limits": (expect.hard_limits, hard),
        "the fine limits": (expect.fine_limits, first_break(trial, run.track, "fine", driving)),
    }
    if unguarded is not None:
        broken = first_break(trial, unguarded, "hard")
        found["unguarded, the hard limits"] = expect.unguarded_hard_limits, broken
        if expect.unguarded_fine_limits:
            broken = first_break(trial, unguarded, "fine")
            found["unguarded, the fine limits"] = expect.unguarded_fine_limits, broken
    for subject, (expected, broken) in found.items():
        if expected == "break" and not broken:
            yield f"{subject} held, but were expected to break"
        elif expected not in (None, "break") and broken:
            yield f"{subject} were broken, first by {broken.text}"
    if expect.fine_limits and not any(driving):
        yield "the network never drove, so the fine limits were not tried"


def _arming(trial: Trial, run: Run) -> Iterator[str]:
    """No guarantee holds on a disarmed board, so a run must say that it means to leave one."""
    ends, last = trial.scenario.expect.ends, len(run.periods) - 1
    if run.never_armed:
        if ends != "never armed":
            why = _why_disarmed(trial, run, last)
            yield f"the board never armed ({why}), so the hard limits were not tried"
    elif ends == "never armed":
        yield "the board armed, but was expected never to"
    elif run.periods[last].armed:
        if ends == "disarmed":
            yield "the board ended armed, but was expected to end disarmed"
    elif ends == "armed" or not (ends or _means_to_end_disarmed(trial, run)):
        since_s = trial.build.time_s(_disarmed_since(run, last))
        yield (
            f"the board ended disarmed, from {since_s:g} s ({_why_disarmed(trial, run, last)}), "
            'which the scenario does not expect (with ends = "disarmed")'
        )


def _means_to_end_disarmed(trial: Trial, run: Run) -> bool:
    """By its other expectations. A slew that never ends has a failure of its own."""
    expect, report = trial.scenario.expect, run.periods[-1].report
    if report and mode_name(trial.build.plan, report.mode) in (
        expect.final_mode,
        *expect.modes[-1:],
    ):
        return True
    at_the_end = np.arange(len(run.periods)) >= _disarmed_since(run, len(run.periods) - 1) - 1
    if expect.hard_limits == "break" and first_break(trial, run.track, "hard", at_the_end):
        return True
    return bool(slewing(trial, run)[-1])


def _disarmed_since(run: Run, step: int) -> int:
    while step and not run.periods[step - 1].armed:
        step -= 1
    return step


def _why_disarmed(trial: Trial, run: Run, step: int) -> str:
    """By the first of the disarmed periods that lead up to this one."""
    if (report := run.periods[_disarmed_since(run, step)].report) is None:
        return "no sample reached the board"
    levels = (loop.guard.levels.arm for loop in trial.build.plan.loops)
    beyond = not all(outer <= arm for outer, arm in zip(report.outer, levels, strict=True))
    otherwise = "the state is outside the set in which it arms" if beyond else "by the mode logic"
    return in_words(report.findings & DISARMING) or otherwise


def _counts(trial: Trial, run: Run) -> Iterator[str]:
    expect = trial.scenario.expect
    for name, count, ends in (
        ("trips", run.count(EventKind.GUARD_TRIPPED), expect.trips),
        ("disarms", run.count(EventKind.DISARMED), expect.disarms),
        ("missed deadlines", run.missed_deadlines, expect.missed_deadlines),
    ):
        if ends is not None and not ends[0] <= count <= ends[1]:
            wanted = " to ".join(map(str, dict.fromkeys(ends)))
            yield f"{name}: {count}, but expected {wanted}"


def _shares(trial: Trial, run: Run) -> Iterator[str]:
    expect = trial.scenario.expect
    wanted = {
        "the time": expect.network_share,
        "the time once settled": expect.settled_network_share,
    }
    for (what, ends), share in zip(wanted.items(), network_shares(trial, run), strict=True):
        if ends and share is None:
            yield "the run never settled, so the network's share of it is not known"
        elif ends and share is not None and not ends[0] <= share <= ends[1]:
            low, high = ends
            yield f"the network drove {share:.2%} of {what}, but expected {low:.2%} to {high:.2%}"


def _slews(trial: Trial, run: Run) -> Iterator[str]:
    """Limits are not judged in a slew, so one that never ended would hide any failure."""
    most_s = trial.scenario.expect.longest_slew_s or math.inf
    for slew in slews(trial, run):
        if slew.until_s is None:
            yield f"the board never armed again after the set-point changed at {slew.from_s:g} s"
        elif (took_s := round(slew.until_s - slew.from_s, 6)) > most_s:
            yield f"the slew from {slew.from_s:g} s took {took_s:g} s, more than {most_s:g} s"


def _modes(trial: Trial, run: Run) -> Iterator[str]:
    expect = trial.scenario.expect
    modes = groupby(report.mode for _, report in run.reports())
    seen = [mode_name(trial.build.plan, mode) for mode, _ in modes]
    remaining = iter(seen)
    if not all(mode in remaining for mode in expect.modes):
        yield f"the modes were {_listed(seen)}, but expected in turn {_listed(list(expect.modes))}"
    if expect.final_mode not in (None, *seen[-1:]):
        yield f"the final mode was {_listed(seen[-1:])}, but expected {expect.final_mode}"


def _verdicts(trial: Trial, run: Run) -> Iterator[str]:
    given = run.verdicts(trial.build.plan)
    for wheel, labels in trial.scenario.expect.verdicts.items():
        if given[wheel] != list(labels):
            found, wanted = _listed(given[wheel]), _listed(list(labels))
            yield f"the verdicts on {wheel} were {found}, but expected {wanted}"


def _events(trial: Trial, run: Run) -> Iterator[str]:
    events = run.events()
    for wanted in trial.scenario.expect.events:
        until_s = min(wanted.until_s, trial.scenario.duration_s)
        if trial.step_at(wanted.from_s) >= trial.steps:
            yield f"the event {wanted.event} is due from {wanted.from_s:g} s, after the run's end"
        elif not any(
            event.kind is EventKind[wanted.event.upper()]
            and (wanted.cause is None or wanted.cause.upper() in _causes(event))
            and wanted.from_s <= trial.build.time_s(step) <= until_s
            for step, event in events
        ):
            cause = f" with the cause {wanted.cause}" if wanted.cause else ""
            yield f"no event {wanted.event}{cause} came from {wanted.from_s:g} to {until_s:g} s"


def _causes(event: Event) -> list[str | None]:
    if event.kind is EventKind.STARTED:
        return [one.name for one in Restart if one == event.value]
    return [one.name for one in event.causes]


def _listed(words: list[str]) -> str:
    more = ", ..." if len(words) > _MOST_LISTED else ""
    return (", ".join(words[:_MOST_LISTED]) or "none") + more


def summary(trial: Trial, run: Run, unguarded: Track | None, left: list[Departure]) -> str:
    if not run.periods:
        return ""
    share, settled = map(percent, network_shares(trial, run))
    limits = "hard limits " + ("broken" if hard_limits_broken(trial, run) else "held")
    unproved = int(slewing(trial, run).sum())
    limits += " outside slews" if unproved else ""
    if unguarded is not None:
        limits += f" ({'broken' if first_break(trial, unguarded, 'hard') else 'held'} unguarded)"
    parts = [limits, f"network drove {share}"]
    parts[-1] += "" if settled in ("", share) else f" ({settled} once settled)"
    if not run.periods[-1].armed:
        why = _why_disarmed(trial, run, len(run.periods) - 1)
        parts.append(f"{'never armed' if run.never_armed else 'ended disarmed'} ({why})")
    if unproved:
        parts.append(f"slewed {trial.build.time_s(unproved):g} s unproved")
    for word, kind in (("trip", EventKind.GUARD_TRIPPED), ("disarm", EventKind.DISARMED)):
        if times := run.count(kind):
            parts.append(f"{times} {word}{'s' if times > 1 else ''}")
    verdicts = run.verdicts(trial.build.plan)
    parts += (f"{wheel} {labels[-1]}" for wheel, labels in verdicts.items() if labels)
    if timing := run.timing():
        parts.append(timing.text())
    if beyond := [one.assumption for one in left if one.assumption != "nominal"]:
        parts.append(f"outside the proof's assumptions ({', '.join(beyond)})")
    return ", ".join(parts)
