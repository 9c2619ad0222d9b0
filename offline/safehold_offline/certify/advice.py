"""What `certify` says beside its verdicts: warnings, and the numbers that would prove."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from safehold_offline.barrier.guard.advice import Advice, advise, knobs
from safehold_offline.check.claims.claim import Claim
from safehold_offline.check.claims.guard import GuardClaim
from safehold_offline.dar.explain.cautions import find_cautions
from safehold_offline.jobs import Deadline, Workers
from safehold_offline.model.mission import Mission
from safehold_offline.model.verdict import Refuted, Unknown
from safehold_offline.read.latency import delayed_plant
from safehold_offline.read.mission_head import MissionFiles
from safehold_offline.read.sources import Source
from safehold_offline.read.toml import parse_toml
from safehold_offline.search.prover import Failure

if TYPE_CHECKING:
    from safehold_offline.spacecraft.advice import Proves

_log = logging.getLogger("safehold")
_ADVICE_SECONDS = 180.0
_CAUTION_SECONDS = 10.0


def search_cautions(
    files: MissionFiles, workers: Workers, deadline: Deadline, seed: int
) -> list[str]:
    patience = deadline.share(1 / 4).within(_CAUTION_SECONDS)
    (found,) = workers.map([partial(find_cautions, files.modes, patience, seed)], deadline)
    return [] if isinstance(found, Unknown) else [f"in the mode logic, {one}" for one in found]


def unbounded_tachometers(mission: Mission) -> Iterator[str]:
    """A likely cause, where Hard is not proved."""
    for index, wheel in enumerate(mission.wheels):
        if (bounds := mission.tachometer) and bounds.nominal_rad_s[index] != bounds.fault_rad_s[
            index
        ]:
            yield (
                f"the mission does not bound the tachometer of {wheel.name}, so Hard has to hold "
                "even if it is dead. If that is too much to ask, give the wheel speed_noise_rad_s "
                "and acceleration_rad_s2"
            )


def hold_advice(
    source: Source, workers: Workers, deadline: Deadline, *, fine: bool
) -> list[Advice]:
    from safehold_offline.spacecraft.hold.derive import hold_proves

    found = spacecraft_advice(source, workers, deadline, partial(hold_proves, fine=fine))
    return [replace(one, guarantee="Fine") if fine else one for one in found]


def spacecraft_advice(
    source: Source, workers: Workers, deadline: Deadline, proves: "Proves | None" = None
) -> list[Advice]:
    from safehold_offline.spacecraft import advice

    _log.info("Searching for figures that would prove")
    content, patience = parse_toml(source), deadline.share(1 / 2).within(_ADVICE_SECONDS)
    limit, found = deadline.within(1.2 * patience.remaining), []
    for tried in (list(advice.knobs(content)), [advice.every_knob(content)]):
        jobs = [
            partial(advice.advise, source, content, x, proves or advice.slew_proves, patience)
            for x in tried
        ]
        if found := [one for one in workers.map(jobs, limit) if isinstance(one, Advice)]:
            break
    return found


def search_advice(
    source: Source,
    files: MissionFiles,
    failures: Mapping[Claim, Failure],
    workers: Workers,
    deadline: Deadline,
    seed: int,
) -> list[Advice]:
    """For each loop with a required claim of its guard that is not proved."""
    mission, jobs = files.mission, []
    if mission.holds:
        groups = {x.group for x in failures if x.required and x.family in ("guard", "hold")}
        return hold_advice(source, workers, deadline, fine="hard" not in groups) if groups else []
    if any(claim.family == "slew" and claim.group == "hard" for claim in failures):
        return spacecraft_advice(source, workers, deadline)
    patience = deadline.share(1 / 2).within(_ADVICE_SECONDS)
    times = mission.latency.total_s, mission.period_s
    for index, (loop, plant) in enumerate(zip(mission.loops, files.plants, strict=True)):
        own = {
            x: why for x, why in failures.items() if isinstance(x, GuardClaim) and x.loop == index
        }
        groups = {claim.group for claim in own if claim.required}
        at_start = any(isinstance(x, Refuted) and x.counterexample.at_start for x in own.values())
        if groups and not at_start:
            _log.info("%s: searching for numbers that would prove", loop.name)
            absorbers = mission.continuous.absorbers[index] if mission.continuous else None
            delay, fine = partial(delayed_plant, *plant), "hard" not in groups
            each = knobs(loop, *times, delay, fine=fine, absorbers=absorbers)
            jobs += [partial(advise, loop.name, knob, patience, seed) for knob in each]
    limit = deadline.within(1.2 * patience.remaining)
    return [one for one in workers.map(jobs, limit) if isinstance(one, Advice)]
