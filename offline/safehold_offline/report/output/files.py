"""Files that the user names one by one, such as `--result FILE`."""

import os
import signal
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, count
from pathlib import Path

from safehold_runtime.errors import InputError
from safehold_runtime.files import unwritable
from safehold_runtime.writing import drafted

_HEAD_BYTES = 2048
# By how they begin: what no result may replace, even if it is asked to.
_PRECIOUS = {b"\x3d\xb8\xf3\x96": "a signed bundle", b"-----BEGIN ": "a key"}


def require_writable(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Fail before the work starts if `write_files` would after it, or would do harm."""
    taken = dict.fromkeys(map(_real, inputs), "is an input, and would be replaced")
    for path in filter(None, outputs):
        with writing(path):
            if _is_stream(path):
                continue
            problem = "is a folder" if path.is_dir() else taken.get(_real(path)) or _precious(path)
            if problem:
                raise InputError(path, problem, "Choose another name.")
            taken[_real(path)] = "is named for two outputs"
            try_writing_in(_real(path).parent)


def write_files(files: Mapping[Path, bytes]) -> None:
    """No file is replaced until all are written. A pipe or a device is written to as it is."""
    with ExitStack() as stack:
        drafts = {}
        for path, data in files.items():
            with writing(path):
                if _is_stream(path):
                    path.write_bytes(data)
                else:
                    drafts[path] = stack.enter_context(drafted(_real(path), data))
        with uninterrupted():
            for path, draft in drafts.items():
                with writing(path):
                    draft.replace(_real(path))


@contextmanager
def withdrawn(path: Path | None, is_verdict: Callable[[bytes], object]) -> Iterator[None]:
    """An earlier verdict in this file must not pass for this run's, however the run ends.

    So it waits as NAME.earlier until the file is written again. `is_verdict` tells from how
    a file begins; any other is left where it is.
    """
    if path is None or not is_verdict(head(path)):
        yield
        return
    real = _real(path)
    with writing(path):
        aside = real.replace(unused(real.with_name(f"{real.name}.earlier")))
    try:
        yield
    finally:
        if real.exists():
            aside.unlink(missing_ok=True)


def unused(path: Path) -> Path:
    """This name, or else the first free one with a number after it."""
    numbered = (path.with_name(f"{path.name}-{number}") for number in count(2))
    return next(one for one in chain([path], numbered) if not os.path.lexists(one))


def head(path: Path) -> bytes:
    """How a plain file begins. Empty for anything else."""
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(_HEAD_BYTES)
    return b""


def try_writing_in(folder: Path) -> None:
    """Or in the nearest folder above it that exists."""
    nearest = next(one for one in (folder, *folder.absolute().parents) if one.exists())
    tempfile.TemporaryFile(dir=nearest).close()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unwritable(path, error) from error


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


def _precious(path: Path) -> str | None:
    if not path.exists():
        return None
    if any(x.name == "evidence" and (x / "SHA256SUMS").exists() for x in _real(path).parents):
        return "is part of a proof's evidence, and would be replaced"
    kinds = (what for start, what in _PRECIOUS.items() if head(path).startswith(start))
    return next((f"is {what}, and would be replaced" for what in kinds), None)


def _is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


def _real(path: Path) -> Path:
    """Unlike `Path.resolve`, this does not fail on a link to itself."""
    return Path(os.path.realpath(path))
