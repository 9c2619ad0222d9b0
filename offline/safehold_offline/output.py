"""Writes a command's results so that neither a full disk nor Ctrl-C spoils the earlier ones.

Each `require_` function fails before the work starts if its `write_` function would after it.
"""

import json
import os
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from safehold_offline.model.evidence import Evidence
from safehold_runtime.errors import InputError
from safehold_runtime.files import read_limited, unwritable

# One run's results never stay beside another's.
_FOLDERS = ("evidence", "certificates", "counterexamples", "plots")
_RESULTS = ("bundle.bin", "payload.bin", *_FOLDERS)
_LISTING = "safehold-files.json"  # what the last run wrote, and so what the next may delete
_MAX_LISTING_BYTES = 1 << 26
_STAGING = ".staging-"


def require_usable(folder: Path) -> None:
    """For `write_output`."""
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        _try_writing_in(folder)
        ours = _written_in(folder)
        for place in (folder / name for name in _FOLDERS):
            for path in (place, *place.rglob("*")):
                # File managers leave hidden files behind.
                if path.is_file() and path not in ours and not path.name.startswith("."):
                    problem = "was not written by safehold, and would be deleted"
                    raise InputError(path, problem, "Move it, or choose another output folder.")


def _written_in(folder: Path) -> set[Path]:
    with suppress(InputError, ValueError, RecursionError):
        match json.loads(read_limited(folder / _LISTING, _MAX_LISTING_BYTES)):
            case {"format": 1, "files": list(names)}:
                return {folder / str(name) for name in names}
    return set()


def write_output(
    folder: Path, evidence: Evidence, others: Mapping[str, bytes] | None = None
) -> None:
    """Replace the results in `folder` by this evidence and these files, by relative name."""
    require_usable(folder)
    files = {f"evidence/{name}": data for name, data in evidence.files().items()}
    files |= others or {}
    files[_LISTING] = json.dumps({"format": 1, "files": sorted(files)}, indent=1).encode() + b"\n"
    _replace_in(folder, files.items(), _RESULTS)


def require_free(folder: Path, own: str | None = None) -> None:
    """For `write_folder`: the folder is new, holds no files, or has the file `own`."""
    with _writing(folder):
        _try_writing_in(folder)
        # A run that failed or was killed may have left folders behind.
        names = (path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir())
        taken = any(not name.parts[0].startswith(_STAGING) for name in names)
    if taken and not (own and (folder / own).is_file()):
        raise InputError(folder, "already holds other files", "Choose a new or empty folder.")


def write_folder(folder: Path, files: Iterable[tuple[str, bytes]], index: str) -> None:
    """`index` is the file among them that names the others."""
    _replace_in(folder, files, (index,))


def require_writable(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """For `write_files`: each output that was asked for has a file of its own."""
    taken = dict.fromkeys(map(_real, inputs), "is an input, and would be replaced")
    for path in filter(None, outputs):
        with _writing(path):
            if _is_stream(path):
                continue
            if problem := "is a folder" if path.is_dir() else taken.get(_real(path)):
                raise InputError(path, problem, "Choose another name.")
            taken[_real(path)] = "is named for two outputs"
            _try_writing_in(_real(path).parent)


def write_files(files: Mapping[Path, bytes]) -> None:
    """No file is replaced until all are written. A pipe or a device is written to as it is."""
    with ExitStack() as stack:
        drafts = {}
        for path, data in files.items():
            with _writing(path):
                if _is_stream(path):
                    path.write_bytes(data)
                else:
                    drafts[path] = stack.enter_context(_staging(_real(path).parent)) / "new"
                    _store(drafts[path], data)
        with uninterrupted():
            for path, draft in drafts.items():
                with _writing(path):
                    draft.replace(_real(path))


def _replace_in(folder: Path, files: Iterable[tuple[str, bytes]], stale: Sequence[str]) -> None:
    """What is named in `stale` goes, whether or not it is replaced.

    The first of those goes first and returns last, so that not even a power cut can leave it
    beside another run's files.
    """
    with _writing(folder), _staging(folder) as staging:
        old, new = staging / "old", staging / "new"
        old.mkdir()
        arriving: dict[str, None] = {}
        for name, data in files:
            _store(new / name, data)
            arriving[name.partition("/")[0]] = None
        leaving = [name for name in stale if (folder / name).exists()]
        leaving += [name for name in arriving if name not in stale and (folder / name).is_file()]
        moves = [(folder / name, old / name) for name in leaving]
        in_order = sorted(arriving, key=lambda name: name == stale[0])
        _move_all_or_none(moves + [(new / name, folder / name) for name in in_order])


def _move_all_or_none(moves: Sequence[tuple[Path, Path]]) -> None:
    with uninterrupted(), ExitStack() as undo:
        for source, target in moves:
            source.replace(target)
            undo.callback(target.replace, source)
        undo.pop_all()


def _store(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    with path.open("rb") as file:
        os.fsync(file.fileno())


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """A place for drafts, from which a rename can bring them into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(None, _STAGING, folder, ignore_cleanup_errors=True) as name:
        yield Path(name)


def _try_writing_in(folder: Path) -> None:
    """Or in the nearest folder above it that exists."""
    nearest = next(one for one in (folder, *folder.absolute().parents) if one.exists())
    tempfile.TemporaryFile(dir=nearest).close()


def _is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


def _real(path: Path) -> Path:
    """Unlike `Path.resolve`, this does not fail on a link to itself."""
    return Path(os.path.realpath(path))


@contextmanager
def _writing(path: Path) -> Iterator[None]:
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
