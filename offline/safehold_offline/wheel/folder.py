"""Writes a folder of files that one index file names, so that none is ever half replaced."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from safehold_offline.output import uninterrupted
from safehold_runtime.errors import InputError
from safehold_runtime.files import unwritable


def require_free(folder: Path, own: str | None = None) -> None:
    """Fail before the work starts, unless the folder is new, empty or has the file `own`."""
    try:
        taken = folder.exists() and any(folder.iterdir())
        nearest = next(one for one in (folder, *folder.absolute().parents) if one.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise unwritable(folder, error) from error
    if taken and not (own and (folder / own).is_file()):
        raise InputError(folder, "already holds other files", "Choose a new or empty folder.")


def write_folder(folder: Path, files: Iterable[tuple[str, bytes]], index: str) -> None:
    """The index goes first and returns last, so it never names a mix of old and new files."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=".staging-", dir=folder))
        try:
            for name, data in files:
                (staging / name).write_bytes(data)
            with uninterrupted():
                (folder / index).unlink(missing_ok=True)
                for path in sorted(staging.iterdir(), key=lambda path: path.name == index):
                    path.replace(folder / path.name)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        raise unwritable(folder, error) from error
