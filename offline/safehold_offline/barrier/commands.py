"""Which commands a board really sends. A claim allows for all, but a refutation may not."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from safehold_offline.barrier.sampling import sample
from safehold_offline.model.box import Box
from safehold_offline.model.ideal import evaluate_as_flown
from safehold_offline.model.mission import MissionLoop
from safehold_offline.model.obligation import Reals
from safehold_offline.model.verdict import Refuted, Unknown
from safehold_offline.search.prover import Counterexample, Failure
from safehold_runtime.plan import Controller

NOT_SENT = "The limits allow that command, but no controller was seen to send it: narrow them."
_SAMPLES = 4096


def refuted_if_sent(failure: str, loops: Sequence[MissionLoop], commands: Reals) -> Failure:
    """The loops' commands are laid end to end."""
    parts = np.split(commands, np.cumsum([len(loop.commands) for loop in loops]))
    if all(map(_can_be_sent, loops, parts)):
        return Refuted(Counterexample(failure))
    return Unknown(f"{failure} {NOT_SENT}")


def _can_be_sent(loop: MissionLoop, commands: Reals) -> bool:
    """By any network within its limits, or by the fallback for any sample that a board takes."""
    limits, rng = Box.from_floats(loop.network.limits), np.random.default_rng(0)
    anywhere = loop.system.domain, Box.from_floats(loop.sensor_range)
    sent = np.vstack([sent_by(loop, loop.fallback, states, rng) for states in anywhere])
    return limits.contains(Box.between(commands, commands)) or is_among(sent, commands)


def seen_pending(loop: MissionLoop) -> Reals:
    """Rows of commands that the board does send within the domain."""
    rng, own = np.random.default_rng(0), [loop.network] if loop.system.controller else []
    return np.vstack([sent_by(loop, x, loop.system.domain, rng) for x in (loop.fallback, *own)])


def is_among(sent: Reals, commands: Reals) -> bool:
    """The ranges of several commands would not say which of their values go together."""
    if len(commands) == 1:
        return bool(sent.min(initial=np.inf) <= commands[0] <= sent.max(initial=-np.inf))
    return bool((sent == commands).all(axis=1).any())


def sent_by(loop: MissionLoop, controller: Controller, states: Box, rng: Generator) -> Reals:
    """Rows of clipped commands, at some of these measured states."""
    records = loop.command_range if loop.delayed_plant else Box((), ())
    raw = evaluate_as_flown(controller.graph, sample(states * records, _SAMPLES, rng))
    return raw[np.isfinite(raw).all(axis=1)].clip(controller.limits.lower, controller.limits.upper)
