"""Proves the `motor` claim, or says which commands the actuator stage gets wrong."""

from collections.abc import Iterator, Sequence
from functools import partial

from safehold_offline.barrier.commands import refuted_if_sent
from safehold_offline.check.claims.motor import Motor
from safehold_offline.model.ideal import evaluate_as_flown
from safehold_offline.model.obligation import Reals
from safehold_offline.model.verdict import Refuted
from safehold_offline.model.words import point_in_words
from safehold_offline.read.mission_head import MissionFiles
from safehold_offline.search.prover import Failure, SplitProver
from safehold_offline.search.split import Stuck

_listed = partial(point_in_words, digits=7)


def provers(claims: Sequence[Motor], files: MissionFiles) -> Iterator["MotorProver"]:
    yield MotorProver(claims, files.mission)


class MotorProver(SplitProver[Motor]):
    def explain(self, failure: Refuted[Reals] | Stuck) -> Failure:
        if isinstance(failure, Stuck):
            return failure
        mission, violation = self.mission, failure.counterexample[0]
        commands = [command.name for loop in mission.loops for command in loop.commands]
        speeds = [f"{wheel.name}.speed" for wheel in mission.wheels]
        signals = evaluate_as_flown(mission.actuators.stage, violation)
        applied = evaluate_as_flown(mission.applied, [*signals, *violation[len(commands) :]])
        lower, upper = mission.actuator_limits.inner()
        outcome = (
            f"The plant then gets {_listed(commands, applied)}, by the mission's `applied`."
            if ((lower <= signals) & (signals <= upper)).all()
            else "That is outside the actuator's limits."
        )
        sent = _listed([one.name for one in mission.actuators.signals], signals)
        text = f"For {_listed(commands + speeds, violation)}, the board sends {sent}. {outcome}"
        return refuted_if_sent(text, mission.loops, violation)
