"""How a search ends, and what the checker makes of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from safehold_runtime.verdict import Word

P_co = TypeVar("P_co", covariant=True)
C_co = TypeVar("C_co", covariant=True)


@dataclass(frozen=True)
class Candidate(Generic[P_co]):
    """What a search takes for a proof."""

    proof: P_co


@dataclass(frozen=True)
class Proved(Generic[P_co]):
    """Only `check` makes one."""

    proof: P_co
    word: ClassVar[Word] = Word.PROVED


@dataclass(frozen=True)
class Likely:
    why: str  # a statistical bound
    word: ClassVar[Word] = Word.LIKELY


@dataclass(frozen=True)
class Refuted(Generic[C_co]):
    counterexample: C_co  # replayed on the original model
    word: ClassVar[Word] = Word.REFUTED


@dataclass(frozen=True)
class Unknown:
    reason: str
    word: ClassVar[Word] = Word.UNKNOWN


def overall(words: Iterable[Word]) -> Word:
    """The verdict on a conjunction of claims."""
    worst_first = Word.FAILED, Word.REFUTED, Word.UNKNOWN, Word.LIKELY, Word.PROVED
    return min(words, key=worst_first.index, default=Word.PROVED)


class Rejected(Exception):
    """Evidence does not prove what it has to. The message is for people, the code for programs."""

    word: ClassVar[Word] = Word.FAILED
    code: ClassVar[str]


class Absent(Rejected):
    code = "absent"


class Damaged(Rejected):
    code = "damaged"


class Mismatched(Rejected):
    code = "mismatched"  # it is for another bundle, mission or claim


class NotShown(Rejected):
    code = "not-shown"  # it is well formed, and leaves an obligation open


class TooLarge(Rejected):
    code = "too-large"


class Refused(Rejected):
    code = "refused"  # as a board would refuse it


@dataclass(frozen=True)
class Checked:
    """A checker's answer on one claim. Sound evidence may itself say refuted, or unknown."""

    name: str
    result: Proved[object] | Likely | Refuted[str] | Unknown | Rejected

    @property
    def verdict(self) -> Word:
        return self.result.word

    @property
    def failure(self) -> str | None:
        """Why it is not proved."""
        match self.result:
            case Proved():
                return None
            case Likely(why) | Refuted(why) | Unknown(why):
                return why
            case rejection:
                return str(rejection)
