"""What a board's store is written to. It behaves like NOR flash: erase a sector, then write."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Protocol

from safehold_runtime.errors import InputError
from safehold_runtime.files import unwritable
from safehold_runtime.image import MAX_BUNDLE_BYTES

SECTOR_BYTES = 4096
_FILE_NAME = "board.store"


class Flash(Protocol):
    """Two sectors and then two slots. Each method may raise OSError."""

    slot_bytes: int

    def read(self, offset: int, size: int) -> bytes: ...

    def erase(self, offset: int) -> None:
        """Of the sector that starts here."""

    def write(self, offset: int, data: bytes) -> None:
        """To erased bytes. They are safe from a power cut once this returns."""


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
    """One sparse file in `folder`, for this process alone."""
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(folder / _FILE_NAME, os.O_RDWR | os.O_CREAT | os.O_DSYNC, 0o644)
            stack.callback(os.close, descriptor)
            # A second board would write its own, older rollback counter over this one's.
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Until the folder is on the disk too, a power cut could take the whole file away.
            listing = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, listing)
            os.fsync(listing)
        except BlockingIOError as error:
            remedy = "Give each board a --store of its own."
            raise InputError(folder, "is in use by another board", remedy) from error
        except OSError as error:
            raise unwritable(folder / _FILE_NAME, error) from error
        yield _FileFlash(descriptor)
