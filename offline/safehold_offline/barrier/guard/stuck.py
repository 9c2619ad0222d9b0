"""The watch for a stuck sensor in a mission's loops. See `Plan.watch`.

A reading is stuck if it stays the same, to the last bit, although the plant should have moved it
by more than its noise; or although it has been seen to jitter with that noise. An alarm disarms the
board and leaves the fallback driving, so no proof rests on this graph.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from safehold_offline.model.builder import Builder, Value
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.mission import Mission, MissionLoop
from safehold_offline.model.obligation import Reals
from safehold_offline.model.system import support
from safehold_runtime.events import JITTERS, REPEATS
from safehold_runtime.graph import Graph, Op

_SAMPLES = 4096
_ROOM = 1.1  # for what the samples miss


class _Motion(NamedTuple):
    """A loop's change in a period, as the best linear fit over its domain and fault range."""

    by_state: Reals
    by_older_command: Reals  # which latency leaves acting
    by_command: Reals
    offset: Reals
    tolerance: Reals
    noise: Reals  # between the two ends of its range


def _block_diagonal(blocks: Sequence[Reals]) -> Reals:
    """scipy's would take longer to import than an unchanged mission does to pack."""
    ends = np.cumsum([block.shape[1] for block in blocks])
    pads = ((end - x.shape[1], ends[-1] - end) for x, end in zip(blocks, ends, strict=True))
    return np.vstack([np.pad(x, ((0, 0), pad)) for x, pad in zip(blocks, pads, strict=True)])


def stuck_watch(mission: Mission) -> Graph:
    fits = list(zip(*map(_motion, mission.loops), strict=True))
    slopes = np.hstack([_block_diagonal(each) for each in fits[:3]])
    offset, tolerance, noise = map(np.concatenate, fits[3:])
    n, m = len(noise), sum(len(loop.commands) for loop in mission.loops)
    builder, parts = Builder.with_parts(n, m, 2 * n, n, n, n, 1, n, m, 1)
    before, older, due, jitters, repeats, stuck, primed, sensed, sent, continues = parts

    def op(kind: Op, *operands: Value | Reals | float) -> Value:
        return builder.apply(kind, *operands, exact=False)

    moved = op(Op.ABS, op(Op.SUB, sensed, before))
    same, twice = op(Op.LESS_EQUAL, moved, 0), [*range(n)] * 2
    # Either way, the motion that no disturbance could have cancelled adds up: Page's CUSUM.
    weights, biases = np.vstack((slopes, -slopes)), np.hstack((offset, -offset))
    expected = builder.dense(builder.join([before, older, sent]), weights, biases, exact=False)
    counted = op(Op.MUL, same, op(Op.MUL, primed, continues))[twice]
    due = op(Op.MUL, counted, op(Op.RELU, op(Op.ADD, due, op(Op.SUB, expected, tolerance[twice]))))
    overdue = op(Op.SUB, op(Op.MAX, due[:n], due[n:]), _ROOM * noise)

    # A reading that repeats now and then is a slow or coarse one, and starts its count again.
    least = op(Op.ADD, op(Op.ABS, expected[:n]), np.where(noise > 0, noise / 200, 1e30))
    counting = op(
        Op.MIN, op(Op.ADD, jitters, op(Op.LESS, op(Op.ADD, least, least), moved)), JITTERS
    )
    jitters = op(Op.WHERE, same, jitters, op(Op.WHERE, repeats, 0, counting))
    repeats = op(Op.MUL, same, op(Op.MIN, op(Op.ADD, repeats, 1), REPEATS))
    silent = op(Op.LESS_EQUAL, JITTERS + REPEATS, op(Op.ADD, jitters, repeats))

    stuck = op(Op.MUL, same, op(Op.LESS, 0, op(Op.MAX, overdue, op(Op.ADD, stuck, silent))))
    alarm = builder.dense(stuck, np.ones(n), exact=False)
    return builder.finish(
        builder.join([sensed, sent, due, jitters, repeats, stuck, continues, alarm])
    )


def _motion(loop: MissionLoop) -> _Motion:
    system, rng, n, m = loop.system, np.random.default_rng(0), len(loop.states), len(loop.commands)
    pushes = 8 * rng.uniform(-1, 1, (_SAMPLES, len(loop.fault)))
    lower, upper = loop.fault.outer()
    faults = lower + (upper - lower) * (1 + pushes.clip(-1, 1)) / 2
    states = rng.uniform(*system.domain.outer(), (_SAMPLES, n))
    older, commands = rng.uniform(*loop.pending_range.outer(), (2, _SAMPLES, m))
    known = np.hstack((states, older, commands))
    given = known if loop.delayed_plant else np.hstack((states, commands))
    with np.errstate(all="ignore"):
        change = (
            evaluate_ideal(loop.delayed_plant or system.plant, np.hstack((given, faults))) - states
        )
    lowest, highest = support(system.sensor_noise).outer()
    if not (np.abs(change) < 1e15).all() or not (np.abs(known) < 1e15).all():
        nothing = np.zeros((n, n)), np.zeros((n, m)), np.zeros((n, m)), np.zeros(n)
        return _Motion(*nothing, np.ones(n), highest - lowest)
    middle, scale = known.mean(axis=0), known.std(axis=0) + 1e-300
    scaled = np.where(np.ptp(known, axis=0) > 0, (known - middle) / scale, 0)
    slopes = np.linalg.lstsq(scaled, change - change.mean(axis=0))[0].T / scale
    missed = change - known @ slopes.T
    # A change of less than a float32's last place may not show.
    unseen = 2.0**-22 * (np.abs(states).max(axis=0) + np.abs(known).max(axis=0) @ np.abs(slopes).T)
    tolerance = (
        _ROOM * np.ptp(missed, axis=0) / 2
        + np.abs(slopes[:, :n]) @ np.maximum(-lowest, highest)
        + unseen
    )
    offset = (missed.max(axis=0) + missed.min(axis=0)) / 2
    by_state, by_older, by_command = np.hsplit(slopes, [n, n + m])
    return _Motion(by_state, by_older, by_command, offset, tolerance, highest - lowest)
