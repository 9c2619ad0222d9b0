"""`bench.html`: what was flown, in the style of the certification's report."""

from collections.abc import Sequence

from safehold_offline.report.page import machine, render_page, versions
from safehold_runtime.verdict import Word
from safehold_sim.judging.phases import percent
from safehold_sim.results.outcome import Outcome, cautions, tallies
from safehold_sim.scenario.trial import Trial

_MOST_SHOWN = 40  # a plot is about 100 kB


def bench_page(
    trials: Sequence[Trial], outcomes: Sequence[Outcome], board: str, stopped: str | None
) -> bytes:
    """Failed runs come first. Of a campaign, only they are shown one by one."""
    build = trials[0].build
    notable = [one for one in outcomes if one.failures or one.plot]
    shown = sorted(notable, key=lambda one: not one.failures)[:_MOST_SHOWN]
    plants = ", ".join(sorted({trial.plant_name for trial in trials}))
    verdict = Word.FAILED if any(one.failures for one in outcomes) else Word.PASSED
    return render_page(
        "bench.html",
        name=build.plan.name,
        verdict="incomplete" if stopped else verdict,
        stopped=stopped,
        percent=percent,
        cautions=cautions(outcomes),
        slewed=any(one.slews for one in outcomes),
        totals=tallies(outcomes),
        shown=[(one, one.plot and one.plot.read_bytes()) for one in shown],
        descriptions={trial.path.stem: trial.scenario.description for trial in trials},
        hashes=[
            ("evidence", build.plan.evidence_sha256.hex()),
            ("bundle.bin", build.sha256.hex()),
        ],
        tools={
            "Board": board,
            "Simulated plant": plants,
            "Made by": f"{versions('safehold', 'numpy')}; {machine()}",
        },
    )
