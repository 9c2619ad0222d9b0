"""`safehold classify` and `safehold friction`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from safehold_offline.commands.options import FILE
from safehold_offline.commands.telemetry import reading_options
from safehold_offline.model.telemetry import Reading
from safehold_runtime import console

if TYPE_CHECKING:
    from safehold_offline.wheel.analysis import Analysis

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
    from safehold_offline.wheel.survey import Outputs, survey

    loaded = Classifier(model)
    injected = loaded.injected
    found = survey(files, reading, partial(label, loaded), Outputs(plot, trend), labelled=True)
    lines = [_text(one, labelled=True) for one in found] + [INJECTED] * injected
    fields = {
        "simulated_labels": injected,
        "results": [_fields(one, labelled=True) for one in found],
    }
    console.finish(as_json, "passed", "\n".join(lines), fields)


@click.command()
@_files
@click.option("--window", metavar="TIME", help="Of each row of the trend, such as '2 h'.")
@click.option("--dead-band", metavar="SPEED", help="Skip slower samples, such as '80 rpm'.")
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
    from safehold_offline.read.units import Kind
    from safehold_offline.wheel.measure import measure
    from safehold_offline.wheel.stated import Stated
    from safehold_offline.wheel.survey import Outputs, survey

    stated = Stated(window=window, dead_band=dead_band)
    analyse = partial(
        measure,
        window_s=stated.amount("window", Kind.TIME),
        dead_band_rad_s=stated.amount("dead_band", Kind.SPEED),
    )
    # The fit does not depend on the unit of time, so that is asked for only where it matters.
    outputs, timed = Outputs(plot, trend), window is not None
    found = survey(files, reading, analyse, outputs, labelled=False, needs_clock=timed)
    text = "\n".join(_text(one, labelled=False) for one in found)
    results = [_fields(one, labelled=False) for one in found]
    console.finish(as_json, "passed", text, {"results": results})


def _text(analysis: "Analysis", *, labelled: bool) -> str:
    from safehold_offline.wheel.survey import headline

    answer = analysis.answer
    first = f"{click.format_filename(analysis.name)}: {headline(answer, labelled=labelled)}"
    if answer.label:
        first += " (certified)" if answer.certified else " (uncertified)"
    return "\n  ".join((first, answer.reason, *(f"note: {note}" for note in analysis.notes)))


def _fields(analysis: "Analysis", *, labelled: bool) -> dict[str, object]:
    answer, hidden = analysis.answer, () if labelled else ("label", "certified")
    windows = [
        {name: value for name, value in one.row().items() if name not in hidden}
        | {"pulses": one.features.pulses.tolist(), "steps": one.features.steps.tolist()}
        for one in analysis.windows
    ]
    return {
        "file": analysis.name,
        **{name: value for name, value in vars(answer).items() if name not in hidden},
        "notes": analysis.notes,
        "bin_mNm": float(analysis.settings.bin_mNm) if analysis.settings else None,
        "windows": windows,
    }
