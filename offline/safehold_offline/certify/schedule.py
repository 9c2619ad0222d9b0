"""Gets candidate evidence for each claim: from the cache where it can, and else by searches.

What comes from the cache, a cluster or an identical search is sifted by the checker, so that a
search on this machine can take its place. All proofs are checked once they are packed, so most need
sifting only if that check fails.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

from safehold_offline.check.claims import FAMILIES
from safehold_offline.check.claims.claim import Claim, Demanded, Parts, check_claim
from safehold_offline.jobs import Deadline, Workers
from safehold_offline.jobs.cache import Cache, Entry, key_of
from safehold_offline.model.verdict import Refuted, Rejected, Unknown
from safehold_offline.read.mission_head import MissionFiles
from safehold_offline.search.prover import Failure, Found, Prover, Untried
from safehold_runtime.verdict import Word

_log = logging.getLogger("safehold")
_MORE_TIME = 1.25  # a search that left a claim unknown runs again if it can have this much more
_FAILURES = (" refuted", " untried", " unknown")  # how the names of those parts of an entry end


def provers_of(claims: Sequence[Claim], files: MissionFiles) -> Iterator[Prover[Any]]:
    for family in FAMILIES:
        if own := [claim for claim in claims if claim.family == family.name]:
            yield from import_module(f"safehold_offline.{family.prover}").provers(own, files)


@dataclass(frozen=True, eq=False)
class _Answer:
    found: Found
    seconds: float = 0.0  # that the search was allowed
    cached: bool = False
    unsifted: bool = False


class Schedule:
    def __init__(self, workers: Workers, cache: Cache, deadline: Deadline, seed: int) -> None:
        self._workers, self._cache, self._deadline, self._seed = workers, cache, deadline, seed
        self._answers: dict[Claim, tuple[Prover[Any], _Answer]] = {}
        self._followers: dict[Prover[Any], Parts | None] = {}  # and what each was last given
        self._doubted: set[Claim] = set()

    def parts(self, claim: Claim) -> Parts:
        prover, answer = self._answers[claim]
        return Demanded(prover.completed(answer.found.parts))

    def failure(self, claim: Claim) -> Failure | None:
        return self._answers[claim][1].found.failures.get(claim.part)

    def cached(self, claim: Claim) -> bool:
        return self._answers[claim][1].cached

    def withdraw(self, claim: Claim, why: Unknown) -> None:
        _log.info("%s: %s", claim.name, why.reason)
        prover, answer = self._answers[claim]
        found = Found(answer.found.parts, {claim.part: why})
        self._answers[claim] = prover, replace(answer, found=found, cached=False)

    def is_unsifted(self, claim: Claim) -> bool:
        return self._answers[claim][1].unsifted

    def sift(self, claims: Iterable[Claim]) -> None:
        """Where the evidence for one of these is bad, search again."""
        provers = list(dict.fromkeys(self._answers[claim][0] for claim in claims))
        self._doubted.update(claim for prover in provers for claim in prover.claims)
        new = [x for prover in provers for x in prover.claims if not self.cached(x)]
        self._run(provers)
        for claim in new:  # it has only passed through the cache
            prover, answer = self._answers[claim]
            self._answers[claim] = prover, replace(answer, cached=False)

    def give_up_fine(self) -> None:
        """Fine flies in every loop or in none, so one that fails takes the others' guards too."""
        answers = dict(self._answers.values()).items()
        if again := [one for x, answer in answers if (one := x.for_hard_alone(answer.found))]:
            _log.info("Fine is not proved, so each guard is sought again, for Hard alone")
            self.run(again)

    def run(self, provers: Sequence[Prover[Any]]) -> None:
        """Searches that build on a claim follow it, and again whenever its evidence changes."""
        self._followers |= {one: None for one in provers if one.builds_on()}
        self._run([one for one in provers if not one.builds_on()])
        found = {claim.name: answer.found.parts for claim, (_, answer) in self._answers.items()}
        now = {one: found[one.builds_on() or ""] for one in self._followers}
        self._run([replace(x, given=now[x]) for x, was in self._followers.items() if was != now[x]])
        self._followers |= now

    def _run(self, provers: Sequence[Prover[Any]]) -> None:
        # A search that runs out of time gets to say how far it came, before it would be killed.
        patience, workers = self._deadline.share(0.95), self._workers
        keys = {one: key_of(type(one).__name__, one.content(), self._seed) for one in provers}
        alike: dict[str, list[Prover[Any]]] = {}
        for prover in self._not_in_cache(keys, patience):
            alike.setdefault(keys[prover], []).append(prover)
        groups, offers = list(alike.values()), []
        searches = [partial(_search, first, patience, self._seed) for first, *_ in groups]
        for at, answer in workers.run(searches, self._deadline):
            for prover in groups[at]:
                searched_here = prover is groups[at][0] and workers.local is workers
                if isinstance(answer, Unknown) or searched_here:
                    self._keep(prover, keys[prover], answer)
                elif not answer.found.failures and self._can_wait(prover):
                    self._keep(prover, keys[prover], replace(answer, unsifted=True))
                else:
                    offers.append((prover, answer))
        sifts = [partial(_sift_or_search, *offer, patience, self._seed) for offer in offers]
        for at, answer in workers.local.run(sifts, self._deadline):
            self._keep(offers[at][0], keys[offers[at][0]], answer)

    def _not_in_cache(self, keys: dict[Prover[Any], str], patience: Deadline) -> list[Prover[Any]]:
        stored, reused = [], set()
        for prover, key in keys.items():
            if (entry := self._cache.load(key)) is None:
                continue
            if self._can_wait(prover) and not any(x.endswith(_FAILURES) for x in entry.parts):
                self._record(prover, _Answer(Found(entry.parts), cached=True, unsifted=True))
                reused.add(prover)
            else:
                stored.append((prover, entry))
        sifts = [partial(_sift, *pair) for pair in stored]
        for at, answer in self._workers.local.run(sifts, self._deadline):
            prover = stored[at][0]
            if isinstance(answer, _Answer) and _will_do(prover, answer.found):
                hurried = patience.remaining > _MORE_TIME * answer.seconds
                if not (hurried and _is_undecided(answer.found)):
                    self._record(prover, replace(answer, cached=True))
                    reused.add(prover)
        return [prover for prover in keys if prover not in reused]

    def _can_wait(self, prover: Prover[Any]) -> bool:
        """Whether its evidence may go unsifted. No search builds on any that does."""
        built_on = {follower.builds_on() for follower in self._followers}
        return not any(x in self._doubted or x.name in built_on for x in prover.claims)

    def _keep(self, prover: Prover[Any], key: str, answer: _Answer | Unknown) -> None:
        if isinstance(answer, Unknown):  # the job was killed, or never started
            answer = _Answer(_all_fail(prover, answer))
        elif _will_do(prover, answer.found):
            self._cache.save(key, _entry(answer))
        self._record(prover, answer)

    def _record(self, prover: Prover[Any], answer: _Answer) -> None:
        for claim in prover.claims:
            self._answers[claim] = prover, answer
            failure, source = self.failure(claim), " (cached)" * answer.cached
            _log.info("%s: %s%s", claim.name, failure.word if failure else "proof found", source)


def _search(prover: Prover[Any], deadline: Deadline, seed: int) -> _Answer:
    seconds, found = min(deadline.remaining, 1e9), prover.search(deadline, seed)
    return _Answer(found if isinstance(found, Found) else _all_fail(prover, found), seconds)


def _all_fail(prover: Prover[Any], failure: Failure) -> Found:
    return Found({}, {claim.part: failure for claim in prover.claims})


def _will_do(prover: Prover[Any], found: Found) -> bool:
    """For the cache. A required claim that failed is always tried again."""
    lacks = any(claim.required and claim.part in found.failures for claim in prover.claims)
    return not lacks and _can_be_sifted(found)


def _can_be_sifted(found: Found) -> bool:
    return all(x.counterexample.stored for x in found.failures.values() if isinstance(x, Refuted))


def _is_undecided(found: Found) -> bool:
    tried = [one for one in found.failures.values() if not isinstance(one, Untried)]
    return bool(tried) and not any(isinstance(one, Refuted) for one in tried)


def _entry(answer: _Answer) -> Entry:
    parts = dict(answer.found.parts)
    for part, failure in answer.found.failures.items():
        if isinstance(failure, Unknown):
            why = "untried" if isinstance(failure, Untried) else Word.UNKNOWN
            parts[f"{part} {why}"] = failure.reason.encode()
        elif stored := failure.counterexample.stored:
            parts[f"{part} refuted"] = stored
    return Entry(parts=parts, seconds=answer.seconds)


def _sift(prover: Prover[Any], entry: Entry) -> _Answer | None:
    """The answer, if each of its proofs passes and each of its counterexamples replays."""
    parts, whole = entry.parts, prover.completed(entry.parts)
    failures: dict[str, Failure] = {}
    for claim in prover.claims:
        try:
            if (run := parts.get(f"{claim.part} refuted")) is not None:
                failures[claim.part] = Refuted(prover.replay(claim, run))
            elif (why := parts.get(f"{claim.part} untried")) is not None:
                failures[claim.part] = Untried(why.decode(errors="backslashreplace"))
            elif (why := parts.get(f"{claim.part} unknown")) is not None:
                failures[claim.part] = Unknown(why.decode(errors="backslashreplace"))
            elif isinstance(result := check_claim(claim, prover.mission, whole).result, Rejected):
                raise result
        except Rejected as error:
            _log.warning("%s: what was found elsewhere is rejected (%s)", claim.name, error)
            return None
    return _Answer(Found(parts, failures), entry.seconds)


def _sift_or_search(prover: Prover[Any], offer: _Answer, deadline: Deadline, seed: int) -> _Answer:
    sifted = _sift(prover, _entry(offer)) if _can_be_sifted(offer.found) else None
    return sifted or _search(prover, deadline, seed)
