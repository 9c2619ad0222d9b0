"""Proves the claims about each loop's guard, for Hard alone where Fine cannot be had."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from safehold_offline.barrier.falsifier import replay
from safehold_offline.barrier.guard.scenario import as_scenario
from safehold_offline.barrier.guard.search import LoopResult, LoopVerdict, find_guard
from safehold_offline.barrier.subjects import loop_subject
from safehold_offline.check.claims.guard import (
    FINE,
    Condition,
    GuardClaim,
    guard_parts,
    guards_fine,
)
from safehold_offline.check.delay import augmented_with_delay
from safehold_offline.jobs import Deadline
from safehold_offline.model.mission import MissionLoop
from safehold_offline.model.proof_file import encode_proof
from safehold_offline.model.verdict import Candidate, Damaged, NotShown, Refuted
from safehold_offline.read.mission_head import MissionFiles
from safehold_offline.search.prover import Counterexample, Failure, Found, Prover, Untried
from safehold_offline.search.run import Run

_NOT_FLOWN = Untried("its inner set does not fly, as another claim of Fine is not proved")


def provers(claims: Sequence[GuardClaim], files: MissionFiles) -> Iterator["GuardProver"]:
    for index in dict.fromkeys(claim.loop for claim in claims):
        yield GuardProver([claim for claim in claims if claim.loop == index], files.mission)


class GuardProver(Prover[GuardClaim]):
    @property
    def loop(self) -> MissionLoop:
        return augmented_with_delay(self.mission.loops[self.claims[0].loop])

    def content(self) -> object:
        loop = self.loop
        # Hard holds whatever the network, so retraining a policy needs no new search.
        network = loop.network if loop.fine else loop.network.limits
        limits, errors = (loop.fault, loop.hard, loop.fine), (loop.rounding, loop.allowances)
        plant = replace(loop.system, controller=None), loop.sensor_range
        return plant, network, loop.fallback, limits, errors, len(self.claims)

    def search(self, deadline: Deadline, seed: int) -> Found:
        loop = self.loop
        if not loop.fine:
            return self._without_fine({}, deadline, seed)
        found = find_guard(loop, deadline, seed)
        if not (found.proves_all or isinstance(found.verdicts["fallback"], Refuted)):
            return self._without_fine(found.verdicts, deadline, seed)
        return self._encoded(found)

    def for_hard_alone(self, found: Found) -> Self | None:
        # Against this mission, the checker turns down any guard for Fine that a cache may offer.
        loops = tuple(replace(loop, fine=None) for loop in self.mission.loops)
        hard = replace(self, mission=replace(self.mission, loops=loops))
        return hard if guards_fine(found.parts) else None

    def replay(self, claim: GuardClaim, stored: bytes) -> Counterexample:
        """Only the start and what was drawn are taken from the stored rows."""
        loop = self.loop
        if (limits := {"fallback": loop.hard, "nominal": loop.fine}.get(claim.part)) is None:
            return super().replay(claim, stored)
        subject = loop_subject(loop, limits)
        size, width = len(subject.initial), len(subject.columns)
        if len(stored) % (8 * width) != 8 * size:
            raise Damaged("a failing run is damaged")
        numbers = np.frombuffer(stored, "<f8")
        start = numbers[:size]
        drawn = numbers[:-size].reshape(-1, width)[:, -len(subject.period.drawn) :]
        for box, values in ((subject.initial, start), (subject.chosen, drawn)):
            lower, upper = box.inner()
            if not ((lower <= values) & (values <= upper)).all():
                raise NotShown("a failing run is outside the mission's ranges")
        if (run := replay(subject, start, drawn)) is None:
            raise NotShown("a failing run does not fail")
        return self._counterexample(claim, run)

    def _without_fine(
        self, tried: Mapping[Condition, LoopVerdict], deadline: Deadline, seed: int
    ) -> Found:
        hard = find_guard(replace(self.loop, fine=None), deadline, seed)
        failed = {part: one for part, one in tried.items() if not isinstance(one, Candidate)}
        fine = {part: failed.get(part, _NOT_FLOWN) for part in FINE}
        return self._encoded(replace(hard, verdicts=hard.verdicts | fine))

    def _encoded(self, found: LoopResult) -> Found:
        parts: dict[str, bytes] = {}
        failures: dict[str, Failure] = {}
        if case := found.case:
            parts = guard_parts(case.guard, fine=case.loop.fine is not None)
            parts |= {"outer": case.outer_frame.encode(), "inner": case.inner_frame.encode()}
            parts |= {f"{which} shape": shape.encode() for which, shape in found.shapes.items()}
        for claim in self.claims:
            match found.verdicts[claim.part]:
                case Candidate(proof):
                    parts[claim.part] = encode_proof(proof)
                case Refuted(run):
                    failures[claim.part] = Refuted(self._counterexample(claim, run))
                case unknown:
                    failures[claim.part] = unknown
        return Found(parts, failures)

    def _counterexample(self, claim: GuardClaim, run: Run) -> Counterexample:
        files = {".csv": run.csv(), ".toml": as_scenario(self.mission, claim, run)}
        stored = np.array([x for row in run.rows for x in row], "<f8").tobytes()
        return Counterexample(run.text(), files, stored, run.fails_at_start)
