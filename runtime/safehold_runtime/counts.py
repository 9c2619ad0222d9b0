"""Tells a new request from a repeated or an old one, by its sequence count.

CCSDS counts for each APID. A sender may also keep one count for all, as `Ground` does. That one
comes round to any value between two requests of a rare kind, so a kind's last count has an *age*:
how far a single count would have moved since.
"""

from dataclasses import dataclass
from enum import Enum, auto

from safehold_runtime import link

_HALF = link.SEQUENCES // 2
FIRST_COUNTS = 2  # a sender that starts afresh counts from 0 or from 1
OVERTAKEN = 64


class Standing(Enum):
    NEW = auto()
    REPEATED = auto()
    OLD = auto()


@dataclass
class _Latest:
    sequence: int
    crc: bytes
    age: int = 0


class Counts:
    def __init__(self) -> None:
        self.last = link.NO_SEQUENCE  # of any kind
        self._last_kind: type | None = None
        self._latest: dict[type, _Latest] = {}

    def greet(self) -> None:
        """A ground program begins, which may count either way."""
        for one in self._latest.values():
            one.age = _HALF
        self._latest.pop(link.Rehearse, None)  # which has ended

    def admit(self, packet: link.Packet, crc: bytes) -> Standing:
        """A new request becomes the latest of its kind."""
        sequence, kind = packet.sequence, type(packet.message)
        step = (sequence - self.last) % link.SEQUENCES * link.follows(sequence, self.last)
        if (standing := self._standing(kind, sequence, crc, step)) is Standing.NEW:
            for one in self._latest.values():
                one.age = min(one.age + step, _HALF)
            self._latest[kind] = _Latest(sequence, crc)
            self.last, self._last_kind = sequence, kind
        return standing

    def _standing(self, kind: type, sequence: int, crc: bytes, step: int) -> Standing:
        own = self._latest.get(kind)
        same = own is not None and (own.sequence, own.crc) == (sequence, crc)
        if same and kind is link.Tick:
            return Standing.REPEATED
        if kind is link.Lift and not same and self._is_overtaken(sequence, own):
            return Standing.OLD
        if own is None or (step and own.age + step >= _HALF):
            return Standing.NEW
        afresh = own.age >= _HALF and sequence < FIRST_COUNTS
        if sequence != own.sequence:
            return Standing.NEW if afresh or link.follows(sequence, own.sequence) else Standing.OLD
        # A Tick's repeat may have a later `now_us`.
        repeats = same and kind is self._last_kind if afresh else same or kind is link.Tick
        return Standing.REPEATED if repeats else Standing.NEW

    def _is_overtaken(self, sequence: int, own: _Latest | None) -> bool:
        """Whether a single count may have had this just before a Tick, which may have set a bar."""
        is_next = sequence < FIRST_COUNTS or (own is not None and sequence == own.sequence + 1)
        behind = (self.last - sequence) % link.SEQUENCES
        return self._last_kind is link.Tick and 0 < behind <= OVERTAKEN and not is_next
