"""Compares a run with what its scenario expects. Each failure is a sentence."""

import math
from collections.abc import Iterator, Sequence
from itertools import compress, groupby
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from safehold_runtime.events import DISARMING, Driver, EventKind, Restart, in_words, mode_name
from safehold_sim.build import Build
from safehold_sim.flying.record import Run
from safehold_sim.flying.track import Track, limits_of, unsafe_in
from safehold_sim.judging.arrivals import arrivals, missed_arrivals
from safehold_sim.judging.assumptions import Departure
from safehold_sim.judging.latency import misstated_latency
from safehold_sim.judging.tried import without_effect
from safehold_sim.scenario.limits import Limits

_MOST_LISTED = 12


def failures(run: Run, left: list[Departure]) -> list[str]:
    if run.cut_short is not None:
        return [f"after {len(run.periods):,} steps, {run.cut_short}"]
    if not run.trial.build.plan.controls:
        return [
            *_monitoring(run),
            *without_effect(run),
            *_amounts(run),
            *_sequences(run),
            *_events(run),
        ]
    checks = (
        _limits,
        _arming,
        without_effect,
        _amounts,
        _slews,
        missed_arrivals,
        _sequences,
        _events,
    )
    found = (failure for check in checks for failure in check(run))
    return [*_honesty(run, left), *found, *_assumptions(run, left)]


def _breaks(
    build: Build, track: Track, kind: Literal["hard", "fine"] = "hard"
) -> tuple[NDArray[np.bool_], list[str]]:
    """By period and limit, and the limits' names."""
    mission, culprits = build.mission, build.state_names
    outside = track.outside(limits_of(mission, kind))
    if kind == "hard":
        outside = np.hstack((outside, unsafe_in(mission, track.ends)))
        culprits = [*culprits, *(f"the unsafe set of {loop.name}" for loop in mission.loops)]
    if kind == "hard" and mission.spacecraft and track.motion:
        limits = Limits(mission.spacecraft)
        outside = np.hstack((outside, track.motion.outside(limits, track.actuators)))
        culprits += limits.names
    return outside, culprits


def _first_break(
    build: Build, track: Track, kind: Literal["hard", "fine"], during: ArrayLike = True
) -> tuple[int, str] | None:
    """The first of the periods `during` in which a limit is broken, and which it is."""
    outside, culprits = _breaks(build, track, kind)
    for period, which in np.argwhere(outside & np.reshape(during, (-1, 1)))[:1].tolist():
        return period, f"{culprits[which]} in the period from {build.time_s(period):g} s"
    return None


def hard_limits_broken(run: Run) -> bool:
    return _first_break(run.trial.build, run.track, "hard", ~run.slewing) is not None


def limits_broken(build: Build, track: Track | None, during: ArrayLike = True) -> tuple[str, ...]:
    if track is None:
        return ()
    outside, names = _breaks(build, track)
    return tuple(compress(names, (outside & np.reshape(during, (-1, 1))).any(axis=0)))


def least_margin(run: Run) -> float | None:
    """The nearest that any state came to a hard limit: 1 midway between the two, and 0 at one."""
    (lower, upper), track = limits_of(run.trial.build.mission, "hard"), run.track
    with np.errstate(all="ignore"):
        margins = np.minimum(track.lowest - lower, upper - track.highest) / ((upper - lower) / 2)
    least = float(margins[~run.slewing][:, np.isfinite(lower)].min(initial=math.inf))
    if run.trial.truth and track.motion:
        least = float(track.motion.margins(run.trial.truth.limits)[~run.slewing].min(initial=least))
    return least if math.isfinite(least) else None


def extremes(run: Run) -> dict[str, float]:
    """Of a described spacecraft, with each unit in its name."""
    truth, motion = run.trial.truth, run.track.motion
    if not (truth and motion and run.periods):
        return {}
    cones = zip(truth.described.cones, motion.clearances_deg.min(axis=0), strict=True)
    found = {
        "rate_deg_s": motion.rate_deg_s.max(),
        **{f"{cone.name}.clearance_deg": least for cone, least in cones},
        "wheel_speed_rad_s": motion.speeds_rad_s.max(),
        "wheel_torque_mNm": np.abs(run.track.actuators).max(),
        "final_error_deg": motion.errors_deg[-1],
    }
    return {name: float(value) for name, value in found.items() if math.isfinite(value)}


def _honesty(run: Run, left: list[Departure]) -> Iterator[str]:
    """What fails a run whatever its scenario expects."""
    build, ends = run.trial.build, run.track.ends
    for time_s in map(build.time_s, np.flatnonzero(run.armed & run.driven_by(Driver.DEFAULT))[:1]):
        yield f"the board claimed to be armed at {time_s:g} s, with no controller driving"
    lower, upper = limits_of(build.mission, "hard")
    within = ((lower < ends) & (ends < upper)).all(axis=1)
    broken = run.armed & (~within | unsafe_in(build.mission, ends).any(axis=1))
    if run.trial.truth and run.track.motion:  # its guarantee holds between samples too
        outside = run.track.motion.outside(run.trial.truth.limits, run.track.actuators)
        broken |= run.armed & outside.any(axis=1)
    for time_s in map(build.time_s, np.flatnonzero(broken)[:1]):
        if not any(one.time_s <= time_s and one.assumption != "nominal" for one in left):
            yield (
                f"a hard limit was broken at {time_s:g} s, with the board armed and no assumption "
                "seen to be left: this contradicts the certificate"
            )


def _monitoring(run: Run) -> Iterator[str]:
    if run.armed.any():
        yield "the board claimed to be armed, with nothing to control"


def _assumptions(run: Run, left: list[Departure]) -> Iterator[str]:
    within, leaves = run.trial.scenario.expect.stays_within, run.trial.scenario.expect.leaves
    if "latency" not in leaves and (misstated := misstated_latency(run)):
        yield f"{misstated}, so the proof does not cover this plant"
    for one in left:
        if within == "nominal" or (within and one.assumption != "nominal"):
            yield f"the assumption {one.assumption!r} was left at {one.time_s:g} s: {one.detail}"
    for name in leaves:
        if name not in (one.assumption for one in left):
            yield f"the assumption {name!r} was kept, but expected to be left"


def _limits(run: Run) -> Iterator[str]:
    expect, driving = run.trial.scenario.expect, run.driven_by(Driver.NETWORK)
    judged = run.armed if expect.hard_limits == "hold while armed" else ~run.slewing
    cases: tuple[tuple[str, Literal["hard", "fine"], Track | None, ArrayLike, str | None], ...] = (
        ("the", "hard", run.track, judged, expect.hard_limits),
        ("the", "fine", run.track, driving, expect.fine_limits),
        ("unguarded, the", "hard", run.unguarded, True, expect.unguarded_hard_limits),
        ("unguarded, the", "fine", run.unguarded, True, expect.unguarded_fine_limits),
    )
    for whose, kind, track, during, expected in cases:
        broken = expected and track and _first_break(run.trial.build, track, kind, during)
        if expected == "break" and not broken:
            yield f"{whose} {kind} limits held, but were expected to break"
        elif expected != "break" and broken:
            period, culprit = broken
            if track is run.track and kind == "hard" and not run.armed[period]:
                why = _why_disarmed(run, period)
                culprit += f", while disarmed ({why}) and so with no guarantee"
            yield f"{whose} {kind} limits were broken, first by {culprit}"
    for whose, track, names in (
        ("", run.track, expect.broken),
        ("unguarded, ", run.unguarded, expect.unguarded_broken),
    ):
        kept = [name for name in names if name not in limits_broken(run.trial.build, track)]
        yield from (f"{whose}the limit {name} held, but was expected to break" for name in kept)
    if expect.fine_limits and not driving.any():
        yield "the network never drove, so the fine limits were not tried"


def _arming(run: Run) -> Iterator[str]:
    """No guarantee holds on a disarmed board, so a run must say that it means to leave one."""
    ends, last = run.trial.scenario.expect.ends, len(run.periods) - 1
    if run.never_armed:
        if ends != "never armed":
            why = _why_disarmed(run, last)
            yield f"the board never armed ({why}), so the hard limits were not tried"
    elif ends == "never armed":
        yield "the board armed, but was expected never to"
    elif run.armed[last]:
        if ends == "disarmed":
            yield "the board ended armed, but was expected to end disarmed"
    elif ends == "armed" or not (ends or _means_to_end_disarmed(run)):
        since_s = run.trial.build.time_s(_disarmed_since(run, last))
        yield (
            f"the board ended disarmed, from {since_s:g} s ({_why_disarmed(run, last)}), "
            'which the scenario does not expect (with ends = "disarmed")'
        )


def _means_to_end_disarmed(run: Run) -> bool:
    """By its other expectations. A slew that never ends has a failure of its own."""
    build, expect, report = run.trial.build, run.trial.scenario.expect, run.periods[-1].report
    if report and mode_name(build.plan, report.mode) in (expect.final_mode, *expect.modes[-1:]):
        return True
    at_the_end = np.arange(len(run.periods)) >= _disarmed_since(run, len(run.periods) - 1) - 1
    breaks = expect.hard_limits == "break" and _first_break(build, run.track, "hard", at_the_end)
    return bool(breaks or run.slewing[-1])


def _disarmed_since(run: Run, period: int) -> int:
    return int(np.flatnonzero(run.armed[:period]).max(initial=-1)) + 1


def _why_disarmed(run: Run, period: int) -> str:
    """By the first of the disarmed periods that lead up to this one."""
    first, loops = _disarmed_since(run, period), run.trial.build.plan.loops
    if (report := run.periods[first].report) is None:
        return "no sample reached the board"
    if causes := in_words(run.findings_at(first) & DISARMING):
        return causes
    if not loops:
        # Its first period can show nothing amiss, as the guard then has no sample to compare with.
        later = "" if first else in_words(run.findings_at(period) & DISARMING)
        unfit = "the body turns too fast, is too near a cone, or its wheels work against each other"
        return later or ("by the mode logic" if first else f"{unfit}; or by the mode logic")
    levels = (loop.guard.levels.arm for loop in loops)
    beyond = not all(outer <= arm for outer, arm in zip(report.outer, levels, strict=True))
    return "the state is outside the set in which it arms" if beyond else "by the mode logic"


def _amounts(run: Run) -> Iterator[str]:
    expect = run.trial.scenario.expect
    for name, count, ends in (
        ("trips", run.count(EventKind.GUARD_TRIPPED), expect.trips),
        ("disarms", run.count(EventKind.DISARMED), expect.disarms),
        ("missed deadlines", run.missed_deadlines, expect.missed_deadlines),
    ):
        if ends and not ends[0] <= count <= ends[1]:
            yield f"{name}: {count}, but expected {' to '.join(map(str, dict.fromkeys(ends)))}"
    for what, share, wanted in (
        ("the time", run.network_shares[0], expect.network_share),
        ("the time once settled", run.network_shares[1], expect.settled_network_share),
    ):
        if wanted and share is None:
            yield "the run never settled, so the network's share of it is not known"
        elif wanted and share is not None and not wanted[0] <= share <= wanted[1]:
            low, high = wanted
            yield f"the network drove {share:.2%} of {what}, but expected {low:.2%} to {high:.2%}"


def _slews(run: Run) -> Iterator[str]:
    """Limits are not judged in a slew, so one that never ended would hide any failure."""
    most_s = run.trial.scenario.expect.longest_slew_s or math.inf
    for slew in run.slews:
        if slew.until_s is None:
            yield f"the board never armed again after the set-point changed at {slew.from_s:g} s"
        elif (took_s := round(slew.until_s - slew.from_s, 6)) > most_s:
            yield f"the slew from {slew.from_s:g} s took {took_s:g} s, more than {most_s:g} s"


def _sequences(run: Run) -> Iterator[str]:
    expect, modes = run.trial.scenario.expect, groupby(x.mode for x in run.reports.values())
    seen = [mode_name(run.trial.build.plan, mode) for mode, _ in modes]
    remaining = iter(seen)
    if not all(mode in remaining for mode in expect.modes):
        yield f"the modes were {_listed(seen)}, but expected in turn {_listed(expect.modes)}"
    if expect.final_mode not in (None, *seen[-1:]):
        yield f"the final mode was {_listed(seen[-1:])}, but expected {expect.final_mode}"
    for wheel, labels in expect.verdicts.items():
        given = run.verdicts[wheel]
        if list(map(str.lower, given)) != list(map(str.lower, labels)):
            yield f"the verdicts on {wheel} were {_listed(given)}, but expected {_listed(labels)}"


def _events(run: Run) -> Iterator[str]:
    trial = run.trial
    for wanted in trial.scenario.expect.events:
        until_s = min(wanted.until_s, trial.scenario.duration_s)
        causes = [
            [x for x in Restart if x == one.value] if one.kind is EventKind.STARTED else one.causes
            for period, one in run.events
            if one.kind is EventKind[wanted.event.upper()]
            and wanted.from_s <= trial.build.time_s(period) <= until_s
        ]
        named = {cause.name for of_one in causes for cause in of_one}
        if trial.period_at(wanted.from_s) >= trial.periods:
            yield f"the event {wanted.event} is due from {wanted.from_s:g} s, after the run's end"
        elif not (wanted.cause.upper() in named if wanted.cause else causes):
            cause = f" with the cause {wanted.cause}" if wanted.cause else ""
            yield f"no event {wanted.event}{cause} came from {wanted.from_s:g} to {until_s:g} s"


def _listed(words: Sequence[str]) -> str:
    more = ", ..." if len(words) > _MOST_LISTED else ""
    return (", ".join(words[:_MOST_LISTED]) or "none") + more


def percent(share: float | None) -> str:
    """Rounded down, so that 100% is all of the time and a broken limit has no margin of 0%."""
    return "" if share is None else f"{math.floor(round(100 * max(share, -1e300), 9))}%"


def summary(run: Run, left: list[Departure]) -> str:
    if not run.periods:
        return ""
    verdicts = [f"{name} {labels[-1]}" for name, labels in run.verdicts.items() if labels]
    timing = [run.timing.text()] if run.timing else []
    if not run.trial.build.plan.controls:
        return ", ".join((verdicts or ["no window ended"]) + timing)
    build, (share, settled) = run.trial.build, map(percent, run.network_shares)
    limits = "hard limits " + ("broken" if hard_limits_broken(run) else "held")
    if run.trial.truth and hard_limits_broken(run):
        limits += f" ({', '.join(limits_broken(build, run.track))})"
        limits += "" if limits_broken(build, run.track, run.armed) else " only while disarmed"
    unproved = int(run.slewing.sum())
    limits += " outside slews" if unproved else ""
    if unguarded := run.unguarded:
        limits += f" ({'broken' if _first_break(build, unguarded, 'hard') else 'held'} unguarded)"
    parts = [limits, f"network drove {share}"]
    parts[-1] += "" if settled in ("", share) else f" ({settled} once settled)"
    if slews := [one.took_s for one in arrivals(run) if one.took_s != 0]:
        times = [took_s for took_s in slews if took_s is not None]
        whole = "arrived" if len(slews) == 1 else f"reached {len(times)} of {len(slews)} targets"
        within = "in" if len(times) == 1 else "in at most"
        parts.append(f"{whole} {within} {max(times):g} s" if times else "did not arrive")
    if not run.armed[-1]:
        why = _why_disarmed(run, len(run.periods) - 1)
        parts.append(f"{'never armed' if run.never_armed else 'ended disarmed'} ({why})")
    if unproved:
        parts.append(f"slewed {build.time_s(unproved):g} s unproved")
    for word, kind in (("trip", EventKind.GUARD_TRIPPED), ("disarm", EventKind.DISARMED)):
        if count := run.count(kind):
            parts.append(f"{count} {word}{'s' if count > 1 else ''}")
    parts += verdicts + timing
    if beyond := [one.assumption for one in left if one.assumption != "nominal"]:
        parts.append(f"outside the proof's assumptions ({', '.join(beyond)})")
    return ", ".join(parts)
