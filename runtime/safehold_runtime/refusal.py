"""Why a board will not run a bundle."""

from enum import IntEnum


class Refusal(IntEnum):
    """The numbers are sent over the link."""

    TOO_LARGE = 1
    NOT_AN_IMAGE = 2
    WRONG_LENGTH = 3
    UNSIGNED = 4
    ALTERED = 5
    UNTRUSTED_KEY = 6
    BAD_SIGNATURE = 7
    COUNTER_MISMATCH = 8
    ROLLBACK = 9
    UNKNOWN_FORMAT = 10
    BAD_SECTION = 11
    BAD_GRAPH = 12
    BAD_CIRCUIT = 13
    BAD_VALUE = 14
    WRONG_ANSWER = 15
    NOT_STORED = 16
    DOES_NOT_FIT = 17
    NOT_STAGED = 18
    NOT_RUNNING = 19
    ON_TRIAL = 20
    NOT_ERASED = 21


_MEANINGS = {
    Refusal.TOO_LARGE: "the bundle is too large for a board",
    Refusal.NOT_AN_IMAGE: "this is not a signed safehold bundle",
    Refusal.WRONG_LENGTH: "the bundle was cut short or added to",
    Refusal.UNSIGNED: "the bundle is not signed",
    Refusal.ALTERED: "the bundle was changed after it was signed",
    Refusal.UNTRUSTED_KEY: "the bundle is signed with a key other than the trusted one",
    Refusal.BAD_SIGNATURE: "the bundle's signature is not valid",
    Refusal.COUNTER_MISMATCH: "the bundle's security counter differs from its plan's",
    Refusal.ROLLBACK: "the bundle is older than one that the board has confirmed",
    Refusal.UNKNOWN_FORMAT: "the bundle has a format that this version cannot read",
    Refusal.BAD_SECTION: "the bundle's sections do not fit together",
    Refusal.BAD_GRAPH: "a graph in the bundle cannot be flown",
    Refusal.BAD_CIRCUIT: "the mode logic in the bundle cannot be flown",
    Refusal.BAD_VALUE: "a setting in the bundle is not usable",
    Refusal.WRONG_ANSWER: "a graph does not give its known answers on this machine",
    Refusal.NOT_STORED: "the board could not store the bundle",
    Refusal.DOES_NOT_FIT: "the bundle needs more memory than this board has",
    Refusal.NOT_STAGED: "the bundle is not staged, or not all of it",
    Refusal.NOT_RUNNING: "the bundle is not on trial, and must be staged and activated first",
    Refusal.ON_TRIAL: "another bundle is on trial, and must be confirmed or reverted first",
    Refusal.NOT_ERASED: "the board has to erase flash first, which it does not do while it is"
    " armed. Pause the Ticks for three seconds, or three periods if longer, and ask again",
}


class BundleRefused(Exception):
    def __init__(self, reason: Refusal, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return _MEANINGS[self.reason] + (f" ({self.detail})" if self.detail else "")


def require(condition: object, reason: Refusal, detail: str = "") -> None:
    if not condition:
        raise BundleRefused(reason, detail)
