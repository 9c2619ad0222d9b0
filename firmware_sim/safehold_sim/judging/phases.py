"""The phases of a run: slews, in which nothing is proved, and the time once settled."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from safehold_sim.flying.record import Run
from safehold_sim.scenario.trial import Trial

Flags = NDArray[np.bool_]  # one a period
SETTLING_PERIODS = 20


@dataclass(frozen=True)
class Slew:
    from_s: float  # the set-point changed
    until_s: float | None  # the board armed again; None if it never did


def slews(trial: Trial, run: Run) -> list[Slew]:
    """A change in the middle of a slew is part of it."""
    edges = np.flatnonzero(np.diff(slewing(trial, run), prepend=False, append=False)).tolist()
    time_s = trial.build.time_s
    return [
        Slew(time_s(first), time_s(end) if end < len(run.periods) else None)
        for first, end in zip(edges[0::2], edges[1::2], strict=True)
    ]


def slewing(trial: Trial, run: Run) -> Flags:
    flags, under_way = np.zeros(len(run.periods), bool), False
    for step, period in enumerate(run.periods if trial.aims else ()):
        flags[step] = under_way = (under_way or step in trial.aims) and not period.armed
    return flags


def network_shares(trial: Trial, run: Run) -> tuple[float | None, float | None]:
    """Of all periods, and of the settled ones. Which those are does not depend on the network."""
    driving, settled, armed_for = [], [], 0
    for step, period in enumerate(run.periods):
        armed_for = 0 if step in trial.aims else armed_for
        # Once begun, the count goes on through any trip or disarming.
        armed_for += bool(armed_for or period.armed)
        driving.append(period.network_drives)
        settled += driving[-1:] if armed_for > SETTLING_PERIODS else []
    return _share(driving), _share(settled)


def percent(share: float | None) -> str:
    """Rounded down, so that 100% is all of the time and a broken limit has no margin of 0%."""
    return "" if share is None else f"{math.floor(round(100 * max(share, -1e300), 9))}%"


def _share(flags: list[bool]) -> float | None:
    return sum(flags) / len(flags) if flags else None
