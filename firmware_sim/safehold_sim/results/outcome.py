"""What came of each run, and of a campaign, for people and for CI."""

import json
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby
from pathlib import Path

from pydantic import TypeAdapter

from safehold_runtime.verdict import Word
from safehold_sim.flying.pace import Timing
from safehold_sim.flying.record import Slew
from safehold_sim.judging.arrivals import Arrival
from safehold_sim.judging.assumptions import Departure


@dataclass(frozen=True)
class Outcome:
    name: str
    scenario: str
    run: int | None  # its number in a campaign
    drawn: dict[str, object]
    rerun: str  # a shell command
    log: Path
    failures: tuple[str, ...] = ()
    plot: Path | None = None
    steps: int = 0
    digest: str | None = None
    summary: str = ""  # of what happened, in a few words
    finished: bool = False
    hard_limits_broken: bool = False
    least_margin: float | None = None
    network_share: float | None = None
    settled_network_share: float | None = None
    slews: tuple[Slew, ...] = ()
    trips: int = 0
    disarms: int = 0
    never_armed: bool = False
    wheel_verdicts: dict[str, list[str]] = field(default_factory=dict)
    assumptions_left: tuple[Departure, ...] = ()
    timing: Timing | None = None
    limits_broken: tuple[str, ...] = ()
    unguarded_limits_broken: tuple[str, ...] = ()
    # Of a described spacecraft.
    extremes: dict[str, float] = field(default_factory=dict)
    arrivals: tuple[Arrival, ...] = ()
    sky: Path | None = None

    @property
    def verdict(self) -> Word:
        return verdict_of([self])

    @property
    def outside_assumptions(self) -> bool:
        """Of the Hard guarantee."""
        return any(one.assumption != "nominal" for one in self.assumptions_left)

    def as_json(self) -> dict[str, object]:
        paths = {"log": self.log, "plot": self.plot, "sky": self.sky}
        files = {key: path and str(path) for key, path in paths.items()}
        fields = asdict(self) | files | {"outside_assumptions": self.outside_assumptions}
        return {"name": self.name, "verdict": self.verdict} | fields


def verdict_of(outcomes: Iterable[Outcome]) -> Word:
    return Word.FAILED if any(one.failures for one in outcomes) else Word.PASSED


def logged_outcome(log: Path) -> Outcome | None:
    """What a log's last line says. None if its run never came to an end."""
    try:
        with log.open("rb") as file:
            (last,) = deque(file, maxlen=1)
        outcome = TypeAdapter(Outcome).validate_python(json.loads(last)["result"])
    except (OSError, ValueError, KeyError):
        return None
    # The pictures are drawn after the log is closed.
    plot, sky = (path if path and path.exists() else None for path in (outcome.plot, outcome.sky))
    return replace(outcome, plot=plot, sky=sky)


@dataclass(frozen=True)
class Tally:
    """Of one scenario's runs. From `failed` to `outside_assumptions`, each counts runs."""

    scenario: str
    runs: int
    failed: int
    hard_limits_broken: int
    tripped: int
    disarmed: int
    never_armed: int
    outside_assumptions: int
    least_margin: float | None
    least_network_share: float | None
    least_settled_network_share: float | None
    # Of a described spacecraft.
    least_clearance_deg: float | None
    top_rate_deg_s: float | None
    top_wheel_speed_rad_s: float | None
    longest_arrival_s: float | None
    targets_missed: int


def tallies(outcomes: Sequence[Outcome]) -> list[Tally]:
    by_scenario = {name: list(runs) for name, runs in groupby(outcomes, lambda one: one.scenario)}
    return [
        Tally(
            name,
            len(runs),
            sum(bool(one.failures) for one in runs),
            sum(one.hard_limits_broken for one in runs),
            sum(one.trips > 0 for one in runs),
            sum(one.disarms > 0 for one in runs),
            sum(one.never_armed for one in runs),
            sum(one.outside_assumptions for one in runs),
            _least(one.least_margin for one in runs),
            _least(one.network_share for one in runs),
            _least(one.settled_network_share for one in runs),
            _least(
                x for one in runs for k, x in one.extremes.items() if k.endswith(".clearance_deg")
            ),
            _most(one.extremes.get("rate_deg_s") for one in runs),
            _most(one.extremes.get("wheel_speed_rad_s") for one in runs),
            _most(arrival.took_s for one in runs for arrival in one.arrivals),
            sum(arrival.took_s is None for one in runs for arrival in one.arrivals),
        )
        for name, runs in by_scenario.items()
    ]


def _least(values: Iterable[float | None]) -> float | None:
    return min((value for value in values if value is not None), default=None)


def _most(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def cautions(outcomes: Sequence[Outcome]) -> list[str]:
    """What stands beside the verdict: such runs can pass, and yet not try the certificate."""
    counts = {
        "left the proof's assumptions": sum(one.outside_assumptions for one in outcomes),
        "never armed": sum(one.never_armed for one in outcomes),
    }
    return [f"{n:,} of {len(outcomes):,} {what}" for what, n in counts.items() if n]


def summary_fields(outcomes: Sequence[Outcome]) -> dict[str, object]:
    return {
        "totals": [asdict(one) for one in tallies(outcomes)],
        "scenarios": [one.as_json() for one in outcomes],
    }
