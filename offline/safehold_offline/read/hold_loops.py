"""Derives a hold's three loops and its actuator stage, from the description and the design."""

from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction

import numpy as np

from safehold_offline.model.box import Box, as_float
from safehold_offline.model.builder import Builder, Value, call, graph_of, joined, widened
from safehold_offline.model.hold import (
    AXES,
    Envelope,
    HoldDesign,
    applied,
    authority,
    drift,
    strays,
)
from safehold_offline.model.mission import ROUNDING, Allowances, Limits, Mission, MissionLoop
from safehold_offline.model.rational import Exact, exact
from safehold_offline.model.spacecraft import Spacecraft
from safehold_offline.model.system import Noise, System
from safehold_offline.read.hold_design import stored_design
from safehold_offline.read.hold_policy import HoldPolicy, hold_policy
from safehold_offline.read.policy import PolicyFile
from safehold_offline.read.sources import Source
from safehold_offline.read.spacecraft_file import SpacecraftPolicy
from safehold_runtime.graph import Graph, Op
from safehold_runtime.plan import Controller
from safehold_runtime.signals import Signal

_ANY_FLOAT32 = Fraction(float(np.finfo(np.float32).max))
_DOMAIN = Fraction(5, 4)  # of the limits


def as_hold(
    mission: Mission, craft: Spacecraft, source: Source, file: PolicyFile, table: SpacecraftPolicy
) -> Mission:
    """Until a search has put a design among the source's files, it has no loops."""
    policy = hold_policy(file, craft, table.torque_mNm, each_axis=table.each_axis)
    mission = replace(mission, policy=policy.whole, setpoint=craft.states[-4:])
    if (design := stored_design(source, craft)) is None:
        return mission
    return replace(
        mission,
        loops=hold_loops(craft, design, policy),
        actuators=replace(mission.actuators, graph=_stage(craft, design)),
        applied=_linear(applied(craft)),
        hold=design,
    )


def hold_loops(
    craft: Spacecraft, design: HoldDesign, policy: HoldPolicy
) -> tuple[MissionLoop, ...]:
    return tuple(_Axis(craft, design, index).loop(policy) for index in range(3))


class _Axis:
    def __init__(self, craft: Spacecraft, design: HoldDesign, index: int) -> None:
        self.craft, self.design, self.index = craft, design, index

    def loop(self, policy: HoldPolicy) -> MissionLoop:
        craft, design, index = self.craft, self.design, self.index
        network = policy.network(index, design.network_limit)
        own_network = network if policy.each_axis else None
        fault = self._disturbances(design.hard)
        nominal = self._disturbances(design.fine or design.hard)
        system = System(
            states=("angle", "rate"),
            domain=Box.about_zero(
                _DOMAIN * x[index] for x in (design.hard.angle, design.hard.rate)
            ),
            initial=Box.about_zero((design.initial_angle[index], design.initial_rate[index])),
            sensor_noise=_bounds((design.angle_noise, design.rate_noise)),
            disturbances=dict(zip(("push", "drift"), _bounds(nominal), strict=True)),
            commands=("u",),
            controller=own_network,
            plant=graph_of(lambda s, u, d: call(self._plant(), s, u, u, d), 2, 1, 2),
            unsafe=None,
            unsafe_text="",
            probability=Fraction(1),
            horizon=None,
        )
        return MissionLoop(
            name=AXES[index],
            system=system,
            states=(Signal("angle", "deg"), Signal("rate", "deg/s")),
            commands=(Signal("u", "mNm"),),
            sensor_range=Box.about_zero([_ANY_FLOAT32] * 2).as_float32(),
            network=self._controller(
                widened(network, 1) if own_network and craft.latency else network,
                design.network_limit[index],
            ),
            fallback=self._controller(self._fallback(), design.fallback_limit[index]),
            fault=Box.about_zero(fault),
            hard=self._limits(design.hard, fine=False),
            fine=self._limits(design.fine, fine=True) if design.fine else None,
            allowances=Allowances.none(1),
            default=(0.0,),
            delayed_plant=self._plant() if craft.latency else None,
        )

    def _plant(self) -> Graph:
        """Angle, rate, the last command, the command, the mean push, drift -> angle, rate."""
        period, late, gain = (
            self.craft.period,
            self.craft.latency,
            authority(self.craft)[self.index],
        )
        rest = period - late
        rows = [
            [1, period, gain * late * (period - late / 2), gain * rest**2 / 2, period**2 / 2, 1],
            [0, 1, gain * late, gain * rest, period, 0],
        ]
        return _linear(exact(rows))

    def _disturbances(self, within: Envelope) -> tuple[Fraction, Fraction]:
        drifts = drift(self.craft, exact(within.push), exact(within.slip))
        return within.push[self.index], drifts[self.index]

    def _limits(self, within: Envelope, *, fine: bool) -> Limits:
        craft, index = self.craft, self.index
        commanded = self.design.commanded(craft, ROUNDING, fine=fine)
        between = [
            x[index] for x in strays(craft, commanded, *map(exact, (within.push, within.slip)))
        ]
        builder = Builder(2)
        return Limits(
            limited=(0, 1),
            box=Box.about_zero((within.angle[index], within.rate[index])),
            between_samples=builder.finish(
                builder.constant(list(map(as_float, between)), exact=True)
            ),
            barrier="quadratic",
        )

    def _fallback(self) -> Graph:
        """Beyond its limit, the angle counts as its root: so it asks for a rate it can brake."""
        design, index = self.design, self.index
        builder, (angle, others) = Builder.with_parts(1, 2 if self.craft.latency else 1)

        def flown(op: Op, *operands: Value | float) -> Value:
            return builder.apply(op, *operands, exact=False)

        knee = float(design.hard.angle[index])
        root = flown(Op.SQRT, flown(Op.MUL, flown(Op.MAX, flown(Op.ABS, angle), knee), knee))
        most = flown(Op.MIN, root, float(design.slew_angle[index]))
        counted = flown(Op.MIN, flown(Op.MAX, angle, flown(Op.NEG, most)), most)
        gains = [-float(row[index]) for row in design.gains[: builder.nodes[0].width]]
        return builder.finish(builder.dense(joined(counted, others), gains, exact=False))

    @staticmethod
    def _controller(graph: Graph, limit: Fraction) -> Controller:
        return Controller(graph, Box.about_zero([limit]).as_float32())


def _bounds(radii: Iterable[Fraction]) -> tuple[Noise, ...]:
    return tuple(Noise("range", -radius, radius) for radius in radii)


def _linear(matrix: Exact) -> Graph:
    weights = [list(map(as_float, row)) for row in matrix]
    return graph_of(lambda x: x.builder.dense(x, weights, exact=True), matrix.shape[1])


def _stage(craft: Spacecraft, design: HoldDesign) -> Graph:
    """Each motor's share of the commands, its viscous friction, and its share of the null space."""
    builder, (_, speeds) = Builder.with_parts(3, len(craft.wheels))
    parts = [builder.input]
    if limits := list(map(float, design.null_limits)):
        wanted = builder.dense(speeds, np.array(design.null_gains, float), exact=False)
        parts.append(builder.clip(wanted, np.negative(limits), limits, exact=False))
    return builder.finish(builder.dense(joined(*parts), design.stage(craft), exact=False))
