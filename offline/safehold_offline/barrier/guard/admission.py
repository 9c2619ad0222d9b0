"""Whether a guard that tests commands lets a network hold the initial set at rest.

Hard holds even of a guard that lets nothing through, so no claim would tell.
"""

import numpy as np

from safehold_offline.barrier.sampling import sample
from safehold_offline.barrier.subjects import pending_count
from safehold_offline.check.claims.guard import LoopCase
from safehold_offline.check.loop import nominal_range
from safehold_offline.model.box import Box
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.mission import MissionLoop
from safehold_offline.model.obligation import Reals
from safehold_offline.model.system import support
from safehold_offline.model.words import point_in_words

_STARTS = 1024
_NEWTON_STEPS = 4
_DIFFERENCE = 1e-4  # of a command's range


def at_rest(loop: MissionLoop) -> Reals:
    """Rows of a measured initial state, and the network's command that moves it least."""
    system, own = loop.system, len(loop.states) - pending_count(loop)
    measured = Box.of((system.initial + support(system.sensor_noise)).ranges[:own])
    states = sample(measured, _STARTS, np.random.default_rng(0))
    lower, upper = Box.from_floats(loop.network.limits).inner()
    calm = np.tile(np.mean(nominal_range(loop).inner(), axis=0), (len(states), 1))
    widths = np.ptp(system.domain.inner(), axis=0)[:own]

    def rows(commands: Reals) -> Reals:
        """At rest, the command on its way is the same one."""
        return np.hstack((states, *[commands] * (2 if pending_count(loop) else 1)))

    def motion(commands: Reals) -> Reals:
        after = evaluate_ideal(system.plant, np.hstack((rows(commands), calm)))
        return np.asarray(np.nan_to_num((after[:, :own] - states) / widths, posinf=0, neginf=0))

    commands, nudges = np.tile((lower + upper) / 2, (len(states), 1)), np.diag(upper - lower)
    for _ in range(_NEWTON_STEPS):
        moved = motion(commands)
        slopes = [(motion(commands + _DIFFERENCE * x) - moved) / _DIFFERENCE for x in nudges]
        change = np.linalg.pinv(np.stack(slopes, axis=-1)) @ moved[..., None]
        commands = (commands - change[..., 0] @ nudges).clip(lower, upper)
    return rows(commands)


def lockout(case: LoopCase) -> str | None:
    """Words for where the guard keeps out a network that only holds still, if it does anywhere."""
    loop = case.loop
    if loop.fine:  # `engage` is proved
        return None
    resting = at_rest(loop)
    levels = evaluate_ideal(case.guard.inner, resting)[:, 0]
    refused = ~(levels <= case.guard.levels.entry)
    if not refused.any():
        return None
    own, worst = len(loop.states) - pending_count(loop), resting[levels.argmax()]
    spans = ", ".join(
        f"{name} from {values.min():.4g} to {values.max():.4g}"
        for name, values in zip(loop.system.states[:own], resting[refused].T, strict=False)
    )
    return (
        f"the guard of {loop.name} keeps the network out of part of the initial set, even if it "
        f"only holds still, and the fallback drives there. That is so at {refused.sum()} of "
        f"{len(resting)} sampled states, with {spans}; and most of all at "
        f"{point_in_words(loop.system.states[:own], worst)}, with "
        f"{point_in_words(loop.system.commands, worst[len(loop.states) :])}. "
        "Widen the hard limits, or narrow the initial set, the network's limits or the fault range"
    )
