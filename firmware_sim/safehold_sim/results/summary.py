"""The three files that sum a flight up: for programs, for CI and for people."""

import json
from collections.abc import Sequence
from pathlib import Path

from safehold_offline.report.junit import JUNIT, Case, junit_xml
from safehold_offline.report.output.files import uninterrupted
from safehold_runtime.files import write_whole
from safehold_sim.results.outcome import Outcome, summary_fields
from safehold_sim.results.page import bench_page
from safehold_sim.scenario.trial import Trial

SUMMARY, PAGE = "summary.json", "bench.html"
SUMMARIES = (SUMMARY, JUNIT, PAGE)
SUMMARY_FORMAT = 1


def write_summaries(
    out: Path, trials: Sequence[Trial], outcomes: Sequence[Outcome], board: str, *, complete: bool
) -> None:
    """Unless the flight is `complete`, each file says so, and cannot be taken for a pass."""
    cases, stopped = list(map(_junit_case, outcomes)), None
    if not complete:
        stopped = f"The flight was stopped after {len(outcomes):,} of {len(trials):,} runs."
        cases.insert(0, Case("incomplete", "incomplete", stopped))
    heading = {"format": SUMMARY_FORMAT, "complete": complete, "planned_runs": len(trials)}
    files = {
        SUMMARY: json.dumps(heading | summary_fields(outcomes)).encode(),
        JUNIT: junit_xml("hil", cases),
        PAGE: bench_page(trials, outcomes, board, stopped),
    }
    with uninterrupted():
        for name, data in files.items():
            write_whole(out / name, data)


def _junit_case(outcome: Outcome) -> Case:
    marks = (f"Left {x.assumption} at {x.time_s:g} s: {x.detail}" for x in outcome.assumptions_left)
    lines = [
        f"Simulated: {outcome.summary}",
        *marks,
        f"Log: {outcome.log}",
        f"Rerun: {outcome.rerun}",
    ]
    problem = "\n".join(outcome.failures) or None
    return Case(outcome.scenario, outcome.name, problem, output="\n".join(lines))
