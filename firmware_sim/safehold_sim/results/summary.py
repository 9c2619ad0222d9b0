"""The three files that sum a flight up: for programs, for CI and for people."""

import json
from collections.abc import Sequence
from pathlib import Path

from safehold_offline.report.junit import JUNIT, Case, junit_xml
from safehold_offline.report.output.files import write_files
from safehold_offline.report.page import machine, render_page, versions
from safehold_sim.judging.judge import percent
from safehold_sim.results.outcome import Outcome, cautions, summary_fields, tallies, verdict_of
from safehold_sim.scenario.trial import Trial

SUMMARY, PAGE = "summary.json", "bench.html"
SUMMARIES = (SUMMARY, JUNIT, PAGE)
SUMMARY_FORMAT = 1
_MOST_SHOWN = 40  # a plot is about 100 kB


def write_summaries(
    out: Path, trials: Sequence[Trial], outcomes: Sequence[Outcome], board: str, *, complete: bool
) -> None:
    """Unless the flight is `complete`, each file says so, and cannot be taken for a pass."""
    cases, stopped = list(map(_junit_case, outcomes)), None
    if not complete:
        stopped = f"The flight was stopped after {len(outcomes):,} of {len(trials):,} runs."
        cases.insert(0, Case("incomplete", "incomplete", stopped))
    heading = {"format": SUMMARY_FORMAT, "complete": complete, "planned_runs": len(trials)}
    summary = json.dumps(heading | summary_fields(outcomes)).encode()
    page = _page(trials, outcomes, board, stopped)
    write_files({out / SUMMARY: summary, out / JUNIT: junit_xml("hil", cases), out / PAGE: page})


def _junit_case(run: Outcome) -> Case:
    marks = (f"Left {x.assumption} at {x.time_s:g} s: {x.detail}" for x in run.assumptions_left)
    lines = f"Simulated: {run.summary}", *marks, f"Log: {run.log}", f"Rerun: {run.rerun}"
    return Case(run.scenario, run.name, "\n".join(run.failures) or None, output="\n".join(lines))


def _page(
    trials: Sequence[Trial], outcomes: Sequence[Outcome], board: str, stopped: str | None
) -> bytes:
    """Failed runs come first. Of a campaign, only they are shown one by one."""
    build = trials[0].build
    notable = [one for one in outcomes if one.failures or one.plot]
    shown = sorted(notable, key=lambda one: not one.failures)[:_MOST_SHOWN]
    return render_page(
        PAGE,
        name=build.plan.name,
        verdict="incomplete" if stopped else verdict_of(outcomes),
        stopped=stopped,
        controls=build.plan.controls,
        percent=percent,
        cautions=cautions(outcomes),
        slewed=any(one.slews for one in outcomes),
        limits=trials[0].truth and trials[0].truth.limits,
        totals=tallies(outcomes),
        shown=[(one, *(x and x.read_bytes() for x in (one.plot, one.sky))) for one in shown],
        descriptions={trial.path.stem: trial.scenario.description for trial in trials},
        hashes=[("evidence", build.plan.evidence_sha256.hex()), ("bundle.bin", build.sha256.hex())],
        tools={
            "Board": board,
            "Simulated plant": ", ".join(sorted({trial.plant_name for trial in trials})),
            "Made by": f"{versions('safehold', 'numpy')}; {machine()}",
        },
    )
