"""A mission's loop as its claims see it: what is drawn in a period, and latency as state."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from safehold_offline.check.engine.statement import Step, clipped, sensed
from safehold_offline.model.box import Box
from safehold_offline.model.builder import Builder, call, widened
from safehold_offline.model.mission import Limits, MissionLoop
from safehold_offline.model.system import Noise, System, support
from safehold_runtime.plan import Controller, Ranges, Signal, Wheel

# In greatest commands. An ellipsoid that holds them all reaches well beyond them.
_ROOM = Fraction(4)


def controlled_step(loop: MissionLoop, controller: Controller, *, fault: bool) -> Step:
    """What is drawn is the sensor noise, the disturbances and the actuator stage's error."""
    disturbances = loop.fault if fault else nominal_range(loop)
    drawn = support(loop.system.sensor_noise), disturbances, command_error(loop, fault=fault)
    builder, (s, n, d, error) = Builder.with_parts(len(loop.states), *map(len, drawn))
    u = clipped(call(controller.graph, sensed(s, n)), controller.limits) + error
    return Step(builder.finish(call(loop.system.plant, s, u, d)), drawn[0] * drawn[1] * drawn[2])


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


def augmented_with_delay(loop: MissionLoop) -> MissionLoop:
    """A loop with latency, as one without: the command on its way becomes part of the state.

    The board knows that command, up to the actuator stage's error, which so serves as its noise.
    """
    if loop.delayed_plant is None:
        return loop
    count, size = len(loop.commands), len(loop.states)
    pending = tuple(Signal(f"last_{one.name}", one.unit) for one in loop.commands)
    unlimited = np.full(count, np.finfo(np.float32).max)
    error = command_error(loop, fault=True)
    # A claim of probability may begin under either controller, and after any noise.
    any_command = loop.pending_range + error
    builder, (s, last, u, d) = Builder.with_parts(size, count, count, len(loop.fault))
    plant = builder.finish(builder.join([call(loop.delayed_plant, s, last, u, d), u]))

    def with_pending(system: System, at_start: Box) -> System:
        errors = (Noise("range", *ends, allowance=True) for ends in error.ranges)
        return replace(
            system,
            states=(*system.states, *(one.name for one in pending)),
            domain=system.domain * times_greatest_command(loop, _ROOM),
            initial=system.initial * at_start,
            sensor_noise=(*system.sensor_noise, *errors),
            controller=None,
            plant=plant,
            unsafe=system.unsafe and widened(system.unsafe, count),
        )

    def limited(limits: Limits) -> Limits:
        return replace(limits, between_samples=widened(limits.between_samples, count))

    lower, upper = loop.sensor_range.lower, loop.sensor_range.upper
    return replace(
        loop,
        system=with_pending(loop.system, loop.allowances.pending or any_command),
        states=(*loop.states, *pending),
        sensor_range=Ranges(np.append(lower, -unlimited), np.append(upper, unlimited)),
        hard=limited(loop.hard),
        fine=loop.fine and limited(loop.fine),
        chances=tuple(
            replace(one, system=with_pending(one.system, any_command)) for one in loop.chances
        ),
        delayed_plant=None,
    )
