"""A sweep's plots, as PNG files."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from safehold_offline.report.picture import picture
from safehold_offline.wheel.robustness.perturbations import PERTURBATIONS
from safehold_offline.wheel.robustness.results import ALL, CAVEAT, CLASS_NAMES, Row

_BY_URGENCY = ("#555555", "#1f6fb2", "#d98a00", "#b3261e")
_BLUE, _RED, _GREY = _BY_URGENCY[1], _BY_URGENCY[3], "#b8b8b8"


def plot_rates(
    rates: Sequence[Row], classes: Sequence[tuple[int, int, str]], column: str, title: str
) -> bytes:
    figure = Figure(figsize=(12, 7), layout="constrained")
    for axes, rows in _panels(figure, rates, "proved"):
        for stage, winner, name in classes:
            style = {
                "color": _BY_URGENCY[winner] if winner < len(_BY_URGENCY) else f"C{winner}",
                "linestyle": ("-", "--")[stage],
                "marker": "os"[stage],
            }
            _curve(axes, [row for row in rows if row["class"] == name], column, name, **style)
    return _finished(figure, title, CAVEAT)


def plot_end_to_end(table: Sequence[Row]) -> bytes:
    figure = Figure(figsize=(12, 7), layout="constrained")
    for axes, rows in _panels(figure, [row for row in table if row["label"] == ALL], "kept"):
        for what, colour in (("label", _BLUE), ("alarm", _RED)):
            _curve(axes, rows, f"{what}_kept", f"{what} kept", color=colour, marker="o")
            _curve(
                axes, rows, f"{what}_kept_lower_95", "95% lower bound", color=colour, linestyle=":"
            )
    note = "Sampled, not proved. The bounds are for these windows, and not for other wheels."
    return _finished(figure, "Fresh perturbations that keep the whole classifier's answer", note)


def plot_counterexamples(table: Sequence[Row], bin_mNm: float) -> bytes:
    """For each class, the counterexample in the narrowest envelope."""
    figure = Figure(figsize=(14, 7), layout="constrained")
    for axes, (_, _, name) in zip(figure.subplots(2, 4).flat, CLASS_NAMES, strict=True):
        rows = [row for row in table if row["class"] == name]
        if not rows:
            axes.set(title=f"{name}: no counterexample", xticks=[], yticks=[])
            continue
        row = min(rows, key=lambda row: (row["upper"] - row["lower"]).sum())
        edges = bin_mNm * np.arange(len(row["lower"]) + 1)
        axes.stairs(
            row["upper"], edges, baseline=row["lower"], fill=True, color=_GREY, label="envelope"
        )
        axes.stairs(row["unperturbed"], edges, color=_BLUE, label="unperturbed")
        axes.plot(
            edges[1:] - bin_mNm / 2, row["histogram"], ".", color=_RED, label="counterexample"
        )
        title = (
            f"{name} read as {row['rival']}\n{row['perturbation']}, strength {row['strength']:g}"
        )
        axes.set(title=title, xlabel="size of jump [mNm]", ylabel="share of jumps")
    return _finished(figure, "Counterexamples in their envelopes", CAVEAT)


def plot_coverage(table: Sequence[Row]) -> bytes:
    figure = Figure(figsize=(12, 4.5), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(table))
    for shift, column, colour, label in (
        (-0.2, "coverage", _BLUE, "with cuts, as flown"),
        (0.2, "published_proved_coverage", _GREY, "published constraints alone"),
    ):
        if column not in table[0]:
            continue
        shares = [row[column] or 0 for row in table]
        bars = axes.bar(places + shift, shares, 0.4, color=colour, label=label)
        axes.bar_label(
            bars, ["" if row[column] is None else f"{row[column]:.1%}" for row in table], fontsize=8
        )
    axes.set_xticks(places, [f"{row['class']}\nn = {row['windows']}" for row in table])
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    note = "Of the correctly labelled windows of each class."
    return _finished(figure, "Windows inside a proved region", note)


def _panels(figure: Figure, table: Sequence[Row], what: str) -> Iterator[tuple[Any, list[Row]]]:
    names = list(dict.fromkeys(row["perturbation"] for row in table))
    for place, name in enumerate(names, start=1):
        axes = figure.add_subplot(1 + (len(names) > 3), min(3, len(names)), place)
        axes.set(title=PERTURBATIONS[name].title, xscale="log", xlabel="strength", ylabel=what)
        axes.set_ylim(-0.03, 1.03)
        rows = [row for row in table if row["perturbation"] == name]
        narrow = rows[-1]["strength"] < 30 * rows[0]["strength"]
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if narrow else (1,)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda strength, _: f"{strength:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(alpha=0.3)
        yield axes, rows


def _curve(axes: Any, rows: Sequence[Row], column: str, label: str, **style: Any) -> None:
    if rows:
        points = ([row[key] for row in rows] for key in ("strength", column))
        axes.plot(*points, label=label, markersize=4, **style)


def _finished(figure: Figure, title: str, note: str) -> bytes:
    figure.suptitle(title)
    figure.supxlabel(note, fontsize=10)
    # There is no panel at all if no window's label came from a network.
    legends = [axes.get_legend_handles_labels() for axes in figure.axes]
    handles, labels = max(legends, key=lambda legend: len(legend[0]), default=([], []))
    if handles:
        figure.legend(handles, labels, loc="outside right center")
    return picture(figure)
