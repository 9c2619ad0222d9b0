"""Keeps each finished job of a sweep on disk, named by all that it depends on."""

import io
import json
import re
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from safehold_offline.report.output.files import head
from safehold_offline.wheel.robustness.trials import TRIAL, Trials
from safehold_runtime.files import read_limited, write_whole

FORMAT = 1
MARKER = "progress/about.json"
_ABOUT = json.dumps({"format": FORMAT}).encode()
MAX_JOB_BYTES = 2 << 20  # packed or not; 50 windows at 50 strengths take 1.3 MB


def is_sweep(out: Path) -> bool:
    return head(out / MARKER) == _ABOUT


class Progress:
    def __init__(self, out: Path) -> None:
        self._folder = (out / MARKER).parent
        self._used: set[Path] = set()
        if not (out / MARKER).is_file():
            write_whole(out / MARKER, _ABOUT)

    def load(self, key: str) -> Trials | None:
        """None if the job is still to do, or its file is damaged."""
        # Damage can raise nearly any error in zipfile, zlib or numpy, and the cure is the same.
        with suppress(Exception):
            archive = zipfile.ZipFile(io.BytesIO(read_limited(self._path(key), MAX_JOB_BYTES)))
            data = archive.open("trials.npy").read(MAX_JOB_BYTES)
            trials: Trials = np.load(io.BytesIO(data))
            return trials if (trials.dtype, trials.ndim) == (TRIAL, 1) else None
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
            if re.fullmatch("[0-9a-f]{16,}", path.stem):
                path.unlink()

    def _path(self, key: str) -> Path:
        path = self._folder / f"{key}.npz"
        self._used.add(path)
        return path
