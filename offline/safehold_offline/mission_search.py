"""Runs the searches for all of a mission's claims, side by side in workers."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from safehold_offline.barrier.guard import LoopResult, find_guard
from safehold_offline.barrier.split import prove
from safehold_offline.barrier.synthesis import accepted
from safehold_offline.check.claims import Claim
from safehold_offline.check.safety_case import motor_claim
from safehold_offline.dar.mission import prove_mode_property, prove_modes
from safehold_offline.jobs import Deadline, Workers
from safehold_offline.model.ideal import evaluate_as_flown
from safehold_offline.model.mission import Mission
from safehold_offline.model.obligation import SplitProof
from safehold_offline.model.proof_file import encode_proof
from safehold_offline.model.verdict import Proved, Refuted, Unknown
from safehold_offline.networks.regions import find_region
from safehold_offline.pack import Found
from safehold_offline.read.mission import MissionFiles
from safehold_offline.read.wheel_model import read_training_histograms

_log = logging.getLogger("safehold")

# A counterexample is a failing run of a loop, or else text.
Verdict = Proved[Any] | Refuted[Any] | Unknown


def search_mission(
    files: MissionFiles, claims: list[Claim], workers: Workers, deadline: Deadline, seed: int
) -> tuple[dict[Claim, Verdict], Found]:
    mission = files.mission
    # A search that runs out of time gets to say how far it came, before it would be killed.
    patience = deadline.within(0.95 * deadline.remaining)
    histograms = [read_training_histograms(model) for model in files.wheel_models]

    def job(claim: Claim) -> Callable[[], Any]:
        if claim.kind == "motor":
            return partial(_prove_motor, mission, patience)
        if claim.kind == "modes":
            return partial(prove_modes, files.modes, patience, seed)
        if claim.kind == "property":
            return partial(prove_mode_property, files.modes, claim.where[0], patience, seed)
        wheel, network, winner = claim.where
        rows, classes = histograms[wheel][network]
        graph = mission.wheels[wheel].model.networks[network]
        return partial(find_region, graph, winner, rows[classes == winner], patience, seed)

    single = [claim for claim in claims if claim.kind in ("motor", "modes", "property", "region")]
    jobs: list[Callable[[], Any]] = [partial(find_guard, x, patience, seed) for x in mission.loops]
    verdicts: dict[Claim, Verdict] = {}
    found = Found({}, {}, {}, [])
    for position, result in workers.run([*jobs, *map(job, single)], deadline):
        if position >= len(jobs):
            news: dict[Claim, Verdict] = {single[position - len(jobs)]: result}
        else:
            own = [claim for claim in claims if claim not in single and claim.where == (position,)]
            news = dict.fromkeys(own, result)
            if isinstance(result, LoopResult):
                found.loops[position] = result
                news = {claim: result.verdicts[claim.kind] for claim in own}
        for claim, verdict in news.items():
            verdicts[claim] = verdict
            _log.info("[%d/%d] %s: %s", len(verdicts), len(claims), claim.name, verdict.word)
            if isinstance(verdict, Proved):
                _keep(found, claim, verdict.proof)
    return verdicts, found


def _keep(found: Found, claim: Claim, proof: Any) -> None:
    if claim.kind == "modes":
        found.invariants.append(proof)
        proof = b""
    elif claim.kind == "region":
        found.regions[claim.where], proof = proof
    found.proofs[claim] = encode_proof(proof) if isinstance(proof, SplitProof) else proof


def _prove_motor(mission: Mission, deadline: Deadline) -> Verdict:
    actuators = mission.actuators
    obligation = motor_claim(mission, actuators, mission.wheels)
    verdict = prove(obligation, deadline, max_leaves=200_000)
    if isinstance(verdict, Proved):
        return accepted(obligation, verdict.proof)
    if isinstance(verdict, Unknown):
        return verdict
    given = verdict.counterexample[0]
    commands = [command.name for loop in mission.loops for command in loop.commands]
    signals = evaluate_as_flown(actuators.graph, given)
    applied = evaluate_as_flown(mission.applied, [*signals, *given[len(commands) :]])

    def listed(names: list[str], values: Any) -> str:
        return ", ".join(f"{name} = {x:.7g}" for name, x in zip(names, values, strict=True))

    lower, upper = mission.actuator_limits.inner()
    outcome = (
        f"The plant then gets {listed(commands, applied)}, by the mission's `applied`."
        if ((lower <= signals) & (signals <= upper)).all()
        else "That is outside the actuator's limits."
    )
    return Refuted(
        f"For {listed(commands + [f'{wheel.name}.speed' for wheel in mission.wheels], given)}, the "
        f"board sends {listed([one.name for one in actuators.signals], signals)}. {outcome}"
    )
