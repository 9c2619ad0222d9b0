"""Finds the first period that no disturbance within its range explains. It proves nothing."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from safehold_offline.model.box import Box
from safehold_offline.model.ideal import evaluate_ideal
from safehold_runtime.graph import Graph
from safehold_sim.flying.track import Array

# A simulator's steps and the averaging over a period blur a disturbance by less than this.
_WIDENING = 1.02
_TOLERANCE = 1e-3  # of all that the disturbances can do to an output
_NUDGE = 1e-4
_ROUNDS = 5
_ROWS_AT_ONCE = 100


def first_unexplained(
    model: Graph, known: Array, ranges: Box, outputs: Sequence[int], seen: Array
) -> int | None:
    """The first row for which no d in the ranges has model(known, d)[outputs] = seen."""
    for start in range(0, len(known), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        with np.errstate(all="ignore"):
            found = _first_among(model, known[rows], ranges, list(outputs), seen[rows])
        if found is not None:
            return start + found
    return None


def _first_among(
    model: Graph, known: Array, ranges: Box, outputs: list[int], seen: Array
) -> int | None:
    """Gauss-Newton, with each disturbance scaled to run from -1 to 1."""
    lower, upper = ranges.outer()
    middle, radius = (lower + upper) / 2, _WIDENING * (upper - lower) / 2
    nudges = np.vstack((np.zeros(len(ranges)), _NUDGE * np.eye(len(ranges))))[:, None]
    rounding = 1e-3 * np.abs(np.nan_to_num(seen, posinf=0, neginf=0)).max(axis=0) + 1e-30
    rows, guess = np.arange(len(known)), np.zeros((len(known), len(ranges)))
    failed: int | None = None
    for _ in range(_ROUNDS):
        given = np.broadcast_to(known[rows], (len(nudges), len(rows), known.shape[1]))
        inputs = np.concatenate((given, middle + radius * (guess + nudges)), axis=2)
        values = evaluate_ideal(model, inputs)[..., outputs]
        slopes = np.moveaxis(values[1:] - values[0], 0, 2) / _NUDGE
        scale = np.abs(slopes).sum(axis=2) + rounding
        missed, slopes = (seen[rows] - values[0]) / scale, slopes / scale[..., None]
        wrong = ~(np.abs(missed) <= _TOLERANCE).all(axis=1)
        hopeless = ~np.isfinite(missed + scale).all(axis=1) | (wrong & (len(ranges) == 0))
        if hopeless.any():
            failed = int(rows[hopeless][0])
            wrong &= rows < failed
        if not wrong.any():
            return failed
        rows, guess, missed, slopes = rows[wrong], guess[wrong], missed[wrong], slopes[wrong]
        wanted = missed + _times(slopes, guess)
        guess = _best_within_range(slopes, wanted)
    return int(rows[0])


def _times(matrices: NDArray[np.floating], vectors: Array) -> Array:
    return np.asarray(np.einsum("rij,rj->ri", matrices, vectors))


def _best_within_range(slopes: Array, wanted: Array) -> Array:
    """For each row, the x from -1 to 1 that brings slopes @ x nearest to what is wanted."""
    x = np.zeros((len(slopes), slopes.shape[2]))
    # Pinning whatever overshoots settles most rows, all at once.
    for _ in range(3):
        free = np.linalg.pinv(slopes * (np.abs(x) < 1)[:, None])
        x = (x + _times(free, wanted - _times(slopes, x))).clip(-1, 1)
    left = np.abs(wanted - _times(slopes, x)).max(axis=1)
    for row in np.flatnonzero(left > _TOLERANCE / 2):
        from scipy.optimize import lsq_linear  # slow to load, and calm runs do without

        x[row] = lsq_linear(slopes[row], wanted[row], (-1, 1), method="bvls").x
    return x
