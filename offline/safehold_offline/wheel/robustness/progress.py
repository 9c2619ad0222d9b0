"""A sweep's finished jobs as entries of the cache. Their counts are believed when it resumes."""

import io
import json
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from safehold_offline.jobs.cache import Cache, Entry, is_key
from safehold_offline.report.output.files import head
from safehold_offline.wheel.robustness.trials import TRIAL, Trials
from safehold_runtime.errors import InputError
from safehold_runtime.files import read_limited
from safehold_runtime.writing import write_whole

FORMAT = 1
MARKER = "progress/about.json"
_ABOUT = json.dumps({"format": FORMAT}).encode()
MAX_JOB_BYTES = 2 << 20  # packed or not; 50 windows at 50 strengths take 1.7 MB in base64


def is_sweep(out: Path) -> bool:
    return head(out / MARKER) == _ABOUT


def open_progress(out: Path) -> Cache:
    write_whole(out / MARKER, _ABOUT)
    cache = Cache((out / MARKER).parent, MAX_JOB_BYTES)
    # Release 774e5a0 kept the same bytes under the same key, in a file of their own.
    for path in (out / MARKER).parent.glob("*.npz"):
        with suppress(InputError, OSError):
            if is_key(path.stem):
                cache.save(path.stem, Entry(parts={"trials": read_limited(path, MAX_JOB_BYTES)}))
                if cache.load(path.stem):
                    path.unlink()
    return cache


def packed(trials: Trials) -> Entry:
    """As NumPy's .npz, whose checksum shows damage."""
    data = io.BytesIO()
    np.savez(data, trials=trials)
    return Entry(parts={"trials": data.getvalue()})


def unpacked(entry: Entry | None, kind: np.dtype[np.void] = TRIAL) -> Trials | None:
    """None if the job is still to do, or its entry is damaged."""
    # Damage can raise nearly any error in zipfile, zlib or numpy, and the cure is the same.
    with suppress(Exception):
        if entry:
            archive = zipfile.ZipFile(io.BytesIO(entry.parts["trials"]))
            trials: Trials = np.load(io.BytesIO(archive.open("trials.npy").read(MAX_JOB_BYTES)))
            return trials if (trials.dtype, trials.ndim) == (kind, 1) else None
    return None
