"""The closed loops that the falsifier and the barrier searches are set on."""

from fractions import Fraction

import numpy as np

from safehold_offline.barrier.falsifier import Subject
from safehold_offline.barrier.sampling import DEVIATIONS
from safehold_offline.barrier.task import danger_graph
from safehold_offline.check.engine.statement import Period, beyond, clipped, sensed
from safehold_offline.check.loop import controlled_period, times_greatest_command
from safehold_offline.check.stochastic.loop import closed_loop
from safehold_offline.model.box import Box
from safehold_offline.model.builder import Value, call, graph_of
from safehold_offline.model.mission import Limits, MissionLoop
from safehold_offline.model.system import System
from safehold_offline.search.run import UNSAFE, columns_of, edges


def system_subject(system: System) -> Subject:
    reach = [(noise, 1 if noise.bounded else DEVIATIONS) for noise in system.noises]
    drawn = Box.of((noise.lower * times, noise.upper * times) for noise, times in reach)
    size, unsafe, controller = len(system.states), system.unsafe, system.controller
    allowed = [noise.allowance for noise in system.noises]
    command = None
    if controller:
        sizes = size, size, len(system.disturbances)
        command = graph_of(lambda s, n, _: call(controller, sensed(s, n)), *sizes)
    return Subject(
        period=Period(closed_loop(system), drawn),
        initial=system.initial,
        chosen=_without(drawn, allowed),
        rounding=np.where(allowed, drawn.outer()[1], 0.0),
        spread=np.zeros(size),
        danger=danger_graph(system.domain, lambda s: [call(unsafe, s)] if unsafe else []),
        dangers=(*edges(system.states, system.domain, "the domain's end"), UNSAFE),
        command=command,
        columns=columns_of(system),
    )


def loop_subject(loop: MissionLoop, limits: Limits) -> Subject:
    """For the hard limits, the fallback under faults. For the fine ones, the nominal network."""
    system, hard = loop.system, limits is loop.hard
    controller = loop.fallback if hard else loop.network
    period = controlled_period(loop, controller, fault=hard)
    size, unsafe = len(system.states), system.unsafe if hard else None

    def broken(state: Value) -> list[Value]:
        past = beyond(limits.box, state[list(limits.limited)])
        return [past, call(unsafe, state)] if unsafe else [past]

    def command(state: Value, noise: Value, _: Value) -> Value:
        return clipped(call(controller.graph, sensed(state, noise)), controller.limits)

    limited = tuple(system.states[index] for index in limits.limited)
    dangers = (
        *edges(system.states, system.domain, "the domain's end"),
        *edges(limited, limits.box, "the hard limit" if hard else "the fine limit"),
        UNSAFE,
    )
    driver = "the fallback" if hard else "the network"
    # The tachometer may as well be right. With latency, the error is a sensor's noise too.
    allowed = [*(noise.allowance for noise in system.noises), *[True] * len(loop.commands)]
    rounding = np.zeros(len(allowed))
    rounding[allowed] = np.resize(
        times_greatest_command(loop, loop.rounding).outer()[1], sum(allowed)
    )
    # The run shown has the default command on its way, but must fail with any that can be.
    initial = _at_power_on(loop)
    distances = np.abs(np.array(system.initial.outer()) - initial.inner()[0]).max(axis=0)
    return Subject(
        period=period,
        initial=initial,
        spread=np.where(np.arange(size) < size - pending_count(loop), 0.0, distances),
        chosen=_without(period.drawn, allowed),
        rounding=rounding,
        danger=danger_graph(system.domain, broken),
        dangers=tuple(f"with {driver} driving, {one}" for one in dangers),
        command=graph_of(command, size, size, len(period.drawn) - size),
        columns=(*columns_of(system), *(f"{name} rounding" for name in system.commands)),
    )


def _at_power_on(loop: MissionLoop) -> Box:
    """The initial set. With latency, the command on its way is as near the default as can be."""
    ranges, own = loop.system.initial.ranges, len(loop.states) - pending_count(loop)
    pending = (
        min(max(low, Fraction(x)), high)
        for x, (low, high) in zip(loop.default, ranges[own:], strict=False)
    )
    return Box.of([*ranges[:own], *((x, x) for x in pending)])


def pending_count(loop: MissionLoop) -> int:
    """How many of the states, the last ones, are commands on their way. See `check.loop`."""
    return sum(noise.allowance for noise in loop.system.sensor_noise)


def _without(drawn: Box, allowances: list[bool]) -> Box:
    zero = Fraction(0), Fraction(0)
    return Box.of(zero if is_one else x for x, is_one in zip(drawn.ranges, allowances, strict=True))
