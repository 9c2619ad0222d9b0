"""How a search ends, and how a checker says no."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

P_co = TypeVar("P_co", covariant=True)
C_co = TypeVar("C_co", covariant=True)


@dataclass(frozen=True)
class Proved(Generic[P_co]):
    proof: P_co
    word: ClassVar[str] = "proved"


@dataclass(frozen=True)
class Refuted(Generic[C_co]):
    counterexample: C_co  # replayed on the original model
    word: ClassVar[str] = "refuted"


@dataclass(frozen=True)
class Unknown:
    reason: str
    word: ClassVar[str] = "unknown"


def overall(words: Iterable[str]) -> str:
    """The verdict on a conjunction of claims."""
    return min(words, key=("refuted", "unknown", "proved").index, default="proved")


class Rejected(Exception):
    """Evidence does not prove what it has to. The message says why."""


@dataclass(frozen=True)
class Checked:
    """A checker's answer on one claim."""

    name: str
    failure: str | None = None  # why it is not proved
    instead: str = "failed"  # or refuted or unknown, if the evidence is sound and says so

    @property
    def verdict(self) -> str:
        return Proved.word if self.failure is None else self.instead


def as_stated(name: str, verdict: str | None) -> Checked | None:
    """The answer on a claim that its evidence does not even try to prove."""
    reasons = {
        Refuted.word: "the search found a counterexample, which is no part of the evidence",
        Unknown.word: "the search did not decide it",
    }
    return Checked(name, reasons[verdict], verdict) if verdict in reasons else None
