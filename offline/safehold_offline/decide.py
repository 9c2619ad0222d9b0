"""Decides a system file's claim, with bounds that the checker has computed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from pathlib import Path

from safehold_offline.barrier.stochastic.cascade import Findings, run_cascade
from safehold_offline.barrier.stochastic.margin import Margin, find_margin
from safehold_offline.barrier.stochastic.request import Request
from safehold_offline.check.stochastic.barrier import (
    CERTIFICATES,
    rounded_down,
    rounded_up,
    settings_of,
)
from safehold_offline.check.stochastic.loop import in_onnxruntime
from safehold_offline.jobs import Deadline, Workers
from safehold_offline.model.certificates import Drift, Invariant, rule_of
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.system import System
from safehold_offline.model.variant import Variant, scalable
from safehold_offline.model.verdict import Unknown
from safehold_offline.networks.export import to_onnx
from safehold_offline.networks.reference import require_agreement
from safehold_offline.read.certificates import encode_certificates
from safehold_offline.read.onnx import read_onnx
from safehold_offline.read.sources import Source
from safehold_offline.read.system import SystemFile
from safehold_offline.read.system_claim import with_claim
from safehold_offline.report.output.proofs import optional_proof_folder
from safehold_offline.report.reach_plots import plot_sets
from safehold_offline.report.system_plots import plot_system
from safehold_runtime.errors import InputError
from safehold_runtime.verdict import Word

_PLOT_SECONDS = 6.0
_SETS_SECONDS = 15.0  # for carrying boxes again, to draw them


@dataclass(frozen=True, eq=False)
class Answer:
    system: System
    findings: Findings
    margin: Margin | None = None

    @property
    def verdict(self) -> Word:
        return self.findings.verdict(self.system)

    @property
    def lower(self) -> float:
        """On the probability of no failure, from every start."""
        return rounded_down(self.findings.bounds.lower)

    @property
    def upper(self) -> float:
        return rounded_up(self.findings.bounds.upper)

    @property
    def statistical(self) -> float | None:
        """Like `lower`, but no proof."""
        return rounded_down(self.findings.bounds.likely) or None

    @property
    def rule(self) -> str | None:
        """The one that settled the verdict, or else gave the best lower bound."""
        best = self.findings.best
        if not best or self.findings.refuted_by_run(self.system):
            return None
        if self.verdict is Word.LIKELY:
            return "statistical"
        refuted = self.verdict is Word.REFUTED
        return rule_of(self.findings.refuting if refuted else best[0].certificate)


def decide_system(
    path: Path,
    deadline: Deadline,
    request: Request = Request(),  # noqa: B008 (it is frozen)
    *,
    start: Mapping[str, Fraction] | None = None,
    margin: str | None = None,
    out: Path | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> Answer:
    """With a margin, the evidence is for the largest scale that was proved."""
    source, variant = Source.at(path), Variant(start or {})
    file = SystemFile(source)
    as_written = in_onnxruntime(with_claim(file, source))
    request.require_fit(as_written, path)
    _require_names(path, "--start", variant.start, as_written.states)
    _require_names(path, "--margin", [margin] if margin else [], scalable(as_written))
    if file.network:
        require_agreement(file.network, read_onnx(file.network))
    system = variant.of(as_written)
    for_plots = min(_PLOT_SECONDS, deadline.remaining / 10) if out else 0
    searching = Deadline(deadline.at - for_plots)
    with optional_proof_folder(out) as folder, Workers(jobs) as workers:
        limit = searching.share(1 / 3) if margin else searching
        job = partial(run_cascade, system, request, limit.share(0.97), seed, workers.count)
        (result,) = workers.map([job], limit)
        findings = Findings(obstacle=result.reason) if isinstance(result, Unknown) else result
        shown = answer = Answer(system, findings)
        if margin:
            known = Margin(margin).after(Fraction(1), answer.verdict, answer.findings)
            quickly = replace(request, tighten=False, statistical=False)
            known = find_margin(as_written, variant, known, quickly, workers, searching, seed)
            answer = replace(answer, margin=known)
            if known.findings and known.proved is not None:
                variant = replace(variant, scales={margin: known.proved})
                shown = Answer(variant.of(as_written), known.findings)
        if folder:
            plotting = partial(plot_system, shown.system, shown.findings, seed)
            if _is_about_sets(shown):
                patience = deadline.share(0.5).within(_SETS_SECONDS)
                plotting = partial(plot_sets, shown.system, shown.findings, seed, patience)
            (plots,) = workers.map([plotting], deadline)
            files = _exports(shown) | ({} if isinstance(plots, Unknown) else plots)
            folder.write(_evidence(source, variant, shown), files)
    return answer


def _is_about_sets(answer: Answer) -> bool:
    system, findings = answer.system, answer.findings
    undecided = findings.growth and not findings.best
    return bool(system.goal or system.exact or answer.rule == "reach" or undecided)


def _require_names(path: Path, option: str, given: Iterable[str], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            remedy = f"Use one of: {', '.join(known)}." if known else "It has no noise to scale."
            raise InputError(path, f"has no {name!r} for {option}", remedy)


def _evidence(source: Source, variant: Variant, answer: Answer) -> Evidence:
    certificates = [finding.certificate for finding in answer.findings.best]
    proofs = {CERTIFICATES: encode_certificates(certificates)} if certificates else {}
    settings = settings_of(answer.verdict, variant)
    return Evidence("barrier", (source.name,), source.kept, proofs, settings)


def _exports(answer: Answer) -> dict[str, bytes]:
    files = {"counterexamples/run.csv": run.csv()} if (run := answer.findings.run) else {}
    for finding in answer.findings.best:
        match finding.certificate:
            case Invariant(barrier):
                files["certificates/barrier.onnx"] = to_onnx(barrier.graph)
            case Drift(rule=rule, logarithm=logarithm):
                files[f"certificates/{rule}.onnx"] = to_onnx(logarithm.graph)
    return files
