"""Reading with a size limit, and writing so that nothing is ever left half written."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safehold_runtime.errors import InputError


def read_limited(path: Path, limit_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > limit_bytes
            # A pipe or a device reports no size, so the read has a limit of its own.
            data = b"" if too_large else file.read(limit_bytes + 1)
    except OSError as error:
        raise unreadable(path, error) from error
    except ValueError as error:  # it has a zero byte
        raise InputError(repr(str(path)), "is not a file name", "Check the path.") from error
    if too_large or len(data) > limit_bytes:
        raise InputError(
            path,
            f"is larger than the limit of {limit_bytes:,} bytes for this kind of file",
            "Check that it is the right file.",
        )
    return data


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
def drafted(path: Path, data: bytes) -> Iterator[Path]:
    """A new file beside this one, ready to replace it. It is removed if it has not by the end."""
    draft = path.with_name(f".safehold-{os.urandom(8).hex()}")
    write_new(draft, data)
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


def unreadable(path: Path, error: OSError) -> InputError:
    return InputError(path, f"cannot be read ({error.strerror})", "Check the path.")


def unwritable(path: Path | str, error: OSError) -> InputError:
    return InputError(
        path,
        f"cannot be written ({error.strerror})",
        "Choose a place that you can write to and that has room.",
    )
