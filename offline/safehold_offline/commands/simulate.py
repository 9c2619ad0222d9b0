"""`safehold simulate`."""

from pathlib import Path

import click

from safehold_offline.commands.options import seed_option
from safehold_runtime import console
from safehold_runtime.commands.options import FILE
from safehold_runtime.errors import InputError
from safehold_runtime.verdict import Word
from safehold_runtime.wheel import LABELS

_SAMPLES = range(100, 10_000_001)


@click.command()
@click.option("--out", type=FILE, required=True, metavar="DIR", help="A new or empty folder.")
@click.option(
    "--per-class",
    type=click.IntRange(1, 9999),
    default=40,
    show_default=True,
    metavar="N",
    help="Series of each label.",
)
@click.option(
    "--label",
    "labels",
    type=click.Choice(LABELS, case_sensitive=False),
    multiple=True,
    metavar="LABEL",
    help="Only this label (N, A1 … D3). May be repeated.",
)
@click.option("--period", default="1 s", show_default=True, metavar="TIME", help="Between samples.")
@click.option("--duration", default="8000 s", show_default=True, metavar="TIME", help="Of each.")
@seed_option
@console.json_option
def simulate(
    out: Path,
    per_class: int,
    labels: tuple[str, ...],
    period: str,
    duration: str,
    seed: int,
    as_json: bool,
) -> None:
    """Write labelled, simulated series of a reaction wheel's speed and friction."""
    from safehold_offline.wheel.export import write_series
    from safehold_offline.wheel.simulate import Fleet, simulate_all
    from safehold_offline.wheel.telemetry.units import Kind, quantity

    fleet = Fleet(
        period_s=quantity(period, Kind.TIME, "--period"),
        duration_s=quantity(duration, Kind.TIME, "--duration"),
    )
    if not _SAMPLES[0] <= fleet.duration_s / fleet.period_s <= _SAMPLES[-1]:
        problem = f"must be {_SAMPLES[0]} to {_SAMPLES[-1]:,} periods"
        raise InputError("--duration", problem, "Change it, or --period.")
    if fleet.duration_s > _SAMPLES[-1]:
        raise InputError("--duration", f"must be at most {_SAMPLES[-1]:,} s", "Shorten it.")
    chosen = tuple(dict.fromkeys(labels)) or LABELS
    series = (one.series for one in simulate_all(fleet, per_class, seed, chosen))
    table = write_series(out, series, fleet.period_s)
    count = per_class * len(chosen)
    text = f"Wrote {count:,} simulated series, listed in {table}"
    console.finish(as_json, Word.PASSED, text, {"labels": str(table), "series": count})
