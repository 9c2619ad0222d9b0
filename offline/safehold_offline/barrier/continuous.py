"""Proves the continuous claims, or says which of a mission's numbers to change, and to what."""

from collections.abc import Iterator, Sequence

import numpy as np

from safehold_offline.barrier.commands import refuted_if_sent
from safehold_offline.check.claims.continuous import Acceleration, ContinuousClaim, Gap
from safehold_offline.check.loop import nominal_range
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.mission import Mission
from safehold_offline.model.obligation import Reals
from safehold_offline.model.verdict import Refuted, Unknown
from safehold_offline.model.words import point_in_words
from safehold_offline.read.mission_head import MissionFiles
from safehold_offline.search.margins import tightest
from safehold_offline.search.prover import Failure, SplitProver
from safehold_offline.search.split import Stuck, violations

_SPARE = 0.03  # of a bound: with less room than this, a proof needs very many boxes


def provers(claims: Sequence[ContinuousClaim], files: MissionFiles) -> Iterator["ContinuousProver"]:
    return (ContinuousProver([claim], files.mission) for claim in claims)


class ContinuousProver(SplitProver[ContinuousClaim]):
    def explain(self, failure: Refuted[Reals] | Stuck) -> Failure:
        (claim,), loops, advice = self.claims, self.mission.loops, ""
        posed = claim.pose(claim.case(self.mission))
        known = failure.points if isinstance(failure, Stuck) else failure.counterexample
        if worst := tightest(posed.obligation, known):
            changes = ", and ".join(_changes(claim, self.mission, -worst.least_room))
            advice, known = changes and f" Try {changes}.", np.concatenate((worst.points, known))
        if not len(bad := violations(posed.obligation, known)):
            reason = failure.reason if isinstance(failure, Stuck) else "it is too close to call"
            return Unknown(f"{reason}.{advice}")
        if isinstance(claim, Gap):  # it is about one loop alone
            loops, first = (loops[claim.index],), len(loops[claim.index].states)
        else:
            first = posed.variables.index(f"{loops[0].name}.{loops[0].commands[0].name}")
        text = f"It fails at {point_in_words(posed.variables, bad[0], digits=7)}.{advice}"
        return refuted_if_sent(text, loops, bad[0][first:])


def _changes(claim: ContinuousClaim, mission: Mission, excesses: Reals) -> Iterator[str]:
    """`excesses` has the greatest value that was found for each of the claim's goals."""
    index, fine, plant = claim.index, claim.group == "fine", claim.case(mission).plant
    regime, which = plant.nominal if fine else plant.fault, claim.regime
    if isinstance(claim, Acceleration):
        key = f"wheel.{mission.wheels[index].name}.acceleration.{which}"
        yield from _bound(key, float(regime.accelerations[index]), excesses.max())
        return
    loop, absorbers = mission.loops[index], plant.absorbers[index]
    limits = (loop.fine if fine else None) or loop.hard
    ranges = nominal_range(loop) if fine else loop.fault
    is_gap = isinstance(claim, Gap)
    absorber = absorbers.position if is_gap else absorbers.velocity

    # How far the absorbing disturbance moves what the goals measure, from one end to the other.
    given = np.tile(np.mean((limits.box * loop.command_range * ranges).inner(), axis=0), (2, 1))
    low, high = given[:, absorber - len(ranges)] = np.array(ranges.ranges[absorber], float)
    position, velocity = np.diff(evaluate_ideal(loop.system.plant, given), axis=0)[0]
    moved = position - float(mission.period_s) * velocity / 2 if is_gap else velocity
    name = list(loop.system.disturbances)[absorber]
    key = f"disturbance.{name}.range" if fine else f"loop.{loop.name}.fault.{name}"
    if not moved > 0:
        yield f"a range for {name} in which a larger value raises the state"
    elif (more := (excesses[:2] / moved + _SPARE / 2).clip(min=0) * (high - low)).any():
        yield f"{key} = [{low - more[0]:.3g}, {high + more[1]:.3g}]"

    if not is_gap:
        key = f"loop.{loop.name}.slip.{which}"
        yield from _bound(key, float(regime.slips[index]), excesses[2:].max())
        return
    allowed = evaluate_ideal(limits.between_samples, [0.0, 0.0])
    worst = excesses[2:4].max(), excesses[4]
    for state, stated, excess in zip(loop.system.states, allowed, worst, strict=True):
        key = f"loop.{loop.name}.{claim.group}.between_samples.{state}"
        yield from _bound(key, stated, excess)


def _bound(key: str, stated: float, excess: float) -> Iterator[str]:
    if (wanted := (stated + excess) * (1 + _SPARE)) > stated:
        yield f"{key} = {wanted:.3g}"
