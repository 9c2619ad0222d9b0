"""Reads one loop of a mission, with its system file."""

from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from safehold_offline.model.box import Box
from safehold_offline.model.builder import Builder, widened
from safehold_offline.model.mission import Allowances, Chance, Limits, MissionLoop
from safehold_offline.model.system import System
from safehold_offline.read.expression import Scope
from safehold_offline.read.fields import Range, for_each, require_known
from safehold_offline.read.mission_file import LimitsTable, LoopTable, MissionFile
from safehold_offline.read.system import SystemFile
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Graph
from safehold_runtime.plan import Controller
from safehold_runtime.signals import Signal

_ANY_FLOAT32 = Fraction(float(np.finfo(np.float32).max))


def read_loop(
    path: Path, name: str, table: LoopTable, file: SystemFile, mission: MissionFile
) -> MissionLoop:
    place, system = f"loop.{name}", file.system(under_policy=bool(mission.policy))
    if not system.commands:
        raise InputError(path, "that file has no [controller]", "Add one.", f"{place}.system")
    if system.exact:
        remedy = "Use rk4, and a continuous file for what happens between samples."
        raise InputError(
            file.path, "a mission's guard cannot use `exact`", remedy, "derivative.method"
        )
    if not all(noise.bounded for noise in system.noises):
        raise InputError(
            path,
            "that file has normal noise, which no guarantee of certain safety can cover",
            "Give the noise a bound: uniform, triangular or range.",
            f"{place}.system",
        )
    states, commands = system.states, system.commands
    units = for_each(path, f"{place}.units", table.units, states + commands, "")
    signals = tuple(map(Signal, states + commands, units))
    unlimited = (-_ANY_FLOAT32, _ANY_FLOAT32)
    sensed = for_each(path, f"{place}.sensor_range", table.sensor_range, states, unlimited)

    def controller(key: str, graph: Graph, limits: dict[str, Range]) -> Controller:
        ranges = for_each(path, f"{place}.{key}.limits", limits, commands)
        return Controller(graph, Box.of(ranges).as_float32())

    late, plant = (mission.latency.sensing_s + mission.latency.command_s) / mission.period_s, None
    file.require_period(mission.period_s, table.period_constant, f"{place}.period_constant")
    if late or table.period_constant:
        from safehold_offline.read.latency import delayed_plant, require_still_in_no_time

        if table.period_constant and not file.table.derivative:
            require_still_in_no_time(file, table.period_constant)
        if late and not (plant := delayed_plant(file, table.period_constant, late)):
            remedy = "To part the period at the latency, name the constant that is its length."
            raise InputError(path, "this is missing", remedy, f"{place}.period_constant")
    pending = [f"last_{command}" for command in commands] if late else []
    builder, (state, last) = Builder.with_parts(len(states), len(pending))
    scope = file.scope(state, path, exact=False)
    scope.define_elements(pending, last, "latency")
    law = scope.vector(f"{place}.fallback.command", table.fallback.command, commands)
    network, fallback = _network(path, place, table, system, mission), builder.finish(law)
    if late and not mission.policy:
        network = widened(network, len(pending))
    chances: tuple[Chance, ...] = ()
    if table.probability:
        from safehold_offline.read.chance import read_chance

        within, stated = f"{place}.probability", table.probability.items()
        chances = tuple(read_chance(path, within, key, one, file, system) for key, one in stated)
    loop = MissionLoop(
        name=name,
        system=system,
        states=signals[: len(states)],
        commands=signals[len(states) :],
        sensor_range=Box.of(sensed).as_float32(),
        network=controller("network", network, table.network.limits),
        fallback=controller("fallback", fallback, table.fallback.limits),
        fault=_fault(path, f"{place}.fault", table.fault, system),
        hard=_limits(path, f"{place}.hard", table.hard, file),
        fine=_limits(path, f"{place}.fine", table.fine, file) if table.fine else None,
        allowances=Allowances.none(len(commands)),
        chances=chances,
        delayed_plant=plant,
    )
    for key, one in table.arrival.items():
        from safehold_offline.read.arrival import read_arrival

        arrival = read_arrival(path, key, one, file, loop, mission.period_s)
        loop = replace(loop, arrivals=(*loop.arrivals, arrival))
    return loop


def _network(
    path: Path, place: str, table: LoopTable, system: System, mission: MissionFile
) -> Graph:
    """The loop's own network, or what makes its commands of the policy's action."""
    key, law = f"{place}.network.command", table.network.command
    if system.controller:
        if law:
            raise InputError(path, "needs a [policy]", "Scale the outputs in the system file.", key)
        return system.controller
    drivers = [
        one.controller for kind in (table.probability, table.arrival) for one in kind.values()
    ]
    if table.fine or "network" in drivers:
        problem = "has fine limits or a claim for the network, but a policy gets Hard alone"
        raise InputError(path, problem, "Remove them.", place)
    action = mission.policy.action if mission.policy else []
    scope = Scope(path, Builder(len(action)), exact=False)
    scope.define_elements(action, scope.builder.input, "policy.action")
    return scope.builder.finish(scope.vector(key, law, system.commands))


def _fault(path: Path, place: str, table: dict[str, Range], system: System) -> Box:
    require_known(path, place, table, list(system.disturbances))
    nominal = {name: (noise.lower, noise.upper) for name, noise in system.disturbances.items()}
    for name, wider in table.items():
        if not Box.of([wider]).contains(Box.of([nominal[name]])):
            low, high = map(float, nominal[name])
            problem = f"does not cover the nominal range, {low:g} to {high:g}"
            raise InputError(path, problem, "Widen it.", f"{place}.{name}")
    return Box.of((nominal | table).values())


def _limits(path: Path, place: str, table: LimitsTable, file: SystemFile) -> Limits:
    require_known(path, f"{place}.limits", table.limits, file.states)
    names = tuple(name for name in file.states if name in table.limits)
    strays = dict.fromkeys(names, "0") | table.between_samples
    place = f"{place}.between_samples"
    scope = file.scope(Builder(len(file.states)).input, path, exact=True)
    between = scope.builder.finish(scope.vector(place, strays, names))
    if any(0 in node.operands for node in between.nodes):
        raise InputError(path, "depends on the state", "Use only numbers and constants.", place)
    return Limits(
        limited=tuple(map(file.states.index, names)),
        box=Box.of(table.limits[name] for name in names),
        between_samples=between,
        barrier=table.barrier,
    )
