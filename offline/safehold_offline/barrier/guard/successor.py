"""Derives the guard's tests that predict: is y near what the last y and command led to expect, and
would a proposed command keep the state well inside the outer set?

A prediction is the plant's best linear fit over the set, so a board never needs the plant
itself. Whatever the fit misses goes into the tolerance.
"""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from safehold_offline.barrier.sampling import some_of, spread_over
from safehold_offline.check.loop import network_commands, nominal_range
from safehold_offline.model.builder import Builder
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.mission import MissionLoop
from safehold_offline.model.obligation import Reals
from safehold_offline.model.system import support
from safehold_runtime.graph import Graph, Op

_SAMPLES = 1 << 15
_WIDENINGS = (1.02, 1.1, 1.3, 2.0, 4.0, 16.0)


def successor_tests(loop: MissionLoop, members: Reals, rng: Generator) -> Iterator[Graph]:
    """Ever more tolerant tests, fitted at these states of the inner set."""
    size, noise = len(loop.states), support(loop.system.sensor_noise)
    known, after, slopes, offset = _fit(loop, members, rng, fault=False)
    missed = after - known @ slopes.T
    radius = noise.outer()[1]
    rounding = 1e-4 * (np.abs(known).max(axis=0) @ np.abs(slopes).T + np.abs(after).max(axis=0))
    tolerance = np.ptp(missed, axis=0) / 2 + np.abs(slopes[:, :size]) @ radius + radius + rounding
    for widening in _WIDENINGS:
        builder = Builder(known.shape[1] + size)
        weights = np.column_stack((-slopes, np.eye(size)))
        surprise = builder.dense(builder.input, weights, -offset, exact=False)
        distance = builder.apply(Op.ABS, surprise, exact=False)
        yield builder.finish(builder.apply(Op.SUB, distance, widening * tolerance, exact=False))


def command_test(loop: MissionLoop, outer: Graph, members: Reals, rng: Generator) -> Graph:
    """y and a command -> the outer barrier where they would lead."""
    *_, slopes, offset = _fit(loop, members, rng, fault=True)
    builder = Builder(slopes.shape[1])
    predicted = builder.dense(builder.input, slopes, offset, exact=False)
    return builder.finish(builder.embed(outer, predicted))


def _fit(
    loop: MissionLoop, members: Reals, rng: Generator, *, fault: bool
) -> tuple[Reals, Reals, Reals, Reals]:
    """Rows of states and commands, their successors, and the best slopes and offset."""
    drawn = network_commands(loop, fault=fault) * (loop.fault if fault else nominal_range(loop))
    states = some_of(members, _SAMPLES, rng)
    pushes = rng.uniform(-8, 8, (_SAMPLES, len(drawn))).clip(-1, 1)
    given = np.column_stack((states, spread_over(drawn, pushes)))
    after = evaluate_ideal(loop.system.plant, given)
    known = given[:, : len(loop.states) + len(loop.commands)]
    middle, scale = known.mean(axis=0), known.std(axis=0) + 1e-300
    slopes = np.linalg.lstsq((known - middle) / scale, after - after.mean(axis=0))[0].T / scale
    missed = after - known @ slopes.T
    return known, after, slopes, (missed.max(axis=0) + missed.min(axis=0)) / 2


def no_successor_test(loop: MissionLoop) -> Graph:
    """Without the Fine guarantee, nothing rests on disturbances being nominal."""
    builder = Builder(2 * len(loop.states) + len(loop.commands))
    return builder.finish(builder.constant(-1.0, exact=False))
