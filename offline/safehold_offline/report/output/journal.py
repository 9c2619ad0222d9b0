"""Several renames in a folder as one step. If the process is killed, the next run finishes it."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from os.path import lexists
from pathlib import Path, PurePosixPath

from safehold_offline.report.output.files import uninterrupted
from safehold_runtime.errors import InputError
from safehold_runtime.files import read_limited
from safehold_runtime.writing import write_whole

STAGING = ".safehold-staging"  # drafts, and what they replace, until the step is over
_JOURNAL = f"{STAGING}/moves.json"
_MAX_JOURNAL_BYTES = 1 << 28

Move = tuple[str, str]  # from and to, within the folder. No move replaces anything


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    try:
        (folder / STAGING).mkdir()
        yield folder / STAGING
    finally:
        if not (folder / _JOURNAL).exists():
            shutil.rmtree(folder / STAGING, ignore_errors=True)


def move_all_or_none(folder: Path, moves: Sequence[Move]) -> None:
    with uninterrupted(), ExitStack() as undo:
        write_whole(folder / _JOURNAL, json.dumps(moves).encode())
        try:
            for source, target in moves:
                _move(folder / source, folder / target)
                undo.callback(_move, folder / target, folder / source)
        except OSError:
            undo.close()  # should this fail too, the journal stays, and so does all that moved
            (folder / _JOURNAL).unlink()
            raise
        undo.pop_all()
        (folder / _JOURNAL).unlink()


def recover(folder: Path) -> None:
    """Only for the holder of the folder's lock."""
    for source, target in _journal(folder):
        if lexists(folder / source) and not lexists(folder / target):
            _move(folder / source, folder / target)
    (folder / _JOURNAL).unlink(missing_ok=True)
    shutil.rmtree(folder / STAGING, ignore_errors=True)


def _journal(folder: Path) -> list[Move]:
    path = folder / _JOURNAL
    if not path.exists():
        return []
    with suppress(ValueError, TypeError, RecursionError):
        moves = [(str(a), str(b)) for a, b in json.loads(read_limited(path, _MAX_JOURNAL_BYTES))]
        names = [PurePosixPath(name) for move in moves for name in move]
        if not any(name.is_absolute() or ".." in name.parts for name in names):
            return moves
    raise InputError(path, "is damaged", "Take what you need from its folder, and delete that.")


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
