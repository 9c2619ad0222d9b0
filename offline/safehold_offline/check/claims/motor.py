"""The actuator stage sends what the loops' claims take for granted."""

from collections.abc import Iterator, Sequence

import numpy as np

from safehold_offline.check.claims.claim import Claim, Parts, SplitClaim
from safehold_offline.check.engine.statement import Statement
from safehold_offline.check.loop import speed_limits, times_greatest_command
from safehold_offline.model.box import Box
from safehold_offline.model.builder import call
from safehold_offline.model.mission import ROUNDING, Mission
from safehold_offline.model.obligation import Obligation
from safehold_runtime.graph import Op


def claims(mission: Mission) -> Iterator[Claim]:
    yield Motor("motor", "hard")


class Motor(SplitClaim):
    def sentence(self, mission: Mission) -> str:
        said = "Each actuator's signal is within its limits, and gives the plant the command meant"
        if mission.wheels and (mission.tachometer or mission.continuous):
            said += " if the measured wheel speeds are the true ones"
        return f"{said}."

    def assumes(self) -> Sequence[str]:
        return "actuators", "wheels"

    def obligation(self, mission: Mission, parts: Parts) -> Obligation:
        """signals within their limits, and |applied(signals, speeds) - u| < the rounding."""
        commands = Box.of(pair for loop in mission.loops for pair in loop.command_range.ranges)
        errors = Box.of(
            x for loop in mission.loops for x in times_greatest_command(loop, ROUNDING).ranges
        )
        statement = Statement(commands, Box.from_floats(speed_limits(mission.wheels)))
        u, speeds = statement.variables
        signals = call(mission.actuators.stage, u, speeds)
        limits = mission.actuator_limits.as_float32()
        # A limit of 0 holds by construction: the actuator stage ends in a clip there.
        for values, ends in ((signals, limits.upper), (-signals, -limits.lower)):
            if proved := np.flatnonzero(ends).tolist():
                statement.show_at_most(values[proved], ends[proved])
        missed = call(mission.applied, signals, speeds) - u
        statement.show(statement.builder.apply(Op.ABS, missed, exact=True) - errors.inner()[1])
        return statement.obligation(self.name, statement.builder.input)
