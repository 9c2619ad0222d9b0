"""A slew guard as a picture: its cones, and how fast it lets a policy approach one."""

import math

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Wedge

from safehold_offline.model.spacecraft import Cone, Spacecraft
from safehold_offline.report.figures import SlewFigures
from safehold_offline.report.picture import picture

_FORBIDDEN, _GUARD, _FREE = "#e9a9a4", "#fbe7b4", "#cfe9d9"
_MOST_CONES = 3


def plot_envelope(craft: Spacecraft, figures: SlewFigures) -> bytes:
    cones = craft.cones[:_MOST_CONES]
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 10}):
        figure = Figure(figsize=(6, 2.7), layout="constrained")
        grid = figure.add_gridspec(max(len(cones), 1), 2, width_ratios=(1 if cones else 1e-3, 2.2))
        for row, cone in enumerate(cones):
            _cone(figure.add_subplot(grid[row, 0]), cone)
        _approach(figure.add_subplot(grid[:, 1]), craft, figures)
        return picture(figure, dpi=160)


def _cone(panel: Axes, cone: Cone) -> None:
    """In section, to scale, about its direction."""
    angle = float(cone.angle_deg)
    inside, outside = (_FORBIDDEN, _FREE)[:: cone.side]
    panel.add_patch(Wedge((0, 0), 1, 90 - angle, 90 + angle, color=inside))
    panel.add_patch(Wedge((0, 0), 1, 90 + angle, 450 - angle, color=outside))
    panel.annotate("", (0, 1.05), (0, 0), arrowprops={"arrowstyle": "->"})
    panel.set(xlim=(-1.1, 1.1), ylim=(-1.05, 1.1), aspect="equal")
    panel.set_title(
        f"{cone.name[:16]}: {'out of' if cone.side > 0 else 'within'} {angle:g}°", size=10
    )
    panel.axis("off")


def _approach(panel: Axes, craft: Spacecraft, figures: SlewFigures) -> None:
    limit, rates = math.degrees(craft.rate_limit), np.linspace(0, figures.top_rate_deg_s, 60)
    nearest = max(figures.free_beyond_deg.values(), default=0.0)
    needed = nearest + rates * (rates / figures.braking_deg_s2 / 2 + figures.lead_s)
    left, right = -0.15 * needed[-1], 1.5 * needed[-1]
    if not craft.cones:
        left, needed = 0.0, 0 * needed
    panel.set(xlim=(left, right), ylim=(0, 1.15 * limit), facecolor=_FORBIDDEN)
    panel.fill_between((0, right), limit, color=_GUARD)
    panel.fill_betweenx(rates, needed, right, color=_FREE)
    panel.text(0.75 * right, 0.3 * limit, "the policy\nis free", ha="center")
    panel.text(right / 2, 1.05 * limit, "never, while armed", ha="center")
    if craft.cones:
        panel.text(0.02 * right, 0.78 * limit, "the guard\nsteers", va="center")
        panel.set(xlabel="angle from a cone's edge [°]", ylabel="rate straight at it [°/s]")
    else:
        panel.set(xticks=[], xlabel="any attitude", ylabel="rate [°/s]")
