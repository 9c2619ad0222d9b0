"""What a board's store is written to. It behaves like NOR flash: erase a sector, then write."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from safehold_runtime.files import unwritable
from safehold_runtime.image import MAX_BUNDLE_BYTES

SECTOR_BYTES = 4096
ERASED_SECTOR = b"\xff" * SECTOR_BYTES
_FILE_NAME = "board.store"


class Flash(Protocol):
    """Two sectors and then two slots. Each method may raise OSError."""

    slot_bytes: int

    def read(self, offset: int, size: int) -> bytes: ...

    def erase(self, offset: int) -> None:
        """Of the sector that starts here."""

    def write(self, offset: int, data: bytes) -> None:
        """To erased bytes. They are safe from a power cut once this returns."""


class MemoryFlash:
    """For a board that need not outlive its process."""

    def __init__(self, slot_bytes: int = MAX_BUNDLE_BYTES) -> None:
        self.slot_bytes = slot_bytes
        self.data = bytearray(2 * (SECTOR_BYTES + slot_bytes))

    def read(self, offset: int, size: int) -> bytes:
        return bytes(self.data[offset : offset + size])

    def erase(self, offset: int) -> None:
        self.write(offset, ERASED_SECTOR)

    def write(self, offset: int, data: bytes) -> None:
        self.data[offset : offset + len(data)] = data


class _FileFlash:
    slot_bytes = MAX_BUNDLE_BYTES

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, offset).ljust(size, b"\0")

    def erase(self, offset: int) -> None:
        """A file can be written over as it is."""

    def write(self, offset: int, data: bytes) -> None:
        if os.pwrite(self._descriptor, data, offset) != len(data):
            raise OSError("the disk is full")


@contextmanager
def open_flash(folder: Path) -> Iterator[Flash]:
    """One sparse file in `folder`."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder / _FILE_NAME, os.O_RDWR | os.O_CREAT | os.O_DSYNC, 0o644)
        # Until the folder is on the disk too, a power cut could take the whole file away.
        listing = os.open(folder, os.O_RDONLY)
        os.fsync(listing)
        os.close(listing)
    except OSError as error:
        raise unwritable(folder / _FILE_NAME, error) from error
    try:
        yield _FileFlash(descriptor)
    finally:
        os.close(descriptor)
