"""Labelled series as the CSV files that `train`, `classify` and `robustness` read."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from safehold_offline.report.output.folder import claimed
from safehold_offline.wheel.series import Series

_LABELS_FILE = "labels.csv"


def write_series(folder: Path, series: Iterable[Series], period_s: float) -> Path:
    """Into a new or empty folder. Returns the path of the table of labels."""

    def files() -> Iterator[tuple[str, bytes]]:
        rows, counts = ["file,label"], Counter[str]()
        for one in series:
            counts[one.label] += 1
            name = f"{one.label}_{counts[one.label]:04d}.csv"
            rows.append(f"{name},{one.label}")
            yield name, as_csv(one, period_s)
        yield _LABELS_FILE, "\n".join([*rows, ""]).encode()

    with claimed(folder) as out:
        out.require_empty()
        out.replace(files(), [_LABELS_FILE])
    return folder / _LABELS_FILE


def as_csv(series: Series, period_s: float) -> bytes:
    """Each number has the digits that give its float32 back."""
    columns = {
        "time_s": np.round(np.arange(len(series.speed_rad_s)) * period_s, 9),
        "speed_rad_s": series.speed_rad_s,
        "friction_mNm": series.friction_mNm,
    }
    return pl.DataFrame(columns, nan_to_null=True).write_csv().encode()
