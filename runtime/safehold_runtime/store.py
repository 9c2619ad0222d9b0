"""What a board keeps across a restart: two slots, and a record of them and of the bars.

One slot holds the confirmed bundle. The other holds the bundle being staged, or else a spare copy.
The record is kept twice, and the second copy is changed only once the first is whole. So a power
cut at any moment leaves the old record or the new. Nothing in a slot is trusted: the board checks
the signature at every start.
"""

import hashlib
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from safehold_runtime.flash import SECTOR_BYTES, Flash
from safehold_runtime.image import ENVELOPE_BYTES, leading_image
from safehold_runtime.kept import IN_DOUBT, KEPT_BYTES, NOTHING_KEPT, Kept
from safehold_runtime.link import CHUNK_ALIGNMENT, NO_SHA256
from safehold_runtime.refusal import Refusal, require

STORE_MAGIC = int.from_bytes(b"SHST", "little")
STORE_FORMAT = 2
_FIELDS = struct.Struct(f"<8I32s32s{KEPT_BYTES}sI")
_HASHED_BYTES = {1: 96, STORE_FORMAT: _FIELDS.size}  # format 1 ends before `kept`
_RECORD_BYTES = _FIELDS.size + 32  # their SHA-256 follows
_COPIES = (0, SECTOR_BYTES)


class Record(NamedTuple):
    magic: int = STORE_MAGIC
    format: int = STORE_FORMAT
    counter: int = 0  # no bundle with a lower one is accepted
    slot: int = 0  # the confirmed bundle's
    confirmed_size: int = 0
    staged_size: int = 0
    staged_saved: int = 0  # staging goes on from here after a restart
    serial: int = 0  # rises with each change of `kept`
    confirmed_sha256: bytes = NO_SHA256
    staged_sha256: bytes = NO_SHA256
    kept: bytes = NOTHING_KEPT.encode()
    on_loan: int = 0  # the staged bundle is a bench's, and goes when its rehearsal ends

    def encode(self) -> bytes:
        fields = _FIELDS.pack(*self)
        return fields + hashlib.sha256(fields).digest()


class Store:
    """Its methods raise OSError if the flash fails."""

    def __init__(self, flash: Flash) -> None:
        self._flash = flash
        copies = [flash.read(offset, _RECORD_BYTES) for offset in _COPIES]
        first, second = map(self._decode, copies)
        # The first copy decides, unless a bar could be written only to the second.
        self._from_first = first is not None and (second is None or first.serial >= second.serial)
        found = first if self._from_first else second
        self.has_record = found is not None
        # No power cut leaves both copies written to and broken.
        self.damaged = not found and all(len(set(data)) > 1 for data in copies)
        self.record = found or Record()
        self.received = self.record.staged_saved
        self.unstored = False  # the record's bars are in neither copy
        self._tended = 0  # sectors since the record last changed
        self._offered = NOTHING_KEPT, NOTHING_KEPT.encode()

    def _decode(self, data: bytes) -> Record | None:
        size = _HASHED_BYTES.get(int.from_bytes(data[4:8], "little"))
        if size is None or hashlib.sha256(data[:size]).digest() != data[size : size + 32]:
            return None
        record = Record(*_FIELDS.unpack(data[:size].ljust(_FIELDS.size, b"\0")))
        known = record.magic == STORE_MAGIC and record.slot <= 1
        fits = max(record.confirmed_size, record.staged_size) <= self._flash.slot_bytes
        sound = known and fits and record.staged_saved <= record.staged_size
        return record._replace(format=STORE_FORMAT) if sound else None

    def mend(self) -> None:
        """Make both copies of the record say what it is now; last, the one that it came from."""
        for offset in _COPIES[::-1] if self._from_first else _COPIES:
            self._put(offset, self.record.encode())

    def recover(self, counter: int | None) -> None:
        """Start a record where there is none. `counter` is that of any signed bundle in a slot."""
        flown = self.damaged or counter is not None
        kept = IN_DOUBT if flown else NOTHING_KEPT
        self.record = Record(counter=counter or 0, kept=kept.encode())

    @property
    def kept(self) -> Kept:
        return Kept.decode(self.record.kept)

    def offer(self, kept: Kept) -> bool:
        """Store these bars, or else change nothing and return False."""
        if kept is not self._offered[0]:  # most periods offer the very same, and encoding is slow
            self._offered = kept, kept.encode()
        if self._offered[1] != self.record.kept:
            tended = self._tended
            try:
                self._save(self._with(kept))
            except OSError:
                return False
            self._tended = tended
        return True

    def keep(self, kept: Kept) -> None:
        """Store these bars if either copy takes them, and in any case remember them."""
        if not self.offer(kept):
            self.insist(kept)

    def insist(self, kept: Kept) -> None:
        """This may break both copies, which bars the network too."""
        self.record, self.unstored = self._with(kept), True
        for offset in _COPIES:
            with suppress(OSError):
                self._put(offset, self.record.encode())
                self.unstored = False

    def _with(self, kept: Kept) -> Record:
        return self.record._replace(serial=(self.record.serial + 1) % 2**32, kept=kept.encode())

    def images(self) -> Iterator[bytes]:
        """What each slot holds, going by its own header."""
        for slot in (0, 1):
            size = int.from_bytes(self._flash.read(self._start(slot) + 12, 4), "little")
            yield leading_image(
                self._read(slot, min(size + ENVELOPE_BYTES, self._flash.slot_bytes))
            )

    def confirmed(self) -> bytes | None:
        """From its own slot, or else from the spare, which then becomes its own."""
        record = self.record
        for slot in (record.slot, 1 - record.slot) if record.confirmed_size else ():
            bundle = self._read(slot, record.confirmed_size)
            if hashlib.sha256(bundle).digest() == record.confirmed_sha256:
                if slot != record.slot:
                    # A later start finds it the same way, so this need not reach the flash.
                    self.record, self.received = _unstaged(record)._replace(slot=slot), 0
                return bundle
        return None

    def begin(self, size: int, sha256: bytes, on_loan: bool) -> None:
        """Start staging a bundle, unless it is the one being staged."""
        require(size <= self._flash.slot_bytes, Refusal.TOO_LARGE)
        require(size > 0, Refusal.NOT_AN_IMAGE)
        if not self.is_staging(size, sha256):
            record = self.record._replace(staged_size=size, staged_saved=0, staged_sha256=sha256)
            self._save(record._replace(on_loan=on_loan))
            self.received = 0
        elif not on_loan:
            self.lend(False)

    def lend(self, on_loan: bool) -> None:
        if self.record.staged_size and self.record.on_loan != on_loan:
            self._save(self.record._replace(on_loan=on_loan))

    def end_loan(self) -> None:
        if self.record.on_loan:
            with suppress(OSError):  # the next start tries again
                self.discard()

    def is_staging(self, size: int, sha256: bytes) -> bool:
        return (size, sha256) == (self.record.staged_size, self.record.staged_sha256)

    def append(self, offset: int, data: bytes) -> None:
        record, end = self.record, offset + len(data)
        last = end == record.staged_size
        fits = last or (end < record.staged_size and end % CHUNK_ALIGNMENT == 0)
        placed = data and fits and offset == self.received
        require(placed, Refusal.WRONG_LENGTH, "a chunk is out of place")
        start = self._start(1 - record.slot)
        self.received = record.staged_saved  # where to go on from, should the flash fail
        for sector in range(offset + -offset % SECTOR_BYTES, end, SECTOR_BYTES):
            self._flash.erase(start + sector)
        self._flash.write(start + offset, data)
        saved = end if last else end - end % SECTOR_BYTES
        if saved != record.staged_saved:
            self._save(record._replace(staged_saved=saved))
        self.received = end

    def staged(self, sha256: bytes) -> bytes:
        record = self.record
        named = record.staged_size and sha256 == record.staged_sha256
        require(named and self.received == record.staged_size, Refusal.NOT_STAGED)
        return self._read(1 - record.slot, record.staged_size)

    def confirm(self, counter: int) -> None:
        """The staged bundle becomes the confirmed one, and the counter rises to its own."""
        record = self.record
        self._save(
            _unstaged(record)._replace(
                counter=counter,
                slot=1 - record.slot,
                confirmed_size=record.staged_size,
                confirmed_sha256=record.staged_sha256,
            )
        )
        self.received = 0

    def discard(self) -> None:
        if self.record.staged_size:
            self._save(_unstaged(self.record))
            self.received = 0

    def tend(self, confirmed: bytes) -> None:
        """Make one more sector of both slots match the confirmed bundle, unless one is staged."""
        if self.record.staged_size:
            return
        at = self._tended % self._sectors * SECTOR_BYTES
        tended, self._tended = self._tended, 0
        for slot in (1 - self.record.slot, self.record.slot):
            self._put(self._start(slot) + at, confirmed[at : at + SECTOR_BYTES])
        self._tended = tended + 1

    @property
    def has_spare(self) -> bool:
        return 0 < self._sectors <= self._tended

    @property
    def _sectors(self) -> int:
        return -(-self.record.confirmed_size // SECTOR_BYTES)

    def _save(self, record: Record) -> None:
        first, second = _COPIES
        self._put(second, self.record.encode())  # what a cut in the next write falls back to
        self._put(first, record.encode())
        self.record, self._tended, self.unstored = record, 0, False
        with suppress(OSError):  # the first copy decides, so the change is made
            self._put(second, record.encode())

    def _put(self, offset: int, data: bytes) -> None:
        if self._flash.read(offset, len(data)) != data:
            self._flash.erase(offset)
            self._flash.write(offset, data)
            if self._flash.read(offset, len(data)) != data:
                raise OSError("the flash does not keep what is written to it")

    def _read(self, slot: int, size: int) -> bytes:
        return self._flash.read(self._start(slot), size)

    def _start(self, slot: int) -> int:
        return 2 * SECTOR_BYTES + slot * self._flash.slot_bytes


def _unstaged(record: Record) -> Record:
    return record._replace(staged_size=0, staged_saved=0, staged_sha256=NO_SHA256, on_loan=0)
