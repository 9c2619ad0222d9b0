"""A table of `file,label`: which class each recorded series is of."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from safehold_offline.wheel.telemetry.channels import paths_of
from safehold_offline.wheel.telemetry.headings import absent, heading
from safehold_offline.wheel.telemetry.table import Column, read_table
from safehold_runtime.errors import InputError
from safehold_runtime.wheel import LABELS

MAX_LABELS_BYTES = 64 << 20
_NAMES = {"file": ("file", "filename", "path"), "label": ("label", "class")}


@dataclass(frozen=True)
class Labelled:
    paths: tuple[Path, ...]  # several, if the channels are in separate files
    label: str


def read_labels(path: Path, classes: Sequence[str] = LABELS) -> list[Labelled]:
    """File names are relative to this table. A file that is listed twice counts once."""
    table = read_table(
        path,
        lambda name: any(_fits(name, role) for role in _NAMES),
        MAX_LABELS_BYTES,
        every_row=True,
    )
    files, labels = (_column(table, role) for role in _NAMES)
    known = {name.upper(): name for name in classes} | {name: name for name in classes}
    rows: dict[tuple[Path, ...], Labelled] = {}
    for row, (name, label) in enumerate(zip(_texts(files), _texts(labels), strict=True)):
        if not (name or label):
            continue
        if (meant := known.get(label) or known.get(label.upper())) is None:
            problem = f"{label[:40]!r} is not a known label" if label else "the label is missing"
            raise labels.error(problem, f"Use one of {', '.join(classes)}.", row)
        paths = tuple(paths_of(name.replace("\\", "/"), path.parent))
        if not name or not all(map(_exists, paths)):
            raise files.error(f"there is no file {name!r}", "Names start from this file.", row)
        one = rows.setdefault(tuple(map(Path.resolve, paths)), Labelled(paths, meant))
        if one.label != meant:
            raise labels.error(f"{name!r} is already labelled {one.label}", "Keep one.", row)
    if not rows:
        raise InputError(path, "lists no series", "Add a row of file,label for each.")
    return list(rows.values())


def _fits(name: str, role: str) -> bool:
    return "".join(heading(name).words) in _NAMES[role]


def _column(table: list[Column], role: str) -> Column:
    for column in table:
        if _fits(column.name, role):
            return column
    raise absent(table, f"has no column {role!r}", "Give it the header file,label.")


def _texts(column: Column) -> list[str]:
    return column.cells.cast(pl.String).fill_null("").str.strip_chars(' \t"').to_list()


def _exists(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False
