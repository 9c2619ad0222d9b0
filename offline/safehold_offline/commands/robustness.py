"""`safehold robustness`."""

from pathlib import Path

import click

from safehold_offline.commands.options import scheduler_option, search_options
from safehold_offline.commands.telemetry import reading_options
from safehold_offline.wheel.robustness.perturbations import PERTURBATIONS
from safehold_offline.wheel.telemetry.options import Reading
from safehold_runtime import console
from safehold_runtime.commands.options import FILE
from safehold_runtime.verdict import Word


@click.command()
@click.argument("model", type=FILE)
@click.argument("labels", type=FILE)
@click.option(
    "--out",
    type=FILE,
    required=True,
    metavar="DIR",
    help="For the tables and plots. A sweep that was interrupted there resumes.",
)
@click.option("--monitor", metavar="NAME", help="Sweep this classifier of the mission MODEL.")
@click.option(
    "--perturbation",
    "perturbations",
    type=click.Choice(list(PERTURBATIONS), case_sensitive=False),
    multiple=True,
    help="Only this one. May be repeated.",
)
@click.option(
    "--strengths",
    type=click.IntRange(2, 50),
    default=5,
    show_default=True,
    metavar="N",
    help="Of each perturbation.",
)
@click.option(
    "--fresh",
    type=click.IntRange(1, 10_000),
    default=5,
    show_default=True,
    metavar="N",
    help="Perturbations of each window at each strength, for the end-to-end bound.",
)
@reading_options
@search_options(default_timeout_s=7200)
@scheduler_option
@console.json_option
def robustness(
    model: Path,
    labels: Path,
    *,
    out: Path,
    monitor: str | None,
    perturbations: tuple[str, ...],
    strengths: int,
    fresh: int,
    reading: Reading,
    timeout_s: float,
    seed: int,
    jobs: int | None,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Measure how a wheel model's labels stand up to perturbed telemetry, and find its regions."""
    from safehold_offline.jobs import Deadline, workers_for

    deadline = Deadline.after(timeout_s)

    from safehold_offline.model.verdict import Unknown
    from safehold_offline.wheel.robustness import sweep
    from safehold_offline.wheel.robustness.report import as_fields, as_text

    chosen = tuple(name for name in PERTURBATIONS if name in (perturbations or PERTURBATIONS))
    settings = sweep.Sweep(chosen, strengths, fresh, seed)
    with workers_for(jobs, scheduler, deadline) as workers:
        results = sweep.robustness(
            model, labels, out, workers, deadline, settings, reading, monitor
        )
    if isinstance(results, Unknown):
        text = f"unknown: {results.reason}. Run the same command again to resume."
        console.finish(as_json, results.word, text, {"reason": results.reason})
    text = f"{as_text(results)}\n\nTables by class, and plots, are in {out}"
    console.finish(as_json, Word.PASSED, text, as_fields(results))
