"""Says which of a mission's numbers keeps a continuous claim from holding, and what it needs."""

from collections.abc import Iterator

import numpy as np

from safehold_offline.check.mission.claims import Claim
from safehold_offline.check.mission.safety_case import nominal_range
from safehold_offline.model.continuous import Continuous
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.mission import Mission
from safehold_offline.model.obligation import Reals

_SPARE = 0.03  # of a bound: with less room than this, a proof needs very many boxes


def needed_changes(claim: Claim, mission: Mission, plant: Continuous, excesses: Reals) -> str:
    """`excesses` has the greatest value that was found for each of the claim's goals."""
    changes = list(_changes(claim, mission, plant, excesses))
    return f"Try {', and '.join(changes)}." if changes else ""


def _changes(claim: Claim, mission: Mission, plant: Continuous, excesses: Reals) -> Iterator[str]:
    (index,), fine = claim.where, claim.group == "fine"
    regime, which = (plant.nominal, "nominal") if fine else (plant.fault, "fault")
    if claim.kind.endswith("acceleration"):
        key = f"wheel.{mission.wheels[index].name}.acceleration.{which}"
        yield from _bound(key, float(regime.accelerations[index]), excesses.max())
        return
    loop, absorbers = mission.loops[index], plant.absorbers[index]
    limits = (loop.fine if fine else None) or loop.hard
    ranges = nominal_range(loop) if fine else loop.fault
    is_gap = claim.kind.endswith("gap")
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
