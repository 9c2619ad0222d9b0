"""Runs one analysis over many recordings, and writes their plots and their trend."""

from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path

from safehold_offline.report.output.files import head, require_writable, write_files
from safehold_offline.report.picture import is_our_png
from safehold_offline.wheel.analysis import Analysis, Answer
from safehold_offline.wheel.recording import Recording, read_recording
from safehold_offline.wheel.survey_summary import trend_csv
from safehold_offline.wheel.telemetry.channels import NoTorqueError, paths_of
from safehold_offline.wheel.telemetry.options import Reading
from safehold_runtime.errors import InputError

_FORMS = (".png", ".svg", ".pdf")


def survey(
    names: Sequence[str],
    reading: Reading,
    analyse: Callable[[Recording], Analysis],
    plot: Path | None,
    trend: Path | None,
    *,
    labelled: bool,
    needs_clock: bool = True,
    period_s: float | None = None,
) -> list[Analysis]:
    """`plot` is an image for one recording, or else a folder. Nothing is written until the end."""
    inputs = [paths_of(name) for name in names]
    plots = _plot_paths(plot, inputs) if plot else []
    require_writable([*plots, trend], chain.from_iterable(inputs))
    analyses, files = [], {}
    for number, (name, paths) in enumerate(zip(names, inputs, strict=True)):
        try:
            recording = read_recording(paths, reading, needs_clock, name, period_s)
            analysis = analyse(recording)
        except NoTorqueError as error:
            reason = f"{error.problem}, so friction cannot be observed"
            recording, analysis = None, Analysis(name, Answer(reason), labelled=labelled)
        analyses.append(analysis)
        if plots:
            from safehold_offline.wheel.plot import draw  # matplotlib is slow to load

            files[plots[number]] = draw(analysis, recording, plots[number].suffix[1:].lower())
    if trend:
        files[trend] = trend_csv(analyses)
    write_files(files)
    return analyses


def _plot_paths(plot: Path, inputs: list[list[Path]]) -> list[Path]:
    if plot.suffix.lower() in _FORMS:
        if len(inputs) > 1:
            raise InputError(plot, "can show only one recording", "Give --plot a folder.")
        return [plot]
    stems = [paths[0].stem for paths in inputs]
    if len(set(stems)) < len(stems):
        stems = [f"{number}_{stem}" for number, stem in enumerate(stems, 1)]
    paths = [plot / f"{stem}.png" for stem in stems]
    for path in paths:  # the user chose the folder, and not these names
        if path.exists() and not is_our_png(head(path)):
            raise InputError(path, "was not drawn by safehold, and would be lost", "Move it.")
    return paths
