"""A mission's loop as its claims see it: one period, and the ranges of what is drawn in it."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from safehold_offline.check.engine.statement import Period, clipped, sensed
from safehold_offline.model.box import Box
from safehold_offline.model.builder import Builder, call, graph_of
from safehold_offline.model.mission import Chance, MissionLoop
from safehold_offline.model.system import Noise, System, support
from safehold_runtime.plan import Controller, Wheel
from safehold_runtime.signals import Ranges


def controlled_period(loop: MissionLoop, controller: Controller, *, fault: bool) -> Period:
    """What is drawn is the sensor noise, the disturbances and the actuator stage's error."""
    disturbances = loop.fault if fault else nominal_range(loop)
    drawn = support(loop.system.sensor_noise), disturbances, command_error(loop, fault=fault)
    builder, (s, n, d, error) = Builder.with_parts(len(loop.states), *map(len, drawn))
    u = clipped(call(controller.graph, sensed(s, n)), controller.limits) + error
    return Period(builder.finish(call(loop.system.plant, s, u, d)), drawn[0] * drawn[1] * drawn[2])


def as_driven(loop: MissionLoop, chance: Chance, *, fault: bool) -> System:
    """The claim's system, with the board's clip and the actuator stage's error."""
    system, y, u = chance.system, len(loop.states), len(loop.commands)
    driver = loop.network if chance.controller == "network" else loop.fallback
    errors = zip(system.commands, command_error(loop, fault=fault).ranges, strict=True)
    # No name in a file has a space.
    drawn = {f"error in {name}": Noise("range", *ends, allowance=True) for name, ends in errors}
    sizes = y, u, len(system.disturbances), u
    return replace(
        system,
        controller=graph_of(lambda y: clipped(call(driver.graph, y), driver.limits), y),
        plant=graph_of(lambda s, u, d, error: call(system.plant, s, u + error, d), *sizes),
        disturbances={**system.disturbances, **drawn},
    )


def network_commands(loop: MissionLoop, *, fault: bool) -> Box:
    """All that the plant can be given while a network drives."""
    return Box.from_floats(loop.network.limits) + command_error(loop, fault=fault)


def nominal_range(loop: MissionLoop) -> Box:
    return support(loop.system.disturbances.values())


def speed_limits(wheels: tuple[Wheel, ...]) -> Ranges:
    fastest = np.array([wheel.speed_limit_rad_s for wheel in wheels], np.float32)
    return Ranges(-fastest, fastest)


def command_error(loop: MissionLoop, *, fault: bool) -> Box:
    """What the plant gets, less the command: the bounds of `motor` and `tachometer`, added."""
    by_speed = loop.allowances.fault_error if fault else loop.allowances.nominal_error
    return times_greatest_command(loop, loop.rounding) + Box.about_zero(by_speed)


def times_greatest_command(loop: MissionLoop, factor: Fraction) -> Box:
    """A range about 0 for each command. It has some width even if the command is always 0."""
    sizes = (max(-low, high, Fraction(1, 10**30)) for low, high in loop.command_range.ranges)
    return Box.about_zero(size * factor for size in sizes)
