"""An audit's pictures: what was recorded, and how nearly it breaks each law."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from safehold_offline.audit.craft import DEGREES
from safehold_offline.audit.record import Array
from safehold_offline.audit.run import Audit
from safehold_offline.report.picture import picture

_BINS = 1500
_MOST_PANELS, _MOST_MARKS = 12, 200
_RED, _BLUE = "#b3261e", "#1a5c96"

Panel = tuple[str, Sequence[str], Array, Array]  # a title, the lines' names, times and values


def plot_balances(done: Audit) -> bytes | None:
    laws: dict[str, Array] = {}
    for trace in done.findings.traces:
        laws[trace.title] = np.fmax(laws.get(trace.title, trace.share), trace.share)
    if not laws:
        return None
    time_s, shown = done.findings.traces[0].time_s, list(laws.items())[:_MOST_PANELS]
    figure, panels = _figure(done, len(shown))
    for axes, (title, share) in zip(panels, shown, strict=True):
        share = share.clip(1e-2, 1e6)
        for part, colour in ((share <= 1, _BLUE), (share > 1, _RED)):
            axes.plot(time_s[part], share[part], ".", color=colour, markersize=3)
        axes.axhline(1, color=_RED, linewidth=1, linestyle="--")
        top = 2 * np.fmax.reduce(share, initial=1.5)
        axes.set(yscale="log", ylim=(8e-3, top), ylabel="misfit / allowed")
        axes.set_title(title, loc="left", fontsize=10, parse_math=False)
    return picture(figure)


def plot_record(done: Audit) -> bytes:
    """With the times of every failure shaded."""
    shown = _panels(done)[:_MOST_PANELS]
    figure, panels = _figure(done, len(shown))
    spans = [span for one in done.findings.assumptions for span in one.times[:_MOST_MARKS]]
    for axes, (title, names, time_s, values) in zip(panels, shown, strict=True):
        lines = axes.plot(*_thinned(time_s, values), linewidth=0.9)
        bars = [(start, end - start) for start, end in spans]
        axes.broken_barh(bars, (0, 1), color="#fbdedb", transform=axes.get_xaxis_transform())
        axes.set_title(title, loc="left", fontsize=10, parse_math=False)
        if len(names) > 1:
            labels = [f" {name[:16]}" for name in names]
            legend = axes.legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
            for text in legend.get_texts():
                text.set_parse_math(False)
    return picture(figure)


def _figure(done: Audit, count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(9.5, 0.4 + 1.7 * count), layout="constrained")
    panels = list(figure.subplots(count, sharex=True, squeeze=False)[:, 0])
    record = done.record
    label = f"seconds after {record.began}" if record.began else "time [s]"
    panels[-1].set(xlabel=label, xlim=(record.time_s[0], record.time_s[-1]))
    return figure, panels


def _panels(done: Audit) -> list[Panel]:
    record, sent = done.record, done.record.commands
    time_s, channels = record.time_s, record.channels
    if craft := done.plant.craft:
        found: list[Panel] = [
            ("Attitude", "wxyz", time_s, channels["attitude"].values),
            ("Rate [°/s]", "xyz", time_s, channels["rates"].values * DEGREES),
            ("Wheel speed [rad/s]", craft.names, time_s, channels["speeds"].values),
        ]
        if sent:
            found.append(("Motor torque [mNm]", craft.names, sent.time_s, sent.sent.values * 1e3))
        return found
    found = []
    tables = [("states", time_s, channels["states"])]
    for kind, times, channel in tables + ([("commands", sent.time_s, sent.sent)] if sent else []):
        pairs = [(loop, name) for loop in done.plant.loops for name in getattr(loop, kind)]
        for n, (loop, name) in enumerate(pairs):
            unit = f" [{loop.units[name]}]" if name in loop.units else ""
            found.append((f"{loop.name}.{name}{unit}", (), times, channel.values[:, [n]]))
    return found


def _thinned(time_s: Array, values: Array) -> tuple[Array, Array]:
    """Each stretch's least and greatest values, so that no spike is lost."""
    if len(time_s) <= 2 * _BINS:
        return time_s, values
    starts = np.linspace(0, len(time_s), _BINS, endpoint=False).astype(int)
    ends = np.stack([one.reduceat(values, starts) for one in (np.minimum, np.maximum)], axis=1)
    return np.repeat(time_s[starts], 2), ends.reshape(2 * _BINS, -1)
