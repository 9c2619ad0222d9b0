"""Answers a mission's questions: from the cache where it can, and else by searches in workers.

What comes from the cache, from a cluster or from an identical question is checked on this machine.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from safehold_offline.barrier.falsifier import Run
from safehold_offline.barrier.guard.advice import Advice, advise, knobs
from safehold_offline.barrier.guard.allowances import find_allowances
from safehold_offline.barrier.guard.search import NOT_FLOWN
from safehold_offline.certify.pack import Found
from safehold_offline.certify.questions import (
    Answer,
    Question,
    Verdict,
    guards_for_hard_alone,
    mission_questions,
)
from safehold_offline.check.mission.allowances import with_stored_allowances
from safehold_offline.check.mission.claims import Claim
from safehold_offline.check.mission.safety_case import FINE_CLAIMS, GUARD_CLAIMS, HARD_CLAIMS
from safehold_offline.dar.explain.cautions import find_cautions
from safehold_offline.jobs import Deadline, Workers
from safehold_offline.jobs.cache import Cache, Entry, Parts, key_of
from safehold_offline.model.verdict import Proved, Refuted, Rejected, Unknown, overall
from safehold_offline.read.mission import MissionFiles
from safehold_runtime.refusal import BundleRefused

_log = logging.getLogger("safehold")
_ADVICE_SECONDS = 180.0
_CAUTION_SECONDS = 10.0
_MORE_TIME = 1.25  # a search that left a claim unknown runs again if it can have this much more


@dataclass(frozen=True, eq=False)
class Searched:
    files: MissionFiles  # with the allowances that were found
    claims: list[Claim]
    verdicts: dict[Claim, Verdict] = field(default_factory=dict)
    found: Found = field(default_factory=Found)
    cached: set[Claim] = field(default_factory=set)


@dataclass(frozen=True, eq=False)
class _Tried:
    answer: Answer
    seconds: float  # that the search was allowed


def _with_allowances(
    files: MissionFiles, workers: Workers, deadline: Deadline, seed: int
) -> MissionFiles:
    """The mission with the allowances that all other searches then start from."""
    mission = files.mission
    if not (mission.tachometer or mission.latency.total_us):
        return files
    (found,) = workers.map([partial(find_allowances, mission, deadline, seed)], deadline)
    if isinstance(found, Unknown):
        return files
    return replace(files, mission=with_stored_allowances(mission, found))


def search_mission(
    files: MissionFiles,
    claims: list[Claim],
    workers: Workers,
    cache: Cache,
    deadline: Deadline,
    seed: int,
) -> Searched:
    files = _with_allowances(files, workers.local, deadline, seed)
    searched = Searched(files, claims)
    _Round(mission_questions(files, claims), searched, workers, cache, deadline, seed).run()
    has_required = all(claim in searched.found.proofs for claim in claims if claim.required)
    if has_required and (again := guards_for_hard_alone(searched.found, claims)):
        _log.info("Fine is not proved, so each guard is sought again, for Hard alone")
        for claim in (claim for question in again for claim in question.claims):
            del searched.verdicts[claim], searched.found.proofs[claim]
            searched.cached.discard(claim)
        for claim in claims:
            if claim.kind in FINE_CLAIMS and claim in searched.found.proofs:
                del searched.found.proofs[claim]
                searched.verdicts[claim] = NOT_FLOWN
        _Round(again, searched, workers, cache, deadline, seed).run()
    return searched


class _Round:
    def __init__(
        self,
        questions: list[Question],
        searched: Searched,
        workers: Workers,
        cache: Cache,
        deadline: Deadline,
        seed: int,
    ) -> None:
        self.keys = {one: key_of(type(one).__name__, one.content(), seed) for one in questions}
        self.workers, self.cache, self.deadline, self.seed = workers, cache, deadline, seed
        # A search that runs out of time gets to say how far it came, before it would be killed.
        self.patience = deadline.share(0.95)
        self.searched = searched

    def run(self) -> None:
        self._reuse()
        self._confirm(self._ask())

    def _reuse(self) -> None:
        stored = [(one, entry) for one, key in self.keys.items() if (entry := self.cache.load(key))]
        if stored:
            _log.info("Checking the proofs in the cache")
        checks = [partial(_accept, question, entry.parts) for question, entry in stored]
        for at, accepted in self.workers.local.run(checks, self.deadline):
            question, entry = stored[at]
            if not isinstance(accepted, _Tried) or not _will_do(question, accepted.answer):
                continue
            hurried = self.patience.remaining > _MORE_TIME * entry.seconds
            if not (hurried and _is_undecided(question, accepted.answer)):
                self._record(question, accepted.answer, cached=True)

    def _ask(self) -> list[tuple[Question, _Tried]]:
        """Returns the answers that have not met the checker here, for the question at hand."""
        alike: dict[str, list[Question]] = {}
        for question, key in self.keys.items():
            if question.claims[0] not in self.searched.verdicts:
                alike.setdefault(key, []).append(question)
        groups, offers = list(alike.values()), []
        searches = [partial(_try, group[0], self.patience, self.seed) for group in groups]
        for at, tried in self.workers.run(searches, self.deadline):
            first = groups[at][0]
            answer = self._save(first, tried)
            says_nothing = _words(first, answer) == {Unknown.word}
            for question in groups[at]:
                searched_here = question is first and self.workers.local is self.workers
                if isinstance(tried, Unknown) or searched_here or says_nothing:
                    self._record(question, answer)
                else:
                    offers.append((question, tried))
        return offers

    def _confirm(self, offers: Sequence[tuple[Question, _Tried]]) -> None:
        checks: list[Callable[[], _Tried]] = [
            partial(_confirmed, *offer, self.patience, self.seed) for offer in offers
        ]
        for at, tried in self.workers.local.run(checks, self.deadline):
            question = offers[at][0]
            self._record(question, self._save(question, tried))

    def _save(self, question: Question, tried: _Tried | Unknown) -> Answer:
        if isinstance(tried, Unknown):  # the job was killed, or never started
            return tried
        if _will_do(question, tried.answer) and (parts := question.parts(tried.answer)):
            self.cache.save(self.keys[question], Entry(parts=parts, seconds=tried.seconds))
        return tried.answer

    def _record(self, question: Question, answer: Answer, *, cached: bool = False) -> None:
        searched, total = self.searched, len(self.searched.claims)
        if Proved.word in _words(question, answer):
            question.keep(answer, searched.found)
        for claim, verdict in question.verdicts(answer).items():
            searched.verdicts[claim] = verdict
            if cached:
                searched.cached.add(claim)
            progress = len(searched.verdicts), total, claim.name, verdict.word
            _log.info("[%d/%d] %s: %s%s", *progress, " (cached)" if cached else "")


def _words(question: Question, answer: Answer) -> set[str]:
    return {verdict.word for verdict in question.verdicts(answer).values()}


def _will_do(question: Question, answer: Answer) -> bool:
    """A required claim that failed is always tried again."""
    verdicts = question.verdicts(answer).items()
    return all(isinstance(verdict, Proved) for claim, verdict in verdicts if claim.required)


def _is_undecided(question: Question, answer: Answer) -> bool:
    return overall(_words(question, answer)) == Unknown.word


def _try(question: Question, deadline: Deadline, seed: int) -> _Tried:
    seconds = min(deadline.remaining, 1e9)
    return _Tried(question.search(deadline, seed), seconds)


def _accept(question: Question, parts: Parts, seconds: float = 0.0) -> _Tried | None:
    try:
        return _Tried(question.answer(parts), seconds)
    except (Rejected, BundleRefused, KeyError) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else error
        _log.warning("%s: a proof was rejected (%s)", question.claims[0].name, why)
        return None


def _confirmed(question: Question, offer: _Tried, deadline: Deadline, seed: int) -> _Tried:
    """The offer if the checker accepts it. Whatever it cannot check is searched for here."""
    parts = question.parts(offer.answer)
    accepted = _accept(question, parts, offer.seconds) if parts else None
    return accepted or _try(question, deadline, seed)


def search_cautions(
    files: MissionFiles, workers: Workers, deadline: Deadline, seed: int
) -> list[str]:
    patience = deadline.share(1 / 4).within(_CAUTION_SECONDS)
    (found,) = workers.map([partial(find_cautions, files.modes, patience, seed)], deadline)
    return [] if isinstance(found, Unknown) else [f"in the mode logic, {one}" for one in found]


def _fails_at_start(verdict: Verdict) -> bool:
    """Then no disturbance, noise or latency is to blame."""
    run = verdict.counterexample if isinstance(verdict, Refuted) else None
    return isinstance(run, Run) and run.fails_at_start


def search_advice(
    files: MissionFiles,
    verdicts: dict[Claim, Verdict],
    workers: Workers,
    deadline: Deadline,
    seed: int,
) -> list[Advice]:
    """For each loop with a required claim of its guard that is not proved."""
    mission, jobs = files.mission, []
    patience = deadline.share(1 / 2).within(_ADVICE_SECONDS)
    times = mission.latency.total_s, mission.period_s
    for index, (loop, delay) in enumerate(zip(mission.loops, files.delays, strict=True)):
        failed = {
            claim.kind
            for claim, verdict in verdicts.items()
            if claim.required and claim.where == (index,) and not isinstance(verdict, Proved)
        }
        at_start = any(_fails_at_start(verdicts[one]) for one in verdicts if one.where == (index,))
        if failed & {*GUARD_CLAIMS} and not at_start:
            _log.info("%s: searching for numbers that would prove", loop.name)
            each = knobs(loop, *times, delay, fine=not failed & {*HARD_CLAIMS})
            jobs += [partial(advise, loop.name, knob, patience, seed) for knob in each]
    limit = deadline.within(1.2 * patience.remaining)
    return [one for one in workers.map(jobs, limit) if isinstance(one, Advice)]
