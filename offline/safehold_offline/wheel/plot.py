"""Draws a recording: one window's speed, friction, changepoints and histograms, and its trend."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from safehold_offline.model.obligation import Reals
from safehold_offline.report.picture import picture
from safehold_offline.wheel.analysis import Analysis, Stretch, counts_of, shortest
from safehold_offline.wheel.recording import Recording
from safehold_offline.wheel.survey_summary import headline
from safehold_runtime.console import printable
from safehold_runtime.friction import BINS, Settings

_POINTS = 4000
_DATA, _JUMP, _CUT, _LIMIT = "#1f6fb2", "#b3261e", "#999999", "#b36b00"


def draw(analysis: Analysis, recording: Recording | None, form: str) -> bytes:
    """`form` is png, svg or pdf."""
    rows = [["speed"] * 2, ["friction"] * 2, ["dry"] * 2, ["pulses", "steps"]]
    rows += [["dry trend", "viscous trend"]] * (len(analysis.windows) > 1)
    figure = Figure(figsize=(11, 2.1 * len(rows) + 1), layout="constrained")
    title = textwrap.fill(printable(f"{headline(analysis)}: {analysis.answer.reason}"), 125)
    name = printable(analysis.name)[-110:]
    figure.suptitle(f"{name}\n{title}", fontsize=10, parse_math=False)
    if recording is not None and len(recording.time_s):
        axes = figure.subplot_mosaic(rows)  # type: ignore[arg-type]
        _series(axes, analysis, recording)
        if analysis.shown and analysis.settings:
            _histograms(axes, analysis.shown, analysis.settings)
        if len(analysis.windows) > 1:
            _trends(axes, analysis, recording)
    return picture(figure, form)


def _series(axes: Any, analysis: Analysis, recording: Recording) -> None:
    shown, settings = analysis.shown, analysis.settings
    start_s, end_s = recording.time_s[0], np.inf
    if shown and settings:
        start_s = shown.start_s
        end_s = start_s + shortest(settings.period_s) * int(settings.window_samples)
    rows = slice(*np.searchsorted(recording.time_s, (start_s, end_s)))
    time = recording.time_s[rows] - start_s
    speed, friction = (
        x[rows].astype(float) for x in (recording.speed_rad_s, recording.friction_mNm)
    )
    _dots(axes["speed"], time, speed, "speed, rad/s")
    _dots(axes["friction"], time, friction, "friction, mNm")
    dry = axes["dry"]
    dry.set_xlabel(_since(recording, start_s))
    for one in (axes["friction"], dry):
        one.sharex(axes["speed"])
    if not (shown and settings):
        return
    turning = np.abs(speed) > settings.dead_band_rad_s
    viscous = shown.answer.viscous_mNm_s_per_rad
    rest = friction * np.sign(speed) - (viscous or 0.0) * np.abs(speed)
    _dots(dry, time[turning], rest[turning], "|friction|, mNm" if viscous is None else "dry, mNm")
    counted = shown.jumps_mNm != 0
    for cuts, colour, label in (
        (shown.cuts_s[~counted], _CUT, "other changepoint"),
        (shown.cuts_s[counted], _JUMP, "changepoint counted as a jump"),
    ):
        full_height = dry.get_xaxis_transform()
        dry.vlines(cuts, 0, 1, transform=full_height, color=colour, lw=0.6, zorder=0, label=label)
    dry.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=2, frameon=False, fontsize=8)


def _since(recording: Recording, start_s: float) -> str:
    unit = "time" if recording.clock == "unstated" else "seconds"
    return f"{unit} since {recording.stamp(start_s)}"


def _dots(axes: Any, time: Reals, values: Reals, label: str) -> None:
    """Of a long series, each block's least and greatest, so that no spike is lost."""
    if (size := len(time) // _POINTS) > 2:
        blocks = values[: len(values) // size * size].reshape(-1, size)
        starts = np.arange(len(blocks)) * size
        rows = np.concatenate((starts + blocks.argmin(axis=1), starts + blocks.argmax(axis=1)))
        time, values = time[rows], values[rows]
    axes.plot(time, values, ".", ms=1.5 if len(time) > 500 else 4, color=_DATA, rasterized=True)
    axes.set_ylabel(label)


def _histograms(axes: Any, shown: Stretch, settings: Settings) -> None:
    width, features = float(settings.bin_mNm), shown.features
    for name, title in (("pulses", "C: rises that soon fell back"), ("steps", "D: lasting steps")):
        counts = counts_of(settings, features, getattr(features, name))
        axes[name].bar(np.arange(BINS) * width, counts, 0.92 * width, align="edge", color=_DATA)
        axes[name].set(xlabel="size, mNm (the last bin is open)", ylabel="count")
        axes[name].set_title(f"Histogram {title}", fontsize=10)
        axes[name].set_ylim(0, max(1, counts.max()) * 1.1)
        axes[name].yaxis.get_major_locator().set_params(integer=True)


def _trends(axes: Any, analysis: Analysis, recording: Recording) -> None:
    windows, settings = analysis.windows, analysis.settings
    time = np.array([one.start_s - windows[0].start_s for one in windows])
    colours = [_DATA if one.answer.label in (None, "N") else _JUMP for one in windows]
    for name, field, unit, limit in (
        ("dry", "dry_mNm", "mNm", "a1_mNm"),
        ("viscous", "viscous_mNm_s_per_rad", "mNm s/rad", "b1_mNm_s_rad"),
    ):
        panel = axes[f"{name} trend"]
        values = np.array([getattr(one.answer, field) for one in windows], float)
        panel.scatter(time, values, s=12, c=colours)
        panel.set(xlabel=_since(recording, windows[0].start_s), ylabel=f"{name}, {unit}")
        title = "Each window"
        if analysis.answer.label:
            panel.axhline(getattr(settings, limit), color=_LIMIT, lw=0.8, ls="--")
            title += "; anomalies in red, urgency 1 dashed"
        panel.set_title(title, fontsize=10)
