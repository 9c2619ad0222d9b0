"""Chooses how the checker is to relax a step: with tables of the efforts or without, and where."""

import math
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from safehold_offline.barrier.sampling import some_of
from safehold_offline.barrier.stochastic.simulation import Simulator
from safehold_offline.check.stochastic.chernoff_step import MAX_ENTRIES, Step
from safehold_offline.check.stochastic.effort_table import MAX_SENSED, MAX_WORK, Tabulation
from safehold_offline.check.stochastic.efforts import cut_plant
from safehold_offline.model.barrier import Frame
from safehold_offline.model.builder import call, graph_of
from safehold_offline.model.chernoff import MAX_SIDE, Grid, Relaxation, Whole
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.obligation import Reals
from safehold_offline.model.system import System
from safehold_offline.model.verdict import TooLarge
from safehold_runtime.graph import Graph

_PROBES = 1500
_TILTS = 20
_SMALL_LOSS = 3e-4  # in deviations of the effort; past this, a finer grid is not worth its time


def needs_tables(simulator: Simulator, states: Reals, deviations: int, rng: Generator) -> bool:
    """Not if the controller is as good as linear over the whole of the sensor noise."""
    system = simulator.system
    drawn = [x for x in system.sensor_noise if x.law != "range" and x.lower < x.upper]
    if not (system.controller and drawn):
        return False
    states, size = some_of(states, _PROBES, rng), len(system.states)
    step = Step(system, Relaxation(deviations))
    _, gains, error = step.lines(step.in_frame(Frame(np.eye(size), np.zeros(size))), states, states)
    return not (error.mean(axis=0) <= 2e-3 * np.abs(gains).sum(axis=2).mean(axis=0) + 1e-9).all()


def tabulated(
    system: System,
    states: Reals,
    ends: tuple[Reals, Reals],
    share: float,
    deviations: int,
    rng: Generator,
) -> Relaxation:
    """Tables that hold the box `ends`, suit these states, and have a share of the greatest size."""
    efforts, controller, size = cut_plant(system).efforts, system.controller, len(system.states)
    assert controller  # noqa: S101
    states = some_of(states, _PROBES, rng)
    seen = states + _sensor_noise(system, rng)
    grids, spreads = [], []
    for effort in efforts:
        graph = graph_of(lambda y, effort=effort: call(effort, call(controller, y)), size)
        values = evaluate_ideal(graph, seen)
        spread = float(np.std(values - evaluate_ideal(graph, states + _sensor_noise(system, rng))))
        spread = max(spread / math.sqrt(2), 0.05 * float(np.std(values)), 1e-30)
        chooser = _Chooser(system, effort, seen, ends, deviations, spread)
        grids.append(chooser.refined(*_ridge(graph, seen, ends), share / len(efforts)))
        spreads.append(spread / chooser.radius(grids[-1]))
    # A useful term moves by a few deviations of the effort at most.
    most = min(6 / min(spreads), 40.0)
    tilts = np.geomspace(min(0.03 / max(spreads), most / 50), most, _TILTS)
    return Relaxation(deviations, tuple(grids), tuple(tilts.tolist()))


def _sensor_noise(system: System, rng: Generator) -> Reals:
    """Of about the right size, whatever the law."""
    ends = np.array([(float(x.lower), float(x.upper)) for x in system.sensor_noise])
    scales = [{"normal": 1.7, "triangular": 0.7}.get(x.law, 1.0) for x in system.sensor_noise]
    return np.asarray(rng.uniform(ends[:, 0], ends[:, 1], (_PROBES, len(ends))) * scales)


def _ridge(graph: Graph, seen: Reals, ends: tuple[Reals, Reals]) -> tuple[int, Reals]:
    """The pivot and shear of the direction in which the effort changes most."""
    extents, at = ends[1] - ends[0], evaluate_ideal(graph, seen)
    for step in (1e-5, 0.05):  # the second for a controller that only jumps
        changes = [evaluate_ideal(graph, seen + step * move) - at for move in np.diag(extents)]
        if np.any(gradients := np.nan_to_num(np.hstack(changes))):
            break
    normal = np.linalg.eigh(gradients.T @ gradients)[1][:, -1]
    pivot = int(np.abs(normal).argmax())
    shear = np.where(np.abs(normal) > 1e-7, normal / extents, 0.0)
    return pivot, shear / shear[pivot]


class _Chooser:
    """Refines a grid along whichever axis most lowers the loss, for the nodes that it adds."""

    def __init__(
        self,
        system: System,
        effort: Graph,
        seen: Reals,
        ends: tuple[Reals, Reals],
        deviations: int,
        spread: float,
    ) -> None:
        self.system, self.effort, self.seen, self.ends = system, effort, seen, ends
        self.deviations, self.spread = deviations, spread

    def refined(self, pivot: int, shear: Reals, share: float) -> Grid:
        size = len(shear)
        counts = np.where(np.arange(size) == pivot, 16, 1)
        loss, nodes = self._judged(self._grid(pivot, shear, counts), math.inf)
        while loss > _SMALL_LOSS:
            trials = [
                np.where(np.arange(size) == i, -(-counts * 3 // 2), counts) for i in range(size)
            ]
            trials.append(np.max(trials, axis=0))  # since no one axis may help alone
            judged = [self._judged(self._grid(pivot, shear, trial), share) for trial in trials]
            gains = [
                (math.log(loss / new) + 1e-4) / math.log(more / nodes + 1e-3) if more else -math.inf
                for new, more in judged
            ]
            best = int(np.argmax(gains))
            if gains[best] == -math.inf:
                break
            counts, (loss, nodes) = trials[best], judged[best]
        return self._grid(pivot, shear, counts)

    def radius(self, grid: Grid) -> float:
        """About half the effort's range on the grid."""
        tabulation = Tabulation(self.system, self.effort, grid, self.deviations)
        sensed = tabulation.sensed
        cells = sensed.first + np.random.default_rng(0).integers(
            sensed.counts, size=self.seen.shape
        )
        greatest = np.nan_to_num(tabulation.lines(cells)[2], posinf=0)
        return max(float(greatest.max(axis=1).mean()), self.spread)

    def _grid(self, pivot: int, shear: Reals, counts: Whole) -> Grid:
        whole = np.zeros(len(shear), np.int64)
        plain = Grid(pivot, shear, np.ones(len(shear)), whole, whole)
        middle = plain.matrix @ (self.ends[0] + self.ends[1]) / 2
        radius = np.abs(plain.matrix) @ (self.ends[1] - self.ends[0]) / 2 * 1.02
        widths = radius / counts * (1 + 1e-9)
        first = np.floor((middle - radius) / widths).astype(np.int64)
        last = np.ceil((middle + radius) / widths).astype(np.int64)
        return replace(plain, widths=widths, first=first, counts=last - first)

    def _judged(self, grid: Grid, share: float) -> tuple[float, int]:
        """The loss, as a shift of the effort in its deviations, and the nodes: 0 if too many."""
        try:
            tabulation = Tabulation(self.system, self.effort, grid, self.deviations)
        except TooLarge:
            return math.inf, 0
        nodes = tabulation.sensed.nodes
        used = nodes / MAX_SENSED, grid.nodes * 2 * _TILTS / MAX_ENTRIES
        if max(*used, tabulation.work(_TILTS) / MAX_WORK) > share or grid.counts.max() > MAX_SIDE:
            return math.inf, 0
        cells = np.floor(self.seen @ grid.matrix.T).astype(np.int64)
        slopes, constants, _ = tabulation.lines(cells)
        gaps = constants.sum(axis=0) + np.abs(slopes.sum(axis=0)).sum(axis=0) / 2
        # Each random rounding to the grid adds variance, which a typical term weighs like this.
        roundings = 1 + sum((taps.reach > 0 for taps in tabulation.taps), np.zeros(len(grid.first)))
        variance = roundings @ (2 * slopes[0]) ** 2 / 6
        losses = gaps / self.spread + variance / self.spread**2 / 4
        return float(np.nan_to_num(losses, nan=100, posinf=100).mean()) + 1e-12, nodes
