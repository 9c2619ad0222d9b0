"""A mission's probability claims: one controller as it flies, under other noise."""

from dataclasses import replace

from safehold_offline.check.barrier import certified_bounds, rounded_down
from safehold_offline.check.safety_case import command_error
from safehold_offline.check.statement import call, clipped
from safehold_offline.model.builder import Builder
from safehold_offline.model.mission import Chance, MissionLoop
from safehold_offline.model.system import Noise, System
from safehold_offline.model.verdict import Rejected


def check_chance(loop: MissionLoop, chance: Chance, certificates: bytes) -> None:
    lower = certified_bounds(flown_system(loop, chance), certificates).lower
    if lower < chance.system.probability:
        raise Rejected(f"the certificates show a probability of only {rounded_down(lower)}")


def flown_system(loop: MissionLoop, chance: Chance) -> System:
    """The claim's system, with the board's clip and the actuator stage's error."""
    system, size = chance.system, len(loop.states)
    controller = loop.network if chance.controller == "network" else loop.fallback
    builder = Builder(size)
    command = builder.finish(clipped(call(controller.graph, builder.input), controller.limits))
    sizes = size, len(loop.commands), len(system.disturbances), len(loop.commands)
    builder, (s, u, d, error) = Builder.with_parts(*sizes)
    # No name in a file has a space.
    errors = {
        f"error in {name}": Noise("range", *ends)
        for name, ends in zip(system.commands, command_error(loop).ranges, strict=True)
    }
    return replace(
        system,
        controller=command,
        plant=builder.finish(call(system.plant, s, u + error, d)),
        disturbances={**system.disturbances, **errors},
    )
