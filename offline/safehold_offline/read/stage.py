"""A mission's actuator stage: what the board sends, and what the plants make of it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np

from safehold_offline.model.box import Box
from safehold_offline.model.builder import Builder, graph_of
from safehold_offline.model.mission import MissionLoop, qualified
from safehold_offline.read.fields import for_each
from safehold_offline.read.mission_file import MissionFile
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Graph, Op
from safehold_runtime.plan import Actuators
from safehold_runtime.signals import MAX_SIGNALS, Ranges, Signal


@dataclass(frozen=True, eq=False)
class Stage:
    signals: list[Signal]
    limits: Box
    sent: Graph
    applied: Graph
    axes: tuple[tuple[float, ...], ...] | None = None  # see `Mission.wheel_axes`

    def actuators(self, path: Path, defaults: Mapping[str, Fraction]) -> Actuators:
        names = [signal.name for signal in self.signals]
        default = for_each(path, "default_command", defaults, names, Fraction(0))
        bounds = self.limits.as_float32()
        within = np.clip(np.array(default, np.float32), bounds.lower, bounds.upper)
        for name, value, sent in zip(names, default, within.tolist(), strict=True):
            # A limit is rounded inward, so a value at that limit moves by one float32.
            if not math.isclose(value, sent, rel_tol=2**-22):
                problem, place = (
                    f"{float(value):g} is outside its limits",
                    f"default_command.{name}",
                )
                raise InputError(path, problem, "Give a value within them.", place)
        return Actuators(tuple(self.signals), _held_at_zero(self.sent, bounds), within)


def _held_at_zero(sent: Graph, limits: Ranges) -> Graph:
    """No bound on rounding keeps a signal from crossing a limit of 0, so the board clips there."""
    builder = Builder(sent.inputs)
    signals = builder.embed(sent, builder.input)
    for op, ends in ((Op.MAX, limits.lower), (Op.MIN, limits.upper)):
        if (ends == 0).any():
            held = builder.apply(op, signals, 0, exact=False)
            signals = builder.gather(
                [signals, held], np.arange(len(ends)) + len(ends) * (ends == 0)
            )
    return builder.finish(signals)


def require_one_stage(path: Path, file: MissionFile, loops: Sequence[MissionLoop]) -> None:
    if sum(len(loop.commands) for loop in loops) > MAX_SIGNALS:
        raise InputError(path, f"has more than {MAX_SIGNALS} commands", "Split the mission.")
    applied = [f"loop.{name}.applied" for name, one in file.loop.items() if one.applied]
    axes = [f"wheel.{name}.axis" for name, one in file.wheel.items() if one.axis]
    for wrong, problem, places in (
        (applied and not file.actuator, "needs [actuator] tables", applied),
        (axes and not file.allocation, "needs an [allocation]", axes),
        (file.allocation and file.actuator, "cannot be used beside an [allocation]", ["actuator"]),
    ):
        if wrong:
            raise InputError(path, problem, "Remove it, or mend the actuator stage.", places[0])


def direct_stage(file: MissionFile, loops: Sequence[MissionLoop]) -> Stage:
    """The commands are sent as they are."""
    owned = [(loop.name, command) for loop in loops for command in loop.commands]
    names = qualified([(loop, command.name) for loop, command in owned])
    signals = [Signal(name, command.unit) for name, (_, command) in zip(names, owned, strict=True)]
    limits = Box.of(pair for loop in loops for pair in loop.command_range.ranges)
    same = graph_of(lambda commands, _: commands, len(signals), len(file.wheel))
    return Stage(signals, limits, same, same)
