"""A loop with latency, as one without: the command that is on its way becomes part of the state."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from safehold_offline.check.loop import command_error, times_greatest_command
from safehold_offline.model.box import Box
from safehold_offline.model.builder import Builder, call, widened
from safehold_offline.model.mission import Limits, MissionLoop
from safehold_offline.model.system import Noise, System
from safehold_runtime.signals import Ranges, Signal

# In greatest commands. An ellipsoid that holds them all reaches well beyond them.
_ROOM = Fraction(4)


def augmented_with_delay(loop: MissionLoop) -> MissionLoop:
    """The board knows that command, up to the actuator stage's error, which serves as its noise."""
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
