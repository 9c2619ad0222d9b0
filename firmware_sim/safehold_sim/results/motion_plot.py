"""The panels of a described spacecraft's plot."""

import math
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from safehold_sim.flying.motion import Array, Motion
from safehold_sim.flying.record import Run
from safehold_sim.results.style import UNGUARDED, drivers
from safehold_sim.scenario.truth import Truth

_LINEAR_DEG = 1  # beyond which angles are drawn by their logarithm


def panel_count(run: Run, truth: Truth) -> int:
    return len(truth.described.cones) + 4 + (not run.trial.build.plan.loops)


def draw_motion(
    panels: Iterator[Axes], times: Array, run: Run, truth: Truth, motion: Motion
) -> None:
    alone, limits = run.unguarded.motion if run.unguarded else None, truth.limits

    def draw(label: str, values: Array, unguarded: Array | None, *ends: float) -> Axes:
        panel = next(panels)
        panel.set_ylabel(label)
        panel.plot(times, _drawable(values), "black", label="guarded", zorder=3)
        _limits(panel, times, np.array(ends))
        if unguarded is not None:
            panel.plot(times, _drawable(unguarded), "--", color=UNGUARDED, label="unguarded")
        return panel

    errors = motion.errors_deg[:-1], alone.errors_deg[:-1] if alone else None
    first = draw("from the target [°]", *errors)
    first.set_ylim(bottom=0)
    for label, colour, during in drivers(run):
        place = first.get_xaxis_transform()
        edges = np.append(times, times[-1] + run.trial.build.time_s(1))
        first.stairs(
            during, edges, fill=True, color=colour, alpha=0.2, transform=place, label=label
        )
    for n, cone in enumerate(truth.described.cones):
        unguarded = alone.clearances_deg[:, n] if alone else None
        panel = draw(f"{cone.name}\nclearance [°]", motion.clearances_deg[:, n], unguarded, 0)
        panel.set_yscale("symlog", linthresh=_LINEAR_DEG)
        panel.yaxis.set_major_formatter("{x:g}")
        panel.set_ylim(min(panel.dataLim.ymin * 1.5, -0.4), max(panel.dataLim.ymax * 1.5, 1))
    draw("rate [°/s]", motion.rate_deg_s, alone.rate_deg_s if alone else None, limits.rate_deg_s)
    for label, values, ends in (
        ("wheels [rad/s]", run.track.speeds[:-1], limits.speeds_rad_s),
        ("motors [mNm]", run.track.actuators, limits.torques_mNm),
    ):
        panel = next(panels)
        panel.set_ylabel(label)
        for wheel, column in zip(truth.described.wheels, values.T, strict=True):
            panel.plot(times, _drawable(column), label=wheel.name)
        _limits(panel, times, np.unique([-ends, ends]))
    if not run.trial.build.plan.loops:
        panel = next(panels)
        left_s = [one.report.outer[0] if one.report else math.nan for one in run.periods]
        panel.plot(times, _drawable(np.array(left_s)), "black")
        panel.set(
            ylabel="momentum budget\nleft [s]", ylim=(0, 1.1 * max(1, *np.nan_to_num(left_s)))
        )


def _limits(panel: Axes, times: Array, ends: Array) -> None:
    if len(ends):
        panel.hlines(ends, 0, times[-1], "tab:red", "dashed", label="limit")


def _drawable(values: Array) -> Array:
    """A run that diverges would overflow the axes' arithmetic."""
    return np.clip(values, -1e30, 1e30)
