"""`safehold train`."""

from pathlib import Path

import click

from safehold_offline.commands.options import seed_option
from safehold_offline.commands.telemetry import reading_options
from safehold_offline.wheel.telemetry.options import Reading
from safehold_runtime import console
from safehold_runtime.commands.options import FILE
from safehold_runtime.verdict import Word


@click.command()
@click.argument("files", metavar="LABELS | --healthy FILE...", nargs=-1, required=True)
@click.option("--out", type=FILE, required=True, metavar="MODEL", help="The model's folder.")
@click.option("--healthy", is_flag=True, help="Inject simulated anomalies into these recordings.")
@click.option("--test", type=FILE, metavar="LABELS", help="Test on these, and hold nothing out.")
@click.option(
    "--hold-out",
    type=click.IntRange(1, 90),
    default=20,
    show_default=True,
    metavar="PERCENT",
    help="Of each class, for the test.",
)
@seed_option
@click.option("--period", metavar="TIME", help="Between the samples that the monitor takes.")
@click.option("--window", metavar="TIME", help="One verdict for this long, such as '2 h'.")
@click.option("--dead-band", metavar="SPEED", help="Skip slower samples, such as '80 rpm'.")
@click.option("--noise-floor", metavar="TORQUE", help="The least noise to assume.")
@click.option("--bin-width", metavar="TORQUE", help="Of the two histograms.")
@click.option("--dry-thresholds", metavar="LEVELS", help="A1 to A3, such as '4.3,4.8,5.4 mNm'.")
@click.option("--viscous-thresholds", metavar="LEVELS", help="B1 to B3, such as in mNm s/rad.")
@reading_options
@console.json_option
def train(
    files: tuple[str, ...],
    out: Path,
    healthy: bool,
    test: Path | None,
    hold_out: int,
    seed: int,
    reading: Reading,
    as_json: bool,
    **stated: str | None,
) -> None:
    """Train the wheel classifier from a table of file,label, or from healthy recordings.

    Each setting comes from the data unless an option states it, with its unit.
    """
    if healthy and test:
        raise click.UsageError("--healthy holds out its own test, so it takes no --test.")
    if not healthy and len(files) > 1:
        raise click.UsageError("Give one table of file,label, or --healthy and recordings.")

    from safehold_offline.wheel.stated import Stated
    from safehold_offline.wheel.train_files import (
        model_folder,
        save,
        train_on_healthy,
        train_on_labels,
    )
    from safehold_offline.wheel.train_summary import summary_fields, summary_text

    share = hold_out / 100
    with model_folder(out) as folder:
        if healthy:
            trained = train_on_healthy(files, reading, Stated(**stated), share, seed)
        else:
            trained = train_on_labels(Path(files[0]), reading, Stated(**stated), test, share, seed)
        save(trained, folder)
    text = f"{summary_text(trained)}\nThe model is in {out}"
    console.finish(as_json, Word.PASSED, text, {"model": str(out), **summary_fields(trained)})
