"""Writes a recording from a thread of its own, so that no period ever waits for the disk."""

import errno
import io
import logging
import os
import shutil
import signal
import threading
from collections import deque
from itertools import count
from pathlib import Path
from typing import Self

from safehold_runtime import link
from safehold_runtime.files import unwritable
from safehold_runtime.recording import HEADING, Entry, Exchange, Lost, encode_entry

SYNC_EVERY_S = 0.5
MOST_WAITING = 20_000  # entries
# The board's store may be on the same disk, and must still be able to take a bar or a bundle.
SPARE_BYTES = 16 << 20
_CLOSING_S = 5.0
_log = logging.getLogger("safehold")


class Recorder:
    """Records to a new file: `path`, or if that exists NAME-2.EXT, and so on.

    A board that comes back from a power cut is given the same name again, and must still fly.
    For the same reason a full disk is no error, even at the start. Any other bad path is one.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: io.FileIO | None = None
        self._waiting: deque[bytes] = deque()
        self._overflowed = self._failing = False
        self._closing = threading.Event()
        try:
            self._create()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise unwritable(path, error) from error
        self._writer = threading.Thread(target=self._keep_writing, name="recorder", daemon=True)
        self._writer.start()

    def add(self, entry: Entry) -> None:
        """Never waits, and never fails."""
        if isinstance(entry, Exchange) and isinstance(entry.request.message, link.Chunk):
            return  # a bundle's bytes say nothing of the flight
        if len(self._waiting) >= MOST_WAITING:
            self._overflowed = True
            return
        lost = encode_entry(Lost()) if self._overflowed else b""
        self._overflowed = False
        self._waiting.append(lost + encode_entry(entry))

    def close(self) -> None:
        """Writes what is waiting, unless the disk hangs."""
        self._closing.set()
        self._writer.join(_CLOSING_S)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _create(self) -> io.FileIO:
        given = self.path
        if given.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        numbers = count(2)
        while self._file is None:
            try:
                self._file = io.FileIO(self.path, "x")
            except FileExistsError:
                self.path = given.with_stem(f"{given.stem}-{next(numbers)}")
        _log.info("Recording to %s.", self.path)
        return self._file

    def _keep_writing(self) -> None:
        if hasattr(signal, "pthread_sigmask"):  # the watchdog's signal is for the flight's thread
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        last = False
        while not last:
            last = self._closing.wait(SYNC_EVERY_S)
            if batch := [self._waiting.popleft() for _ in range(len(self._waiting))]:
                self._try_to_write(b"".join(batch))
        if self._file:
            self._file.close()

    def _try_to_write(self, data: bytes) -> None:
        try:
            self._write(encode_entry(Lost()) + data if self._failing else data)
        except OSError as error:
            if not self._failing:
                _log.warning("Not recording to %s (%s). Flying on.", self.path, error.strerror)
            self._failing = True
        else:
            if self._failing:
                _log.info("Recording to %s again.", self.path)
            self._failing = False

    def _write(self, data: bytes) -> None:
        if shutil.disk_usage(self.path.parent).free < SPARE_BYTES + len(data):
            raise OSError(errno.ENOSPC, f"under {SPARE_BYTES >> 20} MiB of the disk is free")
        file = self._file or self._create()
        rest = memoryview(HEADING[file.tell() :] + data)
        while rest:
            rest = rest[file.write(rest) :]
        os.fsync(file.fileno())
