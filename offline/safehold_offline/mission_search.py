"""Runs the searches for all of a mission's claims, side by side in workers."""

import logging
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

from safehold_offline.barrier.advice import Advice, advise, knobs
from safehold_offline.barrier.cascade import run_cascade
from safehold_offline.barrier.guard import LoopResult, find_guard
from safehold_offline.barrier.request import Request
from safehold_offline.barrier.split import prove
from safehold_offline.barrier.synthesis import accepted
from safehold_offline.check.chance import flown_system
from safehold_offline.check.claims import Claim
from safehold_offline.check.continuous import continuous_claim, is_continuous
from safehold_offline.check.delay import remembering
from safehold_offline.check.safety_case import FINE_CLAIMS, HARD_CLAIMS, motor_claim
from safehold_offline.dar.mission import prove_mode_property, prove_modes
from safehold_offline.jobs import Deadline, Workers
from safehold_offline.model.ideal import evaluate_as_flown
from safehold_offline.model.mission import Mission
from safehold_offline.model.obligation import SplitProof
from safehold_offline.model.proof_file import encode_proof
from safehold_offline.model.system import System
from safehold_offline.model.verdict import Proved, Refuted, Unknown
from safehold_offline.networks.regions import find_region
from safehold_offline.pack import Found
from safehold_offline.read.certificates import encode_certificates
from safehold_offline.read.mission import MissionFiles
from safehold_offline.read.wheel_model import read_training_histograms
from safehold_offline.report.system_words import explain

_log = logging.getLogger("safehold")

# A counterexample is a failing run of a loop, or else text.
Verdict = Proved[Any] | Refuted[Any] | Unknown

_MOST_LEAVES = 200_000
_ADVICE_SECONDS = 180.0
_CHANCE_SECONDS = 600.0
_MISFITS = {
    "coupling": "The loop's disturbance range, or its slip, is too small for the whole plant.",
    "gap": "The range that absorbs the position's error, or between_samples, is too small.",
    "acceleration": "The wheel can accelerate faster than its bound.",
}


def search_mission(
    files: MissionFiles, claims: list[Claim], workers: Workers, deadline: Deadline, seed: int
) -> tuple[dict[Claim, Verdict], Found]:
    mission, loops = files.mission, list(map(remembering, files.mission.loops))
    # A search that runs out of time gets to say how far it came, before it would be killed.
    patience = deadline.within(0.95 * deadline.remaining)
    histograms = [read_training_histograms(model) for model in files.wheel_models]

    def job(claim: Claim) -> Callable[[], Any]:
        if claim.kind == "motor":
            return partial(_prove_motor, mission, patience)
        if is_continuous(claim.kind):
            return partial(prove_continuous, claim, mission, patience)
        if claim.kind == "modes":
            return partial(prove_modes, files.modes, patience, seed)
        if claim.kind == "property":
            return partial(prove_mode_property, files.modes, claim.where[0], patience, seed)
        if claim.kind == "probability":
            loop = loops[claim.where[0]]
            system = flown_system(loop, loop.chances[claim.where[1]])
            return partial(_prove_chance, system, patience, seed)
        wheel, network, winner = claim.where
        rows, classes = histograms[wheel][network]
        graph = mission.wheels[wheel].model.networks[network]
        return partial(find_region, graph, winner, rows[classes == winner], patience, seed)

    def question(claim: Claim) -> object:
        """Wheels that share a model file share its regions."""
        if claim.kind == "region":
            return files.wheel_models[claim.where[0]].name, claim.where[1:]
        return claim

    guarded = [claim for claim in claims if claim.kind in HARD_CLAIMS | FINE_CLAIMS]
    alike: dict[object, list[Claim]] = {}
    for claim in claims:
        if claim not in guarded:
            alike.setdefault(question(claim), []).append(claim)
    groups = list(alike.values())
    jobs: list[Callable[[], Any]] = [partial(find_guard, x, patience, seed) for x in loops]
    verdicts: dict[Claim, Verdict] = {}
    found = Found({}, {}, {}, [])
    for position, result in workers.run([*jobs, *(job(group[0]) for group in groups)], deadline):
        if position >= len(jobs):
            news: dict[Claim, Verdict] = dict.fromkeys(groups[position - len(jobs)], result)
        else:
            own = [claim for claim in guarded if claim.where == (position,)]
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


def search_advice(
    files: MissionFiles,
    verdicts: dict[Claim, Verdict],
    workers: Workers,
    deadline: Deadline,
    seed: int,
) -> list[Advice]:
    """For each loop with a required claim of its guard that is not proved."""
    mission, jobs = files.mission, []
    patience = deadline.within(min(_ADVICE_SECONDS, deadline.remaining / 2))
    times = (Fraction(us, 10**6) for us in (mission.latency.total_us, mission.period_us))
    latency_s, period_s = times
    for index, (loop, delay) in enumerate(zip(mission.loops, files.delays, strict=True)):
        failed = {
            claim.kind
            for claim, verdict in verdicts.items()
            if claim.required and claim.where == (index,) and not isinstance(verdict, Proved)
        }
        if failed & {*HARD_CLAIMS, *FINE_CLAIMS}:
            _log.info("%s: searching for numbers that would prove", loop.name)
            each = knobs(loop, latency_s, period_s, delay, fine=not failed & {*HARD_CLAIMS})
            jobs += [partial(advise, loop.name, knob, patience, seed) for knob in each]
    limit = deadline.within(1.2 * patience.remaining)
    return [one for one in workers.map(jobs, limit) if isinstance(one, Advice)]


def _keep(found: Found, claim: Claim, proof: Any) -> None:
    if claim.kind == "modes":
        found.invariants.append(proof)
        proof = b""
    elif claim.kind == "region":
        found.regions[claim.where], proof = proof
    found.proofs[claim] = encode_proof(proof) if isinstance(proof, SplitProof) else proof


def _prove_chance(system: System, deadline: Deadline, seed: int) -> Verdict:
    patience = deadline.within(_CHANCE_SECONDS)
    findings = run_cascade(system, Request(), patience, seed, report=lambda _: None)
    match findings.verdict(system):
        case "proved":
            return Proved(encode_certificates([findings.best[0].certificate]))
        case "refuted":
            return Refuted(explain(system, findings))
        case _:
            return Unknown(explain(system, findings))


def prove_continuous(claim: Claim, mission: Mission, deadline: Deadline) -> Verdict:
    posed = continuous_claim(claim.kind, claim.where[0], mission, mission.actuators, mission.wheels)
    verdict = prove(posed.obligation, deadline, max_leaves=_MOST_LEAVES)
    if isinstance(verdict, Proved):
        return accepted(posed.obligation, verdict.proof)
    if isinstance(verdict, Unknown):
        return verdict
    at = _listed(posed.variables, verdict.counterexample[0])
    return Refuted(f"{_MISFITS[claim.kind.removeprefix('fine-')]} It fails at {at}.")


def _listed(names: Sequence[str], values: Any) -> str:
    return ", ".join(f"{name} = {x:.7g}" for name, x in zip(names, values, strict=True))


def _prove_motor(mission: Mission, deadline: Deadline) -> Verdict:
    actuators = mission.actuators
    obligation = motor_claim(mission, actuators, mission.wheels)
    verdict = prove(obligation, deadline, max_leaves=_MOST_LEAVES)
    if isinstance(verdict, Proved):
        return accepted(obligation, verdict.proof)
    if isinstance(verdict, Unknown):
        return verdict
    given = verdict.counterexample[0]
    commands = [command.name for loop in mission.loops for command in loop.commands]
    signals = evaluate_as_flown(actuators.graph, given)
    applied = evaluate_as_flown(mission.applied, [*signals, *given[len(commands) :]])

    lower, upper = mission.actuator_limits.inner()
    outcome = (
        f"The plant then gets {_listed(commands, applied)}, by the mission's `applied`."
        if ((lower <= signals) & (signals <= upper)).all()
        else "That is outside the actuator's limits."
    )
    speeds = [f"{wheel.name}.speed" for wheel in mission.wheels]
    return Refuted(
        f"For {_listed(commands + speeds, given)}, the "
        f"board sends {_listed([one.name for one in actuators.signals], signals)}. {outcome}"
    )
