"""Proves a mission's claims of probability, as `safehold barrier` does a system's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from safehold_offline.barrier.commands import NOT_SENT, is_among, seen_pending
from safehold_offline.barrier.stochastic.cascade import Finding, Findings, run_cascade
from safehold_offline.barrier.stochastic.request import Request
from safehold_offline.barrier.stochastic.wording import explain
from safehold_offline.check.claims.probability import Probability
from safehold_offline.jobs import Deadline
from safehold_offline.model.box import Box
from safehold_offline.model.certificates import Certificate, Table
from safehold_offline.model.system import System
from safehold_offline.model.verdict import Refuted, Unknown
from safehold_offline.read.certificates import encode_certificates
from safehold_offline.read.mission_head import MissionFiles
from safehold_offline.search.prover import Counterexample, Failure, Found, Prover
from safehold_runtime.verdict import Word

_SECONDS = 600.0
_MORE_RISK = Fraction(101, 100)  # that a shorter table may leave


def provers(claims: Sequence[Probability], files: MissionFiles) -> Iterator["ProbabilityProver"]:
    return (ProbabilityProver([claim], files.mission) for claim in claims)


class ProbabilityProver(Prover[Probability]):
    def content(self) -> System:
        return self.claims[0].system(self.mission)

    def search(self, deadline: Deadline, seed: int) -> Found | Failure:
        system, patience = self.content(), deadline.within(_SECONDS)
        loop = self.mission.loops[self.claims[0].loop]
        findings = _cascade(system, patience, seed)
        if (verdict := findings.verdict(system)) is Word.PROVED:
            return Found({"proof": encode_certificates([_shortened(findings.best[0], system)])})
        text = explain(system, findings)
        if verdict is Word.UNKNOWN:
            return Unknown(text)
        if not loop.delayed_plant:
            return Refuted(Counterexample(text))

        # The claim allows for any pending command within the limits, and not all are ever sent.
        own, sent = len(loop.states), seen_pending(loop)

        def is_real(system: System, findings: Findings) -> bool:
            run = findings.run if findings.refuted_by_run(system) else None
            start = run.rows[0] if run else findings.bounds.worst_start or ()
            refuted = findings.verdict(system) is Word.REFUTED
            return refuted and is_among(sent, np.array(start[own : len(system.states)], float))

        if is_real(system, findings):
            return Refuted(Counterexample(text))
        if len(sent):
            pending = Box.between(sent.min(axis=0), sent.max(axis=0))
            narrower = replace(system, initial=Box.of(system.initial.ranges[:own]) * pending)
            if is_real(narrower, again := _cascade(narrower, patience, seed)):
                return Refuted(Counterexample(explain(narrower, again)))
        return Unknown(f"{text} {NOT_SENT}")


def _shortened(finding: Finding, system: System) -> Certificate:
    """A table settles long before most horizons, and every check repeats each of its steps."""
    if not (isinstance(table := finding.certificate, Table) and finding.tabled):
        return finding.certificate
    enough = max(system.probability, 1 - _MORE_RISK * (1 - finding.bounds.lower))
    steps = (n for n, lower in enumerate(finding.tabled.extended, 1) if lower >= enough)
    return replace(table, steps=next(steps, table.steps))


def _cascade(system: System, deadline: Deadline, seed: int) -> Findings:
    return run_cascade(system, Request(statistical=False), deadline, seed, report=lambda _: None)
