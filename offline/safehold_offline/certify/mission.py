"""Certifies a mission: search, pack, check, sign."""

import hashlib
import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from safehold_offline.barrier.falsifier import Run
from safehold_offline.barrier.guard.admission import lockout
from safehold_offline.barrier.guard.search import Untried
from safehold_offline.certify.pack import pack
from safehold_offline.certify.questions import Verdict
from safehold_offline.certify.recorded import require_recorded_actions
from safehold_offline.certify.schedule import (
    Searched,
    search_advice,
    search_cautions,
    search_mission,
)
from safehold_offline.check.folder import BUNDLE, PAYLOAD, check_evidence
from safehold_offline.check.mission.claims import Claim, mission_claims
from safehold_offline.check.mission.plan import obligation_of
from safehold_offline.dar.explain.probes import require_runs
from safehold_offline.jobs import Deadline, Workers, workers_for
from safehold_offline.jobs.cache import Cache, Entry, key_of
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.mission import Mission
from safehold_offline.model.obligation import Obligation, SplitProof
from safehold_offline.model.proof_file import decode_proof
from safehold_offline.model.verdict import Checked, Proved, Refuted, Unknown, overall
from safehold_offline.networks.export import to_onnx
from safehold_offline.networks.marabou import Agrees, Opinion, Witness, second_opinion
from safehold_offline.networks.marabou_query import curved_operator
from safehold_offline.networks.reference import require_agreement
from safehold_offline.read.mission import MissionFiles, read_mission_files
from safehold_offline.read.onnx import read_onnx
from safehold_offline.read.sources import Source
from safehold_offline.report.certification import Certification, Outcome
from safehold_offline.report.junit import JUNIT, junit_xml
from safehold_offline.report.output.proofs import proof_folder
from safehold_offline.report.review import render_report
from safehold_offline.report.scenario import as_scenario
from safehold_offline.report.wording import unbounded_tachometers
from safehold_offline.search.margins import estimate_margin
from safehold_offline.signing import sign_payload
from safehold_runtime.bundle import BundleRefused, encode_plan
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Graph
from safehold_runtime.needs import needs_of
from safehold_runtime.packed import read_graph, write_graph
from safehold_runtime.plan import Plan
from safehold_runtime.sections import Reader, Writer

_log = logging.getLogger("safehold")

# The claims about a network alone. Marabou is asked about those that are piecewise linear.
_FOR_MARABOU = ("start", "arm", "domain", "engage", "entry", "quiet", "region")
_MARABOU_SECONDS = 30.0  # for each
_PLOTS_SECONDS = 2.0
_WITHOUT_ROOM = (
    "modes",
    "property",
    "probability",
    "region",
    "pending",
    "tachometer",
)  # no margin is estimated


def certify_mission(
    path: Path,
    out: Path,
    deadline: Deadline,
    *,
    key: Ed25519PrivateKey | None = None,
    seed: int = 0,
    jobs: int | None = None,
    cache: Path | None = None,
    scheduler: str | None = None,
) -> Certification:
    """Writes the report in any case, and a payload or bundle only if all that is required holds.

    Proofs are kept in `cache`, by default `out`/cache. No worker is ever given the key.
    """
    source = Source.at(path)
    files = read_mission_files(source)
    evidence = Evidence("certify", (source.name,), dict(source.kept), {})
    _require_flyable(path, files)
    require_runs(files.modes.design, files.modes_path)
    pairs = require_recorded_actions(files.policy, files.mission.loops) if files.policy else 0
    with proof_folder(out, certifying=True) as folder:
        workers, kept = workers_for(jobs, scheduler, deadline), Cache(cache or out / "cache")
        result, evidence, written = _certify(
            files, evidence, out, workers, kept, deadline, seed, key
        )
        result = replace(result, recorded_pairs=pairs)
        page = render_report(result, with_plots=deadline.remaining > _PLOTS_SECONDS)
        written |= {result.report.name: page, JUNIT: junit_xml("certify", result.cases())}
        folder.write(evidence, written)
    return result


def _certify(
    files: MissionFiles,
    evidence: Evidence,
    out: Path,
    workers: Workers,
    kept: Cache,
    deadline: Deadline,
    seed: int,
    key: Ed25519PrivateKey | None,
) -> tuple[Certification, Evidence, dict[str, bytes]]:
    """With the other files of the output folder, by name."""
    plan, claims = None, mission_claims(files.mission)
    _log.info("Certifying %s: %d claims", files.mission.name, len(claims))
    with workers:
        searched = search_mission(files, claims, workers, kept, deadline, seed)
        files, verdicts, found = searched.files, searched.verdicts, searched.found
        mission = files.mission
        outcomes = {claim.name: _outcome(claim, searched) for claim in claims}
        if all(claim in found.proofs for claim in claims if claim.required):
            plan, evidence = pack(mission, claims, found, evidence)
            _log.info("Checking the proofs against the packed bundle")
            _apply_check(outcomes, mission, plan, evidence, workers.local, deadline)
            if all(outcomes[name].verdict == "proved" for name in plan.claims):
                _ask_marabou(outcomes, mission, plan, evidence, workers, kept, deadline)
            else:
                plan = None
        cautions = search_cautions(files, workers.local, deadline, seed)
        advice = search_advice(files, verdicts, workers, deadline, seed)
    if plan:
        cautions += filter(None, (lockout(one.case) for one in found.loops.values() if one.case))
    elif not all(claim in found.proofs for claim in claims if claim.group == "hard"):
        cautions += unbounded_tachometers(mission)
    if not plan:
        words = (one.verdict for one in outcomes.values() if one.claim.required)
        evidence = evidence.stating(overall(words))
    written = _counterexamples(mission, verdicts) | (_flight_files(plan, key) if plan else {})
    flight_files = {name: written[name] for name in (PAYLOAD, BUNDLE) if name in written}
    result = Certification(
        mission=mission,
        outcomes=list(outcomes.values()),
        loops=found.loops,
        folder=out,
        hashes={"evidence": evidence.sha256().hex()} | _hashes(flight_files),
        needs=needs_of(plan, len(written[PAYLOAD])) if plan else None,
        advice=advice,
        warnings=cautions,
        inputs=_hashes(evidence.inputs),
        seed=seed,
        properties=[one.meaning for one in files.modes.design.properties],
        mode_assumptions=files.modes.design.assumptions,
    )
    return result, evidence, written


def _require_flyable(path: Path, files: MissionFiles) -> None:
    for network in files.networks:
        require_agreement(network, read_onnx(network))
    mission = files.mission
    graphs: list[Graph] = [mission.actuators.graph]
    if (policy := files.policy) and mission.policy:
        require_agreement(policy.source, policy.network, output=policy.output)
        graphs.append(mission.policy)
    graphs += [one.graph for loop in mission.loops for one in (loop.network, loop.fallback)]
    for graph in graphs:
        out = Writer()
        try:
            write_graph(out, graph)
            read_graph(Reader(out.finish()), "a controller", graph.inputs, None)
        except BundleRefused as error:
            raise InputError(path, str(error), "Use a smaller network.") from error


def _counterexamples(mission: Mission, verdicts: Mapping[Claim, Verdict]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for claim, verdict in verdicts.items():
        if isinstance(verdict, Refuted) and isinstance(run := verdict.counterexample, Run):
            stem = f"counterexamples/{claim.proof_file.removesuffix('.proof')}"
            files |= {f"{stem}.csv": run.csv(), f"{stem}.toml": as_scenario(mission, claim, run)}
    return files


def _flight_files(plan: Plan, key: Ed25519PrivateKey | None) -> dict[str, bytes]:
    files = {PAYLOAD: encode_plan(plan)}
    if key:
        files[BUNDLE] = sign_payload(files[PAYLOAD], plan.counter, key)
    for loop in plan.loops:
        files[f"certificates/{loop.name}-outer.onnx"] = to_onnx(loop.guard.outer)
        files[f"certificates/{loop.name}-inner.onnx"] = to_onnx(loop.guard.inner)
    return files


def _hashes(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}


def _outcome(claim: Claim, searched: Searched) -> Outcome:
    verdict = searched.verdicts[claim]
    outcome = Outcome(claim, verdict.word, cached=claim in searched.cached)
    match verdict:
        case Proved():
            return replace(outcome, probability=searched.found.probabilities.get(claim))
        case Refuted(found):
            return replace(outcome, detail=found.text() if isinstance(found, Run) else found)
        case Unknown(reason):
            return replace(outcome, detail=reason, tried=not isinstance(verdict, Untried))


def _apply_check(
    outcomes: dict[str, Outcome],
    mission: Mission,
    plan: Plan,
    evidence: Evidence,
    workers: Workers,
    deadline: Deadline,
) -> None:
    """Take back "proved" from each of the plan's claims that the checker does not accept in it.

    Meanwhile, other workers estimate the margins.
    """
    roomy = [name for name in plan.claims if outcomes[name].claim.kind not in _WITHOUT_ROOM]
    jobs: list[Callable[[], Any]] = [partial(check_evidence, evidence, encode_plan(plan))]
    for name in roomy:
        obligation = obligation_of(outcomes[name].claim, mission, plan, evidence)
        jobs.append(partial(estimate_margin, obligation))
    answer, *margins = workers.map(jobs, deadline)
    for name, margin in zip(roomy, margins, strict=True):
        if isinstance(margin, float):
            outcomes[name] = replace(outcomes[name], margin=margin)
    for name in plan.claims:
        if reason := _objection(name, answer):
            outcomes[name] = Outcome(outcomes[name].claim, "unknown", reason)


def _objection(claim: str, answer: list[Checked] | Unknown) -> str | None:
    if isinstance(answer, Unknown):
        return (
            f"the check of the packed bundle did not end ({answer.reason}). The proofs are in the "
            "cache, so try again with a longer --timeout"
        )
    failures = {one.name: one.failure for one in answer}
    failure = failures.get(claim, answer[0].failure or "it was passed over")
    return failure and f"the packed bundle did not pass the checker: {failure}"


def _ask_marabou(
    outcomes: dict[str, Outcome],
    mission: Mission,
    plan: Plan,
    evidence: Evidence,
    workers: Workers,
    cache: Cache,
    deadline: Deadline,
) -> None:
    for name in plan.claims:
        claim = outcomes[name].claim
        if claim.kind not in _FOR_MARABOU:
            continue
        obligation = obligation_of(claim, mission, plan, evidence)
        if curved_operator(obligation.graph):
            continue
        proof = decode_proof(evidence.proofs[claim.proof_file])
        patience = deadline.share(1 / 2).within(_MARABOU_SECONDS)
        opinion = _opinion(obligation, proof, workers, cache, patience)
        if isinstance(opinion, Witness):
            raise RuntimeError(f"{name} was proved, and yet {opinion.text}")
        _log.info("%s: %s", name, opinion.text)
        outcomes[name] = replace(outcomes[name], opinion=opinion.text)


def _opinion(
    obligation: Obligation, proof: SplitProof, workers: Workers, cache: Cache, deadline: Deadline
) -> Opinion:
    """A remembered agreement cannot be checked, but no verdict rests on it either."""
    key = key_of("Marabou", replace(obligation, name=""))
    if cache.load(key) is not None:
        return Agrees()
    opinion = second_opinion(obligation, workers, deadline, proof)
    if isinstance(opinion, Agrees):
        cache.save(key, Entry(parts={}))
    return opinion
