"""Certifies a mission: search, pack, check, sign."""

import hashlib
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from safehold_offline.barrier.allowances import with_allowances
from safehold_offline.barrier.guard.admission import lockout
from safehold_offline.certify.advice import search_advice, search_cautions, unbounded_tachometers
from safehold_offline.certify.opinions import marabou_on
from safehold_offline.certify.pack import pack
from safehold_offline.certify.recorded import require_recorded_actions
from safehold_offline.certify.schedule import Schedule, provers_of
from safehold_offline.check.claims import mission_claims
from safehold_offline.check.claims.claim import Claim, Parts, SplitClaim, check_claim
from safehold_offline.check.claims.guard import GuardClaim
from safehold_offline.check.folder import BUNDLE, PAYLOAD, check_evidence
from safehold_offline.dar.explain.probes import require_runs
from safehold_offline.jobs import Deadline, Workers, workers_for
from safehold_offline.jobs.cache import Cache
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.mission import Mission
from safehold_offline.model.verdict import Checked, Proved, Refuted, Rejected, Unknown, overall
from safehold_offline.networks.export import to_onnx
from safehold_offline.networks.reference import require_agreement
from safehold_offline.read.mission import read_mission_files
from safehold_offline.read.mission_head import MissionFiles
from safehold_offline.read.onnx import read_onnx
from safehold_offline.read.sources import Source
from safehold_offline.read.toml import parse_toml
from safehold_offline.report.certification import Certification, FoundGuard, Outcome
from safehold_offline.report.junit import JUNIT, junit_xml
from safehold_offline.report.output.proofs import proof_folder
from safehold_offline.report.review import render_report
from safehold_offline.search.margins import estimate_margin
from safehold_offline.search.prover import Failure, Untried
from safehold_offline.signing import sign_payload
from safehold_runtime.bundle import BundleRefused, encode_plan
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Graph
from safehold_runtime.needs import needs_of
from safehold_runtime.packed import read_graph, write_graph
from safehold_runtime.plan import Plan
from safehold_runtime.sections import Reader, written

if TYPE_CHECKING:
    from safehold_offline.report.figures import SlewFigures
    from safehold_offline.report.hold import HoldFigures

_log = logging.getLogger("safehold")
_PLOTS_SECONDS = 2.0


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
    files, underived = read_mission_files(source), None
    if files.mission.holds:
        from safehold_offline.spacecraft.hold.derive import derived

        found = derived(source, parse_toml(source), deadline)
        files, underived = (files, found) if isinstance(found, Unknown) else (found, None)
    inputs = Evidence("certify", (source.name,), dict(source.kept), {})
    _require_flyable(path, files)
    require_runs(files.modes.design, files.modes_path)
    acted_on = files.mission.loops if files.mission.policy else ()
    pairs = require_recorded_actions(files.policy, acted_on) if files.policy else 0
    with proof_folder(out, certifying=True) as folder:
        with workers_for(jobs, scheduler, deadline) as workers:
            workers.local.start_one(__name__)
            if files.mission.loops:  # meanwhile, as matplotlib takes as long to load
                import_module("safehold_offline.report.sets")
            run = _Run(files, workers, Cache(cache or out / "cache"), deadline, seed)
            plan, evidence = run.settle(inputs, underived)
            result = run.certification(source, out, plan)
        flight_files = _flight_files(plan, key) if plan else {}
        result = replace(
            result,
            hashes={"evidence": evidence.sha256().hex()} | _hashes(flight_files),
            needs=needs_of(plan, len(flight_files[PAYLOAD])) if plan else None,
            inputs=_hashes(evidence.inputs),
            recorded_pairs=pairs,
        )
        page = render_report(result, with_plots=deadline.remaining > _PLOTS_SECONDS)
        reports = {result.report.name: page, JUNIT: junit_xml("certify", result.cases())}
        folder.write(evidence, run.counterexamples() | flight_files | _barriers(plan) | reports)
    return result


class _Run:
    def __init__(
        self, files: MissionFiles, workers: Workers, cache: Cache, deadline: Deadline, seed: int
    ) -> None:
        self.workers, self.cache, self.deadline, self.seed = workers, cache, deadline, seed
        _log.info("Certifying %s", files.mission.name)
        self.mission = with_allowances(files.mission, workers.local, deadline, seed)
        self.files, self.claims = replace(files, mission=self.mission), mission_claims(self.mission)
        self.schedule = Schedule(workers, cache, deadline, seed)
        self.proved: dict[Claim, Outcome] = {}
        self.suspects: list[Claim] = []

    @property
    def failures(self) -> dict[Claim, Failure]:
        return {claim: why for claim in self.claims if (why := self.schedule.failure(claim))}

    def settle(self, inputs: Evidence, underived: Unknown | None) -> tuple[Plan | None, Evidence]:
        """Search, and check."""
        self.schedule.run(list(provers_of(self.claims, self.files)))
        while True:
            if self.mission.holds:
                self._restate_for_hold(underived)
            packed = self._pack_and_check(inputs)
            if not self.suspects:
                self._check_apart()
            if not self.suspects:
                break
            self.schedule.sift(self.suspects)
            self.suspects = []
        required = (why.word for claim, why in self.failures.items() if claim.required)
        return packed or (None, inputs.stating(overall(required)))

    def _pack_and_check(self, inputs: Evidence) -> tuple[Plan, Evidence] | None:
        """A claim that the checker rejects is left out of the next plan."""
        while not self.suspects and (made := self._claims_to_pack()):
            try:
                plan, evidence = pack(self.mission, made, inputs)
            except (Rejected, BundleRefused) as error:
                # The checker names the claims whose evidence cannot be read, if any is to blame.
                if self._check(made, partial(_check_each, made, self.mission)):
                    self._reject(dict.fromkeys(made, Unknown(f"it cannot be packed: {error}")))
                continue
            _log.info("Checking the proofs against the packed bundle")
            if self._check(made, partial(check_evidence, evidence, encode_plan(plan))):
                return plan, evidence
        return None

    def _reject(self, reasons: Mapping[Claim, Unknown]) -> None:
        """What was found elsewhere is sifted first, since it may be to blame for them all."""
        if not self.deadline.passed:
            self.suspects = list(filter(self.schedule.is_unsifted, reasons))
        for claim, why in () if self.suspects else reasons.items():
            self.schedule.withdraw(claim, why)

    def _restate_for_hold(self, underived: Unknown | None) -> None:
        """A derived loop allows more than the spacecraft can do, so it refutes nothing."""
        for claim, why in self.failures.items():
            if underived and claim.name == "hold.plant":
                self.schedule.withdraw(claim, underived)
            elif isinstance(why, Refuted) and isinstance(claim, GuardClaim):
                reason = f"it fails in the derived loop. {why.counterexample.text}"
                self.schedule.withdraw(claim, Unknown(reason))

    def _claims_to_pack(self) -> dict[Claim, Parts]:
        """None, if one that is required has no proof."""
        fine = all(claim.group != "fine" for claim in self.failures)
        if not (fine or any(claim.required for claim in self.failures)):
            self.schedule.give_up_fine()
        self.proved, failures = {}, self.failures
        if any(claim.required for claim in failures):
            return {}
        made = (x for x in self.claims if x not in failures and (fine or x.group != "fine"))
        return {claim: self.schedule.parts(claim) for claim in made}

    def _check_apart(self) -> None:
        """The report shows the claims that are in no bundle too."""
        settled = self.proved.keys() | self.failures.keys()
        if rest := {x: self.schedule.parts(x) for x in self.claims if x not in settled}:
            self._check(rest, partial(_check_each, rest, self.mission))

    def _check(self, claims: Mapping[Claim, Parts], check: Callable[[], list[Checked]]) -> bool:
        """Whether all are proved. Meanwhile, other workers estimate the margins."""
        jobs: list[Callable[[], Any]] = [check]
        jobs += [partial(_margin, claim, self.mission, parts) for claim, parts in claims.items()]
        answer, *margins = self.workers.local.map(jobs, self.deadline)
        rejected = {}
        for claim, margin in zip(claims, margins, strict=True):
            if isinstance(result := _result_for(claim, answer), Unknown):
                rejected[claim] = result
            else:
                known = margin if isinstance(margin, float) else None
                self.proved[claim] = Outcome(claim, result.word, margin=known, room=result.proof)
        self._reject(rejected)
        return not rejected

    def certification(self, source: Source, out: Path, plan: Plan | None) -> Certification:
        files, workers, failures = self.files, self.workers, self.failures
        outcomes = [self._outcome(claim, plan) for claim in self.claims]
        one_each = {claim.loop: claim for claim in self.proved if isinstance(claim, GuardClaim)}
        guards = {index: self._guard(claim) for index, claim in one_each.items()}
        warnings = search_cautions(files, workers.local, self.deadline, self.seed)
        if plan:
            warnings += filter(None, (lockout(one.case) for one in guards.values()))
        elif any(claim.group == "hard" for claim in failures):
            warnings += unbounded_tachometers(self.mission)
        return Certification(
            self.mission,
            outcomes,
            guards,
            out,
            advice=search_advice(source, files, failures, workers, self.deadline, self.seed),
            warnings=warnings,
            seed=self.seed,
            properties=[one.meaning for one in files.modes.design.properties],
            mode_assumptions=files.modes.design.assumptions,
            slew=self._slew(),
            hold=self._hold() if plan else None,
        )

    def _hold(self) -> "HoldFigures | None":
        if not ((craft := self.mission.spacecraft) and (design := self.mission.hold)):
            return None
        from safehold_offline.report.hold import hold_figures
        from safehold_offline.spacecraft.prover import inertia_limit

        first = next(claim for claim in self.claims if claim.family == "hold")
        return hold_figures(craft, design, inertia_limit(self.schedule.parts(first)))

    def _slew(self) -> "SlewFigures | None":
        claims, craft = [x for x in self.claims if x.family == "slew"], self.mission.spacecraft
        if not (craft and claims and all(x in self.proved for x in claims if x.group == "hard")):
            return None
        from safehold_offline.check.spacecraft.checked import checked_tube
        from safehold_offline.report.figures import slew_figures
        from safehold_offline.spacecraft.prover import inertia_limit

        parts, recovers = self.schedule.parts(claims[0]), all(x in self.proved for x in claims)
        tube = checked_tube(craft, parts["design"])[0]
        return slew_figures(tube, recovers=recovers, inertia_percent=inertia_limit(parts))

    def _outcome(self, claim: Claim, plan: Plan | None) -> Outcome:
        cached, parts = self.schedule.cached(claim), self.schedule.parts(claim)
        match self.schedule.failure(claim):
            case Refuted(counterexample) as why:
                return Outcome(claim, why.word, counterexample.text, cached=cached)
            case Unknown(reason) as why:
                tried = not isinstance(why, Untried)
                return Outcome(claim, why.word, reason, cached=cached, tried=tried)
        asked = claim, self.mission, parts, self.workers, self.cache, self.deadline
        opinion = marabou_on(*asked) if plan else ""
        note = parts.get("note", b"").decode(errors="backslashreplace")
        return replace(self.proved[claim], cached=cached, opinion=opinion, note=note)

    def _guard(self, claim: GuardClaim) -> FoundGuard:
        parts = self.schedule.parts(claim)
        shapes = (parts.get(f"{which} shape", b"") for which in ("outer", "inner"))
        words = (shape.decode(errors="backslashreplace") for shape in shapes)
        return FoundGuard(claim.case(self.mission, parts), *words)

    def counterexamples(self) -> dict[str, bytes]:
        return {
            f"counterexamples/{claim.proof_file.removesuffix('.proof')}{suffix}": data
            for claim, why in self.failures.items()
            if isinstance(why, Refuted)
            for suffix, data in why.counterexample.files.items()
        }


def _check_each(claims: Mapping[Claim, Parts], mission: Mission) -> list[Checked]:
    return [check_claim(claim, mission, parts) for claim, parts in claims.items()]


def _margin(claim: Claim, mission: Mission, parts: Parts) -> float | None:
    if isinstance(claim, SplitClaim) and not claim.margin:
        with suppress(Rejected, BundleRefused):  # the check says why
            return estimate_margin(claim.obligation(mission, parts))
    return None


def _result_for(claim: Claim, answer: list[Checked] | Unknown) -> Proved[Any] | Unknown:
    if isinstance(answer, Unknown):
        return Unknown(
            f"the check of its proof did not end ({answer.reason}). The proofs are in the cache, "
            "so try again with a longer --timeout"
        )
    own = next((one for one in answer if one.name == claim.name), None)
    if own and isinstance(own.result, Proved):
        return own.result
    return Unknown(f"the checker rejected its proof: {(own or answer[0]).failure}")


def _require_flyable(path: Path, files: MissionFiles) -> None:
    for network in (*files.networks, *(one.network for one in files.monitors)):
        require_agreement(network, read_onnx(network))
    mission = files.mission
    graphs: list[Graph] = [mission.actuators.stage] if mission.loops else []
    if policy := files.policy:
        require_agreement(
            policy.network.source, policy.network.as_stored, output=policy.network.outputs
        )
    graphs += [mission.policy] if mission.policy else []
    graphs += [one.graph for loop in mission.loops for one in (loop.network, loop.fallback)]
    graphs += [one.network for one in mission.classifiers]
    for graph in graphs:
        try:
            read_graph(Reader(written(write_graph, graph)), "a controller", graph.inputs, None)
        except BundleRefused as error:
            raise InputError(path, str(error), "Use a smaller network.") from error


def _flight_files(plan: Plan, key: Ed25519PrivateKey | None) -> dict[str, bytes]:
    payload = encode_plan(plan)
    return {PAYLOAD: payload} | ({BUNDLE: sign_payload(payload, plan.counter, key)} if key else {})


def _barriers(plan: Plan | None) -> dict[str, bytes]:
    return {
        f"certificates/{loop.name}-{which}.onnx": to_onnx(barrier)
        for loop in (plan.loops if plan else ())
        for which, barrier in (("outer", loop.guard.outer), ("inner", loop.guard.inner))
    }


def _hashes(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
