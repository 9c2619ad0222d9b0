"""Plots a system's certificate and runs, and its bounds beside Monte Carlo."""

from functools import reduce
from operator import and_
from typing import Any

import numpy as np
from numpy.random import Generator

from safehold_offline.barrier.sampling import to_z
from safehold_offline.barrier.stochastic.cascade import Finding, Findings
from safehold_offline.barrier.stochastic.simulation import Simulator
from safehold_offline.check.stochastic.chernoff import chernoff_bounds, log_u
from safehold_offline.check.stochastic.drift import drift_bounds
from safehold_offline.model.certificates import Bounds, Drift, EncodedChernoff, Invariant, Table
from safehold_offline.model.chernoff import Chernoff
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.obligation import Reals
from safehold_offline.model.system import System
from safehold_offline.report.picture import picture

_GRID = 240
_SHOWN_RUNS = 24
_SIMULATED_STEPS = 400_000
_CERTIFIED, _FAILED, _RUN = "#1f6fb2", "#b3261e", "#555555"


def plot_system(system: System, findings: Findings, seed: int) -> dict[str, bytes]:
    """PNG files by name."""
    from matplotlib.figure import Figure  # slow to load

    simulator, rng = Simulator(system), np.random.default_rng(seed)
    files = {}
    for name, draw in (("certificate", _draw_states), ("bounds", _draw_bounds)):
        figure = Figure(figsize=(7, 5.4), layout="constrained")
        axes = figure.add_subplot()
        with np.errstate(all="ignore"):
            draw(axes, simulator, findings, rng)
        axes.legend(ncols=3, frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.12))
        files[f"plots/{name}.png"] = picture(figure)
    return files


def _draw_states(axes: Any, simulator: Simulator, findings: Findings, rng: Generator) -> None:
    """The first two states, with any others in the middle of the initial set."""
    system, size = simulator.system, len(simulator.system.states)
    lower, upper = (
        np.append(end, side)[:2] for end, side in zip(system.domain.outer(), (0, 1), strict=True)
    )
    x, y = np.meshgrid(*np.linspace(lower, upper, _GRID).T)
    states = np.tile(np.mean(system.initial.inner(), axis=0), (_GRID, _GRID, 1))
    states[..., :2] = np.dstack((x, y))[..., :size]
    if findings.best:
        _draw_certificate(axes, findings.best[0], x, y, states)
    if (failed := simulator.danger(states) > 0).any():
        axes.contourf(x, y, failed, [0.5, 1.5], colors=["#f3d6d4"])
        axes.fill([], [], color="#f3d6d4", label="unsafe")
    steps = list(simulator.runs(simulator.starts(_SHOWN_RUNS, rng), min(simulator.steps, 300), rng))
    runs = [
        (run, _RUN if alive else _FAILED)
        for run, alive in zip(np.stack([s for s, _ in steps], 1), steps[-1][1], strict=True)
    ]
    if findings.run:
        runs.append((np.array([row[:size] for row in findings.run.rows]), _FAILED))
    for run, colour in runs:
        # With one state, time runs up the page.
        along = run[:, 1] if size > 1 else np.arange(len(run)) / len(steps)
        axes.plot(run[:, 0], along, color=colour, linewidth=0.5, alpha=0.6)
    for colour in dict.fromkeys(colour for _, colour in runs):
        label = "simulated run" if colour == _RUN else "run that fails"
        axes.plot([], [], color=colour, label=label)
    (left, *low), (right, *high) = system.initial.outer()
    bottom, top = (low[0], high[0]) if size > 1 else (0, 0)
    outline = [left, right, right, left, left], [bottom, bottom, top, top, bottom]
    axes.plot(*outline, "k", label="initial set")
    axes.set(xlim=(lower[0], upper[0]), ylim=(lower[1], upper[1]))
    axes.set_xlabel(system.states[0], parse_math=False)
    axes.set_ylabel(system.states[1] if size > 1 else "share of the run's time", parse_math=False)


def _draw_certificate(axes: Any, finding: Finding, x: Reals, y: Reals, states: Reals) -> None:
    def outline(invariant: Invariant, colour: str, label: str) -> None:
        values = evaluate_ideal(invariant.barrier.graph, states)[..., 0]
        axes.contour(x, y, values, [1], colors=[colour])
        axes.plot([], [], color=colour, label=label)

    match one := finding.certificate:
        case Invariant():
            outline(one, _CERTIFIED, "barrier at level 1")
            return
        case Table() if finding.tabled:
            z, cells = to_z(one.frame, states), finding.tabled.failing
            places = [
                np.floor(z[..., d]).astype(int).clip(-1, cells.shape[d]) + 1
                for d in range(z.shape[-1])
            ]
            values = 1 - np.pad(cells, 1, constant_values=1)[(*places, 1)[:2]]
            label = "lower bound on the probability of no failure"
        case Drift():
            values = np.exp(evaluate_ideal(one.logarithm.graph, states)[..., 0].clip(max=0))
            label = f"certificate U of the {one.rule} rule"
        case EncodedChernoff(data):
            size = states.shape[-1]
            logarithms = log_u(Chernoff.decode(data, size), states.reshape(-1, size))[0]
            values = np.exp(logarithms.clip(max=0)).reshape(x.shape)
            label = "certificate U of the chernoff rule"
        case _:
            return
    shading = axes.pcolormesh(x, y, values.clip(0, 1), cmap="Blues", vmin=0, vmax=1, alpha=0.6)
    axes.figure.colorbar(shading, label=label)
    if isinstance(one, Table | Drift) and one.core:
        outline(one.core, "#1b8a5a", "core")


def _draw_bounds(axes: Any, simulator: Simulator, findings: Findings, rng: Generator) -> None:
    system = simulator.system
    starts = simulator.starts(min(2 ** len(system.states), 8), rng)
    # By the end of a table with a core, nearly every run has failed or is safe for good.
    tabled = [len(one.tabled.by_steps) for one in findings.best if one.tabled]
    shown = min([simulator.steps, *tabled])
    count = int(np.clip(_SIMULATED_STEPS // (shown * len(starts)), 20, 4000))
    shares = simulator.safe_shares(starts, count, rng, shown)
    horizons = np.unique(np.linspace(1, shown, 100).astype(int)).tolist()
    bounds = [
        reduce(and_, (_at(system, one, steps) for one in findings.best), Bounds())
        for steps in horizons
    ]
    label, span = f"Monte Carlo, {count} runs a start", (shares.min(axis=1), shares.max(axis=1))
    axes.fill_between(range(len(shares)), *span, color=_RUN, alpha=0.4, label=label)
    for side, style in (("lower", "-"), ("upper", "--")):
        values = [float(getattr(one, side)) for one in bounds]
        axes.plot(horizons, values, style, color=_CERTIFIED, label=f"certified {side}")
    axes.axhline(float(system.probability), color=_FAILED, linestyle=":", label="claim")
    axes.set(xlabel="horizon [steps]", ylabel="probability of no failure")


def _at(system: System, finding: Finding, horizon: int) -> Bounds:
    if isinstance(finding.certificate, Drift):
        return drift_bounds(system, finding.certificate, horizon)
    if isinstance(finding.certificate, EncodedChernoff):
        certificate = Chernoff.decode(finding.certificate.data, len(system.states))
        return chernoff_bounds(system, certificate, horizon)
    # A lower bound holds for every shorter horizon too.
    bounds = Bounds(finding.bounds.lower)
    if finding.tabled:
        by_steps = finding.tabled.by_steps
        reached = by_steps[min(horizon, len(by_steps)) - 1]
        bounds &= reached if horizon <= len(by_steps) else Bounds(upper=reached.upper)
    return bounds
