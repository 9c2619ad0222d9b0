"""The claims that bear out a mission's allowances, on which the loops' claims rely."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from safehold_offline.check.claims.claim import IN_FLIGHT, Assumption, Claim, Parts, SplitClaim
from safehold_offline.check.engine.statement import Statement, beyond, clipped, sensed
from safehold_offline.check.loop import command_error, speed_limits
from safehold_offline.model.box import Box
from safehold_offline.model.builder import call, joined
from safehold_offline.model.mission import Mission, MissionLoop
from safehold_offline.model.obligation import Obligation
from safehold_offline.model.system import support
from safehold_offline.model.words import ranges_in_words
from safehold_runtime.signals import Signal


def claims(mission: Mission) -> Iterator[Claim]:
    for index, loop in enumerate(mission.loops):
        if loop.delayed_plant:
            yield Pending(f"{loop.name}.pending", "hard", index)
    if mission.tachometer:
        yield SpeedError("tachometer", "hard")


class _Allowance(SplitClaim):
    margin = "none kept"

    def as_of(self, evidence_format: int) -> Self | None:
        return self if evidence_format > 1 else None


@dataclass(frozen=True)
class Pending(_Allowance):
    loop: int

    otherwise = "the command on its way is 0 when the board is to arm, or the network to take over"

    def sentence(self, mission: Mission) -> str:
        loop = mission.loops[self.loop]
        within = ranges_in_words(loop.commands, loop.allowances.pending or loop.command_range)
        return (
            "When the fallback has brought the state into the initial set, the command on its way "
            f"is within {within}."
        )

    def assumes(self) -> Sequence[str]:
        return "fault", *IN_FLIGHT

    def obligation(self, mission: Mission, parts: Parts) -> Obligation:
        return pending_claim(mission.loops[self.loop])


class SpeedError(_Allowance):
    otherwise = "each measured wheel speed is the true, present one"

    def sentence(self, mission: Mission) -> str:
        commands = (one for loop in mission.loops for one in loop.commands)
        nominal, fault = _allowed(mission)
        return (
            "A tachometer's error and age move the command that the plant gets by less than "
            f"{ranges_in_words(commands, fault, nominal)}. The loops' claims allow for that."
        )

    def assumes(self) -> Sequence[str]:
        return "tachometer", "actuators", "wheels"

    def own_assumptions(self, mission: Mission) -> Sequence[Assumption]:
        wheels = (Signal(one.name, "rad/s") for one in mission.wheels)
        nominal, fault = _lags(mission)
        text = (
            "For as long as a command acts, each wheel's true speed is this near to the measured "
            "speed that it was worked out from, noise and age together: "
            f"{ranges_in_words(wheels, fault, nominal)}. Like the system file's disturbances, the "
            "difference is taken to be constant over that time."
        )
        return [Assumption("tachometer", text, "No.")]

    def obligation(self, mission: Mission, parts: Parts) -> Obligation:
        return tachometer_claim(mission)


def _lags(mission: Mission) -> tuple[Box, Box]:
    """Each wheel's true speed less the measured one, when nominal and in a fault."""
    if (bounds := mission.tachometer) is None:
        raise ValueError(f"no command of mission {mission.name} depends on a wheel's speed")
    return Box.about_zero(bounds.nominal_rad_s), Box.about_zero(bounds.fault_rad_s)


def _allowed(mission: Mission) -> tuple[Box, Box]:
    """Likewise, how far that may move each command."""
    nominal = (x for loop in mission.loops for x in loop.allowances.nominal_error)
    fault = (x for loop in mission.loops for x in loop.allowances.fault_error)
    return Box.about_zero(nominal), Box.about_zero(fault)


def tachometer_claim(mission: Mission) -> Obligation:
    """|applied(signals, true speeds) - applied(signals, measured speeds)| < the allowance.

    That is for any signals within their limits, and in both regimes. `motor` does the rest.
    """
    measurable = Box.from_floats(speed_limits(mission.wheels))
    statement = Statement(mission.actuator_limits, measurable, *_lags(mission))
    signals, measured, *errors = statement.variables
    meant = call(mission.applied, signals, measured)
    missed = joined(*(call(mission.applied, signals, measured + x) - meant for x in errors))
    nominal, fault = _allowed(mission)
    sizes = (nominal * fault).inner()[1]
    statement.show(missed - sizes)
    statement.show(-missed - sizes)
    return statement.obligation("tachometer", missed)


def pending_claim(loop: MissionLoop) -> Obligation:
    """F(s, last, u, d) in the initial set => u is in `pending`, where the fallback sent u at s.

    s is anywhere in the domain. `last` is any command, and so is the board's record of it, which
    is also 0 after a gap.
    """
    if loop.delayed_plant is None:
        raise ValueError(f"loop {loop.name} has no latency")
    system, error = loop.system, command_error(loop, fault=True)
    records = loop.command_range.hull(Box.of([(Fraction(0), Fraction(0))] * len(error)))
    noise, any_command = support(system.sensor_noise), loop.pending_range + error
    statement = Statement(system.domain, noise, records, any_command, error, loop.fault)
    s, n, record, last, e, d = statement.variables
    # Past the fallback's limits there is nothing to show: the board clips there.
    clip, pending = Box.from_floats(loop.fallback.limits) + error, loop.allowances.pending
    ends = zip((pending or clip).ranges, clip.ranges, strict=True)
    within = np.array([(a[1] < b[1], a[0] > b[0]) for a, b in ends]).T.ravel()
    if pending and within.any():
        u = clipped(call(loop.fallback.graph, sensed(s, n), record), loop.fallback.limits) + e
        statement.assume(beyond(system.initial, call(loop.delayed_plant, s, last, u, d)))
        statement.show(beyond(pending, u)[np.flatnonzero(within).tolist()])
    else:
        statement.show(statement.builder.constant(-1, exact=True))
    return statement.obligation(f"{loop.name}.pending", s)
