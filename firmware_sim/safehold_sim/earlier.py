"""Keeps an earlier flight's results safe until this one's are complete."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from safehold_runtime.files import unwritable

EARLIER = "before-interrupted-run"


@contextmanager
def set_aside(out: Path, names: Iterable[str]) -> Iterator[None]:
    """They move to a folder of their own, where they cannot pass for this flight's."""
    earlier, names = out / EARLIER, list(names)
    try:
        # If the last flight was interrupted too, the results worth keeping are there already.
        for name in names:
            if (out / name).is_file() and not (earlier / name).exists():
                earlier.mkdir(exist_ok=True)
                (out / name).replace(earlier / name)
            (out / name).unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(out, error) from error
    yield
    with suppress(OSError):  # there is none, or it holds another scenario's results
        for name in names:
            (earlier / name).unlink(missing_ok=True)
        earlier.rmdir()
