"""Lays out tables for the stepwise rule, over the states that runs reach."""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.random import Generator

from safehold_offline.barrier.sampling import DEVIATIONS, to_states, to_z
from safehold_offline.barrier.stochastic.simulation import Simulator
from safehold_offline.check.stochastic.stepwise_rule import MAX_SIDE, MAX_STEPS
from safehold_offline.model.barrier import Frame
from safehold_offline.model.certificates import SKIPPED, Counts, Invariant, Table
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.obligation import Flags, Reals

_RUNS = 3000
_MAX_NOISE_CELLS = 8192
# Of a noise partition: 1, 2, 3, 4, 6, 8, 12 and so on to 1,024. With few, the checker does less.
_SIZES = np.unique(np.outer([2, 3], 2 ** np.arange(11)) // 2)[:-1].astype(np.uint16)
_BINS = tuple(2**n / 0.6 for n in range(6))  # keep a pool about as wide as its members
# Quantiles of seven evenly spaced values of each law.
_EVENLY = {
    "uniform": np.linspace(0, 1, 7),
    "triangular": np.array([0, 1, 4, 9, 14, 17, 18]) / 18,
    "normal": np.array([0.00135, 0.02275, 0.15866, 0.5, 0.84134, 0.97725, 0.99865]),
}


@dataclass(frozen=True)
class Resolution:
    cells: int  # along each side
    block_cells: int
    noise_cells: float  # how many successors to tell apart across the spread of one step


# Each takes some three times as long as the one before.
RESOLUTIONS = (
    Resolution(72, 3, 8),
    Resolution(120, 4, 14),
    Resolution(170, 5, 24),
    Resolution(240, 6, 36),
    Resolution(336, 7, 48),
    Resolution(448, 7, 60),
    Resolution(600, 8, 76),
    Resolution(840, 8, 90),
)


class Tabulator:
    def __init__(self, simulator: Simulator, core: Invariant | None, rng: Generator) -> None:
        self.simulator, self.core, self.rng = simulator, core, rng
        self.visited, self.steps = _visit(simulator, core, rng)
        self.region = self._region()

    def table(self, resolution: Resolution) -> Table:
        size, block_cells = self.visited.shape[1], resolution.block_cells
        blocks = np.full(size, resolution.cells * (4 if size == 1 else 1) // block_cells)
        blocks = blocks.clip(max=MAX_SIDE // block_cells)
        lower, upper = self.region
        # One cell at each end lies past the region, so that a straight edge of the live states is
        # a hair outside the last whole cell, and all beyond the grid has failed.
        cell = (upper - lower) / (blocks * block_cells - 2) * (1 - 1e-7)
        origin = (lower + upper - cell * blocks * block_cells) / 2
        frame = Frame(np.diag(cell), origin)
        reached = np.zeros(blocks, np.bool_)
        places = (to_z(frame, self.visited) / block_cells).astype(int).clip(0, blocks - 1)
        reached[tuple(places.T)] = True
        for axis, reach in enumerate(2 + blocks // 16):
            line = np.ones([3 if other == axis else 1 for other in range(size)])
            reached = scipy.ndimage.binary_dilation(reached, line, reach)
        partitions = np.full((reached.size, len(self.simulator.noises)), SKIPPED, np.uint16)
        partitions[reached.ravel()] = self._partitions(frame, reached, resolution)
        grid = frame, tuple(blocks.tolist()), block_cells
        return Table(*grid, partitions, DEVIATIONS, _BINS, self.steps, self.core)

    def _region(self) -> tuple[Reals, Reals]:
        """A box around the visited states, widened as far as some of them stay live."""
        visited = self.visited
        ends = np.array([visited.min(axis=0), visited.max(axis=0)])
        whole = np.ptp(self.simulator.system.domain.inner(), axis=0)
        margin = 0.15 * np.maximum(ends[1] - ends[0], whole / 100)
        some = visited[:: 1 + len(visited) // 256]
        for side, sign in enumerate((-1, 1)):
            for axis in range(len(whole)):
                probes = np.vstack((some, visited[(sign * visited[:, axis]).argmax()]))
                near, far = ends[side, axis], ends[side, axis] + sign * margin[axis]
                for _ in range(48):
                    probes[:, axis] = (near + far) / 2
                    live = (self.simulator.danger(probes) <= 0).any()
                    near, far = (probes[0, axis], far) if live else (near, probes[0, axis])
                ends[side, axis] = near
        return ends[0], np.maximum(ends[1], ends[0] + margin / 100)

    def _partitions(self, frame: Frame, reached: Flags, resolution: Resolution) -> Counts:
        """Cut each input finely enough that a cell of it moves the successor by little."""
        simulator, count = self.simulator, len(self.simulator.noises)
        middles = to_states(frame, (np.argwhere(reached) + 0.5) * resolution.block_cells)
        widths = np.zeros((len(middles), count))  # in cells: how far each input moves a successor
        spread = np.zeros(len(middles))
        for j in np.flatnonzero(~simulator.free):
            law = simulator.noises[j].law
            quantiles = np.tile(self.rng.random((6, 1, len(middles), count)), (1, 7, 1, 1))
            quantiles[..., j] = _EVENLY[law][:, None]
            with np.errstate(invalid="ignore"):
                moves = np.abs(np.diff(to_z(frame, simulator.advance(middles, quantiles)), axis=1))
            moves = np.nan_to_num(moves.max(axis=-1), posinf=0)
            widths[:, j] = moves.max(axis=(0, 1)) * (2 * DEVIATIONS if law == "normal" else 6)
            # A few probes can miss a corner of the noise in which the command is not saturated.
            by_block = np.zeros(reached.shape)
            by_block[reached] = widths[:, j]
            window = [3 + side // 12 for side in reached.shape]
            widths[:, j] = scipy.ndimage.maximum_filter(by_block, window)[reached]
            spread += moves.sum(axis=1).max(axis=0) ** 2
        noise_cells = resolution.noise_cells
        finest = max(1.0, np.sqrt(np.quantile(spread, 0.75)) / noise_cells)
        # A network's bounds are loose over a wide cell, even where its command hardly varies.
        wanted = np.maximum(widths / finest, np.minimum(widths * 4, noise_cells / 3)).clip(min=1)
        excess = (wanted.prod(axis=1, keepdims=True) / _MAX_NOISE_CELLS).clip(min=1)
        wanted /= excess ** (1 / (wanted > 1).sum(axis=1, keepdims=True).clip(min=1))
        return np.asarray(_SIZES.take(np.searchsorted(_SIZES, wanted / 1.2), mode="clip"))


def _visit(simulator: Simulator, core: Invariant | None, rng: Generator) -> tuple[Reals, int]:
    """Live states that runs reach, and a number of steps that will do for the horizon."""
    starts = simulator.starts(_RUNS, rng)
    states, visited = starts, [starts]
    # Half of the runs get wider noise, so that the grid holds the rare runs too.
    wilder = (np.arange(_RUNS) % 2)[:, None] / 4
    ends = rng.integers(2, size=(_RUNS, simulator.free.sum()))
    # Worst-case inputs switch ends at many rates, some of which excite the loop's resonances.
    switching = np.exp(rng.uniform(np.log(0.01), np.log(0.7), (_RUNS, 1)))
    horizon, settled = simulator.system.horizon, np.zeros(_RUNS, np.bool_)
    for step in range(1, simulator.steps + 1):
        quantiles = rng.random((2, _RUNS, len(simulator.noises)))
        ends = np.where(rng.random(ends.shape) < switching, 1 - ends, ends)
        quantiles[..., simulator.free] = ends, 1 - ends
        one, other = simulator.advance(states, quantiles)
        states = one + (one - other) * wilder
        failed = simulator.danger(states) > 0
        visited.append(states[~failed][:: 1 + step // 100])
        states = np.where(failed[:, None], starts, states)
        if core:
            settled |= failed | (evaluate_ideal(core.barrier.graph, states)[:, 0] < 0.9)
            if settled.all():
                return np.concatenate(visited), min(horizon or MAX_STEPS, step * 3 // 2 + 10)
    return np.concatenate(visited), simulator.steps
