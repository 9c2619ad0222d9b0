"""Shows the drift condition on a cell, by halving it until each box passes (lemma 5).

On a cell, U and the bound on its next mean are both sums of exponentials of lines. Each term is
expanded beside its own successor, so that most of their curvature cancels.
"""

import math
from typing import NamedTuple

import numpy as np

from safehold_offline.check.stochastic.chernoff_step import Laws, Motion, exponent_above
from safehold_offline.check.stochastic.noise_cells import ROUNDING
from safehold_offline.model.chernoff import Chernoff, Whole
from safehold_offline.model.compiled import kernel, subroutine
from safehold_offline.model.obligation import Flags, Reals

MAX_DEPTH = 10  # past this, it pays to relax the step anew
NOW, NEXT = 0, 1
_NEGLIGIBLE = 1e-4  # of b: the most that a term may add, if it is to be replaced by a constant
_STEEPEST = 200.0  # a line's rise across half a cell, so that nothing overflows or underflows


class Swept(NamedTuple):
    """By cell."""

    holds: Flags
    point: Reals  # where it does not, the e of a box that was left open
    axis: Whole  # and the axis to halve, or -1 if the step has to be relaxed more tightly
    work: Whole  # boxes times terms


class _Work(NamedTuple):
    """The last index is the term. Each box of one depth has the same shape."""

    line: Reals
    slopes: Reals  # by NOW or NEXT, and axis
    values: Reals  # by depth, and NOW or NEXT: at the middle of the box in hand
    growths: Reals  # by depth, NOW or NEXT, and half: from a box's middle to its half's
    bends: Reals  # by depth, and NOW or NEXT: the most by which exp is above its tangent at 0
    radii: Reals  # by depth and axis
    axis: Whole  # by depth: the one to halve
    half: Whole  # by depth: which half is in hand, 0 or 1


def sweep(
    certificate: Chernoff, motion: Motion, laws: Laws, tail: float, lower: Reals, upper: Reals
) -> Swept:
    """The cells are boxes of the certificate's frame."""
    (terms, size), depths, count = certificate.slopes.shape, MAX_DEPTH + 1, len(lower)
    shapes = (2, size, terms), (depths, 2, terms), (depths, 2, 2, terms), (depths, 2, terms)
    reals = map(np.zeros, (size + 1, *shapes, (depths, size)))
    work = _Work._make((*reals, *np.zeros((2, depths), np.int64)))
    whole = np.full(count, -1), np.zeros(count, np.int64)
    swept = Swept(np.zeros(count, np.bool_), np.zeros(lower.shape), *whole)
    slopes, offsets, frame = (
        certificate.slopes.copy(),
        certificate.offsets.copy(),
        certificate.frame,
    )
    exponents = ((lower + upper) / 2 @ frame.axes.T + frame.centre) @ slopes.T + offsets
    u = slopes, offsets, exponents, slopes @ frame.axes
    limits = float(certificate.a), certificate.b * (1 - ROUNDING) - tail
    _sweep(motion, laws, (upper - lower) / 2, *u, *limits, work, swept)
    return swept


@kernel
def _sweep(
    motion: Motion,
    laws: Laws,
    radii: Reals,
    slopes: Reals,
    offsets: Reals,
    exponents: Reals,
    in_frame: Reals,
    a: float,
    b: float,
    work: _Work,
    swept: Swept,
) -> None:
    size = radii.shape[1]
    for cell in range(len(radii)):
        terms, room, steep = 0, b, False
        for j in range(len(offsets)):
            exponent_above(motion, laws, cell, slopes[j], work.line)
            now, rise_now, rise_next = exponents[cell, j], 0.0, 0.0
            for i in range(size):
                work.slopes[NOW, i, terms] = in_frame[j, i] * radii[cell, i]
                work.slopes[NEXT, i, terms] = work.line[i]
                rise_now += abs(work.slopes[NOW, i, terms])
                rise_next += abs(work.line[i])
            later = offsets[j] + work.line[size] + ROUNDING
            most = math.exp(later + rise_next)
            if most < _NEGLIGIBLE * b and math.exp(now + rise_now) < 0.01:
                room -= most * (1 + ROUNDING)
            else:
                # Written so that NaN is too steep.
                steep |= not (rise_now + rise_next < _STEEPEST and later < _STEEPEST)
                # U may be taken as less than it is, and its next mean as more.
                work.values[0, NOW, terms] = math.exp(min(now - ROUNDING, _STEEPEST))
                work.values[0, NEXT, terms] = math.exp(max(later, -_STEEPEST))
                terms += 1
        if not steep:
            _bisect(work, terms, a, room, swept, cell)


@subroutine
def _bisect(work: _Work, terms: int, a: float, room: float, swept: Swept, cell: int) -> None:
    """Depth first, through the whole tree or up to the first box that cannot pass."""
    depth, shaped = 0, -1
    while True:
        if depth > shaped:
            _shape(work, terms, depth)
            shaped = depth
        swept.work[cell] += terms
        passes, hopeless = _judge(work, terms, depth, a, room)
        if passes:
            while depth > 0 and work.half[depth - 1] == 1:
                depth -= 1
            if depth == 0:
                swept.holds[cell] = True
                return
            work.half[depth - 1] = 1
        elif hopeless or depth == MAX_DEPTH:
            swept.axis[cell] = -1 if hopeless else work.axis[0]
            break
        else:
            work.half[depth] = 0
            depth += 1
        for when in (NOW, NEXT):
            growths = work.growths[depth - 1, when, work.half[depth - 1]]
            for j in range(terms):
                work.values[depth, when, j] = work.values[depth - 1, when, j] * growths[j]
    for k in range(depth):
        swept.point[cell, work.axis[k]] += (work.half[k] - 0.5) * work.radii[k, work.axis[k]]


@subroutine
def _shape(work: _Work, terms: int, depth: int) -> None:
    """Work out what the boxes of this depth share. Any choice of axis is sound."""
    radii, slopes, best = work.radii[depth], work.slopes, -1.0
    for i in range(len(radii)):
        radii[i] = work.radii[depth - 1, i] / (1 + (i == work.axis[depth - 1])) if depth else 1.0
        score = 0.0
        for j in range(terms):
            change = abs(slopes[NEXT, i, j] - slopes[NOW, i, j])
            score += work.values[0, NEXT, j] * (abs(slopes[NOW, i, j]) + 4 * change) * radii[i]
        if score > best:
            best, work.axis[depth] = score, i
    for j in range(terms):
        rise = change = 0.0
        for i in range(len(radii)):
            rise += abs(slopes[NOW, i, j]) * radii[i]
            change += abs(slopes[NEXT, i, j] - slopes[NOW, i, j]) * radii[i]
        for when, most in ((NOW, rise), (NEXT, rise + change)):
            work.bends[depth, when, j] = math.expm1(most) - most
            growth = math.exp(slopes[when, work.axis[depth], j] * radii[work.axis[depth]] / 2)
            work.growths[depth, when, 0, j], work.growths[depth, when, 1, j] = 1 / growth, growth


@subroutine
def _judge(work: _Work, terms: int, depth: int, a: float, room: float) -> tuple[bool, bool]:
    """Whether the box in hand passes, and whether its middle alone would fail."""
    now, later, bends = work.values[depth, NOW], work.values[depth, NEXT], work.bends[depth]
    u = mean = curved = sizes = 0.0
    for j in range(terms):
        u += now[j]
        mean += later[j]
        curved += later[j] * bends[NEXT, j] - min(later[j], a * now[j]) * bends[NOW, j]
        sizes += (later[j] + a * now[j]) * (1 + bends[NEXT, j])
    rise = fall = 0.0
    for i in range(work.radii.shape[1]):
        of_u = of_mean = 0.0
        for j in range(terms):
            of_u += now[j] * work.slopes[NOW, i, j]
            of_mean += later[j] * work.slopes[NEXT, i, j]
        rise += abs(of_mean - a * of_u) * work.radii[depth, i]
        fall += abs(of_u) * work.radii[depth, i]
    drifts = mean - a * u + rise + curved + ROUNDING * sizes <= room
    # log U is convex, and so above its tangent.
    passes = drifts or (u > 1 and math.log(u) - fall / u > ROUNDING)
    return passes, u < 1 and mean - a * u > room
