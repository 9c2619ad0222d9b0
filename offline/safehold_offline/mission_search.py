"""Answers a mission's questions: from the cache where it can, and else by searches in workers.

What comes from the cache, from a cluster or from an identical question is checked on this machine.
"""

import logging
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial

from safehold_offline.barrier.advice import Advice, advise, knobs
from safehold_offline.cache import Cache, Parts, key_of
from safehold_offline.check.claims import Claim
from safehold_offline.check.safety_case import FINE_CLAIMS, HARD_CLAIMS
from safehold_offline.jobs import Deadline, Workers
from safehold_offline.model.verdict import Proved, Rejected, Unknown
from safehold_offline.pack import Found
from safehold_offline.questions import Answer, Question, Verdict, mission_questions
from safehold_offline.read.mission import MissionFiles
from safehold_runtime.refusal import BundleRefused

_log = logging.getLogger("safehold")

_ADVICE_SECONDS = 180.0


@dataclass(frozen=True, eq=False)
class Searched:
    claims: list[Claim]
    verdicts: dict[Claim, Verdict] = field(default_factory=dict)
    found: Found = field(default_factory=lambda: Found({}, {}, {}, []))
    cached: set[Claim] = field(default_factory=set)

    def record(self, question: Question, answer: Answer, *, cached: bool = False) -> None:
        verdicts = question.verdicts(answer)
        self.cached.update(verdicts if cached else ())
        if Proved.word in _words(question, answer):
            question.keep(answer, self.found)
        for claim, verdict in verdicts.items():
            self.verdicts[claim] = verdict
            progress = len(self.verdicts), len(self.claims), claim.name, verdict.word
            _log.info("[%d/%d] %s: %s%s", *progress, " (cached)" * cached)


def search_mission(
    files: MissionFiles,
    claims: list[Claim],
    workers: Workers,
    cache: Cache,
    deadline: Deadline,
    seed: int,
) -> Searched:
    searched, questions = Searched(claims), mission_questions(files, claims)
    keys = {one: key_of(type(one).__name__, one.content(), seed) for one in questions}
    # A search that runs out of time gets to say how far it came, before it would be killed.
    patience = deadline.within(0.95 * deadline.remaining)

    def save(question: Question, answer: Answer) -> None:
        if _words(question, answer) == {Proved.word}:
            cache.save(keys[question], question.encode(answer))

    stored = [(one, parts) for one in questions if (parts := cache.load(keys[one]))]
    for at, kept in workers.local.run([partial(_accept, *pair) for pair in stored], deadline):
        if not isinstance(kept, Unknown):
            searched.record(stored[at][0], kept, cached=True)

    alike: dict[str, list[Question]] = {}
    for question in questions:
        if question.claims[0] not in searched.cached:
            alike.setdefault(keys[question], []).append(question)
    groups, offers = list(alike.values()), list[tuple[Question, Answer]]()
    searches = [partial(group[0].search, patience, seed) for group in groups]
    for at, answer in workers.run(searches, deadline):
        save(groups[at][0], answer)
        for question in groups[at]:
            searched_here = question is groups[at][0] and workers.local is workers
            if searched_here or _words(question, answer) == {Unknown.word}:
                searched.record(question, answer)
            else:
                offers.append((question, answer))

    checks = [partial(_confirm, *offer, patience, seed) for offer in offers]
    for at, answer in workers.local.run(checks, deadline):
        save(offers[at][0], answer)
        searched.record(offers[at][0], answer)
    return searched


def _words(question: Question, answer: Answer) -> set[str]:
    return {verdict.word for verdict in question.verdicts(answer).values()}


def _accept(question: Question, parts: Parts) -> Answer:
    try:
        return question.accept(parts)
    except (Rejected, BundleRefused, KeyError) as error:
        _log.warning("%s: a proof was rejected (%s)", question.claims[0].name, error)
        return Unknown(str(error))


def _confirm(question: Question, offer: Answer, deadline: Deadline, seed: int) -> Answer:
    """The offered proofs if they hold. Anything else, a refutation too, is searched for here."""
    if _words(question, offer) == {Proved.word}:
        answer = _accept(question, question.encode(offer))
        if not isinstance(answer, Unknown):
            return answer
    return question.search(deadline, seed)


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
