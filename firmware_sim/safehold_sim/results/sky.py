"""Each boresight's path on the sky, with its cone.

Each map is centred on the cone's direction, and moves with it. A point's distance from the middle
is its true angle from that direction, so the cone is a circle and clearances can be read off.
"""

import math

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from safehold_offline.model.spacecraft import Cone
from safehold_offline.report.picture import picture
from safehold_runtime.console import printable
from safehold_sim.flying.motion import ATTITUDE, TARGET, Array, Motion
from safehold_sim.flying.record import Run
from safehold_sim.judging.arrivals import arrivals
from safehold_sim.results.style import STYLE, UNGUARDED, drivers
from safehold_sim.rotations import between_deg, conjugate, cross, rotated, turns, unit
from safehold_sim.scenario.limits import boresight, direction_of
from safehold_sim.scenario.truth import Truth

_COLUMNS = 2
_FORBIDDEN = "#f6d5d2"


def plot_sky(run: Run, truth: Truth, motion: Motion) -> bytes:
    """A PNG file. The spacecraft has a cone."""
    cones = truth.described.cones
    rows, columns = math.ceil(len(cones) / _COLUMNS), min(len(cones), _COLUMNS)
    with matplotlib.rc_context(STYLE), np.errstate(all="ignore"):
        figure = Figure(figsize=(4.3 * columns + 1.8, 4.7 * rows), layout="constrained")
        for index, cone in enumerate(cones):
            panel = figure.add_subplot(rows, columns, index + 1)
            _draw(panel, _Map(cone, truth, run.trial.build.time_s(1)), run, motion)
            panel.set_title(_title(run, motion, cone, index), fontsize=9)
        labelled = [zip(*one.get_legend_handles_labels(), strict=True) for one in figure.axes]
        keys = {label: handle for pairs in labelled for handle, label in pairs}
        figure.legend(keys.values(), keys, loc="outside right center", frameon=False)
        return picture(figure, dpi=100)


class _Map:
    def __init__(self, cone: Cone, truth: Truth, period_s: float) -> None:
        self.cone, self._period_s = cone, period_s
        named = truth.courses.get(cone.direction) if isinstance(cone.direction, str) else None
        self._rate = named.rate if named else (0.0, 0.0, 0.0)
        self._middle = direction_of(cone, {k: one.first for k, one in truth.courses.items()})
        # The path starts on the left.
        aside = np.eye(3)[np.argmin(np.abs(self._middle))] * 1e-6
        self._up = unit(cross(boresight(cone, truth.start[ATTITUDE]) + aside, self._middle))
        self._right = cross(self._up, self._middle)

    def places(self, attitudes: Array) -> Array:
        """In degrees, across and up, for an attitude in each period."""
        moved = turns(self._rate, self._period_s * np.arange(len(attitudes), dtype=np.float64))
        seen = np.array(rotated(conjugate(moved), boresight(self.cone, attitudes.T)))
        bearings = np.arctan2(self._up @ seen, self._right @ seen)
        return np.asarray(between_deg(seen, self._middle) * [np.cos(bearings), np.sin(bearings)])


def _draw(panel: Axes, sky: _Map, run: Run, motion: Motion) -> None:
    cone, path = sky.cone, sky.places(motion.samples[:, ATTITUDE])
    firsts = [run.trial.period_at(one.from_s) for one in arrivals(run)]
    targets = sky.places(motion.samples[:, TARGET])[:, firsts]
    drawn = [path, targets]
    if run.unguarded and run.unguarded.motion:
        drawn.append(alone := sky.places(run.unguarded.motion.samples[:, ATTITUDE]))
        panel.plot(*alone, "--", color=UNGUARDED, linewidth=1.2, label="unguarded")
    for label, colour, during in drivers(run):
        # A period runs from its own sample to the next.
        shown = np.append(during, False) | np.insert(during, 0, False)
        panel.plot(*np.where(shown, path, np.nan), color=colour, linewidth=2.2, label=label)
    panel.plot(*path[:, 0], "o", color="black", fillstyle="none", label="start")
    panel.plot(*path[:, -1], ".", color="black", label="end")
    panel.plot(*targets, "+", color="black", markersize=11, label="target")

    angle, furthest = float(cone.angle_deg), np.nan_to_num(np.hypot(*np.hstack(drawn))).max()
    reach = min(180, 1.12 * max(furthest, 1.2 * angle))
    inside, outside = (_FORBIDDEN, "white")[:: cone.side]
    panel.add_patch(Circle((0, 0), reach, facecolor=outside, edgecolor="0.6", zorder=0))
    panel.add_patch(Circle((0, 0), angle, facecolor=inside, edgecolor="tab:red", zorder=0))
    panel.fill([], [], facecolor=_FORBIDDEN, edgecolor="tab:red", label="forbidden")
    step = next(x for x in (1, 2, 5, 10, 30, 60) if reach <= 5 * x)
    for ring in range(step, math.ceil(reach), step):
        panel.add_patch(Circle((0, 0), ring, fill=False, edgecolor="0.8", linewidth=0.5, zorder=1))
        panel.text(0, -ring, f"{ring}°", color="0.4", fontsize=7, ha="center", va="bottom")
    named = cone.direction if isinstance(cone.direction, str) else ""
    panel.plot(0, 0, "*", color="tab:red")
    panel.annotate(named, (0, 0), (0, -12), textcoords="offset points", ha="center")
    panel.set(xlim=(-1.01 * reach, 1.01 * reach), ylim=(-1.01 * reach, 1.01 * reach), aspect=1)
    panel.set_axis_off()


def _title(run: Run, motion: Motion, cone: Cone, index: int) -> str:
    rule = f"{'beyond' if cone.side > 0 else 'within'} {float(cone.angle_deg):g}°"
    least = f"least clearance {motion.clearances_deg[:, index].min():.2f}°"
    if run.unguarded and run.unguarded.motion:
        least += f" ({run.unguarded.motion.clearances_deg[:, index].min():.2f}° unguarded)"
    return printable(f"{cone.name}: must stay {rule}") + f"\nsimulated, {least}"
