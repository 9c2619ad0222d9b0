"""Keeps each finished job of a sweep on disk, named by all that it depends on."""

import hashlib
import io
import json
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import numpy as np

from safehold_offline.wheel.robustness.trials import TRIAL, Trials
from safehold_runtime.files import write_whole

FORMAT = 1
MARKER = "progress/about.json"


def digest(parts: Iterable[bytes | str]) -> str:
    whole = hashlib.sha256(f"{FORMAT} {version('safehold')}".encode())
    for part in parts:
        whole.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return whole.hexdigest()


class Progress:
    def __init__(self, out: Path) -> None:
        self._folder = (out / MARKER).parent
        self._used: set[Path] = set()
        write_whole(out / MARKER, json.dumps({"format": FORMAT}).encode())

    def load(self, key: str) -> Trials | None:
        """None if the job is still to do, or its file is damaged."""
        damaged = OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile
        with suppress(*damaged), np.load(self._path(key)) as file:
            trials: Trials = file["trials"]
            return trials if trials.dtype == TRIAL else None
        return None

    def save(self, key: str, trials: Trials) -> None:
        data = io.BytesIO()
        np.savez(data, trials=trials)
        write_whole(self._path(key), data.getvalue())

    def drop(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._path(key).unlink(missing_ok=True)

    def drop_unused(self) -> None:
        for path in set(self._folder.glob("*.npz")) - self._used:
            path.unlink()

    def _path(self, key: str) -> Path:
        path = self._folder / f"{key}.npz"
        self._used.add(path)
        return path
