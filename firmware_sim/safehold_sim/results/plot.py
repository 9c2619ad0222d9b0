"""A run as a picture."""

import math
from collections.abc import Iterable, Sequence
from itertools import product

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from safehold_offline.report.picture import picture
from safehold_runtime.console import printable
from safehold_runtime.events import EventKind, WheelStatus, label_of, mode_name
from safehold_sim.flying.record import Run
from safehold_sim.flying.track import Array, limits_of
from safehold_sim.results.motion_plot import draw_motion, panel_count
from safehold_sim.results.style import STYLE
from safehold_sim.scenario.schema import CANNOT_TELL

_READINGS = ("friction [mNm]", "motor [mNm]", "motor [A]")
_MARKS = {
    EventKind.GUARD_TRIPPED: ("guard tripped", "tab:orange"),
    EventKind.DISARMED: ("disarmed", "tab:purple"),
}


def plot_run(run: Run, verdict: str) -> bytes:
    """A PNG file."""
    trial, plan = run.trial, run.trial.build.plan
    truth, motion = trial.truth, run.track.motion
    watched = [n for n, wheel in enumerate(plan.wheels) if wheel.model or not truth]
    rows = len(trial.start) + (panel_count(run, truth) if truth else plan.controls) + 1
    rows += 2 * len(watched) + len(plan.channels) + len(plan.classifiers)
    times = trial.build.time_s(1) * np.arange(len(run.periods), dtype=np.float64)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(10, (1.3 if truth else 1.6) * rows + 0.6), layout="constrained")
        panels = list(figure.subplots(rows, sharex=True))
        title = f"{trial.name}: {verdict} (simulated {trial.plant_name}, {plan.name})"
        figure.suptitle(printable(title))  # a file's name may hold bytes that are not text
        _states(panels, times, run)
        rest = iter(panels[len(trial.start) :])
        if truth and motion:
            draw_motion(rest, times, run, truth, motion)
        elif plan.controls:
            _actuators(next(rest), times, run)
        for index in watched:
            _wheel(next(rest), next(rest), times, run, index)
        for index in range(len(plan.channels)):
            _channel(next(rest), times, run, index)
        for index in range(len(plan.classifiers)):
            _classes(next(rest), times, run, index)
        _modes(panels[-1], times, run)
        _shade_slews(panels, run)
        for panel in panels:
            panel.grid(alpha=0.25)
            if panel.get_legend_handles_labels()[0]:
                panel.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        end_s = trial.build.time_s(trial.periods)
        panels[-1].set(xlabel="time [s]", xlim=(-0.01 * end_s, 1.01 * end_s))
        return picture(figure, dpi=100)


def _shade_slews(panels: Sequence[Axes], run: Run) -> None:
    end_s = run.trial.build.time_s(len(run.periods))
    for panel, (n, one) in product(panels, enumerate(run.slews)):
        label = "slew: not proved" if panel is panels[0] and not n else None
        panel.axvspan(one.from_s, one.until_s or end_s, color="0.85", zorder=0, label=label)


def _label(name: str, unit: str) -> str:
    return f"{name} [{unit}]" if unit else name


def _drawable(values: Iterable[float]) -> Array:
    """A run that diverges would overflow the axes' arithmetic."""
    return np.clip(np.fromiter(values, np.float64), -1e30, 1e30)


def _states(panels: Sequence[Axes], times: Array, run: Run) -> None:
    mission, track, unguarded = run.trial.build.mission, run.track, run.unguarded
    units = [state.unit for loop in mission.loops for state in loop.states]
    hard, fine = np.array(limits_of(mission, "hard")), np.array(limits_of(mission, "fine"))
    for index, (name, unit) in enumerate(zip(run.trial.build.state_names, units, strict=True)):
        panel = panels[index]
        panel.set_ylabel(_label(name, unit))
        panel.plot(times, _drawable(track.states[:, index]), label="guarded", zorder=3)
        for ends, label, colour in ((hard, "hard limits", "red"), (fine, "fine limits", "green")):
            if finite := [end for end in ends[:, index] if math.isfinite(end)]:
                panel.hlines(finite, 0, times[-1], f"tab:{colour}", "dashed", label=label)
        if unguarded is not None:
            low, high = panel.get_ylim()
            margin = (high - low) / 4
            panel.set_ylim(low - margin, high + margin)
            panel.plot(times, _drawable(unguarded.states[:, index]), "0.4", label="unguarded")


def _actuators(panel: Axes, times: Array, run: Run) -> None:
    panel.set_ylabel("commands")
    for index, signal in enumerate(run.trial.build.plan.actuators.signals):
        values = _drawable(run.track.actuators[:, index])
        panel.step(times, values, where="post", label=_label(signal.name, signal.unit))


def _wheel(speed: Axes, friction: Axes, times: Array, run: Run, index: int) -> None:
    ticks = [period.tick for period in run.periods]
    speed.set_ylabel(f"{run.trial.build.plan.wheels[index].name} [rad/s]")
    speed.plot(times, [t.wheel_speeds[index] if t.wheel_speeds else math.nan for t in ticks])
    friction.set_ylabel(_READINGS[run.trial.build.plan.wheels[index].reading])
    friction.plot(
        times, [t.wheel_frictions[index] if t.wheel_frictions else math.nan for t in ticks]
    )
    for period, event in run.events:
        if event.kind is EventKind.WHEEL_VERDICT and event.subject == index:
            label = WheelStatus.from_byte(event.value).label or CANNOT_TELL
            friction.axvline(times[period], color="black")
            place = friction.get_xaxis_transform()
            friction.text(times[period], 1.03, label, transform=place, ha="center")


def _channel(panel: Axes, times: Array, run: Run, index: int) -> None:
    channels, samples = run.trial.build.plan.channels, (one.tick.states for one in run.periods)
    panel.set_ylabel(channels[index].name)
    panel.plot(times, _drawable(x[index - len(channels)] if x else math.nan for x in samples))


def _classes(panel: Axes, times: Array, run: Run, index: int) -> None:
    plan = run.trial.build.plan
    one, position = plan.classifiers[index], len(plan.wheels) + index
    labels = [label_of(plan, position, x.wheels[position]) for x in run.reports.values()]
    shown = [label for label in (None, *one.classes) if label in labels]
    panel.step(times[list(run.reports)], list(map(shown.index, labels)), where="post")
    panel.set_yticks(range(len(shown)), [label or CANNOT_TELL for label in shown])
    panel.set(ylabel=one.name, ylim=(-0.5, len(shown) - 0.5))


def _modes(panel: Axes, times: Array, run: Run) -> None:
    plan = run.trial.build.plan
    modes = [report.mode for report in run.reports.values()]
    shown = sorted(set(modes))
    panel.step(times[list(run.reports)], np.searchsorted(shown, modes), where="post", linewidth=1.5)
    panel.set_yticks(range(len(shown)), [mode_name(plan, mode) for mode in shown])
    panel.set_ylim(-0.5, len(shown) - 0.5)
    for kind, (label, colour) in _MARKS.items():
        if moments := [times[n] for n in run.periods_with(kind)]:
            panel.vlines(moments, -0.5, len(shown) - 0.5, colour, label=label)
