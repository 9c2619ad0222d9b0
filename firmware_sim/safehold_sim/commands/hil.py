"""`safehold hil`."""

from typing import TYPE_CHECKING, Any

import click

from safehold_offline.commands.options import scheduler_option
from safehold_runtime import console
from safehold_runtime.commands.options import FILE, baud_option, link_key_option, patience_option
from safehold_runtime.verdict import Word

if TYPE_CHECKING:
    from safehold_sim.results.outcome import Outcome

MAX_RUNS = 100_000
_MOST_FAILURES_SHOWN = 10

trust_option = click.option(
    "--trust", required=True, type=FILE, metavar="PUB", help="The key that signed the bundle."
)
update_option = click.option(
    "--update", type=FILE, metavar="DIR", help="The build that a scenario's [update] stages."
)


@click.command()
@click.argument("folder", type=FILE, metavar="DIR")
@click.argument("scenarios", type=FILE, nargs=-1, required=True, metavar="SCENARIO...")
@trust_option
@update_option
@click.option(
    "--board",
    default="python",
    metavar="python|cortex-m4|stm32f405|PORT",
    help="A simulated board to start, or a serial port or pyserial URL.  [default: python]",
)
@click.option("--keep", is_flag=True, help="Confirm the bundle at PORT if every run passes.")
@click.option(
    "--discard-staged", is_flag=True, help="Drop a staged or trial bundle that is in the way."
)
@click.option(
    "--plant",
    default="built-in",
    metavar="built-in|basilisk|FILE.py:NAME",
    help="What simulates the plant.  [default: built-in]",
)
@click.option(
    "--runs", type=click.IntRange(1, MAX_RUNS), metavar="N", help="A campaign: N runs of each."
)
@click.option("--run", type=click.IntRange(min=0), metavar="K", help="Only run K of a campaign.")
@click.option("--seed", type=click.IntRange(min=0), metavar="N", help="In place of the scenarios'.")
@click.option("--real-time", is_flag=True, help="Keep to the clock, and do not wait for the board.")
@click.option(
    "--deadline",
    "deadline_s",
    type=float,
    metavar="SECONDS",
    help="Real time, with answers due this long into a period.  [default: its end]",
)
@click.option("--out", type=FILE, metavar="DIR", help="For the results.  [default: DIR/runs]")
@click.option(
    "--jobs", type=click.IntRange(min=1), help="Runs side by side.  [default: one a core]"
)
@scheduler_option
@link_key_option
@baud_option
@patience_option
@console.json_option
def hil(runs: int | None, run: int | None, as_json: bool, **options: Any) -> None:
    """Fly scenarios: a certified bundle on a board, against a simulated plant."""
    if runs is not None and run is not None:
        raise click.UsageError("Give --runs or --run, not both.")

    from safehold_offline.model.verdict import Rejected
    from safehold_runtime.refusal import BundleRefused
    from safehold_sim.bench import fly_scenarios
    from safehold_sim.results.outcome import cautions, summary_fields, verdict_of

    numbers = [run] if run is not None else range(runs) if runs else None
    try:
        outcomes = fly_scenarios(runs=numbers, **options)
    except (BundleRefused, Rejected) as error:
        fields = {"reason": str(error), "scenarios": []}
        console.finish(as_json, Word.FAILED, f"Nothing was flown: {error}.", fields)
    lines = _campaign(outcomes) if runs else _singles(outcomes)
    passed = sum(not one.failures for one in outcomes)
    headline = f"{passed:,} of {len(outcomes):,} simulated runs passed"
    lines.append("; ".join([headline, *cautions(outcomes)]) + ".")
    text = "\n".join([*lines, f"Logs, plots and bench.html: {outcomes[0].log.parent}"])
    console.finish(as_json, verdict_of(outcomes), text, summary_fields(outcomes))


def _singles(outcomes: list["Outcome"]) -> list[str]:
    rows = [(one.name, one.verdict, f"{one.steps:,}", one.summary) for one in outcomes]
    return [
        console.table([("scenario", "verdict", "steps", "in simulation"), *rows]),
        *(
            f"{one.name} left {left.assumption!r} at {left.time_s:g} s: {left.detail}."
            for one in outcomes
            for left in one.assumptions_left
            if left.assumption != "nominal"
        ),
        *(f"{one.name} failed: {failure}." for one in outcomes for failure in one.failures),
    ]


def _campaign(outcomes: list["Outcome"]) -> list[str]:
    from safehold_sim.judging.judge import percent
    from safehold_sim.results.outcome import tallies

    head = ("scenario", "simulated runs", "failed", "broke a hard limit", "tripped", "disarmed")
    totals = tallies(outcomes)
    # A guard may slide along a cone's edge by design, where a share of the sky would say little.
    cones = any(one.least_clearance_deg is not None for one in totals)
    nearest = "least clearance" if cones else "least margin"
    rows: list[tuple[str, ...]] = [
        (*head, "outside assumptions", nearest, "least driven once settled")
    ]
    for one in totals:
        counts = one.runs, one.failed, one.hard_limits_broken, one.tripped, one.disarmed
        numbers = (f"{count:,}" for count in (*counts, one.outside_assumptions))
        clearance = "" if one.least_clearance_deg is None else f"{one.least_clearance_deg:.2f}°"
        margin = clearance if cones else percent(one.least_margin)
        rows.append((one.scenario, *numbers, margin, percent(one.least_settled_network_share)))
    lines, failed = [console.table(rows)], [one for one in outcomes if one.failures]
    for run in failed[:_MOST_FAILURES_SHOWN]:
        lines += [f"{run.name} failed: {'; '.join(run.failures)}.", f"  {run.rerun}"]
    if more := failed[_MOST_FAILURES_SHOWN:]:
        lines.append(f"{len(more):,} more failed.")
    return lines
