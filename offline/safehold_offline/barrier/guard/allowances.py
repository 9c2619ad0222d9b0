"""Chooses a mission's allowances: each about as small as its claim can be proved with."""

from bisect import bisect_left
from dataclasses import replace
from fractions import Fraction

import numpy as np
from numpy.random import Generator

from safehold_offline.barrier.sampling import sample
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
from safehold_offline.search.split import prove
from safehold_runtime.plan import Controller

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
    """By any network within its limits, or by the fallback for any sample that a board takes."""
    limits, rng = Box.from_floats(loop.network.limits), np.random.default_rng(0)
    anywhere = loop.system.domain, Box.from_floats(loop.sensor_range)
    sent = np.vstack([_outputs(loop, loop.fallback, states, rng) for states in anywhere])
    return limits.contains(_box(commands, commands)) or is_among(sent, commands)


def seen_pending(loop: MissionLoop) -> Reals:
    """Rows of commands that the board does send within the domain."""
    rng, own = np.random.default_rng(0), [loop.network] if loop.system.controller else []
    sent = [_outputs(loop, one, loop.system.domain, rng) for one in (loop.fallback, *own)]
    return np.vstack(sent)


def is_among(sent: Reals, commands: Reals) -> bool:
    """The ranges of several commands would not say which of their values go together."""
    if len(commands) == 1:
        return bool(sent.min(initial=np.inf) <= commands[0] <= sent.max(initial=-np.inf))
    return bool((sent == commands).all(axis=1).any())


def range_of(rows: Reals) -> Box:
    return _box(rows.min(axis=0), rows.max(axis=0))


def _outputs(loop: MissionLoop, controller: Controller, states: Box, rng: Generator) -> Reals:
    """Rows of clipped commands, at some of these measured states."""
    records = loop.command_range if loop.delayed_plant else Box((), ())
    raw = evaluate_as_flown(controller.graph, sample(states * records, _SAMPLES, rng))
    return raw[np.isfinite(raw).all(axis=1)].clip(controller.limits.lower, controller.limits.upper)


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
    usual = _outputs(loop, loop.fallback, loop.system.initial, rng)
    low, high = range_of(usual).outer() if len(usual) else (lower, upper)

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
