"""Plots a loop's certified sets."""

from functools import cache
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from safehold_offline.check.claims.guard import LoopCase
from safehold_offline.model.barrier import Frame
from safehold_offline.model.box import Box
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.mission import Limits
from safehold_offline.report.picture import picture
from safehold_runtime.graph import Graph
from safehold_runtime.signals import Signal

_GRID = 240
_OUTER, _INNER, _LIMIT, _INITIAL = "#1f6fb2", "#1b8a5a", "#b3261e", "#555555"


def plot_sets(case: LoopCase, *, fine: bool) -> bytes:
    """A PNG of the first two states. Any others are held at the set's centre."""
    guard, levels, loop = case.guard, case.guard.levels, case.loop
    figure = Figure(figsize=(10.5 if fine else 6, 4.8), layout="constrained")
    whole = _Panel(figure.add_subplot(1, 1 + fine, 1), case, case.outer_frame, loop.hard)
    whole.fill(guard.outer, _OUTER, "outer set")
    whole.level(guard.outer, levels.arm, _OUTER, "--", "arm level")
    if loop.fine:
        whole.level(guard.inner, levels.quiet, _INNER, ":", "quiet level")
    else:
        whole.level(guard.outer, levels.quiet, _INNER, ":", "where a command may lead")
    whole.finish("Hard", "hard limits")
    if fine and loop.fine:
        close = _Panel(figure.add_subplot(1, 2, 2), case, case.inner_frame, loop.fine)
        close.fill(guard.inner, _INNER, "inner set")
        close.level(guard.inner, levels.entry, _INNER, "--", "entry level")
        close.level(guard.inner, levels.quiet, _INNER, ":", "quiet level")
        close.finish("Fine", "fine limits")
    return picture(figure)


class _Panel:
    def __init__(self, axes: Any, case: LoopCase, frame: Frame, limits: Limits) -> None:
        self.axes, self.loop, self.limited = axes, case.loop, limits.limited
        self.keys: list[Line2D] = []
        ranges = self.loop.system.domain.ranges
        for index, ends in zip(limits.limited, limits.box.ranges, strict=True):
            ranges[index] = ends
        self.limits = Box.of(ranges)
        lower, upper = self._corners(self.limits)
        spare = 0.15 * (upper - lower)
        self.x, self.y = np.meshgrid(*np.linspace(lower - spare, upper + spare, _GRID).T)
        self.states = np.tile(frame.centre, (_GRID, _GRID, 1))
        self.states[..., :2] = np.dstack((self.x, self.y))[..., : len(frame.centre)]
        self._values = cache(lambda barrier: evaluate_ideal(barrier, self.states)[..., 0])

    def fill(self, barrier: Graph, colour: str, label: str) -> None:
        inside = self._values(barrier)
        self.axes.contourf(self.x, self.y, inside, [-np.inf, 1], colors=[colour], alpha=0.15)
        self.level(barrier, 1.0, colour, "-", label)

    def level(self, barrier: Graph, level: float, colour: str, style: Any, label: str) -> None:
        values = self._values(barrier)
        self.axes.contour(self.x, self.y, values, [level], colors=[colour], linestyles=[style])
        self.keys.append(Line2D([], [], color=colour, linestyle=style, label=label))

    def finish(self, title: str, limits_label: str) -> None:
        for index, draw in enumerate((self.axes.axvline, self.axes.axhline)):
            for end in self._corners(self.limits) if index in self.limited else ():
                draw(end[index], color=_LIMIT, linewidth=1)
        lower, upper = self._corners(self.loop.system.initial)
        width, height = upper - lower
        self.axes.add_patch(Rectangle(tuple(lower), width, height, fill=False, color=_INITIAL))
        for colour, label in ((_LIMIT, limits_label), (_INITIAL, "initial set")):
            self.keys.append(Line2D([], [], color=colour, label=label))
        self.axes.set_title(title)
        self.axes.set_xlabel(_label(self.loop.states[0]), parse_math=False)
        if len(self.loop.states) > 1:
            self.axes.set_ylabel(_label(self.loop.states[1]), parse_math=False)
        else:
            self.axes.set_yticks([])
        self.axes.legend(
            handles=self.keys,
            ncols=3,
            frameon=False,
            loc="upper center",
            bbox_to_anchor=(0.5, -0.14),
        )

    @staticmethod
    def _corners(box: Box) -> Any:
        """A loop with one state is drawn as a band."""
        return [np.append(end, side)[:2] for end, side in zip(box.outer(), (0, 1), strict=True)]


def _label(signal: Signal) -> str:
    return f"{signal.name} [{signal.unit}]" if signal.unit else signal.name
