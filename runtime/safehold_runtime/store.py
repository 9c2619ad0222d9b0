"""What a board keeps across a restart: its bundle and its rollback counter."""

import os
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

from safehold_runtime.errors import InputError
from safehold_runtime.files import read_limited, unwritable, write_whole
from safehold_runtime.image import MAX_BUNDLE_BYTES

_MAGIC = b"SHST"
_FORMAT = 1
_HEADER = struct.Struct("<4sII")  # magic, format, counter; then their CRC-32, then the bundle
_BUNDLE_START = _HEADER.size + 4


@dataclass(frozen=True)
class Stored:
    counter: int = 0  # no bundle with a lower one is accepted
    bundle: bytes = b""  # not trusted: the board checks it at every start


class Store:
    """One file holds both, so a power cut leaves the old pair or the new."""

    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise unwritable(folder, error) from error
        self.path = folder / "board.store"

    def read(self) -> Stored:
        if not os.path.lexists(self.path):
            return Stored()
        data = read_limited(self.path, _BUNDLE_START + MAX_BUNDLE_BYTES)
        counter = int.from_bytes(data[8 : _HEADER.size], "little")
        # Starting afresh would quietly forget the counter, so that is left to a person.
        if data[:_BUNDLE_START] != _header(counter):
            raise InputError(
                self.path,
                "is damaged, or was written by another version of safehold",
                "Delete it and flash the newest bundle. That also resets the rollback counter.",
            )
        return Stored(counter, data[_BUNDLE_START:])

    def write(self, stored: Stored) -> None:
        write_whole(self.path, _header(stored.counter) + stored.bundle)
        try:
            # Until the folder is on the disk too, a power cut could bring the old counter back.
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        except OSError as error:
            raise unwritable(self.path, error) from error


def _header(counter: int) -> bytes:
    fields = _HEADER.pack(_MAGIC, _FORMAT, counter)
    return fields + zlib.crc32(fields).to_bytes(4, "little")
