"""Plots reachable sets over time, with simulated runs and the unsafe and goal sets."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.random import Generator

from safehold_offline.barrier.stochastic.cascade import Findings
from safehold_offline.check.reach.carrier import Carrier, Job
from safehold_offline.check.reach.carry import HALTED
from safehold_offline.check.reach.rule import any_noise, parts
from safehold_offline.jobs import Deadline
from safehold_offline.model.certificates import Effort, Reach
from safehold_offline.model.cores import cores
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.obligation import Flags, Reals
from safehold_offline.model.system import System
from safehold_offline.reach.moves import halting
from safehold_offline.reach.simulation import Runs
from safehold_offline.report.picture import picture

_RUNS, _GRID, _COLUMNS = 16, 160, 3
_MOST_SIMULATED = 20_000  # instants
_MOST_TIMES = 400  # at which sets are drawn, each as the hull of those since the last
_BOXES_AT_ONCE, _MOST_BOXES = 16, 8_000
_COLOURS = {
    "set": "#9cc3e6",
    "unsafe": "#f3c4c0",
    "goal": "#a9dcb8",
    "simulated run": "#444444",
    "run that fails": "#b3261e",
}


@dataclass(frozen=True, eq=False)
class _Shown:
    system: System
    label: str  # of the sets
    edges: Reals  # in steps, between which each set lasts
    sets: Reals  # by box, time, end and state; NaN once a box's set is lost
    times: Reals
    runs: Reals  # by time, run and state
    failing: Reals  # by time: the step, and then the state


def plot_sets(
    system: System, findings: Findings, seed: int, deadline: Deadline
) -> dict[str, bytes]:
    """PNG files by name."""
    from matplotlib.figure import Figure  # slow to load
    from matplotlib.lines import Line2D

    size = len(system.states)
    rows, columns = -(-size // _COLUMNS), min(size, _COLUMNS)
    shown = _shown(system, findings, np.random.default_rng(seed), deadline)
    over_time = Figure(figsize=(max(7, 3.8 * columns), 1.2 + 2.6 * rows), layout="constrained")
    figures = {"sets": over_time}
    for state in range(size):
        _draw_over_time(over_time.add_subplot(rows, columns, state + 1), shown, state)
    if size > 1:
        figures["plane"] = Figure(figsize=(7, 5.8), layout="constrained")
        _draw_plane(figures["plane"].add_subplot(), shown)
    present = shown.sets.size, system.unsafe, system.goal, True, shown.failing.size
    for figure in figures.values():
        keys = [
            Line2D(
                [],
                [],
                color=colour,
                linewidth=1 if "run" in name else 9,
                label=name.replace("set", shown.label),
            )
            for (name, colour), drawn in zip(_COLOURS.items(), present, strict=True)
            if drawn
        ]
        figure.legend(handles=keys, ncols=3, frameon=False, loc="outside lower center")
    return {f"plots/{name}.png": picture(figure) for name, figure in figures.items()}


def _shown(system: System, findings: Findings, rng: Generator, deadline: Deadline) -> _Shown:
    runs, size = Runs(system), len(system.states)
    starts, pushes = runs.random(np.array(system.initial.inner()), _RUNS, rng)
    states = np.array(list(islice(runs.states(starts, pushes), _MOST_SIMULATED)))
    boxes: list[tuple[Reals, Effort]] = []
    label = "boxes around the reachable set"
    if reach := [one.certificate for one in findings.best if isinstance(one.certificate, Reach)]:
        boxes = parts(system, reach[0])
    elif growth := findings.growth:
        boxes, label = (
            [(growth.stalled.start, growth.stalled.effort)],
            "boxes around a set that did not pass",
        )
    times = min(runs.horizon * runs.instants, _MOST_TIMES) if system.exact else 0
    edges = np.linspace(0, runs.horizon, times + 1)
    if not system.exact:
        edges = np.unique(np.linspace(0, runs.horizon + 1, _MOST_TIMES + 1).round()) - 0.5
    sets = list(_carried(system, [boxes[n] for n in rng.permutation(len(boxes))], edges, deadline))
    label += f", for {len(sets)} of {len(boxes)} parts" * (len(sets) < len(boxes))
    run = findings.run
    failing = (
        [[step, *row[:size]] for step, row in zip(run.steps, run.rows, strict=True)] if run else []
    )
    return _Shown(
        system,
        label,
        edges,
        np.array(sets).reshape(-1, len(edges) - 1, 2, size),
        np.arange(len(states)) / runs.instants,
        states,
        np.array(failing).reshape(-1, 1 + size),
    )


def _carried(
    system: System, boxes: list[tuple[Reals, Effort]], edges: Reals, deadline: Deadline
) -> Iterator[Reals]:
    """The hulls of as many as there is time for."""
    if not boxes:
        return
    carrier, drawn = Carrier(system, cores()), any_noise(system)
    with halting(carrier, deadline):
        for first in range(0, min(len(boxes), _MOST_BOXES), _BOXES_AT_ONCE):
            jobs = [
                Job(start, effort, drawn) for start, effort in boxes[first : first + _BOXES_AT_ONCE]
            ]
            for job, outcome in zip(jobs, carrier.each(jobs, whole=True), strict=True):
                if outcome.code != HALTED:
                    yield _hulls(outcome.seen[..., :-2], job.effort.substeps * system.exact, edges)


def _hulls(seen: Reals, substeps: int, edges: Reals) -> Reals:
    """Between each two edges. With substeps, of the tubes."""
    seen, ends = (seen[1::2], edges * substeps) if substeps else (seen, edges + 0.5)
    hulls = np.full((len(edges) - 1, *seen.shape[1:]), np.nan)
    for n, hull in enumerate(hulls):
        if len(some := seen[int(ends[n] + 1e-9) : int(np.ceil(ends[n + 1] - 1e-9))]):
            hull[:] = some[:, 0].min(axis=0), some[:, 1].max(axis=0)
    return hulls


def _view(shown: _Shown, state: int) -> tuple[float, float]:
    """Around all that is drawn, with room to show what is near, but not far beyond the domain."""
    drawn = shown.sets[..., state], shown.runs[..., state], shown.failing[:, 1 + state]
    values = np.hstack([one[np.isfinite(one)] for one in drawn])
    lower, upper = (end[state] for end in shown.system.domain.outer())
    low, high = np.clip([values.min(), values.max()], lower, upper)
    room = max(high - low, (upper - lower) / 100) / 4
    return low - room, high + room


def _regions(system: System, states: Reals) -> dict[str, Flags]:
    regions = {}
    if system.goal:
        calm = np.concatenate((states, 0 * states), axis=-1)
        regions["goal"] = evaluate_ideal(system.goal.margin, calm)[..., 0] >= 0
    if system.unsafe:
        regions["unsafe"] = evaluate_ideal(system.unsafe, states)[..., 0] >= 0
    return regions


def _shade(axes: Any, x: Reals, y: Reals, regions: dict[str, Flags]) -> None:
    for name, inside in regions.items():
        if inside.any() and not inside.all():
            axes.contourf(x, y, inside, [0.5, 1.5], colors=[_COLOURS[name]], zorder=0)


def _draw_over_time(axes: Any, shown: _Shown, state: int) -> None:
    """The unsafe and goal sets are sliced where the other states are, on average, at each time."""
    system, view, end = shown.system, _view(shown, state), shown.edges[-1] * 1.02
    x, y = np.meshgrid(np.linspace(0, end, 2 * _GRID), np.linspace(*view, _GRID))
    middle = np.median(shown.runs, axis=1)
    states = np.dstack([np.interp(x, shown.times, one) for one in middle.T])
    if goal := system.goal:
        # A goal of one step would have no width.
        due = (goal.first - end / 50 <= x) & (x <= goal.last + end / 50)
        states[due] = np.array(
            [np.interp(x[due].clip(goal.first, goal.last), shown.times, one) for one in middle.T]
        ).T
    states[..., state] = y
    regions = _regions(system, states)
    if goal:
        regions["goal"] &= due
    # A condition that does not turn on this state would only fill the panel.
    _shade(axes, x, y, {name: one for name, one in regions.items() if (one != one[0]).any()})
    if len(shown.sets):
        low, high = (
            np.fmin.reduce(shown.sets[..., 0, state]),
            np.fmax.reduce(shown.sets[..., 1, state]),
        )
        ends = (
            one.clip(2 * view[0] - view[1], 2 * view[1] - view[0]).repeat(2) for one in (low, high)
        )
        axes.fill_between(shown.edges.repeat(2)[1:-1], *ends, color=_COLOURS["set"], linewidth=0.5)
    axes.plot(shown.times, shown.runs[..., state], color=_COLOURS["simulated run"], linewidth=0.4)
    axes.plot(shown.failing[:, 0], shown.failing[:, 1 + state], color=_COLOURS["run that fails"])
    axes.set(xlim=(0, end), ylim=view, xlabel="step")
    axes.set_ylabel(system.states[state], parse_math=False)


def _draw_plane(axes: Any, shown: _Shown) -> None:
    """The two states on which the conditions turn most, with the others where the runs end."""
    from matplotlib.collections import PolyCollection

    system, last = shown.system, np.nan_to_num(np.median(shown.runs[-1], axis=0))
    pair = _telling_states(shown, last)
    views = [_view(shown, state) for state in pair]
    x, y = np.meshgrid(*(np.linspace(*view, 2 * _GRID) for view in views))
    states = np.tile(last, (*x.shape, 1))
    states[..., pair] = np.dstack((x, y))
    _shade(axes, x, y, _regions(system, states))
    boxes = shown.sets[..., pair].reshape(-1, 2, 2)
    boxes = boxes[np.isfinite(boxes).all(axis=(1, 2))].clip(-1e9, 1e9)
    corners = np.dstack((boxes[:, [0, 1, 1, 0], 0], boxes[:, [0, 0, 1, 1], 1]))
    axes.add_collection(PolyCollection(list(corners), color=_COLOURS["set"], linewidth=0.5))
    axes.plot(*(shown.runs[..., n] for n in pair), color=_COLOURS["simulated run"], linewidth=0.4)
    axes.plot(*(shown.failing[:, 1 + n] for n in pair), color=_COLOURS["run that fails"])
    axes.set(xlim=views[0], ylim=views[1])
    axes.set_xlabel(system.states[pair[0]], parse_math=False)
    axes.set_ylabel(system.states[pair[1]], parse_math=False)


def _telling_states(shown: _Shown, around: Reals) -> list[int]:
    """Those that most often change a condition's truth, first within view and then anywhere."""
    system, size, rng = shown.system, len(around), np.random.default_rng(0)
    low, high = np.array([_view(shown, state) for state in range(size)]).T
    near = np.where(
        rng.random((2, 2048, size)) < 0.5, around, rng.uniform(low, high, (2, 2048, size))
    )
    turns = np.zeros((2, size))
    for row, (states, others) in enumerate((rng.uniform(*system.domain.inner(), near.shape), near)):
        before = _regions(system, states)
        for state, moved in enumerate(np.eye(size, dtype=np.bool_)):
            after = _regions(system, states + moved * (others - states))
            turns[row, state] = sum((before[name] != after[name]).sum() for name in before)
    return sorted(np.lexsort(-turns)[:2].tolist())
