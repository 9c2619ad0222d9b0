"""`safehold classify` and `safehold friction`."""

from functools import partial
from pathlib import Path

import click

from safehold_offline.commands.telemetry import reading_options
from safehold_offline.wheel.telemetry.options import Reading
from safehold_runtime import console
from safehold_runtime.commands.options import FILE
from safehold_runtime.verdict import Word

_files = click.argument("files", metavar="FILE...", nargs=-1, required=True)
_plot = click.option(
    "--plot", type=FILE, metavar="PATH", help="A .png, .svg or .pdf, or a folder for several."
)
_trend = click.option("--trend", type=FILE, metavar="CSV", help="Write each window's friction.")


@click.command()
@click.argument("model", type=FILE)
@_files
@_plot
@_trend
@reading_options
@console.json_option
def classify(
    model: Path,
    files: tuple[str, ...],
    plot: Path | None,
    trend: Path | None,
    reading: Reading,
    as_json: bool,
) -> None:
    """Label recordings of a wheel: N (healthy), or anomaly A to D at urgency 1 to 3.

    MODEL is the --out folder of train. Join the files of one recording with +, as in
    speed.csv+friction.csv.
    """
    from safehold_offline.wheel.classify import INJECTED, Classifier
    from safehold_offline.wheel.classify import classify as label
    from safehold_offline.wheel.survey import survey
    from safehold_offline.wheel.survey_summary import as_fields, as_text

    loaded = Classifier(model)
    analyse, period_s = partial(label, loaded), loaded.model.period_s
    found = survey(files, reading, analyse, plot, trend, labelled=True, period_s=period_s)
    lines = [*map(as_text, found), *[INJECTED] * loaded.injected]
    fields = {"simulated_labels": loaded.injected, "results": list(map(as_fields, found))}
    console.finish(as_json, Word.PASSED, "\n".join(lines), fields)


@click.command()
@_files
@click.option("--window", metavar="TIME", help="Of each row of the trend, such as '2 h'.")
@click.option("--dead-band", metavar="SPEED", help="Skip slower samples, such as '80 rpm'.")
@click.option(
    "--steady-state", is_flag=True, help="Each row is at a constant speed, as on a bench."
)
@_plot
@_trend
@reading_options
@console.json_option
def friction(
    files: tuple[str, ...],
    window: str | None,
    dead_band: str | None,
    plot: Path | None,
    trend: Path | None,
    reading: Reading,
    as_json: bool,
) -> None:
    """Estimate a wheel's dry and viscous friction from recordings, with no trained model.

    Join the files of one recording with +, as in speed.csv+friction.csv.
    """
    from safehold_offline.wheel.measure import measure
    from safehold_offline.wheel.stated import Stated
    from safehold_offline.wheel.survey import survey
    from safehold_offline.wheel.survey_summary import as_fields, as_text
    from safehold_offline.wheel.telemetry.units import Kind

    stated = Stated(window=window, dead_band=dead_band)
    analyse = partial(
        measure,
        window_s=stated.amount("window", Kind.TIME),
        dead_band_rad_s=stated.amount("dead_band", Kind.SPEED),
    )
    # The fit does not depend on the unit of time, so that is asked for only where it matters.
    timed = window is not None
    if timed and reading.steady_state:
        raise click.UsageError("--steady-state has no trend, so it takes no --window.")
    found = survey(files, reading, analyse, plot, trend, labelled=False, needs_clock=timed)
    text = "\n".join(map(as_text, found))
    console.finish(as_json, Word.PASSED, text, {"results": list(map(as_fields, found))})
