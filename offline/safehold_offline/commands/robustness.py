"""`safehold robustness`."""

from pathlib import Path
from typing import Any

import click

from safehold_offline.commands.options import FILE, scheduler_option, search_options
from safehold_offline.commands.telemetry import reading_options
from safehold_offline.model.telemetry import Reading
from safehold_offline.wheel.robustness.perturbations import PERTURBATIONS
from safehold_runtime import console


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
    out: Path,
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
    from safehold_offline.wheel.robustness.results import ALL, CAVEAT

    chosen = tuple(name for name in PERTURBATIONS if name in (perturbations or PERTURBATIONS))
    settings = sweep.Sweep(chosen, strengths, fresh, seed)
    with workers_for(jobs, scheduler, deadline) as workers:
        results = sweep.robustness(model, labels, out, workers, deadline, settings, reading)
    if isinstance(results, Unknown):
        text = f"unknown: {results.reason}. Run the same command again to resume."
        console.finish(as_json, results.word, text, {"reason": results.reason})
    study, rates, kept, regions = (
        results.study,
        results.rates(),
        results.end_to_end(),
        results.coverage(),
    )
    overall = {(row["perturbation"], row["strength"]): row for row in rates if row["class"] == ALL}
    sweep_table: list[tuple[str, ...]] = [
        ("perturbation", "strength", "proved", "detection proved", "label kept, at least")
    ]
    for row in kept:
        if row["label"] == ALL:
            proved = overall.get((row["perturbation"], row["strength"]), {})
            shares = proved.get("rate"), proved.get("detection_rate"), row["label_kept_lower_95"]
            sweep_table.append(
                (row["perturbation"], f"{row['strength']:g}", *map(_percent, shares))
            )
    region_table = [("region", "verdict", "covers", "published constraints alone", "")]
    region_table += [
        (row["class"], row["verdict"], _percent(row["coverage"]), _published(row), row["note"])
        for row in regions
    ]
    paragraphs = (
        f"{len(study.subjects):,} of {study.windows:,} windows are labelled correctly. Of those:",
        console.table(sweep_table),
        f"{CAVEAT}\nThe last column is sampled, at 95% confidence.",
        console.table(region_table),
        f"Tables by class, and plots, are in {out}",
    )
    fields = {"windows": study.windows, "correct": len(study.subjects), "note": CAVEAT}
    tables = {"rates": rates, "end_to_end": kept, "regions": regions}
    console.finish(as_json, "passed", "\n\n".join(paragraphs), fields | tables)


def _percent(share: float | None) -> str:
    """Rounded down, so that 100.0% means all."""
    return "-" if share is None else f"{int(1000 * share + 1e-9) / 10:.1f}%"


def _published(row: dict[str, Any]) -> str:
    if row["published_trimmed_to"] is None:
        return str(row["published_verdict"])
    trimmed = "" if row["published_trimmed_to"] == 1 else " once trimmed"
    return f"{_percent(row['published_proved_coverage'])}{trimmed}"
