"""What the mode logic keeps across a restart: the bars, the state behind them, and anomalies.

A bar is known by the names of the commands that lift it, so it means the same to any bundle.
"""

import struct
from collections.abc import Iterable
from dataclasses import dataclass

KEPT_BARS = 8
BAR_NAMES = 4
KEPT_LATCHES = 256
KEPT_VERDICTS = 16  # as many as a plan may have wheels and classifiers

Bar = tuple[int, ...]  # the `fold` of each name, and then zeros
NAMELESS: Bar = (0,) * BAR_NAMES

_HEAD_WORDS = 5
_BAR_WORDS = KEPT_BARS * BAR_NAMES
_LATCHES_AT = 4 * (_HEAD_WORDS + _BAR_WORDS)
_VERDICTS_AT = _LATCHES_AT + KEPT_LATCHES // 8
_WORDS = struct.Struct(f"<{(_VERDICTS_AT + KEPT_VERDICTS) // 4}I")
KEPT_BYTES = _WORDS.size + 4  # their `fold` follows


def fold(words: Iterable[int]) -> int:
    """A checksum that any change within one word alters. Zeros give zero."""
    total = 0
    for word in words:
        total = ((total << 13 | total >> 19) ^ word) * 0x9E3779B1 & 0xFFFFFFFF
    return total


@dataclass(frozen=True)
class Kept:
    bars: tuple[Bar, ...] = ()
    held: int = 0  # a bit for each of those that the board enforces, as the circuit may not
    # These three mean something only to the circuit that left them.
    logic: int = 0  # its `fold`
    own: int = 0  # a bit for each of the plan's bars that holds in it
    latches: int = 0  # a bit for each latch that is to start at the opposite of its reset value
    # Mode logic may read a wheel's latest verdict directly, so an anomaly has to last too.
    wheels: int = 0  # the `fold` of the wheels' names, if there is any
    verdicts: bytes = bytes(KEPT_VERDICTS)  # each wheel's status if it names an anomaly, or else 0

    def encode(self) -> bytes:
        names = struct.pack(f"<{len(self.bars) * BAR_NAMES}I", *sum(self.bars, ()))
        data = struct.pack("<5I", len(self.bars), self.held, self.logic, self.own, self.wheels)
        data += names.ljust(4 * _BAR_WORDS, b"\0")
        data += self.latches.to_bytes(KEPT_LATCHES // 8, "little") + self.verdicts
        return data + fold(_WORDS.unpack(data)).to_bytes(4, "little")

    @classmethod
    def decode(cls, data: bytes) -> "Kept":
        """Damaged bytes give `IN_DOUBT`."""
        if len(data) != KEPT_BYTES:
            return IN_DOUBT
        count, held, logic, own, wheels, *names = words = _WORDS.unpack_from(data)
        if fold(words) != int.from_bytes(data[-4:], "little") or count > KEPT_BARS:
            return IN_DOUBT
        bars = tuple(tuple(names[at * BAR_NAMES :][:BAR_NAMES]) for at in range(count))
        latches = int.from_bytes(data[_LATCHES_AT:_VERDICTS_AT], "little")
        return cls(bars, held, logic, own, latches, wheels, data[_VERDICTS_AT:-4])


NOTHING_KEPT = Kept()
IN_DOUBT = Kept((NAMELESS,), held=1)
