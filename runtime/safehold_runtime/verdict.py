"""The words in which commands give their verdicts."""

from enum import StrEnum, auto


class Word(StrEnum):
    PROVED = auto()
    REFUTED = auto()
    UNKNOWN = auto()
    PASSED = auto()
    FAILED = auto()
