"""What came of each run, and of a campaign, for people and for CI."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import groupby
from pathlib import Path
from xml.etree import ElementTree

from safehold_sim.assumptions import Departure
from safehold_sim.pace import Timing

_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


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
    trips: int = 0
    disarms: int = 0
    wheel_verdicts: dict[str, list[str]] = field(default_factory=dict)
    assumptions_left: tuple[Departure, ...] = ()
    timing: Timing | None = None

    @property
    def verdict(self) -> str:
        return "failed" if self.failures else "passed"

    @property
    def outside_assumptions(self) -> bool:
        """Of the Hard guarantee."""
        return any(one.assumption != "nominal" for one in self.assumptions_left)

    def as_json(self) -> dict[str, object]:
        return (
            {"name": self.name, "verdict": self.verdict}
            | asdict(self)
            | {
                "outside_assumptions": self.outside_assumptions,
                "log": str(self.log),
                "plot": self.plot and str(self.plot),
            }
        )


@dataclass(frozen=True)
class Tally:
    """Of one scenario's runs. From `failed` to `outside_assumptions`, each counts runs."""

    scenario: str
    runs: int
    failed: int
    hard_limits_broken: int
    tripped: int
    disarmed: int
    outside_assumptions: int
    least_margin: float | None


def by_scenario(outcomes: Sequence[Outcome]) -> dict[str, list[Outcome]]:
    return {name: list(runs) for name, runs in groupby(outcomes, lambda one: one.scenario)}


def tallies(outcomes: Sequence[Outcome]) -> list[Tally]:
    return [
        Tally(
            name,
            len(runs),
            sum(bool(one.failures) for one in runs),
            sum(one.hard_limits_broken for one in runs),
            sum(one.trips > 0 for one in runs),
            sum(one.disarms > 0 for one in runs),
            sum(one.outside_assumptions for one in runs),
            min((x.least_margin for x in runs if x.least_margin is not None), default=None),
        )
        for name, runs in by_scenario(outcomes).items()
    ]


def summary_fields(outcomes: Sequence[Outcome]) -> dict[str, object]:
    return {
        "totals": [asdict(one) for one in tallies(outcomes)],
        "scenarios": [one.as_json() for one in outcomes],
    }


def junit_xml(outcomes: Sequence[Outcome]) -> bytes:
    """A suite for each scenario, and a case for each run."""
    root = ElementTree.Element("testsuites", _counts(outcomes), name="safehold hil")
    for scenario, runs in by_scenario(outcomes).items():
        suite = ElementTree.SubElement(root, "testsuite", _counts(runs), name=scenario)
        for one in runs:
            case = ElementTree.SubElement(suite, "testcase", classname=scenario, name=one.name)
            if one.failures:
                failure = ElementTree.SubElement(case, "failure", message=one.failures[0])
                failure.text = "\n".join(one.failures)
            marks = (
                f"Left {x.assumption} at {x.time_s:g} s: {x.detail}" for x in one.assumptions_left
            )
            lines = [f"Simulated: {one.summary}", *marks, f"Log: {one.log}", f"Rerun: {one.rerun}"]
            ElementTree.SubElement(case, "system-out").text = "\n".join(lines)
    ElementTree.indent(root)
    text = _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'.encode()


def _counts(outcomes: Sequence[Outcome]) -> dict[str, str]:
    failed = sum(bool(one.failures) for one in outcomes)
    return {"tests": str(len(outcomes)), "failures": str(failed), "errors": "0"}
