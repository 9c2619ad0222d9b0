"""A system's loop and its sets, as parts for the graphs that the rules bound."""

from dataclasses import replace

from safehold_offline.check.engine.rewrites import loosened
from safehold_offline.check.engine.statement import beyond, level, sensed
from safehold_offline.model.builder import Builder, Value, call, joined
from safehold_offline.model.certificates import Invariant
from safehold_offline.model.system import Noise, System
from safehold_runtime.graph import Graph


def in_onnxruntime(system: System) -> System:
    """The system with its controller run by onnxruntime or a board, and not by a board alone."""
    return replace(system, controller=system.controller and loosened(system.controller))


def closed_loop(system: System) -> Graph:
    """The state, and then `system.noises` -> the next state."""
    size = len(system.states)
    builder, (state, noise, disturbance) = Builder.with_parts(size, size, len(system.disturbances))
    command = [call(system.controller, sensed(state, noise))] if system.controller else []
    return builder.finish(call(system.plant, state, *command, disturbance))


def random_inputs(system: System) -> list[Noise]:
    """Those of `system.noises` that vary, and that something reads."""
    return [system.noises[position] for position in _varying(system)]


def advanced(system: System, state: Value, drawn: Value) -> Value:
    """The next state, given values for `random_inputs`."""
    builder, varying = state.builder, _varying(system)
    fixed = [float(noise.lower) for noise in system.noises]
    places = [varying.index(j) if j in varying else len(drawn) + j for j in range(len(fixed))]
    noises = builder.gather([drawn, builder.constant(fixed, exact=True)], places)
    return call(closed_loop(system), state, noises)


def dangers(system: System, state: Value) -> Value:
    """The state has failed if one of these is above 0, and is live if all are below 0."""
    unsafe = [call(system.unsafe, state)] if system.unsafe else []
    return joined(beyond(system.domain, state), *unsafe)


def outside(core: Invariant | None, state: Value) -> Value:
    """Below 0 only inside the core."""
    return level(core.barrier, state) - 1.0 if core else state.builder.constant(1, exact=True)


def _varying(system: System) -> list[int]:
    first = 0 if system.controller else len(system.states)
    return [j for j, noise in enumerate(system.noises) if j >= first and noise.lower < noise.upper]
