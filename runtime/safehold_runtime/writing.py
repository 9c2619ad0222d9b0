"""The one safe way to put a file in place: whole, or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safehold_runtime.errors import InputError
from safehold_runtime.files import unwritable


def write_new(path: Path, data: bytes, mode: int = 0o666) -> None:
    """Create a file, and see it onto the disk. It never replaces one, and leaves no part of one.

    Every result is written by this, and only then renamed into its place.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
    except BaseException:
        path.unlink()
        raise


@contextmanager
def drafted(path: Path, data: bytes, mode: int = 0o666) -> Iterator[Path]:
    """A new file beside this one, ready to replace it. It is removed if it has not by the end."""
    draft = path.with_name(f".safehold-{os.urandom(8).hex()}")
    write_new(draft, data, mode)
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, data: bytes) -> None:
    """Replace a file in one step: a reader finds the old content or the new."""
    try:
        if path.exists() and not path.is_file():  # a device such as /dev/null would be replaced
            raise InputError(path, "cannot be written (it is not a plain file)", "Name a file.")
        with drafted(path, data) as draft:
            draft.replace(path)
    except OSError as error:
        raise unwritable(path, error) from error
