"""Finds the first period that no disturbance within its range explains. It proves nothing."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from safehold_offline.model.box import Box
from safehold_offline.model.ideal import evaluate_ideal, node_values
from safehold_runtime.graph import Graph, Op
from safehold_sim.flying.track import Array

_Rows = NDArray[np.intp]
_COMPARISONS = (Op.LESS, Op.LESS_EQUAL)
# A simulator's substeps and the averaging over a period blur a disturbance by less than this.
_WIDENING = 1.02
_TOLERANCE = 1e-3  # of all that the disturbances can do to an output
_NUDGE = 1e-4
_FINE_NUDGE = 1e-7  # for starts that lie close to a jump
_ROUNDS = 5
_ROWS_AT_ONCE = 100
_SAMPLES, _MOST_SAMPLES = (32, 512), 8192  # a quick look, and then a thorough one
_HALVINGS = 12  # until a piece that is still missed is narrower than the tolerance
_SAMPLES_A_START, _MOST_STARTS = 16, 256  # the first is for each piece


def with_room(ranges: Box) -> tuple[Array, Array]:
    lower, upper = ranges.outer()
    room = (_WIDENING - 1) * (upper - lower) / 2
    return lower - room, upper + room


def first_unexplained(
    model: Graph, known: Array, ranges: Box, outputs: Sequence[int], seen: Array
) -> int | None:
    """The first row for which no d in the ranges is found with model(known, d)[outputs] = seen."""
    for start in range(0, len(known), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        with np.errstate(all="ignore"):
            found = _Search(model, known[rows], ranges, list(outputs), seen[rows]).first()
        if found is not None:
            return start + found
    return None


class _Search:
    """Each disturbance is scaled to run from -1 to 1. A row is cleared only by values that fit."""

    def __init__(
        self, model: Graph, known: Array, ranges: Box, outputs: list[int], seen: Array
    ) -> None:
        self._model, self._known, self._outputs, self._seen = model, known, outputs, seen
        lower, upper = with_room(ranges)
        self._middle, self._radius = (lower + upper) / 2, (upper - lower) / 2
        self._width = len(ranges)
        self._rounding = 1e-3 * np.abs(np.nan_to_num(seen, posinf=0, neginf=0)).max(axis=0) + 1e-30

    def first(self) -> int | None:
        rows = np.arange(len(self._known))
        fitted = self._fit(rows, np.zeros((len(rows), self._width)), _NUDGE)
        left = np.setdiff1d(rows, np.concatenate(list(fitted))).tolist()
        for row in left:
            if not any(self._fits_on_some_piece(row, samples) for samples in _SAMPLES):
                return int(row)
        return None

    def _inputs(self, rows: _Rows | int, points: Array) -> Array:
        given = np.broadcast_to(self._known[rows], (*points.shape[:-1], self._known.shape[1]))
        return np.concatenate((given, self._middle + self._radius * points), axis=-1)

    def _fit(
        self, rows: _Rows, guess: Array, nudge: float, reach: Array | float = np.inf
    ) -> Iterator[_Rows]:
        """Gauss-Newton. Gives the rows that each round explains."""
        nudges = np.vstack((np.zeros(self._width), nudge * np.eye(self._width)))[:, None]
        for rounds_left in reversed(range(_ROUNDS)):
            inputs = self._inputs(rows, guess + nudges)
            values = evaluate_ideal(self._model, inputs)[..., self._outputs]
            slopes = np.moveaxis(values[1:] - values[0], 0, 2) / nudge
            # A slope taken across a jump is huge, and would make the tolerance so.
            scale = np.minimum(np.abs(slopes).sum(axis=2), reach) + self._rounding
            missed, slopes = (self._seen[rows] - values[0]) / scale, slopes / scale[..., None]
            fits = (np.abs(missed) <= _TOLERANCE).all(axis=1)
            yield rows[fits]
            going = ~fits & np.isfinite(missed + slopes.sum(axis=2)).all(axis=1)
            if not (going.any() and rounds_left and self._width):
                return
            rows, guess, missed, slopes = rows[going], guess[going], missed[going], slopes[going]
            guess = _best_within_range(slopes, missed + _times(slopes, guess))

    def _fits_on_some_piece(self, row: int, samples: int) -> bool:
        """Slopes lead neither over a jump nor off a flat, so start from the best of each piece."""
        if not self._width:
            return False
        points, pieces, values = self._survey(row, samples)
        defined = np.isfinite(values).all(axis=1)
        if not defined.any():
            return False
        reach = np.ptp(values[defined], axis=0) / 2
        misses = (np.abs(values - self._seen[row]) / (reach + self._rounding)).max(axis=1)
        starts, taken = [], Counter[bytes]()
        for n in np.argsort(misses):
            taken[piece := pieces[n].tobytes()] += 1
            starts += [n] if taken[piece] <= samples // _SAMPLES_A_START else []
        guesses = points[starts[:_MOST_STARTS]]
        return any(map(len, self._fit(np.full(len(guesses), row), guesses, _FINE_NUDGE, reach)))

    def _survey(self, row: int, samples: int) -> tuple[Array, Array, Array]:
        """Points along a path through the ranges, how each comparison falls, and the outputs.

        The path is halved wherever it crosses a jump, since a narrow piece may lie there.
        """
        points = np.random.default_rng(0).uniform(-1.2, 1.2, (samples, self._width)).clip(-1, 1)
        points = np.unique(points, axis=0)
        pieces, values = self._look(row, points)
        for _ in range(_HALVINGS):
            jumps = np.flatnonzero((pieces[:-1] != pieces[1:]).any(axis=1))
            if not len(jumps) or len(points) > _MOST_SAMPLES:
                break
            between = (points[jumps] + points[jumps + 1]) / 2
            both = zip((points, pieces, values), (between, *self._look(row, between)), strict=True)
            points, pieces, values = (np.insert(old, jumps + 1, new, axis=0) for old, new in both)
        return points, pieces, values

    def _look(self, row: int, points: Array) -> tuple[Array, Array]:
        values = node_values(self._model, self._inputs(row, points), rounded=False)
        nodes = zip(self._model.nodes, values, strict=True)
        sides = [np.nan_to_num(x, nan=-1) for node, x in nodes if node.op in _COMPARISONS]
        return np.hstack([points[:, :0], *sides]), values[-1][:, self._outputs]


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
