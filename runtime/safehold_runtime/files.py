"""Reading with a size limit, and the errors for a file that cannot be read or written."""

import os
import shlex
import stat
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


def unreadable(path: Path, error: OSError) -> InputError:
    return InputError(path, f"cannot be read ({error.strerror})", "Check the path.")


def unwritable(path: Path | str, error: OSError) -> InputError:
    return InputError(
        path,
        f"cannot be written ({error.strerror})",
        "Choose a place that you can write to and that has room.",
    )


def require_private(path: Path) -> None:
    """systemd lets a service read its credentials by an access list, which shows as the group's."""
    shared = stat.S_IRGRP | stat.S_IWGRP | stat.S_IROTH | stat.S_IWOTH
    if str(path.parent) == os.environ.get("CREDENTIALS_DIRECTORY"):
        shared &= ~stat.S_IRGRP
    if path.is_file() and path.stat().st_mode & shared:
        remedy = f"Keep it to yourself with: chmod 600 {shlex.quote(str(path))}"
        raise InputError(path, "is a private key that other users can read or change", remedy)
