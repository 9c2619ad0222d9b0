"""Writes a command's output folder so that an interruption leaves the previous output whole."""

import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from safehold_offline.model.evidence import SUMS, Evidence
from safehold_runtime.errors import InputError
from safehold_runtime.files import unwritable

# One run's results never stay beside another's. The bundle goes first and returns last, so that
# not even a power cut can leave it next to the wrong evidence.
_RESULTS = ("bundle.bin", "payload.bin", "evidence", "certificates", "counterexamples", "plots")


def require_usable(folder: Path) -> None:
    """Fail before the work starts if its results could not be written here."""
    evidence = folder / "evidence"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise unwritable(folder, error) from error
    if not (evidence / SUMS).is_file():
        for name in _RESULTS[2:]:
            if (folder / name).exists():
                raise InputError(
                    folder / name,
                    "was not written by safehold, and would be replaced",
                    "Move it, or choose another output folder.",
                )


def write_output(
    folder: Path, evidence: Evidence, others: Mapping[str, bytes] | None = None
) -> None:
    """Replace the results in `folder` by this evidence and these files, by relative name."""
    require_usable(folder)
    files = {f"evidence/{name}": data for name, data in evidence.files().items()}
    files |= others or {}
    try:
        staging = Path(tempfile.mkdtemp(prefix=".staging-", dir=folder))
        try:
            for name, data in files.items():
                (staging / "new" / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / "new" / name).write_bytes(data)
            with uninterrupted():
                for name in _RESULTS:
                    if (folder / name).exists():
                        (folder / name).replace(staging / name)
                for path in sorted((staging / "new").iterdir(), key=_bundle_last):
                    path.replace(folder / path.name)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        raise unwritable(folder, error) from error


def _bundle_last(path: Path) -> tuple[bool, bool]:
    return path.name == _RESULTS[0], path.name != "evidence"


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C and SIGTERM until the block ends."""
    stops = (signal.SIGINT, signal.SIGTERM)
    held: list[int] = []
    # Only the main thread is ever interrupted, and only it may set handlers.
    handlers = {
        stop: signal.signal(stop, lambda number, _: held.append(number))
        for stop in (stops if threading.current_thread() is threading.main_thread() else ())
    }
    try:
        yield
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
        for number in held:
            signal.raise_signal(number)
