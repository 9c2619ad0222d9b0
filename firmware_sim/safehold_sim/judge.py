"""Compares a run with what its scenario expects. Each failure is a sentence."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from safehold_runtime.events import Driver, EventKind, Finding, WheelStatus, mode_name
from safehold_sim.run import Run
from safehold_sim.scenario import CANNOT_TELL
from safehold_sim.trial import Trial, state_names
from safehold_sim.world import Track, limits_of

_MOST_LISTED = 12


def failures(trial: Trial, run: Run, unguarded: Track | None) -> list[str]:
    if run.cut_short is not None:
        return [f"after {len(run.reports):,} steps, {run.cut_short}"]
    return [
        *_honesty(trial, run),
        *_limits(trial, run, unguarded),
        *_counts(trial, run),
        *_modes(trial, run),
        *_verdicts(trial, run),
        *_events(trial, run),
    ]


def count(run: Run, kind: EventKind) -> int:
    return sum(event.kind is kind for _, event in run.events())


def first_break(
    trial: Trial, track: Track, kind: Literal["hard", "fine"], during: ArrayLike = True
) -> str | None:
    """Where a limit is first broken in the periods `during`."""
    outside = track.outside(limits_of(trial.build.mission, kind)) & np.reshape(during, (-1, 1))
    for step, state in np.argwhere(outside)[:1]:
        return f"{state_names(trial.build)[state]} at {trial.build.time_s(step):g} s"
    return None


def _honesty(trial: Trial, run: Run) -> Iterator[str]:
    for report in run.reports:
        if report.armed and report.driver == Driver.DEFAULT:
            time_s = trial.build.time_s(report.step)
            yield f"the board claimed to be armed at {time_s:g} s, with no controller driving"
            return


def _limits(trial: Trial, run: Run, unguarded: Track | None) -> Iterator[str]:
    expect = trial.scenario.expect
    armed = [bool(one.armed) or expect.hard_limits != "hold while armed" for one in run.reports]
    driving = [one.driver == Driver.NETWORK for one in run.reports]
    found = {
        "the hard limits": (expect.hard_limits, first_break(trial, run.track, "hard", armed)),
        "the fine limits": (expect.fine_limits, first_break(trial, run.track, "fine", driving)),
    }
    if unguarded is not None:
        broken = first_break(trial, unguarded, "hard")
        found["unguarded, the hard limits"] = expect.unguarded_hard_limits, broken
    for subject, (expected, broken) in found.items():
        if expected == "break" and not broken:
            yield f"{subject} held, but were expected to break"
        elif expected not in (None, "break") and broken:
            yield f"{subject} were broken, first by {broken}"
    if expect.fine_limits and not any(driving):
        yield "the network never drove, so the fine limits were not tried"
    if not any(armed):
        yield "the board never armed, so the hard limits were not tried"


def _counts(trial: Trial, run: Run) -> Iterator[str]:
    expect = trial.scenario.expect
    for name, kind, ends in (
        ("trips", EventKind.GUARD_TRIPPED, expect.trips),
        ("disarms", EventKind.DISARMED, expect.disarms),
    ):
        if ends is not None and not ends[0] <= count(run, kind) <= ends[1]:
            wanted = " to ".join(map(str, dict.fromkeys(ends)))
            yield f"{name}: {count(run, kind)}, but expected {wanted}"


def _modes(trial: Trial, run: Run) -> Iterator[str]:
    expect = trial.scenario.expect
    seen = [mode_name(trial.build.plan, mode) for mode, _ in groupby(r.mode for r in run.reports)]
    remaining = iter(seen)
    if not all(mode in remaining for mode in expect.modes):
        yield f"the modes were {_listed(seen)}, but expected in turn {_listed(list(expect.modes))}"
    if expect.final_mode not in (None, seen[-1]):
        yield f"the final mode was {seen[-1]}, but expected {expect.final_mode}"


def verdicts(trial: Trial, run: Run) -> dict[str, list[str]]:
    wheels = trial.build.plan.wheels
    given: dict[str, list[str]] = {wheel.name: [] for wheel in wheels}
    for _, event in run.events():
        if event.kind is EventKind.WHEEL_VERDICT:
            label = WheelStatus.from_byte(event.value).label
            given[wheels[event.subject].name].append(label or CANNOT_TELL)
    return given


def _verdicts(trial: Trial, run: Run) -> Iterator[str]:
    given = verdicts(trial, run)
    for wheel, labels in trial.scenario.expect.verdicts.items():
        if given[wheel] != list(labels):
            found, wanted = _listed(given[wheel]), _listed(list(labels))
            yield f"the verdicts on {wheel} were {found}, but expected {wanted}"


def _events(trial: Trial, run: Run) -> Iterator[str]:
    events = run.events()
    for wanted in trial.scenario.expect.events:
        until_s = min(wanted.until_s, trial.scenario.duration_s)
        if not any(
            event.kind is EventKind[wanted.event.upper()]
            and (wanted.cause is None or event.causes & Finding[wanted.cause.upper()])
            and wanted.from_s <= trial.build.time_s(step) <= until_s
            for step, event in events
        ):
            cause = f" with the cause {wanted.cause}" if wanted.cause else ""
            yield f"no event {wanted.event}{cause} came from {wanted.from_s:g} to {until_s:g} s"


def _listed(words: list[str]) -> str:
    more = ", ..." if len(words) > _MOST_LISTED else ""
    return (", ".join(words[:_MOST_LISTED]) or "none") + more


def summary(trial: Trial, run: Run, unguarded: Track | None) -> str:
    if not run.reports:
        return ""
    share = sum(one.driver == Driver.NETWORK for one in run.reports) / len(run.reports)
    limits = "hard limits " + ("broken" if first_break(trial, run.track, "hard") else "held")
    if unguarded is not None:
        limits += f" ({'broken' if first_break(trial, unguarded, 'hard') else 'held'} unguarded)"
    parts = [limits, f"network drove {math.floor(100 * share)}%"]
    for word, kind in (("trip", EventKind.GUARD_TRIPPED), ("disarm", EventKind.DISARMED)):
        if times := count(run, kind):
            parts.append(f"{times} {word}{'s' if times > 1 else ''}")
    parts += (f"{wheel} {labels[-1]}" for wheel, labels in verdicts(trial, run).items() if labels)
    return ", ".join(parts)
