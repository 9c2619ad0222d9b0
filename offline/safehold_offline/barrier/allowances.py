"""Chooses a mission's allowances: each about as small as its claim can be proved with."""

from bisect import bisect_left
from dataclasses import replace
from fractions import Fraction

import numpy as np
from numpy.random import Generator

from safehold_offline.barrier.sampling import sample
from safehold_offline.barrier.split import prove
from safehold_offline.check.mission.allowances import (
    encode_allowances,
    pending_claim,
    tachometer_claim,
)
from safehold_offline.check.mission.safety_case import command_error, times_greatest_command
from safehold_offline.jobs import Deadline
from safehold_offline.model.box import Box
from safehold_offline.model.ideal import evaluate_as_flown, evaluate_ideal
from safehold_offline.model.mission import ROUNDING, Allowances, Mission, MissionLoop
from safehold_offline.model.obligation import Obligation, Reals
from safehold_offline.model.verdict import Proved

_SAMPLES = 4096
_BOXES_A_TRY = 20_000
_WIDENINGS = (1.02, 1.1, 1.5, 4.0)
# Of the way from what the fallback sends in the initial set, to its limits.
_SHARES = [2 ** (-half / 2) for half in range(24, 0, -1)]


def find_allowances(mission: Mission, deadline: Deadline, seed: int) -> bytes:
    """As the evidence keeps them. Their claims are proved later, like any other."""
    rng = np.random.default_rng(seed)
    if mission.tachometer:
        mission = _with_speed_errors(mission, deadline, rng)
    loops = (_with_pending(x, deadline, rng) if x.delayed_plant else x for x in mission.loops)
    return encode_allowances(replace(mission, loops=tuple(loops)))


def can_be_sent(loop: MissionLoop, commands: Reals) -> bool:
    """A network may give anything within its limits. A fallback need not reach its own."""
    point = _box(commands, commands)
    # The ranges of several commands do not say which of their values go together.
    dense = sent_range(loop) if len(commands) == 1 else Box.from_floats(loop.network.limits)
    return dense.contains(point) or bool((_sent(loop) == commands).all(axis=1).any())


def sent_range(loop: MissionLoop) -> Box:
    sent = _sent(loop)
    return _box(sent.min(axis=0), sent.max(axis=0))


def _sent(loop: MissionLoop) -> Reals:
    """Rows of commands that a board can send. A disarmed one does so outside the domain too."""
    rng, limits = np.random.default_rng(0), Box.from_floats(loop.network.limits)
    anywhere = loop.system.domain, Box.from_floats(loop.sensor_range)
    return np.vstack([sample(limits, 64, rng), *(_fallback_at(loop, x, rng) for x in anywhere)])


def _fallback_at(loop: MissionLoop, states: Box, rng: Generator) -> Reals:
    """Rows of commands that the fallback does send, at some of these measured states."""
    records = loop.command_range if loop.fallback.graph.inputs > len(states) else Box((), ())
    raw = evaluate_as_flown(loop.fallback.graph, sample(states * records, _SAMPLES, rng))
    limits = loop.fallback.limits
    return raw[np.isfinite(raw).all(axis=1)].clip(limits.lower, limits.upper)


def _with_speed_errors(mission: Mission, deadline: Deadline, rng: Generator) -> Mission:
    claim = tachometer_claim(mission)
    points = sample(_box(claim.lower, claim.upper), _SAMPLES, rng)
    # A goal is strict, so even a command that no speed moves needs some room.
    least = [x for one in mission.loops for x in times_greatest_command(one, ROUNDING).upper]
    missed = np.abs(evaluate_ideal(claim.graph, points)[:, : 2 * len(least)])
    worst = np.nan_to_num(missed, posinf=0).max(axis=0).reshape(2, -1)
    cuts = np.cumsum([len(loop.commands) for loop in mission.loops])[:-1]
    for widening in _WIDENINGS:
        by_loop = np.split(
            np.minimum(widening * worst + np.array(least, float), 1e30), cuts, axis=1
        )
        loops = (
            replace(loop, allowances=Allowances(_exact(nominal), _exact(fault)))
            for loop, (nominal, fault) in zip(mission.loops, by_loop, strict=True)
        )
        mission = replace(mission, loops=tuple(loops))
        if _holds(tachometer_claim(mission), deadline):
            break
    return mission


def _with_pending(loop: MissionLoop, deadline: Deadline, rng: Generator) -> MissionLoop:
    lower, upper = (Box.from_floats(loop.fallback.limits) + command_error(loop, fault=True)).outer()
    # The default command is among them, so that a run from power-on starts in the initial set.
    default = np.clip(loop.default, *loop.command_range.inner())
    usual = np.vstack((_fallback_at(loop, loop.system.initial, rng), default))
    low, high = usual.min(axis=0), usual.max(axis=0)
    lower, upper = np.minimum(lower, low), np.maximum(upper, high)

    def allowing(pending: Box) -> MissionLoop:
        return replace(loop, allowances=replace(loop.allowances, pending=pending))

    tries = [allowing(_box(low + x * (lower - low), high + x * (upper - high))) for x in _SHARES]
    first = bisect_left(tries, True, key=lambda one: _holds(pending_claim(one), deadline))
    return tries[first] if first < len(tries) else allowing(_box(lower, upper))


def _holds(claim: Obligation, deadline: Deadline) -> bool:
    return isinstance(prove(claim, deadline, max_leaves=_BOXES_A_TRY), Proved)


def _box(lower: Reals, upper: Reals) -> Box:
    return Box(_exact(lower), _exact(upper))


def _exact(numbers: Reals) -> tuple[Fraction, ...]:
    return tuple(map(Fraction, numbers.tolist()))
