"""An output folder: one run writes to it at a time, and replaces only what safehold wrote."""

import fcntl
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from os.path import lexists
from pathlib import Path

from safehold_offline.report.output.files import try_writing_in, writing
from safehold_offline.report.output.journal import STAGING, Move, move_all_or_none, recover, staging
from safehold_runtime.errors import InputError
from safehold_runtime.files import read_limited
from safehold_runtime.writing import write_new

LISTING = "safehold-files.json"
_MAX_LISTING_BYTES = 1 << 28

Listing = dict[str, str | None]  # each file's SHA-256, or None if only its name is known
# Tells our files that no listing names by what they hold.
Recogniser = Callable[[Path], bool]


@contextmanager
def claimed(path: Path, recognises: Recogniser = lambda _: False) -> Iterator["Folder"]:
    """Hold the folder for as long as the work takes. A new one that stays empty is removed."""
    with writing(path):
        new = [one for one in (path, *path.parents) if not lexists(one)]
    with _locked(path):
        try:
            with writing(path):
                recover(path)
            yield Folder(path, recognises)
        finally:
            with suppress(OSError):
                for one in new:
                    one.rmdir()


class Folder:
    def __init__(self, path: Path, recognises: Recogniser) -> None:
        self.path, self._recognises, self._listed = path, recognises, _read_listing(path)

    def owns(self, name: str) -> bool:
        """Whether safehold wrote this file, and nobody has changed it since."""
        path = self.path / name
        if path.is_symlink() or not path.is_file():
            return False
        if name in self._listed and self._listed[name] in (None, _sha256(path)):
            return True
        return self._recognises(path)

    def require_own(self, names: Iterable[str]) -> None:
        """Replacing these files and folders must cost the user nothing."""
        with writing(self.path):
            for name in (inside for top in names for inside in self._files_of(top)):
                if not self.owns(name):
                    was = "has changed since it was" if name in self._listed else "was not"
                    problem = f"{was} written by safehold, and would be lost"
                    remedy = "Move it, or choose another output folder."
                    raise InputError(self.path / name, problem, remedy)

    def require_empty(self) -> None:
        with writing(self.path):
            tops = (path.name for path in self.path.iterdir() if not path.name.startswith("."))
            if any(name for top in tops for name in self._files_of(top)):
                remedy = "Choose a new or empty folder."
                raise InputError(self.path, "already holds other files", remedy)

    def replace(
        self,
        files: Iterable[tuple[str, bytes]],
        stale: Sequence[str],
        kept: Mapping[str, str] = {},
        *,
        listed: bool = False,
    ) -> None:
        """What is named in `stale` goes, whether or not it is replaced. What is `kept` moves.

        The first of `stale` goes first and returns last, so that it is never beside another run's
        files. Unless they are `listed`, the next run has to recognise them.
        """
        with writing(self.path), staging(self.path) as drafts:
            written: Listing = {}
            for name, data in files:
                write_new(drafts / "new" / name, data)
                written[name] = hashlib.sha256(data).hexdigest()
            arriving = sorted(dict.fromkeys(map(_top, written)), key=lambda name: name == stale[0])
            leaving = [x for x in dict.fromkeys((*stale, *arriving)) if lexists(self.path / x)]
            self.require_own(name for name in leaving if name not in kept)
            if listed:
                write_new(drafts / "new" / LISTING, _encoded(written))
                arriving.insert(0, LISTING)
            others = dict.fromkeys((*kept, *[LISTING] * listed))
            leaving += [x for x in others if x not in leaving and lexists(self.path / x)]
            moves: list[Move] = [(x, kept.get(x, f"{STAGING}/old/{x}")) for x in leaving]
            moves += [(f"{STAGING}/new/{name}", name) for name in arriving]
            move_all_or_none(self.path, moves)

    def _files_of(self, name: str) -> Iterator[str]:
        place = self.path / name
        for path in (place, *place.rglob("*")) if place.is_dir() else (place,):
            is_file = lexists(path) and (path.is_symlink() or not path.is_dir())
            if is_file and path.name not in (".DS_Store", "Thumbs.db"):  # file managers leave these
                yield path.relative_to(self.path).as_posix()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system frees the lock of a process that is killed."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try_writing_in(folder)
        descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            remedy = "Wait for that to end, or choose another output folder."
            raise InputError(folder, "is in use by another run of safehold", remedy) from None
        yield
    finally:
        os.close(descriptor)


def _read_listing(folder: Path) -> Listing:
    if not lexists(folder / LISTING):
        return {}
    with suppress(ValueError, RecursionError):
        match json.loads(read_limited(folder / LISTING, _MAX_LISTING_BYTES)):
            case {"format": 1, "files": list(), "sha256": dict(hashes)}:
                return hashes
            case {"format": 1, "files": list(names)}:
                return dict.fromkeys(map(str, names))
    remedy = "Choose another output folder, or use a newer safehold."
    raise InputError(folder / LISTING, "is not a list of files that this safehold can read", remedy)


def _encoded(listed: Listing) -> bytes:
    content = {"format": 1, "files": sorted(listed), "sha256": dict(sorted(listed.items()))}
    return json.dumps(content, indent=1).encode() + b"\n"


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _top(name: str) -> str:
    return name.partition("/")[0]
