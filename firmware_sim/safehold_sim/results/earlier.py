"""Keeps an earlier flight's results safe until this one's are complete."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from safehold_runtime.files import unwritable

EARLIER = "before-interrupted-run"


def set_aside(out: Path, names: Iterable[str]) -> None:
    """They move to a folder of their own, where they cannot pass for this flight's."""
    try:
        for name in names:
            # If the last flight was interrupted too, the one worth keeping is there already.
            if (out / name).is_file() and not (out / EARLIER / name).exists():
                (out / EARLIER).mkdir(exist_ok=True)
                (out / name).replace(out / EARLIER / name)
            (out / name).unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(out, error) from error


def discard(out: Path, names: Iterable[str]) -> None:
    with suppress(OSError):  # there is no such folder, or it holds another scenario's results
        for name in names:
            (out / EARLIER / name).unlink(missing_ok=True)
        (out / EARLIER).rmdir()
