"""The words in which commands give their verdicts."""

from enum import StrEnum, auto


class Word(StrEnum):
    PROVED = auto()
    LIKELY = auto()  # by a statistical bound
    REFUTED = auto()
    UNKNOWN = auto()
    PASSED = auto()
    FAILED = auto()
