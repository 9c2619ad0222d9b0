"""A mission's probability claims: one controller as it flies, under other noise."""

from dataclasses import replace
from fractions import Fraction

from safehold_offline.check.engine.statement import clipped
from safehold_offline.check.mission.safety_case import command_error
from safehold_offline.check.stochastic.barrier import certified_bounds, rounded_down
from safehold_offline.model.builder import call, graph_of
from safehold_offline.model.mission import Chance, MissionLoop
from safehold_offline.model.system import Noise, System
from safehold_offline.model.verdict import Rejected


def check_chance(flown: System, certificates: bytes) -> Fraction:
    """The probability that the certificates show. Raises Rejected if it is below the claim's."""
    lower = certified_bounds(flown, certificates, with_upper=False).lower
    if lower < flown.probability:
        raise Rejected(f"the certificates show a probability of only {rounded_down(lower)}")
    return lower


def flown_system(loop: MissionLoop, chance: Chance) -> System:
    """The claim's system, with the board's clip and the actuator stage's error."""
    system, size = chance.system, len(loop.states)
    controller = loop.network if chance.controller == "network" else loop.fallback
    sizes = size, len(loop.commands), len(system.disturbances), len(loop.commands)
    # No name in a file has a space.
    errors = {
        f"error in {name}": Noise("range", *ends, allowance=True)
        for name, ends in zip(system.commands, command_error(loop, fault=False).ranges, strict=True)
    }
    return replace(
        system,
        controller=graph_of(lambda y: clipped(call(controller.graph, y), controller.limits), size),
        plant=graph_of(lambda s, u, d, error: call(system.plant, s, u + error, d), *sizes),
        disturbances={**system.disturbances, **errors},
    )
